"""Splitting a file into sections (models, lists and tables), which prose may surround."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from bridge.bugs.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_SECTIONS
from bridge.bugs.readers.formats.odc import MAGIC, extract_odc_text
from bridge.bugs.readers.formats.tables import HEADING
from bridge.errors import InputError
from bridge.io.r_dump import parse_array_sets
from bridge.io.text import read_bytes, read_text

_CONTEXT_LENGTH = 200  # Characters searched backwards from a bracket for a section's start.
_STRING = r""""[^"\n]*+"|(?<!\w)'[^'\n]*+'"""
# The lookahead excludes file patterns in prose, such as data/*.txt.
_COMMENT = re.compile(rf"{_STRING}|(\#[^\n]*+|/\*(?!\.\w)(?s:.*?)(?:\*/|\Z))")
_LINE_COMMENT = re.compile(rf"{_STRING}|(\#[^\n]*+)")

# The remaining patterns apply to text whose comments are masked.
_NAME = r"[A-Za-z.][\w.]*+"
_KEY = rf"""(?:{_NAME}|"[^"\n]*+"|'[^'\n]*+'|`[^`\n]*+`)"""
# OpenBUGS ignores the declarations that classic BUGS has between `model NAME;` and the brace.
_CLASSIC_HEADER = r"(?:(?:const|var|data|inits)\s[^;{}]{0,10000}+;[\s;]*+)*+"
_MODEL = rf"(?<![\w.])(?i:model)\b(?:[ \t]++(?!data\s*+\{{){_NAME})?+[\s;]*+{_CLASSIC_HEADER}\{{"
# The header of an R function, whose default arguments may hold calls nested two deep.
_FUNCTION = r"(?:\bfunction|\\)\s*+\((?:[^(){}]|\((?:[^(){}]|\([^(){}]*+\))*+\))*+\)\s*+"
_LIST = rf"\b(?:structure\s*+\(\s*+)?list\s*+\((?=\s*+(?:{_KEY}\s*+=|list\s*+\(|\)))"
_SECTION_START = re.compile(
    rf"""(?P<model>{_MODEL}|{_FUNCTION}\{{)
    | (?P<braced>\b(?:data|inits)\s*+\{{)
    | (?P<var>^[ \t]*+var\s++{_NAME}[ \t]*+[\[,;\n])
    | (?P<values>{_LIST})
    | (?P<rectangle>^[ \t]*+(?:{HEADING}\s*+)++)
    """,
    re.VERBOSE | re.MULTILINE,
)
_MODEL_START = re.compile(_MODEL)
_NEXT_MODEL = re.compile(rf"\s*+{_MODEL}")
# A body without braces counts only after an assignment, since prose says "function (x)" too.
_FUNCTION_START = re.compile(rf"{_FUNCTION}\{{|(?:(?<=<-|= )|(?<=<- )|(?<==)){_FUNCTION}{_NAME}\(")
_RELATION = re.compile(
    rf"(?:^|[{{}};)])[ \t]*+{_NAME}\s*+(?:\[[^~\n]{{0,500}}\]\s*+)?"
    r"~\s*+(?:d[\w.]++|gen\.gamma)\s*+\(",
    re.MULTILINE,
)
# Excel starts some CSV files with a line such as "sep=;".
_DUMP = re.compile(rf"(?!sep=.\n)\s*+{_KEY}\s*+(?:<-|=)")
_ROW = re.compile(r"[-+.\d]|NA\b")
_END = re.compile(r"\bEND\b", re.IGNORECASE)
_BRACKET = re.compile(r""""[^"\n]*+"|([({\[])|([)}\]])""")
# A list that is not an argument starts a new section.
_NEXT_LIST = re.compile(r"[^\s(,=]\s++list\(\Z")
_ASSIGNED_NAME = re.compile(rf"""(?<![\w.])({_NAME})["'`]?\s*+(?:=|<-|\[)""")
# Typographic characters from word processors and PDF readers, and their ASCII equivalents.
_TO_ASCII = str.maketrans("\xa0\u2009\u202f\x0b\x0c−–∼˜“”", '     --~~""', "\ufeff\u200b\x1a")


@dataclass(frozen=True)
class DocumentSection:
    """A model, list or table that starts at `line`. `header` holds a table's column headings.

    `error` is the message for unbalanced brackets, which is raised only if the section is used.
    """

    kind: Literal["model", "values", "rectangle"]
    text: str
    line: int
    preceding_text: str = ""
    header: str = ""
    error: str = ""

    def find_names(self) -> list[str]:
        """Return the variable names in a list or table, without parsing it."""
        return _ASSIGNED_NAME.findall(self.header or self.text)


def read_document(path: Path) -> str:
    content = read_bytes(path, MAX_FILE_BYTES)
    is_odc = content.startswith(MAGIC)
    return extract_odc_text(content, path.name) if is_odc else read_text(path, MAX_FILE_BYTES)


def split_document(text: str, source: str) -> list[DocumentSection]:
    text = text if text.isascii() and "\x1a" not in text else text.translate(_TO_ASCII)
    code = _COMMENT.sub(_mask_comment, text) if "#" in text or "/*" in text else text
    code = _mask_r_functions(code)
    sections = list(islice(_scan_sections(text, code, source), MAX_SECTIONS + 1))
    if len(sections) > MAX_SECTIONS:
        raise InputError(
            f"{source} holds more than {MAX_SECTIONS} models, lists and tables. Keep fewer."
        )
    if _DUMP.match(code) and all(section.kind == "values" for section in sections):
        return [DocumentSection("values", code, 1)]
    return sections


def _mask_text(text: str) -> str:
    """Replace `text` with spaces, keeping offsets and line numbers."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


def _mask_comment(match: re.Match[str]) -> str:
    if match[0].startswith("/*") and not match[0].endswith("*/"):  # Unclosed, so it may be prose.
        return _LINE_COMMENT.sub(_mask_comment, match[0])
    return _mask_text(match[0]) if match[1] else match[0]


def _mask_r_functions(code: str) -> str:
    """Replace each R function that is not a BUGS model with NULL, keeping offsets."""
    pieces, offset = [], 0
    while match := _FUNCTION_START.search(code, offset):
        end, error = _find_closing_bracket(code, match.end() - 1, stop_at_model=False)
        if error and match[0].endswith("{"):
            break
        function = code[match.start() : end]
        if _MODEL_START.search(function):  # It writes a model, as with cat("model { ... }").
            function = _mask_text(match[0]) + code[match.end() : end]
        elif not _has_stochastic_relation(function):
            function = "NULL" + _mask_text(function[len("NULL") :])
        pieces += [code[offset : match.start()], function]
        offset = end
    return "".join([*pieces, code[offset:]])


def _has_stochastic_relation(code: str) -> bool:
    """Return whether ``x ~ dname(...)`` occurs as a statement, unlike R formulas in a call."""
    depth = offset = 0
    for match in _RELATION.finditer(code):
        depth += code.count("(", offset, match.end()) - code.count(")", offset, match.end())
        offset = match.end()
        if depth <= 1:
            return True
    return False


def _scan_sections(text: str, code: str, source: str) -> Iterator[DocumentSection]:
    """Search `code`, which is `text` with its comments masked. A model keeps its comments."""
    offset = previous_end = prose_start = 0
    line, is_after_model = 1, False
    preamble_start: int | None = None
    while match := _SECTION_START.search(code, offset):
        kind, start, offset = match.lastgroup, match.start(), match.end()
        if kind == "rectangle" and not _ROW.match(code, offset):
            continue
        # runjags keeps data{} and inits{} after the model, and JAGS has a data block before it.
        if kind == "var" or (
            kind == "braced" and (not is_after_model or _is_data_block(code, offset))
        ):
            preamble_start = start if preamble_start is None else preamble_start
            continue
        begin = preamble_start if kind == "model" and preamble_start is not None else start
        line += code.count("\n", previous_end, begin)
        prose, error = text[prose_start:begin], ""
        if kind == "rectangle":
            rows_end, end = _find_table_end(code, offset)
            yield DocumentSection("rectangle", code[offset:rows_end], line, prose, match[0])
        else:
            end, error = _find_closing_bracket(code, start if kind == "values" else offset - 1)
            error = error and f"{source}, line {line + code.count('\n', begin, start)}: {error}"
            newlines = "\n" * match[0].count("\n")
            if kind == "values":
                yield DocumentSection("values", code[start:end], line, prose, error=error)
            elif kind == "braced":
                body = code[offset : end - 1]
                yield DocumentSection("values", body, line + len(newlines), match[0], error=error)
            else:
                model_text = f"{text[begin:start]}model {newlines}{text[offset - 1 : end]}"
                yield DocumentSection("model", model_text, line, prose, error=error)
                is_after_model = True
        line += code.count("\n", begin, end)
        offset, previous_end, preamble_start = end, end, None
        # An unclosed section extends over the next section's heading.
        prose_start = begin if error else end


def _is_data_block(code: str, body_start: int) -> bool:
    """Return whether ``data {`` precedes a model and computes values, which runjags' cannot."""
    end, error = _find_closing_bracket(code, body_start - 1)
    if error or not _NEXT_MODEL.match(code, end):
        return False
    try:
        parse_array_sets(code[body_start : end - 1], "")
    except InputError:
        return True
    return False


def _find_table_end(code: str, start: int) -> tuple[int, int]:
    """Return the span of END or, if it is absent, an empty span at the next section."""
    next_section = _SECTION_START.search(code, start)
    limit = next_section.start() if next_section else len(code)
    return match.span() if (match := _END.search(code, start, limit)) else (limit, limit)


def _find_closing_bracket(code: str, start: int, stop_at_model: bool = True) -> tuple[int, str]:
    """Return the offset after the bracket that closes the first one from `start`, and "".

    If it is not closed, return the offset of the next section and the cause.
    """
    is_brace = code[start] == "{"
    depth = brace_depth = 0
    cause = (
        f"the bracket that opens here is never closed. Add the missing {'}' if is_brace else ')'}; "
        "a file that was copied may have been cut short."
    )
    for match in (each for each in _BRACKET.finditer(code, start) if each.lastindex):
        context = max(start + 1, match.start() - _CONTEXT_LENGTH), match.end()
        if match[0] == "{" and depth:
            if not is_brace or (stop_at_model and _MODEL_START.search(code, *context)):
                break
        elif (
            not is_brace and code.endswith("list(", *context) and _NEXT_LIST.search(code, *context)
        ):
            break
        step = 1 if match[1] else -1
        depth += step
        brace_depth += step * (match[0] in "{}")
        if depth > MAX_NESTING:
            cause = f"brackets are nested more than {MAX_NESTING} deep. Look for unclosed ones."
            return len(code), cause
        if (brace_depth if is_brace else depth) == 0:
            return match.end(), ""
    return _find_next_section(code, start), cause


def _find_next_section(code: str, start: int) -> int:
    """Return the offset of the first section after `start` that is not an argument of a call."""
    for match in islice(_SECTION_START.finditer(code, start), int(code[start] != "{"), None):
        prefix = code[max(match.start() - _CONTEXT_LENGTH, 0) : match.start()].rstrip()
        if match.lastgroup == "rectangle" and not _ROW.match(code, match.end()):
            continue
        if match.lastgroup != "values" or not prefix.endswith(("(", ",", "=")):
            return match.start()
    return len(code)
