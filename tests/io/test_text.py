import pytest

from bridge.errors import InputError
from bridge.io.text import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "Zoë;1,5\n“Müller” – €\n"])
def test_read_text_decodes_spreadsheet_encodings(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "a") == text


def test_read_text_prefers_utf8_to_cp1252(tmp_path):
    text = "case,date,phase,outcome\n" + "脸骄巨铂脸骄巨,2024-03-09,baseline,1105.75\n" * 10
    (tmp_path / "a").write_bytes(text.encode())
    assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(("content", "cause"), [(b"a\0b", "not a text"), (b"a" * 11, "limit")])
def test_binary_and_oversized_files_are_refused(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / "a", max_bytes=10)
