"""The registry, and what several bridges need.

A bridge adds a node's ONNX operators to the graph and returns its outputs' names. It declines through `require`.
"""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from flatlite.interpreter.delegates import Bridges, Node
from flatlite.interpreter.delegates.onnxruntime.graph import OnnxGraph, OnnxValue
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics.quantization import Bounds

OnnxBridge = Callable[[OnnxGraph, Node], str | Sequence[str]]
BRIDGES: Bridges[OnnxBridge] = Bridges()
bridge = BRIDGES.register


def operands(node: Node) -> list[Spec]:
    """The inputs that are present."""
    return [spec for spec in node.inputs if spec]


def require_floats(node: Node) -> None:
    x = operands(node)[0]
    require(x.dtype == np.float32, f"its input is {x}, and only float32 is bridged")


def clamped(g: OnnxGraph, x: str, bounds: Bounds) -> str:
    if bounds == (-np.inf, np.inf):
        return x
    return g.add("Relu", x) if bounds == (0, np.inf) else g.add("Clip", x, float(bounds.low), float(bounds.high))


def channels_first(g: OnnxGraph, x: OnnxValue) -> str:
    """ONNX's images are NCHW. ONNX Runtime cancels the transposes between one layer and the next."""
    return g.add("Transpose", x, perm=(0, 3, 1, 2))


def channels_last(g: OnnxGraph, x: OnnxValue) -> str:
    return g.add("Transpose", x, perm=(0, 2, 3, 1))


def keeping_nans(g: OnnxGraph, x: OnnxValue, extreme: Callable[[OnnxValue], str], sign: float = 1.0) -> str:
    """A maximum (or with `sign` −1 a minimum) that is NaN where a term is, which ONNX Runtime's own may not be."""
    marks = g.add("Mul", g.add("Cast", g.add("IsNaN", x), to=TensorProto.FLOAT), sign)
    return g.add("Where", g.add("Equal", extreme(marks), sign), np.nan, extreme(x))
