from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from bridge.data.build import build_study
from bridge.effect_sizes.between_cases import compute_between_case_smd

STAGGERED = ["A" * start + "B" * (24 - start) for start in range(6, 18, 2)]


def simulate_study(cases, seed=0):
    """Simulate an effect of 1, a variance of 1 (0.3 between cases) and phi = 0.2."""
    rng = np.random.default_rng(seed)
    m, n = len(cases), len(cases[0])
    errors = lfilter([np.sqrt(0.7 * 0.96)], [1, -0.2], rng.normal(size=(m, n + 10)))[:, 10:]
    phase = np.array([list(case) for case in cases])
    outcome = (phase == "B") + errors + rng.normal(0, np.sqrt(0.3), (m, 1))
    case, session = np.indices((m, n)).reshape(2, -1)
    return build_study(case, session + 1, phase.ravel(), outcome.ravel())


@pytest.mark.parametrize("cases", [STAGGERED, [("A" * 6 + "B" * 6) * 2] * 6])
def test_smd_recovers_true_effect_with_nominal_coverage(cases):
    results = [compute_between_case_smd(simulate_study(cases, seed)) for seed in range(300)]
    assert np.mean([each.estimate for each in results]) == pytest.approx(1, abs=0.05)
    assert np.mean([each.lower < 1 < each.upper for each in results]) > 0.91


def test_smd_is_invariant_to_time_unit_and_jitter():
    study = simulate_study(STAGGERED)
    jitter = np.random.default_rng(0).uniform(-0.06, 0.06, len(study.session))
    for session in (7 * study.session + 3, 1e40 * study.session, study.session + jitter):
        assert compute_between_case_smd(
            replace(study, session=session)
        ) == compute_between_case_smd(study)


@pytest.mark.parametrize(
    ("cases", "reason"),
    [([*STAGGERED[:2], "A" * 24], "three cases"), (["AAAA" + "BC" * 6] * 3, "alternating")],
)
def test_undefined_smd_has_reason(cases, reason):
    result = compute_between_case_smd(simulate_study(cases))
    assert np.isnan(result.estimate) and reason in result.note
