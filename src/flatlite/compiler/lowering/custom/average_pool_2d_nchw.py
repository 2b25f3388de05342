"""The rule for AVERAGE_POOL_2D_NCHW."""

from collections.abc import Iterator
from math import prod

import numpy as np

from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import whole
from flatlite.compiler.lowering.common import bounded, inputs, literal, operate, windows
from flatlite.compiler.lowering.reduction import WINDOW_AXES, reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("AVERAGE_POOL_2D_NCHW")
def average_pool_2d_nchw(node: Node) -> Iterator[Task]:
    """Lower to one reduction over windows, taking each channel as an image of its own. The op has no padding."""
    x = whole(inputs(node, 1)[0])
    window, bounds = node.op.pool
    planes = x.reshape(-1, *x.shape[2:], 1)
    cells = windows(planes, window).at(-1, 0)
    mean = operate("truediv", result(), literal(prod(window.kernel), np.float32))
    yield reduction("sum", cells, WINDOW_AXES, whole(node.outputs[0]), bounded(mean, bounds))
