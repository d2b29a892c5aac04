"""The engines by name, and the automatic choice between them."""

import numpy as np

from bridge.engines.interface import Engine
from bridge.engines.jags.engine import JagsEngine
from bridge.engines.jags.model_program import is_collapsed
from bridge.engines.native.engine import NativeEngine
from bridge.errors import InputError
from bridge.models.model import Model

JAGS, NATIVE = JagsEngine(), NativeEngine()
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (JAGS, NATIVE)}
AUTO = "auto"
JAGS_SIZE_LIMITS = {"cases": 8, "observations": 400, "terms": 12}
"""The largest job that `AUTO` gives to JAGS, which takes minutes beyond any of these."""
AVERAGED_TWO_LEVEL_TERM_LIMIT = 5
"""Lower, since the offsets of repeated phases can give that model two modes."""
COLLAPSED_COUNT_LIMITS = {"cases": 4, "observations": 80, "terms": 4}
"""The limits for counts in an averaged model, or with clusters or moderators."""
MAX_SHORT_CASE_LENGTH = 10
"""With tied outcomes, such a case's sigma has a long tail towards 0, where JAGS mixes slowly."""


def get_engine(name: str) -> Engine:
    if name not in ENGINES:
        raise InputError(f"There is no engine {name!r}. Choose from {', '.join(ENGINES)}.")
    return ENGINES[name]


def choose_engine(name: str, model: Model) -> tuple[Engine, str]:
    """Return the engine `name` or, for `AUTO`, the one that suits `model`, with the reason."""
    if name in ENGINES:
        return ENGINES[name], "as requested"
    if name != AUTO:
        raise InputError(f"There is no engine {name!r}. Choose from {AUTO}, {', '.join(ENGINES)}.")
    if model.spec.as_published:
        return JAGS, "the default for a published model"
    sizes = {
        "cases": len(model.study.cases),
        "observations": len(model.design_matrix.observed_rows),
        "terms": len(model.design_matrix.term_keys),
    }
    limits = JAGS_SIZE_LIMITS
    if model.space and model.spec.structure.pooling != "separate":
        limits = limits | {"terms": AVERAGED_TWO_LEVEL_TERM_LIMIT}
    if is_collapsed(model) and model.spec.outcome_family.has_latent_errors:
        is_separate = model.spec.structure.pooling == "separate"
        limits = COLLAPSED_COUNT_LIMITS | ({"terms": limits["terms"]} if is_separate else {})
    for unit, limit in limits.items():
        if sizes[unit] > limit:
            return NATIVE, f"the default above {limit} {unit}"
    if model.space and model.hyperparameter_names and _has_short_tied_case(model):
        return NATIVE, "the default where a short case is constant in a phase"
    return JAGS, "the default at this size"


def _has_short_tied_case(model: Model) -> bool:
    study, rows = model.study, model.design_matrix.observed_rows
    is_short = np.bincount(study.case[rows])[study.case[rows]] <= MAX_SHORT_CASE_LENGTH
    phases = np.split(rows[is_short], np.flatnonzero(np.diff(study.phase[rows[is_short]])) + 1)
    has_ties = any(len(each) >= 3 and np.ptp(study.outcome[each]) == 0 for each in phases)
    return has_ties and not model.spec.outcome_family.has_latent_errors
