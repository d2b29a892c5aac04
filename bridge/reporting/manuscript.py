"""A run as a Word document in APA style: method, results, references, tables and figures."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor
from matplotlib.figure import Figure

from bridge.formatting import format_list, format_number
from bridge.reporting import fit_page, fit_tables, fit_text, methods
from bridge.reporting.chain_plots import list_chain_figures
from bridge.reporting.figures import estimate_text_width, export_figure
from bridge.reporting.fit_page import FitReport
from bridge.reporting.fit_tables import ReportTable
from bridge.reporting.rendering import format_table
from bridge.results import estimates
from bridge.results.run import Run

_FONT, _TABLE_FONT_SIZE = "Times New Roman", 10
_TEXT_WIDTH, _MAX_FIGURE_HEIGHT = 6.5, 7.2  # Inches, on a letter page with margins of 1.
_MAX_TABLE_ROWS = 302  # 300 clusters, the overall effect and a new cluster.
_INVALID_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_UNCONVERGED_NOTE = "Not converged: do not rely on these numbers."
_INTERVAL_NOTE = "CrI = credible interval."


class _CaptionedFigure(NamedTuple):
    title: str
    figure: Figure
    note: str


def render_fit_manuscript(report: FitReport) -> bytes:
    """Return the contents of a .docx file."""
    tables, figures = list(_list_fit_tables(report)), _list_fit_figures(report)
    results = [fit_page.format_result(report), _cite_contents(report, tables)]
    results += fit_page.list_cautions(report)
    results += filter(None, [" ".join(report.loo_findings)])
    return _build_document(report.run, report.title, report.methods, results, tables, figures)


def render_run_manuscript(run: Run, title: str, notes: Sequence[str]) -> bytes:
    """Return the contents of a .docx file for a BUGS model's run."""
    headings = {"parameter": "Parameter", "mean": "Mean", "sd": "SD", "median": "Median"}
    headings |= {"q2.5": "", "q97.5": "", "ess_bulk": "ESS", "r_hat": "R-hat"}
    note = f"{_INTERVAL_NOTE} ESS = bulk effective sample size."
    table = ReportTable("Posterior estimates", run.summary.reset_index(), headings, note)
    results = ["The posterior estimates are in Table 1.", *notes]
    if deviance := run.record.get("deviance"):
        values = (f"{name} = {format_number(value, 1, 2)}" for name, value in deviance.items())
        results[0] += f" With pD as half the deviance's variance, {format_list(values)}."
    figures = [
        _CaptionedFigure("Convergence of the chains", factory(), "Each chain has its own colour.")
        for factory in list_chain_figures(run).values()
    ]
    return _build_document(run, title, methods.format_run_methods(run), results, [table], figures)


def _cite_contents(report: FitReport, tables: Sequence[ReportTable]) -> str:
    """Return sentences that refer to every table and figure, as APA style requires."""

    def lower_initial(title: str) -> str:
        return title[0].lower() + title[1:]

    graph_count = len(report.graph_names)
    graphs = f"Figures 1–{graph_count} show" if graph_count > 1 else "Figure 1 shows"
    forests = "".join(
        f", and Figure {number} the {lower_initial(table.title)}"
        for number, table in enumerate(report.cluster_tables.values(), start=graph_count + 1)
    )
    entries = [
        f"Table {number} {'gives ' * (number == 1)}the {lower_initial(table.title)}"
        for number, table in enumerate(tables, start=1)
    ]
    return f"{graphs} the data{forests}. {format_list(entries, len(entries))}."


def _list_fit_tables(report: FitReport) -> Iterator[ReportTable]:
    run, model = report.run, report.model
    headings, link = fit_tables.get_estimate_headings(model), model.spec.outcome_family.link_name
    scale_note = f"{_INTERVAL_NOTE} P = posterior probability."
    if link:
        scale_note += f" Effects that are not ratios are on the {link} scale."
    note = scale_note + " Standardised effects are in SDs of a case's errors." * (not link)
    if model.space:
        note += " An effect can be exactly 0, so the probabilities may sum to less than 1."
    effects = estimates.build_effects_table(run, model)
    yield ReportTable("Estimated effects", effects, {"effect": "Effect"} | headings, note)
    for table in (*report.hierarchy_tables, *report.cluster_tables.values()):
        yield replace(table, note=f"{table.note} {_INTERVAL_NOTE}")
    if len(case_effects := report.case_effects):
        frame = case_effects[case_effects["parameter"].str.startswith(report.headline_stem)]
        labels = {"case": "Case"} | ({"effect": "Effect"} if model.study.conditions[2:] else {})
        title = f"{frame['effect'].iloc[0]} of each case"
        yield ReportTable(title, frame, labels | headings, scale_note)
    yield report.nonoverlap_table
    if report.loo is not None:
        yield fit_tables.describe_loo_table(report.loo)
    if methods.has_unlisted_priors(model):
        priors = fit_text.build_priors_table(run, model)
        headings = {name: name.capitalize() for name in ("case", "parameter", "prior", "range")}
        note = "A normal distribution is given by its SD, and a beta is stretched over its range."
        yield ReportTable("Priors", priors, headings, note)


def _list_fit_figures(report: FitReport) -> Iterator[_CaptionedFigure]:
    figures = fit_page.list_fit_figures(report)
    for index, name in enumerate(report.graph_names):
        note = report.graph_caption if index == 0 else "Continued from the previous figure."
        yield _CaptionedFigure("Observed outcomes and the fitted model", figures[name](), note)
    for name, table in report.cluster_tables.items():
        yield _CaptionedFigure(table.title, figures[name](), report.forest_caption)


def _build_document(
    run: Run,
    title: str,
    method: str,
    results: Sequence[str],
    tables: Iterable[ReportTable],
    figures: Iterable[_CaptionedFigure],
) -> bytes:
    document = _create_document(title)
    mark = "" if run.convergence.converged else f"{_UNCONVERGED_NOTE} "
    _add_paragraph(document, title, "Title")
    if mark:
        _add_text(document.add_paragraph(), mark + " ".join(run.convergence.reasons), bold=True)
    for heading, paragraphs in (("Method", [method]), ("Results", results)):
        _add_paragraph(document, heading, "Heading 1")
        for text in paragraphs:
            _add_paragraph(document, text, "Body Text").paragraph_format.first_line_indent = Inches(
                0.5
            )
    _add_paragraph(document, "References", "Heading 1").paragraph_format.page_break_before = True
    for start, italic, end, doi in methods.list_references(method):
        paragraph = _add_paragraph(document, start, "Body Text")
        paragraph.paragraph_format.left_indent = Inches(0.5)
        paragraph.paragraph_format.first_line_indent = Inches(-0.5)
        _add_text(paragraph, italic, italic=True)
        _add_text(paragraph, f"{end} https://doi.org/{doi}" if doi else end)
    for number, table in enumerate(tables, start=1):
        _add_caption(document, f"Table {number}", table.title, starts_page=number == 1)
        omitted_count = _add_table(document, table)
        omission = f" {omitted_count:,} more rows are not shown." if omitted_count else ""
        _add_note(document, mark + table.note + omission)
    for number, (name, figure, note) in enumerate(figures, start=1):
        _add_caption(document, f"Figure {number}", name, starts_page=True)
        aspect = figure.get_figwidth() / figure.get_figheight()
        width = Inches(min(_TEXT_WIDTH, _MAX_FIGURE_HEIGHT * aspect))
        picture = document.add_picture(io.BytesIO(export_figure(figure, "png")), width)
        picture._inline.docPr.set("descr", name)
        _add_note(document, mark + note)
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _create_document(title: str) -> Any:
    document = docx.Document()
    properties = document.core_properties
    properties.title, properties.author, properties.comments = _sanitise_text(title)[:255], "", ""
    properties.created = properties.modified = datetime.now(UTC)
    section = document.sections[0]
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = (
        Inches(1)
    )
    for name in ("Normal", "Body Text", "Title", "Heading 1", "Caption"):
        style = document.styles[name]
        # The template's theme fonts, rules and colours would override these settings.
        for element in style.element.xpath("./w:rPr | ./w:pPr/w:pBdr"):
            element.getparent().remove(element)
        style.font.name, style.font.size, style.font.color.rgb = _FONT, Pt(12), RGBColor(0, 0, 0)
        layout = style.paragraph_format
        layout.space_before = layout.space_after = Pt(0)
        layout.line_spacing = 1 if name == "Normal" else 2
        if name in ("Title", "Heading 1"):
            style.font.bold, layout.alignment = True, WD_ALIGN_PARAGRAPH.CENTER
    header = section.header.paragraphs[0]
    header.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    header._p.append(_create_element("fldSimple", instr="PAGE"))
    return document


def _add_paragraph(document: Any, text: str, style: str) -> Any:
    return document.add_paragraph(_sanitise_text(text), style)


def _add_text(paragraph: Any, text: str, **font: Any) -> None:
    run = paragraph.add_run(_sanitise_text(text))
    for name, value in font.items():
        setattr(run.font, name, value)


def _sanitise_text(text: str) -> str:
    return _INVALID_XML.sub(" ", text)


def _format_apa_number(text: str, is_probability: bool) -> str:
    """Return the number `text` with a minus sign, and a probability without its leading 0."""
    return text.replace("0.", ".") if is_probability else text.replace("-", "−")


def _add_caption(document: Any, label: str, title: str, starts_page: bool) -> None:
    """Add `label` and `title`, in title case up to any parenthesis, which holds a user's label."""
    words, *suffix = title.partition("(")
    words = re.sub(r"\b(?!(?:of|and|the|in)\b)[a-z]", lambda match: match[0].upper(), words)
    paragraphs = [document.add_paragraph(style="Caption") for _ in range(2)]
    _add_text(paragraphs[0], label, bold=True)
    _add_text(paragraphs[1], "".join([words, *suffix]), italic=True)
    paragraphs[0].paragraph_format.page_break_before = starts_page
    for paragraph in paragraphs:
        paragraph.paragraph_format.keep_with_next = True


def _add_note(document: Any, text: str) -> None:
    paragraph = document.add_paragraph()
    paragraph.paragraph_format.space_before, paragraph.paragraph_format.space_after = Pt(6), Pt(24)
    _add_text(paragraph, "Note. ", italic=True, size=Pt(_TABLE_FONT_SIZE))
    _add_text(paragraph, text, size=Pt(_TABLE_FONT_SIZE))


def _add_table(document: Any, table: ReportTable) -> int:
    """Add `table` with horizontal rules only, and return the number of rows left out."""
    text = format_table(table.shown, table.decimals, _MAX_TABLE_ROWS)
    is_numeric, columns = dict(zip(text.columns, text.is_numeric, strict=True)), {}
    for index, name in enumerate(text.columns):
        cells = [row[index] for row in text.rows]
        if is_numeric[name]:
            is_probability = name in ("p_positive", "p_negative") or name.startswith("nap")
            cells = [_format_apa_number(cell, is_probability) for cell in cells]
        columns[name] = [table.headings[name], *cells]
    for low, high, heading in (("q2.5", "q97.5", "95% CrI"), ("nap_lower", "nap_upper", "95% CI")):
        if low in columns:
            ends = zip(columns[low][1:], columns.pop(high)[1:], strict=True)
            columns[low] = [heading, *(f"[{a}, {b}]" if a else "" for a, b in ends)]
    widths = _choose_column_widths(list(columns.values()), [is_numeric[name] for name in columns])
    grid = document.add_table(len(text.rows) + 1, len(columns))
    grid.autofit = False
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = Inches(width)
    rows = list(grid.rows)
    rows[0]._tr.get_or_add_trPr().append(_create_element("tblHeader"))
    rule = {"val": "single", "sz": "6", "color": "000000"}
    for index, row in enumerate(rows):
        sides = ["top"] * (index == 0) + ["bottom"] * (index in (0, len(rows) - 1))
        borders = _create_element("tcBorders")
        borders.extend(_create_element(side, **rule) for side in sides)
        for cell, (name, values), width in zip(row.cells, columns.items(), widths, strict=True):
            cell.width = Inches(width)
            cell._tc.get_or_add_tcPr().extend([deepcopy(borders)] if sides else [])
            layout = cell.paragraphs[0].paragraph_format
            layout.space_before = layout.space_after = Pt(2)
            layout.alignment = WD_ALIGN_PARAGRAPH.RIGHT if is_numeric[name] else None
            # A short table stays on one page, with its note.
            layout.keep_with_next = len(rows) <= 25 or index in (0, len(rows) - 1)
            _add_text(cell.paragraphs[0], values[index], size=Pt(_TABLE_FONT_SIZE))
    return text.omitted_count


def _choose_column_widths(columns: list[list[str]], is_numeric: list[bool]) -> list[float]:
    """Return widths in inches that fill the page. Text wraps before numbers do."""
    # A fifth more than the estimate, for a viewer that substitutes a wider font.
    widths = [
        0.17
        + max(estimate_text_width(t, 1.2 * _TABLE_FONT_SIZE) for t in [*heading.split(), *cells])
        for heading, *cells in columns
    ]
    number_width = sum(width for width, flag in zip(widths, is_numeric, strict=True) if flag)
    max_text_width = max(_TEXT_WIDTH - number_width, 1) / max(is_numeric.count(False), 1)
    widths = [
        w if flag else min(w, max_text_width) for w, flag in zip(widths, is_numeric, strict=True)
    ]
    return [width * _TEXT_WIDTH / sum(widths) for width in widths]


def _create_element(tag: str, **attributes: str) -> Any:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})
