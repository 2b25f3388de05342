"""Telling weights from constants that depend on the input shapes, which must stay out of the disk cache.

A causal mask that is folded from SHAPE, or the index table of a resize, is another array for every input shape.
Saving those would fill the cache with entries that are never read again.
"""

from collections.abc import Iterable
from weakref import WeakValueDictionary

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import varies

MIN_WEIGHT_BYTES = 256  # a smaller constant is an axis, a size or a scalar, and expands to nothing large by itself


class ShapeConstants:
    """The values that were folded from a resized shape. They are known by identity, also inside called subgraphs."""

    def __init__(self) -> None:
        self._values = WeakValueDictionary[int, Array]()

    def __contains__(self, spec: Spec | None) -> bool:
        return spec is not None and id(spec.value) in self._values

    def propagate(self, node: Node, *, is_resized: bool) -> Node:
        """Follow the dependence on shapes through one node. `is_resized` says that its tensors are not as in the file.

        A folded node passes it on to its outputs. Any other node gets `constants_depend_on_shape`.
        """
        inputs = [spec for spec in node.inputs if spec]
        constants = [spec for spec in inputs if spec.value is not None]
        reads_shape_constant = any(spec in self for spec in constants)
        if node.is_folded:
            reads_shape = is_resized and len(constants) < len(inputs)  # as SHAPE and ZEROS_LIKE do
            if reads_shape or reads_shape_constant:
                return node._replace(outputs=tuple(map(self._added, node.outputs)))
            return node
        if getattr(node.op, "calls_subgraphs", False):  # it only copies; weights belong to the subgraphs' own nodes
            return node._replace(constants_depend_on_shape=is_resized or reads_shape_constant)
        # The compiler derives further constants for a node. They are taken to come from its largest one.
        largest = max(constants, key=_stored_bytes, default=None)
        has_weights = largest is not None and largest not in self and _stored_bytes(largest) >= MIN_WEIGHT_BYTES
        if has_weights or not (is_resized or largest in self):
            return node
        return node._replace(constants_depend_on_shape=True)

    def _added(self, spec: Spec) -> Spec:
        """The same constant, now recorded as one that depends on a shape."""
        value = spec.constant().view()  # a new identity, in case the op has passed a weight through
        self._values[id(value)] = value
        return spec.shaped(spec.shape, value)


def differs_from_file(shapes: Iterable[tuple[Shape, Shape]]) -> bool:
    """Whether any actual shape differs from the file's, given pairs of the two.

    A dynamic size always counts as different. It is not compared, since that would add a guard.
    """
    return any(any(map(varies, actual)) or actual != declared for actual, declared in shapes)


def _stored_bytes(constant: Spec) -> int:
    return constant.constant().nbytes
