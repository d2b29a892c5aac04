import os
import subprocess

import numpy as np
from hypothesis import given
from hypothesis.extra import numpy as arrays

from bridge.io.r_dump import parse_assignments
from bridge.io.r_dump_writer import format_assignments
from bridge.r.installation import require_r_home


def run_in_r(directory, values, code):
    (directory / "values.R").write_text(format_assignments(values), encoding="utf-8")
    command = [require_r_home() / "bin" / "Rscript", "-e", f'source("values.R"); {code}']
    subprocess.run(command, cwd=directory, check=True, env=os.environ | {"LC_ALL": "C"})
    return (directory / "out").read_bytes()


def test_r_parses_numbers_bit_exactly(tmp_path):
    rng = np.random.default_rng(1)
    typed = [float(f"{m}e{e}") for m, e in rng.integers([1, -22], [10**13, 3], (40_000, 2))]
    wide = rng.normal(size=5000) * 10.0 ** rng.integers(-300, 300, 5000)
    x = np.concatenate([typed, wide, [np.inf, -np.inf, np.nan, 2.0**53, 0, -1e-20]]).reshape(2, -1)
    written = run_in_r(tmp_path, {"x": x}, 'writeBin(as.vector(t(x)), "out")')
    np.testing.assert_array_equal(np.frombuffer(written), x.ravel())


def test_string_round_trips_in_c_locale(tmp_path):
    text = 'Zoë 学 😀 "); stop("ran") # \\n \n`x` <- 1'
    assert run_in_r(tmp_path, {"x": text}, 'writeBin(charToRaw(x), "out")').decode() == text


def test_short_decimals_are_written_in_decimal():
    assert (
        format_assignments({"y": np.array([2.31, np.nan, 40, -0.005])})
        == "`y` <- c(2.31, NA, 40, -0.005)\n"
    )


@given(arrays.arrays(float, arrays.array_shapes(max_dims=3, max_side=4)))
def test_arrays_round_trip(x):
    np.testing.assert_array_equal(
        parse_assignments(format_assignments({".RNG.name": "a", "x.1": x}), "data.R")["x.1"],
        x,
        strict=True,
    )
