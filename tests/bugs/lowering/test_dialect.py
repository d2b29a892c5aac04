import pytest

from bridge.bugs.jags_lowering.translation import translate_model
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.errors import InputError

LOOP = "for (i in 1:n+1) { x[i] ~ dnorm(0, 1) }"


def translate_body(body, data, tmp_path=None):
    if isinstance(data, str):
        (path := tmp_path / "data.txt").write_text(data)
        data = path
    file = read_model(f"model {{ {body} }}")
    return translate_model(file, load_inputs(file, data))


@pytest.mark.parametrize(
    ("extra", "data", "dialect"),
    [
        ("", "list(n = 2)", "bugs"),
        ("", "n <- 2", "jags"),
        ("", "list(n = 2L)", "jags"),
        ("u ~ dflat()", "n <- 2", "bugs"),
        ("u ~ dnorm(x[2], 1)I(0, )", {"n": 2}, "bugs"),
        ("z <- 1 z ~ dnorm(x[2], 1)", {"n": 2}, "bugs"),
        ("u <- x[2]^2", "list(n = 2)", "jags"),
        ("u ~ dnorm(0, 2^2)I(0, )", {"n": 2}, "jags"),
    ],
)
def test_model_evidence_takes_precedence_over_data_format(tmp_path, extra, data, dialect):
    assert translate_body(f"{LOOP} {extra}", data, tmp_path).dialect == dialect


@pytest.mark.parametrize(
    "body",
    [
        LOOP,
        f"{LOOP} u ~ dflat() v <- u^2",
        "u ~ dnorm(0, 1) v <- logfact(u)",
        "u ~ dhyper(3, 4, 9, 1)",
        "n ~ dbin(p, 2) p ~ dgamma(1, 1)",
    ],
)
def test_ambiguous_model_requires_dialect(body):
    with pytest.raises(
        InputError, match="line 1: BUGS and JAGS read this differently.*dialect='bugs'"
    ):
        translate_body(body, {"n": 2})


def test_dialect_is_not_required_when_readings_agree():
    assert translate_body("u ~ dnorm(n, 1)", {"n": 2}).rewrites == ()


def test_jags_model_is_unchanged():
    text = "var x[3];\ndata { m <- n * 2 }\nmodel {\n  x[1:2+1] <- c(m, 1) # as it is\n}"
    file = read_model(text)
    assert translate_model(file, load_inputs(file, {"n": 1})).code == f"{text}\n"


WEIGHTS = "y ~ dcat(w[])  w[1] <- 1  w[2] <- exp(b)  b ~ dnorm(0, 1)"


@pytest.mark.parametrize(
    "body",
    [
        f"{WEIGHTS}  s ~ dnorm(0, 1)I(0, )",
        f"{WEIGHTS}  tau <- 0.1  s ~ dnorm(0, tau)I(0, )",
        "y ~ dcat(w[])  w[1] <- 1  w[2] <- W[1, 1]  W[1:2, 1:2] ~ dwish(R[, ], 3)",
    ],
)
def test_weights_in_jags_file_stay_relative(tmp_path, body):
    (tmp_path / "m.jags").write_text(text := f"model {{ {body} }}", encoding="utf-8")
    file = read_model(tmp_path / "m.jags")
    data = {"y": 2, "R": [[1, 0], [0, 1]]}
    assert translate_model(file, load_inputs(file, data)).code.strip() == text


def test_bound_valid_in_both_dialects_does_not_resolve_ambiguity():
    file = read_model(
        f"model {{ {WEIGHTS}  s ~ dnorm(0, 1)I(0, ) }}".replace("1  w[2] <-", "0.5  w[2] <- 0.5 *")
    )
    with pytest.raises(InputError, match="dialect='bugs'"):
        translate_model(file, load_inputs(file, {"y": 2}, {"b": 0}))


def test_weights_that_openbugs_cannot_start_outweigh_data_format(tmp_path):
    assert translate_body(WEIGHTS, "list(y = 2)", tmp_path).dialect == "jags"
    with pytest.raises(InputError, match="dialect='bugs'"):
        translate_body(f"{WEIGHTS} {LOOP}", "list(y = 2, n = 2)", tmp_path)


def test_unsubscripted_vector_implies_jags():
    file = read_model("model { y ~ dcat(p)  p ~ ddirch(a) }")
    assert translate_model(file, load_inputs(file, {"y": 2, "a": [1, 1]})).dialect == "jags"
