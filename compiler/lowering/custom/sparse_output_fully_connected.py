"""The ops of `ops.custom.ported`."""

from collections.abc import Iterator
from math import prod

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign
from flatlite.compiler.ir.task import Task, apply, literal, result
from flatlite.compiler.ir.view import constant, temporary, whole
from flatlite.compiler.kernels import formulas, hybrid
from flatlite.compiler.lowering.common import bounded, inputs, operate, windows
from flatlite.compiler.lowering.indexing import gathering
from flatlite.compiler.lowering.matmul.dense import dense
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import Lowering, bridge, need
from flatlite.compiler.lowering.softmax import float_softmax
from flatlite.compiler.selection.products import packed_product
from flatlite.jit.targets import FLOAT_DOT
from flatlite.ops.graph import Node


@bridge("SPARSE_OUTPUT_FULLY_CONNECTED")
def sparse_output_fully_connected(node: Node, lowering: Lowering) -> Iterator[Task]:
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
    yield Task(Kernel(hybrid.row_scales, asymmetric=False), x.shape[:1], [], [x], [found])
    codes = apply(hybrid.quantize, x, found.cut(1, 1, 1), found.cut(1, 2, 1), asymmetric=False)
    yield assign(products := temporary(x.shape, np.int16), operate("mul", codes, row))
    real = apply(hybrid.dequantize, result(), found.at(1, 0), literal(node.op.weight_scale, np.float32))
    yield reduction("sum", products, (1,), out, operate("add", real, offset), np.int32)


@bridge("SPATIAL_SOFTMAX_2D")
def spatial_softmax_2d(node: Node, lowering: Lowering) -> Iterator[Task]:
    fields, temperature = map(whole, inputs(node, 2))
    inverse = operate("truediv", literal(1, np.float32), temperature.reshape())
    yield assign(mass := temporary(fields.shape, np.float32), operate("mul", fields, inverse))
    if axes := node.op.normalised_axes:
        rows = mass.reshape(-1, prod(fields.shape[axis] for axis in axes))
        yield float_softmax(rows, mass := temporary(rows.shape, np.float32), beta=1)
    coordinates = np.stack(
        np.meshgrid(*(np.linspace(-1, 1, size, dtype=np.float32) for size in fields.shape[1:]), indexing="ij")
    )
    x, zero = mass.reshape(fields.shape[0], -1), constant(0, np.float32)
    yield packed_product(
        lowering.target, FLOAT_DOT, x, coordinates.reshape(2, -1), zero, whole(node.outputs[0]), result()
    )


@bridge("AVERAGE_POOL_2D_NCHW")
def average_pool_2d_nchw(node: Node, lowering: Lowering) -> Iterator[Task]:
    x, (window, bounds) = whole(inputs(node, 1)[0]), node.op.pool
    cells = windows(x.reshape(-1, *x.shape[2:], 1), window).at(-1, 0)
    mean = operate("truediv", result(), literal(prod(window.kernel), np.float32))
    yield reduction("sum", cells, (3, 4), whole(node.outputs[0]), bounded(mean, bounds))


@bridge("FLATTEN_FULLY_CONNECTED")
def flatten_fully_connected(node: Node, lowering: Lowering) -> Iterator[Task]:
    (x, weights, bias), arithmetic = inputs(node, 3), node.op.dense.arithmetic
    return dense(lowering.target, arithmetic, whole(x), whole(weights).transpose((1, 0)), bias, whole(node.outputs[0]))


@bridge("DECAY_L1")
def decay_l1(node: Node, lowering: Lowering) -> Iterator[Task]:
    (x, rates), strength = inputs(node, 2), literal(node.op.strength, np.float32)
    yield assign(
        node.outputs[0], apply(formulas.soft_threshold, x, operate("mul", rates, strength) if rates else strength)
    )
