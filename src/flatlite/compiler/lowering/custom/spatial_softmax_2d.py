"""The rule for SPATIAL_SOFTMAX_2D."""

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
    """Lower to a scaling by 1 / temperature, a softmax if the op has one, and a weighted sum of the coordinates."""
    fields, temperature = map(whole, inputs(node, 2))
    inverse_temperature = operate("truediv", literal(1, np.float32), temperature.reshape())
    mass = temporary(fields.shape, np.float32)
    yield assign(mass, operate("mul", fields, inverse_temperature))
    if node.op.normalised_axes:
        row_length = prod(fields.shape[axis] for axis in node.op.normalised_axes)
        logits = mass.reshape(-1, row_length)
        mass = temporary(logits.shape, np.float32)
        yield float_softmax(logits, mass, beta=1)

    along_axes = [np.linspace(-1, 1, size, dtype=np.float32) for size in fields.shape[1:]]
    coordinates = constant(np.stack(np.meshgrid(*along_axes, indexing="ij")))
    # Not a matrix product: its constant weights would be packed, and its kernel compiled, for each size of field.
    batch = fields.shape[0]
    cells = prod(fields.shape[1:])
    weighted = temporary((batch, 2, cells), np.float32)
    yield assign(weighted, operate("mul", mass.reshape(batch, 1, cells), coordinates.reshape(2, cells)))
    yield reduction("sum", weighted, (2,), whole(node.outputs[0]))
