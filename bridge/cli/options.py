"""Options that several commands share.

Help texts give examples and not complete lists of the families, engines, models and layouts,
whose registries import NumPy. The error for an unknown name lists them all.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bridge.errors import InputError


def create_option(metavar: str, help_text: str) -> Any:
    return Option(metavar=metavar, help=help_text)


ChainsOption = Annotated[int | None, create_option("N", "Chains to run. [default: 4]")]
BurnInOption = Annotated[int | None, create_option("N", "Iterations to discard per chain.")]
SamplesOption = Annotated[int | None, create_option("N", "Draws per chain; turns off extension.")]
ThinOption = Annotated[int | None, create_option("N", "Keep one iteration in N.")]
SeedOption = Annotated[int | None, create_option("N", "The same seed gives the same draws.")]
OutOption = Annotated[
    Path | None, create_option("DIR", "Directory to write. [default: a new one under runs/]")
]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace an earlier result in --out.")]
DataArgument = Annotated[
    Path, Argument(metavar="DATA", help="A CSV, text, Excel, ODS, SPSS, RDS or RData file.")
]
ModelDataOption = Annotated[
    list[Path] | None,
    create_option("FILE", "Data: list(...), rectangular, .odc, R dump or CSV; repeatable."),
]
DialectOption = Annotated[
    str | None, create_option("bugs|jags", "How to read the model. [default: inferred]")
]
ModelNumberOption = Annotated[int | None, create_option("N", "Which of a file's models.")]
DataNumberOption = Annotated[int | None, create_option("N", "Which of a file's data sets.")]

_READING_OPTIONS = {
    "case": ("COL", "The column of cases; or 'sheets' or 'columns' if each is a case."),
    "session": ("COL", "The column of sessions or dates; or 'rows' for the rows' order."),
    "phase": ("COL", "The column that tells baseline from treatment."),
    "outcome": ("COL", "The column of outcomes; in a wide layout, COL,COL,..."),
    "baseline": ("LABEL", "The phase that is the baseline."),
    "sheet": ("NAME", "The sheet of a workbook, or the object of an R file."),
    "layout": ("NAME", "The table's layout, such as long or case-columns. [default: detected]"),
    "where": ("COL=VALUE", "Keep only these rows; COL!=VALUE leaves them out. Repeatable."),
    "cluster": (
        "COL",
        "The column of studies, classes or sites; 'sheets' if each is a study; or 'none'. "
        "[default: detected]",
    ),
    "direction": ("up|down|COL", "The direction of improvement, or each case's in a column."),
    "recorded_as": (
        "count|percentage|proportion",
        "What the outcome is, out of known trials. [default: detected]",
    ),
    "criterion": ("COL", "The criterion of a changing-criterion design."),
    "design": (
        "NAME",
        "AB, multiple-baseline, reversal, several-treatments, changing-criterion or "
        "alternating-treatments. [default: detected]",
    ),
    "decimal": ("point|comma", "The decimal mark, if it is ambiguous."),
    "dates": ("dmy|mdy|ymd", "The order of day, month and year, if it is ambiguous."),
}


def add_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace `command`'s ``**reading`` by flags that it receives as keywords of `read_study`."""
    parameters = list(inspect.signature(command).parameters.values())[:-1]
    for name, texts in _READING_OPTIONS.items():
        value_type: Any = list[str] if name == "where" else str
        annotation = Annotated[value_type | None, create_option(*texts)]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))

    @wraps(command)
    def call_command(where: list[str] | None = None, **options: Any) -> None:
        command(where=parse_pairs("--where", where), **options)

    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {each.name: each.annotation for each in parameters}
    return call_command


def parse_pairs(flag: str, arguments: list[str] | None) -> dict[str, str]:
    """Parse the NAME=VALUE `arguments` of a repeated `flag`."""
    pairs: dict[str, str] = {}
    for text in arguments or []:
        name, separator, value = (part.strip() for part in text.partition("="))
        if not (name and separator):
            raise InputError(f"{flag} {text}: write it as {flag} NAME=VALUE.")
        if name in pairs:
            raise InputError(f"{flag} names {name} twice; give it once.")
        pairs[name] = value
    return pairs
