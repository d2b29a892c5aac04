"""Write the result directories of ``effects`` and ``randomization-test``."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge.io.csv import write_csv

if TYPE_CHECKING:
    from bridge.effect_sizes.randomization import RandomizationTest
    from bridge.effect_sizes.result import Effects

_FORMAT_VERSION = 1


def write_effects(effects: Effects, options: Mapping[str, Any], directory: Path) -> None:
    notes = [*effects.reading_notes, *effects.notes]
    _write_record({**options, "notes": notes}, directory / "effects.json")
    write_csv(effects.table, directory / "effects.csv")
    write_csv(effects.between_cases, directory / "between_cases.csv")


def write_randomization_test(test: RandomizationTest, directory: Path) -> None:
    options = test.options
    record = {
        "min_phase_length": options.min_phase_length,
        "scheme": options.scheme,
        "max_run": options.max_run,
        "samples": options.samples,
        "seed": options.seed,
        "notes": [*test.study.notes, *test.notes],
    }
    _write_record(record, directory / "randomization.json")
    write_csv(test.table, directory / "randomization.csv")


def _write_record(entries: Mapping[str, Any], path: Path) -> None:
    record = {"format": _FORMAT_VERSION, "scedbridge": version("scedbridge"), **entries}
    text = json.dumps(record, indent=2, ensure_ascii=False, default=float)
    path.write_text(f"{text}\n", encoding="utf-8", errors="replace")
