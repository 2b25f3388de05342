"""The rule for SPARSE_OUTPUT_FULLY_CONNECTED."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign
from flatlite.compiler.ir.task import Task, apply, need, result
from flatlite.compiler.ir.view import temporary, whole
from flatlite.compiler.kernels import hybrid
from flatlite.compiler.lowering.common import inputs, literal, operate
from flatlite.compiler.lowering.indexing import gather_task
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("SPARSE_OUTPUT_FULLY_CONNECTED")
def sparse_output_fully_connected(node: Node) -> Iterator[Task]:
    """Lower to gathers of the chosen row of weights and its bias, an elementwise product, and a sum along each row.

    With quantised weights, each row of the input is first quantised symmetrically to int8. Declines empty weights, and
    integer sums that could overflow 32 bits.
    """
    x, lookup, weights, bias = map(whole, inputs(node, 4))
    out = whole(node.outputs[0])
    need(weights.size, "its weights are empty")
    if weights.dtype == np.uint8:
        weights = weights.reinterpret(np.int8)

    index = lookup.reshape(1, 1)
    row = temporary(x.shape[1:], weights.dtype)
    row_bias = temporary([1], np.float32)
    yield gather_task(weights.transpose((1, 0)), index, row, noun="row")
    yield gather_task(bias.reshape(1, -1), index, row_bias, noun="row")
    if weights.dtype == np.float32:
        products = temporary(x.shape, np.float32)
        yield assign(products, operate("mul", x, row))
        yield reduction("sum", products, (1,), out, operate("add", result(), row_bias))
        return

    batch, depth = x.shape
    need(depth * 127 * 128 < 2**31, "its sums are too large")
    quantization = temporary((batch, 3), np.float32)  # each row's scale, its inverse, and its zero point
    yield Task(Kernel(hybrid.row_scales, asymmetric=False), (batch,), sources=[x], targets=[quantization])
    inverse_scale = quantization.cut(1, 1, 1)
    zero_point = quantization.cut(1, 2, 1)
    codes = apply(hybrid.quantize, x, inverse_scale, zero_point, asymmetric=False)
    products = temporary(x.shape, np.int16)
    yield assign(products, operate("mul", codes, row))

    scale = quantization.at(1, 0)
    real = apply(hybrid.dequantize, result(), scale, literal(node.op.weight_scale, np.float32))
    yield reduction("sum", products, (1,), out, operate("add", real, row_bias), np.int32)
