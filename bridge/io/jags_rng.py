"""The entries of JAGS' initial values that set a chain's random number generator."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bridge.arrays import FloatArray
from bridge.errors import InputError

NAME_KEY, SEED_KEY, STATE_KEY = RNG_KEYS = ".RNG.name", ".RNG.seed", ".RNG.state"
DEFAULT_RNG_NAME = "base::Mersenne-Twister"
STATE_LENGTHS = {
    "base::Wichmann-Hill": 3,
    "base::Marsaglia-Multicarry": 2,
    "base::Super-Duper": 2,
    DEFAULT_RNG_NAME: 625,
    "lecuyer::RngStream": 6,
}
RNG_NAMES = tuple(STATE_LENGTHS)
MAX_RNG_SEED = 2**32 - 1


@dataclass(frozen=True)
class RngSettings:
    """A generator and its `state` or, failing that, its `seed`. With neither, the run seeds it."""

    name: str = DEFAULT_RNG_NAME
    seed: int | None = None
    state: tuple[int, ...] = ()

    @property
    def module(self) -> str:
        """The JAGS module that provides the generator."""
        return "lecuyer" if self.name.startswith("lecuyer::") else "basemod"

    def build_values(self) -> dict[str, FloatArray]:
        """Return the state or the seed as an entry of initial values."""
        if self.state:
            return {STATE_KEY: np.array(self.state, float)}
        return {SEED_KEY: np.array([self.seed], float)}


def encode_rng_name(name: object) -> FloatArray | None:
    """Return the index of `name` in `RNG_NAMES`, as which readers hold it; None if it is absent."""
    is_known = isinstance(name, str) and name in RNG_NAMES
    return np.array([RNG_NAMES.index(str(name))], float) if is_known else None


def parse_rng_settings(values: Mapping[str, FloatArray | None], source: str) -> RngSettings | None:
    """Validate the `RNG_KEYS` of one chain's initial `values`. Return None if it has none."""
    if values.keys().isdisjoint(RNG_KEYS):
        return None
    if (index := values.get(NAME_KEY, encode_rng_name(DEFAULT_RNG_NAME))) is None:
        raise InputError(f"{source}: {NAME_KEY} must be one of {', '.join(RNG_NAMES)}, in quotes.")
    name = RNG_NAMES[int(index.item())]
    seed, state = values.get(SEED_KEY), values.get(STATE_KEY)
    if SEED_KEY in values and (seed is None or seed.size != 1 or not 0 <= seed <= MAX_RNG_SEED):
        raise InputError(f"{source}: {SEED_KEY} must be one number from 0 to {MAX_RNG_SEED:,}.")
    if state is not None:
        state = np.nan_to_num(state.ravel(), nan=-(2**31))  # R shows that integer as NA.
    if STATE_KEY in values and not _is_valid_state(name, state):
        raise InputError(
            f"{source}: {STATE_KEY} is not a state of {name}, which has {STATE_LENGTHS[name]} "
            f"integers. Copy it whole with its {NAME_KEY}, or give {SEED_KEY} instead."
        )
    # JAGS truncates a fractional seed, such as those that R2jags draws.
    whole_seed = None if seed is None else int(seed.item())
    return RngSettings(name, whole_seed, () if state is None else tuple(map(int, state)))


def _is_valid_state(name: str, state: FloatArray | None) -> bool:
    if state is None or state.size != STATE_LENGTHS[name] or (abs(state) > 2**31).any():
        return False
    # The Mersenne Twister's first integer is an index into the others.
    return name != DEFAULT_RNG_NAME or 0 <= state[0] < state.size
