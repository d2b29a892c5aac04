"""A translated model with everything else that either engine needs to run it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bridge.bugs.analysis.checks import check_range_lengths
from bridge.bugs.analysis.evaluate import NodeValues
from bridge.bugs.analysis.graph import ModelGraph
from bridge.bugs.analysis.monitors import Monitors, parse_monitors, select_default_monitors
from bridge.bugs.initial_values import chains
from bridge.bugs.initial_values.dispersion import Disperser
from bridge.bugs.initial_values.generator import InitialValueGenerator, Point
from bridge.bugs.jags_lowering.translation import Translation, translate_model
from bridge.bugs.native_lowering import build_native_graph
from bridge.bugs.readers.inputs import ModelInputs, load_inputs
from bridge.bugs.readers.model_file import ModelFile, parse_disabled_factories, parse_modules
from bridge.bugs.syntax.vocabulary import OPTIONAL_MODULES, iterate_calls
from bridge.errors import InputError, Option
from bridge.formatting import format_list

_JAGS_MODULES = ("glm", "mix", "msm")
_BINOMIAL_SLICER = "bugs::BinomSlice"


@dataclass(frozen=True, eq=False)
class ModelJob:
    """A translated model with its data, the user's initial values and its monitors."""

    translation: Translation
    generator: InitialValueGenerator
    user_inits: tuple[chains.UserInitialValues, ...]
    monitors: Monitors
    has_deviance: bool
    modules: tuple[str, ...]
    notes: tuple[str, ...]
    translate: Callable[..., Translation]
    disabled_factories: tuple[str, ...]

    @property
    def graph(self) -> ModelGraph:
        return self.generator.graph

    @cached_property
    def native_graph(self) -> ModelGraph:
        return build_native_graph(self.translation)

    @property
    def has_jags_generator(self) -> bool:
        return any(inits.generator for inits in self.user_inits)

    @property
    def monitor_names(self) -> tuple[str, ...]:
        return (*self.monitors.masks, *["deviance"] * self.has_deviance)

    @property
    def monitored_element_count(self) -> int:
        """A lower bound on the number of elements whose draws are stored."""
        unknown = self.graph.unknown_masks
        return self.has_deviance + sum(
            int((unknown[name] if mask is None else unknown[name] & mask).sum())
            for name, mask in self.monitors.masks.items()
            if name in unknown
        )

    def eliminate_dead_nodes(self) -> ModelJob:
        """Return the job retranslated so that nodes with no stochastic child cannot stop JAGS."""
        return replace(self, translation=self.translate(monitored=set(self.monitors.masks)))

    def disable_binomial_slicer(self) -> ModelJob | None:
        """Return the job without bugs::BinomSlice; None if that cannot change a sampler.

        That factory takes precedence over the conjugate beta sampler, and unlike it fails where
        a probability rounds to 0 or 1.
        """
        has_binomial = re.search(r"~\s*(dbin|dbern)", self.translation.code)
        if not has_binomial or _BINOMIAL_SLICER in self.disabled_factories:
            return None
        note = f"A slice sampler stopped at an infinite density, so {_BINOMIAL_SLICER} is disabled."
        factories = (*self.disabled_factories, _BINOMIAL_SLICER)
        return replace(self, disabled_factories=factories, notes=(*self.notes, note))

    def create_disperser(self, seed: int) -> Disperser:
        return Disperser(self.generator, [inits.values for inits in self.user_inits], seed)

    def generate_starts(
        self, chain: int, seed: int, disperser: Disperser | None = None
    ) -> Iterator[Point]:
        """Yield the initial values of `chain`, then fallbacks in case JAGS rejects them."""
        allow_partial = self.translation.dialect == "jags"
        return chains.generate_chain_starts(
            self.generator, self.user_inits, chain, seed, allow_partial, disperser
        )

    def create_central_start(self, chain: int, seed: int) -> Point:
        """Return an undispersed start in the priors' bulk, near the user's inits if they are."""
        inits = tuple(i for i in self.user_inits if not i.is_in_prior_tail(self.generator))
        return next(replace(self, user_inits=inits).generate_starts(chain, seed))

    def build_program_arguments(self, inits: Sequence[NodeValues]) -> dict[str, Any]:
        """Return the fields of a JAGS `Program`, with one element of `inits` per chain."""
        self.translation.check_code()
        generators = tuple(each.generator for each in self.user_inits)
        return {
            "code": self.translation.code,
            "data": self.translation.data,
            "inits": tuple(inits),
            "monitors": self.monitor_names,
            "modules": self.modules,
            "disabled_factories": self.disabled_factories,
            "generators": generators if any(generators) else (),
        }


def prepare_job(
    file: ModelFile,
    inputs: ModelInputs,
    monitors: Sequence[str] = (),
    dialect: str | None = None,
    with_deviance: bool = True,
) -> ModelJob:
    """Translate `file`, validate its initial values, and select its monitors and JAGS modules."""
    translate = partial(translate_model, file, inputs, dialect, with_deviance=with_deviance)
    translation = translate()
    graph, renamed = translation.graph, translation.renamed_nodes
    assert graph
    check_range_lengths(graph)
    _reject_random_data(graph)
    inits = tuple(chains.validate_initial_values(each, graph, renamed) for each in inputs.inits)
    notes = [*inputs.notes, *(note for each in inits for note in each.notes)]

    selected = parse_monitors(monitors or file.monitors, graph, renamed)
    if not selected.masks:
        user_names = frozenset(renamed.get(name, name) for name in file.model.defined_names)
        selected = select_default_monitors(graph, user_names)
        notes.append(_describe_default_monitors(selected, file.model.source))

    called_names = {call.name for _, call in iterate_calls(file.model)}
    has_deviance = with_deviance
    if with_deviance and (reason := _find_deviance_obstacle(translation, graph)):
        has_deviance = False
        notes.append(f"There is no deviance or DIC: {reason}.")
    if has_deviance and "dinterval" in called_names:
        notes.append("JAGS' deviance, and so the DIC, leaves out what dinterval censors.")
    required_modules = {*map(OPTIONAL_MODULES.get, called_names), *parse_modules(file.modules)}
    modules = [name for name in _JAGS_MODULES if name in required_modules]
    modules += {each.generator.module for each in inits if each.generator} - {"basemod"}
    modules += ["dic"] * (has_deviance and translation.deviance_source == "engine")
    return ModelJob(
        translation,
        InitialValueGenerator(graph),
        inits,
        selected,
        has_deviance,
        tuple(modules),
        tuple(notes),
        translate,
        parse_disabled_factories(file.factories, modules),
    )


def prepare_program_arguments(
    file: ModelFile,
    data: Mapping[str, Any],
    *,
    monitors: Sequence[str],
    chain_count: int,
    seed: int,
    dialect: str | None = None,
) -> dict[str, Any]:
    """Return the fields of a `Program` for `data`, with undispersed starts and no deviance."""
    job = prepare_job(file, load_inputs(file, data), monitors, dialect, with_deviance=False)
    starts = [next(job.generate_starts(chain, seed)) for chain in range(chain_count)]
    return job.build_program_arguments(starts)


def _describe_default_monitors(monitors: Monitors, source: str) -> str:
    if not monitors.masks:
        raise InputError(
            t"{source}: nothing in the model is unknown. Check that the initial values were not "
            t"given as data, or name a node with {Option('monitor')}."
        )
    omitted = monitors.omitted_names
    omission = f" Left out for their size: {format_list(omitted)}." if omitted else ""
    return f"Monitoring {format_list(monitors.masks, 40)}.{omission} Choose with --monitor."


def _find_deviance_obstacle(translation: Translation, graph: ModelGraph) -> str | None:
    """Return why the model has no deviance, or None if it has one."""
    if "deviance" in graph.model.defined_names | graph.data.keys():
        return "the model has a node of its own by that name"
    if translation.deviance_source != "engine":
        return None if translation.deviance_source == "own" else translation.deviance_source
    data_names = {*graph.data, *(r.target.name for r in graph.model.relations if r.in_data_block)}
    stochastic = [statement for statement in graph.statements if statement.relation.stochastic]
    has_observation = (
        any(not np.isnan(statement.read_values(graph.values)).all() for statement in stochastic)
        or any(s.name in data_names - graph.unobserved_masks.keys() for s in stochastic)
        or any(r.stochastic and r.target.name in data_names for r in graph.unresolved_relations)
    )
    return None if has_observation else "no node is observed, so the draws come from the prior"


def _reject_random_data(graph: ModelGraph) -> None:
    for relation in graph.model.relations:
        name = relation.target.name
        if relation.in_data_block and relation.stochastic and name not in graph.data:
            raise graph.model.build_error(
                relation.line,
                f"{name} is drawn at random in the data block, which JAGS does with no seed, so "
                "each chain would fit other data. Run those lines as a model of their own, and "
                "give one draw as data.",
            )
