"""A graph rewrite that carries a new batch size through RESHAPEs that have the old one written into them.

With the input x resized from [1, 4] to [3, 4]:

    y = RESHAPE(x, constant [1, 2, 2])    →    y = RESHAPE(x, constant [3, 2, 2])

`prepare_entry` asks for this only if the model is invalid as it stands, or the user has said that the first axis holds
separate samples. A RESHAPE is rewritten if:

- the resized inputs all differ from the file's in the same way, in their first axis alone;
- its shape is stored in the file, as a constant or an option, and has no -1 if the file marks the batch axis as free;
- its input has a static shape, which differs from the file's in one axis, by the change of batch size;
- the shape has the old batch size on an axis that keeps the samples apart.

Where samples would be mixed or dropped, by a RESHAPE or by another op, the model is refused.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from flatlite.base.arrays import Shape, read_only
from flatlite.base.errors import OpError
from flatlite.interpreter.prepare.partial_graph import Batch
from flatlite.interpreter.prepare.rewrites.interface import Site
from flatlite.ops.contract import Spec, require
from flatlite.ops.graph import Graph, Node
from flatlite.schema.model import Subgraph
from flatlite.shapes.sizes import array_of

ADVICE = "Interpreter.run takes a batch for such a model, and runs it sample by sample"


def find_batch(subgraph: Subgraph, given: Mapping[int, Spec]) -> Batch | None:
    """The change of batch size, if the resized inputs all differ from the file's in that one way alone."""
    changes = []  # not a set, which would compare symbolic sizes without adding a guard
    for index in given.keys() & set(subgraph.inputs):
        tensor = subgraph.tensors[index]
        shape = given[index].shape
        if shape != tensor.shape:
            if len(shape) < 2 or shape[1:] != tensor.shape[1:]:
                return None
            changes.append(Batch(old=tensor.shape[0], new=shape[0], is_declared=tensor.is_free(0)))
    if changes and all(change == changes[0] for change in changes):
        return changes[0]
    return None


def carry_batch(reshape: Node, site: Site) -> Node:
    """The RESHAPE with a constant shape that has the new batch size, if it had the old one."""
    graph = site.graph
    x = reshape.inputs[0] if reshape.inputs else None
    if graph.batch is None or x is None or x in graph.dynamic:
        return reshape
    target = _stored_target(reshape, site)
    if target is None:
        return reshape
    declared = graph.subgraph.tensors[site.operator.inputs[0]].shape
    carried = _carried_target(graph.batch, target, declared, x.shape)
    if carried == target:
        return reshape
    graph.has_carried_batch = True
    shape = Spec([len(carried)], np.int32, value=read_only(array_of(carried, np.int32)))
    return reshape._replace(inputs=(x, shape))


def _stored_target(reshape: Node, site: Site) -> Shape | None:
    """The shape that the file gives a RESHAPE. None if the graph computes it, since then it follows the batch."""
    shape = reshape.inputs[1] if len(reshape.inputs) > 1 else None
    if not (shape and shape.ndim == 1 and shape.dtype == np.int32):
        return tuple(reshape.options.get("new_shape") or ())
    if shape.value is None or site.graph.subgraph.tensors[site.operator.inputs[1]].data is None:
        return None
    return tuple(shape.value.tolist())


def _carried_target(batch: Batch, target: Shape, declared: Shape, actual: Shape) -> Shape:
    """What a RESHAPE's `target` shape must be, now that its input has the shape `actual` and not the `declared` one."""
    known_size = prod(size for size in target if size != -1)
    has_wildcard = -1 in target
    changed_axes = [axis for axis, (old, new) in enumerate(zip(declared, actual, strict=False)) if old != new]
    if len(declared) != len(actual) or len(changed_axes) != 1 or known_size <= 0:
        return target
    if has_wildcard and batch.is_declared:
        return target

    # The output's shape at the old batch size.
    result = [prod(declared) // known_size if size == -1 else size for size in target]
    if prod(result) != prod(declared):
        return target

    # The samples stay apart only on an axis that has as many elements before it as the input's batch axis has.
    (batch_axis,) = changed_axes
    aligned_axes = [axis for axis in range(len(result)) if prod(result[:axis]) == prod(declared[:batch_axis])]
    candidates = [axis for axis in aligned_axes if result[axis] == batch.old]
    if (declared[batch_axis], actual[batch_axis]) == (batch.old, batch.new):
        if batch_axis in candidates:
            result[batch_axis] = batch.new
            return tuple(result)
        if len(candidates) == 1:
            result[candidates[0]] = batch.new
            return tuple(result)

    # The -1 will take up the new samples. That keeps them apart if it stood for 1, or merges the batch with later axes.
    if has_wildcard and batch.old == 1:
        wildcard = target.index(-1)
        is_merged = wildcard in aligned_axes and not any(axis < wildcard for axis in candidates)
        require(
            result[wildcard] == 1 or is_merged,
            f"its constant shape {list(target)} would fold the batch of {list(actual)} into another axis. {ADVICE}",
        )
    return target


def check_batch_survives(batch: Batch, graph: Graph) -> None:
    """Refuse a graph in which some other op with the old batch size written into it drops samples.

    Such an op reads a tensor whose size has changed, but its outputs are as large as in the file.
    """
    in_file = graph.subgraph.tensors
    resized = {spec for index, spec in graph.tensors.items() if spec.size != prod(in_file[index].shape)}
    for node in graph.nodes:
        has_static_outputs = node.outputs and not (node.is_folded or node.dynamic)
        if has_static_outputs and not resized.isdisjoint(node.inputs) and resized.isdisjoint(node.outputs):
            raise OpError(f"{node} is made for a batch of {batch.old}, and cannot keep {batch.new} apart. {ADVICE}")
