"""MaxUnpooling2D."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, apply, need
from flatlite.compiler.ir.view import constant, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import inputs, literal, operate
from flatlite.compiler.lowering.reduction import insist
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("MaxUnpooling2D")
def max_unpooling_2d(node: Node) -> Iterator[Task]:
    (x, numbers), (rows, columns) = map(whole, inputs(node, 2)), node.op.kernel
    need(node.op.strides == node.op.kernel, "its windows do not tile the image")
    above, below = (literal(bound, np.float32) for bound in (-1, rows * columns))
    is_a_tap = operate("and_", operate("gt", numbers, above), operate("lt", numbers, below))
    yield from insist(is_a_tap, numbers.shape, f"a tap number is outside 0..{rows * columns - 1}")
    x, numbers = (view.insert(2).insert(4) for view in (x, numbers))
    taps = constant(np.arange(rows * columns).reshape(rows, 1, columns, 1), np.float32)
    is_here = operate("eq", apply(formulas.standard, numbers, name="trunc"), taps)
    out = whole(node.outputs[0]).reshape(*x.shape[:2], rows, x.shape[3], columns, -1)
    yield assign(out, apply(formulas.select, is_here, x, literal(0, np.float32)))
