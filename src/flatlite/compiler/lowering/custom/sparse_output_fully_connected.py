"""The rule for SPARSE_OUTPUT_FULLY_CONNECTED."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, RowProducts, assign
from flatlite.compiler.ir.task import Step, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import hybrid
from flatlite.compiler.kernels.row_products import row_products
from flatlite.compiler.lowering.common import converted, inputs, literal, operate
from flatlite.compiler.lowering.indexing import out_of_range
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("SPARSE_OUTPUT_FULLY_CONNECTED")
def sparse_output_fully_connected(node: Node) -> Iterator[Task]:
    """Lower to one `RowProducts` task, which also looks up each row's scale and bias for its epilogue.

    With quantised weights, each row of the input is first quantised symmetrically to int8. Declines empty weights, and
    integer sums that could overflow 32 bits.
    """
    x_spec, lookup_spec, weights_spec, bias = inputs(node, 4)
    x = whole(x_spec)
    weights = whole(weights_spec)
    need(weights.size, "its weights are empty")
    lookup = whole(lookup_spec) if lookup_spec.ndim == 2 else whole(lookup_spec).reshape(1, 1)
    out = whole(node.outputs[0]).reshape(x.shape[0], lookup.shape[1])
    rows, depth = weights.shape

    tables: list[View] = []

    def looked_up(table: View) -> Step:
        """The table's number for each candidate's row."""
        tables.append(table.reshape(rows))
        return result(len(tables))

    score = result()
    is_hybrid = weights.dtype.kind != "f"
    if is_hybrid:
        need(depth * 127 * 128 < 2**31, "its sums are too large")
        weights = weights.reinterpret(np.int8)
        codes = temporary(x.shape, np.int8)
        x_scales = temporary((x.shape[0], 3), np.float32)
        yield from _quantize_rows(x, codes, x_scales)
        x = codes
        scales = node.op.weight_scales
        weight_scale = looked_up(constant(scales)) if scales.size > 1 else literal(scales[0], np.float32)
        score = apply(hybrid.dequantize, score, x_scales.cut(1, 0, 1), weight_scale)
    if bias is not None:
        score = operate("add", score, converted(looked_up(whole(bias)), np.float32))

    grid = out.shape
    sources = [x.insert(1, grid[1]), lookup.broadcast(grid), weights.broadcast((*grid, rows, depth))]
    sources += [table.broadcast((*grid, rows)) for table in tables]
    kind = RowProducts(row_products, out_of_range("row", (rows,)), is_integer=is_hybrid)
    yield Task(kind, grid, {out: score}, sources=sources)


def _quantize_rows(x: View, codes: View, scales: View) -> Iterator[Task]:
    """The tasks that quantise each row of `x` symmetrically. `scales` gets its scale, the inverse, and zero point."""
    yield Task(Kernel(hybrid.row_scales, asymmetric=False), x.shape[:1], sources=[x], targets=[scales])
    inverse_scale = scales.cut(1, 1, 1)
    zero_point = scales.cut(1, 2, 1)
    yield assign(codes, apply(hybrid.quantize, x, inverse_scale, zero_point, asymmetric=False))
