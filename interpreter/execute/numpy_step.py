"""Running one node on its NumPy op."""

from collections.abc import Sequence

from flatlite.base.arrays import Array
from flatlite.interpreter.delegates.step import Step
from flatlite.interpreter.execute.program_memory import Arrays
from flatlite.ops.contract import Spec
from flatlite.ops.evaluate import evaluate, raise_blamed
from flatlite.ops.graph import Node, Work


class NumpyStep(Step):
    """A node bound to a program's arrays. Static outputs are copied to their places, and dynamic ones replaced."""

    def __init__(self, node: Node, arrays: Arrays) -> None:
        self.node = node
        self.arrays = arrays

    def __call__(self) -> None:
        node = self.node
        arrays = self.arrays
        try:  # costs nothing, unlike `blame`
            inputs = [self._input(spec) if spec else None for spec in node.inputs]
            for spec, result in zip(node.outputs, self._results(inputs), strict=True):
                if node.dynamic:
                    arrays[spec] = result.copy()  # it may be a view of arena memory that is about to be reused
                else:
                    arrays[spec][...] = result
        except Exception as error:
            raise_blamed(node, error)

    def _input(self, spec: Spec) -> Array:
        """An input's array. A user's op gets a read-only view, since it must not change what others read."""
        array = self.arrays[spec]
        if not self.node.is_stock and not spec.is_variable:
            array = array.view()
            array.flags.writeable = False
        return array

    def _results(self, inputs: list[Array | None]) -> list[Array]:
        scratch = [self.arrays[spec] for spec in self.node.scratch]
        state = [self.arrays[spec] for spec in self.node.state]
        return evaluate(self.node, inputs, scratch, state)

    def held_memory(self) -> Sequence[Array] | None:
        has_programs = getattr(self.node.op, "calls_subgraphs", False)
        return None if has_programs else ()

    def _work(self, ops: Sequence[tuple[int, str]]) -> Work:
        from flatlite.interpreter.execute.multiply_adds import multiply_adds  # only the profiler needs it

        tensors = [spec for spec in (*self.node.inputs, *self.node.outputs) if spec]
        return Work(ops, multiply_adds(self.node), sum(self.arrays[spec].nbytes for spec in tensors))
