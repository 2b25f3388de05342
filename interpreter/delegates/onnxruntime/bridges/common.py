"""The registry of bridges, and what several of them need.

A bridge adds a node's ONNX operators to the graph `g` and returns its outputs' names. It declines through `require`.
`node.op` is the record that the op's prepare step made, so its options are already checked and resolved.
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
    """Decline a node unless its first input is float32."""
    x = operands(node)[0]
    require(x.dtype == np.float32, f"its input is {x}, and only float32 is bridged")


def clamped(g: OnnxGraph, x: str, bounds: Bounds) -> str:
    """Apply a fused activation, given as the bounds that it clamps to."""
    if bounds == (-np.inf, np.inf):
        return x
    if bounds == (0, np.inf):
        return g.add("Relu", x)
    return g.add("Clip", x, float(bounds.low), float(bounds.high))


def channels_first(g: OnnxGraph, x: OnnxValue) -> str:
    """Transpose NHWC to NCHW, the layout of ONNX's images.

    ONNX Runtime cancels the transposes between one layer and the next.
    """
    return g.add("Transpose", x, perm=(0, 3, 1, 2))


def channels_last(g: OnnxGraph, x: OnnxValue) -> str:
    """Transpose NCHW back to NHWC."""
    return g.add("Transpose", x, perm=(0, 2, 3, 1))


def keeping_nans(g: OnnxGraph, x: OnnxValue, extreme: Callable[[OnnxValue], str], sign: float = 1.0) -> str:
    """A maximum (or with `sign` −1 a minimum) that is NaN where a term is, which ONNX Runtime's own may not be.

    `extreme` adds the reduction or the pool. It is also applied to marks that are `sign` at each NaN and 0 elsewhere,
    where it gives `sign` just if a NaN is among the terms.
    """
    marks = g.add("Mul", g.add("Cast", g.add("IsNaN", x), to=TensorProto.FLOAT), sign)
    has_nan = g.add("Equal", extreme(marks), sign)
    return g.add("Where", has_nan, np.nan, extreme(x))
