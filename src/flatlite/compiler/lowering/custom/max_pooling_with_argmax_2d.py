"""MaxPoolingWithArgmax2D."""

from collections.abc import Iterator
from functools import partial, reduce
from math import prod

import numpy as np

from flatlite.compiler.ir.kinds import assign_all
from flatlite.compiler.ir.task import Task, apply, need, step
from flatlite.compiler.ir.view import constant, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import bounded, image_margins, inputs, literal, operate, windows, with_margins
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.custom.max_pooling_with_argmax_2d import TAP_OFFSET
from flatlite.ops.graph import Node


@rule("MaxPoolingWithArgmax2D")
def max_pooling_with_argmax_2d(node: Node) -> Iterator[Task]:
    x, (window, bounds) = inputs(node, 1)[0], node.op
    need(prod(window.kernel) <= 25, "its window has over 25 cells")
    image, tasks = with_margins(x.shape, x.dtype, x, literal(-np.inf, x.dtype), image_margins(window))
    yield from tasks
    taps = list(window.taps())
    cells = [step(windows(image, window).at(3, row).at(3, column)) for (row, column), _, _ in taps]
    largest, first = reduce(partial(apply, formulas.maximum), cells), literal(np.inf, x.dtype)
    for ((row, column), outputs, _), cell in zip(taps[::-1], cells[::-1], strict=True):
        is_found = operate("or_", operate("eq", cell, largest), operate("ne", cell, cell))
        inside = np.zeros((1, *window.output, 1), bool)
        inside[outputs] = True
        is_found = is_found if inside.all() else operate("and_", is_found, constant(inside))
        number = np.float32(row * window.kernel[1] + column) + np.float32(TAP_OFFSET)
        first = apply(formulas.select, is_found, literal(number, x.dtype), first)
    yield assign_all(dict(zip(map(whole, node.outputs), (bounded(largest, bounds), first), strict=True)))
