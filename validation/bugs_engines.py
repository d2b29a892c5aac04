"""Run each classic example natively, and compare it with its published posterior and with JAGS.

    python -m bridge.validation.bugs_engines EXAMPLES --models MODELS --out results.csv

The directories are those of bugs_examples. The native run has the default chains and lengths. JAGS
runs one chain per inits file, at the published length or as much of it as --node-updates allows.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
from bridge.validation.bugs_examples import build_example_run, find_model, list_differences
from bridge.validation.bugs_runs import SEED, ExampleRun, Row

import bridge
from bridge.bugs.job import prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model

MIN_JAGS_SAMPLES = 500


def shorten_run(run: ExampleRun, node_update_count: float) -> ExampleRun:
    file = read_model(run.model)
    graph = prepare_job(file, load_inputs(file, run.data), run.monitors).graph
    node_count = sum(len(statement.iteration_index) for statement in graph.statements)
    samples = max(int(node_update_count / (node_count * run.chain_count)), MIN_JAGS_SAMPLES)
    return replace(run, samples=min(samples, run.samples), burn_in=min(samples // 2, run.burn_in))


def compare_engines(run: ExampleRun, references: list[Row], node_update_count: float) -> Row:
    files, monitors = (run.model, run.data, run.inits), run.monitors
    native = bridge.run(*files, monitor=monitors, engine="native", seed=SEED)
    differences = list_differences(references, native.summary)
    run = shorten_run(run, node_update_count)
    lengths = {"chains": run.chain_count, "burn_in": run.burn_in, "samples": run.samples}
    jags = bridge.run(*files, monitor=monitors, engine="jags", seed=SEED, **lengths)
    comparison = bridge.diff(native, jags)
    return {
        "native_converged": str(native.converged),
        "against_published": "; ".join(differences[:4]) or ("matches" if references else ""),
        "jags_samples": str(run.samples),
        "jags_converged": str(jags.converged),
        "diff_verdict": str(comparison.verdict),
        "diff_reason": "" if comparison.same else comparison.reason,
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("examples", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a CSV file to write, or to resume")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rerun only these")
    parser.add_argument("--node-updates", type=float, default=1e7, help="default: 1e7")
    options = parser.parse_args()

    def read_rows(path: Path) -> list[Row]:
        return pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("records")

    references = [row for row in read_rows(options.examples / "reference.csv") if not row["flag"]]
    results = (
        {row["example"]: row for row in read_rows(options.out)} if options.out.exists() else {}
    )
    for example in read_rows(options.examples / "index.csv"):
        name = example["example"]
        if (name not in options.only) if options.only else (name in results):
            continue
        model = find_model(example, options.examples, options.models)
        run = build_example_run(example, options.examples / name, model)
        try:
            row = compare_engines(
                run, [r for r in references if r["example"] == name], options.node_updates
            )
        except bridge.BridgeError as error:
            row = {"error": str(error).partition(": ")[2].splitlines()[0][:80]}
        results[name] = {"example": name, **row}
        print(*results[name].values(), sep="  ", flush=True)
        pd.DataFrame(results.values()).to_csv(options.out, index=False, lineterminator="\n")
    return int(any(row.get("diff_verdict") == "different" for row in results.values()))


if __name__ == "__main__":
    sys.exit(main())
