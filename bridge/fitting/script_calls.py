"""One sampling call of an R script: rjags' repeated through pyjags, or bugs() sampled here."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.bugs.readers.model_file import read_model
from bridge.compare.against_r import TOLERANCE
from bridge.compare.result import SAME
from bridge.compare.verdict import compare_results
from bridge.engines.jags.program import Program, Step
from bridge.engines.jags.replay import ReplayPool
from bridge.engines.registry import JAGS
from bridge.errors import BridgeError, InputError
from bridge.fitting.model_run import ModelRun
from bridge.io.jags_rng import NAME_KEY, RNG_KEYS, encode_rng_name, parse_rng_settings
from bridge.io.rds import RValue
from bridge.parameter_keys import split_element
from bridge.posterior.draws import Draws, flatten_nodes, list_element_names
from bridge.results.run import Run
from bridge.results.sampling import get_run_fields

NOT_REPEATED = "not repeated"
_MAX_CACHED_PROGRAMS = 64


@dataclass(frozen=True)
class SamplingCall:
    """The result of one call.

    Attributes
    ----------
    run
        Our draws; R's own if the verdict is `NOT_REPEATED`.
    verdict, is_identical, r_draws
        The verdict of `diff` against R's draws, whether every digit is equal, and those draws.
        Each is None for bugs(), which R does not sample.
    """

    run: ModelRun
    verdict: str | None = None
    is_identical: bool | None = None
    r_draws: Draws | None = None
    note: str = ""


def sample_bugs_call(event: RValue, run_model: Callable[..., ModelRun]) -> SamplingCall:
    """Sample a call of bugs() with `run_model`, which is `bridge.run`."""

    def convert_input(value: RValue) -> Path | dict[str, FloatArray]:
        return Path(value.strings[0]) if value.type_name == "STR" else _convert_arrays(value)

    file = read_model(Path(event["model"].strings[0]), 1)
    # bugs() reads no data or inits from the model's file. The padding keeps the line numbers.
    text = "\n" * (file.model.first_line - 1) + file.model.text
    run = run_model(
        text if file.sections or file.model_count > 1 else file.path,
        convert_input(event["data"]),
        [convert_input(chain) for _, chain in event["inits"].items],
        monitor=event["monitors"].strings,
        dialect="bugs",
        **{name: int(value.numbers[0]) for name, value in event["options"].items},
    )
    return SamplingCall(run)


class CallRepeater:
    """Repeats rjags' sampling in `pool`. `read_payload` returns a value that an event names."""

    def __init__(self, pool: ReplayPool, read_payload: Callable[[str], RValue]) -> None:
        self._pool, self._read_payload = pool, read_payload
        # The pool tells models apart by the identity of their programs.
        self._get_program = lru_cache(_MAX_CACHED_PROGRAMS)(self._read_program)

    def advance_model(self, part: RValue) -> None:
        """Start the steps of `part`. A model that cannot be repeated is reported with its call."""
        with suppress(InputError):
            program = self._get_program(part["model"].strings[0], ())
            self._pool.advance_model(program, _convert_steps(part, ()))

    def repeat_call(self, event: RValue) -> SamplingCall | None:
        """Repeat the call `event`, which has a part for each model with some of its chains.

        Return None if none of its nodes has a value.
        """
        parts = [part for _, part in event["parts"].items]
        for part in parts:
            self.advance_model(part)
        if not (values := _join_draws(list(map(self._read_r_draws, parts)), _name_r_elements)):
            return None
        steps, note = _convert_steps(parts[0], ()), " ".join(event["notes"].strings)
        history, thin = steps[: -_get_kept_count(parts[0])], steps[-1].thin
        adapt = sum(step.iterations for step in history if step.is_adapting)
        iteration = sum(step.iterations for step in history)
        r_draws = Draws.from_mapping(values, iteration + thin, thin)
        schedule = {"seed": None, "chains": r_draws.chain_count, "adapt": adapt}
        schedule |= {"burn_in": iteration - adapt, "samples": r_draws.draw_count, "thin": thin}
        record = {"schedule": schedule | {"max_samples": r_draws.draw_count}}
        try:
            draws, program, details = self._replay_parts(parts, r_draws, ())
        except BridgeError as error:
            note = f"pyjags could not repeat this call, so these are R's draws. {error}"
            return SamplingCall(_build_run(r_draws, None, record, note), NOT_REPEATED, note=note)
        if not _is_identical(draws, r_draws) and (slices := _list_slices(parts)):
            with suppress(BridgeError):  # A slice that is not wholly defined has no alias.
                draws, program, details = self._replay_parts(parts, r_draws, slices)
        verdict, reason = SAME, "The draws are identical to R's, to the last digit."
        is_identical = _is_identical(draws, r_draws)
        if not is_identical and _is_within_rounding(draws, r_draws):
            # R may use another BLAS, and the glm module's rounding varies between compilations.
            note = f"{note} The draws differ from R's by rounding: under {TOLERANCE:g} SD.".strip()
        elif not is_identical:
            comparison = compare_results(draws, r_draws, labels=("scedbridge", "R"))
            verdict, reason = str(comparison.verdict), comparison.reason
            note = f"{note} {reason}".strip()
        run = _build_run(draws, program, record | details, note or reason)
        return SamplingCall(run, verdict, is_identical, r_draws, note)

    def _replay_parts(
        self, parts: list[RValue], r_draws: Draws, slices: tuple[str, ...]
    ) -> tuple[Draws, Program, dict[str, Any]]:
        """Return our draws of `r_draws`' elements, a program of all chains, and keys of run.json.

        pyjags monitors only whole nodes. That samples more than R did if the rest of a node has
        no observed descendant, so each of `slices` is monitored through an alias of its own.
        """
        programs = [self._get_program(part["model"].strings[0], slices) for part in parts]
        steps = [_convert_steps(part, slices) for part in parts]
        counts = [_get_kept_count(part) for part in parts]
        traces = list(map(self._pool.collect_draws, programs, steps, counts, strict=True))
        values = _join_draws(traces, flatten_nodes)
        nodes = {_name_alias(slices, text): _strip_subscripts(text) for text in slices}
        elements = {}
        for element in values:
            node, subscripts = split_element(element)
            # An array of one element has no subscript, unless R monitored it with one.
            for text in [subscripts] if subscripts else [None, "1", "1,1"]:
                elements[nodes.get(node, node) + f"[{text}]" * bool(text)] = element
        if not elements.keys() >= set(r_draws.names):
            raise InputError("It returned other nodes than rjags.")
        names = {elements[name]: name for name in r_draws.names}
        needs_dic = any(step.needs_dic for step in steps[0])
        program = replace(
            programs[0],
            inits=tuple(inits for each in programs for inits in each.inits),
            generators=tuple(generator for each in programs for generator in each.generators),
            monitors=tuple(dict.fromkeys(map(_strip_subscripts, names))),
            modules=tuple(dict.fromkeys([*programs[0].modules, *["dic"] * needs_dic])),
            names={} if tuple(names) == r_draws.names else names,
        )
        histories = [list(map(asdict, each[:-n])) for each, n in zip(steps, counts, strict=True)]
        details = {"engine": JAGS.name, "versions": self._pool.versions, "steps": histories}
        draws = replace(r_draws, values=np.stack([values[elements[n]] for n in r_draws.names]))
        return draws, program, details

    def _read_r_draws(self, part: RValue) -> list[DrawsByNode]:
        steps = part["steps"].items[-_get_kept_count(part) :]
        payloads = (self._read_payload(step["draws"].strings[0]) for _, step in steps)
        return [
            {name: trace.swapaxes(-1, -2) for name, trace in _convert_arrays(payload).items()}
            for payload in payloads
        ]

    def _read_program(self, name: str, slices: tuple[str, ...]) -> Program:
        model, inits, generators = self._read_payload(name), [], []
        for number, chain in model["chains"].items:
            values = _convert_arrays(chain["values"])
            rng_name = {NAME_KEY: encode_rng_name(chain["rng_name"].strings[0])}
            generators.append(parse_rng_settings(values | rng_name, f"Chain {number}"))
            inits.append({key: array for key, array in values.items() if key not in RNG_KEYS})
        code = model["code"].strings[0] + "\n"
        if slices:
            code = re.sub(r"#.*", "", code).rpartition("}")[0] + "\n"
            for text in slices:
                code += f"{_name_alias(slices, text)}[{text.partition('[')[2]} <- {text}\n"
            code += "}\n"
        return Program(
            code,
            _convert_arrays(model["data"]),
            tuple(inits),
            monitors=(),
            modules=tuple(model["modules"].strings),
            disabled_factories=tuple(model["disabled_factories"].strings),
            generators=tuple(generators),
        )


def _build_run(
    draws: Draws, program: Program | None, record: dict[str, Any], note: str
) -> ModelRun:
    details: dict[str, Any] = {
        "dialect": "jags",
        "deviance": None,
        "rewrites": (),
        "notes": (note,),
    }
    record = {"command": "run", **record, **details}
    run = replace(Run.from_draws(draws), record=record, program=program)
    return ModelRun(**get_run_fields(run), **details)


def _get_kept_count(part: RValue) -> int:
    """Return how many of the last steps of `part` hold the call's draws."""
    return int(part["count"].numbers[0])


def _convert_arrays(values: RValue) -> dict[str, FloatArray]:
    # R's NA is a signalling NaN, on which NumPy's arithmetic would warn.
    return {
        name: np.where(np.isnan(x.numbers), np.nan, x.numbers).reshape(x.shape or -1, order="F")
        for name, x in values.items
    }


def _is_identical(a: Draws, b: Draws) -> bool:
    return np.array_equal(a.values, b.values, equal_nan=True)


@np.errstate(all="ignore")
def _is_within_rounding(a: Draws, b: Draws) -> bool:
    tolerance = TOLERANCE * b.values.std(axis=(1, 2), keepdims=True)
    return bool(((a.values == b.values) | (abs(a.values - b.values) <= tolerance)).all())


def _strip_subscripts(text: str) -> str:
    return text.partition("[")[0].strip()


def _list_slices(parts: list[RValue]) -> tuple[str, ...]:
    """Return the monitors, such as ``beta[2:3]``, that are part of a node."""
    names = (name for _, step in parts[0]["steps"].items for name in step["names"].strings)
    return tuple(dict.fromkeys(name for name in names if "[" in name))


def _name_alias(slices: tuple[str, ...], text: str) -> str:
    """Return the node to monitor for `text`: its alias if it is in `slices`, else its own."""
    return f"monitored.slice{slices.index(text) + 1}" if text in slices else _strip_subscripts(text)


def _convert_steps(part: RValue, slices: tuple[str, ...]) -> list[Step]:
    steps = []
    for _, step in part["steps"].items:
        nodes = (_name_alias(slices, name) for name in step["names"].strings)
        monitors = tuple(dict.fromkeys(zip(nodes, step["types"].strings, strict=True)))
        iterations, is_adapting, thin = (
            int(step[key].numbers[0]) for key in ("iterations", "is_adapting", "thin")
        )
        steps.append(Step(iterations, bool(is_adapting), monitors, thin))
    return steps


def _name_r_elements(nodes: DrawsByNode) -> dict[str, FloatArray]:
    """As `flatten_nodes`, where a key may also be part of a node, such as ``beta[2:3,1]``."""
    elements: dict[str, FloatArray] = {}
    for name, values in nodes.items():
        if not (ranges := re.findall(r"[\[,]\s*(\d+)(?::(\d+))?", name)):
            elements |= flatten_nodes({name: values})
            continue
        axes = [range(int(first), int(last or first) + 1) for first, last in ranges]
        rows = values.reshape((-1, *values.shape[-2:]), order="F")
        pairs = zip(list_element_names(_strip_subscripts(name), axes), rows, strict=True)
        elements |= {element: row for element, row in pairs if not np.isnan(row).all()}
    return elements


def _join_draws(
    parts: Sequence[Sequence[DrawsByNode]],
    name_elements: Callable[[DrawsByNode], dict[str, FloatArray]],
) -> dict[str, FloatArray]:
    """Join each part's steps end to end, and the parts as chains."""
    blocks = {name: [[step[name] for step in part] for part in parts] for name in parts[0][0]}
    return name_elements({name: np.block(block) for name, block in blocks.items()})
