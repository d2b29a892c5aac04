"""The entry point of ``fit``."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge.data.headings import AUTO_DIRECTION
from bridge.data.read import DataSource, read_study
from bridge.data.study import Study
from bridge.engines.registry import AUTO
from bridge.errors import InputError, Option
from bridge.fitting.study_fit import (
    Fit,
    build_fit_job,
    build_models,
    fit_models,
    prepare_study,
)
from bridge.io.atomic import create_optional_directory
from bridge.models.families import load_families
from bridge.models.spec import ModelSpec, choose_default_models
from bridge.progress import open_progress_bar
from bridge.results.sampling import choose_seed, hash_input_files


def fit(
    data: DataSource,
    *,
    model: str | None = None,
    engine: str = AUTO,
    as_published: bool = False,
    family: str = "normal",
    prior: Mapping[str, str] | None = None,
    follow_up: int | None = None,
    no_trend: bool = False,
    standardise: bool | None = None,
    chains: int | None = None,
    burn_in: int | None = None,
    samples: int | None = None,
    thin: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    figures: str | None = None,
    on_read: Callable[[Study], None] | None = None,
    **reading: Any,
) -> Fit:
    """Fit a study, sampling until the chains converge.

    Parameters
    ----------
    data
        A file, a data frame or a Study.
    model
        averaged, averaged-two-level, io, si, ns, sa, homogeneous or heterogeneous. By default three
        or more cases get averaged-two-level, and fewer get averaged, with sa, si, ns and io in
        ``alternatives``. With ``as_published`` the defaults are heterogeneous and sa.
    engine
        jags, native, or auto: JAGS, unless the study is large and the native engine supports it.
    as_published
        Use the paper's priors, errors, time coding and chain lengths.
    family
        normal, poisson, negative-binomial or binomial.
    prior
        Priors by name, in the outcome's unit, such as ``{"level_change": "normal(0, 10)"}``.
    follow_up
        The treatment session, from 1, at which a two-level model takes ``between_case_smd``. By
        default that is based on ``mean_effect``.
    no_trend
        Leave out the trend and every change in trend.
    standardise
        Whether to divide each case's outcomes by its residual SD. By default that is done if
        the model has two or three levels and the cases differ in unit.
    chains, burn_in, samples, thin
        Lengths per chain. Giving ``samples`` turns off extension.
    seed
        The same seed gives the same draws. By default one is drawn and recorded.
    out, overwrite, figures
        The directory to write, whether it may replace an earlier one, and a format (svg, pdf or
        png) in which to save the figures too.
    on_read
        Called with the study as it was read, before any sampling.
    **reading
        Options of ``read_study``: case, session, phase, outcome, baseline, sheet, where, cluster,
        direction, moderator, covariate, trials, ...
    """
    if figures is not None:
        from bridge.reporting.figures import check_figure_format

        check_figure_format(figures)
    spec = ModelSpec(
        model or "sa",
        as_published,
        family,
        dict(prior or {}),
        follow_up=follow_up,
        no_trend=no_trend,
    )
    for option in ("trials", "exposure"):
        if reading.get(option) is not None and option != spec.outcome_family.size_option:
            first, *rest = (n for n, each in load_families().items() if each.size_option == option)
            others = "".join(f" or {name}" for name in rest)
            raise InputError(
                t"{Option(option)} goes with {Option('family', first)}{others}, not {family}."
            )
    if reading.get("direction") is None and not as_published:
        reading["direction"] = AUTO_DIRECTION
    study = read_study(data, counts=spec.outcome_family.is_count, **reading)
    default_names = choose_default_models(len(study.cases), study.design, as_published=as_published)
    name, *other_names = [model] if model else default_names
    is_cluster_named = reading.get("cluster") is not None
    study, spec = prepare_study(study, replace(spec, name=name), standardise, is_cluster_named)
    if on_read is not None:
        on_read(study)
    models = build_models(study, spec, other_names)
    lengths = {"chains": chains, "burn_in": burn_in, "samples": samples, "thin": thin}
    seed = choose_seed(seed)
    jobs = [build_fit_job(each, engine, seed, lengths) for each in models]
    record = {"command": "fit", "inputs": hash_input_files([data])}
    with (
        create_optional_directory(out, overwrite, inputs=[study.path]) as output,
        open_progress_bar() as progress,
    ):
        return fit_models(jobs, record, progress, output, figures)
