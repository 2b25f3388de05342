"""Float normalisations."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, apply, need, result
from flatlite.compiler.ir.view import temporary, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import inputs, is_mostly_padding, literal, operate, with_margins
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.jit import functions
from flatlite.ops.builtin.normalization import SMALLEST_NORM
from flatlite.ops.graph import Node


@rule("L2_NORMALIZATION")
def l2_normalization(node: Node) -> Iterator[Task]:
    x = whole(inputs(node, 1)[0])
    need(x.dtype.kind == "f" and x.shape, "there is no native form for codes")
    yield assign(squares := temporary(x.shape, x.dtype), apply(formulas.square, x))
    norm = apply(formulas.clip, apply(formulas.standard, result(), name="sqrt"), low=SMALLEST_NORM, high=np.inf)
    yield reduction("sum", squares, (len(x.shape) - 1,), norms := temporary((*x.shape[:-1], 1), x.dtype), norm)
    yield assign(node.outputs[0], operate("truediv", x, norms))


@rule("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node) -> Iterator[Task]:
    op, x = node.op, whole(inputs(node, 1)[0])
    need(op.bias > 0 and op.alpha >= 0 and not is_mostly_padding(op.window), "its options are unusual")
    margins = [*[(0, 0)] * (len(x.shape) - 1), (op.window.before[0], op.window.after[0])]
    squares, tasks = with_margins(x.shape, x.dtype, apply(formulas.square, x), literal(0, x.dtype), margins)
    yield from tasks
    neighbours = squares.strided((*x.shape, *op.window.kernel), (*squares.strides, 1))
    base = apply(formulas.multiply_add, result(), literal(op.alpha, x.dtype), literal(op.bias, x.dtype))
    factor = apply(functions.exp, operate("mul", apply(functions.log, base), literal(-op.beta, x.dtype)))
    yield reduction("sum", neighbours, (len(x.shape),), whole(node.outputs[0]), operate("mul", x, factor))
