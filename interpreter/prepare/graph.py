"""From a subgraph of the file to a prepared graph: resolve each op, infer shapes, and fold constants."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import is_

import numpy as np

from flatlite.base.arrays import Array, Shape, read_only
from flatlite.base.errors import LimitError, OpError
from flatlite.interpreter.prepare.budget import Budget
from flatlite.interpreter.prepare.context import ModelContext
from flatlite.interpreter.prepare.node import declared, like_list, prepare_op
from flatlite.interpreter.prepare.rewrites.batch import Batch
from flatlite.interpreter.prepare.shape_constants import differs_from_file
from flatlite.ops.contract import Formula, NotConstant, Prepared, ResizeVariable, Spec
from flatlite.ops.evaluate import blame, evaluate
from flatlite.ops.graph import Graph, Node
from flatlite.schema.model import ABSENT, Operator, Subgraph
from flatlite.shapes.sizes import Varying, array_of, is_symbolic, where_different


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
            if Batch.of(subgraph, inputs) is None:
                raise
    return prepare_graph(context, subgraph, inputs, batch=Batch.of(subgraph, inputs), keep=keep)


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
    """`inputs` gives the shapes, and maybe the values, of those tensors that differ from the file's.

    The tensors numbered in `keep` are computed even where the outputs do not need them. `positions` picks operators.
    The inputs numbered in `dynamic` may have any shape at run time.
    """
    positions = range(len(subgraph.operators)) if positions is None else positions
    prepare = partial(_Preparation, context, subgraph, positions, inputs, batch, keep, dynamic)
    if context.budget:  # it is a called subgraph
        return prepare(context.budget).graph()
    try:
        context.budget = survey = Budget(context.limits, is_survey=True)
        try:
            graph = prepare(survey).graph()
            if not survey.only_counts:
                return graph
        except OpError:
            if not survey.only_counts:  # otherwise an op may only have missed a constant
                raise
        context.budget = Budget(context.limits)
        return prepare(context.budget).graph()
    finally:
        context.budget = None


def folded_value(
    context: ModelContext, subgraph: Subgraph, resized: Mapping[int, Shape], index: int, *, carries_batch: bool
) -> Array:
    """Fold one tensor again, from only the ops that lead to it."""
    wanted, positions = {index}, list[int]()
    for position, operator in reversed(list(enumerate(subgraph.operators))):
        if not wanted.isdisjoint(operator.outputs):
            wanted.update(operator.inputs)
            positions.append(position)
    part = replace(subgraph, outputs=(index,))
    inputs = {i: Spec(shape) for i, shape in resized.items()}
    batch = Batch.of(subgraph, inputs) if carries_batch else None
    return prepare_graph(context, part, inputs, batch=batch, positions=positions[::-1]).outputs[0].constant()


class _Preparation:
    def __init__(
        self,
        context: ModelContext,
        subgraph: Subgraph,
        positions: Sequence[int],
        inputs: Mapping[int, Spec],
        batch: Batch | None,
        keep: Collection[int],
        dynamic: Collection[int],
        budget: Budget,
    ) -> None:
        budget.spend("ops", len(positions), "preparing each call of a subgraph")
        self.budget = budget
        self.unmade: set[Spec] = set()  # constants that a survey only counted
        self.context = context
        self.subgraph, self.positions = subgraph, positions
        self.batch = batch
        self.wanted = {*subgraph.outputs, *keep}
        self.has_carried_batch = False
        given_shapes = [(spec.shape, subgraph.tensors[index].shape) for index, spec in inputs.items()]
        self.has_resized_input = differs_from_file(given_shapes)
        self.has_marks = any(type(extent) is Varying for spec in inputs.values() for extent in spec.shape)
        self.nodes: dict[int, Node] = {}  # by position
        self.writers: dict[Spec, Node] = {}  # the stock ops among them
        self.orphans: set[Spec] = set()  # tensors that lost a reader to a rewrite
        self.specs: dict[int, Spec] = {}
        self.dynamic: set[Spec] = set()
        self.settled: set[Spec | None] = set()  # tensors whose shapes something already relies on
        for index in {*subgraph.inputs, *inputs}:
            in_file = declared(subgraph.tensors[index])
            spec = like_list(in_file, given := inputs.get(index, in_file))
            self.specs[index] = self.checked(
                Spec(given.shape, spec.dtype, spec.quantization, given.value, spec.stored_type, spec.is_variable), index
            )
        self.settled.update(self.specs.values())
        self.dynamic.update(self.specs[index] for index in dynamic)

    def graph(self) -> Graph:
        for position in self.positions:
            self.nodes[position] = self.node(position, self.subgraph.operators[position])
        nodes = list(self.nodes.values())
        if self.orphans:
            from flatlite.interpreter.prepare.rewrites.list_updates import without_unused

            wanted = {spec for index, spec in self.specs.items() if index in self.wanted}
            nodes = without_unused(nodes, self.orphans, wanted)
        inputs, outputs = (tuple(map(self.spec, indices)) for indices in (self.subgraph.inputs, self.subgraph.outputs))
        dynamic = frozenset(self.dynamic)
        graph = Graph(inputs, outputs, tuple(nodes), self.specs, dynamic, self.subgraph, self.has_carried_batch)
        if self.budget.only_counts:  # the arena would be refused too, but only after all the folding
            ports = {spec for spec in (*inputs, *outputs) if not self.is_constant(spec)} - self.dynamic
            self.context.limits.check("arena_bytes", sum(spec.nbytes for spec in ports), "the arena")
        if self.batch and self.has_carried_batch:
            self.batch.check_survives(self.subgraph, graph)
        return graph

    def spec(self, index: int) -> Spec:
        """A tensor that is read. If no op wrote it, it is a constant or a variable."""
        if index not in self.specs:
            tensor = self.subgraph.tensors[index]
            spec = self.checked(declared(tensor), index)
            if tensor.data is not None:
                self.count_expansion(spec.nbytes - len(tensor.data))
                spec = spec.shaped(spec.shape, self.context.value_of(tensor))
            elif spec.size == 0 and not spec.is_variable:
                spec = spec.shaped(spec.shape, np.empty(spec.shape, spec.dtype))
            self.specs[index] = spec
        return self.specs[index]

    def checked(self, spec: Spec, index: int) -> Spec:
        self.context.check_size(spec, f"tensor {index}")
        return spec

    def count_expansion(self, nbytes: int) -> None:
        self.budget.spend("expanded_bytes", max(nbytes, 0), "folding the model's constants")

    def node(self, position: int, operator: Operator) -> Node:
        inputs = [None if index == ABSENT else self.spec(index) for index in operator.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = tuple(declared(self.subgraph.tensors[index]) for index in operator.outputs)
        intermediates = [declared(self.subgraph.tensors[index]) for index in operator.intermediates]
        is_stock = self.context.ops.is_stock(operator)
        node = Node(position, operator.name, operator.options, tuple(inputs), outputs, None, is_stock=is_stock)
        has_lists = any(spec and spec.stored_type == "VARIANT" for spec in inputs)
        sparse = [
            n for n, index in enumerate(operator.inputs) if index != ABSENT and self.subgraph.tensors[index].sparsity
        ]
        prepare = partial(prepare_op, self.context, operator, outputs, intermediates, sparse)
        with blame(node):
            if has_lists:
                from flatlite.interpreter.prepare.rewrites.dense_lists import require_takes_lists  # few models need it

                require_takes_lists(node)
            if operator.name == "RESHAPE" and is_stock:
                inputs = self.with_batch_carried(operator, inputs)
                node = node._replace(inputs=tuple(inputs))
            try:
                prepared = prepare(inputs) if self.dynamic.isdisjoint(inputs) else None
            except NotConstant:
                prepared = None
            except ResizeVariable as request:
                if request.spec in self.settled:
                    raise
                self.resize(operator.inputs[inputs.index(request.spec)], request.shape)
                return self.node(position, operator)
            if prepared is None:
                node = node._replace(dynamic=True, prepare_later=prepare)
            else:
                node = self.folded(node._replace(**prepared._asdict()))
                node = _with_marks(node, outputs) if self.has_marks else node
                node = self.context.shape_constants.traced_through(node, is_resized=self.is_resized(operator, node))
        if any(spec.is_variable for spec in outputs):
            node = _writing_variables(node, outputs)
        elif node.dynamic and is_stock and operator.name == "CONCATENATION":
            node = self.as_list_update(operator, node)
        elif has_lists and node.op and is_stock and operator.name == "WHILE":
            node = self.as_dense_loop(operator, node, prepare)
        if is_stock:
            self.writers.update(dict.fromkeys(node.outputs, node))
        self.settled.update(inputs, () if node.is_folded else node.outputs)
        self.specs.update(zip(operator.outputs, node.outputs, strict=True))
        if node.dynamic:
            self.dynamic.update(map(self.checked, node.outputs, operator.outputs))
        return node

    def is_resized(self, operator: Operator, node: Node) -> bool:
        """Whether any of the node's tensors has another shape than in the file."""
        if not self.has_resized_input:  # then any difference is a converter's, and the same at each start
            return False
        tensors = self.subgraph.tensors
        pairs = [*zip(node.inputs, operator.inputs, strict=False), *zip(node.outputs, operator.outputs, strict=True)]
        return differs_from_file((spec.shape, tensors[index].shape) for spec, index in pairs if spec)

    def as_list_update(self, operator: Operator, join: Node) -> Node:
        """The concatenation with a fixed shape, if it replaces an item between slices that nothing else reads."""
        from flatlite.interpreter.prepare.rewrites.list_updates import find_update  # few models need it

        update, parts = find_update(join, self.writers, self.dynamic), operator.inputs[:3:2]
        if update is None or any(len(self.readers[index]) > 1 or index in self.wanted for index in parts):
            return join
        self.count_expansion(update.corners.nbytes)
        head, tail = (self.writers[self.specs[index]] for index in parts)
        self.nodes[head.position], join = update.nodes(head, join)
        self.orphans.update(filter(None, head.inputs), tail.outputs)
        self.dynamic.difference_update(head.outputs, tail.outputs)
        return join

    def as_dense_loop(self, operator: Operator, loop: Node, prepare: Callable[..., Prepared]) -> Node:
        """The loop with its lists as tensors, if they have fixed shapes and are only read after it."""
        from flatlite.interpreter.prepare.rewrites.dense_lists import READERS, dense_loop

        pairs = zip(operator.outputs, loop.outputs, strict=True)
        lists = [index for index, spec in pairs if spec.stored_type == "VARIANT" and spec.dtype == object]
        readers = [reader for index in lists for reader in self.readers[index]]
        are_read = all(op.name in READERS and self.context.ops.is_stock(op) for op in readers)
        if not (lists and are_read and self.wanted.isdisjoint(lists)):
            return loop
        try:
            with blame(loop):
                dense = dense_loop(loop, self.writers, prepare, may_vary=self.has_marks)
        except (OpError, LimitError):
            return loop
        self.orphans.update(filter(None, set(loop.inputs).difference(dense.inputs)))
        return dense

    @cached_property
    def readers(self) -> Mapping[int, list[Operator]]:
        readers = defaultdict(list)
        for operator in self.subgraph.operators:
            for index in operator.inputs:
                readers[index].append(operator)
        return readers

    def with_batch_carried(self, reshape: Operator, inputs: list[Spec | None]) -> list[Spec | None]:
        x, shape = (*inputs, None, None)[:2]
        if self.batch is None or x is None or x in self.dynamic:
            return inputs
        target = tuple(reshape.options.get("new_shape") or ())
        if shape and shape.ndim == 1 and shape.dtype == np.int32:
            if shape.value is None or self.subgraph.tensors[reshape.inputs[1]].data is None:
                return inputs  # a shape that the graph computes follows the batch by itself
            target = tuple(shape.value.tolist())
        carried = self.batch.carried(target, self.subgraph.tensors[reshape.inputs[0]].shape, x.shape)
        if carried == target:
            return inputs
        self.has_carried_batch = True
        return [x, Spec([len(carried)], np.int32, value=read_only(array_of(carried, np.int32)))]

    def resize(self, index: int, shape: Shape) -> None:
        self.specs[index] = self.checked(_like(self.specs[index], shape), index)
        self.settled.add(self.specs[index])

    def is_constant(self, spec: Spec) -> bool:
        return spec.value is not None or spec in self.unmade

    def folded(self, node: Node) -> Node:
        """The node with its outputs as constants, if they can be nothing else."""
        inputs = [spec for spec in node.inputs if spec]
        has_resources = any(spec.stored_type == "RESOURCE" for spec in (*inputs, *node.outputs))
        has_effects = node.state or not node.is_stock or has_resources
        if node.op is None or has_effects or not inputs or not all(map(self.is_constant, inputs)):
            return node
        if getattr(node.op, "calls_subgraphs", False):  # they may have effects, or never end
            return node
        self.count_expansion(sum(spec.nbytes for spec in node.outputs))
        if self.budget.only_counts and not (_is_small(node) and self.unmade.isdisjoint(inputs)):
            self.unmade.update(node.outputs)
            return node
        scratch = [np.empty(spec.shape, spec.dtype) for spec in node.scratch]
        values = [spec.value if spec else None for spec in node.inputs]
        if any(map(is_symbolic, values)):
            from flatlite.ops.decomposition import of_sizes

            results = [of_sizes(node, values)]
        else:
            results = self.context.timed(partial(evaluate, node, values, scratch, []))()
        if node.dynamic:
            self.count_expansion(sum(result.nbytes for result in results))
        outputs = tuple(spec.shaped(r.shape, read_only(r)) for spec, r in zip(node.outputs, results, strict=True))
        return node._replace(op=None, outputs=outputs, scratch=(), dynamic=False)


def _with_marks(node: Node, in_file: Sequence[Spec]) -> Node:
    """A size that comes from the values of a computed shape has lost its mark, but is likely not the file's."""
    shapes = [where_different(out.shape, known.shape) for out, known in zip(node.outputs, in_file, strict=True)]
    if all(all(map(is_, out.shape, shape)) for out, shape in zip(node.outputs, shapes, strict=True)):
        return node
    return node._replace(outputs=tuple(out.shaped(s, out.value) for out, s in zip(node.outputs, shapes, strict=True)))


def _is_small(node: Node) -> bool:
    """Such results may be the shapes of later ops."""
    return not node.dynamic and all(spec.size <= 64 for spec in node.outputs)


def _writing_variables(node: Node, in_file: Sequence[Spec]) -> Node:
    """A node that gives a recurrent op its first state. That is never a constant, since the op overwrites it."""
    values = [spec.constant() for spec in node.outputs if node.is_folded]
    # LiteRT widens a float16 constant only once, so the state that starts as those zeros lasts between runs.
    if values and (node.name != "DEQUANTIZE" or values[0].any()):
        node = node._replace(op=Formula(lambda *_: values))
    return node._replace(outputs=tuple(_like(out, spec.shape) for out, spec in zip(in_file, node.outputs, strict=True)))


def _like(spec: Spec, shape: Shape) -> Spec:
    return Spec(shape, spec.dtype, spec.quantization, None, spec.stored_type, spec.is_variable)
