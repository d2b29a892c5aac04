import pytest

import bridge


@pytest.mark.parametrize("engine", ["jags", "native"])
def test_too_many_draws_are_refused_before_burn_in(examples, engine):
    lengths = {"burn_in": 10**9, "samples": 10**7}
    with pytest.raises(bridge.InputError, match="draws of 12 parameters from 4 chains"):
        bridge.fit(examples / "simulated_one_case.csv", model="sa", engine=engine, **lengths)
