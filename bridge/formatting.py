"""Format lists, counts and numbers as text, to a precision that suits any unit."""

import math
from collections.abc import Iterable
from numbers import Integral

_MAX_TABLE_DIGITS = 7


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Join items for a message: "a, b and c", or "a, b and 7 more"."""
    texts = [truncate_text(str(item)) for item in items]
    if len(texts) > max_count:
        texts = [*texts[:max_count], f"{len(texts) - max_count:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]])) or "none"


def truncate_text(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:97]}..."


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float | None, spread: float | None = None, digits: int = 3) -> str:
    """Format `value`, or return "" if it is None or NaN.

    Parameters
    ----------
    spread
        The value's uncertainty, such as the width of its interval. It sets the last decimal, so
        that 1,000,002.5 +/- 0.3 keeps the digits that matter.
    digits
        Significant digits of the spread or, without one, of the value.
    """
    if value is None or math.isnan(value):
        return ""
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    if not spread or not math.isfinite(spread):
        if isinstance(value, Integral) or (value == round(value) and abs(value) < 1e9):
            return f"{int(value):,}"
        spread = value
    last_exponent = _compute_exponent(spread) - digits + 1
    magnitude = max(abs(value), abs(spread))
    if 1e-4 <= magnitude < 1e12:
        return f"{value:z,.{min(max(-last_exponent, 0), 15)}f}"
    return f"{value:z.{min(max(_compute_exponent(value or spread) - last_exponent, 0), 15)}e}"


def choose_table_decimals(spreads: Iterable[float | None]) -> int | None:
    """Return one number of decimals for a table whose rows have the uncertainties `spreads`.

    It shows three digits of the widest and two of the narrowest. It is None if no row has a spread,
    or if fixed notation would be too long, and each row then needs its own.
    """
    exponents = [
        _compute_exponent(spread) for spread in spreads if spread and math.isfinite(spread)
    ]
    if not exponents:
        return None
    decimals = max(2 - max(exponents), 1 - min(exponents), 0)
    return decimals if decimals + max(*exponents, 0) <= _MAX_TABLE_DIGITS else None


def format_probability(value: float | None) -> str:
    """Format a probability estimated from draws, which can never show it to be 0 or 1."""
    if value is None or math.isnan(value):
        return ""
    return "> 0.999" if value > 0.999 else "< 0.001" if value < 0.001 else f"{value:.3f}"


def format_percent(value: float) -> str:
    """Format the probability `value` for a sentence."""
    if value > 0.999 or value < 0.001:
        return "above 99.9%" if value > 0.999 else "below 0.1%"
    return f"{value:.0%}" if 0.05 <= value <= 0.95 else f"{value:.1%}"


def format_interval(low: float, high: float) -> str:
    """Format `low` and `high` to the same decimal."""
    return f"{format_interval_end(low, high - low)} to {format_interval_end(high, high - low)}"


def format_interval_end(value: float, width: float) -> str:
    """Format an end of an interval of `width`, with enough decimals to show its sign."""
    is_near_zero = 0 < abs(value) < width / 100
    return format_number(value, digits=1) if is_near_zero else format_number(value, width)


def format_tick_labels(ticks: Iterable[float]) -> list[str]:
    """Format evenly spaced `ticks`, with just enough digits to distinguish them."""
    values = [float(tick) for tick in ticks]
    step = abs(values[1] - values[0]) if len(values) > 1 else max(map(abs, values), default=0)
    rounded = (round(value, 2 - _compute_exponent(step or 1)) for value in values)
    return [f"{value:z,.12g}".replace("-", "−", value < 0) for value in rounded]


def _compute_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def format_level(value: object) -> str:
    """Return a factor's level as text, a float in its shortest form."""
    return f"{value:g}" if isinstance(value, float) else str(value)
