"""Running one node on its NumPy op."""

from flatlite.base.arrays import Array
from flatlite.ops.contract import Spec
from flatlite.ops.evaluate import evaluate, raise_blamed
from flatlite.ops.graph import Node

Arrays = dict[Spec, Array]


class NumpyStep:
    """A node bound to a program's arrays. Outputs of fixed shape are copied to their place, and others are replaced."""

    def __init__(self, node: Node, arrays: Arrays) -> None:
        self.node = node
        self.arrays = arrays

    def __call__(self) -> None:
        node, arrays = self.node, self.arrays
        try:  # costs nothing, unlike `blame`
            inputs = [self.readable(spec) if spec else None for spec in node.inputs]
            for spec, result in zip(node.outputs, self.results(inputs), strict=True):
                if node.dynamic:
                    arrays[spec] = result.copy()  # it may be a view of arena memory that is about to be reused
                else:
                    arrays[spec][...] = result
        except Exception as error:
            raise_blamed(node, error)

    def readable(self, spec: Spec) -> Array:
        """A user's op must not change an input that others read, so it gets a read-only view."""
        array = self.arrays[spec]
        if not self.node.is_stock and not spec.is_variable:
            array = array.view()
            array.flags.writeable = False
        return array

    def results(self, inputs: list[Array | None]) -> list[Array]:
        node, arrays = self.node, self.arrays
        return evaluate(node, inputs, [arrays[s] for s in node.scratch], [arrays[s] for s in node.state])
