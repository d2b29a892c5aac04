"""No function removes or replaces its own input, by whatever path the input is named."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import bridge
from bridge.errors import InputError
from bridge.io.atomic import create_atomic_directory

STORED_RUN = Path(__file__).parents[1] / "posterior" / "run-format-1"
MODEL = "model { mu ~ dnorm(0, 1)  y ~ dnorm(mu, 1) }"
GENERATOR = "from bridge.simulation.generators.general import general"
STUDY = """seed = 1
replications = 1
constants = {baseline = 5, treatment = 5}
"""


@pytest.fixture
def output_directory(tmp_path, examples, monkeypatch):
    """An earlier result that `overwrite` may replace, with an input for each command in it."""
    monkeypatch.chdir(tmp_path)
    with create_atomic_directory("out", inputs=()) as output:
        shutil.copytree(STORED_RUN, output.staging, dirs_exist_ok=True)
        shutil.copytree(STORED_RUN, output.staging / "models" / "io")
        shutil.copy(examples / "simulated_one_case.csv", output.staging / "data.csv")
        (output.staging / "model.txt").write_text(MODEL)
        (output.staging / "data.txt").write_text("list(y = 1)")
        (output.staging / "inits.txt").write_text("list(mu = 0)")
        run = bridge.load(STORED_RUN)
        run.to_rds(output.staging / "draws.rds")
        run.to_coda(output.staging / "export")
    return output.target


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_refused(directory, function, *arguments, **options):
    expected = read_tree(directory)
    with pytest.raises(InputError, match="would remove or replace the input"):
        function(*arguments, **options)
    assert read_tree(directory) == expected


def link_input(path, kind):
    """Return a name for `path` that lies outside the output directory, unless `kind` is direct."""
    alias = Path("alias").with_suffix(path.suffix)
    if kind == "direct":
        return path
    if kind == "symbolic":
        alias.symlink_to(path)
    elif path.is_dir():
        shutil.copytree(path, alias, copy_function=lambda old, new: Path(new).hardlink_to(old))
    else:
        alias.hardlink_to(path)
    return alias


def read_first(read, function, *arguments):
    """Return a call of `function` on the object that `read` loads from a path."""
    return lambda path, **options: function(read(path), *arguments, **options)


CALLS = {
    "diagnose": ("", bridge.diagnose),
    "diagnose nested run": ("models/io", bridge.diagnose),
    "diagnose netCDF": ("posterior.nc", bridge.diagnose),
    "diagnose CODA": ("export", bridge.diagnose),
    "diagnose R object": ("draws.rds", lambda path, **out: bridge.diagnose(f"{path}:x", **out)),
    "diagnose Run": ("", lambda path, **out: bridge.diagnose(bridge.load(path), **out)),
    "diagnose loaded RDS": (
        "draws.rds",
        lambda path, **out: bridge.diagnose(bridge.load(path), **out),
    ),
    "diagnose DataTree": ("posterior.nc", read_first(xr.open_datatree, bridge.diagnose)),
    "diagnose loaded DataTree": (
        "posterior.nc",
        read_first(lambda path: bridge.load(xr.load_datatree(path)), bridge.diagnose),
    ),
    "diff DataTree": ("posterior.nc", read_first(xr.open_datatree, bridge.diff, STORED_RUN)),
    "effects Study": ("data.csv", read_first(bridge.read_study, bridge.effects)),
    "fit Study": ("data.csv", read_first(bridge.read_study, bridge.fit)),
    "diff first": ("", lambda path, **out: bridge.diff(path, STORED_RUN, **out)),
    "diff second": ("summary.csv", lambda path, **out: bridge.diff(STORED_RUN, path, **out)),
    "diff with": ("", lambda path, **out: bridge.diff(path, with_="rjags", **out)),
    "effects": ("data.csv", bridge.effects),
    "fit": ("data.csv", bridge.fit),
    "plan": ("", bridge.plan),
    "run model": ("model.txt", lambda path, **out: bridge.run(path, {"y": 1}, **out)),
    "run data": ("data.txt", lambda path, **out: bridge.run(MODEL, path, **out)),
    "run inits": ("inits.txt", lambda path, **out: bridge.run(MODEL, {"y": 1}, [path], **out)),
    "to_coda": ("export", lambda path, out, **flag: bridge.load(path).to_coda(out, **flag)),
}


@pytest.mark.parametrize("kind", ["direct", "symbolic", "hard"])
@pytest.mark.parametrize("call", CALLS)
def test_output_directory_with_an_input_is_refused(output_directory, call, kind):
    name, function = CALLS[call]
    source = link_input(output_directory / name, kind)
    assert_refused(output_directory, function, source, out="out", overwrite=True)


def test_output_named_by_link_or_tilde_is_refused(output_directory, monkeypatch):
    monkeypatch.setenv("HOME", str(output_directory.parent))
    Path("link").symlink_to(output_directory)
    for source, out in [("out", "link"), ("~/out", "out/models/.."), ("out", "~/out")]:
        assert_refused(output_directory, bridge.diagnose, source, out=out, overwrite=True)


@pytest.mark.parametrize(
    ("given", "linked"), [("CODAindex.txt", "CODAchain2.txt"), ("CODAchain1.txt", "CODAindex.txt")]
)
def test_coda_companion_file_is_protected(output_directory, given, linked):
    copy = shutil.copytree(output_directory / "export", Path("copy"))
    (copy / linked).unlink()
    (copy / linked).symlink_to(output_directory / "export" / linked)
    assert_refused(output_directory, bridge.diagnose, copy / given, out="out", overwrite=True)


@pytest.mark.parametrize(("source", "target"), [("", "posterior.nc"), ("draws.rds", "draws.rds")])
def test_to_rds_keeps_the_loaded_file(output_directory, source, target):
    run = bridge.load(Path("out", source))
    assert_refused(output_directory, run.to_rds, output_directory / target, overwrite=True)


def test_save_keeps_the_fitted_data(output_directory, monkeypatch):
    fit = bridge.fit("out/data.csv", model="io", chains=1, burn_in=10, samples=20, seed=1)
    monkeypatch.chdir(output_directory)
    assert_refused(output_directory, fit.save, ".", overwrite=True)
    assert_refused(output_directory, fit.to_rds, "data.csv", overwrite=True)


def test_directory_of_an_alternative_model_is_protected(examples, tmp_path):
    lengths = {"chains": 1, "burn_in": 10, "samples": 20}
    fit = bridge.fit(examples / "simulated_one_case.csv", seed=1, out=tmp_path / "out", **lengths)
    alternative = fit.alternatives["io"]
    assert_refused(fit.folder, bridge.diagnose, alternative, out=fit.folder, overwrite=True)


def test_outputs_within_the_input_directory_can_be_replaced(output_directory):
    run = bridge.load("out")
    for _ in range(2):
        run.to_rds("out/new.rds", overwrite=True)
        run.to_coda("out/new-coda", overwrite=True)
        comparison = bridge.diff("out", STORED_RUN, out="out/diff", overwrite=True)
    assert comparison.folder == output_directory / "diff"


@pytest.mark.parametrize("kind", ["study", "generator", "model"])
def test_simulate_keeps_the_files_of_its_study(tmp_path, kind):
    out = shutil.copytree(Path(__file__).parents[1] / "simulation" / "stored", tmp_path / "out")
    out = next(out.rglob("study.json")).parent
    model = '{file = "model.txt"}' if kind == "model" else '"io"'
    paths = {"study": "study.toml", "generator": "generator.py", "model": "model.txt"}
    study = f'{STUDY}generator = "generator.py:general"\nmodels = [{model}]'
    model_code = "model { level_change ~ dnorm(0, 1)  for (i in 1:N) { y[i] ~ dnorm(0, 1) } }"
    for name, text in zip(paths.values(), (study, GENERATOR, model_code), strict=True):
        (tmp_path / name).write_text(text)
    (tmp_path / paths[kind]).symlink_to((tmp_path / paths[kind]).replace(out / "report.html"))
    (out / "generator.py").write_text(GENERATOR)
    assert_refused(out, bridge.simulate, tmp_path / "study.toml", out=out)


def test_replicate_keeps_its_example_data(tmp_path, examples):
    (tmp_path / "replication.json").write_text("{}")
    source = shutil.copy(examples / "simulated_reading.csv", tmp_path / "comparison.csv")
    options = {"replications": 1, "cross_check": 0, "resetar": source, "out": tmp_path}
    assert_refused(tmp_path, bridge.replicate, "baek2020", **options)
