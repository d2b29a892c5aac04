import csv

from bridge.validation.bugs_examples import compute_rounding_error, main

MODELS = {
    "right": "y ~ dnorm(mu, 1) mu ~ dflat()",
    "shifted": "y ~ dnorm(mu + 0.3, 1) mu ~ dflat()",
    "wide": "y ~ dnorm(mu, 0.6) mu ~ dflat()",
    "cut": "y ~ dnorm(cut(mu), 1) mu ~ dflat()",
    "broken": "y ~ dnorm(nu, 1) mu ~ dflat()",
}


def test_rounding_error_is_half_last_printed_digit():
    assert [compute_rounding_error(text) for text in ("106.5", "20", "4.091E-4")] == [
        0.05,
        0.5,
        0.5 * 1e-7,
    ]


def test_main_classifies_each_example(tmp_path):
    index = ["example,model_repo,model_path,data_files,inits_files,monitors,burn_in,iterations"]
    reference = ["example,node,mean,sd,mc_error,q2.5,median,q97.5,flag"]
    for name, body in MODELS.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.txt").write_text(f"model {{ {body} }}")
        (tmp_path / name / "data.txt").write_text("list(y = 2)")
        index.append(f"{name},,,data.txt,,mu,10,500")
        reference.append(f"{name},mu,2.000,1.0,0.01,0.04,2,3.96,")
    (tmp_path / "index.csv").write_text("\n".join(index))
    (tmp_path / "reference.csv").write_text("\n".join(reference))
    assert main([str(tmp_path), "--out", str(tmp_path / "out.csv")]) == 1
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert {row["example"]: row["result"] for row in rows} == {
        "right": "matches",
        "shifted": "differs",
        "wide": "differs",
        "cut": "refused",
        "broken": "failed",
    }
