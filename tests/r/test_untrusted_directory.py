"""Nothing in someone else's run directory runs as code or reads a file outside it."""

import gzip
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import h5py
import numpy as np
import pytest

import bridge
from bridge.engines.interface import MAX_CHAINS, SamplerConfig, serialize_config
from bridge.engines.jags.chains import start_chains
from bridge.engines.jags.program import JAGS_MODULES, Program
from bridge.errors import EngineError, InputError
from bridge.posterior.draws import flatten_nodes
from bridge.r.installation import require_r_home
from bridge.r.session import open_r_session
from bridge.results.chain_extension import sample_until_converged
from bridge.results.storage import write_run

STORED_RUN = Path(__file__).parents[1] / "posterior" / "run-format-1"


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(STORED_RUN, tmp_path / "run")


@pytest.fixture(scope="module")
def r_session():
    with open_r_session() as session:
        yield session


def append_line(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


@pytest.mark.parametrize(
    ("file", "line", "expected"),
    [
        ("settings.R", 'modules <- "../../own/library"', "modules contains"),
        ("settings.R", 'modules <- c("glm", "glm/../glm")', "modules contains"),
        ("settings.R", "modules <- 1", "modules contains"),
        ("settings.R", 'modules <- structure("glm", class = "own")', "only .Dim"),
        ("settings.R", "modules <- c(c)", "neither numbers nor text"),
        ("settings.R", 'modules[2] <- "own"', "only `name <- value`"),
        ("settings.R", 'disabled_factories <- "own::Sampler"', "disabled_factories contains"),
        ("settings.R", 'monitors <- "beta[1:1e9]"', "monitors contains"),
        ("settings.R", "elements <- 1", "elements contains"),
        ("settings.R", 'parameters <- "one"', "as many parameters as elements"),
        ("settings.R", 'elements <- c("a", "b"); parameters <- c("a", "a")', "distinct"),
        ("settings.R", "chains <- 2e9", "chains must be"),
        ("settings.R", 'burn_in <- "10"', "burn_in must be"),
        ("settings.R", "thin <- 0.5", "thin must be"),
        ("settings.R", "adapt <- NA", "adapt must be"),
        ("settings.R", "samples <- c(1, 2)", "samples must be"),
        ("data.R", 'y <- file.create("ran")', "file.create"),
        ("data.R", "y <- function() 1", "function"),
        ("data.R", 'y <- "text"', "numeric values"),
        ("data.R", "y <- structure(1, .Dim = c(1e5, 1e3))", "dims"),
        ("inits2.R", '.RNG.name <- "own::Generator"', ".RNG.name contains"),
        ("inits2.R", ".RNG.seed <- -1", ".RNG.seed must be"),
        ("inits2.R", ".RNG.state <- c(1, 2)", ".RNG.state"),
    ],
)
def test_invalid_value_is_rejected_with_its_file(run_directory, r_session, file, line, expected):
    append_line(run_directory / file, line)
    with pytest.raises(EngineError, match=f"{file}: .*{re.escape(expected)}"):
        r_session.call("start_rjags", str(run_directory))


def test_longer_name_does_not_substitute_for_modules(run_directory, r_session):
    path = run_directory / "settings.R"
    path.write_text(path.read_text().replace('`modules` <- "glm"', '`modules2` <- "../own"'))
    assert r_session.call("start_rjags", str(run_directory)) == 40


def test_r_limits_equal_python_limits():
    script = (files("bridge.r_scripts") / "reproduce.R").read_text("utf-8")
    modules = re.search(r"JAGS_MODULES <- c\((.*?)\)", script)[1]
    assert tuple(json.loads(f"[{modules}]")) == JAGS_MODULES
    assert f"chains = c(1, {MAX_CHAINS})" in script


@pytest.mark.parametrize("file", ["settings.R", "data.R", "inits1.R", "model.jags"])
def test_link_out_of_the_directory_is_rejected(run_directory, r_session, tmp_path, file):
    (run_directory / file).symlink_to((run_directory / file).rename(tmp_path / file))
    with pytest.raises(EngineError, match=f"{file}: it is a symbolic link"):
        r_session.call("start_rjags", str(run_directory))


def test_link_to_the_directory_is_accepted(run_directory, r_session, tmp_path):
    (tmp_path / "link").symlink_to(run_directory)
    assert r_session.call("start_rjags", str(tmp_path / "link")) == 40


def test_compressed_settings_are_not_expanded(run_directory, r_session):
    path = run_directory / "settings.R"
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(EngineError, match="settings.R: "):
        r_session.call("start_rjags", str(run_directory))


def test_pipes_do_not_block_loading(run_directory):
    for name in ("model.jags", "summary.csv", "coda/geweke.diag.csv"):
        (run_directory / name).unlink()
        os.mkfifo(run_directory / name)
    run = bridge.load(run_directory)
    assert run.program is None
    assert "geweke.diag" not in run.coda.tables


def test_packaged_script_rejects_foreign_module(run_directory):
    (run_directory / "reproduce.R").write_bytes(
        (files("bridge.r_scripts") / "reproduce.R").read_bytes()
    )
    append_line(run_directory / "settings.R", 'modules <- "../own"')
    command = [require_r_home() / "bin" / "Rscript", run_directory / "reproduce.R"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert 'modules contains "../own"' in process.stderr


def test_profile_in_working_directory_is_not_run(run_directory, tmp_path, monkeypatch):
    (run_directory / ".Rprofile").write_text(f'file.create("{tmp_path}/ran")\n')
    monkeypatch.chdir(run_directory)
    assert bridge.diff(".", with_="rjags").same
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("program", "modules", ["../own"]),
        ("program", "disabled_factories", ["own::Sampler"]),
        ("program", "names", {"sigma": ["sigma"]}),
        ("program", "names", "sigma"),
        ("schedule", "seed", "one"),
    ],
)
def test_invalid_record_raises_input_error(run_directory, section, key, value):
    record = json.loads((run_directory / "run.json").read_text())
    record[section][key] = value
    (run_directory / "run.json").write_text(json.dumps(record))
    (run_directory / "settings.R").unlink()
    with pytest.raises(InputError, match="run.json"):
        bridge.diff(run_directory, with_="rjags")


@pytest.mark.parametrize("kind", ["storage", "link", "virtual"])
def test_draws_in_another_file_are_rejected(run_directory, tmp_path, kind):
    other_path = str(shutil.copy(run_directory / "posterior.nc", tmp_path / "other.nc"))
    with h5py.File(run_directory / "posterior.nc", "r+") as file:
        shape = file["posterior"].pop("sigma").shape
        if kind == "storage":
            external = [(other_path, 0, 8 * np.prod(shape))]
            file.create_dataset("posterior/sigma", shape, float, external=external)
        elif kind == "link":
            file["posterior/sigma"] = h5py.ExternalLink(other_path, "posterior/sigma")
        else:
            layout = h5py.VirtualLayout(shape, float)
            layout[:] = h5py.VirtualSource(other_path, "posterior/sigma", shape)
            file.create_virtual_dataset("posterior/sigma", layout)
    with pytest.raises(InputError, match="posterior.nc .*(another file|damaged)"):
        bridge.load(run_directory)


def test_linked_coda_table_is_not_copied_to_the_output(run_directory, tmp_path):
    (tmp_path / "private.csv").write_text("parameter,z\nconfidential,1\n")
    (run_directory / "coda/geweke.diag.csv").unlink()
    (run_directory / "coda/geweke.diag.csv").symlink_to(tmp_path / "private.csv")
    bridge.diagnose(run_directory, out=tmp_path / "out")
    assert not any(b"confidential" in path.read_bytes() for path in (tmp_path / "out").iterdir())


def test_linked_model_is_not_copied_to_the_output(run_directory, tmp_path):
    (tmp_path / "private.txt").write_text("confidential")
    (run_directory / "model.jags").unlink()
    (run_directory / "model.jags").symlink_to(tmp_path / "private.txt")
    assert bridge.diagnose(run_directory, out=tmp_path / "out").program is None
    assert b"confidential" not in (tmp_path / "out/report.html").read_bytes()
    # Without settings.R, the program is written to a new directory, where R would see no link.
    (run_directory / "settings.R").unlink()
    with pytest.raises(InputError, match="no readable model"):
        bridge.diff(run_directory, with_="rjags")


def test_linked_directory_keeps_its_program(run_directory, tmp_path):
    (tmp_path / "link").symlink_to(run_directory)
    assert bridge.load(tmp_path / "link").program is not None


@pytest.mark.parametrize(
    "update",
    [
        {"engine": ["jags"]},
        {"versions": "1"},
        {"coda": {"tables": [], "notes": [], "mpsrf": "text", "versions": {}}},
        {"coda": {"tables": [], "notes": [], "mpsrf": 1.0, "versions": 3}},
    ],
)
def test_record_value_of_wrong_type_raises_input_error(run_directory, update):
    path = run_directory / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | update))
    with pytest.raises(InputError, match="run.json is damaged"):
        bridge.load(run_directory)


def test_rjags_repeats_disabled_factories(tmp_path):
    code = "model { y ~ dnorm(mu, 1)  mu ~ dnorm(0, 1) }"
    program = Program(code, {"y": np.ones(1)}, (), ("mu",), disabled_factories=("bugs::Conjugate",))
    config = SamplerConfig(1, chains=1, burn_in=10, samples=50, max_samples=50)
    with start_chains(program, config) as chains:
        run = sample_until_converged(chains, config, flatten_nodes, list)
    record = {"schedule": serialize_config(config)}
    write_run(replace(run, program=program, record=record), tmp_path)
    assert bridge.load(tmp_path).program.disabled_factories == ("bugs::Conjugate",)
    assert "identical to the last digit" in bridge.diff(tmp_path, with_="rjags").reason
    append_line(tmp_path / "settings.R", "disabled_factories <- c()")
    assert not bridge.diff(tmp_path, with_="rjags").same
