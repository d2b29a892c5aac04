from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bridge
from bridge.compare.against_r import compare_with_nlme
from bridge.r.installation import R_HOME_VARIABLE

STORED_RUN = Path(__file__).parents[1] / "posterior" / "run-format-1"


def test_stored_fit_is_listed_beside_reml_without_verdict():
    comparison = compare_with_nlme(bridge.load(STORED_RUN))
    assert (comparison.verdict, comparison.failed) == (None, False)
    assert list(comparison.table.index) == list(bridge.load(STORED_RUN).headline)
    row = comparison.table.loc["level_change"]
    assert row["reml_lower"] < row["mean"] < row["reml_upper"]


@pytest.mark.filterwarnings("ignore::bridge.r.embedded.RWarning")
def test_unconverged_reml_is_reported_without_estimates(monkeypatch):
    """With each case at a constant level, the restricted likelihood has no maximum."""
    outcome = np.random.default_rng(29).normal(size=18)
    frame = pd.DataFrame({"case": np.repeat(list("ABC"), 6), "session": [*range(1, 7)] * 3})
    frame = frame.assign(phase=list("AAABBB") * 3, outcome=outcome)
    with monkeypatch.context() as patch:
        patch.setenv(R_HOME_VARIABLE, "")
        fit = bridge.fit(frame, chains=1, burn_in=10, samples=10, seed=1)
    comparison = compare_with_nlme(
        replace(fit, model=fit.model.with_outcome(np.repeat([1.0, 5, 2], 6)))
    )
    assert comparison.reason.startswith("REML did not converge (nlme: ")
    assert comparison.table["reml"].isna().all()
    assert comparison.table["mean"].notna().all()
    assert not comparison.failed
