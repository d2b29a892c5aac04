"""Store a fit's study and model in its run directory, and rebuild them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bridge.data.study import Study, compute_spacing
from bridge.errors import InputError
from bridge.io.csv import read_result_csv, write_csv
from bridge.io.text import read_text
from bridge.models.model import Model, build_model
from bridge.models.model_space import UNRECORDED_CHOICE_PRIORS, ChoicePriors
from bridge.models.spec import ModelSpec

# The keys of "model" in run.json. They are a stored format, independent of any field name.
_MODEL_KEYS = frozenset(
    ["name", "as_published", "family", "priors", "prior_width", "time_origin", "priors_used"]
    + ["cases", "conditions", "design", "source", "outcome_label", "session_label", "spacing"]
    + ["follow_up", "no_trend", "is_standardised", "columns", "choice_priors"]
)


def serialize_model(model: Model) -> dict[str, Any]:
    """Return the entry "model" of run.json, with every prior in case defaults change."""
    spec, study = model.spec, model.study
    return {
        "name": spec.name,
        "as_published": spec.as_published,
        "family": spec.family,
        "priors": dict(spec.priors),
        "prior_width": spec.prior_width,
        "time_origin": spec.time_origin,
        "follow_up": spec.follow_up,
        "no_trend": spec.no_trend,
        "is_standardised": spec.is_standardised,
        "choice_priors": list(model.space.choice_priors) if model.space else [],
        "columns": study.serialize_columns(),
        "cases": list(study.cases),
        "conditions": list(study.conditions),
        "design": study.design,
        "source": Path(study.source).name,
        "outcome_label": study.outcome_label,
        "session_label": study.session_label,
        "spacing": study.spacing,
        "priors_used": [{name: str(p) for name, p in each.items()} for each in model.priors],
    }


def write_study(model: Model, directory: Path) -> None:
    write_csv(model.study.table, directory / "study.csv")


def read_stored_model(directory: str | Path) -> Model:
    """Return the model, with its data, that ``fit`` stored in `directory`."""
    directory = Path(directory).expanduser()
    if not (directory / "study.csv").is_file():
        raise InputError(f"{directory} holds no fitted study. Give a directory that fit wrote.")
    try:
        record = json.loads(read_text(directory / "run.json"))["model"]
        table = read_result_csv(directory / "study.csv", text_columns=("case", "phase"))
        unknown_keys = sorted(record.keys() - _MODEL_KEYS)
        study = Study(
            cases=tuple(record["cases"]),
            conditions=tuple(record["conditions"]),
            case=_encode_labels(table["case"], record["cases"]),
            session=table["session"].to_numpy(float),
            condition=_encode_labels(table["phase"], record["conditions"]),
            outcome=table["outcome"].to_numpy(float),
            size=table["size"].to_numpy(float) if "size" in table else None,
            criterion=table["criterion"].to_numpy(float) if "criterion" in table else None,
            design=record["design"],
            source=record["source"],
            outcome_label=record["outcome_label"],
            session_label=record["session_label"],
        )
        # Release 0.1.0 stored no spacing, and computed it from all rows, observed or not.
        spacing = float(record.get("spacing") or compute_spacing(study.case, study.session))
        study = replace(study, fixed_spacing=spacing).restore_columns(record.get("columns", {}))
        spec = ModelSpec(
            name=record["name"],
            as_published=record["as_published"],
            family=record["family"],
            priors=record["priors"],
            prior_width=record["prior_width"],
            time_origin=record["time_origin"],
            # Before this key existed, between_case_smd was taken at the first treatment session.
            follow_up=record.get("follow_up", 1),
            no_trend=record.get("no_trend", False),
            is_standardised=record.get("is_standardised", False),
        )
        choice_priors = ChoicePriors(*record.get("choice_priors") or UNRECORDED_CHOICE_PRIORS)
        if spec.structure.is_averaged and choice_priors != spec.get_choice_priors():
            spec = replace(spec, choice_priors=choice_priors)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{directory}: study.csv or run.json was changed after the fit ({error}). Fit it again."
        ) from None
    if unknown_keys:
        raise InputError(
            f"{directory / 'run.json'}: model has the unknown key {unknown_keys[0]!r}. Upgrade "
            "scedbridge if a later release wrote it; otherwise fit it again."
        )
    return build_model(study, spec)


def _encode_labels(labels: pd.Series, categories: list[str]) -> np.ndarray:
    indices = {label: index for index, label in enumerate(categories)}
    return np.array([indices[label] for label in labels], dtype=np.int64)
