"""Directions, moderators and covariates."""

import numpy as np
import pandas as pd
import pytest

from bridge.data.read import read_study
from bridge.errors import InputError


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    case, session = np.repeat(np.arange(8), 10), np.tile(np.arange(1, 11), 8)
    return pd.DataFrame(
        {
            "case": [f"P{index}" for index in case],
            "session": session,
            "phase": np.where(session > 7 - case % 4, "B", "A"),
            "words": rng.normal(size=80),
            "site": case // 2,
            "age": np.array([7, 9, 8, 12, 6, 6, 11, 10])[case],
            "setting": np.array(["school", "home", "clinic"])[case % 3],
            "better": np.array(["Increase", "-", "down", "+1"])[case % 4],
            "sleep": rng.uniform(5, 9, 80).round(1),
        }
    )


def test_predictors_follow_their_rows(frame):
    shuffled = frame.sample(frac=1, random_state=0)
    study = read_study(shuffled, moderator="age,setting", covariate=["sleep"], direction="better")
    assert study.outcome_label == "words"
    table = study.table.merge(frame, on=["case", "session"])
    for name in ("moderator:age", "moderator:setting", "covariate:sleep"):
        assert (table[name] == table[name.partition(":")[2]]).all()
    assert ((table["direction"] == "up") == table["better"].isin(["Increase", "+1"])).all()
    setting = study.moderators[1]
    assert setting.levels == ("clinic", "home", "school")
    assert (setting.matrix == (setting.cells[:, None] == ["home", "school"])).all()
    assert not study.is_cluster_level(setting)


def test_covariate_may_be_missing_with_the_outcome(frame):
    frame.loc[3, ["words", "sleep"]] = np.nan
    study = read_study(frame, outcome="words", covariate="sleep")
    assert study.covariates[0].matrix[np.isnan(study.outcome)] == pytest.approx(frame.sleep.mean())


@pytest.mark.parametrize(
    ("expression", "options", "message"),
    [
        (lambda f: f.age.where(f.case != "P2"), {"moderator": "x"}, "x is missing for P2, in rows"),
        (lambda f: f.setting.where(f.index != 4), {"moderator": "x"}, "x is missing.*row 5"),
        (lambda f: f.sleep.where(f.index != 4), {"covariate": "x"}, "x is missing.*row 5"),
        (lambda f: 3, {"moderator": "x"}, "x is constant"),
        (lambda f: "a", {"covariate": "x"}, "x is constant"),
        (lambda f: f.sleep, {"moderator": "x"}, "x changes within the case"),
        (lambda f: f.age * 12, {"moderator": "age,setting,x"}, "x is collinear with age,"),
        (lambda f: f.setting == "home", {"moderator": "setting,x"}, "x is collinear with setting"),
        (lambda f: f.case, {"moderator": "x"}, "8 coefficients for 8 cases"),
        (lambda f: "S" + f.site.astype(str), {"moderator": "x"}, "4 coefficients for 4 clusters"),
        (lambda f: f.age, {"covariate": "x"}, "x is determined by the case"),
        (lambda f: 2 * f.session + f.age, {"covariate": "x"}, "x is collinear with the phase or"),
        (lambda f: f.phase == "B", {"covariate": "x"}, "x is collinear with the phase or"),
        (lambda f: f.sleep * 60, {"covariate": "sleep,x"}, "x is collinear with sleep"),
        (lambda f: f.setting, {"direction": "x"}, "x is '[a-z]+' in rows"),
        (lambda f: np.sign(f.words), {"direction": "x"}, "x changes within the case"),
        (lambda f: 0, {"direction": "sideways"}, "must be up or down, or a column"),
        (lambda f: 0, {"moderator": "height"}, "moderator= names the column 'height'"),
        (lambda f: 0, {"covariate": "words"}, "words is named for two roles"),
    ],
)
def test_faulty_column_is_named(frame, expression, options, message):
    with pytest.raises(InputError, match=message):
        read_study(frame.assign(x=expression), outcome="words", **options)
