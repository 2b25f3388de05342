"""The ONNX graph that bridges add to."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from flatlite.base.arrays import Array
from flatlite.ops.contract import Spec

OPSET = 18
IR_VERSION = 8  # the one that came with that opset; `onnx` would write its newest, which a runtime may not know

# A tensor of the model, the name of a result, a constant, or an omitted input.
# Plain numbers take the types that ONNX mostly asks for: float32, and int64 for shapes and axes.
OnnxValue = Spec | str | Array | float | Sequence[int] | None


class _OnnxNode(NamedTuple):
    """One ONNX operator, kept as plain data until the graph is serialised."""

    op_type: str
    inputs: list[str]
    output: str
    attributes: Mapping[str, Any]


class OnnxGraph:
    """An ONNX graph under construction, to which bridges add operators.

    Values are named by a counter, so no text from a model gets in. Nothing is copied before `serialize`.
    """

    def __init__(self, inputs: Sequence[Spec]) -> None:
        self._inputs = {f"input{number}": spec for number, spec in enumerate(inputs)}
        self._names = {spec: name for name, spec in self._inputs.items()}
        self._constants: dict[str, Array] = {}
        self._nodes: list[_OnnxNode] = []
        self.checks: dict[str, Callable[[Array], None]] = {}

    def add(self, op_type: str, /, *inputs: OnnxValue, **attributes: Any) -> str:
        """Add an ONNX operator, and return the name of its output."""
        output = f"value{len(self._nodes)}"
        input_names = [self.name(value) for value in inputs]
        self._nodes.append(_OnnxNode(op_type, input_names, output, attributes))
        return output

    def check(self, value: OnnxValue, test: Callable[[Array], None]) -> None:
        """Have `test` see a value after each run. It is how to refuse data, as an ONNX graph cannot raise."""
        self.checks[self.add("Identity", value)] = test

    def name(self, value: OnnxValue) -> str:
        """The name of a value in the graph. An array, a number or a constant tensor is added as a constant.

        A tensor that is neither an input, nor a result so far, nor a constant raises `NotConstant`.
        """
        if value is None:
            return ""  # how ONNX marks an omitted input
        if isinstance(value, str):
            return value
        if isinstance(value, Spec):
            if value not in self._names:
                self._names[value] = self.name(value.constant())
            return self._names[value]
        if not isinstance(value, np.ndarray | np.generic):
            value = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.asarray(value)
        return name

    def define(self, spec: Spec, name: str) -> None:
        """Note that the ONNX value `name` holds the model's tensor `spec`."""
        self._names[spec] = name

    def serialize(self, outputs: Mapping[str, Spec]) -> bytes:
        """The model, whose outputs are the given ones and then the checked values."""
        nodes = [helper.make_node(node.op_type, node.inputs, [node.output], **node.attributes) for node in self._nodes]
        checked = [helper.make_empty_tensor_value_info(name) for name in self.checks]
        constants = [numpy_helper.from_array(array, name) for name, array in self._constants.items()]
        graph = helper.make_graph(nodes, "partition", _declared(self._inputs), _declared(outputs) + checked, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        return bytes(model.SerializeToString())


def onnx_type(spec: Spec) -> int:
    """ONNX's number for a tensor's dtype."""
    return int(helper.np_dtype_to_tensor_dtype(spec.dtype))


def _declared(tensors: Mapping[str, Spec]) -> list[Any]:
    """The declarations of a graph's inputs or outputs: each one's name, type and shape."""
    return [helper.make_tensor_value_info(name, onnx_type(spec), spec.shape) for name, spec in tensors.items()]
