"""Open the directory of a fit as a `Fit`, without sampling."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from bridge.data.study import Note, NoteKind
from bridge.errors import InputError
from bridge.fitting.study_fit import Fit
from bridge.io.csv import read_result_csv
from bridge.models.spec import STRUCTURES
from bridge.parameter_keys import EFFECT_STEMS
from bridge.results.cross_validation import LOO_COLUMN_TYPES
from bridge.results.fit_nodes import rebuild_nodes
from bridge.results.run import Run
from bridge.results.sampling import get_run_fields
from bridge.results.storage import NOTE_KIND_NAMES, read_run
from bridge.results.stored_model import read_stored_model

# Before run.json had "read_kinds", these were the only notes of a kind other than general.
_LEGACY_NOTE_PREFIXES = {
    "--where ": NoteKind.ROW_FILTER,
    "The cases differ in ": NoteKind.UNLIKE_CASES,
}
_TEXT_COLUMNS = ("variant", "kind", "parameter", "note")
_NUMBER_COLUMNS = ("mean", "q2.5", "q97.5", "p_positive", "p_negative")


def restore_fit(run: Run, warn: Callable[[str], None]) -> Fit:
    """Return the fit in ``run.folder``. `warn` receives each part that had to be left out."""
    assert run.folder
    alternatives = {}
    for name in STRUCTURES:
        if (directory := run.folder / "models" / name).is_dir():
            try:
                alternatives[name] = _attach_model(read_run(directory, warn))
            except InputError as error:
                warn(f"The model {name} is left out: {error}")
    fit = replace(_attach_model(run), alternatives=alternatives)
    for name, read_table in {
        "sensitivity": _read_sensitivity_table,
        "loo": _read_loo_table,
    }.items():
        if (path := run.folder / f"{name}.csv").exists():
            try:
                vars(fit)[name] = read_table(path)  # Fills the cached property.
            except (KeyError, TypeError, ValueError) as error:
                warn(f"{path} is damaged ({error}), and is left out.")
    return fit


def find_table(fit: Fit, name: Literal["sensitivity", "loo"]) -> pd.DataFrame | None:
    """Return that attribute of `fit` if it was read or computed already, so as not to sample."""
    return vars(fit).get(name)


def _attach_model(run: Run) -> Fit:
    assert run.folder
    model = read_stored_model(run.folder)
    model = replace(model, study=replace(model.study, notes=_restore_notes(run)))
    try:
        nodes = rebuild_nodes(model, run.draws)
    except InputError as error:
        raise InputError(f"{run.folder}: {error}") from None
    return Fit(**get_run_fields(run), model=model, nodes=nodes)


def _restore_notes(run: Run) -> tuple[Note, ...]:
    texts, names = (run.record.get(key) for key in ("read", "read_kinds"))
    texts = list(map(str, texts)) if isinstance(texts, list) else []
    if isinstance(names, list) and len(names) == len(texts):
        kind_by_name = {name: kind for kind, name in NOTE_KIND_NAMES.items()}
        kinds = [kind_by_name.get(str(name)) for name in names]
    else:
        prefixes = _LEGACY_NOTE_PREFIXES.items()
        kinds = [next((k for p, k in prefixes if text.startswith(p)), None) for text in texts]
    return tuple(Note(t, kind or NoteKind.GENERAL) for t, kind in zip(texts, kinds, strict=True))


def _read_sensitivity_table(path: Path) -> pd.DataFrame:
    table = read_result_csv(path, _TEXT_COLUMNS)
    # Release 0.1.0 had no effect that could be exactly 0, and no column p_negative.
    table["p_negative"] = table.get("p_negative", 1 - table["p_positive"])
    table = table.astype(dict.fromkeys(_NUMBER_COLUMNS, float))
    table["note"] = table["note"].astype(object).fillna("").astype(str)
    stems = table["parameter"].astype(object).fillna("").str.partition(":")[0]
    is_valid = table[["variant", "kind", "converged"]].notna().all(axis=1) & stems.isin(
        EFFECT_STEMS
    )
    if not (is_valid & np.isfinite(table[list(_NUMBER_COLUMNS)]).all(axis=1))[
        table["mean"].notna()
    ].all():
        raise ValueError("a row lacks a value, or names no effect")
    return table


def _read_loo_table(path: Path) -> pd.DataFrame:
    table = read_result_csv(path, ("model",))[list(LOO_COLUMN_TYPES)]
    if table.empty or table.isna().any(axis=None) or table["converged"].dtype != bool:
        raise ValueError("a row lacks a value")
    return table.astype(LOO_COLUMN_TYPES)
