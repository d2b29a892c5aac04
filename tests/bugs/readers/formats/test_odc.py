import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.bugs.readers.formats.odc import extract_odc_text
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.errors import InputError

NIL = b"\x80" + bytes(8)


def encode_store(type_name, body, child=None):
    header = struct.pack("<4i", 0, 0, 0 if child is None else child + 4, len(body))
    return b"\x82\xf0" + type_name + b"Desc\x00" + header + body


def encode_text(*pieces):
    """Return a text store of strings and views."""
    index = characters = b""
    for piece_index, piece in enumerate(pieces):
        index += b"\x00" + (b"" if piece_index else encode_store(b"TextModels.Attributes", b"font"))
        if isinstance(piece, bytes):
            index, characters = index + bytes(12) + piece, characters + b"\x02"
        else:
            encoded = piece.replace("\n", "\r").encode("ascii" if piece.isascii() else "utf-16-le")
            index += struct.pack("<i", len(encoded) * (1 if piece.isascii() else -1))
            characters += encoded
    body = bytes(6) + struct.pack("<i", len(index) + 1) + index + b"\xff" + characters
    return encode_store(b"TextModels.StdModel", body)


def encode_fold(hidden, visible):
    left, right = (encode_store(b"StdFolds.Fold", bytes(8) + part, 8) for part in (hidden, NIL))
    return left, visible, right


def encode_document(*pieces):
    return (
        b"CDOo"
        + bytes(4)
        + encode_store(b"Documents.StdDocument", bytes(3) + encode_text(*pieces), 3)
    )


DOCUMENT = encode_document(
    "Un modèle\n",
    encode_store(b"HostBitmaps.StdView", b"list(n = 99)"),
    "model { for (i in 1:n) { y[i] ~ dnorm(mu, 1) } mu ~ dflat() }\n",
    *encode_fold(
        encode_text("list(n = 2, y = ", *encode_fold(encode_text("c(1.5, 2.5)"), "more"), ")"),
        "Data",
    ),
    *encode_fold(encode_text("Inits"), "list(mu = 3)"),
)


def test_document_yields_model_and_lists_in_expanded_and_collapsed_folds(tmp_path):
    (path := tmp_path / "course.odc").write_bytes(DOCUMENT)
    inputs = load_inputs(read_model(path))
    assert {name: v.tolist() for name, v in inputs.data.items()} == {"n": [2], "y": [1.5, 2.5]}
    assert [chain.values["mu"].item() for chain in inputs.inits] == [3]
    assert extract_odc_text(DOCUMENT, "x").startswith("Un modèle\n")


@given(st.integers(4, len(DOCUMENT) - 1))
def test_truncated_document_is_refused(length):
    with pytest.raises(InputError, match="damaged"):
        extract_odc_text(DOCUMENT[:length], "x.odc")


@given(st.integers(4, len(DOCUMENT) - 1), st.binary(min_size=1, max_size=4))
def test_corrupted_document_gives_text_or_input_error(offset, corruption):
    try:
        assert len(
            extract_odc_text(
                DOCUMENT[:offset] + corruption + DOCUMENT[offset + len(corruption) :], "x"
            )
        ) < len(DOCUMENT)
    except InputError as error:
        assert "damaged" in str(error)


def test_excessive_fold_nesting_is_refused():
    inner = encode_text("x")
    for _ in range(200):
        inner = encode_text(*encode_fold(inner, "y"))
    with pytest.raises(InputError, match="nested"):
        extract_odc_text(encode_document(*encode_fold(inner, "y")), "x.odc")
