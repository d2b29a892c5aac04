import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from bridge.bugs.readers.formats.tables import read_rectangle
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.errors import InputError

MODEL = "model { for (i in 1:n) { y[i] ~ dnorm(b * x[i, 2], 1) } b ~ dnorm(0, 1) }\n"
DATA = {"n": [2], "y": [1.5, np.nan], "x": [[1, 2], [3, 4]]}
LIST = "list(n = 2, y = c(1.5, NA), x = structure(.Data = c(1, 2, 3, 4), .Dim = c(2, 2)))\n"
FILES = {
    "list": [LIST],
    "pasted from a PDF": [LIST.replace(" ", "\xa0").replace("\n", "\r\n")],
    "rectangle": ["list(n = 2)\n\ny[] x[,1] x[ , 2] # names\n1.5 1 2 # one\nNA 3 4\nEND\nThe end."],
    "no END": ["list(n = 2)", "y[]\tx[,1]\tx[,2]\n1.5\t1\t2\nNA\t3\t4"],
    "columns apart": ["list(n = 2)", "y[] x[,1]\n1.5 1\nNA 3\nEND\n", "x[,2]\n2\n4\nEND\n"],
    "dump": ['n <- 2L\n"y" <-\nc(1.5, NA)\n`x` <- structure(c(1, 3, 2, 4), dim = c(2L, 2L))\n'],
    "csv": ['"","n","y","x[,1]","x[,2]"\n"1",2,1.5,1,2\n"2",,,3,4\n'],
    "Excel's separator line": ["sep=;\nn;y;x[,1];x[,2]\n2;1.5;1;2\n;;3;4\n"],
    "semicolons": ["name;n;y;x[,1];x[,2]\nAna;2;1,5;1;2\nBo;;;3;4\n"],
}


@pytest.fixture
def write_files(tmp_path):
    def write_texts(*texts):
        paths = [
            tmp_path / f"file{len(list(tmp_path.iterdir())) + n}.txt" for n in range(len(texts))
        ]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return paths

    return write_texts


def assert_expected_data(data):
    assert data.keys() == DATA.keys()
    for name, values in DATA.items():
        assert_array_equal(data[name], values)


def get_initial_slopes(inputs):
    return [chain.values["b"].item() for chain in inputs.inits]


@pytest.mark.parametrize("file_format", FILES)
def test_every_file_format_gives_same_data(write_files, file_format):
    assert_expected_data(load_inputs(read_model(MODEL), write_files(*FILES[file_format])).data)


def test_frames_and_dicts_give_same_data():
    frame = pd.DataFrame({"y": pd.array([1.5, None], dtype="Float64"), "who": ["a", "b"]})
    inputs = load_inputs(read_model(MODEL), [frame, {"n": 2, "x": pd.DataFrame(DATA["x"])}])
    assert_expected_data(inputs.data)
    assert inputs.notes == ("Data that the model does not use: who.",)
    for y in ([1.5, None], np.ma.array([1.5, 9], mask=[False, True])):
        assert_expected_data(load_inputs(read_model(MODEL), DATA | {"y": y}).data)


@pytest.mark.parametrize(
    "layout",
    [
        "The model (see the list (a) below) isn't hard.\n{m}Data\n{d}Inits\n{a}Chain 2\n{b}Done.",
        "{m}{d}{a}{b}",
        "# Initial values\n{a}{b}# Data\n{d}{m}",
        "{m}list(n = 2, x = structure(.Data = c(1, 2, 3, 4), .Dim = c(2, 2)))\n"
        "list(y = c(1.5, NA))\n{a}{b}# list(b = 9)\n",
        "{m}data{{\nn <- 2\ny <- c(1.5, NA)\nx <- structure(c(1, 3, 2, 4), .Dim = c(2, 2))\n}}\n"
        "inits{{\nb <- 1\n}}\ninits{{\nb <- 2\n}}",
    ],
)
def test_model_data_and_inits_are_found_among_prose(write_files, layout):
    (path,) = write_files(layout.format(m=MODEL, d=LIST, a="list(b = 1)\n", b="list(b = 2)\n"))
    for inputs in (load_inputs(read_model(path)), load_inputs(read_model(path), path, path)):
        assert_expected_data(inputs.data)
        assert get_initial_slopes(inputs) == [1, 2]


def test_r_function_is_read_as_model(write_files):
    (path,) = write_files("fit <- function() {\n b ~ dnorm(0, 1) %_% I(0, )\n}\n")
    assert read_model(path).model.relations[0].censoring


def test_arguments_override_embedded_data_and_inits():
    inputs = load_inputs(read_model(f"{MODEL}{LIST}list(b = 1)"), {"y": [7, 8]}, [{"b": 5}])
    assert inputs.data["y"].tolist() == [7, 8] and get_initial_slopes(inputs) == [5]


def test_several_models_and_data_sets_require_a_number():
    text = f"{MODEL}{LIST}Other data\n{LIST.replace('1.5', '9')}{MODEL.replace('b *', 'b +')}"
    with pytest.raises(InputError, match="2 models, at line 1, 5.*model_number="):
        read_model(text)
    with pytest.raises(InputError, match="from 1 to 2"):
        read_model(text, 0)
    with pytest.raises(InputError, match="y is given different values.*data_number="):
        load_inputs(read_model(text, 2))
    assert load_inputs(read_model(text, 2), data_number=2).data["y"][0] == 9


@given(arrays(float, array_shapes(min_dims=3, max_dims=3), elements=st.floats(-1e9, 1e9)))
def test_read_rectangle_round_trips_array(array):
    header = " ".join(f"y[,{j + 1},{k + 1}]" for j, k in np.ndindex(array.shape[1:]))
    body = "\n".join(" ".join(map(repr, row.ravel().tolist())) for row in array)
    assert_array_equal(read_rectangle(f"{header}\n", body, "d", 1)["y"], array)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y[] x[,2]\n1 2\n3\n4 5\n6\nEND", "line 3: the row has 1 values under 2"),
        ("y[] x[,2]\n1 2\n3 1,5\nEND", "line 3: '1,5' is not a number"),
        ("y[] y[]\n1 2\nEND", "repeated"),
        ("x[,999999999,999999999]\n1\nEND", "limit"),
        ("list(y = c('a', 'b'))", "y is not an array of numbers"),
        ("list(y = c(1, 2)", "never closed"),
        ("y,n\n-,-\n1,1\n", "row 2 has no value in any column"),
        ("a,c\n1,2\n", "no column named as in the model"),
        ("list(y = 1)\n" * 300, "more than 200"),
    ],
    ids=range(9),
)
def test_invalid_data_file_raises_input_error(write_files, text, message):
    with pytest.raises(InputError, match=message):
        load_inputs(read_model(MODEL), write_files(text))


@pytest.mark.parametrize("mean", ["mu", "mu * y[max(i - 1, 1)]"])
@pytest.mark.parametrize("outcome", ["y[]\n5\n6\nNA\nEND", "list(y = c(5, 6, NA))"])
@pytest.mark.parametrize("heading", ["", "Initial values, with missing data", "For data set 1"])
def test_outcome_read_by_model_is_data_and_inits_are_not(mean, outcome, heading):
    model = f"for (i in 2:n) {{ y[i] ~ dnorm({mean}, 1)  r[i] <- y[i] - mu }}  mu ~ dnorm(0, 1)"
    inits = f"Inits\nlist(mu = 0)\n{heading}\nlist(mu = 1)"
    if "Initial" in heading:
        inits = f"{heading}\nlist(mu = 0, y = c(NA, NA, 1))\nlist(mu = 1)"
    inputs = load_inputs(read_model(f"model {{ {model} }}\nlist(n = 3)\n{outcome}\n{inits}"))
    assert inputs.data.keys() == {"n", "y"}
    np.testing.assert_array_equal(inputs.data["y"], [5, 6, np.nan])
    assert [chain.values["mu"].item() for chain in inputs.inits] == [0, 1]


@pytest.mark.parametrize(("embedded", "data"), [("list(y = 1)", None), ("", {"y": 1})])
def test_inits_without_heading_may_name_a_prediction(embedded, data):
    model = "model { y ~ dnorm(mu, 1)  new ~ dnorm(mu, 1)  e <- exp(new)  mu ~ dnorm(0, 1) }"
    inputs = load_inputs(read_model(f"{model}\n{embedded}\nlist(mu = 0, new = 0)"), data)
    assert inputs.data.keys() == {"y"}
    assert inputs.inits[0].values.keys() == {"mu", "new"}
