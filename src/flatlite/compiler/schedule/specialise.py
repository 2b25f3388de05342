"""Choosing a task's kernel and its tile, for the strides that the passes left it.

For each kind of task, this merges the axes that all views walk as one, brings the grid to the form that the kernel
expects, and binds the kernel's constant parameters. The numbers are in `tuning.py`. A tile is chosen for an extent's
`typical_extent`, so that one kernel serves all the values of a dynamic size.
"""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.kinds import Attention, Elementwise, Kernel, MatMul, Reduce, SmallMatMul, SparseMatMul
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import View, merge_axes
from flatlite.compiler.kernels import reduce
from flatlite.compiler.kernels.attention import attention
from flatlite.compiler.kernels.epilogue import elementwise
from flatlite.compiler.kernels.matmul import matmul
from flatlite.compiler.kernels.narrow_attention import narrow_attention
from flatlite.compiler.kernels.small_weights import small_matmul
from flatlite.compiler.kernels.sparse import sparse_matmul
from flatlite.compiler.tuning import Tuning, best_tile, typical_extent
from flatlite.jit.kernel_spec import KernelSpec, bind
from flatlite.shapes.sizes import size_hint, statically_equal, varies
from flatlite.shapes.symint import SymInt


class Specialised(NamedTuple):
    """A kernel, with the views of its task in the form that it takes. They all start with the axes `grid`."""

    kernel: KernelSpec
    grid: Shape
    inner: int  # how many of the grid's last axes the kernel walks itself
    views: list[View]


def specialise(tuning: Tuning, task: Task, grid: Shape, views: list[View]) -> Specialised:
    """The kernel for a task, without its epilogue. `grid` and `views` are the task's own, or those of a piece of it."""
    kind = task.kind
    match kind:
        case Elementwise():
            return _elementwise(tuning, task, grid, views)
        case MatMul():
            return _matmul(tuning, kind, grid, views)
        case Reduce():
            return _reduce(tuning, kind, grid, views)
        case Attention():
            return _attention(tuning, kind, grid, views)
        case SmallMatMul():
            return _small_matmul(tuning, kind, grid, views)
        case SparseMatMul():
            return _sparse_matmul(kind, grid, views)
    assert isinstance(kind, Kernel), f"a {kind} has no kernel of its own"
    grid, views = _merge_grid_axes(grid, views, 0, len(grid) - kind.inner)
    return Specialised(kind.kernel, grid, kind.inner, views)


def _elementwise(tuning: Tuning, task: Task, grid: Shape, views: list[View]) -> Specialised:
    """An elementwise loop, which walks in the order of its last store, so that it writes memory in sequence."""
    store_strides = views[-1].strides
    order = sorted(range(len(grid)), key=lambda axis: -abs(size_hint(store_strides[axis])))
    views = [view.transpose(order) for view in views]
    grid, views = _merge_grid_axes(views[-1].shape, views, 0, len(grid))

    is_fill = len(views) == 1  # it has a store, and loads nothing
    if is_fill:
        views = [_in_equal_pieces(tuning, views[0])]
        grid = views[0].shape
    width = _vectors_per_iteration(tuning, task, views) * tuning.target.lanes
    return Specialised(bind(elementwise, width=width), grid, 1, views)


def _in_equal_pieces(tuning: Tuning, filled: View) -> View:
    """The view of a fill, with its contiguous rows cut into pieces of a common length, if they divide so.

    The number of pieces is made a SymInt, though it is constant. That makes it a run-time size, which is no part of
    the kernel, and so all the margins of a model's images are filled by a few kernels.
    """
    *outer, length = filled.shape
    if varies(length) or not statically_equal(filled.strides[-1], 1):
        return filled
    item_size = filled.dtype.itemsize
    piece = gcd(length, tuning.max_fill_piece_bytes // item_size)
    if piece * item_size < tuning.min_fill_piece_bytes:
        return filled
    return filled.strided((*outer, SymInt.of(length // piece), piece), (*filled.strides[:-1], piece, 1))


def _vectors_per_iteration(tuning: Tuning, task: Task, views: Sequence[View]) -> int:
    """How many vectors an elementwise loop handles at once.

    Narrow types need several to fill a register, and a short body needs several to hide the loop's own work.
    """
    is_strided = any(size_hint(view.strides[-1]) not in (0, 1) for view in views)
    if is_strided:
        return 1
    item_size = min(view.dtype.itemsize for view in views)
    if task.is_copy:
        return max(tuning.copied_bytes_per_lane // item_size, 1)
    if item_size == 1:
        return tuning.byte_vectors
    if item_size == 2 or len(task.steps) <= tuning.max_unrolled_steps:
        return tuning.unrolled_vectors
    row_vectors = ceil_div(typical_extent(views[-1].shape[-1]), tuning.target.lanes)
    if row_vectors * len(task.steps) <= tuning.max_unrolled_row_steps:
        return row_vectors  # a short row needs no loop, and the CPU overlaps its vectors' long chains of steps
    return 1


def _matmul(tuning: Tuning, kind: MatMul, grid: Shape, views: list[View]) -> Specialised:
    """The GEMM microkernel, which walks [height, width, channels]. Packing has already fixed its tile's width."""
    x, weights = views[:2]
    summed_shape = x.shape[len(grid) :]
    is_packed = kind.panel > 0
    first_pixel_axis = _first_pixel_axis(grid, views)
    views = _with_taps_merged(kind, len(grid), views)
    grid, views = _merge_grid_axes(grid, views, first_pixel_axis, len(grid) - 1, min_axes=2)

    height = typical_extent(grid[-3])
    width = typical_extent(grid[-2])
    channels = int(grid[-1]) if is_packed else typical_extent(grid[-1])
    weight_bytes = int(channels * prod(summed_shape) * weights.dtype.itemsize) if is_packed else 0
    # If the weights may not stay in cache, each panel of them meets all the pixels before the next is read.
    panels_first = not is_packed or weight_bytes > tuning.cached_weight_bytes

    tile_widths = (kind.across // tuning.target.lanes,)
    tile = best_tile(tuning, kind.dot, height * width, channels, tile_widths)
    if height > 1 and not panels_first:
        row_tile = best_tile(tuning, kind.dot, width, channels, tile_widths)
        if row_tile.cycles * height < tuning.max_row_by_row_slowdown * tile.cycles:
            # Row by row is as quick, needs no division, and lets one kernel serve any number of rows.
            views = [view.insert(len(grid) - 2) for view in views]
            grid = (*grid[:-2], 1, *grid[-2:])
            tile = row_tile
    if is_packed:  # the weights fix the channels, the taps and the depth
        views = [_with_static_extents(view, range(len(grid) - 1, len(view.shape))) for view in views]

    across = kind.across
    ahead = tuning.prefetch_bytes if weight_bytes > tuning.nearest_weight_bytes else 0
    streams = _streams(tuning, kind, grid, weight_bytes)
    if streams > 1:
        across = kind.panel
        ahead = tuning.stream_prefetch_bytes

    kernel = bind(
        matmul,
        dot=kind.dot,
        rows=tile.rows,
        across=across,
        panel=kind.panel,
        panels_first=panels_first,
        ahead=ahead,
        overlaps=_should_overlap(tuning, grid[-3] * grid[-2], tile.rows, views),
        is_hot=kind.is_integer and size_hint(prod(summed_shape)) <= tuning.max_shallow_depth,
        has_gaps=kind.has_gaps,
        streams=streams,
    )
    return Specialised(kernel, grid, 3, views)


def _streams(tuning: Tuning, kind: MatMul, grid: Shape, weight_bytes: int) -> int:
    """How many panels a product reads at once: several if one pixel meets weights that may not be in cache, else 1."""
    is_one_pixel = statically_equal(grid[-3], 1) and statically_equal(grid[-2], 1)
    if not is_one_pixel or weight_bytes <= tuning.cached_weight_bytes or kind.has_gaps:
        return 1
    panel_registers = kind.panel * np.dtype(kind.dot.total).itemsize // tuning.target.vector_bytes
    fitting = tuning.max_stream_totals // panel_registers
    panels = int(grid[-1]) // kind.panel
    return max(min(tuning.weight_streams, fitting, panels), 1)


def _first_pixel_axis(grid: Shape, views: Sequence[View]) -> int:
    """Where a product's pixel axes start: the last two at most, before the channels, that share weights and starts."""
    _, weights, start = views[:3]
    channel_axis = len(grid) - 1
    first = max(channel_axis - 2, 0)
    for axis in range(channel_axis):
        if not statically_equal(grid[axis], 1) and (weights.strides[axis] or start.strides[axis]):
            first = max(first, axis + 1)
    return first


def _with_taps_merged(kind: MatMul, rank: int, views: list[View]) -> list[View]:
    """A product's views, with as few summed axes as its input and weights allow. `rank` is that of the grid.

    Weights that are packed in groups keep their axes, as packing has rounded their depth up.
    """
    x, weights, *others = views
    if not kind.panel:
        x, weights = _merge_summed_axes(rank, [x, weights])
    elif kind.dot.group == 1:
        # The last stride of packed weights counts within a panel, so it is scaled to compare with the others.
        x, scaled = _merge_summed_axes(rank, [x, _with_last_stride(weights, kind.panel)])
        weights = _with_last_stride(scaled, 1)
    return [x, weights, *others]


def _should_overlap(tuning: Tuning, pixels: int, tile_rows: int, views: Sequence[View]) -> bool:
    """Whether the last tile should be a whole one that does some pixels again, which saves the code of a shorter one.

    A task that uses a variable may read what it writes, and so must do nothing twice.
    """
    if varies(pixels) or any(view.buffer.is_variable for view in views):
        return False
    repeated_pixels = -pixels % tile_rows
    return 0 < repeated_pixels <= tuning.max_overlap * pixels


def _small_matmul(tuning: Tuning, kind: SmallMatMul, grid: Shape, views: list[View]) -> Specialised:
    """The product with 2- or 4-bit weights, which walks [rows, channels]."""
    if typical_extent(grid[0]) == 1:
        rows = 1
        vectors = tuning.weight_streams
    else:
        rows = tuning.small_weight_rows
        vectors = tuning.small_weight_vectors
    views = [_with_static_extents(view, range(1, len(view.shape))) for view in views]  # the weights fix these
    kernel = bind(
        small_matmul,
        bits=kind.bits,
        is_scaled=kind.scales is not None,
        rows=rows,
        vectors=vectors,
        ahead=tuning.stream_prefetch_bytes,
    )
    return Specialised(kernel, grid, 2, views)


def _sparse_matmul(kind: SparseMatMul, grid: Shape, views: list[View]) -> Specialised:
    """The sparse product, which walks its whole grid.

    It is given its sizes at run time, so one kernel serves all the layers with the same epilogue, and their row tiles.
    """
    grid, views = _merge_grid_axes(grid, views, 0, len(grid) - 1)
    is_one_slice = int(views[0].shape[-1]) <= kind.blocking.slice  # the weights fix the depth
    views = [_with_run_time_sizes(view) for view in views]
    return Specialised(bind(sparse_matmul, blocking=kind.blocking, is_one_slice=is_one_slice), grid, len(grid), views)


def _attention(tuning: Tuning, kind: Attention, grid: Shape, views: list[View]) -> Specialised:
    """An attention kernel, which walks [queries, a value's width]."""
    # The kernel keeps a head on the stack, so its sizes are constants: the width of values, and the depth of keys.
    width_axis = len(grid) - 1
    width = int(grid[-1])
    views = [view._replace(shape=(*view.shape[:width_axis], width, *view.shape[width_axis + 1 :])) for view in views]
    views[:2] = [_with_static_extents(view, [-1]) for view in views[:2]]
    if kind.is_narrow:
        views = _with_group_as_queries(len(grid), views)
    grid, views = _merge_grid_axes(views[-1].shape, views, 0, len(grid) - 2)
    if kind.is_narrow:
        queries = typical_extent(grid[-2])
        rows = ceil_div(queries, ceil_div(queries, tuning.narrow_attention_rows))  # tiles that are nearly equal
        block = tuning.narrow_attended_keys
        kernel = bind(narrow_attention, scoring=kind.scoring, beta=kind.beta, rows=rows, block=block)
        return Specialised(kernel, grid, 2, views)

    lanes = tuning.target.lanes
    vectors = min(ceil_div(typical_extent(grid[-2]), lanes), tuning.max_attention_vectors)
    rows = tuning.widest_attention_rows if vectors == tuning.max_attention_vectors else tuning.attention_rows
    kernel = bind(
        attention, scoring=kind.scoring, beta=kind.beta, rows=rows, across=vectors * lanes, block=tuning.attended_keys
    )
    return Specialised(kernel, grid, 2, views)


def _with_group_as_queries(rank: int, views: list[View]) -> list[View]:
    """Attention's views, with heads that have one query each and share their keys and values as the queries of one.

    The kernel then reads the KV cache once for the group. `rank` is that of the grid.
    """
    head_axis = rank - 3
    query_axis = rank - 2
    if rank < 3 or not statically_equal(views[0].shape[query_axis], 1):
        return views
    if not all(statically_equal(view.strides[head_axis], 0) for view in views[1:3]):
        return views
    swap = {head_axis: query_axis, query_axis: head_axis}
    return [view.transpose([swap.get(axis, axis) for axis in range(len(view.shape))]) for view in views]


class _SlidingTile(NamedTuple):
    """The totals that a depthwise convolution or a pool keeps in registers at once."""

    pixels: int
    width: int  # in channels


def _reduce(tuning: Tuning, kind: Reduce, grid: Shape, views: list[View]) -> Specialised:
    """A reduction with its vectors along what it combines, or one with a tile of [pixels, channels]."""
    rank = len(grid)
    is_depthwise = kind.how == "dot"
    if not is_depthwise:
        views = [*_merge_summed_axes(rank, views[:1]), *views[1:]]
    if kind.goes_by_rows(grid, views[0]):
        grid, views = _merge_grid_axes(grid, views, 0, rank)
        return Specialised(bind(reduce.reduce_rows, how=kind.how, dtype=kind.dtype), grid, 1, views)

    grid, views = _merge_grid_axes(grid, views, 0, rank - 1)
    pixels = typical_extent(grid[-2])
    channels = typical_extent(grid[-1])
    if is_depthwise and views[0].dtype.itemsize == 1:
        tile = _SlidingTile(_pixels_per_tile(tuning, tuning.byte_depthwise_pixels, pixels), tuning.min_byte_lanes)
    else:
        tile = _sliding_tile(tuning, pixels, channels, kind.dtype)
    if is_depthwise:
        kernel = bind(reduce.depthwise, pixels=tile.pixels, width=tile.width)
    else:
        kernel = bind(reduce.reduce_columns, how=kind.how, dtype=kind.dtype, pixels=tile.pixels, width=tile.width)
    return Specialised(kernel, grid, 2, views)


def _sliding_tile(tuning: Tuning, pixels: int, channels: int, total_type: str) -> _SlidingTile:
    """A tile with enough independent totals to hide their latency. Where the pixels are too few, it is wider."""
    target = tuning.target
    if total_type in ("int8", "uint8"):
        return _SlidingTile(min(pixels, tuning.max_byte_pool_pixels), target.vector_bytes)
    tile_pixels = _pixels_per_tile(tuning, tuning.sliding_totals, pixels)
    if pixels == 1 and channels % (tuning.sliding_vectors_of_one_pixel * target.lanes) == 0:
        vectors = tuning.sliding_vectors_of_one_pixel
    elif tuning.sliding_vectors_of_few_pixels * tile_pixels <= tuning.sliding_totals:
        vectors = tuning.sliding_vectors_of_few_pixels
    else:
        vectors = 1
    return _SlidingTile(tile_pixels, vectors * target.lanes)


def _pixels_per_tile(tuning: Tuning, max_pixels: int, pixels: int) -> int:
    """A size of tile up to `max_pixels`: a large divisor of `pixels`, or else one that makes the tiles nearly equal."""
    too_few = max_pixels * tuning.min_sliding_percent // 100
    for size in range(max_pixels, too_few, -1):
        if pixels % size == 0:
            return size
    tiles = ceil_div(pixels, max_pixels)
    return ceil_div(pixels, tiles)


def _with_static_extents(view: View, axes: Sequence[int]) -> View:
    """The view with some extents as plain numbers, to be built into its kernel, even if they are SymInts."""
    shape = list(view.shape)
    for axis in axes:
        shape[axis] = int(shape[axis])
    return view._replace(shape=tuple(shape))


def _with_run_time_sizes(view: View) -> View:
    """The view with SymInts for its extents and all but its last stride, so that no kernel has them built in."""

    def as_symints(sizes: Shape) -> Shape:
        return tuple(size if varies(size) or size in (0, 1) else SymInt.of(size) for size in sizes)

    return view.strided(as_symints(view.shape), (*as_symints(view.strides[:-1]), view.strides[-1]))


def _with_last_stride(view: View, stride: int) -> View:
    return view._replace(strides=(*view.strides[:-1], stride))


def _merge_grid_axes(
    grid: Shape, views: Sequence[View], start: int, stop: int, min_axes: int = 1
) -> tuple[Shape, list[View]]:
    """Coalesce the axes from `start` to `stop` wherever all views walk two of them as one. Returns the grid and views.

    If that leaves fewer than `min_axes`, axes of one position are put in front of them.
    """
    extents, all_strides = merge_axes(grid[start:stop], [view.strides[start:stop] for view in views])
    missing_axes = max(min_axes - len(extents), 0)
    extents = (1,) * missing_axes + extents
    merged = []
    for view, strides in zip(views, all_strides, strict=True):
        new_shape = view.shape[:start] + extents + view.shape[stop:]
        new_strides = view.strides[:start] + (0,) * missing_axes + strides + view.strides[stop:]
        merged.append(view.strided(new_shape, new_strides))
    return grid[:start] + extents + grid[stop:], merged


def _merge_summed_axes(rank: int, views: Sequence[View]) -> list[View]:
    """Coalesce the axes after the first `rank`, in views that all have one shape."""
    shape = views[0].shape
    _, merged = _merge_grid_axes(shape, views, rank, len(shape))
    return merged
