"""The files from which R's rjags repeats a run, and the BUGS model that they translate."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from bridge.engines.jags import collapsed_model
from bridge.engines.jags.program import Program, Step, derive_chain_seeds
from bridge.engines.registry import ENGINES, JAGS
from bridge.io.jags_rng import NAME_KEY, RNG_KEYS, parse_rng_settings
from bridge.io.r_dump import parse_assignments
from bridge.io.r_dump_writer import DumpValue, format_assignments
from bridge.io.text import read_bytes
from bridge.models.spec import STRUCTURES
from bridge.parameter_keys import split_element
from bridge.posterior.draws import Draws
from bridge.results.run import BugsSource, Run

# JAGS mixes more slowly than the native engine, whose lengths would be too short.
_MIN_JAGS_LENGTHS = {"adapt": 1000, "burn_in": 5000, "samples": 10_000}
_GENERATOR_COMMENT = "# The analysis set its own generators, in place of those of the run's seed.\n"
_MAX_FILE_BYTES = 1_000_000_000


def is_sampled_by_jags(run: Run) -> bool:
    return ENGINES.get(run.record.get("engine", ""), JAGS).is_reproducible_in_r


def map_monitored_names(program: Program, draws: Draws) -> dict[str, str]:
    """Map JAGS' element name to the parameter name for each monitored element of `draws`."""
    elements = {name: element for element, name in program.names.items()} or {
        name: name for name in draws.names if split_element(name)[0] in program.monitors
    }
    return {elements[name]: name for name in draws.names if name in elements}


def write_reproduction(run: Run, directory: Path) -> None:
    """Write to `directory` the files of `run`'s source and program, where it has them."""
    if source := run.bugs_source:
        (directory / "model.bugs").write_text(source.code, encoding="utf-8")
        (directory / "data.bugs").write_text(_format_arrays(source.data), encoding="utf-8")
    if (program := run.program) is None:
        return
    config, draws, is_jags = run.record["schedule"], run.draws, is_sampled_by_jags(run)
    names = map_monitored_names(program, draws)
    lengths = {key: config[key] for key in ("adapt", "burn_in", "thin")}
    lengths["samples"] = draws.draw_count
    if not is_jags:
        lengths |= {key: max(lengths[key], low) for key, low in _get_min_jags_lengths(run).items()}
    settings: dict[str, DumpValue] = {
        "chains": draws.chain_count,
        **lengths,
        "modules": program.modules,
        "disabled_factories": program.disabled_factories,
        "monitors": program.monitors,
        "elements": list(names),
        "parameters": list(names.values()),
        "checksum": _compute_checksum(draws, list(names.values())) if is_jags else [],
        "means": run.summary.loc[list(names.values()), "mean"].to_numpy(),
        "convergence": run.convergence.verdict,
        **_tabulate_steps(run.record.get("steps", ())),
    }
    texts = {
        "model.jags": program.code,
        "data.R": _format_arrays(program.data),
        "settings.R": format_assignments(settings),
        "reproduce.R": (files("bridge.r_scripts") / "reproduce.R").read_text(encoding="utf-8"),
    }
    for chain, seed in enumerate(derive_chain_seeds(config["seed"] or 0, draws.chain_count)):
        generator = program.resolve_generator(chain, seed)
        rng_state = format_assignments({NAME_KEY: generator.name, **generator.build_values()})
        inits = _format_arrays(program.inits[chain] if program.inits else {})
        header = _GENERATOR_COMMENT if program.generators else ""
        texts[f"inits{chain + 1}.R"] = header + rng_state + inits
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8")


def _tabulate_steps(histories: Sequence[Sequence[Mapping[str, Any]]]) -> dict[str, DumpValue]:
    """Return a column for each field of the steps that a script's models ran before their draws."""
    # The empty last step gives every model a row.
    rows = [
        (number, step)
        for number, history in enumerate(histories, 1)
        for step in (*history, asdict(Step(0)))
    ]
    columns: dict[str, DumpValue] = {
        f"step_{key}": np.array([step[key] for _, step in rows], float)
        for key in ("iterations", "is_adapting", "thin")
    }
    columns["step_model"] = np.array([number for number, _ in rows], float)
    columns["step_monitors"] = [" ".join(map(":".join, step["monitors"])) for _, step in rows]
    return columns if rows else {}


def _get_min_jags_lengths(run: Run) -> Mapping[str, int]:
    """Return the lengths that JAGS needs for a native `run`. A collapsed program mixes quickly."""
    model = run.record.get("model", {})
    structure = STRUCTURES.get(model.get("name"))
    if (structure and structure.is_averaged) or {"cluster", "moderators"} & {
        *model.get("columns", ())
    }:
        return {key: getattr(collapsed_model.NORMAL_CONFIG, key) for key in _MIN_JAGS_LENGTHS}
    return _MIN_JAGS_LENGTHS


def _read_file(directory: Path, name: str) -> str:
    path = directory / name
    # A pipe or a device might block, and a link could copy a private file into a report.
    if not path.is_file() or not path.resolve().is_relative_to(directory.resolve()):
        raise FileNotFoundError(name)
    return read_bytes(path, _MAX_FILE_BYTES).decode().replace("\r\n", "\n")


def read_bugs_source(directory: Path) -> BugsSource | None:
    """Return None if the files are missing, as for a JAGS model, or unreadable."""
    try:
        code, data = (_read_file(directory, name) for name in ("model.bugs", "data.bugs"))
        return BugsSource(code, parse_assignments(data, "data.bugs"))
    except OSError, ValueError:
        return None


def read_program(directory: Path, chain_count: int, entry: Mapping[str, Any]) -> Program | None:
    """Return the program of `entry` in run.json; None if its files are missing or unreadable."""
    read_file = partial(_read_file, directory)
    try:
        code, data = read_file("model.jags"), parse_assignments(read_file("data.R"), "data.R")
        inits, generators = [], []
        for name in (f"inits{chain + 1}.R" for chain in range(chain_count)):
            values = parse_assignments(text := read_file(name), name, RNG_KEYS)
            inits.append({key: array for key, array in values.items() if key not in RNG_KEYS})
            if text.startswith(_GENERATOR_COMMENT):
                generators.append(parse_rng_settings(values, name))
    except OSError, ValueError:
        return None
    monitors, modules = tuple(entry["monitors"]), tuple(entry["modules"])
    disabled_factories = tuple(entry.get("disabled_factories", ()))
    names = dict(entry["names"])
    if not all(isinstance(name, str) for name in (*monitors, *names, *names.values())):
        raise ValueError("program.monitors and program.names must hold only text")
    return Program(
        code, data, tuple(inits), monitors, modules, names, disabled_factories, tuple(generators)
    )


def _format_arrays(values: Mapping[str, Any]) -> str:
    return format_assignments({name: value for name, value in values.items() if np.size(value)})


def _compute_checksum(draws: Draws, names: list[str]) -> str:
    """Hash the same bytes as reproduce.R does, with MD5, the only digest in base R."""
    digest = hashlib.md5(usedforsecurity=False)
    for chain in range(draws.chain_count):
        for name in names:
            values = draws[name][chain]
            digest.update(np.where(np.isnan(values), 0, values).astype("<f8").data)
    return digest.hexdigest()
