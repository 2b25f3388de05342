"""Elementwise ops on quantised tensors, whose integers are called codes.

An op becomes a fixed-point formula if there is one for it, or else a lookup table made by running the NumPy op.
"""

from functools import partial

import numpy as np

from flatlite.base.errors import OpError
from flatlite.compiler.ir.task import Meaning, Step, Unsupported, apply, need, step
from flatlite.compiler.kernels import quantized
from flatlite.compiler.lowering.common import encoding, factor, inputs
from flatlite.compiler.lowering.linear import linear
from flatlite.compiler.lowering.tables import all_codes, lookup
from flatlite.ops.builtin.activation import QuantizedPrelu
from flatlite.ops.builtin.arithmetic import QuantizedAdd, QuantizedMul
from flatlite.ops.builtin.binary import QuantizedSquaredDifference
from flatlite.ops.builtin.unary import NotNegative
from flatlite.ops.graph import Node
from flatlite.ops.numerics.elementwise import Decoder, Requantize


def decoding(decoder: Decoder) -> quantized.Decoding:
    """How an op rescales an input's codes to a common scale, as a parameter of a kernel."""
    # An int16 code can be 65,535 steps from a zero point other than 0, and so needs one bit more once it is shifted.
    is_asymmetric_int16 = decoder.left_shift == 15 and decoder.zero_point != 0
    reach = 2**31 if is_asymmetric_int16 else 2**30
    return quantized.Decoding(decoder.zero_point, decoder.left_shift, factor(decoder.multiplier), reach)


def fixed_point(node: Node) -> Step | None:
    """The step for a quantised op that has a fixed-point formula, or None for any other op.

    Adding or requantising bytes takes the cheaper form of `linear`, where that is proved to be exact.
    """
    op = node.op
    operands = inputs(node, len(node.inputs))
    match op:
        case Requantize() if max(operands[0].dtype.itemsize, op.output.dtype.itemsize) <= 2:
            formula = partial(apply, quantized.requantize, zero_point=op.zero_point, reach=2**16)
        case Requantize():
            return tabulated(node)
        case QuantizedAdd():
            formula = partial(apply, quantized.add, first=decoding(op.a), second=decoding(op.b), sign=op.sign)
        case QuantizedSquaredDifference():
            formula = partial(apply, quantized.squared_difference, first=decoding(op.a), second=decoding(op.b))
        case QuantizedMul():
            formula = partial(apply, quantized.multiply, zero_points=(op.a_zero_point, op.b_zero_point))
        case QuantizedPrelu():
            zero_points = op.zero_point, op.alpha_zero_point
            formula = partial(apply, quantized.prelu, zero_points=zero_points, negative=factor(op.negative))
        case _:
            return None

    value = None
    is_bytes = operands[0].dtype.itemsize == op.output.dtype.itemsize == 1
    if is_bytes and isinstance(op, Requantize | QuantizedAdd):
        value = linear(op, operands)
    if value is None:
        value = formula(*operands, to=encoding(op.output))
    value.meaning = Meaning(op.run, [spec.dtype for spec in operands])
    return value


def tabulated(node: Node) -> Step:
    """The step for an op as a lookup table, made by running the NumPy op on every code of its input.

    Declines unless that input is an 8- or 16-bit integer and all others are single constants, or if any code fails.
    """
    operands = inputs(node, len(node.inputs))
    x, *others = [spec for spec in operands if spec.value is None or spec.size > 1]
    is_narrow = x.dtype.kind in "iu" and x.dtype.itemsize <= 2
    gives_numbers = node.outputs[0].dtype.kind in "iuf"
    fits = is_narrow and not others and gives_numbers and node.name != "DEQUANTIZE"
    need(fits, f"it has no native form for {operands}")

    # The table has entries for negative codes too. `elementwise` checks for those in tasks of their own.
    op = node.op.unchecked if isinstance(node.op, NotNegative) else node.op
    try:
        arguments = [all_codes(x.dtype) if spec is x else spec.constant().reshape(1) for spec in operands]
        with np.errstate(all="ignore"):
            entries = op.run(*arguments)
    except OpError as error:
        raise Unsupported(f"for some codes, {error}") from None
    return lookup(np.asarray(entries), step(x), x.dtype)
