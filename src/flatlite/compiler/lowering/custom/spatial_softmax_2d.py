"""SPATIAL_SOFTMAX_2D."""

from collections.abc import Iterator
from math import prod

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import constant, temporary, whole
from flatlite.compiler.lowering.common import inputs, literal, operate
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.compiler.lowering.softmax import float_softmax
from flatlite.ops.graph import Node


@rule("SPATIAL_SOFTMAX_2D")
def spatial_softmax_2d(node: Node) -> Iterator[Task]:
    fields, temperature = map(whole, inputs(node, 2))
    inverse = operate("truediv", literal(1, np.float32), temperature.reshape())
    yield assign(mass := temporary(fields.shape, np.float32), operate("mul", fields, inverse))
    if axes := node.op.normalised_axes:
        rows = mass.reshape(-1, prod(fields.shape[axis] for axis in axes))
        yield float_softmax(rows, mass := temporary(rows.shape, np.float32), beta=1)
    coordinates = np.stack(
        np.meshgrid(*(np.linspace(-1, 1, size, dtype=np.float32) for size in fields.shape[1:]), indexing="ij")
    )
    # Not a matrix product: its constant weights would be packed, and its kernel compiled, for each size of field.
    batch, cells = fields.shape[0], prod(fields.shape[1:])
    moments = temporary((batch, 2, cells), np.float32)
    yield assign(moments, operate("mul", mass.reshape(batch, 1, cells), constant(coordinates).reshape(2, cells)))
    yield reduction("sum", moments, (2,), whole(node.outputs[0]))
