"""Measure the native compiler against JAGS on the classic BUGS examples.

    python benchmarks/compiler.py EXAMPLES --models MODELS --out benchmarks/compiler.csv

EXAMPLES and MODELS are as in validation/bugs_examples.py. benchmarks/compiler.md has the method.
"""

from statistics import median

from compiler_measurement import (
    ResultTable,
    add_example_arguments,
    build_parser,
    compare_with_jags,
    iterate_examples,
    load_native_kernels,
    prepare_example,
    print_ratios,
)

from bridge.errors import InputError


def main() -> None:
    parser = build_parser(__doc__, max_seconds=1.5)
    add_example_arguments(parser)
    options = parser.parse_args()
    table, runnable_count = ResultTable(options.out, options.only), 0
    load_native_kernels()
    for name, run in iterate_examples(options):
        try:
            job = prepare_example(run)
        except InputError as error:
            print(f"{name} is refused: {error}")
            continue
        half = ("tuning", "held-out")[runnable_count % 2]
        runnable_count += 1
        if table.is_pending(name):
            table.save_row(name, {"half": half, **compare_with_jags(job, options.seconds)})
    rows = list(table.rows.values())
    print_ratios("all", rows)
    for half in ("tuning", "held-out"):
        print_ratios(half, [row for row in rows if row["half"] == half])
    print_ratios("unflagged", [row for row in rows if not row["flag"]])
    seconds = [float(row["native_setup_seconds"]) for row in rows]
    print(f"set-up: median {median(seconds):.1f} s, maximum {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
