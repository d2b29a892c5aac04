"""The clusters and moderators of a two-level model.

For case j in cluster g and term k, independently::

    beta[j, k] ~ N(theta[k] + moderators[j] @ gamma[:, k] + cluster_deviation[g, k], tau[k]^2)
    cluster_deviation[g, k] ~ N(0, cluster_tau[k]^2)
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.data.study import Study
from bridge.models.design_matrix import DesignMatrix, list_predictor_names
from bridge.models.prior import Prior, Priors
from bridge.models.spec import ModelSpec
from bridge.parameter_keys import ParameterKey

MODERATED_STEMS = ("intercept", "trend", "level_change", "trend_change")
# There are often few clusters, and too narrow a prior on their SD shortens the overall interval.
_CLUSTER_PRIOR_WIDTH = 2.0


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """What determines the mean of each case's coefficients, apart from theta.

    Attributes
    ----------
    clusters, case_cluster
        The labels, which are empty without clusters, and each case's index into them.
    moderators
        (cases, moderators), centred on the mean over cases. A category is a 0/1 column.
    moderated_terms
        The indices of the terms that each moderator has a slope on.
    slope_keys
        The keys of gamma's elements: each of `moderated_terms` for the first moderator, and so on.
    """

    clusters: tuple[str, ...]
    case_cluster: IntArray
    moderator_names: tuple[str, ...]
    moderator_descriptions: tuple[str, ...]
    moderators: FloatArray
    moderated_terms: IntArray
    slope_keys: tuple[ParameterKey, ...]

    @cached_property
    def slope_terms(self) -> IntArray:
        """The index of the term of each element of gamma."""
        return np.tile(self.moderated_terms, len(self.moderator_names))

    @cached_property
    def slope_values(self) -> FloatArray:
        """The moderator that multiplies each element of gamma, shape (cases, slopes)."""
        return np.repeat(self.moderators, len(self.moderated_terms), axis=1)

    def build_priors(self, design: DesignMatrix, priors: Priors) -> dict[str, Prior]:
        """Return the priors of gamma and cluster_tau, from the default `priors` of the terms.

        A slope over two SDs of its moderator has the prior SD of its term (Gelman, 2008).
        """
        added = {}
        spreads = 2 * self.slope_values.std(axis=0)
        for key, term, spread in zip(self.slope_keys, self.slope_terms, spreads, strict=True):
            sd = priors[design.term_names[term]].parameters[-1]
            added[key.name] = Prior("normal", (0.0, sd / float(spread)))
        for key in design.term_keys if self.clusters else ():
            prior = priors[key.between_case_sd.name]
            added[key.between_cluster_sd.name] = prior.scale_width(_CLUSTER_PRIOR_WIDTH)
        return added

    def format_formulas(self) -> list[str]:
        """Return the distribution of the cases' coefficients as the report states it."""
        terms = ["coefficient", *["deviation[cluster]"] * bool(self.clusters)]
        terms += [f"coefficient_by:{name} × {name}[case]" for name in self.moderator_names]
        lines = [f"coefficient[case] ~ normal({' + '.join(terms)}, sd_coefficient), independently"]
        if self.clusters:
            lines.append("deviation[cluster] ~ normal(0, sd_cluster_coefficient), independently")
        if self.moderator_names:
            lines.append(f"each moderator is centred, and acts on {', '.join(MODERATED_STEMS)}")
        return lines


def build_hierarchy(study: Study, spec: ModelSpec, design: DesignMatrix) -> Hierarchy | None:
    """Return None unless `spec` has a population of cases, and `study` clusters or moderators."""
    if not (spec.allows_hierarchy and (study.clusters or study.moderators)):
        return None
    names = tuple(name for each in study.moderators for name in list_predictor_names(each))
    descriptions = tuple(
        f"{each.name}: {contrast}" if each.levels else f"{contrast} of {each.name}"
        for each in study.moderators
        for contrast in each.contrasts
    )
    case_count = len(study.cases)
    values = np.hstack([np.empty((case_count, 0)), *(each.matrix for each in study.moderators)])
    terms = np.flatnonzero([key.stem in MODERATED_STEMS for key in design.term_keys])
    return Hierarchy(
        study.clusters,
        np.zeros(case_count, np.int64) if study.case_cluster is None else study.case_cluster,
        names,
        descriptions,
        values - values.mean(axis=0),
        terms,
        tuple(design.term_keys[term].by_moderator(name) for name in names for term in terms),
    )
