"""A quick run of the calibration of each kernel."""

import pytest
from bridge.validation.compiler_calibration import (
    SCENARIOS,
    SIGNIFICANCE_LEVEL,
    compute_adjusted_p_value,
)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("has_fault", [False, True])
def test_ranks_are_uniform_unless_a_fault_is_planted(name, has_fault):
    scenario = SCENARIOS[name]
    replications = 200 if scenario.batch_size < 100 else 700 if has_fault else 500
    p_value = compute_adjusted_p_value(scenario, replications, 1, has_fault)
    assert (p_value < SIGNIFICANCE_LEVEL) == has_fault
