"""Match the nodes of two results, whose programs may spell one name differently."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from difflib import get_close_matches

from bridge.errors import InputError, Option

type NameKey = tuple[str, tuple[str, ...]]
"""An array's name and an element's subscripts."""
type NameKeys = dict[str, NameKey]

_BRACKETS = re.compile(r"([^\[(]+)[\[(](.*)[\])]")
# b.1.2 from Stan, b.1.2. from R's make.names, b_1 and b1 from papers.
_SUFFIX = re.compile(r"(.*?[^\d._])[._]?(\d+(?:[._]\d+)*)\.?")
_MAX_NAME_LENGTH = 200


def match_names(
    a: Sequence[str], b: Sequence[str], mapping: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the name in `b` of each node of `a` that has one.

    `mapping` is applied first, and may name whole arrays. Then each rule, from strict to loose,
    matches the remaining nodes whose key is unique on both sides.
    """
    pairs = _apply_mapping(a, b, mapping or {})
    keys_a, keys_b = _align_origins(*({n: _parse_name(n) for n in names} for names in (a, b)))
    for rule in _MATCHING_RULES:
        matched_b = set(pairs.values())
        left = _invert_unique_keys({n: k for n, k in rule(keys_a).items() if n not in pairs})
        right = _invert_unique_keys({n: k for n, k in rule(keys_b).items() if n not in matched_b})
        pairs |= {name: right[key] for key, name in left.items() if key in right}
    return {name: pairs[name] for name in a if name in pairs}


def find_elements(name: str, names: Sequence[str]) -> list[str]:
    """Return the node `name` among `names`, or else the elements of the array `name`."""
    key = _parse_name(name)
    return (
        [n for n in names if _parse_name(n) == key]
        or [n for n in names if _parse_name(n)[0] == name]
        or [n for n in names if re.fullmatch(rf"{re.escape(name)}(?:[._]\d+)+\.?", n)]
    )


def find_same_array(members: Collection[str], names: Sequence[str]) -> list[str]:
    """Return the `names` that belong to the array of one of `members`, in any index notation."""
    keys = _parse_suffixes({name: _parse_name(name) for name in (*members, *names)})
    stems = {keys[member][0] for member in members}
    return [name for name in names if keys[name][0] in stems and keys[name][1]]


def require_elements(name: str, names: Sequence[str], option: Option, source: str) -> list[str]:
    """As `find_elements`, but raise InputError, naming `option` and `source`, if there are none."""
    if elements := find_elements(name, names):
        return elements
    suggestions = ", ".join(get_close_matches(name, names, cutoff=0.5) or names[:3])
    raise InputError(t"{option}: {source} has no node {name}. It has {suggestions}.")


def _parse_name(name: str) -> NameKey:
    name = unicodedata.normalize("NFKC", name).strip("`\"' ")
    if match := _BRACKETS.fullmatch(name):
        return match[1].strip(), tuple(part.strip() for part in re.split(r",|\]\[", match[2]))
    return name, ()


def _align_origins(a: NameKeys, b: NameKeys) -> tuple[NameKeys, NameKeys]:
    """Make both sides' subscripts 1-based if just one side's are 0-based, as in Python."""
    zero_a, zero_b = (
        {(stem, axis) for stem, index in keys.values() for axis, i in enumerate(index) if i == "0"}
        for keys in (a, b)
    )
    if zero_a and zero_b:
        return a, b
    return _shift_to_one_based(a, zero_a), _shift_to_one_based(b, zero_b)


def _shift_to_one_based(keys: NameKeys, axes: set[tuple[str, int]]) -> NameKeys:
    def shift_subscript(stem: str, axis: int, label: str) -> str:
        return str(int(label) + 1) if (stem, axis) in axes and label.isdecimal() else label

    return {
        name: (stem, tuple(shift_subscript(stem, axis, label) for axis, label in enumerate(index)))
        for name, (stem, index) in keys.items()
    }


def _parse_suffixes(keys: NameKeys) -> dict[str, tuple[str, tuple[str, ...], bool]]:
    """Read b1 as b[1]. The key also says whether the array has an element 0, such as b0."""
    parsed = dict(keys)
    for name, (stem, index) in keys.items():
        if not index and len(stem) <= _MAX_NAME_LENGTH and (match := _SUFFIX.fullmatch(stem)):
            stem, index = match[1], tuple(re.split("[._]", match[2]))
        parsed[name] = _normalise_stem(stem), index
    zero_based = {stem for stem, index in parsed.values() if "0" in index}
    return {name: (stem, index, stem in zero_based) for name, (stem, index) in parsed.items()}


def _drop_single_subscript(keys: NameKeys) -> dict[str, Hashable]:
    """Key an array's only element by its stem: rjags writes b where BUGS writes b[1]."""
    sizes = Counter(stem for stem, _ in keys.values())
    return {
        name: _normalise_stem(stem)
        for name, (stem, index) in keys.items()
        if sizes[stem] == 1 and set(index) <= {"1"}
    }


def _normalise_stem(stem: str) -> str:
    """Return `stem` in lower case, with one kind of separator and Greek letters spelled out."""
    letters = (
        unicodedata.name(c).split()[-1].replace("LAMDA", "LAMBDA") if "α" <= c <= "ω" else c
        for c in stem.casefold()
    )
    return re.sub(r"[._\s]+", ".", "".join(letters).casefold())


_MATCHING_RULES: tuple[Callable[[NameKeys], Mapping[str, Hashable]], ...] = (
    lambda keys: {name: (name, key) for name, key in keys.items()},
    lambda keys: keys,
    lambda keys: {name: (_normalise_stem(stem), index) for name, (stem, index) in keys.items()},
    _parse_suffixes,
    _drop_single_subscript,
)


def _invert_unique_keys(keys: Mapping[str, Hashable]) -> dict[Hashable, str]:
    counts = Counter(keys.values())
    return {key: name for name, key in keys.items() if counts[key] == 1}


def _apply_mapping(
    a: Sequence[str], b: Sequence[str], mapping: Mapping[str, str]
) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name_a, name_b in mapping.items():
        option = Option("map")
        left = require_elements(name_a, a, option, "the first result")
        right = require_elements(name_b, b, option, "the second result")
        if len(left) == len(right) == 1:
            pairs[left[0]] = right[0]
            continue
        renamed = {name_a + name.removeprefix(name_b): name for name in right}
        if not (matches := match_names(left, list(renamed))):
            raise InputError(
                t"{option}: {name_a} and {name_b} have no index in common. Map each element, "
                t"such as {left[0]} to {right[0]}."
            )
        pairs |= {name: renamed[match] for name, match in matches.items()}
    if duplicates := [name for name, count in Counter(pairs.values()).items() if count > 1]:
        raise InputError(t"{Option('map')} pairs {duplicates[0]} with two nodes. Keep one pair.")
    return pairs
