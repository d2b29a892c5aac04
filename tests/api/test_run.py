import json
import re
from importlib.resources import files

import numpy as np
import pytest
from scipy.stats import norm

import bridge
from bridge.errors import InputError

SHORT_CONFIG = {"chains": 2, "burn_in": 100, "samples": 2000, "seed": 1}
EXAMPLE = files("bridge.examples") / "bugs"


def wrap_model(body):
    return f"model {{\n{body}\n}}"


def test_deviance_and_dic_of_normal_mean_match_closed_form():
    run = bridge.run(wrap_model("y ~ dnorm(mu, 1) mu ~ dflat()"), {"y": 3}, seed=1)
    assert run.converged and run.draws.chain_count == 4
    min_deviance = -2 * norm.logpdf(0)
    assert run.deviance == pytest.approx(
        {"Dbar": min_deviance + 1, "pD": 1, "DIC": min_deviance + 2}, abs=0.15
    )


def test_reserved_names_and_elements_keep_user_spelling():
    body = "for (i in 1:3) { data[i] ~ dnorm(var[i], 1) var[i] ~ dflat() }"
    data, inits = {"data": [5, None, 7]}, {"var": [5, 0, 7]}
    run = bridge.run(wrap_model(body), data, inits, monitor=["var[3]", "data"], **SHORT_CONFIG)
    assert list(run.summary.index) == ["var[3]", "data[2]", "deviance"]
    assert run.summary.loc["var[3]", "mean"] == pytest.approx(7, abs=0.1)


def test_default_monitors_are_parameters_and_derived_nodes():
    body = """for (i in 1:100) { y[i] ~ dnorm(m[i], 1) m[i] <- b[i] b[i] ~ dnorm(a, 1) }
              a ~ dnorm(0, 1) odds <- exp(a) two <- 2"""
    run = bridge.run(wrap_model(body), {"y": np.zeros(100)}, **SHORT_CONFIG | {"samples": 50})
    assert list(run.summary.index) == ["a", "odds", "deviance"]
    assert run.headline == ("a",)
    assert "Monitoring a and odds. Left out for their size: b." in run.notes[1]


@pytest.mark.parametrize(
    ("body", "data", "inits", "node", "mean"),
    [
        ("y ~ dbin(p, 10) logit(p) <- a a ~ dflat()", {"y": 5}, {"a": 60}, "p", 0.5),
        (
            "a ~ dcat(h[]) b ~ dcat(P[a, ]) y ~ dcat(P[b, ])",
            {"y": 2, "h": [0.5, 0.5], "P": np.eye(2)},
            {"a": 1, "b": 1},
            "a",
            2,
        ),
    ],
)
def test_inits_rejected_by_jags_are_replaced_with_note(body, data, inits, node, mean):
    run = bridge.run(wrap_model(body), data, inits, monitor=node, **SHORT_CONFIG)
    assert run.summary.loc[node, "mean"] == pytest.approx(mean, abs=0.02)
    assert "Chain 1 started from other values" in run.notes[-1]


def test_chain_stuck_in_another_mode_is_named():
    body = "y ~ dnorm(m, 400) m <- abs(x) x ~ dunif(-9, 9) z ~ dnorm(x, 1)"
    run = bridge.run(wrap_model(body), {"y": 5, "z": 5}, [{"x": 5}, {"x": -5}], **SHORT_CONFIG)
    assert not run.converged
    assert re.match(r"Chain 2 .* the deviance is (99|100) above chain 1's", run.notes[-1])


def test_underflow_in_derived_node_does_not_stop_run():
    body = (
        "y ~ dnorm(mu, 1) mu ~ dflat()\nc <- 1 / exp(-pow(y - mu, 2) / 100)\nd <- sqrt(mu - 2000)"
    )
    run = bridge.run(wrap_model(body), {"y": 1000}, monitor="c", **SHORT_CONFIG)
    assert run.summary.loc["c", "mean"] == pytest.approx(0.98**-0.5, abs=0.002)


def test_vectorised_jags_model_runs_with_inits():
    text = "model { b ~ dmnorm(zero, P)\n m <- X %*% b\n for (i in 1:2) { y[i] ~ dnorm(m[i], 1) } }"
    data = {"zero": [0, 0], "P": np.eye(2), "X": np.eye(2), "y": [2, 4]}
    run = bridge.run(text, data, {"b": [1, 1]}, **SHORT_CONFIG)
    assert run.dialect == "jags" and run.program.code == f"{text}\n"
    assert run.summary.loc[["b[1]", "b[2]"], "mean"].tolist() == pytest.approx([1, 2], abs=0.06)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for (i in 1:4) {\n z[i] ~ dnorm(y[i], 1) }", r"line 4: index out of range.*y\[4\]"),
        ("for (i in 1:4) {\n y[i] ~ dnorm(u, 1) }", r"line 4: index out of range.*y\[4\]"),
        ("for (i in 1:3) {\n y[i] ~ dbin(u, 5) }", r"line 4: y\[2\] is 9.*nothing above 5"),
        ("p <- 0 * u\n y[1] ~ dbern(p)", r"line 4: at y\[1\], which is 1: .*impossible"),
        ("\nz ~ dnorm(u, -1)", "line 4: at z: .*precision that is not positive"),
        ("\nz ~ dnorm(x[2], 1)", r"line 4: x\[2\] is needed here, but is NA in the data"),
        ("\nz ~ dnorm(U, 1)", "line 4: U is neither defined.*write u"),
        ("\nz ~ dnrom(u, 1)", "line 4: JAGS does not have this distribution"),
        ("for (i in 1:2) {\n z ~ dnorm(u, 1) }", "line 4: z is defined more than once"),
    ],
)
def test_errors_name_source_line_and_node(body, message):
    text = wrap_model(f"u ~ dunif(0, 1) w ~ dnorm(u, 1)I(0, )\n{body}")
    with pytest.raises(InputError, match=message):
        bridge.run(text, {"y": [1, 9, 2], "x": [1, None]}, **SHORT_CONFIG | {"chains": 1})


def test_too_many_draws_are_refused_before_burn_in():
    with pytest.raises(InputError, match="250,000,000"):
        bridge.run(wrap_model("x ~ dnorm(0, 1)"), samples=10**8, burn_in=10**9)


def test_random_data_blocks_and_unknown_monitors_are_refused():
    with pytest.raises(InputError, match="each chain would fit other data"):
        bridge.run("data { y ~ dnorm(0, 1) } model { y ~ dnorm(m, 1) m ~ dnorm(0, 1) }")
    with pytest.raises(InputError, match="has no node sgima.*sigma"):
        bridge.run(wrap_model("sigma ~ dunif(0, 1)"), monitor="sgima")


def test_command_output_files_reproduce_draws(scedbridge, tmp_path):
    lengths = ["--chains", 2, "--samples", 300, "--seed", 1]
    input_flags = [f"--{kind}={EXAMPLE / f'latency_{kind}.txt'}" for kind in ("data", "inits")]
    process = scedbridge(
        "run", EXAMPLE / "latency_model.txt", *input_flags, *lengths, "--out", "à b"
    )
    assert process.returncode == 1 and "Not converged" in process.stdout
    assert "BUGS defines it otherwise" in process.stdout
    directory = tmp_path / "à b"
    record = json.loads((directory / "run.json").read_text(encoding="utf-8"))
    assert record["dialect"] == "bugs" and len(record["inputs"]) == 3
    assert "is censoring" in (directory / "report.html").read_text(encoding="utf-8")

    inits = [directory / "inits1.R", directory / "inits2.R"]
    repeated_run = bridge.run(
        directory / "model.jags", directory / "data.R", inits, chains=2, samples=300, seed=1
    )
    np.testing.assert_array_equal(
        repeated_run.draws["ratio"], bridge.load(directory).draws["ratio"]
    )


def test_commands_refuse_cut_in_jags_with_status_2(scedbridge, tmp_path):
    (tmp_path / "m.bug").write_text("model {\n a ~ dnorm(0, 1)\n b <- cut(a)\n y ~ dnorm(b, 1)\n}")
    (tmp_path / "data.txt").write_text("list(y = 1)")
    for command in (["run", "--engine", "jags"], ["translate"]):
        process = scedbridge(*command, "m.bug", "--data", "data.txt")
        assert process.returncode == 2 and process.stderr.startswith("Error: m.bug, line 3: cut")
    assert not (tmp_path / "runs").exists()


def test_infinite_deviance_gives_note_and_no_dic():
    run = bridge.run(wrap_model("y ~ dbern(p) p ~ dbeta(1, 1)"), {"y": 0.5}, **SHORT_CONFIG)
    assert run.deviance is None
    assert any("deviance is infinite" in note for note in run.notes)


def test_fractional_size_error_names_line():
    body = "y ~ dbin(0.5, N)\nN ~ dunif(0, 100)\nnew ~ dbin(0.5, N)"
    with pytest.raises(InputError, match="line 4: a size"):
        bridge.run(wrap_model(body), {"y": 10}, **SHORT_CONFIG)
