from statistics import NormalDist

import pandas as pd
import pytest

from bridge.reporting.cautions import format_sensitivity_cautions
from bridge.sensitivity.conclusions import assess_sensitivity


def assess_variants(fitted, other, kind="model", converged=True, name="sa"):
    """Assess a table made from each variant's posterior mean and SD."""
    rows = [
        {
            "variant": variant,
            "kind": row_kind,
            "parameter": "mean_effect",
            "mean": mean,
            "q2.5": mean - 1.96 * sd,
            "q97.5": mean + 1.96 * sd,
            "p_positive": 1 - NormalDist(mean, sd).cdf(0),
            "p_negative": NormalDist(mean, sd).cdf(0),
            "converged": is_converged,
            "note": "",
        }
        for variant, row_kind, (mean, sd), is_converged in (
            (name, "fitted", fitted, True),
            ("other", kind, other, converged),
        )
    ]
    unfitted = {"variant": "si", "kind": "model", "note": "Too few points."}
    return list(assess_sensitivity(pd.DataFrame([*rows, unfitted])))


@pytest.mark.parametrize(
    ("fitted", "other"), [((3, 1), (3, 4)), ((-1, 2), (-3, 1)), ((3, 1), (-3, 1))]
)
@pytest.mark.parametrize("kind", ["model", "prior"])
def test_clear_effect_that_becomes_doubtful_changes_conclusion(fitted, other, kind):
    (caution,) = format_sensitivity_cautions(assess_variants(fitted, other, kind))
    assert caution.startswith(f"The conclusion depends on the {kind}: ")


def test_prior_that_shifts_clear_effect_changes_size():
    assert format_sensitivity_cautions(assess_variants((8, 1), (6, 1), "prior")) == [
        "The size of the effect depends on the prior: the mean effect is 8.00 as fitted but "
        "6.00 with other."
    ]


def test_interval_that_just_crosses_zero_is_marginal():
    results = assess_variants((2.0, 1), (1.9, 1))
    assert format_sensitivity_cautions(results) == []
    assert [result.is_marginal for result in results] == [True]


def test_only_fitted_kinds_are_assessed():
    results = assess_variants((5, 1), (5.2, 1.1))
    assert format_sensitivity_cautions(results) == []
    assert [(result.kind, result.is_marginal) for result in results] == [("model", False)]


def test_unconverged_variant_is_not_assessed():
    results = assess_variants((3, 1), (-3, 1), converged=False)
    assert results == []


@pytest.mark.parametrize(("kind", "caution_count"), [("model", 0), ("prior", 1)])
def test_averaged_model_is_assessed_against_priors_only(kind, caution_count):
    results = assess_variants((3, 1), (3, 4), kind, name="averaged")
    assert len(format_sensitivity_cautions(results)) == caution_count
