"""A generator of studies with a fitted study's sessions, and true values from its posterior."""

from dataclasses import dataclass

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.study import Study
from bridge.models.design_matrix import build_treatment_key
from bridge.models.model import DISCRETE_NODES, Model
from bridge.models.model_space import BASELINE_STEMS
from bridge.models.parameters import list_coefficient_keys, list_slope_keys
from bridge.parameter_keys import format_element
from bridge.posterior.draws import Draws
from bridge.simulation.generators.studies import (
    build_generating_model,
    derive_truths,
    simulate_study,
)

_MAX_DRAWS = 1000
_MAX_STORED_VALUES = 100_000


@dataclass(frozen=True, eq=False)
class PosteriorGenerator:
    """Each data set takes its true values from one posterior draw, the first axis of ``nodes``.

    After a two-level fit the clusters' and cases' coefficients are drawn anew from that draw's
    population.
    """

    model: Model
    nodes: dict[str, FloatArray]

    def __call__(self, rng: np.random.Generator, *, effect: bool) -> tuple[Study, dict[str, float]]:
        """Generate a study. Without `effect`, the (population's) treatment effects are 0."""
        index = rng.integers(len(self.nodes["sigma"]))
        nodes = {name: values[index] for name, values in self.nodes.items()}
        terms = self.model.design_matrix.term_keys
        mask = [effect or key.stem in BASELINE_STEMS for key in terms]
        if "theta" in nodes:
            nodes["theta"] = nodes["theta"] * mask
            means = np.broadcast_to(nodes["theta"], self.model.node_shapes["beta"])
            if hierarchy := self.model.hierarchy:
                if hierarchy.clusters:
                    shape = 1 + len(hierarchy.clusters), len(terms)
                    deviations = rng.normal(0, nodes["cluster_tau"], shape)
                    nodes["new_cluster_deviation"] = deviations[0]
                    nodes["cluster_deviation"] = deviations[1:]
                    means = means + deviations[1:][hierarchy.case_cluster]
                if hierarchy.slope_keys:
                    is_term = hierarchy.slope_terms[:, None] == np.arange(len(terms))
                    means = means + hierarchy.slope_values * nodes["gamma"] @ is_term
            nodes["beta"] = rng.normal(means, nodes["tau"])
        else:
            nodes["beta"] = nodes["beta"] * mask
        return simulate_study(rng, self.model, nodes), derive_truths(self.model, nodes)


def build_posterior_generator(fitted: Model, draws: Draws) -> PosteriorGenerator:
    """Return the generator. A parameter that `fitted` lacks, such as rho, has the true value 0."""
    is_two_level = fitted.spec.structure.pooling != "separate"
    study, family = fitted.study, fitted.spec.family
    model = fitted if fitted.space else build_generating_model(study, family, is_two_level)
    cases, terms = study.cases, [key.name for key in list_coefficient_keys(model)]
    total = draws.chain_count * draws.draw_count
    count = min(total, _MAX_DRAWS, max(200, _MAX_STORED_VALUES // (len(cases) * len(terms))))
    indexes = np.arange(count) * total // count

    def get_draws(*names: str) -> FloatArray:
        present = [name for name in names if name in draws]
        return draws[present[0]].ravel()[indexes] if present else np.zeros(count)

    def stack_cases(name: str) -> FloatArray:
        return np.stack([get_draws(format_element(name, [c]), name) for c in cases], axis=1)

    # A draw stored in single precision can round to 1, where there is no stationary series.
    nodes = {"sigma": stack_cases("sigma"), "rho": np.clip(stack_cases("rho"), -1 + 1e-9, 1 - 1e-9)}
    if is_two_level:
        nodes["theta"] = np.stack([get_draws(term) for term in terms], axis=1)
        sd_names = model.design_matrix.between_case_sd_names
        nodes["tau"] = np.stack([get_draws(name) for name in sd_names], axis=1)
        cluster_sd_keys = [key.between_cluster_sd for key in model.design_matrix.term_keys]
        for node, keys in {"cluster_tau": cluster_sd_keys, "gamma": list_slope_keys(model)}.items():
            if node in model.node_shapes:
                nodes[node] = np.stack([get_draws(key.name) for key in keys], axis=1)
    else:
        nodes["beta"] = np.stack([stack_cases(term) for term in terms], axis=2)
    get_node = get_draws if is_two_level else stack_cases
    nodes |= {n: get_node(n) for n in ("dispersion", *DISCRETE_NODES) if n in model.node_shapes}
    if model.space:
        treatments = range(1, len(study.conditions))
        keys = [build_treatment_key("sigma_ratio", study, index) for index in treatments]
        nodes["sigma_ratio"] = np.stack([get_node(key.name) for key in keys], axis=-1)
    return PosteriorGenerator(model, nodes)
