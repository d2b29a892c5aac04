import re

import pytest

import bridge
from bridge.errors import InputError


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"baseline": 0}, "baseline=0: a phase takes at least 2"),
        ({"treatment": 5.5}, "treatment=: 5.5 should be a valid integer"),
        ({"effect": None}, "effect= is missing"),
        ({"effect": "big"}, "effect='big': give a number"),
        ({"effect": float("nan")}, "effect=nan"),
        ({"rho": [0, 1]}, "rho=: 1.0 should be less than 1"),
        ({"cases": 0}, "cases=: 0 should be greater than or equal to 1"),
        ({"cases": 3, "sd_effect": -1}, "sd_effect=: -1.0 should be greater"),
        ({"stagger": 2}, "stagger= compares cases, and there is one"),
        ({"onset": "late"}, "onset=: 'late' should be 'immediate' or 'gradual'"),
        ({"time_constant": 2}, "time_constant= needs onset='gradual'"),
        ({"delay": 10}, "delay is 10; it must be less than treatment"),
        ({"delay": 1.5}, "delay=: 1.5 should be a valid integer"),
        ({"restart": "yes"}, "restart=: 'yes' should be a valid boolean"),
        ({"rh0": 0.3}, "plan has no option rh0"),
        ({"baseline": 2, "treatment": 2, "model": "sa"}, "No model suits this design: case"),
        ({"model": "heterogeneous"}, "No model suits this design: the model heterogeneous"),
        ({"model": "io", "effect": 0, "trend_change": 1}, "none of them has a trend change"),
        ({"model": "best"}, "There is no model 'best'"),
        ({"target_power": 80}, "target_power=80: give a proportion"),
        ({"target_power": 0.8, "effect": 0}, "no effect"),
        ({"vary": "cases"}, "vary='cases' needs target_power="),
        ({"replications": 0}, "replications=0"),
        ({"replications": float("nan")}, "replications=nan"),
        ({"replications": 100_000, "effect": range(1, 20)}, "The plan takes 10,000,000 fits"),
        ({"baseline": range(3, 40), "treatment": range(3, 40)}, "the limit is 500"),
        ({"baseline": 9000, "cases": 900}, "the limit is 100,000"),
        ({"run": "runs/x"}, "A run has its own design"),
    ],
)
def test_invalid_options_raise_input_error_and_write_nothing(tmp_path, change, message):
    design = {"baseline": 6, "treatment": 10, "effect": 1.5}
    with pytest.raises(InputError, match=re.escape(message)):
        bridge.plan(**design | change, out=tmp_path / "plan")
    assert not any(tmp_path.iterdir())
