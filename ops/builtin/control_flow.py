"""Ops that call other subgraphs: loops, branches, composites and one-time initialisers."""

from collections.abc import Sequence
from typing import NamedTuple

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.graph import Callee, Context
from flatlite.ops.registry import built_in
from flatlite.schema.model import Subgraph


class While(NamedTuple):
    """A WHILE loop, which replaces the carried values with the body's results for as long as `cond` holds.

    An input that is a constant in `body.graph` is the same in every iteration.
    """

    cond: Callee
    body: Callee
    context: Context

    @property
    def calls_subgraphs(self) -> bool:
        return True

    def run(self, *inputs: Array) -> list[Array]:
        carried = list(inputs)
        held: dict[Spec, Array] = {}  # the callees' memory of the arrays that they were given: see `Callee`
        while self.cond(*carried, held=held)[0].item():
            self.context.check_time()
            carried = self.body(*carried, held=held)
        return carried


class Switch(NamedTuple):
    """IF and CASE: the first input picks a branch, and the rest are that branch's inputs.

    An IF's branches are (else, then), so that the condition is the branch's number.
    """

    branches: tuple[Callee, ...]

    @property
    def calls_subgraphs(self) -> bool:
        return True

    def run(self, selector: Array, *inputs: Array) -> list[Array]:
        return self.branches[_branch_number(selector, len(self.branches))](*inputs)


class Call(NamedTuple):
    """A call of one subgraph, which is given the node's inputs from number `first_input` on."""

    callee: Callee
    first_input: int

    @property
    def calls_subgraphs(self) -> bool:
        return True

    def run(self, *inputs: Array) -> list[Array]:
        return self.callee(*inputs[self.first_input :])


@built_in("WHILE", version=1)
def while_(*inputs: Spec, context: Context, cond_subgraph_index: int, body_subgraph_index: int) -> Prepared:
    """Run the body subgraph on the inputs, and then on its own results, while the condition subgraph gives true.

    The outputs' shapes are dynamic unless the body is known to give back the shapes that it takes.
    """
    _require_present(inputs)
    in_file = _subgraph(context, body_subgraph_index)
    taken = len(in_file.inputs)
    given = len(in_file.outputs)
    require(taken == given == len(inputs), f"it has {len(inputs)} inputs, but its body maps {taken} to {given}")

    # A constant stays one inside the loop only if the body hands that very tensor on.
    carried = []
    for spec, body_input, body_output in zip(inputs, in_file.inputs, in_file.outputs, strict=True):
        is_loop_invariant = body_input == body_output
        carried.append(spec.shaped(spec.shape, spec.value if is_loop_invariant else None))

    cond = context.subgraph(cond_subgraph_index, carried)
    answers = list(cond.graph.outputs)
    is_flag = len(answers) == 1 and answers[0].dtype == bool
    require(
        is_flag and (answers[0].size == 1 or not cond.graph.has_static_outputs),
        f"its condition gives {answers}, expected one bool",
    )
    body = _prepare_speculatively(context, body_subgraph_index, carried)
    _require_same_types(body.graph.outputs, inputs)
    keeps_shapes = _maps_shapes(body, inputs, inputs)
    return Prepared(While(cond, body, context), carried, dynamic=not keeps_shapes)


@built_in("IF", version=1, types="bool")
def if_(
    condition: Spec, *inputs: Spec, context: Context, then_subgraph_index: int, else_subgraph_index: int
) -> Prepared:
    """Run the `then` subgraph on the inputs if the condition is true, and the `else` subgraph if it is not."""
    return _switch(context, condition, inputs, (else_subgraph_index, then_subgraph_index))


@built_in("STABLEHLO_CASE", version=1, types="int32")
def case(index: Spec, *inputs: Spec, context: Context, branch_subgraph_indices: Sequence[int]) -> Prepared:
    """Run the branch that `index` picks on the inputs. An index out of range picks the last."""
    require(branch_subgraph_indices, "it has no branches")
    return _switch(context, index, inputs, branch_subgraph_indices)


@built_in("STABLEHLO_COMPOSITE", version=1)
def composite(*inputs: Spec, context: Context, decomposition_subgraph_index: int) -> Prepared:
    """Run the subgraph that holds a composite op's decomposition."""
    _require_present(inputs)
    return _call(context.subgraph(decomposition_subgraph_index, inputs), first_input=0)


@built_in("CALL_ONCE", version=1)
def call_once(*, context: Context, init_subgraph_index: int) -> Prepared:
    """Run an initialising subgraph once. That happens while preparing, so the node has nothing left to run."""
    context.initialise_with(init_subgraph_index)
    return Prepared(None, [])


def _switch(context: Context, selector: Spec, inputs: Sequence[Spec], indices: Sequence[int]) -> Prepared:
    """Prepare a choice among the subgraphs `indices`. A constant selector makes it a plain call of one of them."""
    _require_present([selector, *inputs])
    require(selector.size == 1, f"a branch is chosen by one value, not by {selector}")
    if selector.value is not None:
        chosen = indices[_branch_number(selector.value, len(indices))]
        return _call(context.subgraph(chosen, inputs), first_input=1)
    branches = tuple(_prepare_speculatively(context, index, inputs) for index in indices)
    outputs = branches[0].graph.outputs
    for branch in branches:
        _require_same_types(branch.graph.outputs, outputs)
    shapes_agree = all(_maps_shapes(branch, inputs, outputs) for branch in branches)
    return Prepared(Switch(branches), outputs, dynamic=not shapes_agree)


def _branch_number(selector: Array, count: int) -> int:
    """Which of `count` branches the selector picks. Any number out of range means the last."""
    number = int(selector.item())
    return number if 0 <= number < count else count - 1


def _call(callee: Callee, first_input: int) -> Prepared:
    """Prepare a call of one subgraph. If all of that folded to constants, so does the call."""
    graph = callee.graph
    if all(node.is_folded for node in graph.nodes) and all(spec.value is not None for spec in graph.outputs):
        return Prepared(None, graph.outputs)
    return Prepared(Call(callee, first_input), graph.outputs, dynamic=not graph.has_static_outputs)


def _prepare_speculatively(context: Context, index: int, inputs: Sequence[Spec]) -> Callee:
    """Prepare a subgraph that may never run.

    If it refuses these inputs but not those that the file declares, its error waits until it is called with them.
    """
    try:
        return context.subgraph(index, inputs)
    except OpError:
        in_file = _subgraph(context, index)
        if len(in_file.inputs) != len(inputs):
            raise
        shapes = [in_file.tensors[tensor].shape for tensor in in_file.inputs]
        if all(spec.shape == shape and spec.value is None for spec, shape in zip(inputs, shapes, strict=True)):
            raise
    return context.subgraph(index, [spec.shaped(shape) for spec, shape in zip(inputs, shapes, strict=True)])


def _subgraph(context: Context, index: int) -> Subgraph:
    """A subgraph as the file declares it, unprepared."""
    require(0 <= index < len(context.model.subgraphs), f"there is no subgraph {index}")
    return context.model.subgraphs[index]


def _maps_shapes(callee: Callee, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> bool:
    """Whether the subgraph is prepared for inputs of these shapes, and always gives outputs of those."""
    graph = callee.graph
    pairs = zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True)
    return graph.has_static_outputs and all(found.shape == expected.shape for found, expected in pairs)


def _require_present(inputs: Sequence[Spec | None]) -> None:
    require(all(inputs), "an input is omitted, but a subgraph needs them all")


def _require_same_types(found: Sequence[Spec], expected: Sequence[Spec]) -> None:
    """Refuse a subgraph's outputs unless their number and dtypes are those expected."""
    given = [spec.dtype.name for spec in found]
    wanted = [spec.dtype.name for spec in expected]
    require(given == wanted, f"a subgraph gives {given}, expected {wanted}")
