import subprocess

import pytest
from scipy import stats

import bridge
from bridge.bugs.syntax.vocabulary import DISTRIBUTION_MODULES, FUNCTION_MODULES
from bridge.errors import InputError


def test_jags_defines_every_listed_name(tmp_path):
    """JAGS looks a name up before it checks the arguments, so any other error means it is known."""
    functions = {name: module for name, module in FUNCTION_MODULES.items() if name[0].isalpha()}
    del functions["neg"]
    cases = [(f"a ~ {name}(1)", module) for name, module in DISTRIBUTION_MODULES.items()]
    cases += [(f"a <- {name}(1)", module) for name, module in functions.items()]
    cases.append(("a <- absent(1)", "bugs"))
    script = []
    for index, (statement, module) in enumerate(cases):
        (tmp_path / f"m{index}.bug").write_text(f"model {{ {statement} }}")
        load, unload = ("", "") if module == "bugs" else (f"load {module}", f"unload {module}")
        script += [load, f'model in "m{index}.bug"', "compile", "model clear", unload]
    result = subprocess.run(
        ["jags"], input="\n".join([*script, "exit\n"]), cwd=tmp_path, capture_output=True, text=True
    )
    unknown = [line for line in result.stderr.splitlines() if "Unknown" in line]
    assert unknown == ["Unknown function: absent"]


def test_function_of_module_distribution_loads_module(sample_draws):
    values = sample_draws("u ~ dunif(0, 1) a <- pbetabin(2, 2, 1, 5)", monitors=["a"], dialect=None)
    assert values["a"][0, 0] == pytest.approx(stats.betabinom.cdf(2, 5, 2, 1))


@pytest.mark.parametrize(
    ("statement", "dialect", "message"),
    [
        ("y ~ HomeMade(1)", None, "distribution HomeMade"),
        ("y ~ dnrom(0, 1)", None, "distribution dnrom.*dnorm"),
        ("y ~ exp(1)", None, "distribution exp"),
        ("y <- 1 + floor(2)", None, "function floor"),
        ("y <- 7 %% 2", None, "function %%"),
        ("y ~ dnorm(0, 1)T(ceiling(0), )", None, "function ceiling"),
        ("sqrt(y) <- 2", None, "link sqrt"),
        ("y ~ dflat()", "jags", "distribution dflat"),
    ],
)
def test_translate_refuses_unknown_name(statement, dialect, message):
    with pytest.raises(InputError, match=f"line 2: JAGS does not have the {message}"):
        bridge.translate(f"model {{\n{statement} }}", dialect=dialect)


def test_translate_refuses_bugs_distribution_with_wrong_arity():
    with pytest.raises(InputError, match="line 1: dgumbel takes 2 parameters, but has 1"):
        bridge.translate("model { y ~ dgumbel(1) }")
