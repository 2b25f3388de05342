"""The prepare steps that give TFLite Micro's integers, for the ops and types in which those are not LiteRT's.

Each may also name `litert`, a function that gives what the op's usual prepare step does, with all its checks.
"""

from collections.abc import Callable
from math import frexp
from typing import TypeVar, cast

import numpy as np

from flatlite.ops.builtin.arithmetic import add, add_n, subtract
from flatlite.ops.builtin.binary import QuantizedSquaredDifference
from flatlite.ops.builtin.blocks import SpaceToBatch
from flatlite.ops.builtin.matmul import FullyConnected
from flatlite.ops.builtin.recurrent.common import batch_of, present, work_of
from flatlite.ops.builtin.recurrent.lstm import SequenceLstm
from flatlite.ops.builtin.recurrent.lstm_micro import MicroCell
from flatlite.ops.builtin.recurrent.lstm_tensors import LstmTensors
from flatlite.ops.builtin.scanning import cumsum
from flatlite.ops.builtin.softmax import INT16_CUTOFF, Int16Softmax
from flatlite.ops.builtin.unary import NotNegative, fixed_point_inverse_root
from flatlite.ops.contract import Formula, Op, Prepared, Spec, type_name
from flatlite.ops.geometry.indexing import require_same_coding
from flatlite.ops.numerics import fixed_point
from flatlite.ops.numerics.arithmetic import IntegerArithmetic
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
from flatlite.ops.numerics.quantization import Multiplier, rounding_shift, saturate
from flatlite.ops.numerics.tabulate import ByteTable, byte_codes, in_c, interpolated, tabulated
from flatlite.ops.resolver import Registration
from flatlite.schema.model import Array

T = TypeVar("T")
Usual = Callable[[], Prepared]

SIGMOID_BITS = 4  # the integer bits of the argument of int8 LOGISTIC and TANH
SUM_BITS = 19  # the fraction bits of a sum in ADD_N and CUMSUM

_VARIANTS: dict[str, Registration] = {}


def variant(name: str, types: str = "int8 int16") -> Callable[[T], T]:
    def register(prepare: T) -> T:
        _VARIANTS[name] = Registration(name, prepare, types=types)
        return prepare

    return register


def variant_of(name: str, x: Spec | None) -> Registration | None:
    """For a builtin op whose first input is `x`."""
    found = _VARIANTS.get(name)
    return found if found and x and is_quantized(x) and type_name(x.dtype) in found.types else None


@variant("FULLY_CONNECTED")
def fully_connected(
    x: Spec, weights: Spec, bias: Spec | None = None, *, litert: Usual, quantized_bias_type: str
) -> Prepared:
    """It rounds in fixed point, as convolutions do."""
    prepared = litert()
    dense = cast(FullyConnected, prepared.op)
    has_narrow_sums = x.dtype == np.int8 or (bias.dtype == np.int32 if bias else quantized_bias_type == "INT32")
    arithmetic = cast(IntegerArithmetic, dense.arithmetic).rounded("twice" if has_narrow_sums else "once")
    return prepared._replace(op=dense._replace(arithmetic=arithmetic))


@variant("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(x: Spec, *tensors: Spec | None, litert: Usual, cell_clip: float, time_major: bool) -> Prepared:
    t = LstmTensors.of(tensors)
    if t.is_coupled or t.projection or t.gates[-1].peephole or t.gates[-1].norm:  # Micro has none of these
        return litert()
    cell = MicroCell.of(present(x, "input", rank=3), t, batch_of(x, time_major), cell_clip)
    return Prepared(SequenceLstm(cell, time_major), [x.shaped((*x.shape[:2], t.sizes()[1]))], work=work_of(x, *tensors))


@variant("ADD", "int16")
def int16_add(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    """Scales that are powers of two get no arithmetic of their own, here or in SUB."""
    return add(a, b, out=out, fused_activation_function=fused_activation_function, pot_scale_int16=False)


@variant("SUB", "int16")
def int16_subtract(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    return subtract(a, b, out=out, fused_activation_function=fused_activation_function, pot_scale_int16=False)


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
    reach = int((2**SIGMOID_BITS - 1) * 2.0 ** (31 - SIGMOID_BITS - frexp(factor)[1]))
    is_inside = np.abs(steps) < min(reach, 256)
    values = function(Multiplier.of(factor if reach else 0).apply(steps * is_inside), SIGMOID_BITS)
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
