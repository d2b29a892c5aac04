"""The syntax tree. A model is a flat list of relations, each with its enclosing loops."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from bridge.errors import InputError, Message

type Expression = Number | Variable | Call
type Transform = Callable[[Expression], Expression]

INVERSE_LINKS = {"log": "exp", "logit": "ilogit", "probit": "phi", "cloglog": "icloglog"}


class _ExpressionNode:
    @property
    def children(self) -> tuple[Expression, ...]:
        return ()

    @cached_property
    def depth(self) -> int:
        return 1 + max([child.depth for child in self.children], default=0)

    @cached_property
    def names(self) -> frozenset[str]:
        """Return the names of all variables and loop counters in the expression."""
        names = frozenset([self.name] if isinstance(self, Variable) else [])
        return names.union(*[child.names for child in self.children])


@dataclass(frozen=True)
class Number(_ExpressionNode):
    text: str


@dataclass(frozen=True)
class Variable(_ExpressionNode):
    """A name with its subscripts. An empty subscript, as in ``x[]``, is None."""

    name: str
    subscripts: tuple[Expression | None, ...] = ()

    @property
    def children(self) -> tuple[Expression, ...]:
        return tuple(child for child in self.subscripts if child is not None)


@dataclass(frozen=True)
class Call(_ExpressionNode):
    """A function, a distribution or an operator. "(" is grouping and "neg" unary minus."""

    name: str
    args: tuple[Expression, ...]

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.args


@dataclass(frozen=True)
class Bound:
    """T(,) truncates; I(,) and C(,) censor."""

    kind: str
    lower: Expression | None
    upper: Expression | None

    @property
    def children(self) -> tuple[Expression, ...]:
        return tuple(end for end in (self.lower, self.upper) if end is not None)


@dataclass(frozen=True)
class Loop:
    counter: str
    sequence: Expression
    line: int


@dataclass(frozen=True)
class Relation:
    """``target ~ value`` if stochastic, else ``link(target) <- value``, at source `line`."""

    target: Variable
    value: Expression
    line: int
    stochastic: bool = False
    loops: tuple[Loop, ...] = ()
    link: str | None = None
    truncation: Bound | None = None
    censoring: Bound | None = None
    in_data_block: bool = False

    @property
    def distribution(self) -> Call:
        assert isinstance(self.value, Call)
        return self.value

    @property
    def formula(self) -> Expression:
        """Return the target's value, with the inverse link applied."""
        if self.link is None:
            return self.value
        return Call(INVERSE_LINKS.get(self.link, f"inverse of {self.link}"), (self.value,))

    @property
    def bounds(self) -> tuple[Bound, ...]:
        return tuple(bound for bound in (self.truncation, self.censoring) if bound)

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """Return every expression read: the value, bounds, target subscripts and loop ranges."""
        limits = (limit for bound in self.bounds for limit in bound.children)
        return (self.value, *limits, *self.target.children, *(loop.sequence for loop in self.loops))

    @cached_property
    def input_names(self) -> frozenset[str]:
        names = frozenset().union(*(expression.names for expression in self.expressions))
        return names - {loop.counter for loop in self.loops}

    def map_expressions(self, transform: Transform) -> Relation:
        """Return a copy with `transform` applied to every expression, including the target."""

        def map_bound(bound: Bound | None) -> Bound | None:
            limits = (bound.lower, bound.upper) if bound else ()
            return bound and Bound(bound.kind, *(limit and transform(limit) for limit in limits))

        target = transform(self.target)
        assert isinstance(target, Variable)
        return replace(
            self,
            target=target,
            value=transform(self.value),
            loops=tuple(replace(loop, sequence=transform(loop.sequence)) for loop in self.loops),
            truncation=map_bound(self.truncation),
            censoring=map_bound(self.censoring),
        )


@dataclass(frozen=True, eq=False)
class ModelTree:
    """A parsed model. `text` starts at `first_line` of the file named `source`."""

    source: str
    text: str
    first_line: int
    relations: tuple[Relation, ...]
    declarations: tuple[Variable, ...] = ()

    @cached_property
    def defined_names(self) -> frozenset[str]:
        return frozenset(relation.target.name for relation in self.relations)

    @cached_property
    def input_names(self) -> frozenset[str]:
        sizes = (child.names for declared in self.declarations for child in declared.children)
        return frozenset().union(*(relation.input_names for relation in self.relations), *sizes)

    @property
    def names(self) -> frozenset[str]:
        return self.input_names | self.defined_names

    @cached_property
    def stochastic_names(self) -> set[str]:
        return {relation.target.name for relation in self.relations if relation.stochastic}

    @cached_property
    def parents(self) -> dict[str, set[str]]:
        parents: dict[str, set[str]] = {}
        for relation in self.relations:
            parents.setdefault(relation.target.name, set()).update(relation.input_names)
        return parents

    def build_error(self, line: int, message: Message) -> InputError:
        return InputError(t"{self.source}, line {line}: {message}")


def build_number(value: float) -> Expression:
    text = f"{abs(value):.0f}" if abs(value) < 1e15 and value % 1 == 0 else repr(abs(float(value)))
    return Call("neg", (Number(text),)) if value < 0 else Number(text)


def walk_expression(expression: Expression) -> Iterator[Expression]:
    """Yield `expression` and its subexpressions in pre-order."""
    stack = [expression]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def find_nodes[T](node_type: type[T], expressions: Iterable[Expression]) -> Iterator[T]:
    return (n for root in expressions for n in walk_expression(root) if isinstance(n, node_type))


def map_children(expression: Expression, transform: Transform) -> Expression:
    if isinstance(expression, Variable):
        return Variable(expression.name, tuple([i and transform(i) for i in expression.subscripts]))
    if isinstance(expression, Call):
        return Call(expression.name, tuple([transform(arg) for arg in expression.args]))
    return expression


def substitute_names(expression: Expression, replacements: Mapping[str, Expression]) -> Expression:
    """Replace each variable that has no subscripts with its entry in `replacements`."""
    if isinstance(expression, Variable) and not expression.subscripts:
        return replacements.get(expression.name, expression)
    return map_children(expression, lambda child: substitute_names(child, replacements))


def find_reachable(start: set[str], edges: Mapping[str, set[str]]) -> set[str]:
    """Return the names at the end of a path of one or more `edges` from `start`."""
    visited: set[str] = set()
    stack = list(start)
    while stack:
        unvisited = edges.get(stack.pop(), set()) - visited
        visited |= unvisited
        stack += unvisited
    return visited
