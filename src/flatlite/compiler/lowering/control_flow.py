"""Subgraphs, inlined; and resource variables."""

from collections.abc import Iterator, Sequence
from weakref import WeakValueDictionary

from flatlite.compiler.ir.control import Jump, Label, Part, attribute, block
from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, Unsupported, need
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.lowering.common import inputs, literal, operate
from flatlite.compiler.lowering.rules import lower, rule
from flatlite.ops.builtin.control_flow import Call
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph, Node

_BUFFERS = WeakValueDictionary[int, Spec]()  # all who use one resource variable must see one buffer


def _inlined(graph: Graph, given: Sequence[View | None], results: Sequence[View | None]) -> list[Task]:
    """The graph's tasks, between copies from `given` and to `results`."""
    need(not graph.dynamic, "a subgraph's shapes depend on the data")
    need(not any(spec.is_variable for spec in graph.tensors.values()), "a subgraph has variable tensors")
    pairs = zip(graph.inputs, given, strict=True)
    tasks = [assign(spec, view) for spec, view in pairs if view and spec.value is None and spec.size]
    for node in graph.nodes:
        need(not node.state, f"in a subgraph, {node} has state")
        try:
            tasks += [] if node.is_folded else lower(node)
        except Unsupported as reason:
            raise Unsupported(f"in a subgraph, {node} is declined: {reason}") from None
    return tasks + [assign(view, spec) for view, spec in zip(results, graph.outputs, strict=True) if view and spec.size]


def _views(specs: Sequence[Spec | None]) -> list[View | None]:
    need(all(spec and (spec.dtype != object or spec.value is not None) for spec in specs), "a resource is not constant")
    return [whole(spec) if spec and spec.dtype != object else None for spec in specs]


def _variables(specs: Sequence[Spec]) -> list[View | None]:
    return [None if spec.dtype == object else temporary(spec.shape, spec.dtype, is_variable=True) for spec in specs]


def _copies(targets: Sequence[View | None], sources: Sequence[View | None]) -> Iterator[Task]:
    return (assign(target, source) for target, source in zip(targets, sources, strict=True) if target and source)


@rule("WHILE", only_moves=True)
def while_(node: Node) -> Iterator[Task]:
    cond, body, given = node.op.cond.graph, node.op.body.graph, _views(node.inputs)
    changing = [
        None if old is new else view
        for old, new, view in zip(body.inputs, body.outputs, _variables(body.inputs), strict=True)
    ]
    carried = [new or old for new, old in zip(changing, given, strict=True)]
    flag, top, end = temporary(cond.outputs[0].shape, bool, is_variable=True), object(), object()
    items: list[Part] = [
        Label(top), *_inlined(cond, carried, [flag]), Jump(flag, end),
        *_inlined(body, carried, changing), Jump(constant(False), top), Label(end),
    ]  # fmt: skip
    yield from _copies(changing, given)
    yield block(node, items, carried)
    yield from _copies(_views(node.outputs), carried)


@rule("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", only_moves=True)
def branch(node: Node) -> Iterator[Task]:
    op, outputs = node.op, _views(node.outputs)
    if isinstance(op, Call):
        for task in _inlined(op.callee.graph, _views(node.inputs[op.first_input :]), outputs):
            attribute(task, node)
            yield task
        return
    selector, *given = _views(node.inputs)
    assert selector
    results, end, items = _variables(node.outputs), object(), list[Part]()
    for number, callee in enumerate(op.branches):
        otherwise = object()
        if number < len(op.branches) - 1:  # any other number means the last
            flag = temporary(selector.shape, bool, is_variable=True)
            items += [assign(flag, operate("eq", selector, literal(number, selector.dtype))), Jump(flag, otherwise)]
        items += [*_inlined(callee.graph, given, results), Jump(constant(False), end), Label(otherwise)]
    yield block(node, [*items, Label(end)], [selector, *given, *results])
    yield from _copies(outputs, results)


@rule("READ_VARIABLE", "ASSIGN_VARIABLE", "FlexReadVariableOp", "FlexAssignVariableOp", only_moves=True)
def variable(node: Node) -> Iterator[Task]:
    spec = node.outputs[0] if node.outputs else inputs(node, 2)[1]
    storage = node.op.variable.pin(spec)
    need(storage is not None, "the variable changes its shape or type")
    buffer = _BUFFERS.setdefault(id(storage), Spec(spec.shape, spec.dtype, value=storage, is_variable=True))
    yield assign(spec, buffer) if node.outputs else assign(buffer, spec)
