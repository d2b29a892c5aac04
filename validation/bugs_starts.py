"""Check which classic BUGS examples converge at the default settings, from the default starts.

    python -m bridge.validation.bugs_starts EXAMPLES --models MODELS [--with-inits] [--only NAME...]

EXAMPLES and MODELS are as for bugs_examples. With --with-inits, only the chains beyond an
example's own initial values take default starts. Prints one CSV row per example.
"""

import argparse
import csv
from pathlib import Path

from bridge.validation.bugs_examples import build_example_run, find_model
from bridge.validation.bugs_runs import SEED

import bridge
from bridge.errors import BridgeError


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("examples", type=Path)
    parser.add_argument("--models", type=Path, help="the directory of model files")
    parser.add_argument("--with-inits", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run these, in this order")
    options = parser.parse_args(arguments)

    index_lines = (options.examples / "index.csv").read_text(encoding="utf-8").splitlines()
    examples = {row["example"]: row for row in csv.DictReader(index_lines)}
    print("example,verdict,samples,max_r_hat,min_ess")
    for name in options.only or examples:
        model = find_model(examples[name], options.examples, options.models or options.examples)
        files = build_example_run(examples[name], options.examples / name, model)
        inits = files.inits if options.with_inits else None
        try:
            run = bridge.run(model, files.data, inits, monitor=files.monitors, seed=SEED)
        except BridgeError:
            print(f"{name},error,,,", flush=True)
            continue
        result = run.convergence
        statistics = f"{run.draws.draw_count},{result.max_r_hat:.3f},{result.min_ess:.0f}"
        print(f"{name},{result.verdict},{statistics}", flush=True)


if __name__ == "__main__":
    main()
