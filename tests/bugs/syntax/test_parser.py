import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.bugs.analysis.evaluate import IterationSpace, evaluate_scalar
from bridge.bugs.readers.model_file import read_model
from bridge.bugs.syntax.parser import expand_formula, parse_model
from bridge.bugs.syntax.printer import format_expression, format_model
from bridge.bugs.syntax.tree import Call, Number
from bridge.errors import InputError

EXPRESSIONS_WITH_VALUES = st.recursive(
    st.integers(1, 9).map(lambda n: (Number(str(n)), float(n))),
    lambda inner: st.one_of(
        inner.map(lambda a: (Call("neg", (a[0],)), -a[1])),
        st.tuples(inner, inner).map(lambda p: (Call("+", (p[0][0], p[1][0])), p[0][1] + p[1][1])),
        st.tuples(inner, inner).map(lambda p: (Call("-", (p[0][0], p[1][0])), p[0][1] - p[1][1])),
        st.tuples(inner, inner).map(lambda p: (Call("*", (p[0][0], p[1][0])), p[0][1] * p[1][1])),
        inner.map(lambda a: (Call("^", (a[0], Number("2"))), a[1] ** 2)),
        inner.map(lambda a: (Call("/", (a[0], Number("4"))), a[1] / 4)),
    ),
    max_leaves=8,
)
TOKENS = "model { } for ( ) in [ ] , : ~ <- < - + * / x y T I dnorm log 1 2.5 # \n ; var data"


@given(EXPRESSIONS_WITH_VALUES)
def test_format_expression_preserves_value(case):
    expression, value = case
    assert evaluate_scalar(expand_formula(format_expression(expression)), IterationSpace(), {})[
        0
    ] == pytest.approx(value)


@given(st.lists(st.sampled_from(TOKENS.split(" ")), max_size=25))
def test_random_tokens_parse_or_raise_input_error(tokens):
    try:
        model = parse_model(f"model {{ z <- 1 {' '.join(tokens)} \n}}")
    except InputError as error:
        assert "line" in str(error)
    else:
        code = format_model(model, ())[0]
        assert format_model(parse_model(code), ())[0] == code


def test_statements_need_no_separator_and_bounds_differ_from_nodes():
    model = parse_model("model { a ~ dnorm(0, 1) T[1] <- 2 b ~ dnorm(0, 1) T (0, ) I <- 3; }")
    assert [(r.target.name, bool(r.bounds)) for r in model.relations] == [
        ("a", False),
        ("T", False),
        ("b", True),
        ("I", False),
    ]


def test_comparisons_are_not_parsed_as_arrows():
    model = parse_model("model { a = x[1] == 2 /* or */ b <- x[1] < -1 }")
    assert [format_expression(r.value) for r in model.relations] == ["x[1] == 2", "x[1] < -1"]


@pytest.mark.parametrize("comment", ["/* a { */", "# b {\n", "/* c */ # d\n /**/"])
def test_comments_may_separate_any_two_tokens(comment):
    text = "var z , x [ 2 ] ; data { z <- 2 * y / 3 } model { x [ 1 ] ~ dnorm ( z , 1 ) T ( 0 , ) }"
    commented = parse_model(text.replace(" ", f" {comment} "))
    assert format_model(commented, ())[0] == format_model(parse_model(text), ())[0]


def test_syntax_error_reports_source_line(tmp_path):
    (path := tmp_path / "m.txt").write_text("Notes\n\nmodel {\n a ~ dnorm(0, 1\n b <- 2\n}\n")
    with pytest.raises(InputError, match="m.txt, line 5: 'b' was not expected"):
        read_model(path)


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("x <- " + "(" * 50_000 + "1" + ")" * 50_000, "nested"),
        ("x <- " + "-" * 5000 + "1", "nested"),
        ("x <- 1" + "+1-1" * 5000, "nested"),
        ("for (i in 1:2) {" * 30 + "x <- 1" + "}" * 30, "loops are nested"),
        ("x <- " + "ranked(" * 40 + "v[]" + ", 1)" * 40, "nested"),
        ("x <- 1\n" * 200_000, "longer than"),
        ("for (i in 1:1.0E12) { x[i] ~ dnorm(0, 1) }", "5,000,000 nodes"),
        ("for (i in 1:9000) { for (j in 1:9000) { x[i, j] <- 1 } }", "5,000,000 nodes"),
        ("p[1] ~ dunif(0, 1) x ~ dcat(p[1:1.0E9]) y ~ dnorm(x, 1)", "range 1:1.0E9"),
        ("x[1.0E6, 1.0E6] <- 1", "20,000,000 elements"),
    ],
    ids=range(10),
)
def test_excessive_nesting_and_size_are_refused(build_job, body, limit):
    with pytest.raises(InputError, match=limit):
        build_job(body)
