"""The rule for MaxPoolingWithArgmax2D."""

from collections.abc import Iterator
from functools import partial, reduce
from math import prod

import numpy as np

from flatlite.compiler.ir.kinds import assign_all
from flatlite.compiler.ir.task import Task, apply, need, step
from flatlite.compiler.ir.view import constant, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import bounded, image_margins, inputs, literal, operate, padded_copy, windows
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.custom.max_pooling_with_argmax_2d import TAP_OFFSET
from flatlite.ops.graph import Node

MAX_TAPS = 25  # each is unrolled into steps of its own


@rule("MaxPoolingWithArgmax2D")
def max_pooling_with_argmax_2d(node: Node) -> Iterator[Task]:
    """Lower to a copy padded with −inf, and one elementwise task that finds each window's maximum and its tap.

    A tap is a position within the window. Declines a window that has many.
    """
    x = inputs(node, 1)[0]
    window, bounds = node.op
    need(prod(window.kernel) <= MAX_TAPS, f"its window has over {MAX_TAPS} cells")
    image, tasks = padded_copy(x.shape, x.dtype, x, literal(-np.inf, x.dtype), image_margins(window))
    yield from tasks

    taps = list(window.taps())
    cells = [step(windows(image, window).at(3, row).at(3, column)) for (row, column), _, _ in taps]
    largest = reduce(partial(apply, formulas.maximum), cells)

    # Each select overrides those before it, so going backwards leaves the first tap that holds the maximum or a NaN.
    argmax = literal(np.inf, x.dtype)
    for tap, cell in zip(reversed(taps), reversed(cells), strict=True):
        (row, column), outputs_inside, _ = tap
        is_nan = operate("ne", cell, cell)
        is_match = operate("or_", operate("eq", cell, largest), is_nan)
        is_inside = np.zeros((1, *window.output, 1), bool)
        is_inside[outputs_inside] = True
        if not is_inside.all():  # padding must not match, even where the maximum is −inf
            is_match = operate("and_", is_match, constant(is_inside))
        number = np.float32(row * window.kernel[1] + column) + np.float32(TAP_OFFSET)
        argmax = apply(formulas.select, is_match, literal(number, x.dtype), argmax)

    values, tap_numbers = map(whole, node.outputs)
    yield assign_all({values: bounded(largest, bounds), tap_numbers: argmax})
