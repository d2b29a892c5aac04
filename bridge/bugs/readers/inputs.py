"""Loading a model's data and initial values from its own file, other files and Python objects."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import FloatArray
from bridge.bugs.limits import MAX_FILE_BYTES, MAX_SECTIONS
from bridge.bugs.readers.formats import tables
from bridge.bugs.readers.formats.document import DocumentSection, read_document, split_document
from bridge.bugs.readers.formats.r_objects import extract_array_sets
from bridge.bugs.readers.model_file import ModelFile
from bridge.bugs.readers.named_arrays import NamedArrays, merge_data
from bridge.bugs.syntax.tree import ModelTree, find_reachable
from bridge.data.sources import DECODERS
from bridge.errors import InputError
from bridge.formatting import format_list
from bridge.io.jags_rng import NAME_KEY, encode_rng_name
from bridge.io.r_dump import parse_array_sets
from bridge.io.rds import R_SUFFIXES, has_r_signature, parse_rds, split_object_name
from bridge.io.text import read_bytes

type _PartsByRole = dict[str, list[NamedArrays]]  # A role is "data" or "inits".

_ROLE_KEYWORD = re.compile(r"(\binit|\bstart(?:ing)? val|\bchain)|\bdata", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class ModelInputs:
    data: dict[str, FloatArray]
    inits: tuple[NamedArrays, ...]
    styles: frozenset[str]
    notes: tuple[str, ...]


def to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def load_inputs(
    file: ModelFile, data: Any = None, inits: Any = None, data_number: int | None = None
) -> ModelInputs:
    """Load `data` and `inits`, each a path, a dict, a data frame or a list of them.

    They override arrays of the same name in `file`. `data_number` selects among conflicting sets.
    """
    model = file.model
    notes: list[str] = []
    external = _read_sources(file, {"data": data, "inits": inits})
    external_names = {name for part in external["data"] if not part.error for name in part.values}
    embedded = _read_embedded(file, external_names, notes)
    if replaced := sorted(external_names & {n for part in embedded["data"] for n in part.values}):
        notes.append(f"The data given replace those in {model.source}: {format_list(replaced)}.")
    parts = [*(_remove_names(part, external_names) for part in embedded["data"]), *external["data"]]
    # An unparsed part that holds a model variable stays, so that data are never dropped silently.
    skipped = [part for part in parts if part.error and model.names.isdisjoint(part.values)]
    if skipped and len(skipped) == len(parts):
        raise InputError(skipped[0].error)
    parts = [part for part in parts if part not in skipped]
    merged, unused = merge_data(parts, model, data_number)
    if unused:
        notes.append(f"Data that the model does not use: {format_list(dict.fromkeys(unused))}.")
    init_parts = external["inits"] or embedded["inits"]
    chains = tuple(part for part in init_parts if not part.error)
    skipped += [part for part in init_parts if part.error]
    notes += [f"A list or table was not used. {part.error.splitlines()[0]}" for part in skipped]
    styles = frozenset(part.style for part in (*parts, *chains) if part.style)
    return ModelInputs(merged, chains, styles, tuple(notes))


def _remove_names(part: NamedArrays, names: set[str]) -> NamedArrays:
    return replace(part, values={name: x for name, x in part.values.items() if name not in names})


def _check_part_count(parts: list[NamedArrays], source: str) -> list[NamedArrays]:
    if len(parts) > MAX_SECTIONS:
        raise InputError(f"{source} holds more than {MAX_SECTIONS} lists. Save those you need.")
    return parts


def _read_sources(file: ModelFile, sources_by_role: dict[str, Any]) -> _PartsByRole:
    parts_by_role: _PartsByRole = {"data": [], "inits": []}
    # A file that holds both roles is read once, however often it is named.
    visited_paths = {file.path.resolve()} if file.path else set()
    for requested_role, sources in sources_by_role.items():
        for number, source in enumerate(to_list(sources), 1):
            if not isinstance(source, str | os.PathLike):
                parts = [_convert_python_source(source, requested_role, number)]
            elif (path := Path(source).expanduser()).resolve() in visited_paths:
                continue
            elif len(parts := _check_part_count(_read_file(path, file.model), path.name)) > 1:
                visited_paths.add(path.resolve())
            for role, part in _assign_roles(parts, file.model, requested_role):
                parts_by_role[role].append(part)
    return parts_by_role


def _read_embedded(file: ModelFile, external_names: set[str], notes: list[str]) -> _PartsByRole:
    """Return the model's own lists by role, and other models' lists that hold missing inputs."""
    model, source = file.model, file.model.source
    parts = _check_part_count(list(_parse_sections(file.sections, source)), source)
    missing = model.input_names.difference(model.defined_names, external_names)
    missing = missing.difference(*(part.values for part in parts))
    other_parts = _parse_sections(file.other_sections if missing else (), source)
    assigned = list(_assign_roles(parts, model, None, external_names))
    assigned += [("data", part) for part in other_parts if missing & part.values.keys()]
    # A list in a file with several models may give a variable that only another model takes.
    computed = _find_computed_names(model) if file.model_count > 1 else set()
    parts_by_role: _PartsByRole = {"data": [], "inits": []}
    for role, part in assigned:
        arrays = ((name, part.values[name]) for name in computed & part.values.keys())
        if ignored := {name for name, x in arrays if x is None or not np.isnan(x).any()}:
            names = format_list(sorted(ignored))
            notes.append(f"{part.source}: not used, as the model computes it: {names}.")
        parts_by_role[role].append(_remove_names(part, ignored))
    return parts_by_role


def _find_computed_names(model: ModelTree) -> set[str]:
    """Return the variables in which every stochastic target has a logical relation too."""
    logical = {relation.target for relation in model.relations if not relation.stochastic}
    stochastic = {relation.target for relation in model.relations} - logical
    return {target.name for target in logical} - {target.name for target in stochastic}


def _convert_python_source(source: Any, role: str, number: int) -> NamedArrays:
    label = f"the {role} given" + (f" (number {number})" if number > 1 or role == "inits" else "")
    if isinstance(source, Mapping):
        arrays = {str(name): tables.to_array(x) for name, x in source.items()}
        if NAME_KEY in source:
            arrays[NAME_KEY] = encode_rng_name(source[NAME_KEY])
        return NamedArrays(label, arrays)
    if hasattr(source, "columns"):
        return NamedArrays(label, tables.read_frame(source, label))
    raise InputError(f"Give {role} as a path, a dict or a data frame, not {type(source).__name__}.")


def _read_file(path: Path, model: ModelTree) -> list[NamedArrays]:
    path, object_name = split_object_name(path)
    content = read_bytes(path, MAX_FILE_BYTES)
    # By content, because JAGS users give R dumps the suffixes of R's binary files too.
    if object_name is not None or has_r_signature(content):
        sets = extract_array_sets(parse_rds(content, path.name), path, object_name, model.names)
        return _order_r_objects(sets, path, model)
    if path.suffix.lower() in DECODERS.keys() - R_SUFFIXES:
        return [NamedArrays(path.name, tables.read_table(path, model.names))]
    text = read_document(path)
    sections = [section for section in split_document(text, path.name) if section.kind != "model"]
    if parts := list(_parse_sections(sections, path.name)):
        if all(part.error for part in parts):
            raise InputError(parts[0].error)
        return parts
    table = tables.read_plain_csv(text, path.name)
    if model.names.isdisjoint(table) and path.suffix.lower() != ".odc":
        table = tables.read_table(path, model.names)
    if model.names.isdisjoint(table):
        raise InputError(
            f"{path.name} holds no list(...), no rectangular table, no R dump, and no column named "
            f"as in the model ({format_list(sorted(model.names))}). Check its headings."
        )
    return [NamedArrays(path.name, table)]


def _order_r_objects(parts: list[NamedArrays], path: Path, model: ModelTree) -> list[NamedArrays]:
    """Classify saved objects by name and content, since their order is arbitrary; data first."""
    outcomes = _find_outcome_names(model)
    parameters, required = model.defined_names - outcomes, model.input_names - model.defined_names
    # A workspace may keep a simulation's true parameter values, which are not data.
    if not parts[0].heading and parts[-1].heading and parameters & parts[0].values.keys():
        raise InputError(
            f"{path.name} holds both lists and a separate object "
            f"{min(parameters & parts[0].values.keys())}, which the model defines. Name the object "
            f"to use, as in '{path}:{parts[1].heading}'."
        )

    def infer_role(part: NamedArrays) -> str:
        names = part.values.keys()
        is_data = part.is_table or names & required or (names & outcomes and not names & parameters)
        named_role = _infer_heading_role(part.heading.replace("_", " "))
        return named_role or ("data" if is_data else "inits")

    is_workspace = len({part.heading for part in parts}) > 1
    parts = [replace(part, heading=infer_role(part) if is_workspace else "") for part in parts]
    return sorted(parts, key=lambda part: part.heading == "inits")


def _parse_sections(sections: Iterable[DocumentSection], source: str) -> Iterator[NamedArrays]:
    """Yield each section's sets of arrays, or one part that records why it cannot be parsed."""
    for section in sections:
        location = source if section.line == 1 else f"{source}, line {section.line}"
        is_table, style, error = section.kind == "rectangle", None, section.error
        try:
            if is_table:
                sets = [tables.read_rectangle(section.header, section.text, source, section.line)]
                style = "bugs"
            elif not error:
                sets, style = parse_array_sets(section.text, source, section.line)
        except InputError as cause:
            error = str(cause)
        for arrays in [dict.fromkeys(section.find_names())] if error else sets:
            yield NamedArrays(location, arrays, style, section.preceding_text, is_table, error)


def _assign_roles(
    parts: list[NamedArrays], model: ModelTree, requested: str | None, known: Iterable[str] = ()
) -> Iterator[tuple[str, NamedArrays]]:
    """Classify the `parts` of one file as data or inits: by their names, then by their headings."""
    required, outcomes = model.input_names - model.defined_names, _find_outcome_names(model)
    scalars = {r.target.name for r in model.relations if r.stochastic and not r.target.subscripts}
    seen, role = set(known), requested or "data"
    for part in parts:
        names, heading = part.values.keys(), _infer_heading_role(part.heading)
        if len(parts) == 1 and requested:
            role = requested
        elif names & required or (part.is_table and role == "data" and not heading):
            role = "data"
        elif heading == "inits" or (heading and (role == "data" or names & outcomes)):
            role = heading
        elif seen and names & (scalars - outcomes - seen):
            role = "inits"
        elif role == "data" and not names & (outcomes - seen):
            role = "inits" if names & model.defined_names or not names else "data"
        if role == "data":
            seen |= names
        yield role, part


def _infer_heading_role(heading: str) -> str | None:
    """Return the role in the last line that names any; None for "Inits for missing data"."""
    for line in reversed(heading[-300:].splitlines()):
        if roles := {"inits" if match[1] else "data" for match in _ROLE_KEYWORD.finditer(line)}:
            return roles.pop() if len(roles) == 1 else None
    return None


def _find_outcome_names(model: ModelTree) -> set[str]:
    """Return the stochastic arrays with no stochastic descendant other than themselves."""
    ancestors = (find_reachable({name}, model.parents) - {name} for name in model.stochastic_names)
    return model.stochastic_names.difference(*ancestors)
