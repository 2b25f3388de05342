"""Choosing a task's kernel and its tile, for the strides that the passes left it."""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from flatlite.base.arrays import Shape
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.kinds import Attention, Elementwise, Kernel, MatMul, Reduce, SmallMatMul
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import View, merge_axes
from flatlite.compiler.kernels import reduce
from flatlite.compiler.kernels.attention import attention
from flatlite.compiler.kernels.epilogue import elementwise
from flatlite.compiler.kernels.matmul import matmul
from flatlite.compiler.kernels.small_weights import small_matmul
from flatlite.compiler.tuning import Tuning, best_tile, typical
from flatlite.jit.kernel_spec import KernelSpec, bind
from flatlite.shapes.sizes import Varying, size_hint, statically_equal, varies


class Specialised(NamedTuple):
    """A kernel for one set of views, which all start with the axes `grid`."""

    kernel: KernelSpec
    grid: Shape
    inner: int  # how many of the grid's last axes the kernel walks itself
    views: list[View]


def specialise(tuning: Tuning, task: Task, grid: Shape, views: list[View]) -> Specialised:
    """`grid` and `views` are the task's own, or those of one of its row tiles."""
    match kind := task.kind:
        case Elementwise():
            return _elementwise(tuning, task, grid, views)
        case MatMul():
            return _matmul(tuning, kind, grid, views)
        case Reduce():
            return _reduce(tuning, kind, grid, views)
        case Attention():
            return _attention(tuning, kind, grid, views)
        case SmallMatMul():
            vectors, rows = (4, 1) if typical(grid[0]) == 1 else (tuning.target.registers // 8, 4)
            tile = {"rows": rows, "across": vectors * tuning.target.lanes}
            return Specialised(
                bind(small_matmul, bits=kind.bits, is_scaled=kind.scales is not None, **tile), grid, 2, views
            )
    assert isinstance(kind, Kernel), f"a {kind} has no kernel of its own"
    grid, views = regrid(grid, views, 0, len(grid) - kind.inner)
    return Specialised(kind.kernel, grid, kind.inner, views)


def _elementwise(tuning: Tuning, task: Task, grid: Shape, views: list[View]) -> Specialised:
    order = sorted(range(len(grid)), key=lambda axis: -abs(size_hint(views[-1].strides[axis])))  # that of the output
    views = [view.transpose(order) for view in views]
    grid, views = regrid(views[-1].shape, views, 0, len(grid))
    narrowest = min(view.dtype.itemsize for view in views)
    if (
        all(step.writes for step in task.accesses())
        and not varies(grid[-1])
        and statically_equal(views[0].strides[-1], 1)
    ):
        piece = gcd(grid[-1], 64 // narrowest)  # all margins are filled by a few kernels
        if len(views) == 1 and piece * narrowest >= 16:
            grid = *grid[:-1], Varying(grid[-1] // piece), piece
            views = [views[0].strided(grid, (*views[0].strides[:-1], piece, 1))]
    if any(size_hint(view.strides[-1]) not in (0, 1) for view in views):
        vectors = 1
    elif task.is_copy:
        vectors = max(8 // narrowest, 1)
    else:
        vectors = 4 if narrowest == 1 else 2 if len(task.steps) < 16 or narrowest < 4 else 1
    return Specialised(bind(elementwise, width=vectors * tuning.target.lanes), grid, 1, views)


def _matmul(tuning: Tuning, kind: MatMul, grid: Shape, views: list[View]) -> Specialised:
    rank, (x, w, bias), dot, panel, packed = len(grid), views[:3], kind.dot, kind.panel, kind.panel > 0
    if not packed:
        views = [*merge_taps(rank, [x, w]), *views[2:]]
    elif dot.group == 1:
        # The last stride of packed weights counts within a panel, so it is scaled to compare with the others.
        cells, weights = merge_taps(rank, [x, w._replace(strides=(*w.strides[:-1], panel))])
        views = [cells, weights._replace(strides=(*weights.strides[:-1], 1)), *views[2:]]
    # The pixel axes are the last one or two along which the weights stay the same.
    varying = [
        axis
        for axis in range(rank - 1)
        if not statically_equal(grid[axis], 1) and (w.strides[axis] or bias.strides[axis])
    ]
    first = max([rank - 3, 0, *(axis + 1 for axis in varying)])
    grid, views = regrid(grid, views, first, rank - 1, at_least=2)
    height, width, channels = typical(grid[-3]), typical(grid[-2]), int(grid[-1]) if packed else typical(grid[-1])
    weight_bytes = int(channels * prod(x.shape[rank:]) * w.dtype.itemsize) if packed else 0
    panels_first = not packed or weight_bytes > tuning.cached_weight_bytes
    vectors = (kind.across // tuning.target.lanes,)
    tile, of_a_row = (best_tile(tuning, dot, pixels, channels, vectors) for pixels in (height * width, width))
    if height > 1 and not panels_first and of_a_row.cycles * height < 1.04 * tile.cycles:
        # Row by row is as quick, needs no division, and lets one kernel serve any number of rows.
        grid, views, tile = (*grid[:-2], 1, *grid[-2:]), [view.insert(len(grid) - 2) for view in views], of_a_row
    if packed:  # what the weights fix does not vary, whatever marks it picked up
        views = [v._replace(shape=(*v.shape[: len(grid) - 1], *map(int, v.shape[len(grid) - 1 :]))) for v in views]
    pixels, is_stateless = grid[-3] * grid[-2], not any(view.buffer.is_variable for view in views)
    overlaps = is_stateless and not varies(pixels) and 0 < -pixels % tile.rows <= tuning.most_overlap * pixels
    kernel = bind(
        matmul, dot=dot, rows=tile.rows, across=kind.across, panel=panel, panels_first=panels_first,
        ahead=tuning.prefetch_bytes * (weight_bytes > tuning.nearest_weight_bytes), overlaps=overlaps,
        is_hot=kind.is_integer and size_hint(prod(x.shape[rank:])) <= tuning.shallow_depth, has_gaps=kind.has_gaps,
    )  # fmt: skip
    return Specialised(kernel, grid, 3, views)


def _attention(tuning: Tuning, kind: Attention, grid: Shape, views: list[View]) -> Specialised:
    rank, target = len(grid), tuning.target
    # The sizes of a head do not vary, whatever marks they picked up.
    views = [view._replace(shape=(*view.shape[: rank - 1], int(grid[-1]), *view.shape[rank:])) for view in views]
    views[:2] = [view._replace(shape=(*view.shape[:-1], int(view.shape[-1]))) for view in views[:2]]
    grid, views = regrid(views[-1].shape, views, 0, rank - 2)
    vectors = min(ceil_div(typical(grid[-2]), target.lanes), target.registers // 8)
    rows = 6 if 8 * vectors == target.registers else 8  # more would evict each other, where they lie 4 KB apart
    tile = {"rows": rows, "across": vectors * target.lanes, "block": tuning.attended_keys}
    return Specialised(bind(attention, scoring=kind.scoring, beta=kind.beta, **tile), grid, 2, views)


def _reduce(tuning: Tuning, kind: Reduce, grid: Shape, views: list[View]) -> Specialised:
    rank = len(grid)
    if kind.how != "dot":
        views = [*merge_taps(rank, views[:1]), *views[1:]]
    if kind.goes_by_rows(grid, views[0]):
        grid, views = regrid(grid, views, 0, rank)
        return Specialised(bind(reduce.reduce_rows, how=kind.how, dtype=kind.dtype), grid, 1, views)
    grid, views = regrid(grid, views, 0, rank - 1)
    pixels, channels = typical(grid[-2]), typical(grid[-1])
    tile = _sliding_tile(tuning, tuning.sliding_totals, pixels, channels, kind.dtype)
    if kind.how == "dot":
        if views[0].dtype.itemsize == 1:
            tile = _sliding_tile(tuning, tuning.interleaved_totals, pixels, channels, kind.dtype)
            tile["width"] = tuning.target.lanes
        return Specialised(bind(reduce.depthwise, **tile), grid, 2, views)
    return Specialised(bind(reduce.reduce_columns, how=kind.how, dtype=kind.dtype, **tile), grid, 2, views)


def _sliding_tile(tuning: Tuning, totals: int, pixels: int, channels: int, dtype: str) -> dict[str, int]:
    """Enough independent totals to hide the latency, in tiles of equal size."""
    target = tuning.target
    if dtype.endswith("int8"):
        return {"pixels": min(pixels, 2), "width": target.vector_bytes}
    tiles = ceil_div(pixels, totals)
    rows = next((n for n in range(totals, totals * 2 // 3, -1) if pixels % n == 0), ceil_div(pixels, tiles))
    vectors = 4 if pixels == 1 and channels % (4 * target.lanes) == 0 else 2 if 2 * rows <= totals else 1
    return {"pixels": rows, "width": vectors * target.lanes}


def regrid(grid: Shape, views: Sequence[View], start: int, stop: int, at_least: int = 1) -> tuple[Shape, list[View]]:
    """Merge what can be merged of the grid's axes from `start` to `stop`, leaving at least so many."""
    extents, merged = merge_axes(grid[start:stop], [view.strides[start:stop] for view in views])
    spare = max(at_least - len(extents), 0)
    extents = (1,) * spare + extents
    return grid[:start] + extents + grid[stop:], [
        view.strided(
            view.shape[:start] + extents + view.shape[stop:],
            view.strides[:start] + (0,) * spare + strides + view.strides[stop:],
        )
        for view, strides in zip(views, merged, strict=True)
    ]


def merge_taps(rank: int, views: Sequence[View]) -> list[View]:
    """Merge what can be merged of the axes after the grid's."""
    return regrid(views[0].shape, views, rank, len(views[0].shape))[1]
