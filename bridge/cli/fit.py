"""scedbridge fit"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from bridge.cli import options
from bridge.cli.options import create_option
from bridge.cli.printing import print_fit, print_text

if TYPE_CHECKING:
    from bridge.data.study import Study

_MODEL_HELP = (
    "Such as averaged, averaged-two-level, io, si, ns, sa, homogeneous or heterogeneous. "
    "[default: averaged, or averaged-two-level from three cases]"
)
_ENGINE_HELP = "The sampler. auto is JAGS unless the study is large."
_FOLLOW_UP_HELP = "Take between_case_smd at treatment session N. [default: from mean_effect]"
_FAMILY_HELP = "The outcome's distribution, such as normal, poisson, negative-binomial or binomial."
_PRIOR_HELP = "Replace a prior, as in level_change='normal(0, 10)'. Repeatable."
_MODERATOR_HELP = "A property of cases or clusters that may change the effect. Repeatable."
_COVARIATE_HELP = "A predictor that varies by session. Repeatable."
_STANDARDISE_HELP = "Divide each case by its SD. [default: if pooled cases differ in unit]"
_PUBLISHED_HELP = "The paper's priors, time coding and chain lengths."


@options.add_reading_options
def run_command(
    data: options.DataArgument,
    model: Annotated[str | None, create_option("NAME", _MODEL_HELP)] = None,
    engine: Annotated[str, create_option("auto|jags|native", _ENGINE_HELP)] = "auto",
    as_published: Annotated[bool, Option("--as-published", help=_PUBLISHED_HELP)] = False,
    family: Annotated[str, create_option("NAME", _FAMILY_HELP)] = "normal",
    prior: Annotated[list[str] | None, create_option("NAME=SPEC", _PRIOR_HELP)] = None,
    follow_up: Annotated[int | None, create_option("N", _FOLLOW_UP_HELP)] = None,
    moderator: Annotated[list[str] | None, create_option("COL", _MODERATOR_HELP)] = None,
    covariate: Annotated[list[str] | None, create_option("COL", _COVARIATE_HELP)] = None,
    no_trend: Annotated[bool, Option("--no-trend", help="Fit levels only.")] = False,
    standardise: Annotated[bool | None, Option(help=_STANDARDISE_HELP)] = None,
    trials: Annotated[str | None, create_option("N|COL", "The trials of a binomial count.")] = None,
    exposure: Annotated[str | None, create_option("COL", "The time or size of a count.")] = None,
    round_counts: Annotated[
        bool, Option("--round-counts", help="Round fractional counts.")
    ] = False,
    chains: options.ChainsOption = None,
    burn_in: options.BurnInOption = None,
    samples: options.SamplesOption = None,
    thin: options.ThinOption = None,
    seed: options.SeedOption = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
    figures: Annotated[str | None, create_option("svg|pdf|png", "Also save each figure.")] = None,
    **reading: Any,
) -> None:
    """Fit a single-case study and write its report."""
    priors = options.parse_pairs("--prior", prior)
    from bridge.api.fit import fit
    from bridge.io.atomic import build_default_directory

    result = fit(
        data,
        model=model,
        engine=engine,
        as_published=as_published,
        family=family,
        prior=priors,
        follow_up=follow_up,
        moderator=moderator,
        covariate=covariate,
        no_trend=no_trend,
        standardise=standardise,
        trials=trials,
        exposure=exposure,
        round_counts=round_counts,
        chains=chains,
        burn_in=burn_in,
        samples=samples,
        thin=thin,
        seed=seed,
        out=out or build_default_directory(data.stem),
        overwrite=overwrite,
        figures=figures,
        on_read=_print_study,
        **reading,
    )
    print_fit(result)
    raise Exit(0 if result.converged else 1)


def _print_study(study: Study) -> None:
    print_text("\n".join([*study.notes, *study.private_notes]) + "\n")
