import itertools

import numpy as np
import pandas as pd
import pytest

from bridge.replication.queries import Query, ResampledMeasures
from bridge.simulation.measures import SCORE_FUNCTIONS, compute_measures, pool_cases

GRID = pd.DataFrame(itertools.product(range(5), range(8)), columns=["a", "b"])


def simulate_estimates(replications, seed=0):
    """Errors are normal with SD 1 and a mean of a / 2 in model m2; intervals are 2 wide."""
    keys = [GRID.index, range(1, replications + 1), ["m1", "m2"], ["x", "y", "s[1]", "s[2]"]]
    names = ["condition", "replication", "model", "parameter"]
    table = pd.MultiIndex.from_product(keys, names=names).to_frame(index=False)
    bias = GRID["a"].to_numpy()[table["condition"]] / 2 * (table["model"] == "m2")
    mean = 1 + bias + np.random.default_rng(seed).normal(size=len(table))
    table = table.assign(truth=1.0, mean=mean, sd=0.5, lower=mean - 1, upper=mean + 1)
    return table.astype({"model": "category", "parameter": "category"})


def evaluate_query(query, table):
    return query.evaluate(ResampledMeasures(table, GRID, table["replication"].max()))


@pytest.mark.parametrize("measure", SCORE_FUNCTIONS)
def test_query_equals_simulation_measures_with_missing_fits(measure):
    table = simulate_estimates(6).query("not (condition == 3 and replication == 2)")
    expected = compute_measures(pool_cases(table), ["parameter", "model", "condition"])
    actual = evaluate_query(Query(measure, "s[*]"), table)[0]
    assert actual.to_numpy() == pytest.approx(expected.query("parameter == 's[*]'")[measure].values)


@pytest.mark.parametrize("replications", [2, 3, 10])
def test_resamples_give_known_se_for_few_replications(replications):
    query = Query("bias", "x", "model == 'm2'", statistic="mean")
    variances = [
        evaluate_query(query, simulate_estimates(replications, s)).iloc[0, 1:].var()
        for s in range(50)
    ]
    assert np.mean(variances) == pytest.approx(1 / (len(GRID) * replications), rel=0.2)


def test_joint_zero_coverage_pairs_intervals_by_fit():
    table = simulate_estimates(20)
    covers_zero = ((table["lower"] <= 0) & (table["upper"] >= 0)).to_numpy().reshape(-1, 4)
    actual = evaluate_query(Query("zero_coverage", "x & !y", statistic="mean"), table).iloc[0, 0]
    assert actual == pytest.approx((covers_zero[:, 0] & ~covers_zero[:, 1]).mean())


def test_eta_squared_recovers_interaction_in_either_order():
    table = simulate_estimates(400)
    # The biases are 0 in m1 and 0, .5, ... 2 in m2: variance .5, of which .125 is interaction.
    for term in ("a:model", "model:a"):
        actual = evaluate_query(Query("bias", "x", statistic=f"eta {term}"), table).iloc[0, 0]
        assert actual == pytest.approx(0.25, abs=0.02)


def test_levels_are_averaged_before_statistic():
    actual = evaluate_query(
        Query("bias", "x", "a > 0", by="a", statistic="min"), simulate_estimates(200)
    )
    assert actual.iloc[0, 0] == pytest.approx(0.25, abs=0.05)


def test_late_movement_is_the_range_of_the_cumulative_rmse():
    table = simulate_estimates(10).assign(mean=lambda t: np.where(t["replication"] == 10, 4.0, 2.0))
    actual = evaluate_query(Query("late_movement", "x", statistic="max"), table).iloc[0, 0]
    assert actual == pytest.approx(np.sqrt((9 + 9) / 10) - 1)
