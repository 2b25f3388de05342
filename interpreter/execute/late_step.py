"""Running a node whose input shapes, or the values that its prepare step needs, are known only during a run."""

from collections.abc import Hashable, Sequence
from math import inf

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.limits import Limits
from flatlite.base.lru_cache import ByteBudget, LruCache
from flatlite.interpreter.execute.numpy_step import NumpyStep
from flatlite.interpreter.execute.program_memory import Arrays
from flatlite.interpreter.execute.state import SubgraphState
from flatlite.ops.contract import NotConstant, Spec, require
from flatlite.ops.evaluate import evaluate
from flatlite.ops.graph import Node

BYTES_PER_RECORD = 4096  # of Python's objects, roughly


class LateStep(NumpyStep):
    """A NumPy op that is prepared when its inputs arrive. An LRU cache keeps it prepared for the inputs it has seen."""

    def __init__(self, node: Node, arrays: Arrays, state: SubgraphState, budget: ByteBudget, limits: Limits) -> None:
        super().__init__(node, arrays)
        self._subgraph_state = state
        self._state: list[Array] = []
        self._needed: set[int] = set()  # the inputs whose values the prepare step asked for
        self._prepared = LruCache[Node](budget)
        self._unknown_bytes = budget.max_bytes // 4
        self._max_tensor_bytes = inf if limits.tensor_bytes is None else limits.tensor_bytes
        self._for_any_size: Node | None = None

    def __call__(self) -> None:
        if not (self._for_any_size and self._ran_at_any_size(self._for_any_size)):
            super().__call__()

    def _ran_at_any_size(self, ready: Node) -> bool:
        """Try a record that `takes_any_size`. Whatever is amiss is left to the prepare step, which can name it."""
        arrays = self.arrays
        inputs = [arrays[spec] for spec in self.node.inputs if spec is not None]
        if sum([array.nbytes for array in inputs]) > self._max_tensor_bytes:
            return False
        try:
            result = ready.op.run(*inputs)
        except (ValueError, MemoryError):
            return False
        arrays[self.node.outputs[0]] = result
        return bool(result.ndim == ready.outputs[0].ndim)

    def held_memory(self) -> None:
        """It cannot tell, as its results and its prepared ops come only with the runs."""

    def _results(self, inputs: list[Array | None]) -> list[Array]:
        ready = self._prepared.get(self._key_of(inputs)) or self._prepare(inputs)
        if ready.op is None:
            return [spec.constant() for spec in ready.outputs]
        scratch = [np.empty(spec.shape, spec.dtype) for spec in ready.scratch]
        return evaluate(ready, inputs, scratch, self._claimed(ready.state) if ready.state else [])

    def _claimed(self, specs: Sequence[Spec]) -> list[Array]:
        """The op's state, in arrays of the shapes that it now asks for."""
        if [array.shape for array in self._state] != [spec.shape for spec in specs]:
            self._state = [np.empty(spec.shape, spec.dtype) for spec in specs]
        self._subgraph_state.claim(("op", self.node.position), specs, self._state)
        return self._state

    def _key_of(self, inputs: list[Array | None]) -> Hashable:
        """All that the prepare step sees: the shapes, and the values that it has asked for."""
        shapes = tuple([None if array is None else array.shape for array in inputs])
        if not self._needed:
            return shapes
        return shapes, *[(number, _contents(inputs[number])) for number in self._needed]

    def _prepare(self, inputs: list[Array | None]) -> Node:
        """Prepare the op for these inputs. Each time that it asks for another input's value, it is given that too."""
        assert self.node.prepare_later
        while True:
            specs = [self._actual(number, array) for number, array in enumerate(inputs)]
            try:
                prepared = self.node.prepare_later(specs)
                break
            except NotConstant as missing:
                number = specs.index(missing.spec)
                # `_actual` gives a variable tensor no value, so the op would ask for ever.
                require(not missing.spec.is_variable, f"its input {number} cannot be a variable tensor")
                self._needed.add(number)
        ready = self.node._replace(inputs=tuple(specs), prepare_later=None, **prepared._asdict())
        self._prepared.put(self._key_of(inputs), ready, self._bytes_of(ready))
        if ready.is_stock and getattr(ready.op, "takes_any_size", False):
            self._for_any_size = ready
        return ready

    def _bytes_of(self, ready: Node) -> int:
        """What a prepared node keeps. Any tables in its record are taken to be no larger than its results."""
        if getattr(ready.op, "calls_subgraphs", False):
            return self._unknown_bytes
        values = [spec for number, spec in enumerate(ready.inputs) if spec and number in self._needed]
        return BYTES_PER_RECORD + sum(spec.nbytes for spec in (*values, *ready.outputs))

    def _actual(self, number: int, array: Array | None) -> Spec | None:
        """The Spec of an input as it has arrived."""
        spec = self.node.inputs[number]
        if spec is None or array is None or spec.is_variable:
            return spec
        if spec.value is not None:
            return spec.shaped(spec.shape, array)  # the program's own copy, not the file's
        return spec.shaped(array.shape, array.copy() if number in self._needed else None)


def _contents(array: Array | None) -> Hashable:
    """An array's values, as part of a key.

    Resources and lists count by identity. The prepared node keeps them alive, so no other takes their id.
    """
    assert array is not None
    if array.dtype != object:
        return array.tobytes()
    return tuple(item if isinstance(item, bytes) else id(item) for item in array.flat)
