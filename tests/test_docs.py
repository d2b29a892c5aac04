"""The manual's `sh` and `python` blocks run, page by page, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SUPPLEMENTARY_PAGES = [
    page
    for directory in ("benchmarks", "jags_models", "validation")
    for page in sorted((ROOT / directory).rglob("*.md"))
]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_the_commands_and_code_of_a_page_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # One interpreter a page, so that a block can use the names and files of those before it.
    steps = [
        code
        if kind == "python"
        else f"__import__('subprocess').check_call({['bash', '-ec', code]})"
        for kind, code in blocks(page)
    ]
    script = tmp_path / "page.py"
    script.write_text("\n".join(steps), "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize(
    "page", PAGES + SUPPLEMENTARY_PAGES, ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_links_of_a_page_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
