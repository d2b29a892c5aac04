"""Checks for model errors that the graph reveals, reported at the user's source line."""

import difflib
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.evaluate import evaluate_scalar, evaluate_subscripts, ravel_subscripts
from bridge.bugs.analysis.graph import ModelGraph, expand_statement
from bridge.bugs.analysis.support import find_support_violation
from bridge.bugs.limits import MAX_VALUES
from bridge.bugs.syntax.printer import format_expression
from bridge.bugs.syntax.tree import Call, ModelTree, Relation, Variable, find_nodes
from bridge.errors import Option
from bridge.formatting import format_count, format_list


def find_undefined_names(model: ModelTree, data: dict[str, FloatArray]) -> list[str]:
    return sorted(model.input_names - model.defined_names - data.keys())


def check_names(model: ModelTree, data: dict[str, FloatArray]) -> None:
    if not (undefined := find_undefined_names(model, data)):
        return
    uses = (
        (next((loop.line for loop in r.loops if name in loop.sequence.names), r.line), name)
        for r in model.relations
        for name in r.input_names.intersection(undefined)
    )
    line, name = min(uses, default=(model.first_line, undefined[0]))
    known_names = {other.lower(): other for other in sorted(model.defined_names | data.keys())}
    matches = difflib.get_close_matches(name.lower(), known_names, n=1, cutoff=0.8)
    hint = f", or write {known_names[matches[0]]} if that is meant." if matches else "."
    undefined.remove(name)
    hint += f" Also missing: {format_list(undefined)}." if undefined else ""
    cause = f"{name} is neither defined in the model nor in the data"
    raise model.build_error(line, t"{cause}. Give it with {Option('data')}{hint}")


def check_targets(graph: ModelGraph) -> None:
    """Check that target elements exist and have at most one definition of each kind."""
    for relation in graph.unresolved_relations:
        statement = expand_statement(relation, graph.values)
        if statement and statement.name in graph.values:
            _check_bounds(relation.target, statement.subscripts, relation.line, graph)
        if not statement or statement.iteration_index.size:
            raise graph.model.build_error(
                relation.line,
                f"which elements {format_expression(relation.target)} defines cannot be worked "
                "out. The ranges of its loops and its subscripts must follow from data that are "
                "not missing, and an empty subscript needs its range, as in x[1:n].",
            )
    check_redefinitions(graph, lambda relation: relation.stochastic)


def check_redefinitions(graph: ModelGraph, get_kind: Callable[[Relation], bool]) -> None:
    """Check that no element has two definitions with the same result of `get_kind`."""
    definitions = defaultdict(list)
    for statement in graph.statements:
        definition = statement.relation.line, statement.get_flat_indices(graph.values)
        definitions[statement.name, get_kind(statement.relation)].append(definition)
    for (name, _), group in definitions.items():
        counts = np.bincount(np.concatenate([flat_indices for _, flat_indices in group]))
        for duplicate in np.flatnonzero(counts > 1)[:1]:
            lines = [line for line, flat_indices in group if duplicate in flat_indices]
            location = f"here and at line {lines[0]}" if lines[1:] else "in each loop iteration"
            raise graph.model.build_error(
                lines[-1],
                f"{graph.format_element(name, duplicate)} is defined more than once: {location}. "
                "Remove one definition, move it out of the loop, or add a subscript.",
            )


def check_observations(graph: ModelGraph) -> None:
    """Check that each observation lies within the limits that the data determine."""
    if violation := find_support_violation(graph, graph.values):
        cause = f"{violation[1]}, so it is inconsistent with its parents. Check the data."
        raise graph.model.build_error(violation[0], cause)


@np.errstate(invalid="ignore")
def check_range_lengths(graph: ModelGraph) -> None:
    """Refuse huge ranges, which JAGS expands before any bounds check, exhausting memory."""
    for relation, iterations in ((each.relation, each.iterations) for each in graph.statements):
        for call in (call for call in find_nodes(Call, relation.expressions) if call.name == ":"):
            start, stop = (evaluate_scalar(arg, iterations, graph.values) for arg in call.args)
            if (stop - start > MAX_VALUES).any():
                raise graph.model.build_error(
                    relation.line,
                    f"the range {format_expression(call)[:60]} exceeds the limit of "
                    f"{MAX_VALUES:,} elements. Check its ends.",
                )


def check_reads(graph: ModelGraph, line: int | None = None) -> None:
    """Check that each element read at `line`, or at any line if None, exists and has a value."""
    values, is_unknown = graph.values, graph.unknown_masks
    is_defined = {name: (is_unknown[name] | ~np.isnan(x)).ravel() for name, x in values.items()}
    unsized = {s.name for s in graph.statements if not s.relation.target.subscripts}
    unsized = unsized - graph.data.keys() | {r.target.name for r in graph.unresolved_relations}
    for statement in (each for each in graph.statements if line in (None, each.relation.line)):
        relation, iterations = statement.relation, statement.iterations
        limits = relation.truncation.children if relation.truncation else ()
        for variable in find_nodes(Variable, (relation.value, *limits)):
            name = variable.name
            if name in unsized or name in iterations.counters or name not in values:
                continue
            try:
                subscripts = evaluate_subscripts(variable, iterations, values)[1]
            except evaluate.SizeLimitError:
                continue
            subscripts = subscripts[:, ~np.isnan(subscripts).any(axis=0)]
            flat_indices = _check_bounds(variable, subscripts, relation.line, graph)
            for index in flat_indices[~is_defined[name][flat_indices]][:1]:
                state = "is NA in the data" if name in graph.data else "is never defined"
                raise graph.model.build_error(
                    relation.line,
                    f"{graph.format_element(name, index)} is needed here, but {state} and has no "
                    "distribution. Give it a value or a distribution, or leave it out of the loop.",
                )


def _check_bounds(variable: Variable, index: FloatArray, line: int, graph: ModelGraph) -> IntArray:
    """Return the flat indices of the subscripts `index`, raising if any is out of range."""
    text, shape = format_expression(variable), graph.values[name := variable.name].shape
    size = f"the size of {name} is {' x '.join(map(str, shape))}"
    if len(index) != len(shape):
        raise graph.model.build_error(
            line,
            f"{text} has {format_count(len(index), 'subscript')}, but {size}. Correct the "
            "subscripts or the array's dimensions.",
        )
    if ((flat_indices := ravel_subscripts(index, shape)) < 0).any():
        element = ",".join(f"{value:g}" for value in index[:, flat_indices.argmin()])
        raise graph.model.build_error(
            line,
            f"index out of range: {text} reaches {name}[{element}], but {size} and subscripts are "
            "whole numbers from 1. Check the loop's range and the length of the data.",
        )
    return flat_indices
