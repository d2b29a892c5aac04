"""Everything that JAGS, or rjags, needs to produce a run's draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from bridge.arrays import FloatArray
from bridge.errors import InputError
from bridge.io.jags_rng import RngSettings

JAGS_MODULES = ("basemod", "bugs", "dic", "glm", "lecuyer", "mix", "msm")
SAMPLER_FACTORIES = (
    "base::Finite",
    "base::Slice",
    "bugs::BinomSlice",
    "bugs::Censored",
    "bugs::Conjugate",
    "bugs::Dirichlet",
    "bugs::DSum",
    "bugs::MNormal",
    "bugs::RW1",
    "bugs::Sum",
    "glm::Generic",
    "glm::Holmes-Held",
    "glm::ScaledGamma",
    "glm::ScaledWishart",
    "mix::DirichletCat",
    "mix::LDA",
    "mix::TemperedMix",
)
_ALLOWED_NAMES = {"modules": JAGS_MODULES, "disabled_factories": SAMPLER_FACTORIES}


@dataclass(frozen=True, eq=False)
class Program:
    """JAGS code with its data and initial values.

    Attributes
    ----------
    data, inits
        Arrays indexed as in the model, NaN where missing. There is one set of inits per chain.
    monitors
        Names of whole nodes.
    modules
        JAGS modules to load after basemod and bugs, in order. "deviance" needs dic.
    names
        Each monitored element's parameter, such as ``{"beta[2,3]": "level_change[Ben]"}``. If it
        is empty, elements keep JAGS' names.
    disabled_factories
        Sampler factories to deactivate, so that JAGS assigns their nodes to other samplers.
    generators
        The generators that the user set for the first chains, None for a chain without one.
    """

    code: str
    data: Mapping[str, FloatArray]
    inits: tuple[Mapping[str, FloatArray], ...]
    monitors: tuple[str, ...]
    modules: tuple[str, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    disabled_factories: tuple[str, ...] = ()
    generators: tuple[RngSettings | None, ...] = ()

    def __post_init__(self) -> None:
        # JAGS loads a module as a shared library, so an unchecked name could run arbitrary code.
        for field_name, allowed_names in _ALLOWED_NAMES.items():
            for name in getattr(self, field_name):
                if name not in allowed_names:
                    raise InputError(
                        f"{field_name} contains {name!r:.100}, which is not part of JAGS. "
                        f"Use only {', '.join(allowed_names)}."
                    )

    def resolve_generator(self, index: int, default_seed: int) -> RngSettings:
        """Return the generator of chain `index`, with `default_seed` if it has no seed or state."""
        generator = (index < len(self.generators) and self.generators[index]) or RngSettings()
        is_seeded = generator.seed is not None or generator.state
        return generator if is_seeded else replace(generator, seed=default_seed)


@dataclass(frozen=True)
class Step:
    """Consecutive iterations of a model that a script drives.

    `monitors` are pairs of a whole node and a monitor type. They affect the random numbers,
    because JAGS samples a node without observed descendants only while it is monitored.
    """

    iterations: int
    is_adapting: bool = False
    monitors: tuple[tuple[str, str], ...] = ()
    thin: int = 1

    @property
    def needs_dic(self) -> bool:
        """Whether a monitor needs the dic module. It has no samplers, so it can be loaded late."""
        return any(name in ("deviance", "pD", "popt") for name, _ in self.monitors)


def derive_chain_seeds(seed: int, chain_count: int) -> list[int]:
    """Return each chain's ``.RNG.seed``, which does not depend on `chain_count`."""
    state = np.random.SeedSequence(seed).generate_state(chain_count)
    return [int(value) % (2**31 - 2) + 1 for value in state]
