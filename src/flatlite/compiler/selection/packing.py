"""Weight packing: choosing the width of each matrix product's tile, and laying constant weights out for it.

    before    matmul, weights [channels, depth]
    after     matmul, 8 across, panel 8, weights [channels / 8, depth, 8]

A *panel* is a run of output channels whose weights lie in the order in which the GEMM microkernel reads them. The last
is filled up with zeros. This runs as the last rewrite of the pipeline, when the products' shapes are final.

- Weights that few rows share, or of over `max_widened_bytes` (64 KiB), stay as narrow as is exact: bytes, or float16
  where it holds every value. The kernel widens them as it loads them. Others are stored as the dot takes them.
- Weights are packed once for all input shapes. The weight store keeps the first packing that was chosen, and the tile
  for a later shape divides its panel, or spans several.
"""

from functools import partial
from math import prod

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.integers import ceil_div, round_up
from flatlite.base.memo import memoized_by_array
from flatlite.compiler.ir.kinds import MatMul, SmallMatMul, SparseMatMul
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import LazyConstant, View, whole
from flatlite.compiler.selection import small_weights, sparse
from flatlite.compiler.tuning import TYPICAL_EXTENT, Tuning, best_tile, typical_extent
from flatlite.compiler.weights import Packing, WeightStore
from flatlite.jit.targets import Dot
from flatlite.ops.geometry.rearrange import dense_strides

FLOAT16_SAMPLE = 256  # the first so many weights settle it for nearly all that float16 does not hold


def pack_weights(tuning: Tuning, store: WeightStore, task: Task) -> Task:
    """If the task is a matrix product, give it in place its tile's width, and packed weights if they are constant."""
    kind = task.kind
    if isinstance(kind, SmallMatMul):
        weights = task.operands[1]
        weights.view = small_weights.pack(tuning, store, kind, weights.view)
    elif isinstance(kind, SparseMatMul):
        weights = task.operands[1]
        weights.view = sparse.pack(store, kind, weights.view)
    elif isinstance(kind, MatMul):
        buffer = task.operands[1].view.buffer
        if buffer.value is None or buffer.is_variable:
            tile = best_tile(tuning, kind.dot, _rows_sharing_weights(task), typical_extent(task.grid[-1]))
            task.kind = MatMul(kind.dot, tile.vectors * tuning.target.lanes)
        else:
            _pack_constant(tuning, store, task, kind)
    return task


def _rows_sharing_weights(product: Task) -> int:
    """How many pixels to choose the tile for: those that meet the same weights, up to a bound."""
    pixel_axes = zip(product.grid[:-1], product.operands[1].view.strides, strict=False)
    rows = prod(extent for extent, stride in pixel_axes if not stride)
    return min(typical_extent(rows), TYPICAL_EXTENT)


def _pack_constant(tuning: Tuning, store: WeightStore, task: Task, kind: MatMul) -> None:
    """Replace a product's constant weights by packed ones, which are written only once they have their memory."""
    dot = kind.dot
    lanes = tuning.target.lanes
    x, weights, _ = task.operands
    pixels = task.grid[:-1]
    rows = _rows_sharing_weights(task)

    # The weights without their repeats: [*batch, channels, *taps, depth].
    batch = [extent if stride else 1 for extent, stride in zip(pixels, weights.view.strides, strict=False)]
    plain = weights.view._replace(shape=(*batch, *weights.view.shape[len(batch) :]))
    x.view = _in_whole_groups(x.view, len(task.grid), dot.group)
    channels, *taps, depth = map(int, x.view.shape[len(pixels) :])
    matrices = int(prod(batch))
    flat_shape = (matrices, channels, prod(taps), -1)

    has_few_rows = typical_extent(prod(pixels)) < tuning.min_widened_rows
    stays_narrow = has_few_rows or plain.bytes_touched() > tuning.max_widened_bytes
    # One row streams large weights from several panels at once. So it takes the narrower panel that suits many rows.
    is_streamed = rows == 1 and tuning.max_stream_totals > 0 and plain.bytes_touched() > tuning.cached_weight_bytes
    preferred = Packing(
        panel=best_tile(tuning, dot, TYPICAL_EXTENT if is_streamed else rows, channels).vectors * lanes,
        dtype=_narrowest_type(tuning, plain, dot) if stays_narrow else dot.w,
    )
    key = store.key_of(plain, preferred, flat_shape, dot)
    panel, dtype = key.packing if key and key.packing else preferred
    across = panel
    if is_streamed or panel != preferred.panel:  # the panel was chosen for another shape, and is used as it is
        across = best_tile(tuning, dot, rows, channels, _widths_that_fit(tuning, panel)).vectors * lanes
    task.kind = MatMul(dot, across, panel, has_gaps=kind.has_gaps)

    channel_size = prod(taps) * depth
    matrix_size = round_up(channels, panel) * channel_size
    packed = LazyConstant(matrices * matrix_size, dtype, partial(_pack, plain, flat_shape, panel, dot.group), key)
    # Strides cannot express the packed order. The channels' stride holds only from one panel to the next, and the last
    # stride counts within a panel.
    batch_strides = dense_strides((*batch, matrix_size))[:-1]
    tap_strides = dense_strides((*taps, depth * panel))[:-1]
    view = whole(packed).strided((*batch, channels, *taps, depth), (*batch_strides, channel_size, *tap_strides, 1))
    weights.view = view.broadcast(x.view.shape)


def _widths_that_fit(tuning: Tuning, panel: int) -> tuple[int, ...]:
    """The widths of tile, in vectors, that divide a panel or span several whole ones."""
    widths = []
    for vectors in range(1, tuning.max_flat_tile_vectors + 1):
        across = vectors * tuning.target.lanes
        if panel % across == 0 or across % panel == 0:
            widths.append(vectors)
    return tuple(widths)


def _narrowest_type(tuning: Tuning, weights: View, dot: Dot) -> str:
    """The narrowest type that holds the weights exactly, and that one instruction widens to the dot's."""
    if tuning.target.has_float16 and dot.w == "float32" and _fit_float16(weights.buffer.constant()):
        return "float16"
    if weights.dtype == np.int8 and dot.w == "int16":
        return "int8"
    return dot.w


@memoized_by_array
def _fit_float16(values: Array) -> bool:
    """Whether float16 holds each of the values exactly."""
    with np.errstate(over="ignore"):
        return all(np.array_equal(np.float16(some), some) for some in (values.flat[:FLOAT16_SAMPLE], values))


def _in_whole_groups(x: View, rank: int, group: int) -> View:
    """A product's input, with its depth rounded up to the dot's groups. `rank` is that of the grid.

    It is filled up with whatever follows it in memory, for which the packed weights hold zeros.
    """
    has_taps = len(x.shape) > rank + 1
    if has_taps and x.shape[-1] % group and x.strides[-2] == x.shape[-1]:
        # Neighbouring taps lie end to end, so the last of them alone needs filling up.
        x = x.strided((*x.shape[:-2], x.shape[-2] * x.shape[-1]), (*x.strides[:-2], 1))
    return x._replace(shape=(*x.shape[:-1], round_up(x.shape[-1], group)))


def _pack(plain: View, shape: Shape, panel: int, group: int, packed: Array) -> None:
    """Write weights, of `shape` [batch, channels, taps, depth], as [batch, panels, taps, depth / group, panel, group].

    Channels and depth are filled up with zeros.
    """
    weights = plain.array().reshape(shape)
    batch, channels, taps, depth = weights.shape
    panels = ceil_div(channels, panel)
    filled_shape = (batch, panels * panel, taps, round_up(depth, group))
    if filled_shape != weights.shape:
        filled = np.zeros(filled_shape, weights.dtype)
        filled[:, :channels, :, :depth] = weights
        weights = filled
    # NumPy moves a whole group at once if it is one element.
    groups = np.ascontiguousarray(weights).view(f"u{group * weights.itemsize}").reshape(batch, panels, panel, -1)
    channels_last = groups.swapaxes(2, 3)
    if weights.dtype == packed.dtype:
        packed.view(groups.dtype).reshape(batch, panels, -1, panel)[...] = channels_last
    else:
        packed[...] = np.ascontiguousarray(channels_last).view(weights.dtype).reshape(-1)
