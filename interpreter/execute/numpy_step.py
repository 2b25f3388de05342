"""Running one node on its NumPy op."""

import numpy as np

from flatlite.ops.contract import NotConstant, Spec, require
from flatlite.ops.evaluate import evaluate, raise_blamed
from flatlite.ops.graph import Node
from flatlite.schema.model import Array

Arrays = dict[Spec, Array]


def initial_value(spec: Spec) -> Array:
    """What a variable tensor, or an op's state, holds before the first run."""
    if spec.value is not None:
        return np.broadcast_to(spec.value, spec.shape).astype(spec.dtype, order="C")
    if spec.dtype == np.int8 and spec.quantization:
        require(
            -128 <= spec.zero_point <= 127, f"the {spec} state has zero point {spec.zero_point}, which it cannot hold"
        )
        return np.full(spec.shape, spec.zero_point, spec.dtype)
    return np.full(spec.shape, b"" if spec.dtype == object else 0, spec.dtype)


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


class LateStep(NumpyStep):
    """A node that can only be prepared once its inputs exist. It is prepared again whenever they call for it."""

    def __init__(self, node: Node, arrays: Arrays) -> None:
        super().__init__(node, arrays)
        self.needed: set[int] = set()  # the inputs whose values the prepare step asked for
        self.key: object = None
        self.ready = node
        self.state: list[Array] = []

    def reset(self) -> None:
        self.state = [initial_value(spec) for spec in self.ready.state]

    def results(self, inputs: list[Array | None]) -> list[Array]:
        if self.key != self.key_of(inputs):
            self.prepare(inputs)
        if self.ready.op is None:
            return [spec.constant() for spec in self.ready.outputs]
        return evaluate(self.ready, inputs, [np.empty(s.shape, s.dtype) for s in self.ready.scratch], self.state)

    def key_of(self, inputs: list[Array | None]) -> object:
        return [x if x is None else (x.shape, i in self.needed and x.tolist()) for i, x in enumerate(inputs)]

    def prepare(self, inputs: list[Array | None]) -> None:
        assert self.node.prepare_later
        self.key = None
        while True:
            specs = [self.actual(i, array) for i, array in enumerate(inputs)]
            try:
                prepared = self.node.prepare_later(specs)
                break
            except NotConstant as missing:
                self.needed.add(specs.index(missing.spec))
        self.ready = self.node._replace(inputs=tuple(specs), prepare_later=None, **prepared._asdict())
        if [array.shape for array in self.state] != [spec.shape for spec in prepared.state]:
            self.reset()
        self.key = self.key_of(inputs)  # last, so that an interrupt leaves it unprepared

    def actual(self, number: int, array: Array | None) -> Spec | None:
        spec = self.node.inputs[number]
        if spec is None or array is None or spec.is_variable:
            return spec
        if spec.value is not None:
            return spec.shaped(spec.shape, array)  # the program's own copy, not the file's
        return spec.shaped(array.shape, array.copy() if number in self.needed else None)
