"""The quantised nodes that must run on real values, because their op works on codes and reads no scale.

Copying or comparing codes is right only while all the tensors share one scale and zero point, as they do in nearly
every converted model. Computing with codes as plain integers is never right. LiteRT does both regardless. Here such a
node is dequantised, run in float32 and quantised again, by `ops.widening`.
"""

from collections.abc import Callable, Sequence

import numpy as np

from flatlite.ops.contract import Spec
from flatlite.ops.registry import Registration
from flatlite.schema.model import Quantization

# Given the type of a node's codes and their tensors' tables, inputs first, whether codes would give a wrong result.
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
    """The input that decides a stock op's type, if the node must run on real values."""
    condition = _CONDITIONS.get(op.name)
    x = inputs[op.typed] if condition and op.typed < len(inputs) else None
    if not condition or not x or not _table(x) or x.dtype.kind not in "iu" or x.dtype.itemsize > 2:
        return None
    if op.name == "EMBEDDING_LOOKUP" and any(out.is_float for out in outputs):
        return None  # it applies the table's scales itself
    if any(out.dtype == x.dtype and not _table(out) for out in outputs[:1]):
        return None  # an output without a scale asks for the codes themselves
    tables = [table for spec in (*inputs, *outputs) if spec and spec.dtype == x.dtype and (table := _table(spec))]
    return x if condition(x.dtype, tables) else None


def _table(spec: Spec) -> Quantization | None:
    """The tensor's quantisation. A scale of 0 is how a file may say that there is none."""
    table = spec.quantization
    return table if table and table.scales.any() else None


def _has_channels(_dtype: np.dtype[np.generic], tables: Sequence[Quantization]) -> bool:
    return any(table.scales.size != 1 for table in tables)


def _codings_differ(dtype: np.dtype[np.generic], tables: Sequence[Quantization]) -> bool:
    """Whether any code stands for another value in one tensor than in the next, by half a step or more."""
    if _has_channels(dtype, tables):
        return True
    scales = [table.scales.item() for table in tables]
    zero_points = {table.zero_points.item() for table in tables}
    drift = (max(scales) - min(scales)) * 2 ** (8 * dtype.itemsize)
    return len(zero_points) > 1 or drift >= min(scales) / 2


def _int16_codings_differ(dtype: np.dtype[np.generic], tables: Sequence[Quantization]) -> bool:
    return _codings_differ(dtype, tables) if dtype == np.int16 else _has_channels(dtype, tables)


def _has_unusual_softmax_output(dtype: np.dtype[np.generic], tables: Sequence[Quantization]) -> bool:
    """Whether a uint8 output has another coding than the 1/256 that the fixed-point arithmetic gives."""
    usual = Quantization(np.array([2**-8], np.float32), np.zeros(1, np.int64))
    return dtype == np.uint8 and len(tables) == 2 and _codings_differ(dtype, [tables[1], usual])


_CONDITIONS: dict[str, Condition] = {
    **dict.fromkeys(COPYING_OPS.split(), _codings_differ),
    **dict.fromkeys(COPYING_INT16_OPS.split(), _int16_codings_differ),
    **dict.fromkeys(COPYING_WHOLE_OPS.split(), _has_channels),
    **dict.fromkeys(PLAIN_INTEGER_OPS.split(), lambda _dtype, _tables: True),
    "SOFTMAX": _has_unusual_softmax_output,
}
