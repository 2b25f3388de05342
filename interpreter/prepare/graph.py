"""From a subgraph of the file to a prepared graph.

The operators are visited once, in the file's order. For each one, `_Preparation._add_node` does this:

1. Run the graph rewrites that change what an op is given (`rewrites/passes.py`).
2. Shape inference: the op's prepare step gives its outputs' shapes, and the record that back ends read (`node.py`).
3. Constant folding (`folding.py`).
4. Run the graph rewrites that replace a prepared node.

These are not separate sweeps over the graph, because each feeds the next node: a folded value may be the shape that a
later op needs, and a rewrite may give a static shape to a tensor that had none.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import is_

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.interpreter.prepare.budget import Budget
from flatlite.interpreter.prepare.context import ModelContext
from flatlite.interpreter.prepare.folding import ConstantFolder
from flatlite.interpreter.prepare.node import declared, prepare_op
from flatlite.interpreter.prepare.partial_graph import Batch, PartialGraph
from flatlite.interpreter.prepare.rewrites.batch import check_batch_survives, find_batch
from flatlite.interpreter.prepare.rewrites.interface import Site
from flatlite.interpreter.prepare.rewrites.passes import check_node, run_passes, without_dead_nodes
from flatlite.interpreter.prepare.shape_constants import differs_from_file
from flatlite.ops.contract import Formula, NotConstant, ResizeVariable, Spec
from flatlite.ops.evaluate import blame
from flatlite.ops.graph import Graph, Node
from flatlite.schema.model import ABSENT, Operator, Subgraph
from flatlite.shapes.sizes import varying_where_different


def prepare_entry(
    context: ModelContext,
    subgraph: Subgraph,
    inputs: Mapping[int, Spec],
    *,
    keep: Collection[int] = (),
    as_batch: bool = False,
) -> Graph:
    """Prepare a subgraph that a user runs, and may have resized.

    It means what the file says wherever that is valid, as in LiteRT. Otherwise a new batch size is carried through
    the RESHAPEs that have the old one written into them. With `as_batch`, the caller has said that the first axis
    holds separate samples, so only that second reading is right.
    """
    if not as_batch:
        try:
            return prepare_graph(context, subgraph, inputs, keep=keep)
        except OpError:
            if find_batch(subgraph, inputs) is None:
                raise
    return prepare_graph(context, subgraph, inputs, batch=find_batch(subgraph, inputs), keep=keep)


def prepare_graph(
    context: ModelContext,
    subgraph: Subgraph,
    inputs: Mapping[int, Spec],
    *,
    batch: Batch | None = None,
    keep: Collection[int] = (),
    positions: Sequence[int] | None = None,
    dynamic: Collection[int] = (),
) -> Graph:
    """Prepare a subgraph for one set of input shapes, within the model's limits.

    Tensors are given by their index in the file.

        inputs      the shapes, and maybe the values, of those tensors that differ from the file's
        batch       a change of batch size to carry through RESHAPEs
        keep        tensors to compute even where the outputs do not need them
        positions   the operators to prepare; by default all
        dynamic     inputs that may have any shape at run time

    The first attempt is a survey (see `Budget`), and for most models it is the only one. If it left constants unmade
    and the model is within the limits, the graph is prepared again in full.
    """
    if positions is None:
        positions = range(len(subgraph.operators))

    def prepare(budget: Budget) -> Graph:
        budget.spend("ops", len(positions), "preparing each call of a subgraph")
        graph = PartialGraph(context, budget, subgraph, inputs, batch=batch, keep=keep, dynamic=dynamic)
        return _Preparation(graph).run(positions)

    if context.budget:  # a called subgraph spends from its caller's budget
        return prepare(context.budget)
    try:
        context.budget = survey = Budget(context.limits, is_survey=True)
        try:
            surveyed = prepare(survey)
            if not survey.only_counts:
                return surveyed
        except OpError:
            if not survey.only_counts:  # otherwise an op may only have missed a constant
                raise
        context.budget = Budget(context.limits)
        return prepare(context.budget)
    finally:
        context.budget = None


def folded_value(
    context: ModelContext, subgraph: Subgraph, resized: Mapping[int, Shape], index: int, *, carries_batch: bool
) -> Array:
    """Fold tensor `index` again, from only the ops that lead to it."""
    inputs = {input_index: Spec(shape) for input_index, shape in resized.items()}
    batch = find_batch(subgraph, inputs) if carries_batch else None
    part = replace(subgraph, outputs=(index,))
    graph = prepare_graph(context, part, inputs, batch=batch, positions=_positions_leading_to(subgraph, index))
    return graph.outputs[0].constant()


def _positions_leading_to(subgraph: Subgraph, index: int) -> list[int]:
    """The positions of the operators on which tensor `index` depends, in order: its backward slice."""
    needed = {index}
    positions = []
    for position, operator in reversed(list(enumerate(subgraph.operators))):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            positions.append(position)
    return positions[::-1]


class _Preparation:
    """One walk over a subgraph's operators, which fills a `PartialGraph` with nodes and finishes it as a `Graph`."""

    def __init__(self, graph: PartialGraph) -> None:
        self._graph = graph
        self._context = graph.context
        self._subgraph = graph.subgraph
        self._folder = ConstantFolder(graph.context, graph.budget)
        # The tensors whose shapes something already relies on. Only a variable that is not among them can be resized.
        self._settled: set[Spec | None] = set(graph.specs.values())

    def run(self, positions: Sequence[int]) -> Graph:
        for position in positions:
            self._add_node(position)
        return self._finish()

    def _add_node(self, position: int) -> None:
        """Take one operator through the four steps that head this module, and add its node to the graph."""
        operator = self._subgraph.operators[position]
        node = self._unprepared_node(position, operator)
        declared_outputs = node.outputs
        site = self._site(operator, declared_outputs)

        with blame(node):
            check_node(node)
            node = run_passes("before prepare", node, site)
            try:
                node = self._with_shapes(node, site)
            except ResizeVariable as request:
                if request.spec in self._settled:
                    raise
                self._resize_variable(operator.inputs[node.inputs.index(request.spec)], request.shape)
                self._add_node(position)
                return
            if node.prepare_later is None:
                node = self._folder.fold(node)
                if self._graph.is_specialised:
                    node = _with_varying_outputs(node, declared_outputs)
                node = self._context.shape_constants.propagate(node, is_resized=self._is_resized(operator, node))
        self._settled.update(node.inputs)

        if any(spec.is_variable for spec in declared_outputs):
            node = _writing_variables(node, declared_outputs)
        else:
            node = run_passes("after prepare", node, site)
        if not node.is_folded:
            self._settled.update(node.outputs)
        self._graph.add(node, operator)

    def _unprepared_node(self, position: int, operator: Operator) -> Node:
        """The operator as a node that has its actual inputs, but no record yet, and its outputs as in the file."""
        inputs = [None if index == ABSENT else self._graph.spec(index) for index in operator.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = tuple(declared(self._subgraph.tensors[index]) for index in operator.outputs)
        is_built_in = self._context.ops.is_built_in(operator)
        return Node(position, operator.name, operator.options, tuple(inputs), outputs, None, is_stock=is_built_in)

    def _site(self, operator: Operator, outputs: Sequence[Spec]) -> Site:
        """The operator with its prepare step, bound to all but the inputs."""
        tensors = self._subgraph.tensors
        intermediates = [declared(tensors[index]) for index in operator.intermediates]
        sparse_inputs = []
        for number, index in enumerate(operator.inputs):
            if index != ABSENT and tensors[index].sparsity:
                sparse_inputs.append(number)
        prepare = partial(prepare_op, self._context, operator, outputs, intermediates, sparse_inputs)
        return Site(self._graph, operator, prepare)

    def _with_shapes(self, node: Node, site: Site) -> Node:
        """Shape inference: the node with its op's record and its outputs' actual shapes.

        If the op needs a shape or a value that only a run can tell, the node keeps its prepare step for then.
        """
        if self._graph.dynamic.isdisjoint(node.inputs):
            try:
                return node._replace(**site.prepare(node.inputs)._asdict())
            except NotConstant:
                pass
        return node._replace(dynamic=True, prepare_later=site.prepare)

    def _resize_variable(self, index: int, shape: Shape) -> None:
        """Give a recurrent op's state the shape that the op asked for. It can ask only once."""
        resized = _reshaped(self._graph.specs[index], shape)
        self._graph.set_spec(index, resized)
        self._settled.add(resized)

    def _is_resized(self, operator: Operator, node: Node) -> bool:
        """Whether any of the node's tensors has another shape than in the file."""
        if not self._graph.has_resized_input:  # then any difference is a converter's, and the same at each start
            return False
        inputs = zip(node.inputs, operator.inputs, strict=False)
        outputs = zip(node.outputs, operator.outputs, strict=True)
        tensors = self._subgraph.tensors
        return differs_from_file((spec.shape, tensors[index].shape) for spec, index in (*inputs, *outputs) if spec)

    def _finish(self) -> Graph:
        """Drop what the rewrites left unused, and make the checks that need the whole graph."""
        graph = self._graph
        finished = Graph(
            nodes=tuple(without_dead_nodes(graph)),
            inputs=tuple(map(graph.spec, self._subgraph.inputs)),
            outputs=tuple(map(graph.spec, self._subgraph.outputs)),
            tensors=graph.specs,
            dynamic=frozenset(graph.dynamic),
            subgraph=self._subgraph,
            carries_batch=graph.has_carried_batch,
        )
        if graph.budget.only_counts:
            # Inputs and outputs that overflow the arena would be refused later too, but only after all the folding.
            ports = {*finished.inputs, *finished.outputs} - graph.dynamic
            port_bytes = sum(spec.nbytes for spec in ports if not self._folder.is_constant(spec))
            self._context.limits.check("arena_bytes", port_bytes, "the arena")
        if graph.batch and graph.has_carried_batch:
            check_batch_survives(graph.batch, finished)
        return finished


def _with_varying_outputs(node: Node, declared_outputs: Sequence[Spec]) -> Node:
    """The node with a SymInt for each output size that differs from the file's.

    A size that comes from the values of a computed shape is a plain int, but is likely not the file's.
    """
    shapes = []
    has_changed = False
    for out, in_file in zip(node.outputs, declared_outputs, strict=True):
        shape = varying_where_different(out.shape, in_file.shape)
        shapes.append(shape)
        if not all(map(is_, out.shape, shape)):  # by identity, since a SymInt equals its value
            has_changed = True
    if not has_changed:
        return node
    outputs = tuple(out.shaped(shape, out.value) for out, shape in zip(node.outputs, shapes, strict=True))
    return node._replace(outputs=outputs)


def _writing_variables(node: Node, declared_outputs: Sequence[Spec]) -> Node:
    """A node whose outputs are variable tensors, as one that gives a recurrent op its first state.

    That state is never a constant, since the recurrent op overwrites it. So a node that was folded gets an op again,
    which writes the folded values on each run.
    """
    if node.is_folded and node.outputs:
        values = [spec.constant() for spec in node.outputs]
        # LiteRT widens a float16 constant only once, so the state that starts as those zeros lasts between runs.
        lasts_between_runs = node.name == "DEQUANTIZE" and not values[0].any()
        if not lasts_between_runs:
            node = node._replace(op=Formula(lambda *_: values))
    pairs = zip(declared_outputs, node.outputs, strict=True)
    return node._replace(outputs=tuple(_reshaped(in_file, out.shape) for in_file, out in pairs))


def _reshaped(spec: Spec, shape: Shape) -> Spec:
    """As `Spec.shaped`, but a variable stays a variable."""
    return Spec(shape, spec.dtype, spec.quantization, None, spec.stored_type, spec.is_variable)
