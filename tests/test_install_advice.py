"""The name scedbridge is not ours on PyPI, so nothing may tell a user to install it by name."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
INSTALL_BY_NAME = re.compile(
    r"""scedbridge\[\w|(?:\binstall|\buv add|\buvx|\bpipx run)"""
    r"""(?:\s+-\S+(?:\s+[\d.]+)?)*\s+\\?['"]?scedbridge\b(?!\s*@|/)"""
)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pip install 'scedbridge[r]'", True),
        ("pip install -U scedbridge", True),
        ("uv tool install --python 3.14 scedbridge", True),
        ('uv tool install --python 3.14 ".[r]"', False),
        ("pip install rpy2", False),
    ],
)
def test_pattern_matches_only_install_by_name(command, expected):
    assert bool(INSTALL_BY_NAME.search(command)) == expected


def test_source_and_docs_never_install_by_name():
    directories = ("bridge", "r_scripts", "docs", "examples", "validation", "benchmarks")
    paths = [*ROOT.glob("*"), *(path for name in directories for path in (ROOT / name).rglob("*"))]
    suffixes = {".py", ".R", ".md", ".html", ".j2", ".ipynb", ".toml", ".yml"}
    matches = [
        f"{path.relative_to(ROOT)}: {match[0]}"
        for path in paths
        if path.suffix in suffixes
        for match in INSTALL_BY_NAME.finditer(path.read_text("utf-8"))
    ]
    assert matches == []
