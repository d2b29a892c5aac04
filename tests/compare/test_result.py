import numpy as np
import pandas as pd

from bridge.compare.result import Comparison


def test_table_without_scores_is_sorted_by_verdict():
    table = pd.DataFrame(
        {"verdict": ["same", "defined differently", "different"], "gap": [0, np.nan, 2]},
        index=pd.Index(["a", "a", "b"], name="parameter"),
    )
    comparison = Comparison("different", "One differs.", table)
    assert list(comparison.build_overview_table().index) == ["b", "a", "a"]
    assert comparison.build_full_table().equals(table)
    assert repr(comparison).startswith("Different. One differs.")


def test_comparison_without_verdict_is_neither_same_nor_failed():
    comparison = Comparison(None, "REML converged.", pd.DataFrame({"reml": [1.0]}))
    assert (comparison.same, comparison.failed) == (False, False)
