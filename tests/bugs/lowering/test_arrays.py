"""BUGS flattens arrays in row-major order, as NumPy does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.bugs.lowering.arrays import select_element
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax.parser import expand_formula, parse_model
from bridge.errors import InputError

MATRIX = np.array([[3.0, 1, 2], [9, 8, 7]])
CUBE = np.arange(12.0).reshape(2, 2, 3) ** 2
WEIGHTS = np.array([1.0, 0, 5, 0, 10, 2])
SYMMETRIC = np.array([[2, 0.5], [0.5, 1]])
PROBABILITIES = np.array([[0.1, 0.2], [0.6, 0.1]])
DATA = {"M": MATRIX, "N": MATRIX.T, "K": CUBE, "w": WEIGHTS, "S": SYMMETRIC, "P": PROBABILITIES}
DATA |= {"A": [[2, 0.5], [0.1, 1]], "s": SYMMETRIC.ravel(), "grid": [1, 2, 3, 4, 5, 6]}


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=4))
def test_select_element_follows_row_major_order(ranges):
    array = np.arange(5.0 ** len(ranges)).reshape([5] * len(ranges))
    expected = array[tuple(slice(start - 1, start - 1 + size) for start, size in ranges)].ravel()
    subscripts = ", ".join(f"{start}:{start + size - 1}" for start, size in ranges)
    model = parse_model(f"model {{ for (k in 1:{expected.size}) {{ y[k] <- x[{subscripts}] }} }}")
    context, relation = RewriteContext(model, values={"x": array}), model.relations[0]
    element = select_element(relation.value, expand_formula("k"), context)
    assert context.evaluate(element, relation.loops).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x <- inprod(M[, ], w[])", MATRIX.ravel() @ WEIGHTS),
        ("x <- inprod(M[, ], N[, ])", MATRIX.ravel() @ MATRIX.T.ravel()),
        (
            "for (i in 0:1) { x[i + 1] <- inprod(w[], K[i + 1, , ]) }",
            CUBE.reshape(2, 6) @ WEIGHTS,
        ),
        ("x <- interp.lin(3.5, grid[], M[, ])", 5.5),
        ("x[1:2, 1:3] <- sort(M[, ])", np.sort(MATRIX, axis=None).reshape(2, 3)),
        ("x[1:4] <- inverse(s[])", np.linalg.inv(SYMMETRIC).ravel()),
        ("x[1:2, 1:2] <- inverse(A[, ])", np.linalg.inv(SYMMETRIC)),
        ("x <- logdet(A[, ]) + logdet(s[])", 2 * np.log(1.75)),
    ],
)
def test_function_arguments_are_row_major(sample_draws, body, expected):
    draws = sample_draws(body, DATA, monitors=["x"], samples=4)
    actual = [draws[name][0, 0] for name in sorted(draws)]
    assert actual == pytest.approx(np.ravel(expected))


@pytest.mark.parametrize(
    ("body", "element", "expected"),
    [
        ("x ~ dcat(P[, ])", "x", PROBABILITIES.ravel() @ [1, 2, 3, 4]),
        ("x[1:4] ~ dmulti(P[, ], 10)", "x[2]", 2),
        ("x[1:2, 1:2] ~ dmulti(P[, ], 10)", "x[2,1]", 6),
        ("x[1:2, 1:3] ~ ddirch(grid[]) M[1:2, 1:3] ~ dmulti(x[, ], 30)", "x[1,2]", 3 / 51),
        ("x[1:2] ~ dmnorm(grid[1:2], s[])", "x[2]", 2),
    ],
)
def test_distribution_arguments_are_row_major(
    sample_draws, assert_mean_close, body, element, expected
):
    assert_mean_close(sample_draws(body, DATA, monitors=["x"])[element], expected)


def test_inverse_element_of_unknown_matrix(sample_draws, assert_mean_close):
    body = """W[1:2, 1:2] ~ dwish(S[, ], 11)
              for (a in 1:2) { for (b in 1:2) { V[a, b] <- inverse(W[, ], a, b) } }"""
    assert_mean_close(
        sample_draws(body, DATA, monitors=["V"], samples=2000)["V[1,2]"], 0.5 / (11 - 3)
    )


def test_only_differing_order_requires_dialect(build_job):
    assert not build_job(
        "x ~ dnorm(inprod(S[, ], P[, ]), 1)", DATA, dialect=None
    ).translation.rewrites
    with pytest.raises(InputError, match="row by row.*dialect"):
        build_job("x ~ dcat(P[, ])", DATA, dialect=None)


UNKNOWN_MATRIX = "a ~ dunif(0, 1) U[1, 1] <- 2 U[1, 2] <- a U[2, 1] <- 0.1 U[2, 2] <- 1"


def test_inverse_of_unknown_matrix_reads_upper_triangle(sample_draws):
    body = f"{UNKNOWN_MATRIX} V[1:2, 1:2] <- inverse(U[, ]) x <- logdet(U[, ])"
    draws = sample_draws(body, monitors=["a V x"], samples=10)
    determinant = 2 - draws["a"] ** 2
    assert draws["V[2,1]"] == pytest.approx(-draws["a"] / determinant)
    assert draws["x"] == pytest.approx(np.log(determinant))


@pytest.mark.parametrize("matrix", "UA")
def test_dmnorm_precision_reads_lower_triangle(sample_draws, matrix):
    # OpenBUGS 3.2.3 gives 6.188.
    body = f"{UNKNOWN_MATRIX} y[1:2] ~ dmnorm(m[], {matrix}[, ])"
    draws = sample_draws(body, {"y": [1, 1], "m": [0, 0], "A": DATA["A"]}, samples=10)
    assert draws["deviance"] == pytest.approx(2 * np.log(2 * np.pi) - np.log(1.99) + 3.2)
