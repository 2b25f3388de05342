"""Mfcc."""

from collections.abc import Iterator

import numpy as np

from flatlite.base.errors import OpError
from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, Unsupported, apply, need, result
from flatlite.compiler.ir.view import constant, temporary, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import converted, inputs
from flatlite.compiler.lowering.rules import rule
from flatlite.jit.functions import log64
from flatlite.jit.targets import DOUBLE_DOT
from flatlite.ops.custom.mfcc import ENERGY_FLOOR
from flatlite.ops.graph import Node


@rule("Mfcc")
def mfcc(node: Node) -> Iterator[Task]:
    (power, rate), op = inputs(node, 2), node.op
    need(rate.value is not None, "its sample rate is not constant")
    try:
        first, triangles = op.triangles(int(rate.constant().item()), power.shape[-1])
    except OpError as error:
        raise Unsupported(str(error)) from None
    need(len(triangles), "no bin is in its range")
    bins = whole(power).reshape(-1, power.shape[-1]).cut(1, first, len(triangles))
    roots, logs = (temporary((bins.shape[0], width), np.float64) for width in triangles.shape)
    yield assign(roots, apply(formulas.standard, converted(bins, np.float64), name="sqrt"))
    energies, zero = apply(formulas.clip, result(), low=ENERGY_FLOOR, high=np.inf), constant(0, np.float64)
    yield matmul(DOUBLE_DOT, roots, constant(triangles.T), zero, logs, apply(log64, energies))
    out = whole(node.outputs[0]).reshape(-1, op.coefficients)
    yield matmul(DOUBLE_DOT, logs, constant(op.cosines().T), zero, out, converted(result(), np.float32))
