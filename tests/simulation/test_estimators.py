"""Generators and estimators that are functions, in Python and in real R."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bridge
from bridge.errors import EngineError, InputError
from bridge.r.session import close_shared_session
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import load_definition
from bridge.simulation.generators.registry import call_generator, generate_data_set
from bridge.simulation.job import load_job
from bridge.simulation.runner import run_simulation
from bridge.simulation.task import run_task

R_CODE = """
source("interval.R")
generate <- function(size) {
  data <- data.frame(session = 1:(2 * size), phase = factor(rep(c("A", "B"), each = size)))
  data$outcome <- 2 * (data$phase == "B") + rnorm(2 * size)
  list(truth = c(level_change = 2), data = data)
}
ols <- function(data) {
  stopifnot(is.factor(data$phase), is.integer(data$session))
  if (data$outcome[1] < -1) stop("a low first point")
  if (data$outcome[1] > 1) warning("a high first point")
  list(level_change = get_interval(lm(outcome ~ phase, data)), noise = runif(1))
}
describe <- function(data) c(
  corner = data$matrix[1, 3], rows = nrow(data$frame), level = as.integer(data$frame$group)[1],
  missing = sum(is.na(data$frame)), flag = isTRUE(data$flag), text = nchar(data$text)
)
as_table <- function(data) rbind(a = c(2, 1, 3), b = c(5, 4, 6))
unnamed <- function(data) 1.5
crash <- function(data) quit("no")
needs_package <- function(data) absentpackage::estimate(data)
nested <- function(size) {
  warning("from the generator")
  list(list(m = matrix(1:6, 2), x = c(1, NA), s = "text"), NULL)
}
"""
INTERVAL_CODE = "get_interval <- function(fit) c(coef(fit)[2], confint(fit)[2, ])\n"


@pytest.fixture(scope="module")
def r_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("the paper's code")
    (directory / "interval.R").write_text(INTERVAL_CODE)
    (directory / "paper.R").write_text(R_CODE)
    yield directory / "paper.R"
    close_shared_session()


def generate_sample(rng, size):
    return {"y": rng.normal(1, 2, size)}, {"mu": 1}


def estimate_mean(data):
    mean, margin = data["y"].mean(), 1.959964 * 2 / len(data["y"]) ** 0.5
    return {"mu": (mean, mean - margin, mean + margin), "first": data["y"][0]}


def define_study(*models, **keys):
    study = {"seed": 1, "replications": 3, "generator": generate_sample, "factors": {"size": [8]}}
    return load_definition(study | {"models": list(models)} | keys)


def fit_in_process(definition):
    keys = np.array([(0, 1, index) for index in range(len(definition.models))])
    return run_task(load_job(definition).serialize(()), keys)


def test_measures_of_sample_mean_equal_closed_form(workers):
    result = run_simulation(define_study(estimate_mean, replications=2000), None, workers)
    mu, first = (row for _, row in result.measures.iterrows())
    expected = {"mean": 1, "bias": 0, "variance": 4 / 8, "coverage": 0.95}
    for name, value in expected.items():
        assert abs(mu[name] - value) < 4 * mu[f"{name}_mcse"]
    assert mu["variance_mcse"] == pytest.approx(0.5 * (2 / 1999) ** 0.5, rel=0.15)
    values = result.estimates.query("parameter == 'first'")["mean"]
    assert first["variance"] == pytest.approx(values.var(ddof=1))
    assert first["mean_mcse"] == pytest.approx(values.sem())
    assert first[["bias", "coverage", "posterior_sd"]].isna().all()


def test_python_errors_warnings_and_undefined_values_are_counted_per_fit(workers):
    def estimate(data):
        value = data["y"][0]
        data["y"][:] = 0  # The next model must not see this.
        if value < 0:
            raise ZeroDivisionError("negative")
        if value > 3:
            warnings.warn("large", stacklevel=1)
        return {"mu": (value, np.nan, np.nan) if value < 1 else (value, 0, 9)}

    result = run_simulation(define_study(estimate, estimate_mean, replications=50), None, workers)
    first = result.estimates.query("parameter == 'first'")["mean"]
    row = result.measures.iloc[0]
    assert (row["failed"], row["n"]) == ((first < 0).sum(), (first >= 0).sum())
    assert row["warned"] == ((first > 3) | first.between(0, 1)).sum()
    assert (row["coverage"], row["width"]) == (1, 9)
    assert {"ZeroDivisionError: negative", "Warning: large"} < set(result.problems["message"])


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (1.5, "returned 1.5. Map each"),
        (None, "returned None"),
        ({"mu": (1, 2)}, "returned (1, 2) for mu"),
        ({"mu": "1"}, "returned '1' for mu"),
        ({"mu": (0, 2, 1)}, "lower=2 above upper=1"),
        ({"mu": None}, "No finite estimate of mu"),
        ({"nu": 1}, "returned nu, and none is among"),
    ],
)
def test_invalid_return_value_fails_the_fit(returned, message):
    result = fit_in_process(define_study(lambda data: returned, parameters=["mu"]))
    assert result.fits["status"] == ["failed"]
    assert message in result.fits["message"][0]


def test_random_python_estimator_is_seeded_per_data_set():
    def estimate(data, rng):
        return {"own": rng.random(), "global": np.random.random()}  # noqa: NPY002

    job, keys = load_job(define_study(estimate)).serialize(()), np.array([[0, 1, 0], [0, 2, 0]])
    both, second = (run_task(job, each).values[:, 1] for each in (keys, keys[1:]))
    assert len(set(both)) == 4
    assert both[2:].tolist() == second.tolist()


@pytest.mark.parametrize("cases", [1, 4])
def test_effects_model_equals_effects_command(cases):
    constants = {"baseline": 5, "treatment": 6, "effect": 1, "cases": cases, "stagger": 1}
    definition = define_study("effects", generator="general", factors={}, constants=constants)
    result = fit_in_process(definition)
    actual = dict(zip(result.parameters, result.values[:, [1, 4, 5]].tolist(), strict=True))
    expected = bridge.effects(generate_data_set(definition, 0, 1)[0])
    nap = expected.table[["nap", "nap_lower", "nap_upper"]]
    assert actual["nap" if cases == 1 else "nap[1]"] == nap.iloc[0].tolist()
    assert actual["nap"][0] == pytest.approx(nap["nap"].mean())
    if cases > 1:
        smd = expected.between_cases[["estimate", "lower", "upper"]]
        assert actual["between_case_smd"] == smd.iloc[0].tolist()


def test_r_python_and_bayesian_models_see_the_same_data(r_file, workers, tmp_path):
    def t_test(data):
        a, b = (data["outcome"][data["phase"] == phase] for phase in "AB")
        interval = stats.ttest_ind(b, a).confidence_interval()
        return {"level_change": (b.mean() - a.mean(), *interval), "first": a[0]}

    models, generator = ({"function": f"{r_file}:ols"}, t_test, "io"), f"{r_file}:generate"
    run_simulation(define_study(*models, generator=generator), tmp_path, workers)
    definition = define_study(*models, generator=generator, replications=30)
    result = run_simulation(definition, tmp_path, workers)
    table = result.estimates.set_index(["model", "parameter", "replication"]).sort_index()
    ols, columns = table.loc["ols", "level_change"], ["mean", "lower", "upper"]
    expected = table.loc["t_test", "level_change"].loc[ols.index]
    assert ols[columns].to_numpy() == pytest.approx(expected[columns].to_numpy())
    assert table.loc["io", "level_change"]["mean"].corr(ols["mean"]) > 0.99
    first, row = table.loc["t_test", "first"]["mean"], result.measures.iloc[0]
    assert first.is_unique
    assert (row["failed"], row["warned"]) == ((first < -1).sum(), (first > 1).sum())
    assert set(result.problems["message"]) == {"a low first point", "Warning: a high first point"}
    # Another R process, with another history, draws the same numbers for this data set.
    replication = ols.index[-1]
    alone = run_task(load_job(definition).serialize(()), np.array([[0, replication, 0]]))
    assert alone.values[1, 1] == table.loc[("ols", "noise", replication), "mean"]


def test_python_data_keep_their_structure_in_r(r_file):
    def generate(rng, size):
        frame = pd.DataFrame({"group": pd.Categorical(["b", None, "a"]), "s": ["x", None, "z"]})
        matrix = np.arange(6).reshape(2, 3)
        return {"frame": frame, "matrix": matrix, "flag": True, "text": 'é"); q()'}, {}

    result = fit_in_process(define_study({"function": f"{r_file}:describe"}, generator=generate))
    actual = dict(zip(result.parameters, result.values[:, 1], strict=True))
    assert actual == {"corner": 2, "rows": 3, "level": 2, "missing": 2, "flag": 1, "text": 8}


def test_r_data_keep_their_structure_in_python(r_file):
    definition = define_study(lambda data: {"a": 1}, generator=f"{r_file}:nested")
    data = call_generator(definition, 0, 1, load_job(definition).generator).python_data
    assert (data["m"].tolist(), data["s"]) == ([[1, 3, 5], [2, 4, 6]], "text")
    np.testing.assert_array_equal(data["x"], [1, np.nan])
    assert fit_in_process(definition).fits["message"] == ["Warning: from the generator"]


def test_r_crash_fails_one_fit_and_missing_package_stops_the_run(r_file):
    models = [{"function": f"{r_file}:{name}"} for name in ("crash", "unnamed", "as_table")]
    result = fit_in_process(define_study(*models))
    assert result.fits["status"] == ["failed", "failed", "converged"]
    assert "must name every value" in result.fits["message"][1]
    assert result.values[:, [1, 4, 5]].tolist() == [[2, 1, 3], [5, 4, 6]]
    with pytest.raises(EngineError, match="lacks the package absentpackage"):
        fit_in_process(define_study({"function": f"{r_file}:needs_package"}))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"function": "paper.R"}, "FILE.py:FUNCTION or FILE.R:FUNCTION"),
        ({"function": "absent.R:f"}, r"models\[1\].function: .*absent.R cannot be read"),
        ({"function": "{}:olss"}, "paper.R has no function 'olss'"),
        ({"function": "{}:ols", "name": "io"}, "give either name"),
        ({"function": "{}:ols", "family": "poisson"}, "family does not apply"),
        ({"function": lambda data, level: {}}, "need no other"),
    ],
)
def test_invalid_function_is_refused(model, message, r_file):
    if isinstance(model["function"], str):
        model = model | {"function": model["function"].format(r_file)}
    with pytest.raises(InputError, match=message):
        load_job(define_study(model))


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("f.py", "def f(data):\n    return {'mu': 1}\n"),
        ("f.R", "source('g.R')\nf <- function(data) list(mu = g)\n"),
    ],
)
def test_changed_estimator_is_refused_and_comment_is_not(name, code, tmp_path, workers):
    (path := tmp_path / name).write_text(code)
    (tmp_path / "g.R").write_text("g <- 1\n")
    definition, out = define_study({"function": f"{path}:f"}), tmp_path / "out"
    run_simulation(definition, out, workers)
    path.write_text(f"# A comment.\n{code}")
    assert len(run_simulation(definition, out, WorkerPool()).fits) == 3
    path.write_text(code.replace("1", "2"))
    (tmp_path / "g.R").write_text("g <- 2\n")
    with pytest.raises(InputError, match="change in the function of f"):
        run_simulation(definition, out, workers)


def test_factors_may_be_named_n_and_variance(workers):
    def generate(rng, n, variance):
        return generate_sample(rng, n)

    factors = {"n": [5], "variance": ["small"]}
    definition = define_study(estimate_mean, generator=generate, factors=factors)
    result = run_simulation(definition, None, workers)
    row = result.measures.iloc[0]
    assert row[["n", "variance", "estimate_n"]].tolist() == [5, "small", 3]
    values = result.estimates.query("parameter == 'mu'")["mean"]
    assert row["estimate_variance"] == pytest.approx(values.var())
