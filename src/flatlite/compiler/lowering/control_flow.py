"""Rules for control flow, whose subgraphs are inlined, and for resource variables.

A loop or a branch becomes one block: a task that holds other tasks, labels and jumps. Resource handles are constants
and hold no data, so in the lists of views here each has None in its place.
"""

from collections.abc import Iterator, Sequence
from weakref import WeakValueDictionary

from flatlite.base.arrays import Array
from flatlite.compiler.ir.control import Jump, Label, Part, attribute_to, block
from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Fault, Task, Unsupported, need
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.lowering.common import inputs, literal, operate
from flatlite.compiler.lowering.reduction import check_flag
from flatlite.compiler.lowering.rules import lower, rule
from flatlite.ops.builtin.control_flow import Call
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph, Node

# The buffer of each resource variable, by the id of its storage. All nodes that use one variable must see one buffer.
_BUFFERS = WeakValueDictionary[int, Spec]()


@rule("WHILE", only_moves=True)
def while_(node: Node) -> Iterator[Task]:
    """Lower a loop to a block, between copies into and out of the loop-carried values.

        top:  keeps_going = cond(carried)
              unless keeps_going, jump to end
              carried = body(carried)
              jump to top
        end:

    A value that the body passes on unchanged is read where it is. Declines if either subgraph cannot be inlined.
    """
    cond = node.op.cond.graph
    body = node.op.body.graph
    initial = _views(node.inputs)
    changing = []
    for before, after, view in zip(body.inputs, body.outputs, _variables(body.inputs), strict=True):
        changing.append(None if before is after else view)
    carried = [new or old for new, old in zip(changing, initial, strict=True)]

    keeps_going = temporary(cond.outputs[0].shape, bool, is_variable=True)
    top = object()
    end = object()
    parts: list[Part] = [
        Label(top),
        *_inlined(cond, carried, [keeps_going]),
        Jump(keeps_going, end),
        *_inlined(body, carried, changing),
        _always_jump(top),
        Label(end),
    ]
    yield from _copies(changing, initial)
    yield block(node, parts, carried)
    yield from _copies(_views(node.outputs), carried)


@rule("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", only_moves=True)
def branch(node: Node) -> Iterator[Task]:
    """Lower a choice of subgraphs to a block that tests the selector against each branch's number in order.

    A plain call of one subgraph is inlined with no block. Declines if any subgraph cannot be inlined.
    """
    op = node.op
    outputs = _views(node.outputs)
    if isinstance(op, Call):
        for task in _inlined(op.callee.graph, _views(node.inputs[op.first_input :]), outputs):
            attribute_to(task, node)
            yield task
        return

    selector, *arguments = _views(node.inputs)
    assert selector
    results = _variables(node.outputs)
    end = object()
    parts: list[Part] = []
    for number, callee in enumerate(op.branches):
        next_branch = object()
        if number < len(op.branches) - 1:  # the last branch is also the default, so it has no test
            is_chosen = temporary(selector.shape, bool, is_variable=True)
            parts.append(assign(is_chosen, operate("eq", selector, literal(number, selector.dtype))))
            parts.append(Jump(is_chosen, next_branch))
        parts += _inlined(callee.graph, arguments, results)
        parts += [_always_jump(end), Label(next_branch)]
    parts.append(Label(end))
    yield block(node, parts, [selector, *arguments, *results])
    yield from _copies(outputs, results)


@rule("READ_VARIABLE", "ASSIGN_VARIABLE", "FlexReadVariableOp", "FlexAssignVariableOp", only_moves=True)
def variable(node: Node) -> Iterator[Task]:
    """Lower a read or a write of a resource variable to a copy. Declines if the variable changes its shape or type."""
    is_read = bool(node.outputs)
    tensor = node.outputs[0] if is_read else inputs(node, 2)[1]
    storage = node.op.variable.pin(tensor)
    need(storage is not None, "the variable changes its shape or type")
    buffer = _buffer_for(storage)
    flag = node.op.variable.assigned_flag
    if is_read:
        if flag is not None:
            message = node.op.variable.unassigned_message
            fault = Fault(message.replace("{", "{{").replace("}", "}}"))  # the name is the model's, and no template
            yield check_flag(whole(_buffer_for(flag)), fault)
        yield assign(tensor, buffer)
    else:
        yield assign(buffer, tensor)
        if flag is not None:
            yield assign(_buffer_for(flag), literal(True, bool))


def _buffer_for(storage: Array) -> Spec:
    """The one buffer that stands for an array of a resource variable."""
    return _BUFFERS.setdefault(id(storage), Spec(storage.shape, storage.dtype, value=storage, is_variable=True))


def _inlined(graph: Graph, arguments: Sequence[View | None], results: Sequence[View | None]) -> list[Task]:
    """A subgraph's tasks, after copies from `arguments` to its inputs and before copies from its outputs to `results`.

    Declines a subgraph that has dynamic shapes, variable tensors, state, or any node that is declined.
    """
    need(not graph.dynamic, "a subgraph's shapes depend on the data")
    need(not any(spec.is_variable for spec in graph.tensors.values()), "a subgraph has variable tensors")
    tasks = []
    for spec, argument in zip(graph.inputs, arguments, strict=True):
        if argument and spec.value is None and spec.size:
            tasks.append(assign(spec, argument))

    for node in graph.nodes:
        need(not node.state, f"in a subgraph, {node} has state")
        if node.is_folded:
            continue
        try:
            tasks += lower(node)
        except Unsupported as reason:
            raise Unsupported(f"in a subgraph, {node} is declined: {reason}") from None

    for result, spec in zip(results, graph.outputs, strict=True):
        if result and spec.size:
            tasks.append(assign(result, spec))
    return tasks


def _always_jump(label: object) -> Jump:
    """An unconditional jump. A `Jump` is taken when its condition is false."""
    return Jump(constant(False), label)


def _views(specs: Sequence[Spec | None]) -> list[View | None]:
    """A view of each tensor, or None for a resource handle. Declines a handle that is not constant."""
    need(all(spec and (spec.dtype != object or spec.value is not None) for spec in specs), "a resource is not constant")
    return [whole(spec) if spec and spec.dtype != object else None for spec in specs]


def _variables(specs: Sequence[Spec]) -> list[View | None]:
    """A temporary like each tensor that may be written more than once, or None for a resource handle."""
    return [None if spec.dtype == object else temporary(spec.shape, spec.dtype, is_variable=True) for spec in specs]


def _copies(targets: Sequence[View | None], sources: Sequence[View | None]) -> Iterator[Task]:
    """A copy from each source to its target, where both exist."""
    for target, source in zip(targets, sources, strict=True):
        if target and source:
            yield assign(target, source)
