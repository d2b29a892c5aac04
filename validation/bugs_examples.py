"""Run the classic BUGS examples unedited, and compare their posteriors with the published ones.

    python -m bridge.validation.bugs_examples EXAMPLES --models MODELS --out results.csv

EXAMPLES holds index.csv, reference.csv and a directory of data and inits for each example. A model
is searched for at EXAMPLES/NAME/model.txt, MODELS/NAME.txt, and under MODELS at the index's
model_path, with or without its repository's name. Examples already in --out are not run again.

An example that differs at its published length is run once more, --longer times as long, and that
run decides. If it still differs, --openbugs sets it against an OpenBUGS run of the same length.
"""

import argparse
import csv
import math
import re
import resource
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.validation.bugs_runs import ExampleRun, Row

import bridge

if TYPE_CHECKING:
    import pandas as pd

MAX_MCSE_COUNT = 4
MAX_STANDARDISED_DIFFERENCE = 0.1
MAX_RELATIVE_SD_ERROR = 0.15
COLUMNS = (
    *("example", "result", "iterations", "nodes", "differing_at_first", "differing"),
    *("cpu_seconds", "detail", "against_openbugs"),
)
_UNSUPPORTED = re.compile(r"line \d+: (\S+) cannot be run")
_QUANTILES = ("q2.5", "median", "q97.5")


def compute_rounding_error(text: str) -> float:
    """Return half a unit in the last digit of the number `text`."""
    return 0.5 * 10.0 ** int(Decimal(text).as_tuple().exponent)


def describe_difference(reference: Row, summary: pd.DataFrame) -> str | None:
    """Return how `summary` differs from the `reference` of one node, or None if it matches."""
    node = reference["node"].replace(" ", "")
    if node not in summary.index:
        return f"{node} has no draws"
    mean, sd, error = (float(reference[key] or 0) for key in ("mean", "sd", "mc_error"))
    estimate = summary.loc[node].fillna(0)
    tolerance = MAX_MCSE_COUNT * math.hypot(error, estimate["mcse"]) + compute_rounding_error(
        reference["mean"]
    )
    if not abs(estimate["mean"] - mean) <= max(tolerance, MAX_STANDARDISED_DIFFERENCE * sd):
        return f"{node} mean {estimate['mean']:.4g} against {mean:.4g}"
    if not abs(estimate["sd"] - sd) <= MAX_RELATIVE_SD_ERROR * sd + 1e-12:
        # A heavy tail makes the sample SD unstable, which the quantiles then show.
        actual = ", ".join(f"{estimate[key]:.3g}" for key in _QUANTILES)
        expected = ", ".join(f"{float(reference[key]):.3g}" for key in _QUANTILES)
        quantiles = f"quantiles {actual} against {expected}"
        return f"{node} SD {estimate['sd']:.4g} against {sd:.4g} ({quantiles})"
    return None


def find_model(example: Row, examples: Path, models: Path) -> Path:
    name, path = example["example"], example["model_path"]
    repository = example["model_repo"].partition("/")[2]
    candidates = [examples / name / "model.txt", models / f"{name}.txt", models / repository / path]
    return next((candidate for candidate in candidates if candidate.is_file()), models / path)


def build_example_run(example: Row, directory: Path, model: Path) -> ExampleRun:
    data, inits = (
        [directory / name for name in example[key].split()] for key in ("data_files", "inits_files")
    )
    burn_in, samples = (int(example[key] or 1000) for key in ("burn_in", "iterations"))
    return ExampleRun(model, data, inits, example["monitors"].split(), burn_in, samples)


def check_example(
    run: ExampleRun, references: list[Row], longer: int, openbugs: Path | None
) -> Row:
    """Return one example's result. Only an unsupported construct counts as "refused"."""
    unflagged = [row for row in references if not row["flag"]]
    try:
        summary = run.run_scedbridge()
        if (initial := list_differences(unflagged, summary)) and longer > 1:
            run = run.extend_length(longer)
            summary = run.run_scedbridge()
    except Exception as error:
        if isinstance(error, bridge.InputError) and (match := _UNSUPPORTED.search(str(error))):
            return {"result": "refused", "detail": match[1]}
        detail = f"{type(error).__name__}: {str(error).splitlines()[0]}"
        return {"result": "failed", "detail": detail}
    differing = list_differences(unflagged, summary)
    row = {
        "result": "differs" if differing else "matches" if unflagged else "runs",
        "iterations": str(run.samples * run.thin),
        "nodes": str(len(unflagged)),
        "differing_at_first": str(len(initial)),
        "differing": str(len(differing)),
        "detail": "; ".join(differing[:8]) if unflagged else "every reference is flagged",
    }
    if differing and openbugs:
        rerun = run.run_openbugs(openbugs)
        remaining = list_differences(
            [rerun[each["node"].replace(" ", "")] for each in unflagged], summary
        )
        row["against_openbugs"] = "; ".join(remaining[:8]) or "matches"
    return row


def list_differences(references: list[Row], summary: pd.DataFrame) -> list[str]:
    return [text for row in references if (text := describe_difference(row, summary))]


def _read_rows(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def _get_cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in usages)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("examples", type=Path)
    parser.add_argument("--models", type=Path, help="the directory of model files")
    parser.add_argument("--out", type=Path, help="a CSV file to write, or to resume")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rerun only these")
    parser.add_argument("--engine", choices=("jags", "native", "auto"), default="jags")
    parser.add_argument("--longer", type=int, default=40, metavar="TIMES", help="default: 40")
    parser.add_argument("--openbugs", type=Path, metavar="PROGRAM", help="an installed OpenBUGS")
    options = parser.parse_args(arguments)

    references = _read_rows(options.examples / "reference.csv")
    previous_rows = _read_rows(options.out) if options.out and options.out.exists() else []
    results = {row["example"]: row for row in previous_rows}
    for example in _read_rows(options.examples / "index.csv"):
        name = example["example"]
        if (name not in options.only) if options.only else (name in results):
            continue
        start_seconds = _get_cpu_seconds()
        model = find_model(example, options.examples, options.models or options.examples)
        rows = [row for row in references if row["example"] == name]
        run = build_example_run(example, options.examples / name, model)
        run = replace(run, engine=options.engine)
        row = check_example(run, rows, options.longer, options.openbugs)
        cpu_seconds = _get_cpu_seconds() - start_seconds
        results[name] = {"example": name, "cpu_seconds": f"{cpu_seconds:.0f}", **row}
        print(f"{name:18}{row['result']:9}{row['detail']}", flush=True)
        if options.out:
            with options.out.open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
                writer.writeheader()
                writer.writerows(results[key] for key in sorted(results))
    outcomes = [row["result"] for row in results.values()]
    print(", ".join(f"{kind}: {outcomes.count(kind)}" for kind in sorted(set(outcomes))))
    return int("failed" in outcomes or "differs" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
