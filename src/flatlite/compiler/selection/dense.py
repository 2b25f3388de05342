"""Selection for dense layers and batches of matrix products."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.contractions import Dense, Factors
from flatlite.compiler.ir.kinds import Reduce, matmul
from flatlite.compiler.ir.task import Task, need, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.selection import small_weights, sparse
from flatlite.compiler.selection.formats import HybridFormat, Use, format_of
from flatlite.compiler.selection.products import product, staged_input
from flatlite.compiler.tuning import Tuning


def dense(tuning: Tuning, kind: Dense, factors: Factors) -> Iterator[Task]:
    """The tasks of a dense layer: one matrix product, unless it is sparse, or has small weights or blocks of scales."""
    if sparse.suits(tuning, kind, factors):
        yield from sparse.product(tuning, kind, factors)
        return
    x, weights, _, out = factors
    rank = len(weights.shape)
    if small_weights.suits(kind.arithmetic, weights):
        use = Use.SMALL_WEIGHTS
    elif rank == 2:
        use = Use.WHOLE_PRODUCT
    else:
        use = Use.PRODUCT
    channels_first = weights.transpose([rank - 2, *range(rank - 2), rank - 1])
    form = format_of(tuning, kind.arithmetic, factors._replace(weights=channels_first), use)

    rows, tasks = staged_input(form, x.shape)
    yield from tasks
    if isinstance(form, HybridFormat) and use is Use.SMALL_WEIGHTS:
        yield from small_weights.product(form, rows, weights, out)
    elif isinstance(form, HybridFormat) and form.arithmetic.block_size:
        yield from _blockwise(form, rows, weights, out)
    else:
        yield from product(form, rows.broadcast((*out.shape[:-1], x.shape[-1])), weights, out)


def _blockwise(form: HybridFormat, x: View, weights: View, out: View) -> Iterator[Task]:
    """A layer whose weights have a scale for each block of the depth: one product for each block, and their sum."""
    rows, channels = out.shape
    block_size = form.arithmetic.block_size
    need(block_size % form.dot.group == 0, "its blocks are not whole groups")

    # The blocks are the batch of one product.
    centred = form.centred(weights.array())
    weight_blocks = centred.reshape(channels, 1, -1, block_size).swapaxes(0, 2)  # [blocks, 1, channels, block_size]
    x_blocks = x.reshape(rows, -1, block_size).transpose((1, 0, 2))  # [blocks, rows, block_size]
    form.weight_scales = form.weight_scales.T[:, None]  # [blocks, 1, channels]
    start = form.start(weight_blocks, 1)
    parts = temporary((rows, len(weight_blocks), channels), np.float32)
    by_block = parts.transpose((1, 0, 2))
    yield matmul(form.dot, x_blocks, constant(weight_blocks), start, by_block, form.dequantized(result()))

    blocks_last = parts.transpose((0, 2, 1))
    yield Task(Reduce("sum", "float32"), out.shape, {out: form.biased(result())}, sources=[blocks_last])
