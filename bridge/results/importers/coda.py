"""CODA files: an index of each node's line range, and one file of draws per chain."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from bridge.arrays import FloatArray
from bridge.errors import InputError
from bridge.io.text import read_text
from bridge.posterior.draws import Draws
from bridge.results.importers.validation import build_draws, check_size

MAX_CHAIN_BYTES = 1_000_000_000
MAX_INDEX_BYTES = 20_000_000

# JAGS and OpenBUGS write CODAindex.txt and CODAchain1.txt, R2WinBUGS codaIndex.txt and coda1.txt,
# and classic BUGS bugs.ind and bugs.out.
_INDEX_NAME = re.compile(r"(.*?)[-_. ]?(?:index|ind)(?![a-z])(.*?)(\.txt|\.csv)?", re.IGNORECASE)
_CHAIN_INFIX = r"[-_. ]?(?:chain|output|out|coda)?[-_. ]?(\d*)"
_INDEX_LINE = re.compile(r"(.*\S)\s+(\d{1,12})\s+(\d{1,12})")


def find_chain_files(index: Path) -> list[Path]:
    """Return the chain files of `index` in order; none if its name is not that of an index."""
    if not (parts := _INDEX_NAME.fullmatch(index.name)):
        return []
    prefix, suffix = re.escape(parts[1]), re.escape(parts[2])
    pattern = re.compile(rf"{prefix}{_CHAIN_INFIX}{suffix}(?:\.txt|\.out)?", re.IGNORECASE)
    matches = {path: pattern.fullmatch(path.name) for path in index.parent.iterdir()}
    numbers = {path: match[1] for path, match in matches.items() if match and path.is_file()}
    # JAGS writes pooled monitors as chain 0, with a separate index.
    numbered = [path for path, number in numbers.items() if number.strip("0")]
    unnumbered = [path for path, number in numbers.items() if not number]
    # One directory may hold two programs' files, which differ only in the letter case of "coda".
    paths = sorted(numbered or unnumbered, key=lambda p: (not p.name.startswith(parts[1]), p))
    chains = [p for p in paths if re.sub(r"\d", "", p.name) == re.sub(r"\d", "", paths[0].name)]
    return sorted(chains, key=lambda path: int(numbers[path] or 0))


def find_index_files(directory: Path) -> list[Path]:
    """Return the index files in `directory` that have chains, except JAGS' pooled index."""
    paths = (path for path in directory.iterdir() if not path.stem.endswith("index0"))
    return sorted(path for path in paths if find_chain_files(path) and path.is_file())


def find_index_for_chain(chain: Path) -> Path | None:
    indexes = find_index_files(chain.parent)
    return next((index for index in indexes if chain in find_chain_files(index)), None)


def is_coda_text(text: str) -> bool:
    """Return whether the first line of `text` is that of an index or a chain file."""
    first_line = text[:500].strip().partition("\n")[0].strip()
    return bool(re.fullmatch(r"\S+\s+1\s+\d+|\d+\s+-?[\d.]+(?:[eE][+-]?\d+)?", first_line))


def read_directory(directory: Path, warn: Callable[[str], None]) -> Draws:
    """Read the only set of CODA files in `directory`."""
    if len(indexes := find_index_files(directory)) > 1:
        names = ", ".join(index.name for index in indexes[:5])
        raise InputError(f"{directory} holds several CODA indexes: {names}. Give one of them.")
    if not indexes:
        raise InputError(
            f"{directory} is not a run directory, and has no CODA index with chain files, such as "
            "CODAindex.txt and CODAchain1.txt. Give the file that holds the result."
        )
    return _read_chains(indexes[0], find_chain_files(indexes[0]), warn)


def read_file(path: Path, warn: Callable[[str], None]) -> Draws | None:
    """Read all chains if `path` is an index and one if it is a chain file; else return None."""
    if chains := find_chain_files(path):
        return _read_chains(path, chains, warn)
    if (index := find_index_for_chain(path)) and len(find_chain_files(index)) > 1:
        warn(f"{path} is one chain of several. Give {index.name} to read them all.")
    return _read_chains(index, [path], warn) if index else None


def _read_chains(index: Path, chains: Sequence[Path], warn: Callable[[str], None]) -> Draws:
    """Read the iterations common to all nodes, whose monitors may have started at other times."""
    names, line_ranges = zip(*_read_index(index), strict=True)
    max_length = max(lines.stop - lines.start for lines in line_ranges)
    check_size(str(index), len(names), len(chains), max_length)
    for chain, path in enumerate(chains):
        labels, draws = _read_chain_file(path, max(lines.stop for lines in line_ranges), index)
        spans = [
            _parse_iterations(labels, name, lines, path, index)
            for name, lines in zip(names, line_ranges, strict=True)
        ]
        if chain == 0:
            first_spans, common = spans, _intersect_spans(spans, names, path)
            values = np.empty((len(names), len(chains), len(common)))
        elif spans != first_spans:
            raise InputError(
                f"{path} holds other iterations than {chains[0].name}. Give the files of one run."
            )
        for row, lines, span in zip(values, line_ranges, spans, strict=True):
            row[chain] = draws[lines][span.index(common.start) :][: len(common)]
    if len(common) < max_length:
        warn(
            f"The nodes of {index} were monitored for different spans; iterations "
            f"{common[0]:,} to {common[-1]:,}, which all have, are used."
        )
    return build_draws(str(index), names, values, common.start, common.step)


def _read_index(path: Path) -> list[tuple[str, slice]]:
    """Return each node's name and its 0-based line range in the chain files."""
    entries = []
    for line_number, line in enumerate(read_text(path, MAX_INDEX_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        match = _INDEX_LINE.fullmatch(line.strip()) if len(line) < 2000 else None
        if not match or not 1 <= int(match[2]) <= int(match[3]):
            raise InputError(
                f"{path}, line {line_number}: {line[:60]!r} is not a node's name with its first "
                "and last line. Give the index file as JAGS or BUGS wrote it."
            )
        name = match[1]
        if name[0] == name[-1] == '"' and len(name) > 2:
            name = name[1:-1].replace('\\"', '"')
        entries.append((name, slice(int(match[2]) - 1, int(match[3]))))
    if not entries:
        raise InputError(f"{path} lists no node. Set the monitors before sampling, and save again.")
    return entries


def _read_chain_file(path: Path, min_line_count: int, index: Path) -> FloatArray:
    """Return the iteration labels and the draws, shape (2, lines)."""
    content = read_text(path, MAX_CHAIN_BYTES).replace("NA", "nan").encode()
    try:
        with warnings.catch_warnings(action="ignore"):  # An empty file is rejected below.
            table = np.loadtxt(io.BytesIO(content), ndmin=2, comments=None)
        if table.size and table.shape[1] != 2:
            raise ValueError
    except ValueError:
        raise InputError(
            f"{path}, {_locate_invalid_line(content)} is not an iteration and a value. Give the "
            "chain file as JAGS or BUGS wrote it."
        ) from None
    if len(table) < min_line_count:
        raise InputError(
            f"{path} ends at line {len(table):,}, but {index.name} lists {min_line_count:,}. It is "
            "truncated or from another run; save the files again."
        )
    return table.T


def _locate_invalid_line(content: bytes) -> str:
    for line_number, line in enumerate(io.BytesIO(content), 1):
        with suppress(ValueError):
            if len([float(word) for word in line.split()]) in (0, 2):
                continue
        return f"line {line_number:,}: {line.decode().strip()[:60]!r}"
    return "one line"


def _parse_iterations(column: FloatArray, name: str, rows: slice, path: Path, index: Path) -> range:
    labels = column[rows]
    if (abs(labels) < 1e15).all() and (labels % 1 == 0).all():
        step = int(labels[1] - labels[0]) if len(labels) > 1 else 1
        if step > 0 and (np.diff(labels) == step).all():
            return range(int(labels[0]), int(labels[-1]) + 1, step)
    raise InputError(
        f"{path}, lines {rows.start + 1:,} to {rows.stop:,}: the iterations of {name} do not rise "
        f"in equal steps. Check that {index.name} is this run's index."
    )


def _intersect_spans(spans: list[range], names: Sequence[str], path: Path) -> range:
    latest = max(spans, key=lambda span: span.start)
    for name, span in zip(names, spans, strict=True):
        if span.step != latest.step or latest.start not in span:
            raise InputError(
                f"{path}: {name} was not monitored at the same iterations as "
                f"{names[spans.index(latest)]}. Remove one's line from the index file."
            )
    return range(latest.start, min(span.stop for span in spans), latest.step)
