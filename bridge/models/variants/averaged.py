"""The terms and priors of the averaged models. `model_space` has their discrete choices."""

import math
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.data.study import Study
from bridge.models.design_matrix import DesignMatrix, find_phase_starts
from bridge.models.model_space import OPTIONAL_STEMS
from bridge.models.prior import Prior
from bridge.models.variants.default import ArraysByKey, ModelVariant
from bridge.parameter_keys import ParameterKey

if TYPE_CHECKING:
    from bridge.models.spec import ModelSpec

MAX_PHASE_OFFSETS = 12
"""With more repeated phases than this, all phases of a condition share one level."""
# A phase of identical outcomes would otherwise take its SD to 0.
_SIGMA_RATIO_PRIOR = Prior("lognormal", (0.0, 1.0), math.exp(-3), math.exp(3))
# In SDs of the outcome within cases, and for a trend per half of the series.
_PRIOR_SDS = {"level_change": 3.0, "covariate": 3.0} | dict.fromkeys(OPTIONAL_STEMS, 1.5)


class AveragedVariant(ModelVariant):
    def build_columns(
        self, study: Study, spec: ModelSpec, phase_time: FloatArray, has_slope: BoolArray
    ) -> ArraysByKey:
        """Add an offset in level for each repetition of a condition.

        A baseline's offset lasts until the next baseline, so that a treatment is compared with the
        latest one.
        """
        columns = super().build_columns(study, spec, phase_time, has_slope)
        if study.design in ("alternating-treatments", "changing-criterion"):
            return columns
        offsets: ArraysByKey = {}
        counts: Counter[tuple[int, int]] = Counter()
        starts = find_phase_starts(study).tolist()
        for start, stop in zip(starts, [*starts[1:], len(study.case)], strict=True):
            case, condition = study.case[start], study.condition[start]
            counts[case, condition] += 1
            for active in {0, condition}:
                if (count := counts[case, active]) > 1:
                    key = ParameterKey("phase_offset", f"{study.conditions[active]} {count}")
                    offsets.setdefault(key, np.zeros(len(study.case)))[start:stop] = 1
            if len(offsets) > MAX_PHASE_OFFSETS:
                return columns
        return columns | offsets

    def build_priors(
        self,
        spec: ModelSpec,
        study: Study,
        design: DesignMatrix,
        rows: IntArray,
        centre: float,
        scale: float,
    ) -> dict[str, Prior]:
        """Narrow the priors of the changes, on which the weights of the models depend."""
        priors = super().build_priors(spec, study, design, rows, centre, scale)
        family, case, y = spec.outcome_family, study.case[rows], study.outcome[rows]
        starts = np.flatnonzero(np.diff(case, prepend=-1))
        counts = np.diff(starts, append=len(rows))
        residuals = y - np.repeat(np.add.reduceat(y, starts) / counts, counts)
        if not family.has_latent_errors:
            scale = math.sqrt(residuals @ residuals / max(len(y) - len(starts), 1)) or 1.0
        sessions = study.session[rows]
        half_length = (
            np.mean(sessions[starts + counts - 1] - sessions[starts]) + study.spacing
        ) / 2
        for key in design.term_keys[1:]:
            unit = scale / design.get_term_span(key, float(half_length))
            sd = min(_PRIOR_SDS[key.stem], family.coefficient_prior_sd) * unit
            priors[key.name] = Prior("normal", (0.0, sd))
            if spec.structure.pooling != "separate":
                priors[key.between_case_sd.name] = Prior("student_t", (4.0, 0.0, unit), lower=0.0)
        # With less weight on a high rho, a restarting series is too often taken for an effect.
        rho_prior = Prior("beta", (4.0, 2.0), -1.0, 1.0)
        return priors | {"rho": rho_prior, "sigma_ratio": _SIGMA_RATIO_PRIOR}
