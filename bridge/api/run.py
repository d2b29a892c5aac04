"""The entry point of ``run``."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge.bugs.job import prepare_job
from bridge.bugs.readers.inputs import load_inputs, to_list
from bridge.bugs.readers.model_file import read_model
from bridge.engines.interface import override_config
from bridge.fitting.model_engine import EngineLimitationError, choose_model_engine
from bridge.fitting.model_run import ModelRun, build_default_config, list_job_notes, run_job
from bridge.io.atomic import create_optional_directory
from bridge.io.rds import split_object_name
from bridge.progress import open_progress_bar
from bridge.results.sampling import choose_seed


def run(
    model: str | Path,
    data: Any = None,
    inits: Any = None,
    *,
    monitor: str | Sequence[str] | None = None,
    engine: str = "auto",
    dialect: str | None = None,
    model_number: int | None = None,
    data_number: int | None = None,
    chains: int | None = None,
    burn_in: int | None = None,
    samples: int | None = None,
    thin: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    on_read: Callable[[Sequence[str]], None] = lambda _: None,
) -> ModelRun:
    """Sample a model written for WinBUGS, OpenBUGS or JAGS until it converges.

    Parameters
    ----------
    model
        A text or .odc file, which may hold the data and inits too; or the text of a model.
    data, inits
        A file, a dict or a data frame, or a list of them. Each set of inits starts one chain.
    monitor
        Nodes to keep, whole or in part. By default, the parameters and what is derived from them.
    engine
        "jags", "native" or "auto": JAGS, unless it cannot express the model or the model is large.
    dialect
        "bugs" or "jags". It is needed only if the readings differ and the files do not decide.
    model_number, data_number
        Which model or data set to use, from 1, where a file holds several.
    chains
        By default 4, or one for each set of inits if there are more.
    out
        A directory for the summary, the draws, the report and what R needs to repeat them.
    on_read
        Called with the notes on how the files were read, before sampling starts.
    """
    file = read_model(model, model_number)
    job = prepare_job(file, load_inputs(file, data, inits, data_number), to_list(monitor), dialect)
    lengths = {"chains": chains, "burn_in": burn_in, "samples": samples, "thin": thin}
    choice, seed = choose_model_engine(engine, job), choose_seed(seed)
    config = override_config(build_default_config(job, choice), seed, **lengths)
    sources = file.path, *to_list(data), *to_list(inits)
    paths = [Path(each).expanduser() for each in sources if isinstance(each, str | os.PathLike)]
    input_paths = tuple(dict.fromkeys(split_object_name(path)[0].absolute() for path in paths))
    with create_optional_directory(out, overwrite, inputs=input_paths) as output:
        notes = list_job_notes(job, config, choice)
        on_read(notes)
        with open_progress_bar() as progress:
            try:
                result = run_job(job, config, notes, input_paths, progress, choice)
            except EngineLimitationError:
                if not choice.has_fallback:
                    raise
                choice = choice.choose_fallback()
                config = override_config(build_default_config(job, choice), seed, **lengths)
                result = run_job(job, config, notes, input_paths, progress, choice)
            if output is not None:
                progress("Writing the report", 0, 1)
                result.write_files(output.staging, title=file.model.source)
    return replace(result, folder=output.target if output else None)
