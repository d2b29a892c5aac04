import numpy as np
import pytest

import bridge
from bridge.sensitivity.refits import PRIOR_WIDTHS

FIT_OPTIONS = {"seed": 3, "engine": "native", "samples": 500}


def test_single_session_follow_up_with_brackets_in_label_is_refitted_and_plotted(series):
    frame = series(Ana="AAAAABBBBBBC").replace({"C": "later [1 month]"})
    fit = bridge.fit(frame, model="sa", **FIT_OPTIONS)
    level, draws = "level_change:later [1 month]", fit.draws
    assert np.allclose(draws["contrast:later [1 month]"], draws[level] - draws["mid_effect"])
    assert (fit.sensitivity["parameter"] == level).sum() == 6
    assert len(fit.figure().axes) == 1


def test_priors_without_scale_have_no_refit_estimates(series):
    table = bridge.fit(
        series(Ana="AAAAABBBBB"), model="io", as_published=True, **FIT_OPTIONS
    ).sensitivity
    assert table.loc[table["kind"] == "prior", "mean"].isna().tolist() == [True, True]


@pytest.mark.parametrize(
    ("cases", "expected"),
    [("A", {"sa", "si", "ns", "io"}), ("ABC", {"heterogeneous", "homogeneous"})],
)
def test_named_models_appear_beside_default_with_applicable_priors(series, cases, expected):
    prior = {"level_change": "normal(40, 0.01)", "sigma_ratio": "lognormal(0, 0.5)"}
    frame = series(**dict.fromkeys(cases, "AAAAABBBBB"))
    table = bridge.fit(frame, prior=prior, **FIT_OPTIONS).sensitivity
    rows = table[table["parameter"] == "level_change"].set_index("kind")
    assert set(rows["variant"]["model"]) == expected
    assert set(rows["variant"]["prior"]) == set(PRIOR_WIDTHS)
    assert rows["mean"]["model"].to_numpy() == pytest.approx(40, abs=0.1)
