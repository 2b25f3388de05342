"""Checks on a model's graphs: tensor indices, the order of writes and reads, and calls between subgraphs."""

from collections.abc import Iterator

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.model import ABSENT, ACCELERATORS, Model, Operator, Subgraph


def validate(model: Model, limits: Limits) -> None:
    """Raise a ModelError unless the model's graphs are well formed, and their calls are within the limits."""
    for index, subgraph in enumerate(model.subgraphs):
        _check_indices(subgraph.inputs, subgraph, f"an input of subgraph {index}")
        _check_indices(subgraph.outputs, subgraph, f"an output of subgraph {index}")
        _check_data_flow(subgraph, index)
    for signature in model.signatures:
        subject = f"signature {signature.key!r}"
        _check_subgraph_index(signature.subgraph, model, subject)
        indices = (*signature.inputs.values(), *signature.outputs.values())
        _check_indices(indices, model.subgraphs[signature.subgraph], subject)
    _check_calls(model, limits)


def called_subgraphs(op: Operator) -> Iterator[int]:
    """The indices of the subgraphs that an op calls, which are found by the names of its options."""
    if op.is_custom:
        return
    for name, value in op.options.items():
        if name.endswith(("subgraph_index", "subgraph")):
            yield value
        elif name in ("branch_subgraph_indices", "called_computations"):
            yield from value


def reachable_subgraphs(model: Model, index: int) -> set[int]:
    """The subgraphs that one calls, directly or through others."""
    found: set[int] = set()
    pending = [index]
    while pending:
        operators = model.subgraphs[pending.pop()].operators
        new = {callee for operator in operators for callee in called_subgraphs(operator)} - found
        found |= new
        pending += new
    return found


def _check_indices(indices: tuple[int, ...], subgraph: Subgraph, subject: str) -> None:
    """Check that each index is that of a tensor. `subject` says, for the error, what holds them."""
    for index in indices:
        if not 0 <= index < len(subgraph.tensors):
            raise ModelError(f"{subject} refers to tensor {index}, but the subgraph has {len(subgraph.tensors)}")


def _check_subgraph_index(index: int, model: Model, subject: str) -> None:
    if not 0 <= index < len(model.subgraphs):
        raise ModelError(f"{subject} refers to subgraph {index}, but the model has {len(model.subgraphs)}")


def _check_data_flow(subgraph: Subgraph, number: int) -> None:
    """Check that each tensor has one source, which comes before its readers. That also rules out cycles.

    Variables are exempt, since they always have a value and may be written again.
    """
    tensors = subgraph.tensors
    # Each tensor that has a value so far, with the words for why it cannot be written.
    sources = dict.fromkeys(subgraph.inputs, "is an input of the subgraph")
    sources |= {index: "is a constant" for index, tensor in enumerate(tensors) if tensor.data is not None}
    for position, op in enumerate(subgraph.operators):
        subject = f"op {position} ({op.name!r}) of subgraph {number}"
        optional = tuple(index for index in op.inputs + op.intermediates if index != ABSENT)
        _check_indices(optional + op.outputs, subgraph, subject)
        for slot, index in enumerate(op.inputs):
            if index in sources or index == ABSENT or tensors[index].is_variable:
                continue
            if op.name == "RESHAPE" and slot == 1 and len(tensors[index].shape) != 1:
                continue  # a placeholder that old converters left; the shape is in the options
            if op.name in ACCELERATORS:
                continue  # the device's own scratch memory
            if any(index in writer.outputs for writer in subgraph.operators[position:]):
                cause = "before it is written: the ops are out of order or form a cycle"
            else:
                cause = "which has no data"
            raise ModelError(f"{subject} reads tensor {index} ({tensors[index].name!r}), {cause}")
        for index in op.outputs:
            if index in sources and not tensors[index].is_variable:
                raise ModelError(f"{subject} writes tensor {index} ({tensors[index].name!r}), which {sources[index]}")
            sources[index] = f"op {position} has already written"


def _check_calls(model: Model, limits: Limits) -> None:
    """Check that the calls between subgraphs have no recursion, and keep to the limits on depth and on ops.

    It is a topological sort (Kahn's algorithm): peel off the subgraphs that call nothing, layer by layer. The layers
    count the depth, and a cycle is left over.
    """
    callees: list[set[int]] = [set() for _ in model.subgraphs]
    callers: list[set[int]] = [set() for _ in model.subgraphs]
    for caller, subgraph in enumerate(model.subgraphs):
        for position, op in enumerate(subgraph.operators):
            for callee in called_subgraphs(op):
                _check_subgraph_index(callee, model, f"op {position} ({op.name!r}) of subgraph {caller}")
                callees[caller].add(callee)
                callers[callee].add(caller)

    # Each call is prepared on its own, so a subgraph's size gains that of its callee for every call that it makes.
    sizes = [len(subgraph.operators) for subgraph in model.subgraphs]
    layer = [index for index, called in enumerate(callees) if not called]
    depth = 0
    while layer:
        limits.check("subgraph_depth", depth, f"the nesting of subgraphs under subgraph {layer[0]}")
        next_layer = []
        for callee in layer:
            for op in model.subgraphs[callee].operators:
                for inner in called_subgraphs(op):
                    sizes[callee] += sizes[inner]
            limits.check("ops", sizes[callee], f"subgraph {callee}, counting the ops of each call,")
            for caller in callers[callee]:
                callees[caller].remove(callee)
                if not callees[caller]:
                    next_layer.append(caller)
        layer = next_layer
        depth += 1
    for index, called in enumerate(callees):
        if called:
            raise ModelError(f"subgraph {index} calls subgraph {min(called)}, which leads to recursion")
