"""The description of a paper, from a module in ``papers/`` or from the user's files."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.errors import InputError, Option
from bridge.replication import papers

if TYPE_CHECKING:
    from bridge.replication.queries import ResampledMeasures
    from bridge.replication.table_cells import TableSource
    from bridge.reporting.replication_page import Chart


@dataclass(frozen=True)
class Paper:
    """A published simulation study.

    Attributes
    ----------
    studies
        The stems of its study files, the main study first.
    variants
        For each label of another reading of the paper, the stems that replace those in `studies`.
    cross_check_size
        The default number of data sets to refit in JAGS, which take about two CPU minutes.
    glossary
        The report's explanation of the names of models and parameters.
    anova_parameters
        For each measure in the paper's ANOVAs, its parameters, separated by spaces.
    example_case_count
        The number of cases in its real-data example, if that can be refitted.
    study_file, table
        The user's own study and published numbers. By default they are in ``validation/NAME/``.
    """

    name: str
    citation: str
    studies: tuple[str, ...] = ("study",)
    variants: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    cross_check_size: int = 0
    glossary: str = ""
    anova_parameters: Mapping[str, str] = field(default_factory=dict)
    build_charts: Callable[[ResampledMeasures], list[Chart]] | None = None
    example_case_count: int | None = None
    study_file: Path | None = None
    table: TableSource | None = None

    @property
    def is_builtin(self) -> bool:
        return self.study_file is None

    def get_path(self, name: str) -> Path:
        return Path(str(files("bridge.validation") / self.name / name))

    def get_study_path(self, stem: str) -> Path:
        return self.study_file or self.get_path(f"{stem}.toml")


def load_paper(name: str | Path, table: TableSource | None = None) -> Paper:
    """Return the built-in paper `name`, or that of a study file. `table` has its numbers."""
    names = [module.name for module in pkgutil.iter_modules(papers.__path__)]
    if name in names:
        return replace(pkgutil.resolve_name(f"{papers.__name__}.{name}:PAPER"), table=table)
    option, path = Option("published", placeholder="TABLE"), Path(name).expanduser()
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise InputError(
            t"There is no paper {str(name)!r} to replicate. Choose {' or '.join(names)}, or give "
            t"a study file and {option}."
        )
    if table is None:
        raise InputError(t"{name} has no numbers to compare with. Give the paper's with {option}.")
    return Paper(path.stem, path.name, study_file=path, table=table)
