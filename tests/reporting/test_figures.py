import warnings
from xml.etree import ElementTree

import matplotlib
import pytest

from bridge.errors import InputError
from bridge.reporting.figures import (
    create_grid,
    export_figure,
    save_figures,
    truncate_label,
    use_report_style,
)


@use_report_style()
def make_titled_figure(title="Plain"):
    figure, (axes,) = create_grid(1, height=0.5)
    axes.set_title(title)
    return figure


@pytest.mark.parametrize(
    ("file_format", "signature"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")]
)
def test_save_figures_is_deterministic_in_each_format(tmp_path, file_format, signature):
    save_figures({"graph": make_titled_figure}, tmp_path / "figures", file_format)
    (path,) = (tmp_path / "figures").iterdir()
    assert path.name == f"graph.{file_format}"
    assert path.read_bytes().startswith(signature)
    assert path.read_bytes() == export_figure(make_titled_figure(), file_format)


def test_save_figures_rejects_unknown_format_before_writing(tmp_path):
    with pytest.raises(InputError, match="svg, pdf, png"):
        save_figures({"graph": make_titled_figure}, tmp_path / "figures", "gif")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error")
def test_svg_preserves_label_text():
    label = r"$5 or \frac{$ <b> & 李明"
    root = ElementTree.fromstring(export_figure(make_titled_figure(label + "\x01"), "svg"))
    assert label in root.itertext()


def test_missing_glyphs_use_fallback_font():
    # Arial has no Georgian; the DejaVu Sans that comes with Matplotlib does.
    figure = make_titled_figure("ნინო")
    with warnings.catch_warnings(action="error"):
        first = export_figure(figure, "png")
    assert first != export_figure(make_titled_figure("დათა"), "png")


def test_unavailable_glyph_warns_once():
    with pytest.warns(UserWarning, match="No installed font has .* SVG") as caught:
        export_figure(make_titled_figure("\U00016fe1\U00016fe1"), "pdf")
    assert len(caught) == 1


def test_user_matplotlib_settings_are_isolated():
    plain = export_figure(make_titled_figure(), "svg")
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight"}):
        assert export_figure(make_titled_figure(), "svg") == plain
        assert matplotlib.rcParams["text.usetex"]


def test_truncate_label_keeps_both_ends():
    assert truncate_label("Participant number 12", 10) == "Partic… 12"


def test_figure_has_notebook_repr():
    assert "Plain" in ElementTree.fromstring(make_titled_figure()._repr_svg_()).itertext()
