"""A model file: the parsed model, its embedded lists and tables, and runjags' directives."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from bridge.bugs.readers.formats.document import DocumentSection, read_document, split_document
from bridge.bugs.syntax.parser import parse_model
from bridge.bugs.syntax.tree import ModelTree
from bridge.errors import InputError, Option
from bridge.formatting import format_count

_MODEL_TEXT = re.compile(r"\bmodel\s*\{|\{[^{~\n]*+[~\n]")
"""Distinguishes model code from a path."""
_STATES = {"on": True, "true": True, "off": False, "false": False}


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A parsed model. It can be pickled, and serves any number of data sets.

    Attributes
    ----------
    sections, other_sections
        The lists and tables that belong to the model, and those of the file's other models.
    monitors, modules, factories
        The entries of runjags' ``#monitor#``, ``#modules#`` and ``#factories#`` comments.
    """

    model: ModelTree
    sections: tuple[DocumentSection, ...]
    other_sections: tuple[DocumentSection, ...]
    monitors: tuple[str, ...]
    modules: tuple[str, ...]
    factories: tuple[str, ...]
    path: Path | None
    model_count: int = 1


def read_model(model: str | Path, number: int | None = None) -> ModelFile:
    """Read a path or a file's text. `number`, from 1, selects among several models in it."""
    path = None if isinstance(model, str) and _MODEL_TEXT.search(model) else Path(model)
    text = read_document(path := path.expanduser()) if path else str(model)
    source = path.name if path else "the model"
    sections = split_document(text, source)
    if not (models := [section for section in sections if section.kind == "model"]):
        raise InputError(
            f"{source} holds no model. One starts with `model {{`. If it is drawn as a Doodle, "
            "choose Doodle > Write Code in BUGS and save that."
        )
    if len(models) > 1 if number is None else not 1 <= number <= len(models):
        lines = ", ".join(str(section.line) for section in models[:20])
        raise InputError(
            t"{source} holds {format_count(len(models), 'model')}, at line {lines}. "
            t"Choose one with {Option('model_number')}, from 1 to {len(models)}."
        )
    if (selected := models[(number or 1) - 1]).error:
        raise InputError(selected.error)
    tree = parse_model(selected.text, source, selected.line)
    lists = tuple(section for section in sections if section.kind != "model")
    following = takewhile(lambda s: s.kind != "model", sections[sections.index(selected) + 1 :])
    # A model with no lists of its own shares those of the others.
    own_lists = (tuple(following) if len(models) > 1 else ()) or lists
    other_lists = tuple(section for section in lists if section not in own_lists)
    text = _remove_sections(text, [section for section in models if section is not selected])
    monitors = tuple(split_node_names(",".join(_find_directives(text, "monitor"))))
    modules, factories = (_find_directives(text, tag) for tag in ("modules", "factories"))
    return ModelFile(tree, own_lists, other_lists, monitors, modules, factories, path, len(models))


def _remove_sections(text: str, sections: list[DocumentSection]) -> str:
    """Remove the lines of other models, whose directives do not apply to the selected one."""
    lines = text.split("\n")
    for section in reversed(sections):
        del lines[section.line - 1 : section.line + section.text.rstrip().count("\n")]
    return "\n".join(lines)


def _find_directives(text: str, tag: str) -> tuple[str, ...]:
    return tuple(re.findall(rf"#{tag}#([^#\n]*)", text))


def split_node_names(text: str) -> list[str]:
    """Return the nodes in a list such as ``a, b[1, 2] c``."""
    return re.findall(r"[^\s,;\[]+(?:\s*\[[^\]]*\])?", text)


def parse_modules(entries: Iterable[str]) -> list[str]:
    """Return the names switched on by entries such as ``glm``, ``glm on``, ``glm(off)``."""
    return [name for name, is_active in _parse_states(entries).items() if is_active]


def parse_disabled_factories(entries: Iterable[str], modules: Sequence[str]) -> tuple[str, ...]:
    """Return the sampler factories switched off by entries such as ``base::Slice sampler off``.

    `modules` are those loaded besides basemod and bugs. Other modules' factories are omitted.
    """
    disabled = (name for name, is_active in _parse_states(entries).items() if not is_active)
    return tuple(name for name in disabled if name.partition("::")[0] in ("base", "bugs", *modules))


def _parse_states(entries: Iterable[str]) -> dict[str, bool]:
    """A state applies to the name before it and defaults to on. A name's last entry decides."""
    states, name = {}, ""
    for token in re.findall(r"[^\s,;()'\"]+", " ".join(entries)):
        if token.lower() in _STATES:
            states[name] = _STATES[token.lower()]
        elif token.lower() in ("monitor", "rng"):
            name = ""  # Only sampler factories are configurable, so discard this entry.
        elif token.lower() != "sampler":
            states[name := token] = True
    states.pop("", None)
    return states
