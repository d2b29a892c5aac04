import shutil
import subprocess
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest

import bridge
from bridge.compare.against_r import compare_with_r
from bridge.engines.interface import SamplerConfig, serialize_config
from bridge.engines.jags.chains import start_chains
from bridge.engines.jags.program import Program
from bridge.posterior.draws import flatten_nodes
from bridge.r.installation import R_HOME_VARIABLE, require_r_home
from bridge.results.chain_extension import sample_until_converged
from bridge.results.run import Run
from bridge.results.storage import write_run
from bridge.results.stored_model import write_study

# An adapting sampler, a missing outcome, an array with holes, and data with no short decimal.
CODE = """model {
  for (i in 1:5) { y[i] ~ dt(mu, tau, 4) }
  mu ~ dnorm(0, 0.01)  tau ~ dgamma(1, 1)  m[1, 1] <- mu * x[2, 1]  m[2, 2] ~ dbern(0.3)
}"""
DATA = {"y": np.array([0.1, 2.31, np.nan, np.pi, -4 / 3]), "x": np.array([[1, 2], [1 / 3, 4]])}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A thinned run that had to be extended."""
    inits = ({"mu": np.array(-1 / 7)}, {"mu": np.array(5.0)})
    program = Program(CODE, DATA, inits, ("mu", "tau", "m", "deviance"), ("dic",))
    config = SamplerConfig(3, chains=2, adapt=150, burn_in=50, samples=100, thin=3)
    with start_chains(program, config) as chains:
        run = sample_until_converged(chains, config, flatten_nodes, list)
    assert run.draws.draw_count > config.samples
    directory = tmp_path_factory.mktemp("runs") / 'Zoë\'s "first" run'
    write_run(
        replace(run, program=program, record={"schedule": serialize_config(config)}), directory
    )
    return directory


def run_rscript(*arguments, cwd):
    command = [require_r_home() / "bin" / "Rscript", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def fit_without_coda(monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setenv(R_HOME_VARIABLE, "")
        return bridge.fit(str(files("bridge.examples") / options.pop("data")), seed=1, **options)


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_rjags_repeats_extended_run_with_equal_iteration_labels(run_directory, monkeypatch, locale):
    monkeypatch.setenv("LC_ALL", locale)
    comparison = compare_with_r(bridge.load(run_directory), "rjags")
    draws, r_draws = comparison.draws
    assert comparison.same
    assert "identical to the last digit" in comparison.reason
    assert r_draws.names == ("mu", "tau", "m[1,1]", "m[2,2]", "deviance")
    assert (draws.start, draws.thin) == (r_draws.start, r_draws.thin) == (203, 3)
    np.testing.assert_array_equal(draws.values, r_draws.values)


def test_reproduce_script_gives_equal_draws_from_any_directory(run_directory, tmp_path):
    process = run_rscript(run_directory / "reproduce.R", "draws.rds", cwd=tmp_path)
    assert (process.returncode, process.stderr) == (0, "")
    assert "identical" in process.stdout
    r_draws = bridge.load(tmp_path / "draws.rds").draws
    np.testing.assert_array_equal(r_draws.values, bridge.load(run_directory).draws.values)


def test_reproduce_script_can_be_sourced(run_directory, tmp_path):
    shutil.copytree(run_directory, tmp_path / "run")
    process = run_rscript("-e", 'source("run/reproduce.R"); cat(class(draws))', cwd=tmp_path)
    assert process.stdout.endswith("to the last digit.\nmcmc.list")


def test_changed_data_are_detected_by_diff_and_reproduce_script(run_directory, tmp_path):
    directory = shutil.copytree(run_directory, tmp_path / "run")
    data = directory / "data.R"
    data.write_text(data.read_text().replace("2.31", "2.32"))
    assert compare_with_r(bridge.load(directory), "rjags").verdict == "different"
    process = run_rscript(directory / "reproduce.R", cwd=tmp_path)
    assert process.returncode == 1
    assert "The draws differ" in process.stderr


def test_translated_bugs_model_is_repeated_exactly(monkeypatch):
    code = "model { for (i in 1:3) { t[i] ~ dweib(r, 1) I(c[i],) }  r ~ dexp(1) }"
    data = {"t": [1, np.nan, 2.5], "c": [0, 2, 0]}
    with monkeypatch.context() as patch:
        patch.setenv(R_HOME_VARIABLE, "")
        run = bridge.run(code, data, monitor=["r", "t[2]"], dialect="bugs", samples=50, seed=1)
    comparison = compare_with_r(run, "rjags")
    assert "identical to the last digit" in comparison.reason
    assert {"r", "t[2]"} <= set(comparison.table.index)


def test_conjugate_regression_is_identical_in_every_chain():
    """In one model with several chains, JAGS would take every chain's slopes from the first."""
    code = """model {
      for (i in 1:6) { y[i] ~ dnorm(a + b * x[i], 1) }
      a ~ dnorm(0, 1)  b ~ dnorm(0, 1)
    }"""
    x, y = np.random.default_rng(1).normal(size=(2, 6))
    inits = tuple({"a": np.array(v), "b": np.array(v)} for v in (0.1, 77.7))
    program = Program(code, {"x": x, "y": y}, inits, ("a", "b"))
    config = SamplerConfig(1, chains=2, burn_in=0, samples=50, max_samples=50)
    with start_chains(program, config) as chains:
        run = sample_until_converged(chains, config, flatten_nodes, list)
    run = replace(run, program=program, record={"schedule": serialize_config(config)})
    assert "identical to the last digit" in compare_with_r(run, "rjags").reason


def test_rounding_difference_is_reported_as_rounding(run_directory, tmp_path):
    run = bridge.load(run_directory)
    draws = replace(run.draws, values=run.draws.values * (1 + 1e-13))
    write_run(replace(run, draws=draws), tmp_path)
    comparison = compare_with_r(bridge.load(tmp_path), "rjags")
    process = run_rscript("reproduce.R", cwd=tmp_path)
    assert (comparison.same, process.returncode) == (True, 0)
    for message in (comparison.reason, process.stdout):
        assert "by rounding" in message
        assert "identical" not in message


def test_code_in_run_directory_is_not_executed(run_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = shutil.copytree(run_directory, tmp_path / "run")
    for name in ("reproduce.R", "settings.R"):
        (directory / name).write_text('file.create("ran")\n' + (directory / name).read_text())
    with pytest.raises(bridge.EngineError, match="file.create"):
        compare_with_r(bridge.load(directory), "rjags")
    assert not (tmp_path / "ran").exists()


def test_unsaved_two_level_fit_is_repeated_with_parameter_names(monkeypatch):
    lengths = {"chains": 2, "burn_in": 20, "samples": 20}
    fit = fit_without_coda(monkeypatch, data="simulated_reading.csv", **lengths)
    comparison = compare_with_r(fit, "rjags")
    assert comparison.same
    assert {"full_level_change", f"sigma[{fit.model.study.cases[1]}]"} <= set(
        comparison.table.index
    )
    assert comparison.notes[0].startswith("The run itself: Not converged.")


def test_native_fit_is_compared_within_monte_carlo_error(monkeypatch):
    options = {"model": "si", "engine": "native"}
    fit = fit_without_coda(monkeypatch, data="simulated_one_case.csv", **options)
    comparison = compare_with_r(fit, "rjags")
    assert comparison.same, comparison.reason
    assert "level_change" in comparison.table.index


def test_bare_draws_and_unknown_packages_are_refused(run_directory):
    bare = Run.from_draws(bridge.load(run_directory).draws)
    for package, cause in (
        ("rjags", "no readable model"),
        ("nlme", "from fit"),
        ("stan", "choose"),
    ):
        with pytest.raises(bridge.InputError, match=cause):
            compare_with_r(bare, package)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson", "model": "io"},
        {"family": "negative-binomial", "model": "homogeneous"},
        {"family": "binomial", "model": "si", "trials": "of"},
        {"as_published": True, "model": "sa"},
        {"as_published": True, "model": "heterogeneous"},
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_count_and_published_models_are_repeated_exactly(monkeypatch, series, tmp_path, options):
    frame = series(Zoë="AAAAABBBBBB", Ben="AAAAAABBBBB", Ann="AAAAAAABBBB").round().assign(of=40)
    with monkeypatch.context() as patch:
        patch.setenv(R_HOME_VARIABLE, "")
        fit = bridge.fit(frame, chains=1, burn_in=10, samples=20, thin=2, seed=1, **options)
    write_run(fit, tmp_path)
    write_study(fit.model, tmp_path)
    comparison = bridge.diff(tmp_path, with_="rjags")
    assert "identical to the last digit" in comparison.reason


def test_native_two_level_fit_agrees_with_rjags(monkeypatch):
    options = {"model": "homogeneous", "engine": "native"}
    fit = fit_without_coda(monkeypatch, data="simulated_reading.csv", **options)
    comparison = bridge.diff(fit, with_="rjags")
    assert comparison.same, comparison.reason
    assert {"level_change", "sd_level_change"} <= set(comparison.table.index)


def test_each_alternative_model_is_repeated(monkeypatch, tmp_path):
    lengths = {"chains": 1, "burn_in": 10, "samples": 20}
    fit_without_coda(monkeypatch, data="simulated_one_case.csv", out=tmp_path / "run", **lengths)
    main, alternative = (bridge.diff(tmp_path / f, with_="rjags") for f in ("run", "run/models/io"))
    assert (main.same, alternative.same) == (True, True)
    assert ("rho" in main.table.index, "rho" in alternative.table.index) == (True, False)
    assert any("models/io, models/ns, models/sa" in note for note in main.notes)
