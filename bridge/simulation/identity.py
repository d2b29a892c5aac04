"""Validate a study before it runs, and identify it so that only the same study resumes."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bridge.data.study import Study
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains
from bridge.errors import EngineError
from bridge.models.data_requirements import check_design_requirements
from bridge.models.model import Model
from bridge.models.model_space import UNRECORDED_CHOICE_PRIORS
from bridge.parameter_keys import to_wildcard
from bridge.simulation.definition import ModelEntry, format_suggestion
from bridge.simulation.fingerprint import GeneratorIdentity
from bridge.simulation.generators.registry import GeneratedData, call_generator
from bridge.simulation.job import PreparedFit, SimulationJob
from bridge.simulation.result import Simulation
from bridge.simulation.store import KEY_COLUMNS, PARAMETER_VERSION_KEY
from bridge.simulation.task import DATA_ERROR_PREFIX
from bridge.simulation.user_code import describe_error

_MAX_PROBED_CONDITIONS = 256
# Both are multiples: of the posterior SD, and of the Monte Carlo SE of the difference.
_ROUNDING_TOLERANCE = 1e-6
_MONTE_CARLO_TOLERANCE = 6


def compute_identity(
    job: SimulationJob,
    generator_identity: GeneratorIdentity,
    estimator_identities: Mapping[str, GeneratorIdentity],
) -> dict[str, Any]:
    """Return everything that determines a fit's result. The keys, at every depth, never change.

    Replication 1 of each condition (of at most 256) is generated and bound to each model, which
    detects most errors before any worker starts. The identity includes digests of these data and of
    the applied priors, which can change while the study file does not.
    """
    definition = job.definition
    indexes: Iterable[int] = range(count := len(definition.conditions))
    if count > _MAX_PROBED_CONDITIONS:
        # An irrational stride reaches every level; a regular one could alias with a factor.
        fractions = np.arange(_MAX_PROBED_CONDITIONS) * 0.6180339887498949 % 1
        indexes = np.unique((fractions * count).astype(int)).tolist()
    data_sets = [generate_probe_data(job, index) for index in indexes]
    if _hash_data_sets(job, data_sets[:1]) != _hash_data_sets(job, [generate_probe_data(job, 0)]):
        raise definition.build_error(
            "generator",
            "the same seed gave different data. Draw every random number from the NumPy "
            "Generator that is its first argument",
        )
    model_indexes = [i for i in range(len(definition.models)) if i not in job.estimators]
    fits = {index: _prepare_probes(job, index, data_sets) for index in model_indexes}
    for index, estimator in job.estimators.items():
        with definition.attribute_errors(f"models[{index + 1}]"):
            estimator.prepare_argument(data_sets[0])
    _check_parameters(job, fits)
    identity = {
        "seed": definition.seed,
        "engine": definition.engine,
        "factors": list(map(list, definition.factors.items())),
        "constants": definition.constants,
        "parameters": definition.parameters,
        "sampling": _serialize_sampling(job),
        "models": [
            _serialize_model_entry(model, job.parameter_version) for model in definition.models
        ],
        "generator": generator_identity,
        "generated data": _hash_data_sets(job, data_sets),
        "priors or model files": _hash_values(
            value for first, *_ in fits.values() for value in _iterate_priors(first)
        ),
    }
    if estimator_identities:
        identity["estimators"] = estimator_identities
    if job.parameter_version > 1:
        return identity | {PARAMETER_VERSION_KEY: job.parameter_version}
    if generator_identity.get("builtin") and definition.constants.get("follow_up") == 1:
        # A study file may state what version 1 implied, to mean the same in a new directory.
        identity["constants"] = {k: v for k, v in definition.constants.items() if k != "follow_up"}
    return identity


def find_unreproduced_fits(stored: Simulation, refitted: Simulation) -> pd.DataFrame:
    """Return the keys of the fits in `stored` that `refitted` does not reproduce.

    Data sets are not stored, but equal data give equal fits, and true values must be equal. The
    data of replication 1 have an unchanged digest, so they are the control: where a model's refits
    of them are equal to rounding error, its sampler is unchanged and all its refits must be equal.
    Otherwise the posterior means must agree within Monte Carlo error, plus one posterior SD if
    either fit has not converged.
    """
    fits = stored.fits.merge(refitted.fits, on=KEY_COLUMNS, suffixes=("", "_refit"))
    has_error = [fits[f"message{end}"].str.startswith(DATA_ERROR_PREFIX) for end in ("", "_refit")]
    pairs = stored.estimates.merge(
        refitted.estimates, how="left", on=[*KEY_COLUMNS, "parameter"], suffixes=("", "_refit")
    )
    difference = (pairs["mean"] - pairs["mean_refit"]).abs()
    rounding_error = _ROUNDING_TOLERANCE * pairs["sd"].fillna(0) + 1e-12 * pairs["mean"].abs()
    is_equal = (difference <= rounding_error) | (pairs["mean"] == pairs["mean_refit"])
    is_equal |= pairs["mean"].isna() & pairs["mean_refit"].isna()
    # A native fit that had not converged may since have been restarted, with other draws.
    is_comparable = pairs["converged"] == pairs["converged_refit"]
    controls = is_equal[is_comparable & (pairs["replication"] == 1)]
    is_unchanged = controls.groupby(pairs["model"], observed=True).all()
    must_be_equal = is_comparable & pairs["model"].isin(is_unchanged.index[is_unchanged])
    tolerance = _MONTE_CARLO_TOLERANCE * np.hypot(pairs["mcse"], pairs["mcse_refit"])
    tolerance = tolerance.fillna(0) + pairs["sd"] * ~(is_comparable & pairs["converged"])
    is_reproduced = is_equal | (~must_be_equal & (difference <= tolerance))
    is_reproduced &= np.isclose(pairs["truth"], pairs["truth_refit"], 1e-9, 1e-12, equal_nan=True)
    mismatches = fits[has_error[0] != has_error[1]], pairs[~is_reproduced]
    return pd.concat(table[KEY_COLUMNS] for table in mismatches).drop_duplicates()


def _serialize_sampling(job: SimulationJob) -> dict[str, float]:
    """Return the ``[sampling]`` settings that were given and apply to at least one model."""
    sampling, uses_batches = job.definition.sampling, job.definition.sampler.fits_in_batches
    settings: dict[str, float | None] = {}
    if job.user_models or not uses_batches:
        settings |= {"chains": sampling.chains, "burn_in": sampling.burn_in}
        settings |= {"samples": sampling.samples, "thin": sampling.thin}
    if uses_batches:
        settings["min_ess"] = sampling.min_ess
    return {key: value for key, value in settings.items() if value is not None}


def _serialize_model_entry(entry: ModelEntry, parameter_version: int) -> dict[str, Any]:
    """Return the options that differ from the value that an absent key stands for."""
    implied_follow_up = 1 if parameter_version == 1 else None
    options: dict[str, tuple[Any, Any]] = {
        "name": (entry.name, None),
        "label": (entry.label, ""),
        "as_published": (entry.as_published, False),
        "family": (entry.family, "normal"),
        "priors": (entry.priors, {}),
        "prior_width": (entry.prior_width, 1.0),
        "time_origin": (entry.time_origin, 1.0),
        "follow_up": (entry.follow_up or implied_follow_up, implied_follow_up),
        "file": (entry.file, None),
        "dialect": (entry.dialect, None),
    }
    return {key: value for key, (value, implied) in options.items() if value != implied}


def generate_probe_data(job: SimulationJob, condition: int) -> GeneratedData:
    """Return replication 1 of `condition`, or raise InputError for the generator's error."""
    try:
        generated = call_generator(job.definition, condition, 1, job.generator)
        _get_hashed_data(job, generated)  # Data that cannot be converted are the generator's error.
        return generated
    except EngineError:
        raise
    except Exception as error:
        levels = ", ".join(f"{k} = {v}" for k, v in job.definition.conditions[condition].items())
        cause = t"{f'with {levels}, ' if levels else ''}{describe_error(error)}"
        raise job.definition.build_error("generator", cause) from error


def _prepare_probes(
    job: SimulationJob, model_index: int, data_sets: list[GeneratedData]
) -> list[PreparedFit]:
    with job.definition.attribute_errors(f"models[{model_index + 1}]"):
        fits = [job.prepare_fit(model_index, each.data_set, each.truth) for each in data_sets]
        checked_designs = set()
        for model in (fit.model for fit in fits):
            if isinstance(model, Model) and model.design_matrix not in checked_designs:
                checked_designs.add(model.design_matrix)
                check_design_requirements(model.study, model.spec)
                job.definition.sampler.check_model(model)
    return fits


def _check_parameters(job: SimulationJob, fits_by_model: dict[int, list[PreparedFit]]) -> None:
    definition = job.definition
    recorded = {name for fits in fits_by_model.values() for fit in fits for name in fit.sources}
    recorded |= set(map(to_wildcard, recorded))
    for name in definition.parameters or ():
        # An estimator function names its parameters only when it is called.
        if name not in recorded and not job.estimators:
            advice = format_suggestion(name, [n for n in fits_by_model[0][0].truth if n != name])
            raise definition.build_error("parameters", f"no model estimates {name}. {advice}")
    for index, (fit, *_) in fits_by_model.items():
        if not fit.sources:
            names = ", ".join(definition.parameters or fit.truth) or "the generator names none"
            raise definition.build_error(
                f"models[{index + 1}]",
                f"{definition.labels[index]} estimates none of the parameters ({names}). Name the "
                "true values as the model names its parameters",
            )
        if user_model := job.user_models.get(index):
            # Compile once, so that an error in the file is reported once and not for every fit.
            config = SamplerConfig(0, chains=1, adapt=0, burn_in=0)
            with definition.attribute_errors(f"models[{index + 1}].file"):
                program = user_model.build_program(fit.data, fit.sources, config)
                with start_chains(program, config):
                    pass


def _iterate_priors(fit: PreparedFit) -> Iterator[Any]:
    """Yield the parts of each prior, or the text of a model file."""
    if isinstance(fit.model, Model):
        for name, prior in sorted(fit.model.priors[0].items()):
            yield from (name, prior.distribution, [*prior.parameters, *prior.support])
        if fit.model.space and fit.model.space.choice_priors != UNRECORDED_CHOICE_PRIORS:
            yield list(fit.model.space.choice_priors)
    else:
        yield fit.model.text


def _get_hashed_data(job: SimulationJob, generated: GeneratedData) -> list[Any]:
    """Return the parts of a data set that the study's models can read."""
    has_bayesian_model = len(job.estimators) < len(job.definition.models)
    data = generated.data_set if has_bayesian_model else None
    if job.estimators:
        return list(_iterate_leaves(generated.python_data))
    if isinstance(data, Mapping):
        return [data[name] for name in sorted(data) if data[name] is not None]
    return list(_iterate_leaves(data))


def _iterate_leaves(data: Any) -> Iterator[Any]:
    """Yield the texts, numbers and numeric arrays in `data`. Other objects have no stable form."""
    match data:
        case Study():
            arrays = data.case, data.session, data.condition, data.outcome, data.size
            yield from (array for array in arrays if array is not None)
        case Mapping() | pd.DataFrame():
            for name, item in sorted(data.items(), key=lambda pair: str(pair[0])):
                yield from (str(name), *_iterate_leaves(item))
        case str() | int() | float() | np.number():
            yield data
        case np.ndarray() | pd.Series() if np.asarray(data).dtype.kind in "biuf":
            yield data
        case list() | tuple() | np.ndarray() | pd.Series() | pd.Categorical():
            for item in np.ravel(data) if isinstance(data, np.ndarray) else data:
                yield from _iterate_leaves(item)


def _hash_data_sets(job: SimulationJob, data_sets: Iterable[GeneratedData]) -> str:
    values: list[Any] = []
    for each in data_sets:
        values += [*_get_hashed_data(job, each), *each.truth, list(each.truth.values())]
    return _hash_values(values)


def _hash_values(values: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, str):
            digest.update(value.encode())
        else:
            # The last digits of a computed number differ between processors.
            mantissa, exponent = np.frexp(np.round(np.asarray(value, dtype=float), 10))
            rounded = np.ldexp(np.round(mantissa * 2**20), exponent - 20) + 0.0
            digest.update(np.where(np.isnan(rounded), np.nan, rounded).tobytes())
    return digest.hexdigest()
