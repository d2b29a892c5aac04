import numpy as np
import pandas as pd
import pytest

from bridge.errors import InputError
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.generators.registry import generate_data_set
from bridge.simulation.runner import run_simulation


def generate_outcomes(study, condition, replication):
    return generate_data_set(study, condition, replication)[0].outcome.tolist()


def test_data_set_depends_only_on_seed_levels_and_replication(build_definition):
    study = build_definition()
    other = build_definition(
        factors={"rho": [0.5, 0.7, 0]}, engine="jags", models=["sa"], replications=9
    )
    assert generate_outcomes(study, 1, 3) == generate_outcomes(other, 0, 3)
    assert generate_outcomes(study, 0, 3) == generate_outcomes(other, 2, 3)
    assert generate_outcomes(study, 1, 3) != generate_outcomes(study, 1, 4)
    assert generate_outcomes(study, 1, 3) != generate_outcomes(build_definition(seed=6), 1, 3)


def test_conditions_do_not_share_random_numbers(build_definition):
    study = build_definition(factors={"level": [0, 1e-9]})
    assert not np.allclose(
        generate_outcomes(study, 0, 1), generate_outcomes(study, 1, 1), atol=0.01
    )


def test_data_frame_and_vector_truth_are_converted(build_definition):
    def generate_frame(rng, **_):
        frame = pd.DataFrame({"session": [2, 1, 3], "phase": list("AAB"), "outcome": [5, 4, 6]})
        return frame, {"b": [1, 2], "sigma": np.float32(3)}

    study, truth = generate_data_set(build_definition(generator=generate_frame), 0, 1)
    assert (study.outcome.tolist(), study.condition.tolist()) == ([4, 5, 6], [0, 0, 1])
    assert truth == {"b[1]": 1, "b[2]": 2, "sigma": 3}


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (lambda rng, **_: pd.DataFrame(), "must return two things"),
        (lambda rng, **_: ([1, 2], {}), "must be a data frame with the columns"),
        (lambda rng, rho, **_: 1 / rho, "with rho = 0.0, ZeroDivisionError"),
        (
            lambda rng, **_: ({"y": np.random.default_rng().random()}, {}),
            "same seed gave different",
        ),
        (lambda rng, **_: ({"y": 1}, {"rho": 0}), "needs a data frame or a Study"),
    ],
)
def test_invalid_generator_is_rejected_before_fitting(
    build_definition, tmp_path, generator, message
):
    with pytest.raises(InputError, match=message):
        run_simulation(build_definition(generator=generator), tmp_path / "out", WorkerPool())
