"""Compare the compiler's posteriors with JAGS', on small random models.

    python validation/compiler_against_jags.py [--first SEED] [--count N]

A seed gives a random graph of distributions and expressions. JAGS draws every node from it once,
and some of those values become the data. The engines are then compared on the posterior probability
that each unknown, and the deviance, is below each of its pooled quartiles.
"""

import argparse
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.bugs.job import prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.diagnostics import compute_ess_bulk, compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.program import Program
from bridge.engines.native.compiler.chains import CompiledChains
from bridge.errors import EngineError
from bridge.posterior.draws import flatten_nodes

MAX_SCORE = 5.0
"""In Monte Carlo standard errors. For normal errors, chance exceeds it once in 1.7 million."""
MIN_ESS = 100
_CHAIN_COUNT, _PLATE_SIZE = 2, 3
_CONSTANTS = {"R": np.array([[2.0, 0.5], [0.5, 1.0]]), "cuts": np.array([-0.3, 0.6])}

# In a template, {kind} is a random expression of that kind.
_EXPRESSIONS = {
    "real": [
        *["{real} + {real}", "{real} - {unit}", "0.7 * {real}", "{real} * {binary}"],
        *["{real} * {unit}", "log({positive})", "logit({unit})", "sqrt({count}) - 1"],
        *["max({real}, {real})", "ifelse({real} > 0, {real}, {unit})", "sin({real})"],
    ],
    "positive": [
        *["exp({real} / 3)", "{positive} + {positive}", "2 * {positive}", "{unit} + 0.3"],
        *["1 / sqrt({positive})", "pow({positive}, 0.7)", "1 + abs({real})", "{count} + 0.5"],
        *["{positive} / (1 + {unit})", "{category}"],
    ],
    "unit": [
        *["ilogit({real} / 2)", "phi({real} / 4)", "1 - {unit}", "{unit} * {unit}"],
        "0.2 + 0.5 * {binary}",
        *["icloglog(min({real} / 2, 1))", "1 / (1 + {positive})"],
    ],
    "count": ["{count} + {binary}", "{category}"],
    "binary": ["step({real})", "1 - {binary}", "equals({category}, 2)"],
    "category": ["{binary} + 1"],
    "weights": ["c({positive}, {positive}, 1)"],
    "vector": ["c({real}, {real})"],
    "matrix": ["{positive} * R"],
}
_LEAVES = {
    "real": ["0", "0.5", "-1"],
    "positive": ["1", "2", "0.8"],
    "unit": ["0.3", "0.6"],
    "count": ["2", "5"],
    "binary": ["1"],
    "category": ["2"],
    "weights": ["c(1, 2, 3)"],
    "vector": ["c(0, 1)"],
    "matrix": ["R"],
}
_DISTRIBUTIONS = {
    "real": [
        *["dnorm({real}, {positive})"] * 4,
        *["dt({real}, {positive}, 4 + {positive})", "dlogis({real}, 1 + {positive})"],
        *["ddexp({real}, 1 + {positive})", "dunif(-{positive}, {positive})"],
        *["dnorm({real}, {positive}) T(-1, 2)", "dlogis({real}, 2) T(, {positive})"],
    ],
    "positive": [
        *["dgamma(2 + {positive}, 2 * {positive})"] * 3,
        *["dlnorm({unit}, 3 + {positive})", "dweib(2 + {unit}, {positive})", "dunif(0.3, 3)"],
        *["dexp({positive}) T(0.3, )", "dnorm({real}, {positive}) T(0.2, )", "dpar(4, {positive})"],
        *["dgamma(3, {positive}) T(0.2, 4)", "dchisqr(3 + {unit})"],
    ],
    "unit": ["dbeta(1 + {positive}, 1 + {positive})", "dbeta(2, 3)", "dunif(0.1, 0.9)"],
    "count": [
        *["dpois({positive})", "dbin({unit}, 6)", "dbin({unit}, {count})"],
        *["dnegbin(0.5 + {unit} / 3, {positive})", "dpois({positive}) T(1, 6)"],
    ],
    "binary": ["dbern({unit})"],
    "category": ["dcat({weights})"],
    "weights": ["ddirch({weights} + 1)"],
    "vector": ["dmnorm({vector}, {matrix})", "dmt({vector}, R, 5)"],
    "matrix": ["dwish(R, 5)"],
    "counts": ["dmulti({weights}, 6)"],
}
_DIMENSIONS = {"weights": ["1:3"], "counts": ["1:3"], "vector": ["1:2"], "matrix": ["1:2", "1:2"]}
_KIND_WEIGHTS = {"real": 6, "positive": 4, "unit": 2, "count": 3, "binary": 2, "category": 2}


class _ModelWriter:
    """Writes statements one by one. Formatting a template with it fills in random expressions."""

    def __init__(self, seed: int) -> None:
        self.rng, self.lines = random.Random(seed), list[str]()
        self.nodes: dict[str, list[tuple[str, bool]]] = defaultdict(list)
        self.depth, self.is_in_loop = 0, False

    def __getitem__(self, kind: str) -> str:
        rng, self.depth = self.rng, self.depth + 1
        if self.depth <= 2 and rng.random() < (0.45 if self.nodes[kind] else 0.7):
            # JAGS' only sampler of a Wishart node needs it to be the whole precision.
            must_be_bare = kind == "matrix" and self.nodes[kind]
            text = "R" if must_be_bare else f"({rng.choice(_EXPRESSIONS[kind]).format_map(self)})"
        elif self.nodes[kind] and rng.random() < 0.9:
            name, is_plate = rng.choice(self.nodes[kind])
            index = "i" if self.is_in_loop and rng.random() < 0.6 else self["category"]
            text = _format_node(name, kind, index if is_plate else None)
        elif kind == "real" and self.nodes["vector"]:
            name, is_plate = rng.choice(self.nodes["vector"])
            text = f"{name}[{'1, ' * is_plate}{rng.choice('12')}]"
        else:
            text = rng.choice(_LEAVES[kind])
        self.depth -= 1
        return text

    def add_node(self, name: str, is_parent: bool) -> str:
        kinds = (
            _KIND_WEIGHTS
            | {"vector": 2}
            | ({"weights": 1, "matrix": 1} if is_parent else {"counts": 1})
        )
        (kind,) = self.rng.choices(list(kinds), list(kinds.values()))
        self.is_in_loop = self.rng.random() < (0.4 if is_parent else 0.9)
        target = _format_node(name, kind, "i" if self.is_in_loop else None)
        line = f"{target} ~ {self.rng.choice(_DISTRIBUTIONS[kind]).format_map(self)}"
        if kind == "real" and not is_parent and self.rng.random() < 0.25:
            line = f"censored.{line} {target} ~ dinterval(censored.{target}, cuts)"
        self.lines.append(f"for (i in 1:{_PLATE_SIZE}) {{ {line} }}" if self.is_in_loop else line)
        self.nodes[kind].append((name, self.is_in_loop))
        return kind


def _format_node(name: str, kind: str, index: str | None) -> str:
    subscripts = [index] * (index is not None) + _DIMENSIONS.get(kind, [])
    return f"{name}[{', '.join(map(str, subscripts))}]" if subscripts else name


@dataclass(frozen=True)
class RandomModel:
    """A model, its data, and the values of its unknowns that gave the data."""

    code: str
    data: dict[str, FloatArray]
    true_values: dict[str, FloatArray]


def _sample_jags(program: Program, seed: int, count: int, thin: int = 1) -> DrawsByNode:
    config = SamplerConfig(seed, len(program.inits), adapt=200, burn_in=100, thin=thin)
    with start_chains_in_process(program, config) as chains:
        return chains.draw_samples(count)


def generate_model(seed: int) -> RandomModel:
    writer = _ModelWriter(seed)
    for index in range(writer.rng.randint(2, 5)):
        writer.add_node(f"x{index}", is_parent=True)
    observed_kinds = {f"y{k}": writer.add_node(f"y{k}", is_parent=False) for k in range(3)}
    code = "model {\n" + "\n".join(writer.lines) + "\n}"
    model = read_model(code).model
    data = {name: value for name, value in _CONSTANTS.items() if name in model.names}
    draws = _sample_jags(Program(code, data, ({},), tuple(sorted(model.stochastic_names))), seed, 1)
    values = {name: array[..., 0, 0] for name, array in draws.items()}
    for name, kind in observed_kinds.items():
        data[name] = values[name].copy()
        is_missing = np.zeros(data[name].shape, bool)
        may_have_gap = kind not in _DIMENSIONS and f"censored.{name}" not in values
        is_missing[0] = may_have_gap and data[name].size > 1 and writer.rng.random() < 0.3
        data[name][is_missing], values[name][~is_missing] = np.nan, np.nan
    return RandomModel(code, data, {n: v for n, v in values.items() if not np.isnan(v).all()})


def sample_engines(model: RandomModel, seed: int, count: int) -> tuple[DrawsByNode, DrawsByNode]:
    """Return the draws of the compiler and of JAGS, which both start at the true values."""
    file, starts = read_model(model.code), (model.true_values,) * _CHAIN_COUNT
    job = prepare_job(file, load_inputs(file, model.data), list(model.true_values), "jags")
    config = SamplerConfig(seed, _CHAIN_COUNT, burn_in=100)
    chains = CompiledChains(job.native_graph, [[s] for s in starts], job.monitor_names, config)
    program = Program(**job.build_program_arguments(starts))
    return chains.draw_samples(count), _sample_jags(program, seed, count, thin=4)


def compute_scores(first: DrawsByNode, second: DrawsByNode) -> dict[str, float]:
    """Return each element's largest difference in MCSEs; NaN if `second` has not mixed."""
    scores, second_elements = {}, flatten_nodes(second)
    for name, draws in flatten_nodes(first).items():
        pair = np.stack([draws, second_elements[name]]).round(9)
        quartiles = np.quantile(pair, [0.25, 0.5, 0.75], method="lower")
        # Below the quartile and at it are counted apart, as a node may have one dominant value.
        indicators = np.stack([np.sign(pair - quartile) for quartile in quartiles], axis=1)
        errors = np.nan_to_num(compute_mcse_mean(indicators.reshape(-1, *draws.shape)))
        standard_errors = np.hypot(*errors.reshape(2, -1)) + 2 / draws.size
        differences = np.subtract(*indicators.mean(axis=(2, 3)))
        has_mixed = not compute_ess_bulk(pair[1]) < MIN_ESS
        scores[name] = float(abs(differences / standard_errors).max()) if has_mixed else np.nan
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    options, counts = parser.parse_args(), Counter[str]()
    for seed in range(options.first, options.first + options.count):
        try:
            model = generate_model(seed)
            scores = compute_scores(*sample_engines(model, seed, 1500))
        except EngineError as error:
            if not str(error).startswith("JAGS"):
                raise
            counts["stopped JAGS"] += 1
            continue
        if different := {name: round(x, 1) for name, x in scores.items() if x > MAX_SCORE}:
            print(f"Seed {seed} differs in {different}:\n{model.code}")
        counts["different" if different else "same"] += 1
        counts["had a node that JAGS did not mix"] += bool(np.isnan(list(scores.values())).any())
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    raise SystemExit(int(counts["different"] > 0))


if __name__ == "__main__":
    main()
