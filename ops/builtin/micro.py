"""The prepare steps that give TFLite Micro's integers, for the ops and types in which those are not LiteRT's.

Each may also name `litert`, a function that gives what the op's usual prepare step does, with all its checks. It takes
`inputs` and `outputs` to stand in for the node's own.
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
from flatlite.ops.builtin.recurrent.common import batch_of, present, work_of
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
from flatlite.ops.numerics.tabulate import ByteTable, byte_codes, in_c, interpolated, tabulated
from flatlite.ops.registry import Registration

T = TypeVar("T")
Usual = Callable[..., Prepared]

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
    x = inputs[found.typed] if found and found.typed < len(inputs) else None
    return found if found and x and is_quantized(x) and type_name(x.dtype) in found.types else None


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
    litert: Usual,
    fused_activation_function: str,
    quantized_bias_type: str,
) -> Prepared:
    """It rounds in fixed point, as convolutions do, and int16 activations may have zero points."""
    prepared = litert(inputs=[_symmetric_if_int16(x), weights, bias], outputs=list(map(_symmetric_if_int16, outputs)))
    dense = cast(FullyConnected, prepared.op)
    usual = cast(IntegerArithmetic, dense.arithmetic)
    arithmetic = usual._replace(
        input_zero_point=zero_point(x),
        output_zero_point=zero_point(outputs[0]),
        bounds=Bounds.of(fused_activation_function, outputs[0]),
        largest_sum=dense.depth * reach(x, x.zero_point) * reach(weights, usual.weight_zero_point),
    )
    has_narrow_sums = x.dtype == np.int8 or (bias.dtype == np.int32 if bias else quantized_bias_type == "INT32")
    return prepared._replace(op=dense._replace(arithmetic=arithmetic.rounded("twice" if has_narrow_sums else "once")))


@variant("CONV_2D")
@variant("DEPTHWISE_CONV_2D")
def convolution(
    x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, litert: Usual, fused_activation_function: str
) -> Prepared:
    """It reads no zero point of weights or of int16 activations, except to place the activation's bounds."""
    inputs = [_symmetric_if_int16(x), _symmetric(weights), bias]
    return _bounded_for(out, fused_activation_function, litert(inputs=inputs, outputs=[_symmetric_if_int16(out)]))


@variant("TRANSPOSE_CONV", typed=2)
def transposed_convolution(
    shape: Spec,
    weights: Spec,
    x: Spec,
    bias: Spec | None = None,
    *,
    out: Spec,
    litert: Usual,
    fused_activation_function: str,
) -> Prepared:
    """It treats zero points as the other convolutions do."""
    inputs = [shape, _symmetric(weights), _symmetric_if_int16(x), bias]
    return _bounded_for(out, fused_activation_function, litert(inputs=inputs, outputs=[_symmetric_if_int16(out)]))


def _bounded_for(out: Spec, activation: str, prepared: Prepared) -> Prepared:
    """A convolution that was prepared for a stand-in, with the activation's bounds of the output itself."""
    op = cast(Convolution | DepthwiseConvolution | TransposedConvolution, prepared.op)
    return prepared._replace(op=op._replace(arithmetic=op.arithmetic._replace(bounds=Bounds.of(activation, out))))


@variant("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(
    x: Spec, *tensors: Spec | None, litert: Usual, fused_activation_function: str, cell_clip: float, time_major: bool
) -> Prepared:
    t = LstmTensors.of(tensors)
    if t.is_coupled or t.projection or t.gates[-1].peephole or t.gates[-1].norm:  # Micro has none of these
        return litert()
    require_tanh(fused_activation_function)
    cell = MicroCell.of(present(x, "input", rank=3), t, batch_of(x, time_major), cell_clip)
    return Prepared(SequenceLstm(cell, time_major), [x.shaped((*x.shape[:2], t.sizes()[1]))], work=work_of(x, *tensors))


@variant("SVDF", "int8")
def svdf(x: Spec, features: Spec, ages: Spec, bias: Spec | None, state: Spec, *, out: Spec, litert: Usual) -> Prepared:
    """It applies no activation."""
    prepared = litert()
    op = cast(QuantizedSvdf, prepared.op)
    return prepared._replace(op=op._replace(bounds=Bounds.of("NONE", out)))


@variant("ADD", "int16")
def int16_add(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    return _int16_sum(a, b, 1, out, fused_activation_function)


@variant("SUB", "int16")
def int16_subtract(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    return _int16_sum(a, b, -1, out, fused_activation_function)


def _int16_sum(a: Spec, b: Spec, sign: int, out: Spec, activation: str) -> Prepared:
    """The tensors may have zero points, and scales that are powers of two get no arithmetic of their own."""
    result = broadcast(a, b)
    first, second, scale = common_scale(a, b, left_shift=15)
    return Prepared(QuantizedAdd(first, second, sign, Encoder.of(scale / out.scale, out, activation)), [result])


@variant("MEAN", "int16")
@variant("SUM", "int16")
def int16_total(x: Spec, axes: Spec, *, out: Spec, litert: Usual) -> Prepared:
    """The input and the output may have zero points."""
    prepared = litert(inputs=[_symmetric(x), axes], outputs=[_symmetric(out)])
    if not isinstance(op := prepared.op, QuantizedSum):  # there are no terms
        return litert()
    output = op.output._replace(zero_point=zero_point(out))
    return prepared._replace(op=op._replace(zero_point=zero_point(x), output=output))


@variant("PAD", "int16")
def int16_pad(x: Spec, paddings: Spec, fill: Spec | None = None, *, out: Spec, litert: Usual) -> Prepared:
    """Without a fill value, it pads with the code 0 and not with the zero point."""
    return litert() if fill else litert(outputs=[_symmetric(out)])


@variant("ADD_N", "int8")
def sum_of_all(first: Spec, *others: Spec, out: Spec) -> Prepared:
    require_same_coding(first, *others)
    return _in_fixed_point(add_n(first, *others), 1 + len(others), first, out)


@variant("CUMSUM", "int8")
def running_sum(x: Spec, axis: Spec, *, out: Spec, exclusive: bool, reverse: bool) -> Prepared:
    return _in_fixed_point(cumsum(x, axis, exclusive=exclusive, reverse=reverse), 1, x, out)


def _in_fixed_point(plain: Prepared, terms: int, x: Spec, out: Spec) -> Prepared:
    """A sum of the first inputs. It starts from the code 0, not from the zero point, and wraps at 32 bits."""
    zero, output = zero_point(x), Encoder.of(x.scale / out.scale / 2**SUM_BITS, out)

    def total(*inputs: Array) -> Array:
        steps = cast(Op, plain.op).run(*(centred(codes, zero) for codes in inputs[:terms]), *inputs[terms:])
        return output.apply(np.asarray((steps - zero) << SUM_BITS).astype(np.int32))

    return Prepared(Formula(total), [x])


@variant("SQUARED_DIFFERENCE", "int16")
def squared_difference(a: Spec, b: Spec, *, out: Spec) -> Prepared:
    result, (first, second, scale) = broadcast(a, b), common_scale(a, b, left_shift=0)
    require_symmetric_int16(a, b, out)
    return Prepared(QuantizedSquaredDifference(first, second, Encoder.of(scale**2 / out.scale, out)), [result])


@variant("RELU6")
def relu6(x: Spec) -> Prepared:
    """It clamps the input's codes, and hands them on as they are, whatever the output's scale."""
    return Prepared(Requantize(zero_point(x), Encoder.of(1.0, x, "RELU6")), [x])


@variant("RSQRT", "int16")
def inverse_square_root(x: Spec, *, out: Spec) -> Prepared:
    """It takes the arithmetic of int8, and no interpolated table."""
    require_symmetric_int16(x, out)
    return Prepared(NotNegative(0, Formula(fixed_point_inverse_root(x, out))), [x])


@variant("ELU", "int8")
def elu(x: Spec, *, out: Spec) -> Prepared:
    return tabulated(lambda real: np.where(real < 0, in_c("expf", real) - 1, real), x, out)


@variant("LOGISTIC", "int8")
def logistic(x: Spec) -> Prepared:
    return _sigmoid(fixed_point.logistic, x, fraction_bits=8, zero=-128)


@variant("TANH", "int8")
def tanh(x: Spec) -> Prepared:
    return _sigmoid(fixed_point.tanh, x, fraction_bits=7, zero=0)


def _sigmoid(function: Callable[[Array, int], Array], x: Spec, fraction_bits: int, zero: int) -> Prepared:
    """In fixed point, with the ends from where the argument might overflow. The output's own scale is not read."""
    steps, factor = byte_codes(x), x.scale * 2 ** (31 - SIGMOID_BITS)
    radius = int((2**SIGMOID_BITS - 1) * 2.0 ** (31 - SIGMOID_BITS - frexp(factor)[1]))
    is_inside = np.abs(steps) < min(radius, 256)
    values = function(Multiplier.of(factor if radius else 0).apply(steps * is_inside), SIGMOID_BITS)
    codes = np.where(is_inside, rounding_shift(values, 31 - fraction_bits) + zero, np.where(steps > 0, 127, -128))
    return Prepared(ByteTable(saturate(codes, np.int8)), [x])


@variant("SOFTMAX", "int16")
def softmax(x: Spec, *, litert: Usual, beta: float) -> Prepared:
    """Its tables are filled in float32."""
    one, codes = np.float32(1), np.float32(65535)
    exp = interpolated(lambda real: in_c("expf", real), np.float32(INT16_CUTOFF) / codes, 32767, (one + one) / codes)
    one_over = interpolated(lambda real: 1 / (1 + real), one / codes, -32768, (one + one) / codes)
    return litert()._replace(op=Int16Softmax(Multiplier.of(x.scale * beta / (INT16_CUTOFF / 65535)), exp, one_over))


@variant("SPACE_TO_BATCH_ND", "int8")
def space_to_batch(*inputs: Spec, litert: Usual) -> Prepared:
    """It pads with a value that it never sets, which in an arena that starts as zeros is the code 0."""
    prepared = litert()
    if isinstance(op := prepared.op, SpaceToBatch):
        return prepared._replace(op=op._replace(pad=op.pad._replace(fill=0)))
    return prepared
