"""What the algorithms share: an input in the form that the dot takes, and its product with weights."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.lowering.common import Margins, operate, with_margins
from flatlite.compiler.selection.formats import Format


def staged(
    form: Format, shape: tuple[int, ...], margins: Margins | None = None, depth: int = 0
) -> tuple[View, list[Task]]:
    """The input, of `shape`, as the dot takes it and with margins; and the tasks that make it.

    It is read in runs of `depth`, or of its last axis. A run is filled up to whole groups with what follows it.
    """
    margins = margins or [(0, 0)] * len(shape)
    slack = form.dot.group * ((depth or shape[-1]) % form.dot.group > 0)
    image, tasks = with_margins(shape, form.dot.x, form.value, form.fill, margins, slack)
    return image, [*form.tasks, *tasks]


def product(form: Format, x: View, weights: View, out: View) -> Iterator[Task]:
    """The shapes are those that `matmul` takes."""
    axes = len(x.shape) - len(out.shape) + 1
    if weights.buffer.value is not None:
        centred = form.centred(weights.array())
        total = result()
        if form.excess:
            surplus = temporary((*out.shape[:-1], 1), form.dot.total)
            each = constant(np.full((1, *weights.shape[-axes:]), form.excess, form.dot.w))
            yield matmul(form.dot, x, each, constant(0, form.dot.total), surplus, result())
            total = operate("sub", total, surplus)
        yield matmul(form.dot, x, constant(centred), form.start(centred, axes), out, form.finish(total))
        return
    # Vectors run along the channels, so those go last. Where they already are, a pass removes this copy.
    order = list(range(len(weights.shape)))
    order.append(order.pop(-axes - 1))
    turned = temporary([weights.shape[axis] for axis in order], form.dot.w).transpose(np.argsort(order).tolist())
    yield assign(turned, form.weight(weights))
    yield matmul(form.dot, x, turned, form.start(None, axes), out, form.finish(result()))
