import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.errors import InputError

BODY = "{ for (k in 1:2) { y[k] ~ dpois(rate) }\n rate ~ dgamma(1, 1) }\n"
MODEL = f"model {BODY}"
DATA = "Data\nlist(y = c(3, 5))\n"
INITS = "Inits\nlist(rate = 1)\n"
COMMENTS = [" ", "\n", "/* model { list(y = 9) */", " # model { ) /* \n", "/* # \n } */"]


def read_inputs(text, number=None, **options):
    inputs = load_inputs(read_model(text, number), **options)
    data = {name: array.tolist() for name, array in inputs.data.items()}
    return data, [part.values["rate"].item() for part in inputs.inits]


@given(st.data())
def test_comments_may_separate_any_tokens(data):
    tokens = "var z , a ; data { z <- 2 * y } model { z ~ dnorm( a , 1 ) a ~ dnorm( 0 , 1 ) }"
    tokens += " list( y = c( 1 , 2 ) )"
    text = "".join(token + data.draw(st.sampled_from(COMMENTS)) for token in tokens.split())
    file = read_model(text)
    assert [relation.in_data_block for relation in file.model.relations] == [True, False, False]
    assert [variable.name for variable in file.model.declarations] == ["z", "a"]
    assert load_inputs(file).data["y"].tolist() == [1, 2]


def test_table_may_hold_block_comments():
    assert read_inputs(f"{MODEL}y[] /* counts */\n3 /* END\n4 */\n5\nEND") == ({"y": [3, 5]}, [])


def test_file_pattern_in_prose_is_not_a_comment():
    assert read_inputs(f"See data/*.txt\n{MODEL}/* end */\nor a/* b\n{DATA}")[0] == {"y": [3, 5]}


@pytest.mark.parametrize(
    "header",
    [
        "model test;\nconst N=2;\nvar rate;\n",
        'model test; const N = 2, # a ; {\n K = 3; var y[N], /* b */ rate;\ndata y in "f.dat";\n'
        'inits in "f.in";\n',
        "model /* name */ test\n",
    ],
)
def test_classic_header_is_ignored_and_line_numbers_are_kept(header):
    assert read_model(header + BODY).model.relations[0].line == header.count("\n") + 1


@pytest.mark.parametrize(
    "broken",
    [
        "Spare inits\nlist(rate = c(9)\n",
        "Spare inits\nlist(rate = 9 9)\n",
        "Spare inits\nlist(rate = runif(1))\n",
        "Other data\nlist(other = c(1, 2)\n",
        "other[] more[]\n1 2\n3\nEND\n",
    ],
)
@pytest.mark.parametrize("index", range(4))
def test_broken_unused_section_is_skipped_with_a_note(broken, index):
    sections = [MODEL, DATA, INITS]
    sections.insert(index, broken)
    text = "".join(sections) + "Notes: 1) the end.\n"
    assert read_inputs(text) == ({"y": [3, 5]}, [1])
    assert "was not used" in load_inputs(read_model(text)).notes[0]


@pytest.mark.parametrize("broken", ["list(y = c(1, 2)\n", "list(y = c(1 2))\n"])
def test_broken_data_are_refused_unless_others_are_chosen(broken):
    with pytest.raises(InputError, match="line 4"):
        read_inputs(f"{MODEL}list(n = 1)\n{broken}{INITS}")
    text = MODEL + broken + DATA
    for data_number in (None, 1):
        with pytest.raises(InputError, match="line 3"):
            read_inputs(text, data_number=data_number)
    assert read_inputs(text, data_number=2)[0] == {"y": [3, 5]}
    assert read_inputs(MODEL + broken + INITS, data={"y": [7, 8]}) == ({"y": [7, 8]}, [1])


def test_unclosed_model_matters_only_if_chosen():
    text = f"model {{ for (i in 1:2) {{ a[i] ~ dnorm(0, 1) }}\n{MODEL}{DATA}}}"
    assert read_inputs(text, 2)[0] == {"y": [3, 5]}
    with pytest.raises(InputError, match="line 1: the bracket that opens here is never closed"):
        read_model(text, 1)


def test_shared_list_does_not_override_a_computed_variable():
    first = "model { wins ~ dbin(p, games)  p ~ dbeta(1, 1) #monitor# games\n}\n"
    second = "model { wins <- 3  wins ~ dbin(p, 10)  p ~ dbeta(1, 1) }\n"
    text = f"{first}{second}list(wins = 4, games = 10)"
    assert read_inputs(text, 1)[0] == {"wins": [4], "games": [10]}
    assert read_inputs(text, 2)[0] == {}
    assert [read_model(text, number).monitors for number in (1, 2)] == [("games",), ()]


def test_second_model_keeps_its_data_block():
    text = f"{MODEL}data {{ z <- 2 * y }}\nmodel {{ z ~ dnorm(0, 1) }}\n{DATA}"
    assert read_model(text, 2).model.relations[0].in_data_block
    assert read_inputs(text, 1)[0] == {"y": [3, 5]}


@pytest.mark.parametrize(
    "function",
    [
        "start <- function() {\n list(rate = rgamma(1, 1))\n}\n",
        "fit <- function() {\n lm(\n y ~ diff(x))\n}\n",
        "simulate = function(n) { list(y = c(9, 9)) }\n",
        "simulate <- function(n = rep(c(1, 2), 2)) { list(y = c(9, 9)) }\n",
        "simulate <- \\(n) { list(y = c(9, 9)) }\n",
        "simulate <- function(n) list(y = c(9, 9))\n",
        "start=function()\n  list(rate = 9)\n",
        "plot_fit <- function() { f <- y ~ dose(x) } # y ~ dnorm(0, 1)\n",
    ],
)
def test_r_function_without_bugs_code_is_ignored(function, tmp_path):
    for model in (
        MODEL,
        f"fit <- function() {BODY}",
        f'write <- function() {{ cat("\n{MODEL}") }}\n',
    ):
        assert read_inputs(function + model + function + DATA) == ({"y": [3, 5]}, [])
    path = tmp_path / "data.R"
    path.write_text(f"{function}y <- c(3, 5)\n")
    assert read_inputs(MODEL, data=path)[0] == {"y": [3, 5]}
    with pytest.raises(InputError, match="holds no model"):
        read_model(path)


def test_function_in_prose_does_not_hide_the_next_list():
    assert read_inputs(f"{MODEL}Data for the link function (log)\nlist(y = 3)")[0] == {"y": [3]}
