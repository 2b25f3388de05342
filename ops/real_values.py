"""The quantised nodes that must run on real values, because their op works on codes and reads no scale.

A code is a stored integer, and a coding is the scale and zero point that give its real value.

Copying or comparing codes is right only while all the tensors share one scale and zero point, as they do in nearly
every converted model. Computing with codes as plain integers is never right. LiteRT does both regardless. Here such a
node is dequantised, run in float32 and quantised again, by `ops.widening`.
"""

from collections.abc import Callable, Sequence

import numpy as np

from flatlite.ops.contract import Spec
from flatlite.ops.registry import Registration
from flatlite.schema.model import Quantization

# Whether working on codes would give a wrong result, given their type and their tensors' quantisations, inputs first.
Condition = Callable[[np.dtype[np.generic], Sequence[Quantization]], bool]

# These move, select, order or average codes.
COPYING_OPS = """ARG_MAX ARG_MIN AVERAGE_POOL_2D BROADCAST_TO DEPTH_TO_SPACE DILATE DYNAMIC_UPDATE_SLICE
    EMBEDDING_LOOKUP GATHER GATHER_ND MATRIX_SET_DIAG MAXIMUM MAX_POOL_2D MINIMUM ONE_HOT PAD PADV2 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE SELECT SELECT_V2 SLICE SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT
    SPLIT_V SQUEEZE STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_PAD STRIDED_SLICE TILE TOPK_V2
    TRANSPOSE UNIQUE"""

# These rescale 8-bit codes or refuse to, but take int16 codes as they are.
COPYING_INT16_OPS = "CONCATENATION GREATER GREATER_EQUAL LESS LESS_EQUAL"

# These refuse tensors whose single scales differ, but do not look at scales per channel. The exception is REVERSE_V2,
# which copies its codes: TensorFlow's converter gives it another output scale in a bidirectional LSTM, and such a model
# is to give LiteRT's integers.
COPYING_WHOLE_OPS = "BATCH_TO_SPACE_ND EXPAND_DIMS MIRROR_PAD PACK REVERSE_V2 SPACE_TO_BATCH_ND UNPACK"

# These add, multiply or divide integers, or take the integer 0 for zero.
PLAIN_INTEGER_OPS = """FLOOR_DIV FLOOR_MOD MATRIX_DIAG NEG REDUCE_WINDOW SCATTER_ND STABLEHLO_ADD STABLEHLO_MULTIPLY
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SCATTER WHERE ZEROS_LIKE"""


def input_to_dequantize(op: Registration, inputs: Sequence[Spec | None], outputs: Sequence[Spec]) -> Spec | None:
    """The input that decides a built-in op's type, if the node must run on real values."""
    condition = _CONDITIONS.get(op.name)
    if not condition or op.typed >= len(inputs):
        return None
    x = inputs[op.typed]
    if not x or not _quantization(x) or x.dtype.kind not in "iu" or x.dtype.itemsize > 2:
        return None
    if op.name == "EMBEDDING_LOOKUP" and any(out.is_float for out in outputs):
        return None  # it applies the table's scales itself
    if outputs and outputs[0].dtype == x.dtype and not _quantization(outputs[0]):
        return None  # an output without a scale asks for the codes themselves
    of_same_type = [spec for spec in (*inputs, *outputs) if spec and spec.dtype == x.dtype]
    codings = list(filter(None, map(_quantization, of_same_type)))
    return x if condition(x.dtype, codings) else None


def _quantization(spec: Spec) -> Quantization | None:
    """The tensor's quantisation. A scale of 0 is how a file may say that there is none."""
    found = spec.quantization
    return found if found and found.scales.any() else None


def _has_channels(_dtype: np.dtype[np.generic], codings: Sequence[Quantization]) -> bool:
    """Whether any tensor is quantised per channel."""
    return any(coding.scales.size != 1 for coding in codings)


def _codings_differ(dtype: np.dtype[np.generic], codings: Sequence[Quantization]) -> bool:
    """Whether any code stands for another value in one tensor than in the next, by half a step or more."""
    if _has_channels(dtype, codings):
        return True
    scales = [coding.scales.item() for coding in codings]
    zero_points = {coding.zero_points.item() for coding in codings}
    drift = (max(scales) - min(scales)) * 2 ** (8 * dtype.itemsize)  # over the whole range of codes
    return len(zero_points) > 1 or drift >= min(scales) / 2


def _int16_codings_differ(dtype: np.dtype[np.generic], codings: Sequence[Quantization]) -> bool:
    """The condition of `COPYING_INT16_OPS`."""
    return _codings_differ(dtype, codings) if dtype == np.int16 else _has_channels(dtype, codings)


def _has_unusual_softmax_output(dtype: np.dtype[np.generic], codings: Sequence[Quantization]) -> bool:
    """Whether a uint8 output has another coding than the 1/256 that the fixed-point arithmetic gives."""
    usual = Quantization(np.array([2**-8], np.float32), np.zeros(1, np.int64))
    return dtype == np.uint8 and len(codings) == 2 and _codings_differ(dtype, [codings[1], usual])


_CONDITIONS: dict[str, Condition] = {
    **dict.fromkeys(COPYING_OPS.split(), _codings_differ),
    **dict.fromkeys(COPYING_INT16_OPS.split(), _int16_codings_differ),
    **dict.fromkeys(COPYING_WHOLE_OPS.split(), _has_channels),
    **dict.fromkeys(PLAIN_INTEGER_OPS.split(), lambda _dtype, _codings: True),
    "SOFTMAX": _has_unusual_softmax_output,
}
