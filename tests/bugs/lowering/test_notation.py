import pytest

from bridge import translate


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("1:n+1", "1:(n + 1)"),
        ("n+1:2*n", "(n + 1):(2 * n)"),
        ("n - 2 * k : n - k - 1", "(n - 2 * k):(n - k - 1)"),
        ("(n - 1):n * 2 + k", "(n - 1):(n * 2 + k)"),
        ("1:(n+1)", "1:(n + 1)"),
    ],
)
def test_arithmetic_has_precedence_over_colon(source, expected):
    code = translate(f"model {{ for (i in {source}) {{ x[i] <- sum(y[{source}]) }} }}")
    assert f"for (i in {expected})" in code
    assert f"sum(y[{expected}])" in code


@pytest.mark.parametrize(("dialect", "total"), [("bugs", 111), ("jags", 110)])
def test_range_precedence_follows_dialect(sample_draws, dialect, total):
    data = {"y": [1, 10, 100], "n": 2}
    draws = sample_draws("s <- sum(y[1:n+1])", data, monitors=["s"], samples=4, dialect=dialect)
    assert draws["s"][0, 0] == total


def test_assignment_operator_accepts_inner_space(sample_draws):
    assert sample_draws("x[1] < - 3 y < -x[1]", monitors=["y"], samples=4)["y"][0, 0] == 3
