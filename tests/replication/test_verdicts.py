import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.replication.verdicts import (
    TOLERANCES,
    VERDICTS,
    classify_claim,
    classify_number,
    compute_claim_margin,
    compute_mcse_inflation,
)


@pytest.mark.parametrize(
    ("printed", "relation", "kind", "ours", "mcse", "expected"),
    [
        ("66.24", "", "percent", 68.2, 0.2, "reproduced"),
        ("66.24", "", "percent", 68.3, 0.2, "close"),
        ("66.24", "", "percent", 71.0, 0.2, "not reproduced"),
        ("66.24", "", "percent", 71.0, 1.5, "close"),
        ("66.24", "", "percent", 66.24, 3.0, "undecided"),
        ("66.24", "", "percent", 90.0, 3.0, "not reproduced"),
        ("66.24", "", "percent", 66.24, math.nan, "undecided"),
        ("60", "", "percent", 62.4, 0.2, "reproduced"),
        ("60.0", "", "percent", 62.4, 0.2, "close"),
        ("4.96", "", "size", 5.4, 0.01, "reproduced"),
        ("-0.60", "", "bias", 0.0, 0.01, "not reproduced"),
        ("0.95", ">", "proportion", 0.999, 0.001, "reproduced"),
        ("0.95", ">", "proportion", 0.945, 0.001, "close"),
        ("0.03", "<", "size", 0.05, 0.001, "not reproduced"),
    ],
)
def test_classify_number_follows_documented_rule(printed, relation, kind, ours, mcse, expected):
    tolerance = TOLERANCES[kind].compute_limit(float(printed))
    assert classify_number(Decimal(printed), relation, tolerance, ours, mcse) == expected


@pytest.mark.parametrize(
    ("printed", "tolerance", "mcse", "published_mcse", "expected"),
    [
        ("0.90", 0.02, 0.001, 0.0, "not reproduced"),
        ("0.90", 0.02, 0.001, 0.005, "close"),
        ("0.90", 0.02, 0.001, 0.022, "reproduced"),
        ("0.70", 0.02, 0.001, 0.022, "not reproduced"),
        ("1.0", 0.0, 0.001, 0.0, "reproduced"),
        ("1.00", 0.0, 0.001, 0.0, "not reproduced"),
        ("0.95", 0.0, 0.01, 0.0, "undecided"),
    ],
)
def test_rounding_and_published_mcse_count(printed, tolerance, mcse, published_mcse, expected):
    assert classify_number(Decimal(printed), "", tolerance, 0.952, mcse, published_mcse) == expected


@pytest.mark.parametrize("count", [3, 10])
def test_true_variance_is_rarely_rejected_with_few_replications(count):
    variances = np.random.default_rng(0).normal(size=(400, count)).var(axis=1, ddof=1)
    verdicts = []
    for value in variances:
        mcse = (
            value * (2 / (count - 1)) ** 0.5 * compute_mcse_inflation("variance", count, 1 / value)
        )
        verdicts.append(classify_number(Decimal("1.000"), "", 0.1, value, mcse))
    assert verdicts.count("not reproduced") <= 0.05 * len(verdicts)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 0.2), st.sampled_from(list(TOLERANCES)))
def test_verdict_is_monotonic_in_gap(gap, increment, mcse, kind):
    rule = Decimal("1.00"), "", TOLERANCES[kind].compute_limit(1.0)
    near, far = (classify_number(*rule, 1 + g, mcse) for g in (gap, gap + increment))
    ranks = [VERDICTS.index(v.replace("undecided", "close")) for v in (near, far)]
    assert ranks[0] <= ranks[1]


@pytest.mark.parametrize(
    ("margin", "mcse", "expected"),
    [(0.3, 0.1, "reproduced"), (0.1, 0.1, "undecided"), (-0.3, 0.1, "not reproduced")]
    + [(0.3, math.nan, "undecided")],
)
def test_claim_is_decided_beyond_two_standard_errors(margin, mcse, expected):
    assert classify_claim(margin, mcse) == expected


VALUES = pd.DataFrame(
    {0: [1.0, 2.0, 4.0, 3.0, 5.0, 4.5]},
    index=pd.MultiIndex.from_product([["x", "y"], ["a", "b", "c"]], names=["group", "level"]),
)


@pytest.mark.parametrize(
    ("test", "margin"),
    [
        ("rising", -0.5),
        ("falling", -2),
        ("order a c", 1.5),
        ("lowest a", 1),
        ("highest b", -2),
        ("above 0.5", 0.5),
        ("below 4", -1),
        ("within 3.5", 0.5),
        ("flattest y", 1),
    ],
)
def test_claim_margin_is_minimum_over_groups(test, margin):
    assert compute_claim_margin(test, VALUES, "group")[0] == margin
