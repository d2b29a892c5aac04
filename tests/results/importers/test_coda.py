import numpy as np
import pytest

from bridge.errors import InputError
from bridge.results.importers.dispatch import read_result

INDEX = "a\t1\t3\nb[1,2]\t4\t6\n"
CHAIN = "11\t1.0\n13\t2.0\n15\t3.0\n11\t-1.5E-4\n13\t5.0\n15\t6.0\n"


def write_coda_files(directory, index=INDEX, chain=CHAIN):
    (directory / "CODAindex.txt").write_text(index)
    (directory / "CODAchain1.txt").write_text(chain)
    return directory


@pytest.mark.parametrize(
    ("index", "chain"),
    [
        ("CODAindex.txt", "CODAchain{}.txt"),
        ("codaIndex.txt", "coda{}.txt"),
        ("line-index.txt", "line-chain{}.txt"),
        ("index.txt", "Chain {}.txt"),
        ("bugs.ind", "bugs{}.out"),
        ("windIndex.txt", "wind{}.txt"),
    ],
)
def test_file_name_conventions_find_all_chains_in_order(tmp_path, index, chain):
    (tmp_path / index).write_text(INDEX, newline="\r\n")
    for k in range(1, 12):
        (tmp_path / chain.format(k)).write_text(CHAIN.replace("1.0", f"{k}"), newline="\r\n")
    for source in (tmp_path, tmp_path / index):
        draws = read_result(source)
        assert (draws.names, draws.start, draws.thin) == (("a", "b[1,2]"), 11, 2)
        assert list(draws["a"][:, 0]) == list(range(1, 12))
        assert list(draws["b[1,2]"][0]) == [-1.5e-4, 5, 6]


def test_chain_file_selects_one_chain_with_warning(tmp_path):
    (write_coda_files(tmp_path) / "CODAchain2.txt").write_text(CHAIN.replace("1.0", "7"))
    messages = []
    assert read_result(tmp_path / "CODAchain2.txt", messages.append)["a"].tolist() == [[7, 2, 3]]
    assert "one chain of several" in messages[0]


def test_pooled_jags_chain_is_excluded(tmp_path):
    (write_coda_files(tmp_path) / "CODAindex0.txt").write_text("pD 1 3\n")
    (tmp_path / "CODAchain0.txt").write_text("11 1\n13 1\n15 1\n")
    assert read_result(tmp_path).values.shape == (2, 1, 3)


def test_monitors_with_different_starts_are_aligned(tmp_path):
    write_coda_files(tmp_path, "a 1 3\nb 4 5\n", "1 10\n2 20\n3 30\n2 2\n3 3\n")
    with pytest.warns(UserWarning, match="iterations 2 to 3"):
        assert read_result(tmp_path).values.tolist() == [[[20, 30]], [[2, 3]]]


def test_all_nan_node_is_dropped(tmp_path):
    draws = read_result(write_coda_files(tmp_path, "a 1 2\nb 3 4\n", "1 NA\n2 NA\n1 inf\n2 NA\n"))
    assert draws.names == ("b",)
    np.testing.assert_array_equal(draws["b"], [[np.inf, np.nan]])


@pytest.mark.parametrize(
    ("index", "chain", "message"),
    [
        (INDEX, CHAIN[:-7], "ends at line 5, but CODAindex.txt lists 6"),
        (INDEX, "", "ends at line 0"),
        (INDEX, CHAIN.replace("5.0", "5,0"), "line 5: .* is not an iteration and a value"),
        (INDEX, CHAIN.replace("\n", " 0\n"), "line 1: "),
        ("a 1 4\nb 5 6\n", CHAIN, "iterations of a do not rise in equal steps"),
        ("a 1 3\na 4 6\n", CHAIN, "two nodes called a"),
        ("a 1 3\nb 6\n", CHAIN, "line 2: "),
        ("", CHAIN, "lists no node"),
        ("a 1 999999999999\n", CHAIN, "the limits are"),
        ("a 1 2\nb 3 4\n", "1 0\n2 0\n5 0\n6 0\n", "not monitored at the same iterations"),
    ],
)
def test_corrupt_file_raises_with_location(tmp_path, index, chain, message):
    with pytest.raises(InputError, match=message):
        read_result(write_coda_files(tmp_path, index, chain))


def test_chains_of_different_runs_raise(tmp_path):
    (write_coda_files(tmp_path) / "CODAchain2.txt").write_text(
        "".join(f"{k} 0\n" for k in (1, 2, 3) * 2)
    )
    with pytest.raises(InputError, match="other iterations"):
        read_result(tmp_path)


@pytest.mark.parametrize("text", [INDEX, CHAIN])
def test_unpaired_file_raises_with_expected_names(tmp_path, text):
    (tmp_path / "saved.txt").write_text(text)
    with pytest.raises(InputError, match="NAMEindex.txt"):
        read_result(tmp_path / "saved.txt")


def test_chains_of_two_programs_are_not_mixed(tmp_path):
    (write_coda_files(tmp_path) / "coda1.txt").write_text(CHAIN.replace("1.0", "7"))
    assert read_result(tmp_path / "CODAindex.txt")["a"].tolist() == [[1, 2, 3]]
