"""Replicate a user's own study, whose measures have closed forms."""

import pandas as pd
import pytest

import bridge

CODE = """
def generate(rng, n):
    return rng.normal(1, 2, n), {"mu": 1}

def estimate(y):
    margin = 1.959964 * 2 / len(y) ** 0.5
    return {"mu": (y.mean(), y.mean() - margin, y.mean() + margin), "s2": y.var(ddof=1)}
"""
STUDY = """
title = "Smith & <b>Jones</b>"
seed = 1
replications = 4000
generator = "code.py:generate"
factors.n = [4, 16]
models = [{ function = "code.py:estimate", label = "z" }]
"""
HEADER = "n,model,parameter,measure,published,replications,tolerance\n"
VERDICT_BY_ROW = {
    "4,z,mu,variance,1.00,,": "reproduced",
    "16,z,mu,variance,1.00,,": "not reproduced",
    ",z,mu,rmse,0.750,,": "reproduced",
    "16,z,mu,coverage,95.0%,,": "reproduced",
    "16,z,mu,coverage,0.89,,": "not reproduced",
    "16,z,mu,coverage,0.89,50,": "reproduced",
    "16,z,mu,coverage,0.89,,0.1": "reproduced",
    "16,z,mu,width,2,,0": "reproduced",
    "16,z,mu,width,2.00,,0": "not reproduced",
    "16,z,s2,mean,4.00,,": "reproduced",
    "16,z,s2,mean,4.50,,": "not reproduced",
}


def write_study(directory, rows):
    (directory / "code.py").write_text(CODE)
    (directory / "study.toml").write_text(STUDY)
    (directory / "table.csv").write_text(HEADER + "\n".join(rows))
    return directory / "study.toml", directory / "table.csv"


def test_command_gives_verdicts_and_resumes_with_another_table(scedbridge, tmp_path):
    study, table = write_study(tmp_path, VERDICT_BY_ROW)
    out = tmp_path / "out"
    process = scedbridge("replicate", study, "--published", table, "--workers", 1, "--out", out)
    assert process.returncode == 0, process.stderr
    comparison = pd.read_csv(out / "comparison.csv")
    assert list(comparison) == ["quantity", "published", "ours", "mcse", "verdict", "note"]
    assert comparison["verdict"].tolist() == list(VERDICT_BY_ROW.values())
    measures = pd.read_csv(out / "studies/study/measures.csv").query("parameter == 'mu'")
    expected = measures["rmse"].mean(), (measures["rmse_mcse"] ** 2).sum() ** 0.5 / 2
    assert comparison.loc[2, ["ours", "mcse"]].tolist() == pytest.approx(expected)
    assert comparison.loc[3, "ours"] == pytest.approx(100 * measures["coverage"].iloc[1])
    assert "Smith &amp; &lt;b&gt;Jones" in (out / "report.html").read_text("utf-8")

    stored = (out / "studies/study/fits.parquet").read_bytes()
    frame = pd.read_csv(table).iloc[:2].assign(parameter=["mu", "s2"], measure="width")
    result = bridge.replicate(study, published=frame, out=out)
    assert (out / "studies/study/fits.parquet").read_bytes() == stored
    assert "the model gives no interval" in result.comparison.loc[1, "note"]
    assert result.problems == [
        "Some numbers have no value of ours; comparison.csv gives the reasons."
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("5,z,mu,bias,0", "no condition with n = 5"),
        ("4,z,sigma,mean,0", "z estimates no 'sigma'. Choose from mu, s2"),
        ("4,z,s2,bias,0", "bias needs a true value of s2"),
        ("4,z,mu,posterior_sd,1", "z is a function, and has no posterior_sd"),
    ],
)
def test_invalid_row_is_refused_before_anything_is_written(row, message, tmp_path):
    study, table = write_study(tmp_path, ["4,z,mu,bias,0", row])
    with pytest.raises(bridge.InputError, match=f"table.csv, row 3: .*{message}"):
        bridge.replicate(study, published=table, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_invalid_options_are_refused(tmp_path):
    study, table = write_study(tmp_path, ["4,z,mu,bias,0"])
    with pytest.raises(bridge.InputError, match="with published=TABLE"):
        bridge.replicate(study)
    with pytest.raises(bridge.InputError, match="refits built-in models"):
        bridge.replicate(study, published=table, cross_check=1)
    (tmp_path / "replication.json").touch()
    with pytest.raises(bridge.InputError, match="replace the input"):
        bridge.replicate(study, published=table.rename(tmp_path / "fits.csv"), out=tmp_path)
