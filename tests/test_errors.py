import ast
import inspect
import pickle
import re
from pathlib import Path

import pytest
from typer.main import get_command

import bridge
from bridge.cli import build_app
from bridge.errors import InputError, Option, format_message

PACKAGE = Path(bridge.__file__).parent


def parse_modules_outside_cli():
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "cli"]
    return {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in paths}


@pytest.mark.parametrize(
    ("option", "keyword", "flag"),
    [
        (Option("burn_in"), "burn_in=", "--burn-in"),
        (Option("with_", "rjags"), "with_='rjags'", "--with rjags"),
        (Option("overwrite", True), "overwrite=True", "--overwrite"),
        (Option("thin", 1), "thin=1", "--thin 1"),
        (Option("phase", "column A"), "phase='column A'", "--phase 'column A'"),
        (Option("trials", placeholder="COLUMN"), "trials=COLUMN", "--trials COLUMN"),
    ],
)
def test_option_is_a_keyword_in_python_and_a_flag_in_the_command(option, keyword, flag):
    error = InputError(t"Give {option}")
    assert str(error) == f"Give {keyword}"
    assert format_message(error, as_flags=True) == f"Give {flag}"


def test_wrapped_and_pickled_error_keeps_its_options_and_user_text():
    label = "--seed {x}"
    cause = InputError(t"{label!r} has {1234:,} rows. Drop {Option('as_published', True)}.")
    error = pickle.loads(pickle.dumps(InputError(t"data.csv: {cause}")))
    assert error.options == (Option("as_published", True),)
    assert str(error) == "data.csv: '--seed {x}' has 1,234 rows. Drop as_published=True."


def test_same_fault_names_the_keyword_in_python_and_the_flag_in_the_command(scedbridge, examples):
    data = examples / "simulated_one_case.csv"
    with pytest.raises(InputError, match="burn_in="):
        bridge.fit(data, burn_in=-1)
    assert "--burn-in" in scedbridge("fit", data, "--burn-in", -1).stderr


def test_no_error_outside_the_command_line_spells_a_flag():
    offenders = [
        f"{path}:{literal.lineno}"
        for path, tree in parse_modules_outside_cli().items()
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and re.search("Error$", ast.unparse(call.func))
        for literal in ast.walk(call)
        if isinstance(literal, ast.Constant)
        and re.search(
            r"(?<![\w-])--[a-z]", re.sub(r"(pip|uv|scedbridge) .*", "", str(literal.value))
        )
    ]
    assert offenders == []


def test_every_option_in_a_message_is_a_keyword_and_a_flag():
    commands = get_command(build_app()).commands.values()
    flags = {flag for command in commands for each in command.params for flag in each.opts}
    functions = filter(inspect.isfunction, (getattr(bridge, name) for name in bridge.__all__))
    # plan takes its design as **design.
    keywords = {name for function in functions for name in inspect.signature(function).parameters}
    keywords |= {each.name for each in get_command(build_app()).commands["plan"].params}
    options = [
        Option(*map(ast.literal_eval, call.args[:1]))
        for tree in parse_modules_outside_cli().values()
        for call in ast.walk(tree)
        if isinstance(call, ast.Call)
        and ast.unparse(call.func) == "Option"
        and isinstance(call.args[0], ast.Constant)
    ]
    assert len(options) > 50
    assert {o for o in options if o.name not in keywords or o.format_flag() not in flags} == set()
