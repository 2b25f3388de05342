"""What the algorithms share: an input in the form that the dot product takes, and its product with weights."""

from collections.abc import Iterator

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.lowering.common import Margins, operate, padded_copy
from flatlite.compiler.selection.formats import Format


def staged_input(form: Format, shape: Shape, margins: Margins | None = None, depth: int = 0) -> tuple[View, list[Task]]:
    """A copy of the input, of `shape`, in the dot's type and with margins of padding; and the tasks that make it.

    It is read in runs of `depth`, or of its last axis. A run is filled up to the dot's whole groups with what follows
    it, so the last run may need some slack after the end.
    """
    margins = margins or [(0, 0)] * len(shape)
    run = depth or shape[-1]
    slack = form.dot.group if run % form.dot.group > 0 else 0
    image, tasks = padded_copy(shape, form.dot.x, form.value, form.fill, margins, slack)
    return image, [*form.tasks, *tasks]


def product(form: Format, x: View, weights: View, out: View) -> Iterator[Task]:
    """The tasks that multiply a staged input by the model's weights. The shapes are those that `matmul` takes."""
    summed_axes = len(x.shape) - len(out.shape) + 1  # the taps and the depth
    if weights.buffer.value is not None:
        return _with_constant_weights(form, x, weights, out, summed_axes)
    return _with_computed_weights(form, x, weights, out, summed_axes)


def _with_constant_weights(form: Format, x: View, weights: View, out: View, summed_axes: int) -> Iterator[Task]:
    """The product with constant weights.

    If each weight is too large by an `excess`, an earlier product finds excess × Σ x, to take from every sum.
    """
    centred = form.centred(weights.array())
    total = result()
    if form.excess:
        surplus = temporary((*out.shape[:-1], 1), form.dot.total)
        excesses = constant(np.full((1, *weights.shape[-summed_axes:]), form.excess, form.dot.w))
        yield matmul(form.dot, x, excesses, constant(0, form.dot.total), surplus, result())
        total = operate("sub", total, surplus)
    yield matmul(form.dot, x, constant(centred), form.start(centred, summed_axes), out, form.finish(total))


def _with_computed_weights(form: Format, x: View, weights: View, out: View, summed_axes: int) -> Iterator[Task]:
    """The product with weights that are known only at run time.

    Vectors run along the channels, so the weights are first copied with those last. Where they already lie so, a pass
    removes the copy.
    """
    stored_order = list(range(len(weights.shape)))
    channel_axis = stored_order.pop(-summed_axes - 1)
    stored_order.append(channel_axis)
    stored = temporary([weights.shape[axis] for axis in stored_order], form.dot.w)
    channels_last = stored.transpose(np.argsort(stored_order).tolist())  # in the shape of the weights again
    yield assign(channels_last, form.weight(weights))
    yield matmul(form.dot, x, channels_last, form.start(None, summed_axes), out, form.finish(result()))
