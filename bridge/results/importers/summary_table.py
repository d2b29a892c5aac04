"""A posterior known only by its summary table, and the column headings that programs use."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd

from bridge.errors import InputError
from bridge.results.importers.validation import reject_weighted_draws

UNUSED_COLUMN = "unused"  # A column that programs print and that no comparison needs.
_INFINITE_CELLS = {"inf", "-inf"}
MISSING_CELLS = {"", "na", "nan", "<na>", "none", "n/a", "-", "--", "---", "—", ".", "inf", "-inf"}
_BLANK_CELLS = {"", "nan", "None", "<NA>"}  # An empty cell of a file or a data frame, as text.

# Headings in lower case, without white space or the characters . _ - that programs vary.
_ALIASES = {
    "node": "node nodes parameter parameters param variable name term",
    "mean": "mean m muvect postmean posteriormean estimate est eap",
    "sd": "sd sdvect stdev stddev std postsd posteriorsd standarddeviation esterror psd",
    "se": "se stderr stderror standarderror",
    "mcse": "mcse mcerr mcerror timeseriesse mcsemean semean montecarloerror montecarlose",
    "ess": "ess sseff essbulk bulkess effectivesize effectivesamplesize effsamp",
    # R2WinBUGS, R2jags and jagsUI estimate this from the variance of two or three chain means.
    "crude_ess": "neff",
    "draws": "sample ndraws",
    "r_hat": "rhat psrf",
    "median": "median mdn posteriormedian",
    UNUSED_COLUMN: "naivese pointest mode mc%ofsd start overlap0 f esstail tailess mcsesd",
}
_COLUMN_BY_ALIAS = {alias: column for column, text in _ALIASES.items() for alias in text.split()}
_DIAGNOSTIC_COLUMNS = ("mcse", "ess", "crude_ess", "draws", "r_hat")
# Significant digits of the programs that print 12,346 as 12350.0, by a heading unique to them.
_DIGITS_BY_HEADING = {"mc error": 4, "mc_error": 4, "val2.5pc": 4, "mcerr": 5}

_PERCENT = r"(\d\d?(?:\.\d+)?)"
_INTERVAL_WORD = r"(?:ci|cri|hpdi?|hdi|cl|(?:credible|credibility)?interval|bound|limit)"
_QUANTILE = re.compile(rf"(?:q|val|x|p)?{_PERCENT}(?:%|pc|\.|th)?(?:quantile|percentile)?")
_INTERVAL = re.compile(rf"(?:{_PERCENT}%?{_INTERVAL_WORD}|{_INTERVAL_WORD}(?:{_PERCENT}%?)?)")
_BOUND_WORDS = {"lower": "lower|low|lb|ll|l", "upper": "upper|high|ub|ul|u"}
_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,3})?"
_NUMBER_PAIR = re.compile(rf"[\[(]? ?({_NUMBER})\** ?(?:[,;(]|to|-| ) ?({_NUMBER}) ?[\])]?\**")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")


@dataclass(frozen=True, eq=False)
class SummaryTable:
    """Statistics by node, under the column names of `parse_heading`; NaN where there is none.

    `rounding` is the maximum rounding error of each value. `unread_rows` have content but no usable
    value, and `blank_rows`, which may be subheadings, have none. Neither is in `values`.
    """

    values: pd.DataFrame
    rounding: pd.DataFrame
    infinite_names: frozenset[str]
    unread_rows: tuple[str, ...] = ()
    blank_rows: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.values.index)

    @property
    def quantile_levels(self) -> tuple[float, ...]:
        return tuple(sorted(filter(None, map(parse_quantile_column, self.values.columns))))

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, source: str = "The table", *, is_numeric: bool = False
    ) -> SummaryTable:
        """Convert `frame`, which has one row per node, named by the index or by a column.

        A value is taken as rounded to the digits it shows, so give ``"0.50"`` as text. Float
        columns, and all if `is_numeric`, have lost trailing zeros, which are inferred.
        """
        headings = (str(heading).strip().casefold() for heading in frame.columns)
        digits = next(filter(None, map(_DIGITS_BY_HEADING.get, headings)), None)
        names, cells = _extract_cells(frame, source)
        reject_weighted_draws(source, names)
        parsed = np.empty((2, len(names), len(cells)))
        for index, (column, texts) in enumerate(cells.items()):
            for row, (name, text) in enumerate(zip(names, texts, strict=True)):
                location = f"{source}, node {name}, column {column}"
                parsed[:, row, index] = _parse_number(text, digits, location)
        values, rounding = (pd.DataFrame(array, names, list(cells)) for array in parsed)
        estimates = values.drop(columns=list(_DIAGNOSTIC_COLUMNS), errors="ignore")
        if not (is_read := estimates.notna().any(axis=1)).any():
            raise InputError(
                f"{source} has no numbers under a heading such as mean, sd, median, 2.5% or "
                "97.5%. Give it one row per node, under such headings."
            )
        if is_numeric or not frame.select_dtypes("float").empty:
            rounding = _infer_trailing_zeros(estimates, rounding).where(values.notna(), 0.0)
        infinite_names, unread_rows, blank_rows = set(), list[str](), list[str]()
        for name, has_value, *texts in zip(names, is_read, *cells.values(), strict=True):
            if _INFINITE_CELLS & set(map(str.casefold, texts)):
                infinite_names.add(name)
            if not has_value and name not in _BLANK_CELLS:
                (blank_rows if set(texts) <= _BLANK_CELLS else unread_rows).append(name)
        values, rounding = values[is_read], rounding[is_read]
        _check_table(values, rounding, source)
        return cls(values, rounding, frozenset(infinite_names), (*unread_rows,), (*blank_rows,))


def format_quantile_column(percent: float) -> str:
    return "median" if percent == 50 else f"q{percent:g}"


def parse_quantile_column(column: str) -> float | None:
    """Return the probability of a quantile column, and None for any other column."""
    if column == "median":
        return 0.5
    return float(column[1:]) / 100 if column.startswith("q") else None


def parse_heading(heading: str) -> str | None:
    """Return the canonical column name for `heading`, or None if it is unknown.

    An interval's bounds become ``lower95`` and ``upper95``, or ``interval95`` when one cell holds
    both. They are not read as quantiles, since runjags' and many papers' are HPD intervals.
    """
    text = heading.strip().casefold()[:60]
    if text == "n_eff":  # Stan's, unlike n.eff, is a true ESS.
        return "ess"
    if (match := re.fullmatch(r"([^()]+)\(([^()]+)\)", text)) and parse_heading(match[2]) in (
        "sd",
        "se",
    ):
        return "mean (sd)" if parse_heading(match[1]) == "mean" else None
    text = re.sub(r"[\s_\-*()]", "", text).replace(",", ".")
    if re.fullmatch(r"ac\.\d+", text):  # runjags' autocorrelation
        return UNUSED_COLUMN
    if column := _COLUMN_BY_ALIAS.get(text.replace(".", "")):
        return column
    if (match := _QUANTILE.fullmatch(text)) and not text.isdigit() and float(match[1]) > 0:
        is_probability = text.startswith("0.") and text[-1].isdigit()
        return format_quantile_column(float(match[1]) * (100 if is_probability else 1))
    if match := re.fullmatch(rf"eti{_PERCENT}(lb|ub)", text):
        return format_quantile_column(50 + float(match[1]) / (-2 if match[2] == "lb" else 2))
    if match := re.fullmatch(rf"hdi{_PERCENT}%", text):
        percent = float(match[1])
        return f"{'lower' if percent < 50 else 'upper'}{abs(100 - 2 * percent):g}"
    if match := _INTERVAL.fullmatch(text):
        return f"interval{float(match[1] or match[2] or 95):g}"
    for bound, words in _BOUND_WORDS.items():
        if re.fullmatch(words, re.sub(rf"{_PERCENT}%?|{_INTERVAL_WORD}|\.", "", text)):
            percent = float(match[1]) if (match := re.search(_PERCENT, text)) else 95
            # "Lower 2.5%" and "upper 97.5%" name quantiles, and "lower 95%" an interval.
            if percent in (2.5, 5, 97.5) and "%" in text:
                return format_quantile_column(percent)
            return f"{bound}{percent:g}" if percent >= 50 else None
    return None


def normalise_typography(text: str) -> str:
    """Replace typeset minus signs and spaces with their ASCII forms."""
    return text.translate({0x2212: "-", 0x2013: "-", 0xA0: " ", 0x2009: " ", 0x202F: " "})


def _infer_trailing_zeros(estimates: pd.DataFrame, rounding: pd.DataFrame) -> pd.DataFrame:
    """Read 2 as 2.00 if its row and column both have two decimals, and a value has three digits."""
    columns, sizes = list(estimates), np.abs(estimates.to_numpy(float))
    shown = np.where(np.isnan(sizes), np.inf, rounding[columns].to_numpy(float))
    magnitude = 10 ** np.floor(np.log10(np.where(sizes > 0, sizes, np.nan)))
    by_decimals = np.maximum.outer(shown.min(axis=1), shown.min(axis=0))
    inferred = np.fmax(by_decimals, magnitude * np.fmin.reduce(shown / magnitude, axis=None))
    return rounding.assign(**dict(zip(columns, np.fmin(shown, inferred).T, strict=True)))


def _extract_cells(frame: pd.DataFrame, source: str) -> tuple[list[str], dict[str, list[str]]]:
    """Return the node names and each canonical column's cells, with one number per cell."""
    cells: dict[str, list[str]] = {}
    for index, heading in enumerate(frame.columns):
        column = parse_heading(str(heading))
        if column is None and index == 0 and isinstance(frame.index, pd.RangeIndex):
            column = "node"
        if column in cells and column not in ("node", *_DIAGNOSTIC_COLUMNS):
            raise InputError(f"{source} has two columns for {column}. Keep one of them.")
        if column and column != UNUSED_COLUMN:
            texts = (normalise_typography(str(cell)) for cell in frame.iloc[:, index])
            cells.setdefault(column, [" ".join(text.split()) for text in texts])
    names = cells.pop("node", [str(name).strip() for name in frame.index])
    # Papers print the posterior SD as a standard error.
    if (standard_errors := cells.pop("se", None)) and "mean (sd)" not in cells:
        cells.setdefault("sd", standard_errors)
    cells = _convert_decimal_commas(cells, source)
    for column in [key for key in cells if key.startswith(("interval", "mean (sd)"))]:
        level = column.removeprefix("interval")
        keys = ("mean", "sd") if column == "mean (sd)" else (f"lower{level}", f"upper{level}")
        pairs = [_split_pair(text, f"{source}, column {column}") for text in cells.pop(column)]
        cells |= {key: [pair[index] for pair in pairs] for index, key in enumerate(keys)}
    return names, cells


def _convert_decimal_commas(cells: dict[str, list[str]], source: str) -> dict[str, list[str]]:
    """Read a comma as the decimal separator if the table has no decimal point."""
    texts = [text for column in cells.values() for text in column]
    comma_texts = [text for text in texts if re.match(r"[+-]?\d+,\d", text)]
    if not comma_texts or any(re.search(r"\.\d", text) for text in texts):
        return cells
    if all(map(_THOUSANDS.fullmatch, comma_texts)):
        raise InputError(
            f"{source}: the comma in {comma_texts[0]} may mark thousands or decimals. Write the "
            "numbers with decimal points and no commas."
        )
    return {key: [re.sub(r"(?<=\d),(?=\d)", ".", text) for text in cells[key]] for key in cells}


def _split_pair(text: str, location: str) -> tuple[str, str]:
    if text.casefold() in MISSING_CELLS:
        return "", ""
    if match := _NUMBER_PAIR.fullmatch(text):
        return match[1], match[2]
    raise InputError(
        f"{location}: {text[:40]!r} is not two numbers. Write them as [0.12, 0.85] or 0.48 (0.19)."
    )


def _parse_number(text: str, digits: int | None, location: str) -> tuple[float, float]:
    """Return the value of `text` and half a unit of its last digit, of at most `digits`."""
    if text.casefold() in MISSING_CELLS:
        return math.nan, 0.0
    literal = (text.replace(",", "") if _THOUSANDS.fullmatch(text) else text).rstrip("*")
    if not re.fullmatch(_NUMBER, literal) or abs((number := Decimal(literal)).adjusted()) > 300:
        raise InputError(f"{location}: {text[:40]!r} is not a number. Correct or delete it.")
    exponent = int(number.as_tuple().exponent)
    if digits and number:
        exponent = max(exponent, number.adjusted() - digits + 1)
    return float(number), 0.5 * 10.0**exponent


def _check_table(values: pd.DataFrame, rounding: pd.DataFrame, source: str) -> None:
    if "" in values.index:
        raise InputError(f"{source} has numbers in a row without a node's name. Name every row.")
    if values.index.has_duplicates:
        name = values.index[values.index.duplicated()][0]
        raise InputError(f"{source} lists {name} twice. Keep one result's table, one row per node.")
    levels = {column: level for column in values if (level := parse_quantile_column(column))}
    bounds = [(key, key.replace("lower", "upper")) for key in values if key.startswith("lower")]
    minima, maxima = values - rounding, values + rounding
    for lower, upper in [*pairwise(sorted(levels, key=levels.__getitem__)), *bounds]:
        if upper in values and (is_reversed := maxima[upper] < minima[lower]).any():
            raise InputError(
                f"{source}, node {is_reversed.idxmax()}: {upper} is below {lower}. Check the "
                "signs, and that the numbers are under the right headings."
            )
    for column in values.columns.intersection(["sd", *_DIAGNOSTIC_COLUMNS]):
        if (is_negative := values[column] < 0).any():
            raise InputError(
                f"{source}, node {is_negative.idxmax()}: {column} is negative. Check that the "
                "numbers are under the right headings."
            )
