import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from bridge.planning.advice import choose_model, describe_model_choice, list_warnings
from bridge.planning.calibration_criteria import add_verdicts, compute_rate_limit

RATES = st.tuples(st.floats(0, 1), st.floats(0, 0.12), st.floats(0.88, 1))


def build_table(rates, **columns):
    rows = pd.DataFrame(rates, columns=["power", "false_positive_rate", "coverage"])
    defaults = {"parameter": "level_change", "effect": 1.0, "rho": 0.0, "rmse": 1.0}
    counts = {"replications": 1000, "not_converged": 0, "failed": 0}
    return add_verdicts(
        rows.assign(**defaults | counts | columns), ["rho"], compute_rate_limit(1000)
    )


@given(st.lists(RATES, min_size=6, max_size=6))
def test_inflated_model_is_never_recommended(rates):
    rows = build_table(rates, model=["sa", "ns", "io"] * 2, rho=[0, 0, 0, 0.5, 0.5, 0.5])
    worst = rows.groupby("model").agg({"false_positive_rate": "max", "coverage": "min"})
    calibrated = worst.index[(worst["false_positive_rate"] <= 0.0635) & (worst["coverage"] >= 0.9)]
    model = choose_model(rows)
    assert (rows["false_positive_rate"][rows["best"] == 1] < 0.064).all()
    if model is None:
        assert calibrated.empty and describe_model_choice(rows, model)[0].startswith("No ")
    else:
        power = rows.groupby("model")["power"].mean()
        assert worst["false_positive_rate"][model] < 0.064
        assert (power[calibrated] <= power[model]).all()


def test_rmse_ranks_models_at_zero_effect():
    rates = [(0.06, 0.06, 0.94), (0.04, 0.04, 0.96)]
    assert choose_model(build_table(rates, model=["sa", "ns"], effect=0.0, rmse=[2, 1])) == "ns"


def test_model_with_failed_fits_is_not_recommended():
    rows = build_table([(0.9, 0.05, 0.95), (0.5, 0.05, 0.95)], model=["sa", "ns"], failed=[300, 0])
    assert choose_model(rows) == "ns"
    assert list_warnings(rows) == ["Too many fits fail or do not converge: sa."]


def test_rate_limit_is_capped_for_few_replications():
    assert (
        compute_rate_limit(20)
        == 0.075
        > compute_rate_limit(1000)
        > compute_rate_limit(100_000)
        > 0.05
    )


def test_inflated_trend_change_disqualifies_model():
    rates = [(0.9, 0.05, 0.95), (0.5, 0.2, 0.95), (0.6, 0.05, 0.95)]
    parameter = ["level_change", "trend_change", "level_change"]
    rows = build_table(rates, model=["si", "si", "ns"], parameter=parameter)
    assert choose_model(rows[rows["parameter"] == "level_change"]) == "ns"
    assert "si (20.0% at worst)" in list_warnings(rows)[0]


def test_failure_rate_uses_fit_count_of_point():
    rows = build_table([(0.05, 0.05, 0.95)] * 2, model="sa", rho=[0, 0.5], effect=[0, 1], failed=80)
    assert rows["verdict"].tolist() == ["not converged", "trusted"]


def test_warning_gives_upper_bound_of_false_positive_rate():
    rates = [(0.95, 0.06, 0.94), (0.5, 0.04, 0.97)]
    few, many = (build_table(rates, model=["ns", "sa"], replications=n) for n in (250, 1000))
    assert list_warnings(few, "ns")[0].startswith(
        "The false-positive rate of ns could be as high as 8.5%"
    )
    assert list_warnings(few, "sa") == list_warnings(many, "ns") == []
