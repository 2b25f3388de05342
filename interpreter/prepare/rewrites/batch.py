"""Resizing the batch of a model whose RESHAPEs have the old batch written into them."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from flatlite.base.arrays import Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import Spec, require
from flatlite.ops.graph import Graph
from flatlite.schema.model import Subgraph, Tensor

ADVICE = "Interpreter.run takes a batch for such a model, and runs it sample by sample"


def is_free(tensor: Tensor, axis: int) -> bool:
    """Whether the file says that this axis may have any size."""
    return (tensor.shape_signature or ())[axis : axis + 1] == (-1,)


class Batch(NamedTuple):
    old: int
    new: int
    is_declared: bool  # the file marks the axis as free, so a -1 in a RESHAPE is where its author wanted it

    @classmethod
    def of(cls, subgraph: Subgraph, given: Mapping[int, Spec]) -> "Batch | None":
        """The change, if the resized inputs all differ from the file's in the same way, in the first axis alone."""
        changes = []  # not a set, which would compare traced sizes without the trace's knowledge
        for index in given.keys() & set(subgraph.inputs):
            tensor, shape = subgraph.tensors[index], given[index].shape
            if shape != tensor.shape:
                if len(shape) < 2 or shape[1:] != tensor.shape[1:]:
                    return None
                changes.append(cls(tensor.shape[0], shape[0], is_free(tensor, 0)))
        if changes and all(change == changes[0] for change in changes):
            return changes[0]
        return None

    def carried(self, target: Shape, declared: Shape, actual: Shape) -> Shape:
        """A RESHAPE's constant `target`, now that its input is `actual` and not as `declared`."""
        known = prod(size for size in target if size != -1)
        is_open = -1 in target
        changed = [axis for axis, (old, new) in enumerate(zip(declared, actual, strict=False)) if old != new]
        if len(declared) != len(actual) or len(changed) != 1 or known <= 0 or (is_open and self.is_declared):
            return target
        result = [prod(declared) // known if size == -1 else size for size in target]
        if prod(result) != prod(declared):
            return target

        # The samples stay apart only on an axis that has as many elements before it as the input's batch axis has.
        (axis,) = changed
        aligned = [j for j in range(len(result)) if prod(result[:j]) == prod(declared[:axis])]
        places = [j for j in aligned if result[j] == self.old]
        if (declared[axis], actual[axis]) == (self.old, self.new) and (axis in places or len(places) == 1):
            result[axis if axis in places else places[0]] = self.new
            return tuple(result)
        if is_open and self.old == 1:
            hole = target.index(-1)
            is_merged = hole in aligned and not any(j < hole for j in places)
            require(
                result[hole] == 1 or is_merged,
                f"its constant shape {list(target)} would fold the batch of {list(actual)} into another axis. {ADVICE}",
            )
        return target

    def check_survives(self, subgraph: Subgraph, graph: Graph) -> None:
        """Refuse a graph in which some other op with the old batch written into it drops samples."""
        grown = {spec for index, spec in graph.tensors.items() if spec.size != prod(subgraph.tensors[index].shape)}
        for node in graph.nodes:
            is_sized = node.outputs and not (node.is_folded or node.dynamic)
            if is_sized and not grown.isdisjoint(node.inputs) and grown.isdisjoint(node.outputs):
                raise OpError(f"{node} is made for a batch of {self.old}, and cannot keep {self.new} apart. {ADVICE}")
