"""Check that a fit's effects, estimates and data are consistent with its sampled draws."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from bridge.arrays import FloatArray
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.model_program import build_program
from bridge.engines.jags.program import Program
from bridge.errors import InputError
from bridge.formatting import format_list
from bridge.models.model import Model
from bridge.models.parameters import derive_parameters
from bridge.results.estimates import build_effects_table
from bridge.results.run import Run
from bridge.results.sources import describe_alternative_models, find_run
from bridge.results.storage import find_table_mismatches
from bridge.results.stored_model import read_stored_model


def find_model(run: Run) -> Model | None:
    """Return the model of a fit, in memory or stored; None for any other run."""
    if isinstance(model := getattr(run, "model", None), Model):
        return model
    return read_stored_model(run.folder) if run.folder and "model" in run.record else None


def load_audited_run(
    source: object, notes: list[str], *, recompute: bool, notes_alternatives: bool = True
) -> Run | None:
    """Return `find_run` of `source`, with all its `inconsistencies`. Other notes go to `notes`."""
    warnings: list[str] = []
    if (run := find_run(source, warnings.append, recompute=recompute)) is None:
        return None
    notes += [warning for warning in warnings if not warning.endswith(run.inconsistencies)]
    notes += describe_alternative_models(run) if notes_alternatives else []
    mismatches = _audit_fit(run, notes) if "model" in run.record else ()
    return replace(run, inconsistencies=(*run.inconsistencies, *mismatches))


def _audit_fit(run: Run, notes: list[str]) -> Iterator[str]:
    try:
        model = find_model(run)
    except InputError:
        model = None
    if model is not None and run.folder is not None and _is_read_from_directory(run):
        estimates = build_effects_table(run, model).set_index("parameter")
        yield from find_table_mismatches(run.folder / "estimates.csv", estimates)
    if model is None or run.program is None:
        notes.append(
            "The effects were not checked against the sampled parameters: study.csv, model.jags, "
            "data.R or an inits file is missing or was rewritten."
        )
        return
    release = run.record.get("versions", {}).get("scedbridge", version("scedbridge"))
    for text in (*_check_data(run.program, model), *_check_derived(run, run.program, model)):
        if release == version("scedbridge"):
            yield text
        else:
            notes.append(f"{text} Release {release}, which made the run, may have defined it so.")


def _is_read_from_directory(run: Run) -> bool:
    """Return False for a fit made in this process, whose directory may since have been replaced."""
    return not hasattr(run, "model") or run.folder in [path.resolve() for path in run.input_paths]


def _check_data(program: Program, model: Model) -> Iterator[str]:
    stored, expected = program.data, build_program(model, SamplerConfig(0, chains=1)).data
    # A spreadsheet saves study.csv to about nine digits.
    pairs = {n: (np.ravel(stored[n]), np.ravel(expected[n])) for n in stored if n in expected}
    if names := [name for name, pair in pairs.items() if not _is_close(*pair, 1e-6)]:
        nodes = format_list(names, 3)
        yield f"data.R does not match study.csv and the priors in run.json, in {nodes}."


def _check_derived(run: Run, program: Program, model: Model) -> Iterator[str]:
    draws, shapes = run.draws, model.node_shapes
    sizes = [int(np.prod(shape)) for shape in shapes.values()]

    @np.errstate(all="ignore")
    def derive_from_rows(rows: FloatArray) -> dict[str, FloatArray]:
        parts = zip(shapes.items(), np.split(rows, np.cumsum(sizes)[:-1]), strict=True)
        return derive_parameters(model, {n: p.reshape(*s, *p.shape[1:]) for (n, s), p in parts})

    # Sampled elements pass through unchanged, so deriving from row indices gives each name's row.
    row_indices = derive_from_rows(np.arange(sum(sizes), dtype=float)[:, None, None])
    rows = np.zeros((sum(sizes), draws.chain_count, draws.draw_count))
    # A coefficient that its case cannot estimate is not stored, yet a gradual onset can carry it
    # into the next phase's effects. Those are NaN here, and are not checked. beta comes first.
    rows[np.flatnonzero(~model.design_matrix.is_estimable)] = np.nan
    # The clusters' deviations are not stored either.
    rows[np.repeat([name.endswith("cluster_deviation") for name in shapes], sizes)] = np.nan
    for name in row_indices.keys() & set(program.names.values()) & set(draws.names):
        rows[int(row_indices[name].item())] = draws[name]
    derived = derive_from_rows(rows)
    checked = [n for n in draws.names if n not in derived or not np.isnan(derived[n]).all()]
    if names := [n for n in checked if n not in derived or not _is_close(draws[n], derived[n])]:
        yield f"The draws of {format_list(names, 3)} do not follow from the sampled parameters."


def _is_close(a: FloatArray, b: FloatArray, tolerance: float = 1e-10) -> bool:
    """Compare relative to each value of `b` or, for a value near zero, to a typical magnitude."""
    magnitudes = np.abs(b[np.isfinite(b)])
    typical = np.quantile(magnitudes, 0.9) if magnitudes.size else 0.0
    return a.shape == b.shape and np.allclose(a, b, tolerance, tolerance * typical, equal_nan=True)
