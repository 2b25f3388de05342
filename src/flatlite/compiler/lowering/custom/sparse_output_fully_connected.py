"""SPARSE_OUTPUT_FULLY_CONNECTED."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign
from flatlite.compiler.ir.task import Task, apply, need, result
from flatlite.compiler.ir.view import temporary, whole
from flatlite.compiler.kernels import hybrid
from flatlite.compiler.lowering.common import inputs, literal, operate
from flatlite.compiler.lowering.indexing import gathering
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("SPARSE_OUTPUT_FULLY_CONNECTED")
def sparse_output_fully_connected(node: Node) -> Iterator[Task]:
    (x, lookup, weights, bias), out = map(whole, inputs(node, 4)), whole(node.outputs[0])
    need(weights.size, "its weights are empty")
    weights = weights.reinterpret(np.int8) if weights.dtype == np.uint8 else weights
    row, offset, index = temporary(x.shape[1:], weights.dtype), temporary([1], np.float32), lookup.reshape(1, 1)
    yield gathering(weights.transpose((1, 0)), index, row, noun="row")
    yield gathering(bias.reshape(1, -1), index, offset, noun="row")
    if weights.dtype == np.float32:
        yield assign(products := temporary(x.shape, np.float32), operate("mul", x, row))
        yield reduction("sum", products, (1,), out, operate("add", result(), offset))
        return
    need(x.shape[1] * 127 * 128 < 2**31, "its sums are too large")
    found = temporary((x.shape[0], 3), np.float32)
    yield Task(Kernel(hybrid.row_scales, asymmetric=False), x.shape[:1], sources=[x], targets=[found])
    codes = apply(hybrid.quantize, x, found.cut(1, 1, 1), found.cut(1, 2, 1), asymmetric=False)
    yield assign(products := temporary(x.shape, np.int16), operate("mul", codes, row))
    real = apply(hybrid.dequantize, result(), found.at(1, 0), literal(node.op.weight_scale, np.float32))
    yield reduction("sum", products, (1,), out, operate("add", real, offset), np.int32)
