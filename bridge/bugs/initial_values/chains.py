"""Each chain's initial values and fallbacks, and the detection of chains that need a restart."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import FloatArray
from bridge.bugs.analysis.evaluate import NodeValues
from bridge.bugs.analysis.graph import ModelGraph
from bridge.bugs.analysis.support import evaluate_per_element, find_support_violation
from bridge.bugs.distributions import get_distribution
from bridge.bugs.initial_values.dispersion import Disperser
from bridge.bugs.initial_values.generator import InitialValueGenerator, Point
from bridge.bugs.readers.named_arrays import NamedArrays, resize_array
from bridge.bugs.syntax.parser import expand_formula
from bridge.errors import InputError
from bridge.formatting import format_list
from bridge.io.jags_rng import RNG_KEYS, RngSettings, parse_rng_settings

_GENERATED_START_COUNT = 8
# With fewer draws, the deviances of well-mixed chains need not overlap.
_MIN_DRAW_COUNT = 500
# From one chain's 5% quantile to another's 95%; about 14 or more between their medians.
_MIN_DEVIANCE_GAP = 10
_MAX_PRIOR_SD_COUNT = 3
_DRIFT_LAG = 100
_DRIFT_DRAW_COUNT = 2500


@dataclass(frozen=True, eq=False)
class UserInitialValues:
    """One chain's initial values. `unsized_values` are of nodes that only JAGS can size."""

    source: str
    values: Point
    unsized_values: Point
    notes: tuple[str, ...]
    generator: RngSettings | None = None

    def is_subset_of(self, start: NodeValues) -> bool:
        return all(
            name in start and (np.isnan(array) | (array == start[name])).all()
            for name, array in self.values.items()
        )

    def is_in_prior_tail(self, generator: InitialValueGenerator) -> bool:
        """Return whether a value lies far in the tail of a prior with constant parameters."""
        for statement, prior in generator.unknown_statements.items():
            if statement.name in self.values and prior.centre and not prior.multivariate:
                args = statement.relation.distribution.args
                centre = expand_formula(prior.centre, *args)
                spread = expand_formula(prior.spread, *args, x=centre)
                centres = evaluate_per_element(centre, statement, generator.graph.values)
                spreads = evaluate_per_element(spread, statement, generator.graph.values)
                distances = abs(statement.read_values(self.values) - centres)
                if (distances > _MAX_PRIOR_SD_COUNT * spreads).any():
                    return True
        return False


def validate_initial_values(
    arrays: NamedArrays, graph: ModelGraph, renamed_nodes: dict[str, str]
) -> UserInitialValues:
    """Check `arrays`, and keep the values of unobserved stochastic nodes, as JAGS requires."""
    source, unsized_names = arrays.source, _find_unsized_names(graph)
    values, unsized_values, ignored = {}, {}, []
    for user_name, array in arrays.values.items():
        if user_name in RNG_KEYS:
            continue
        name = renamed_nodes.get(user_name, user_name)
        if name not in graph.unobserved_masks and name not in unsized_names:
            ignored.append(user_name)
        elif array is None or np.isinf(array).any():
            raise InputError(f"{source}: {user_name} must be finite numbers or NA.")
        elif name in unsized_names:
            unsized_values[name] = array
        else:
            mask = graph.unobserved_masks[name]
            if array.ndim != mask.ndim and np.squeeze(array).shape != np.squeeze(mask).shape:
                actual, expected = (" x ".join(map(str, each.shape)) for each in (array, mask))
                raise InputError(
                    f"{source}: {user_name} has the size {actual}, but in the model it has "
                    f"{expected}. Correct its dimensions."
                )
            reshaped = array if array.ndim == mask.ndim else array.reshape(mask.shape)
            values[name] = np.where(mask, resize_array(reshaped, mask.shape), np.nan)
            if np.isfinite(values[name]).sum() < np.isfinite(array).sum():
                ignored.append(f"part of {user_name}")
    # BUGS also rejects a value outside limits that the data alone determine.
    if violation := find_support_violation(graph, values):
        location = f"{graph.model.source}, line {violation[0]}"
        raise InputError(f"{source}: {violation[1]} ({location}). Change the initial value.")
    note = f"{source}: ignored, as not unobserved stochastic nodes: {format_list(ignored)}."
    generator = parse_rng_settings(arrays.values, source)
    return UserInitialValues(source, values, unsized_values, (note,) if ignored else (), generator)


def generate_chain_starts(
    generator: InitialValueGenerator,
    user_inits: Sequence[UserInitialValues],
    chain: int,
    seed: int,
    allow_partial: bool,
    disperser: Disperser | None = None,
) -> Iterator[Point]:
    """Yield the starts of `chain` in the order to try. If `allow_partial`, JAGS fills the first.

    A chain with no inits of its own is jittered around another's, or around the priors' centres.
    With a `disperser`, its first starts are moved from there to the ends of their ranges.
    """
    rng = np.random.default_rng([seed, chain])
    chain_inits = user_inits[chain] if chain < len(user_inits) else None
    unsized_names = _find_unsized_names(generator.graph)

    def generate_near(centre: UserInitialValues | None, keep: bool = False) -> Iterator[NodeValues]:
        nonlocal disperser
        starts = generator.generate_candidates(centre.values if centre else {}, rng, keep)
        if disperser and not chain_inits and (first := next(starts, None)) is not None:
            dispersed = disperser.generate_starts(first, chain - len(user_inits), rng)
            starts, disperser = itertools.chain(dispersed, [first], starts), None
        for start in starts:
            sized = {name: array for name, array in start.items() if name not in unsized_names}
            yield sized | (centre.unsized_values if centre else {})

    def generate_all() -> Iterator[NodeValues]:
        if chain_inits and allow_partial:
            yield chain_inits.values | chain_inits.unsized_values
        if chain_inits:
            yield from generate_near(chain_inits, keep=True)
        for offset in range(len(user_inits)):
            if (other := user_inits[(chain + offset) % len(user_inits)]) is not chain_inits:
                yield from generate_near(other)
        for _ in range(_GENERATED_START_COUNT):
            yield from generate_near(None)
        yield from (other.values | other.unsized_values for other in user_inits)
        yield {}

    for start in generate_all():
        yield {name: array for name, array in start.items() if not np.isnan(array).all()}


def _find_unsized_names(graph: ModelGraph) -> set[str]:
    """Return the unknown arrays without subscripts, which JAGS sizes from their distributions."""
    unsubscripted = [
        relation
        for relation in graph.model.relations
        if relation.stochastic and not relation.target.subscripts
        if not (distribution := get_distribution(relation)) or distribution.multivariate
    ]
    names = {r.target.name for r in (*unsubscripted, *graph.unresolved_relations) if r.stochastic}
    return {name for name in names if name not in graph.data or np.isnan(graph.data[name]).any()}


def describe_stuck_chains(deviance: FloatArray, sources: Sequence[str]) -> list[str]:
    """Return a note for each chain whose `deviance` always exceeds another chain's maximum.

    Where the prior and the data conflict, such a chain's mode may have the greater mass.
    """
    best = int(deviance.max(axis=1).argmin())
    return [
        f"Chain {chain + 1}{f' (from {sources[chain]})' if chain < len(sources) else ''} stayed "
        f"where the deviance is {np.median(values) - np.median(deviance[best]):,.0f} above chain "
        f"{best + 1}'s. Either it is stuck, and needs other inits or a longer --burn-in, or the "
        "posterior has two modes."
        for chain, values in enumerate(deviance)
        if len(values) >= _MIN_DRAW_COUNT and values.min() > deviance[best].max()
    ]


def find_stuck_chains(deviance: FloatArray) -> list[int]:
    """Return the chains that fit the data far worse than another, from shape (chains, draws)."""
    if deviance.shape[1] < _MIN_DRAW_COUNT:
        return []
    lower, upper = np.quantile(deviance, [0.05, 0.95], axis=1, method="nearest")
    return np.flatnonzero(lower > upper.min() + _MIN_DEVIANCE_GAP).tolist()


@np.errstate(all="ignore")
def find_drifting_chains(draws: FloatArray, deviance: FloatArray) -> list[int]:
    """Return the chains that random-walk far from the median chain, at a similar deviance or worse.

    Such a chain is still in transit along a ridge, whereas one in a second mode is stationary.
    `draws` has shape (elements, chains, draws) and `deviance` (chains, draws).
    """
    if deviance.shape[1] < _MIN_DRAW_COUNT:
        return []
    draws = draws[..., :_DRIFT_DRAW_COUNT]
    means, sds = draws.mean(axis=2), draws.std(axis=2)
    distances = abs(means - np.median(means, axis=1, keepdims=True))
    is_distant = distances > 2 * (sds + np.median(sds, axis=1, keepdims=True))
    # The variogram equals the variance where the autocorrelation is 0.5.
    variograms = (draws[..., _DRIFT_LAG:] - draws[..., :-_DRIFT_LAG]).var(axis=2)
    is_drifting = (is_distant & (variograms < sds**2)).any(axis=0)
    mean_deviances = deviance.mean(axis=1)
    # Saturated random effects lower the deviance on a ridge by a few SDs.
    is_no_better = mean_deviances > np.median(mean_deviances) - 3 * deviance.std(axis=1)
    return np.flatnonzero(is_drifting & is_no_better).tolist()
