"""A model's REML fit in R's nlme, under scedbridge's parameter names."""

import re
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bridge.arrays import BoolArray
from bridge.models.model import Model
from bridge.models.parameters import list_coefficient_keys, list_slope_keys
from bridge.parameter_keys import ParameterKey
from bridge.r.session import RSession, open_r_session

_COLUMNS = ("reml", "reml_se", "reml_lower", "reml_upper")


@dataclass(frozen=True, eq=False)
class RemlResult:
    """Estimates, with the coefficients' SEs and 95% intervals, and a message per failed fit."""

    table: pd.DataFrame
    failures: tuple[str, ...]


def fit_reml(model: Model) -> RemlResult:
    """Fit one ``gls`` per case of a single-case model, or one ``lme`` for two or three levels.

    For an averaged model this has every term, an immediate onset and one SD in all conditions.
    """
    cases, design = model.study.cases, model.design_matrix
    case = model.study.case[design.observed_rows]
    subsets = [("", np.full(len(case), True), design.is_estimable.any(axis=0))]
    if model.spec.structure.pooling == "separate" and len(cases) > 1:
        subsets = [(label, case == j, design.is_estimable[j]) for j, label in enumerate(cases)]
    rows, failures = {}, []
    with open_r_session() as session:
        for label, row_mask, term_mask in subsets:
            result = _fit_subset(session, model, row_mask, term_mask)
            if "error" in result:
                failures.append(_describe_failure(label, result["error"][0]))
                continue
            for key, values in _label_estimates(model, term_mask, result).items():
                name = (key.with_case(label) if label else key).name
                rows[name] = dict(zip(_COLUMNS, values, strict=False))
    return RemlResult(pd.DataFrame(list(rows.values()), list(rows), _COLUMNS), tuple(failures))


def _fit_subset(session: RSession, model: Model, row_mask: BoolArray, term_mask: BoolArray) -> Any:
    design, structure = model.design_matrix, model.spec.structure
    rows, lag = design.observed_rows[row_mask], design.lag[row_mask]
    series, elapsed = np.cumsum(lag == 0), np.cumsum(lag)
    step = elapsed - elapsed[lag == 0][series - 1] + 1
    case, values = model.study.case[rows], design.values[rows]
    columns, cluster = values[:, term_mask], np.zeros_like(case)
    if hierarchy := model.hierarchy:
        products = values[:, hierarchy.slope_terms] * hierarchy.slope_values[case]
        columns = np.c_[columns, products[:, term_mask[hierarchy.slope_terms]]]
        cluster = hierarchy.case_cluster[case]
    data = model.study.outcome[rows], columns.T, int(term_mask.sum()), cluster, case, series, step
    return session.call("fit_reml", *data, structure.pooling, structure.is_autocorrelated)


def _label_estimates(model: Model, term_mask: BoolArray, result: dict) -> dict[ParameterKey, list]:
    terms = list(compress(model.design_matrix.term_keys, term_mask))
    keys = list(compress(list_coefficient_keys(model), term_mask))
    if model.hierarchy:
        keys += compress(list_slope_keys(model), term_mask[model.hierarchy.slope_terms])
    estimates = dict(zip(keys, result["coefficients"].T.tolist(), strict=True))
    estimates[ParameterKey("sigma")] = [result["sigma"].mean()]
    if model.spec.structure.is_autocorrelated:
        estimates[ParameterKey("rho")] = [result["rho"][0]]
    if (sds := result["between_sd"]) is not None:
        estimates |= {term.between_case_sd: [sd] for term, sd in zip(terms, sds, strict=True)}
    if (sds := result["cluster_sd"]) is not None:
        estimates |= {term.between_cluster_sd: [sd] for term, sd in zip(terms, sds, strict=True)}
    if model.spec.structure.pooling == "heterogeneous":
        for label, sigma in zip(model.study.cases, result["sigma"], strict=True):
            estimates[ParameterKey("sigma", case=label)] = [sigma]
    return estimates


def _describe_failure(case: str, message: str) -> str:
    is_unconverged = re.search("converge|iteration|limit", message)
    outcome = "did not converge" if is_unconverged else "could not be fitted"
    return f"REML {outcome}{f' for {case}' if case else ''} (nlme: {' '.join(message.split())})."
