"""The rule for MaxUnpooling2D."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, apply, need
from flatlite.compiler.ir.view import constant, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import inputs, literal, operate
from flatlite.compiler.lowering.reduction import check_all
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("MaxUnpooling2D")
def max_unpooling_2d(node: Node) -> Iterator[Task]:
    """Lower to a check of the tap numbers, and one elementwise task that puts each value at its tap and 0 elsewhere.

    That needs each output to be in exactly one window, so it declines strides that differ from the window's size.
    """
    x, numbers = map(whole, inputs(node, 2))
    rows, columns = node.op.kernel
    need(node.op.strides == node.op.kernel, "its windows do not tile the image")
    tap_count = rows * columns

    # The numbers are floats, and are truncated, so anything above −1 means at least 0.
    is_not_negative = operate("gt", numbers, literal(-1, np.float32))
    is_not_too_large = operate("lt", numbers, literal(tap_count, np.float32))
    is_a_tap = operate("and_", is_not_negative, is_not_too_large)
    yield from check_all(is_a_tap, numbers.shape, "a tap number is outside 0..{0}", tap_count - 1)

    # The grid is [batch, height, rows of a window, width, columns of a window, channels].
    batch, height, width, _ = x.shape
    x = x.insert(2).insert(4)
    numbers = numbers.insert(2).insert(4)
    taps = constant(np.arange(tap_count).reshape(rows, 1, columns, 1), np.float32)
    is_here = operate("eq", apply(formulas.standard, numbers, name="trunc"), taps)
    out = whole(node.outputs[0]).reshape(batch, height, rows, width, columns, -1)
    yield assign(out, apply(formulas.select, is_here, x, literal(0, np.float32)))
