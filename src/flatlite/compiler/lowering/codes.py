"""Elementwise ops on quantised tensors: by a fixed-point formula, or else as a table of the NumPy op."""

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
    is_asymmetric_int16 = decoder.left_shift == 15 and decoder.zero_point != 0  # 65,535 steps from it, at most
    reach = 2**31 if is_asymmetric_int16 else 2**30
    return quantized.Decoding(decoder.zero_point, decoder.left_shift, factor(decoder.multiplier), reach)


def fixed_point(node: Node) -> Step | None:
    operands = inputs(node, len(node.inputs))
    match op := node.op:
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
    is_linear = (
        isinstance(op, Requantize | QuantizedAdd) and operands[0].dtype.itemsize == op.output.dtype.itemsize == 1
    )
    value = (is_linear and linear(op, operands)) or formula(*operands, to=encoding(op.output))
    value.meaning = Meaning(op.run, [spec.dtype for spec in operands])
    return value


def tabulated(node: Node) -> Step:
    """For an op whose inputs are all single constants, but for one narrow integer."""
    operands = inputs(node, len(node.inputs))
    x, *others = [spec for spec in operands if spec.value is None or spec.size > 1]
    is_narrow = x.dtype.kind in "iu" and x.dtype.itemsize <= 2
    fits = is_narrow and not others and node.outputs[0].dtype.kind in "iuf" and node.name != "DEQUANTIZE"
    need(fits, f"it has no native form for {operands}")
    op = node.op.unchecked if isinstance(node.op, NotNegative) else node.op
    try:
        with np.errstate(all="ignore"):
            entries = op.run(*(all_codes(x.dtype) if spec is x else spec.constant().reshape(1) for spec in operands))
    except OpError as error:
        raise Unsupported(f"for some codes, {error}") from None
    return lookup(np.asarray(entries), step(x), x.dtype)
