"""The state that the passes share, and builders for the auxiliary nodes that they add."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.bugs.analysis import graph as graphs
from bridge.bugs.analysis.cycles import label_cyclic_elements
from bridge.bugs.analysis.evaluate import IterationSpace, SizeLimitError, evaluate_vector
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph
from bridge.bugs.initial_values.generator import InitialValueGenerator, Point
from bridge.bugs.readers.named_arrays import NamedArrays
from bridge.bugs.syntax import tree
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.printer import format_code
from bridge.bugs.syntax.tree import Call, Expression, Loop, ModelTree, Relation, Variable
from bridge.errors import InputError, Message, Option


@dataclass(frozen=True)
class Rewrite:
    """A change at a source line. If `changes_meaning`, JAGS would run the original differently.

    If `for_jags`, `text` describes the JAGS code only, and a native run does not list it.
    """

    line: int
    text: str
    changes_meaning: bool = False
    for_jags: bool = False

    def __str__(self) -> str:
        return f"Line {self.line}: {self.text}"


@dataclass(frozen=True)
class JagsObstacle:
    """A construct whose BUGS meaning JAGS cannot express.

    `error` refuses the model. If it is None, JAGS may be given the model on request.
    """

    line: int
    construct: str
    error: InputError | None = None


@dataclass
class RewriteContext:
    """The state of one translation. `graph` is None until the data are known.

    Attributes
    ----------
    data
        The user's data, or None if they are incomplete.
    rejects_ambiguity
        Whether a model is refused if the dialects read it differently and `dialect` is None.
    constants
        Auxiliary relations for the data block; `values` holds those that later passes may read.
    needs_explicit_deviance
        Whether JAGS' deviance would differ from that of BUGS.
    weighted_relations, normalised_relations
        The dcat and dmulti relations whose sum of weights is multiplied back in, or divided out.
    factor_names
        The auxiliary ``dloglik`` observations, each of which adds a term to the log posterior.
    cyclic_relations
        The relations on a directed cycle whose joint density is the product of their own.
    probe_points
        A cache of parameter_ranges.py, by the names that are drawn.
    """

    model: ModelTree
    data: Point | None = None
    inits: Sequence[NamedArrays] = ()
    dialect: str | None = None
    has_bugs_hint: bool = False
    rejects_ambiguity: bool = False
    graph: ModelGraph | None = None
    rewrites: list[Rewrite] = field(default_factory=list)
    constants: list[Relation] = field(default_factory=list)
    values: Point = field(default_factory=dict)
    renamed_nodes: dict[str, str] = field(default_factory=dict)
    needs_explicit_deviance: bool = False
    weighted_relations: list[Relation] = field(default_factory=list)
    normalised_relations: list[Relation] = field(default_factory=list)
    factor_names: set[str] = field(default_factory=set)
    cyclic_relations: set[Relation] = field(default_factory=set)
    jags_obstacles: list[JagsObstacle] = field(default_factory=list)
    probe_points: dict[frozenset[str], list[Point]] = field(default_factory=dict)

    @property
    def semantic_rewrites(self) -> list[Rewrite]:
        return [rewrite for rewrite in self.rewrites if rewrite.changes_meaning]

    @property
    def required_rewrites(self) -> list[Rewrite]:
        """The rewrites of constructs that JAGS would reject."""
        return [rewrite for rewrite in self.rewrites if not rewrite.changes_meaning]

    @cached_property
    def used_names(self) -> set[str]:
        counters = (loop.counter for relation in self.model.relations for loop in relation.loops)
        return {*self.model.defined_names, *self.model.input_names, *counters}

    @cached_property
    def trial_point(self) -> Point:
        """Every node's value at one arbitrary point."""
        return InitialValueGenerator(self.graph).create_trial_point() if self.graph else {}

    @cached_property
    def cycle_labels(self) -> dict[str, IntArray]:
        """The labels of `label_cyclic_elements`. Valid once the last pass has rebuilt `graph`."""
        return label_cyclic_elements(self.graph) if self.graph else {}

    def build_graph(self, relations: list[Relation], data: Point) -> None:
        self.graph = graphs.build_graph(replace(self.model, relations=tuple(relations)), data)
        self.values = dict(self.graph.values)
        self.clear_trial_point()

    def clear_trial_point(self) -> None:
        vars(self).pop("trial_point", None)

    def update_graph(self, previous: list[Relation], relations: list[Relation]) -> list[Relation]:
        """Rebuild the graph if `relations` differ from `previous`, and return `relations`."""
        if self.graph and relations != previous:
            self.build_graph(relations, dict(self.graph.data))
        return relations

    def record_rewrite(
        self,
        source: Relation | Loop,
        text: Message,
        changes_meaning: bool = False,
        for_jags: bool = False,
    ) -> None:
        rewrite = Rewrite(source.line, format_code(text), changes_meaning, for_jags)
        if rewrite not in self.rewrites:
            self.rewrites.append(rewrite)

    def refuse_in_jags(self, line: int, construct: str, cause: Message) -> None:
        """Record a `construct` that only the native engine runs."""
        remedy = t"To sample the model as it stands, run it with {Option('engine', 'native')}."
        error = self.model.build_error(line, t"{format_code(cause)} {remedy}")
        self.jags_obstacles.append(JagsObstacle(line, construct, error))

    def build_error(self, source: Relation, text: Message) -> InputError:
        """Return an error at the line of `source`. `text` may interpolate tree nodes."""
        return self.model.build_error(source.line, format_code(text))

    def create_name(self, stem: str) -> str:
        name, count = stem, 1
        while name in self.used_names:
            name, count = f"{stem}{count + 1}", count + 1
        self.used_names.add(name)
        return name

    def expand_relation(self, relation: Relation) -> ExpandedStatement | None:
        """Return `relation` expanded; None without data, and for an auxiliary node."""
        is_known = self.graph and relation.target.name in self.graph.values
        return graphs.expand_statement(relation, self.values) if is_known else None

    def get_missing_mask(self, statement: ExpandedStatement) -> BoolArray:
        """Return which elements of `statement` the data do not determine."""
        return np.isnan(statement.read_values(self.values))

    def find_missing_iterations(self, statement: ExpandedStatement) -> BoolArray:
        return statement.find_defining_iterations(self.get_missing_mask(statement))

    def is_constant(self, relation: Relation, expressions: Iterable[Expression]) -> bool:
        """Return whether the data determine `expressions` in every iteration of `relation`."""
        statement = self.expand_relation(relation)
        iterations = statement.iterations if statement else IterationSpace()
        results = (evaluate_vector(each, iterations, self.values) for each in expressions)
        return not any(np.isnan(result.values).any() for result in results)

    def evaluate(
        self, expression: Expression, loops: tuple[Loop, ...], point: Point | None = None
    ) -> FloatArray:
        """Return `expression` over all iterations of `loops`, at `point` or else from the data."""
        try:
            iterations = graphs.expand_loops(loops, self.values)
        except SizeLimitError:
            iterations = None
        values = point or self.values
        return evaluate_vector(expression, iterations or IterationSpace(), values).values

    def restrict_relation(
        self, relation: Relation, mask: BoolArray | None = None, dense: bool = False
    ) -> Relation:
        """Return `relation` over the iterations in `mask`, with counters valid as subscripts.

        If `dense`, an array subscripted by those counters has no undefined elements.
        """
        statement = self.expand_relation(relation)
        if statement is None or not relation.loops:
            return relation
        iterations = statement.iterations
        counters = np.array(list(iterations.counters.values()))
        is_subscript = counters.min() >= 1 and not (counters % 1).any()
        is_compact = counters.max(axis=1).prod() <= iterations.count * (1 if dense else 20)
        if (mask is None or mask.all()) and is_subscript and is_compact:
            return relation
        iterations = iterations if mask is None else iterations[np.flatnonzero(mask)]
        return self.tabulate_iterations(relation, iterations)

    def tabulate_iterations(self, relation: Relation, iterations: IterationSpace) -> Relation:
        """Return `relation` in a single loop over a constant table of `iterations`."""
        row, loop = self.create_loop("row", tree.build_number(iterations.count), relation.line)
        replacements: dict[str, Expression] = {}
        for name, values in iterations.counters.items():
            column = self.create_name(f"{relation.target.name}.{name}")
            self.values[column] = values
            literal = Call("c", tuple(map(tree.build_number, values.tolist())))
            self.constants.append(Relation(Variable(column), literal, relation.line))
            replacements[name] = Variable(column, (row,))
        substitute = partial(tree.substitute_names, replacements=replacements)
        return replace(replace(relation, loops=()).map_expressions(substitute), loops=(loop,))

    def create_loop(self, stem: str, stop: Expression, line: int) -> tuple[Variable, Loop]:
        """Return a new counter and its loop from 1 to `stop`."""
        counter = self.create_name(stem)
        return Variable(counter), Loop(counter, expand_formula("1:a", stop), line)

    def create_node(self, source: Relation, role: str) -> Variable:
        """Return an auxiliary node with one element per iteration of `source`."""
        subscripts = tuple(Variable(loop.counter) for loop in source.loops)
        return Variable(self.create_name(f"{source.target.name}.{role}"), subscripts)

    def create_pseudo_observation(
        self, source: Relation, role: str, value: int, distribution: Expression
    ) -> Relation:
        """Return an auxiliary observation, which multiplies the posterior by its density."""
        node, line, loops = self.create_node(source, role), source.line, source.loops
        self.constants.append(Relation(node, tree.build_number(value), line, loops=loops))
        self.needs_explicit_deviance = True
        return Relation(node, distribution, line, True, loops)

    def create_factor(self, source: Relation, log_density: Expression) -> Relation:
        """Return an auxiliary observation that adds `log_density` to the log posterior."""
        factor = self.create_pseudo_observation(source, "zero", 0, Call("dloglik", (log_density,)))
        self.factor_names.add(factor.target.name)
        return factor
