"""Mapping JAGS' error messages to the user's file, line and node, with a cause and a remedy."""

import re

import numpy as np

from bridge.bugs.analysis.checks import check_observations, check_reads, check_targets
from bridge.bugs.analysis.evaluate import ravel_subscripts
from bridge.bugs.jags_lowering.translation import Translation
from bridge.bugs.syntax.printer import format_code
from bridge.errors import InputError, Message, Option

_BUGS_DIALECT = Option("dialect", "bugs")
_NATIVE_ENGINE = Option("engine", "native")
# JAGS' messages for a valid model that it has no means to sample.
_LIMITATIONS = ("appropriate sampler", "cannot be bounded", "partly observed")
_INVALID_INDEX = "an unknown subscript or rank is outside its array. Bound its prior."
_SIZE_MISMATCH = "sizes do not agree. Check the subscripts against the arrays' dimensions."
# By a substring of JAGS' message; the first match applies.
_EXPLANATIONS: dict[str, Message] = {
    "Invalid parent values": "a parameter or an argument has a value that is not allowed, such as "
    "a precision that is not positive, a probability outside 0 to 1, or the log of a negative "
    "number. Check the data and the initial values that feed it, and bound its parents' priors.",
    "inconsistent with": t"its value is impossible given its parents, as is a count above its "
    t"number of trials, a value outside its bounds, or a success where the probability is 0. "
    t"Check the data, and give initial values under which they are possible, or {_NATIVE_ENGINE}, "
    t"which searches for them element by element.",
    "Slicer stuck": "its density is infinite, as a gamma or beta density with a parameter below 1 "
    "is at a boundary. Reparameterise the prior, which leaves the posterior unchanged: for "
    "p ~ dbeta(a, b) write p <- g / (g + h) with g ~ dgamma(a, 1) and h ~ dgamma(b, 1); for "
    "x ~ dgamma(a, b) write x <- g * pow(u, 1 / a) with g ~ dgamma(a + 1, b) and u ~ dunif(0, 1).",
    "calculat": "a density is not a number. Look for a log, root or division that is undefined "
    "at some value of the parameters, and bound their priors.",
    "Cannot normalize": "none of its values is possible given its parents and children. Check the "
    "data, and give initial values under which they are possible.",
    "Invalid index": _INVALID_INDEX,
    "outside of allowed range": _INVALID_INDEX,
    "Initialization failure": t"no initial value could be found. Give one with {Option('inits')}.",
    "partially missing": "a vector is only partly given. Give all of it or none.",
    "Index out of range": "a subscript lies outside its array. Check the loop's range and the "
    "length of the data.",
    "Unknown distribution": "JAGS does not have this distribution. Check its spelling, or write "
    "its log density with dloglik.",
    "Unknown function": "JAGS does not have this function. Check its spelling, or write it out.",
    "Unknown link": "the links are log, logit, probit and cloglog. Use one of them.",
    "Incorrect number": "the number of arguments is wrong. Check it against the manual.",
    "discrete-valued": "a size or a subscript must be a whole number. Put round() around it.",
    "appropriate sampler": t"JAGS cannot sample this node. A Wishart or multinomial node can be "
    t"unknown only in its usual conjugate role. Give {_NATIVE_ENGINE}.",
    "cannot be bounded": "JAGS cannot truncate this distribution. Use I(,), or set the "
    "probabilities outside the bounds to 0.",
    "redefine": t"a node is defined twice. Remove one definition; for BUGS' transformations of "
    t"data, give {_BUGS_DIALECT}.",
    "directed cycle": t"nodes form a directed cycle. For BUGS' reading, give {_BUGS_DIALECT}.",
    "Unknown variable": t"JAGS needs this value before it starts. Give it as data; for a range "
    t"that BUGS would compute, give {_BUGS_DIALECT}.",
    "partly observed": "JAGS takes no such vector with gaps. Write it as a chain of scalar nodes, "
    "such as binomials for a multinomial.",
    "Unable to resolve": "a node that it needs has no value. Give it as data, or define it.",
    "imension": _SIZE_MISMATCH,
    "Non-conforming": _SIZE_MISMATCH,
    "vector": "a vector stands where one number belongs. Add its subscript.",
    "I(,) notation": t"JAGS has no censoring of this kind. Give {_BUGS_DIALECT}.",
    "syntax error": t"JAGS cannot read this. If the model is for BUGS, give {_BUGS_DIALECT}.",
}
_LINE_PATTERN = re.compile(r"\bline (\d+)")
_NODE_PATTERN = re.compile(r"Error in node (.*)")
_DISTRIBUTION_PATTERN = re.compile(r"in distribution (\S+)")
_ELEMENT_PATTERN = re.compile(r"([A-Za-z][\w.]*)(?:\[([\d,:]+)\])?")


def is_jags_error(message: str) -> bool:
    """Return whether `message` comes from JAGS itself, rather than from a crash of its process."""
    return message.startswith("JAGS stopped")


def is_jags_limitation(message: str) -> bool:
    return any(text in message for text in _LIMITATIONS)


def is_initial_value_error(message: str) -> bool:
    """Return whether other initial values might avoid the error."""
    return bool(_NODE_PATTERN.search(message)) and "appropriate sampler" not in message


def is_dead_node_error(message: str, translation: Translation) -> bool:
    """Return whether JAGS stopped at a logical node that BUGS might never evaluate."""
    graph, node = translation.graph, _NODE_PATTERN.search(message)
    if not (graph and node and "Invalid parent" in message and translation.dialect == "bugs"):
        return False
    line = _locate_node(node[1], translation)[0]
    relations = (relation for relation in graph.model.relations if relation.line == line)
    return any(not r.stochastic and r.target.name not in graph.informed_names for r in relations)


def translate_jags_error(message: str, translation: Translation) -> InputError:
    """Return the error to raise for JAGS' `message`."""
    graph, source_lines = translation.graph, translation.source_lines
    assert graph

    def get_source_line(match: re.Match[str]) -> int:
        return source_lines[min(max(int(match[1]), 1), len(source_lines)) - 1]

    text = message.removeprefix("JAGS stopped:").strip()
    line = get_source_line(match) if (match := _LINE_PATTERN.search(text)) else None
    subject = ""
    if node := _NODE_PATTERN.search(text):
        try:
            check_observations(graph)
        except InputError as error:
            return error
        line, subject = _locate_node(node[1], translation)
    elif not line and (match := _DISTRIBUTION_PATTERN.search(text)):
        line = _find_unique_line(f"{match[1]}(", translation)
    elif "outside of allowed range" in text:
        line = _find_unique_line("valid.rank", translation)
    if not node and "Unknown" not in text and "syntax" not in text:
        try:
            check_reads(graph)
            if "redefine" in text:
                check_targets(graph)
        except InputError as error:
            return error
    text = _LINE_PATTERN.sub(lambda match: f"line {get_source_line(match)}", " ".join(text.split()))
    explanations = (explanation for key, explanation in _EXPLANATIONS.items() if key in text)
    explanation = next(explanations, "JAGS could not run the model.")
    location = graph.model.source + (f", line {line}" if line else "")
    quoted = [f"\n  {format_code(r)[:300]}" for r in graph.model.relations if r.line == line]
    excerpt = "".join(quoted[:3])
    return InputError(t"{location}: {subject}{explanation}{excerpt}\nJAGS said: {text[:1500]}")


def _list_code_lines(translation: Translation) -> list[tuple[str, int]]:
    """Return each line of the JAGS code without its comment, paired with its source line."""
    pairs = zip(translation.code.splitlines(), translation.source_lines, strict=False)
    return [(code.partition("#")[0], line) for code, line in pairs]


def _find_unique_line(text: str, translation: Translation) -> int | None:
    lines = {line for code, line in _list_code_lines(translation) if text in code}
    return lines.pop() if len(lines) == 1 else None


def _locate_node(text: str, translation: Translation) -> tuple[int | None, str]:
    """Return the source line of the node that JAGS prints as `text`, and a message prefix."""
    graph = translation.graph
    assert graph
    element = _ELEMENT_PATTERN.fullmatch(text.strip())
    if element and (name := element[1]) in graph.values:
        subscripts = [[float(part.split(":")[0])] for part in (element[2] or "1").split(",")]
        flat_index = int(ravel_subscripts(np.array(subscripts), graph.values[name].shape)[0])
        if definition := graph.find_definition(name, flat_index):
            value = graph.values[name].flat[flat_index]
            observation = "" if np.isnan(value) else f", which is {value:g}"
            return definition[0].relation.line, f"at {element[0]}{observation}: "
    # For an auxiliary node or a subexpression, use the first line that has all its names.
    names = {match[1] for match in _ELEMENT_PATTERN.finditer(text)}
    for code, line in _list_code_lines(translation):
        if names <= {match[1] for match in _ELEMENT_PATTERN.finditer(code)}:
            return line, ""
    return None, ""
