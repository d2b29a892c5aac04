"""The headings that researchers give their columns, and the options that override them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bridge.data.labels import Cell, format_label, normalize_label
from bridge.errors import Option

# Within a role, a name in an earlier group wins over one in a later group.
_ROLE_WORDS = {
    "case": (
        "case",
        "participant student subject child client patient pupil learner person individual",
        "id name tier series",
        "fall caso cas casus participante partecipante teilnehmer proband deelnemer sujeto sujet",
    ),
    "session": (
        "session sitzung sesión sesion sessão sessao séance seance sessie sessione",
        "time mt occasion timepoint measurementtime day workday week date",
        "messzeitpunkt datum fecha datetime timestamp",
    ),
    "phase": (
        "phase condition cond treatment",
        "intervention trt tx stage type",
        "fase bedingung condición condição condizione conditie",
    ),
    "outcome": (
        "outcome score value y dv dependent",
        "response result count frequency rate data",
        "wert valor valeur valore waarde resultado résultat",
    ),
    "criterion": ("criterion criteria",),
    "cluster": ("cluster", "study studies", "class classes classroom", "school", "site"),
    "measure": ("measure outcome variable dv behavior behaviour unit",),
    "kind": ("procedure direction study",),
}
_FILLER_WORDS = {
    "id",
    "identifier",
    "name",
    "number",
    "num",
    "no",
    "nr",
    "variable",
    "label",
    "code",
}
_HEADING_RANKS = {
    role: {
        name + plural: rank
        for rank, group in enumerate(groups)
        for name in group.split()
        for plural in ("", "s")
        if name + plural != "falls"  # An outcome in English.
    }
    for role, groups in _ROLE_WORDS.items()
}
ROLES = ("case", "session", "phase", "outcome")

_STATISTICS = (
    "mean average avg median total sum overall summary mittelwert durchschnitt summe gesamt "
    "moyenne promedio média media gemiddelde totaal totale"
)
_QUALIFIER = r"\(?(baseline|intervention|treatment|phase|class|group|grand|overall|score|[a-d])\)?"
_SUMMARY = re.compile(rf"({_QUALIFIER} )?({_STATISTICS.replace(' ', '|')})s?( {_QUALIFIER})?:?")
# These can also be a person's name or initials.
_SHORT_SUMMARY = re.compile(
    r"(m|n|count|range|s\.?d|st(an)?d(ard)?\.? ?dev(iation)?|m(in|ax)(imum)?|pnd|nap)\.?:?"
)
_CHART_SERIES = (
    "goal aim target trend line change divider benchmark mastery goalline aimline trendline "
    "phaseline ziel linie ziellinie trendlinie phasenwechsel objectif tendance objetivo meta "
    "tendencia doel"
)
_STATISTIC_WORDS = set(_STATISTICS.split())
_CHART_WORDS = {*_STATISTIC_WORDS, *_CHART_SERIES.split()}

# The values of `session` and `case` that name no column.
ROW_ORDER, PER_SHEET, PER_COLUMN = "rows", "sheets", "columns"
NO_CLUSTER, AUTO_DIRECTION = "none", "auto"
DIRECTIONS = {"up": 1, "down": -1}
RECORDING_UNITS = ("count", "percentage", "proportion")
ROW_ORDER_OPTION = Option("session", ROW_ORDER)
COLUMN_OPTIONS = {role: Option(role, placeholder="COL") for role in ROLES}
BASELINE_OPTION = Option("baseline", placeholder="LABEL")


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read_study` that apply once a table is loaded."""

    case: str | None = None
    session: str | None = None
    phase: str | None = None
    outcome: str | None = None
    criterion: str | None = None
    trials: str | float | None = None
    exposure: str | None = None
    baseline: Any = None
    where: Mapping[str, Any] | None = None
    design: str | None = None
    decimal: str | None = None
    dates: str | None = None
    counts: bool = False
    round_counts: bool = False
    recorded_as: str | None = None
    cluster: str | None = None
    direction: str | None = None
    moderator: tuple[str, ...] = ()
    covariate: tuple[str, ...] = ()

    @property
    def has_cluster_sheets(self) -> bool:
        return self.cluster in (PER_SHEET, "sheet")

    def list_extra_columns(self) -> list[str]:
        """Return the names given for the cluster, the direction and the predictors."""
        names = [self.cluster or "", self.direction or "", *self.moderator, *self.covariate]
        return [part for name in names for part in (name, *name.split(",")) if part]

    def get_columns(self) -> dict[str, str]:
        """Return the given column names by role."""
        roles = (*ROLES, "criterion", "trials", "exposure")
        return {role: name for role in roles if isinstance(name := getattr(self, role), str)}


class _RowFilter(dict[str, Any]):
    """A `where` value: its repr is for Python callers, and its str for the command line."""

    def __str__(self) -> str:
        ((key, value),) = self.items()
        return f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"


def build_where_option(key: str, *labels: object) -> Option:
    """Return the option that keeps `labels` in column `key`, or drops them if `key` ends in !."""
    return Option("where", _RowFilter({key: labels[0] if len(labels) == 1 else list(labels)}))


def get_heading(name: str) -> str:
    """Return a column's heading as written, without the letter that makes `name` unique."""
    return re.sub(r"^column [A-Z]+$| \(column [A-Z]+\)$", "", name)


@lru_cache(maxsize=4096)
def split_words(heading: str) -> tuple[str, ...]:
    """Split "CaseName", "case_name" or "Case name (first)" into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.split(r"[(\[]", heading)[0])
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


@lru_cache(maxsize=4096)
def rank_heading(heading: str, role: str) -> tuple[int, bool] | None:
    """Return how well `heading` matches `role`, lower being better, or None for no match."""
    # Compared without word breaks, so that CASENAME matches as well as CaseName.
    joined, ranks = "".join(split_words(heading)), _HEADING_RANKS[role]
    if joined in ranks:
        return ranks[joined], False
    stems = [*map(joined.removesuffix, _FILLER_WORDS), *map(joined.removeprefix, _FILLER_WORDS)]
    return min(((ranks[stem], True) for stem in stems if stem in ranks), default=None)


def find_role_headings(role: str, headings: Iterable[str]) -> list[str]:
    return [heading for heading in headings if rank_heading(heading, role)]


def find_best_headings(role: str, headings: Iterable[str]) -> list[str]:
    """Return the `headings` that match `role` with the best rank."""
    ranks = {heading: score for heading in headings if (score := rank_heading(heading, role))}
    best = min(ranks.values(), default=None)
    return [heading for heading, score in ranks.items() if score == best]


def count_roles(row: Iterable[Cell], options: ReadOptions) -> int:
    """Count the roles that `row` names, which distinguishes a header from a title or data."""
    texts = {format_label(cell) for cell in row if isinstance(cell, str)}
    keys = set(map(normalize_label, texts)) - {""}
    named = [role for role in ROLES if normalize_label(getattr(options, role)) in keys]
    named += [role for role in ROLES if find_role_headings(role, texts)]
    return len(set(named)) + ({"x", "y"} <= keys)


def is_summary_label(cell: Cell, abbreviations: bool = False) -> bool:
    """Return whether `cell` is like "Mean" or, with `abbreviations`, like "SD" or "Max"."""
    text = normalize_label(cell) if isinstance(cell, str) else ""
    return bool(_SUMMARY.fullmatch(text) or (abbreviations and _SHORT_SUMMARY.fullmatch(text)))


def has_statistic_word(cell: Cell) -> bool:
    return isinstance(cell, str) and not _STATISTIC_WORDS.isdisjoint(normalize_label(cell).split())


def is_chart_heading(heading: str, headings: Iterable[str] = ()) -> bool:
    """Return whether `heading` is like "Goal" or "Phase line", or "Praise mean" beside "Praise"."""
    if _CHART_WORDS.isdisjoint(split_words(heading)):
        return False
    known = _CHART_WORDS.union(*filter(_CHART_WORDS.isdisjoint, map(split_words, headings)))
    known |= {"phase", "condition", "class", "group", "x", "y"}
    return all(word in known or word.isdigit() for word in split_words(heading))
