"""A model as a value, which both engines consume.

For case j, ``y = X beta[j] + e``. The errors e are AR(1) with innovation SD sigma[j] and
autocorrelation rho[j], which is 0 in ``io`` and ``si``. A series of errors starts wherever the lag
is 0: from the stationary distribution by default, from N(0, sigma^2) in both papers.

An engine returns these nodes, in the outcome's own unit (J cases, K terms):

=======================  =========================================================================
separate                 beta (J, K), sigma (J), rho (J)
homogeneous              beta (J, K), theta (K), tau (K), sigma, rho
heterogeneous            beta, theta, tau, sigma (J), rho (J), and ``hyperparameter_names``
=======================  =========================================================================

In the two-level models ``beta[j, k] ~ N(theta[k], tau[k]^2)``, independently; theta[k] has the
prior named after term k and tau[k] the one named ``sd_`` + term. By default ``heterogeneous`` has
``log sigma[j] ~ N(log sigma_typical, sd_log_sigma^2)`` and
``atanh rho[j] ~ N(atanh rho_typical, sd_z_rho^2)``, where the two typical values take the priors
named sigma and rho. The published hierarchies are in ``jags_models/``.

For counts, y is the link of the mean. The negative binomial adds the node ``dispersion``, shared
by the cases of a two-level model: the variance is ``mean + (dispersion * mean)^2``.

The averaged models add four nodes, shared by the cases of a two-level model and otherwise with a
first dimension J. ``onset_index`` picks X from ``space.values`` and ``term_set_index`` a row of
``space.term_sets``, both from 1; beta, theta and tau are exactly 0 for an excluded term. The error
of a row in treatment c is ``sigma_ratio[c - 1]`` times the AR(1) series above. If ``restart`` is 1,
a new series starts at each ``space.is_phase_start``.

Moderators add ``gamma``. Clusters add ``cluster_deviation`` (clusters, K), ``cluster_tau`` (K) and
``new_cluster_deviation`` (K), a draw for one more cluster. `hierarchy` has the formulas.
"""

from dataclasses import dataclass, replace

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.study import Study
from bridge.errors import InputError
from bridge.models.design_matrix import DesignMatrix, build_design_matrix
from bridge.models.hierarchy import Hierarchy, build_hierarchy
from bridge.models.model_space import ModelSpace, build_model_space
from bridge.models.prior import Priors, parse_prior
from bridge.models.spec import ModelSpec

DISCRETE_NODES = ("onset_index", "term_set_index", "restart")


@dataclass(frozen=True, eq=False)
class Model:
    """A model with its data.

    ``centre``, ``scale`` and ``priors`` have one entry per case where cases are fitted
    separately, and one in all for a two-level model. The first two are the outcome's mean and SD,
    or for counts the mean on the link scale and 1.
    """

    spec: ModelSpec
    study: Study
    design_matrix: DesignMatrix
    centre: FloatArray
    scale: FloatArray
    priors: tuple[Priors, ...]
    space: ModelSpace | None = None
    hierarchy: Hierarchy | None = None

    @property
    def is_directed(self) -> bool:
        """Whether a positive effect is an improvement, and not an increase."""
        return self.study.case_direction is not None

    @property
    def hyperparameter_names(self) -> tuple[str, ...]:
        """The scalar nodes that describe how errors vary between cases."""
        if self.spec.structure.pooling != "heterogeneous":
            return ()
        return self.spec.variant.error_hyperparameters

    @property
    def node_shapes(self) -> dict[str, tuple[int, ...]]:
        """The nodes that an engine returns, with their dimensions."""
        structure = self.spec.structure
        case_count, term_count = len(self.study.cases), len(self.design_matrix.term_keys)
        error_shape = () if structure.pooling == "homogeneous" else (case_count,)
        shapes: dict[str, tuple[int, ...]] = {
            "beta": (case_count, term_count),
            "sigma": error_shape,
        }
        if structure.is_autocorrelated:
            shapes["rho"] = error_shape
        if structure.pooling != "separate":
            shapes |= {"theta": (term_count,), "tau": (term_count,)}
        if self.spec.outcome_family.dispersion_prior:
            shapes["dispersion"] = (case_count,) if structure.pooling == "separate" else ()
        if self.space:
            shape = (case_count,) if structure.pooling == "separate" else ()
            shapes["sigma_ratio"] = (*shape, len(self.study.conditions) - 1)
            shapes |= dict.fromkeys(DISCRETE_NODES, shape)
        if self.hierarchy and self.hierarchy.slope_keys:
            shapes["gamma"] = (len(self.hierarchy.slope_keys),)
        if self.hierarchy and self.hierarchy.clusters:
            shapes["cluster_deviation"] = (len(self.hierarchy.clusters), term_count)
            shapes |= dict.fromkeys(("cluster_tau", "new_cluster_deviation"), (term_count,))
        return shapes | dict.fromkeys(self.hyperparameter_names, ())

    def with_outcome(self, outcome: FloatArray) -> Model:
        """Return the model for another `outcome` with the same missing rows, reusing the design."""
        study = replace(self.study, outcome=outcome)
        return _assemble_model(self.spec, study, self.design_matrix, self.space, self.hierarchy)


def build_model(study: Study, spec: ModelSpec) -> Model:
    """Apply `spec` to `study`. `build_checked_model` also validates a user's data."""
    return build_model_from_design(study, spec, build_design_matrix(study, spec))


def build_model_from_design(study: Study, spec: ModelSpec, design: DesignMatrix) -> Model:
    space = (
        build_model_space(study, design, spec.follow_up, spec.get_choice_priors())
        if spec.structure.is_averaged
        else None
    )
    return _assemble_model(spec, study, design, space, build_hierarchy(study, spec, design))


def _assemble_model(
    spec: ModelSpec,
    study: Study,
    design: DesignMatrix,
    space: ModelSpace | None,
    hierarchy: Hierarchy | None,
) -> Model:
    groups = [design.observed_rows]
    if spec.structure.pooling == "separate" and len(study.cases) > 1:
        groups = list(design.split_rows_by_case(study).values())
    family, size = spec.outcome_family, study.size_or_ones
    scales = [family.compute_centre_and_scale(study.outcome[rows], size[rows]) for rows in groups]
    priors = []
    for rows, (mean, unit) in zip(groups, scales, strict=True):
        defaults = spec.variant.build_priors(spec, study, design, rows, mean, unit)
        defaults |= hierarchy.build_priors(design, defaults) if hierarchy else {}
        priors.append(_override_priors(spec, defaults))
    centre, scale = np.array(scales).T
    return Model(spec, study, design, centre, scale, tuple(priors), space, hierarchy)


def _override_priors(spec: ModelSpec, defaults: Priors) -> Priors:
    """Return `defaults` with the user's priors and ``spec.prior_width`` applied."""
    priors = dict(defaults)
    for name, text in spec.priors.items():
        if name not in priors:
            raise InputError(
                f"The model {spec.name} has no prior called {name!r}. "
                f"Its priors are {', '.join(priors)}."
            )
        priors[name] = parse_prior(name, text, priors[name].lower, priors[name].upper)
    if spec.prior_width != 1:
        return {name: prior.scale_width(spec.prior_width) for name, prior in priors.items()}
    return priors
