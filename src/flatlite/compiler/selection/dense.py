"""Dense layers and batches of matrix products."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.contractions import Dense, Factors
from flatlite.compiler.ir.kinds import Reduce, matmul
from flatlite.compiler.ir.task import Task, need, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.selection import small_weights
from flatlite.compiler.selection.formats import HybridFormat, Use, format_of
from flatlite.compiler.selection.products import product, staged
from flatlite.compiler.tuning import Tuning


def dense(tuning: Tuning, kind: Dense, factors: Factors) -> Iterator[Task]:
    x, weights, _, out = factors
    rank = len(weights.shape)
    channels_first = weights.transpose([rank - 2, *range(rank - 2), rank - 1])
    is_small = small_weights.suits(kind.arithmetic, weights)
    use: Use = "small weights" if is_small else "whole product" if rank == 2 else "product"
    form = format_of(tuning, kind.arithmetic, factors._replace(weights=channels_first), use)
    rows, tasks = staged(form, x.shape)
    yield from tasks
    if isinstance(form, HybridFormat) and is_small:
        yield from small_weights.product(form, rows, weights, out)
    elif isinstance(form, HybridFormat) and form.arithmetic.block_size:
        yield from _blockwise(form, rows, weights, out)
    else:
        yield from product(form, rows.broadcast((*out.shape[:-1], x.shape[-1])), weights, out)


def _blockwise(form: HybridFormat, x: View, weights: View, out: View) -> Iterator[Task]:
    """One product for each block of the depth, with its own scales, and then their sum."""
    (rows, channels), size = out.shape, form.arithmetic.block_size
    need(size % form.dot.group == 0, "its blocks are not whole groups")
    blocks = form.centred(weights.array()).reshape(channels, 1, -1, size).swapaxes(0, 2)
    parts = temporary((rows, len(blocks), channels), np.float32)
    form.weight_scales = form.weight_scales.T[:, None]
    start = form.start(blocks, 1)
    x = x.reshape(rows, -1, size).transpose((1, 0, 2))
    yield matmul(form.dot, x, constant(blocks), start, parts.transpose((1, 0, 2)), form.real(result()))
    yield Task(Reduce("sum", "float32"), out.shape, {out: form.biased(result())}, sources=[parts.transpose((0, 2, 1))])
