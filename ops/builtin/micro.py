"""The prepare steps that give TFLite Micro's integers, for the ops and types in which those are not LiteRT's.

They replace the usual steps under `numerics="micro"`. Besides the keywords of any prepare step, each may name `litert`:
a function that runs the op's usual prepare step, with all its checks. That takes `inputs` and `outputs` to stand in for
the node's own. Most variants call it, and then change a few fields of the record.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import frexp
from typing import TypeVar, cast

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.arithmetic import QuantizedAdd, add_n
from flatlite.ops.builtin.binary import QuantizedSquaredDifference
from flatlite.ops.builtin.blocks import SpaceToBatch
from flatlite.ops.builtin.convolution import Convolution, DepthwiseConvolution, TransposedConvolution
from flatlite.ops.builtin.matmul import FullyConnected
from flatlite.ops.builtin.recurrent.common import batch_of, required, work_of
from flatlite.ops.builtin.recurrent.lstm import SequenceLstm
from flatlite.ops.builtin.recurrent.lstm_integer import require_tanh
from flatlite.ops.builtin.recurrent.lstm_micro import MicroCell
from flatlite.ops.builtin.recurrent.lstm_tensors import LstmTensors
from flatlite.ops.builtin.recurrent.svdf import QuantizedSvdf
from flatlite.ops.builtin.reduction import QuantizedSum
from flatlite.ops.builtin.scanning import cumsum
from flatlite.ops.builtin.softmax import INT16_CUTOFF, Int16Softmax
from flatlite.ops.builtin.unary import NotNegative, fixed_point_inverse_root
from flatlite.ops.contract import Formula, Op, Prepared, Spec, type_name
from flatlite.ops.geometry.indexing import require_same_coding
from flatlite.ops.numerics import fixed_point
from flatlite.ops.numerics.arithmetic import IntegerArithmetic, reach
from flatlite.ops.numerics.elementwise import (
    Encoder,
    Requantize,
    broadcast,
    centred,
    common_scale,
    is_quantized,
    require_symmetric_int16,
    zero_point,
)
from flatlite.ops.numerics.quantization import Bounds, Multiplier, rounding_shift, saturate
from flatlite.ops.numerics.tabulate import ByteTable, apply_libm, byte_codes, interpolated, tabulated
from flatlite.ops.registry import Registration

T = TypeVar("T")
UsualPrepare = Callable[..., Prepared]  # the type of `litert`

SIGMOID_BITS = 4  # the integer bits of the argument of int8 LOGISTIC and TANH
SUM_BITS = 19  # the fraction bits of a sum in ADD_N and CUMSUM

_VARIANTS: dict[str, Registration] = {}


def variant(name: str, types: str = "int8 int16", typed: int = 0) -> Callable[[T], T]:
    """Register Micro's prepare step for an op, where input number `typed` holds codes of one of `types`."""

    def register(prepare: T) -> T:
        _VARIANTS[name] = Registration(name, prepare, types=types, typed=typed)
        return prepare

    return register


def variant_of(name: str, inputs: Sequence[Spec | None]) -> Registration | None:
    """Micro's prepare step for a builtin op with these inputs, if it has one of its own."""
    found = _VARIANTS.get(name)
    if found is None or found.typed >= len(inputs):
        return None
    x = inputs[found.typed]
    if x and is_quantized(x) and type_name(x.dtype) in found.types:
        return found
    return None


def _symmetric(spec: Spec) -> Spec:
    """The tensor with a zero point of 0."""
    table = spec.quantization
    if table is None or not table.zero_points.any():
        return spec
    return replace(spec, quantization=replace(table, zero_points=np.zeros_like(table.zero_points)))


def _symmetric_if_int16(spec: Spec) -> Spec:
    """A stand-in for an activation, since the usual prepare steps refuse an int16 one with a zero point."""
    return _symmetric(spec) if spec.dtype == np.int16 else spec


@variant("FULLY_CONNECTED")
def fully_connected(
    x: Spec,
    weights: Spec,
    bias: Spec | None = None,
    *,
    outputs: Sequence[Spec],
    litert: UsualPrepare,
    fused_activation_function: str,
    quantized_bias_type: str,
) -> Prepared:
    """A dense layer that requantises in fixed point, as convolutions do. int16 tensors may have zero points."""
    out = outputs[0]
    prepared = litert(
        inputs=[_symmetric_if_int16(x), weights, bias], outputs=[_symmetric_if_int16(spec) for spec in outputs]
    )
    dense = cast(FullyConnected, prepared.op)
    usual = cast(IntegerArithmetic, dense.arithmetic)
    # Put back the zero points that the stand-ins hid, and all that depends on them.
    arithmetic = usual._replace(
        input_zero_point=zero_point(x),
        output_zero_point=zero_point(out),
        bounds=Bounds.of(fused_activation_function, out),
        largest_sum=dense.depth * reach(x, x.zero_point) * reach(weights, usual.weight_zero_point),
    )
    has_int32_bias = bias.dtype == np.int32 if bias else quantized_bias_type == "INT32"
    has_32_bit_sums = x.dtype == np.int8 or has_int32_bias
    arithmetic = arithmetic.rounded("twice" if has_32_bit_sums else "once")
    return prepared._replace(op=dense._replace(arithmetic=arithmetic))


@variant("CONV_2D")
@variant("DEPTHWISE_CONV_2D")
def convolution(
    x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, litert: UsualPrepare, fused_activation_function: str
) -> Prepared:
    """A convolution that ignores the zero points of weights and of int16 activations.

    The output's zero point still places the bounds of the fused activation.
    """
    inputs = [_symmetric_if_int16(x), _symmetric(weights), bias]
    prepared = litert(inputs=inputs, outputs=[_symmetric_if_int16(out)])
    return _bounded_for(out, fused_activation_function, prepared)


@variant("TRANSPOSE_CONV", typed=2)
def transposed_convolution(
    shape: Spec,
    weights: Spec,
    x: Spec,
    bias: Spec | None = None,
    *,
    out: Spec,
    litert: UsualPrepare,
    fused_activation_function: str,
) -> Prepared:
    """A transposed convolution that ignores the same zero points as `convolution`."""
    inputs = [shape, _symmetric(weights), _symmetric_if_int16(x), bias]
    prepared = litert(inputs=inputs, outputs=[_symmetric_if_int16(out)])
    return _bounded_for(out, fused_activation_function, prepared)


def _bounded_for(out: Spec, activation: str, prepared: Prepared) -> Prepared:
    """A convolution that was prepared for a stand-in, with the activation's bounds of the output itself."""
    op = cast(Convolution | DepthwiseConvolution | TransposedConvolution, prepared.op)
    arithmetic = op.arithmetic._replace(bounds=Bounds.of(activation, out))
    return prepared._replace(op=op._replace(arithmetic=arithmetic))


@variant("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(
    x: Spec,
    *tensors: Spec | None,
    litert: UsualPrepare,
    fused_activation_function: str,
    cell_clip: float,
    time_major: bool,
) -> Prepared:
    """An integer LSTM over a sequence, with the arithmetic of `MicroCell`.

    Micro has no coupled gates, projection, peepholes or layer normalisation, so a node with any of those is LiteRT's.
    """
    lstm = LstmTensors.of(tensors)
    last_gate = lstm.gates[-1]
    if lstm.is_coupled or lstm.projection or last_gate.peephole or last_gate.norm:
        return litert()
    require_tanh(fused_activation_function)
    cell = MicroCell.of(required(x, "input", rank=3), lstm, batch_of(x, time_major), cell_clip)
    output_size = lstm.sizes()[1]
    result = x.shaped((*x.shape[:2], output_size))
    return Prepared(SequenceLstm(cell, time_major), [result], work=work_of(x, *tensors))


@variant("SVDF", "int8")
def svdf(
    x: Spec, features: Spec, ages: Spec, bias: Spec | None, state: Spec, *, out: Spec, litert: UsualPrepare
) -> Prepared:
    """An SVDF layer that ignores its fused activation."""
    prepared = litert()
    op = cast(QuantizedSvdf, prepared.op)
    return prepared._replace(op=op._replace(bounds=Bounds.of("NONE", out)))


@variant("ADD", "int16")
def int16_add(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    """a + b, always by way of a common scale."""
    return _int16_sum(a, b, 1, out, fused_activation_function)


@variant("SUB", "int16")
def int16_subtract(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    """a − b, always by way of a common scale."""
    return _int16_sum(a, b, -1, out, fused_activation_function)


def _int16_sum(a: Spec, b: Spec, sign: int, out: Spec, activation: str) -> Prepared:
    """Prepare a + sign × b for int16 codes.

    Unlike in LiteRT, the tensors may have zero points, and scales that are powers of two get no arithmetic of their
    own.
    """
    result = broadcast(a, b)
    first, second, scale = common_scale(a, b, left_shift=15)
    output = Encoder.of(scale / out.scale, out, activation)
    return Prepared(QuantizedAdd(first, second, sign, output), [result])


@variant("MEAN", "int16")
@variant("SUM", "int16")
def int16_total(x: Spec, axes: Spec, *, out: Spec, litert: UsualPrepare) -> Prepared:
    """The sum or the mean along some axes, where the input and the output may have zero points."""
    prepared = litert(inputs=[_symmetric(x), axes], outputs=[_symmetric(out)])
    op = prepared.op
    if not isinstance(op, QuantizedSum):  # there are no terms
        return litert()
    output = op.output._replace(zero_point=zero_point(out))
    return prepared._replace(op=op._replace(zero_point=zero_point(x), output=output))


@variant("PAD", "int16")
def int16_pad(x: Spec, paddings: Spec, fill: Spec | None = None, *, out: Spec, litert: UsualPrepare) -> Prepared:
    """Padding whose default fill is the code 0, and not the zero point."""
    return litert() if fill else litert(outputs=[_symmetric(out)])


@variant("ADD_N", "int8")
def sum_of_all(first: Spec, *others: Spec, out: Spec) -> Prepared:
    """The elementwise sum of int8 tensors that share a coding."""
    require_same_coding(first, *others)
    return _in_fixed_point(add_n(first, *others), 1 + len(others), first, out)


@variant("CUMSUM", "int8")
def running_sum(x: Spec, axis: Spec, *, out: Spec, exclusive: bool, reverse: bool) -> Prepared:
    """The cumulative sum of int8 codes along an axis."""
    return _in_fixed_point(cumsum(x, axis, exclusive=exclusive, reverse=reverse), 1, x, out)


def _in_fixed_point(plain: Prepared, terms: int, x: Spec, out: Spec) -> Prepared:
    """Turn an op that sums plain integers into one that sums codes, with `SUM_BITS` fraction bits.

    The first `terms` inputs hold codes, quantised as `x` is, and any others are handed on as they are. As in Micro, the
    sum starts from the code 0, not from the zero point, and wraps at 32 bits.
    """
    zero = zero_point(x)
    output = Encoder.of(x.scale / out.scale / 2**SUM_BITS, out)
    integer_sum = cast(Op, plain.op)

    def total(*inputs: Array) -> Array:
        summands = [centred(codes, zero) for codes in inputs[:terms]]
        steps = integer_sum.run(*summands, *inputs[terms:])
        wrapped = np.asarray((steps - zero) << SUM_BITS).astype(np.int32)
        return output.apply(wrapped)

    return Prepared(Formula(total), [x])


@variant("SQUARED_DIFFERENCE", "int16")
def squared_difference(a: Spec, b: Spec, *, out: Spec) -> Prepared:
    """(a − b)² of int16 codes, which are brought to a common scale with no extra bits of precision."""
    result = broadcast(a, b)
    first, second, scale = common_scale(a, b, left_shift=0)
    require_symmetric_int16(a, b, out)
    output = Encoder.of(scale**2 / out.scale, out)
    return Prepared(QuantizedSquaredDifference(first, second, output), [result])


@variant("RELU6")
def relu6(x: Spec) -> Prepared:
    """Clamp the input's codes to those of 0 and 6, and hand them on unscaled, whatever the output's scale."""
    return Prepared(Requantize(zero_point(x), Encoder.of(1.0, x, "RELU6")), [x])


@variant("RSQRT", "int16")
def inverse_square_root(x: Spec, *, out: Spec) -> Prepared:
    """1 / √x in the fixed-point arithmetic of int8, where LiteRT has an interpolated table."""
    require_symmetric_int16(x, out)
    return Prepared(NotNegative(0, Formula(fixed_point_inverse_root(x, out))), [x])


@variant("ELU", "int8")
def elu(x: Spec, *, out: Spec) -> Prepared:
    """ELU as a lookup table that is filled with expf(x) − 1, where LiteRT calls expm1f."""
    return tabulated(lambda real: np.where(real < 0, apply_libm("expf", real) - 1, real), x, out)


@variant("LOGISTIC", "int8")
def logistic(x: Spec) -> Prepared:
    """1 / (1 + e^−x) in fixed point, as codes of scale 1/256 and zero point −128."""
    return _sigmoid(fixed_point.logistic, x, fraction_bits=8, zero=-128)


@variant("TANH", "int8")
def tanh(x: Spec) -> Prepared:
    """tanh(x) in fixed point, as codes of scale 1/128 and zero point 0."""
    return _sigmoid(fixed_point.tanh, x, fraction_bits=7, zero=0)


def _sigmoid(function: Callable[[Array, int], Array], x: Spec, fraction_bits: int, zero: int) -> Prepared:
    """Tabulate a fixed-point LOGISTIC or TANH for each of the 256 input codes.

    The output's codes have `fraction_bits` and the zero point `zero`: its own quantisation is not read. An input so far
    from zero that the argument might overflow gives the lowest or the highest code.
    """
    steps = byte_codes(x)
    to_argument = x.scale * 2 ** (31 - SIGMOID_BITS)
    _, exponent = frexp(to_argument)
    radius = int((2**SIGMOID_BITS - 1) * 2.0 ** (31 - SIGMOID_BITS - exponent))  # in steps of the input
    is_inside = np.abs(steps) < min(radius, 256)

    # With no code inside the radius, the factor is not needed, and may be too large for a `Multiplier`.
    multiplier = Multiplier.of(to_argument if radius else 0)
    arguments = multiplier.apply(np.where(is_inside, steps, 0))
    values = function(arguments, SIGMOID_BITS)  # in Q0

    inner_codes = rounding_shift(values, 31 - fraction_bits) + zero
    outer_codes = np.where(steps > 0, 127, -128)
    codes = np.where(is_inside, inner_codes, outer_codes)
    return Prepared(ByteTable(saturate(codes, np.int8)), [x])


@variant("SOFTMAX", "int16")
def softmax(x: Spec, *, litert: UsualPrepare, beta: float) -> Prepared:
    """The int16 softmax, with tables that are filled in float32."""
    code_span = np.float32(65535)
    out_scale = np.float32(2) / code_span
    # The zero points make the int16 codes cover −INT16_CUTOFF to 0 for the first table, and 0 to 1 for the second.
    exp = interpolated(lambda real: apply_libm("expf", real), np.float32(INT16_CUTOFF) / code_span, 32767, out_scale)
    one_over = interpolated(lambda real: 1 / (1 + real), np.float32(1) / code_span, -32768, out_scale)
    prepared = litert()
    to_table = Multiplier.of(x.scale * beta / (INT16_CUTOFF / 65535))
    return prepared._replace(op=Int16Softmax(to_table, exp, one_over))


@variant("SPACE_TO_BATCH_ND", "int8")
def space_to_batch(*inputs: Spec, litert: UsualPrepare) -> Prepared:
    """SPACE_TO_BATCH_ND that pads with the code 0, and not with the zero point.

    Micro pads with a value that it never sets, which is 0 in an arena that starts as zeros.
    """
    prepared = litert()
    op = prepared.op
    if isinstance(op, SpaceToBatch):
        return prepared._replace(op=op._replace(pad=op.pad._replace(fill=0)))
    return prepared
