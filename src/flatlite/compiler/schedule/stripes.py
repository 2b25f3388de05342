"""The calls for a group of tasks that runs in row tiles (see `passes/row_tiles.py`).

The rows of the group's last task are divided into a *stripe* for each thread, and each stripe into tiles. For each
tile, every task does just the rows that the tasks after it need. That is worked out backwards from the last task, from
the bytes that each row reads and writes, so it needs no knowledge of filters or strides.

A tensor inside the group is never whole. It lives in a window, or line buffer, which slides along it: before each tile,
the rows that are still needed move to the window's start. Each stripe has windows of its own.

A stripe is described by its *progress*, an array [tile boundary, task] of the row that each task has come to.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div, round_up
from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.view import temporary
from flatlite.compiler.passes.row_tiles import Group, Sweep
from flatlite.compiler.schedule.calls import Argument, CallBuilder, KernelCall
from flatlite.compiler.tuning import Tuning
from flatlite.ops.contract import Spec


class SlidingWindow(NamedTuple):
    """The small buffer that stands in for a tensor within one stripe."""

    buffer: Spec
    spans: list[tuple[int, int]]  # for each tile, the first byte of the tensor that it holds, and the end


class Stripes:
    """Divides one group into stripes and tiles, and makes their calls."""

    def __init__(self, group: Group, tuning: Tuning) -> None:
        self.group = group
        self.tuning = tuning
        self.builders = [CallBuilder(task, task.row_axis, tuning) for task in group.tasks]

    def calls(self, threads: int) -> list[list[KernelCall]]:
        """Each thread's calls. Where stripes meet, both threads compute the rows that both need."""
        last = self.builders[-1]
        tiles = round_up(self.group.tiles, threads)
        tile_rows = ceil_div(last.extent, last.granule * tiles) * last.granule
        stripes = []
        for top, bottom in pairwise(last.boundaries(threads)):
            tile_boundaries = np.array([top, *range(top + tile_rows, bottom, tile_rows), bottom])
            progress = self._rows_needed(tile_boundaries)
            progress[0] = self._first_rows(progress[0].tolist())
            stripes.append(list(self._stripe_calls(progress)) if top < bottom else [])
        return stripes

    def _backwards(self) -> Iterator[tuple[CallBuilder, list[Sweep]]]:
        """Each task's call builder and sweeps, from the last task to the first."""
        return zip(self.builders[::-1], self.group.sweeps[::-1], strict=True)

    def _rows_needed(self, last_rows: Array) -> Array:
        """[boundary, task]: how many rows of each task must be done, for the last task to do each of `last_rows`.

        A task that no later one reads from keeps pace with the last. At the last task's end, all tasks are at theirs.
        """
        share_done = last_rows / self.builders[-1].extent
        read_up_to: dict[Spec, Array] = {}  # at each boundary, the end of the bytes that later tasks have read
        rows_by_task = []
        for builder, sweeps in self._backwards():
            rows = np.rint(share_done * builder.extent).astype(np.int64)
            demands = [
                _rows_to_write(sweep, read_up_to[sweep.buffer], builder.extent)
                for sweep in sweeps
                if sweep.writes and sweep.buffer in read_up_to
            ]
            if demands:
                rows = np.where(share_done < 1, np.max(demands, axis=0, initial=0), rows)
            rows = np.minimum(round_up(rows, builder.granule), builder.extent)
            for sweep in sweeps:
                if not sweep.writes:
                    end = np.where(rows > 0, sweep.stop + (rows - 1) * sweep.stride, 0)
                    read_up_to[sweep.buffer] = np.maximum(read_up_to.get(sweep.buffer, 0), end)
            rows_by_task.append(rows)
        return np.stack(rows_by_task[::-1], axis=1)

    def _first_rows(self, ends_above: list[int]) -> list[int]:
        """The row at which each task starts in a stripe, given where it ends in the stripe above.

        It starts there, so that no row is left undone, or earlier, if this stripe's later tasks read earlier rows.
        """
        read_from: dict[Spec, int] = {}  # the first byte that later tasks read
        first_rows = []
        for (builder, sweeps), first in zip(self._backwards(), ends_above[::-1], strict=True):
            for sweep in sweeps:
                if sweep.writes and sweep.buffer in read_from:
                    needed = _first_row_reaching(sweep, read_from[sweep.buffer], builder.extent)
                    if needed < builder.extent:
                        first = min(first, needed - needed % builder.granule)
            for sweep in sweeps:
                if not sweep.writes and first < builder.extent:
                    start = sweep.start + first * sweep.stride
                    read_from[sweep.buffer] = min(read_from.get(sweep.buffer, start), start)
            first_rows.append(first)
        return first_rows[::-1]

    def _stripe_calls(self, progress: Array) -> Iterator[KernelCall]:
        """The calls of one stripe: for each tile, those that slide the windows, and then each task's rows."""
        windows = {tensor: self._window(tensor, progress) for tensor in self.group.windowed}
        for tile, (starts, stops) in enumerate(pairwise(progress.tolist())):
            if tile > 0:
                yield from self._slides(windows.values(), tile)
            relocations = {}
            for tensor, window in windows.items():
                first_byte, _ = window.spans[tile]
                relocations[tensor] = (window.buffer, -first_byte)
            for builder, start, stop in zip(self.builders, starts, stops, strict=True):
                if start < stop:
                    yield builder.call(start, stop, relocations)

    def _window(self, tensor: Spec, progress: Array) -> SlidingWindow:
        """The window for a tensor in one stripe.

        In each tile, it holds from the first byte that any user has yet to touch, up to the last that any has touched.
        Both ends move only forwards, and by whole pieces of `slide_bytes`.
        """
        users = []
        for number, sweeps in enumerate(self.group.sweeps):
            users += [(number, sweep.start, sweep.stop, sweep.stride) for sweep in sweeps if sweep.buffer is tensor]
        task, start, stop, stride = np.array(users).T
        first_row = progress[:-1, task]  # [tile, user]
        end_row = progress[1:, task]
        piece = self.tuning.slide_bytes

        has_rows_left = first_row < progress[-1, task]
        first_byte = np.min(start + first_row * stride, axis=1, where=has_rows_left, initial=tensor.nbytes)
        first_byte = np.where(has_rows_left.any(axis=1), first_byte, 0)
        low = np.maximum.accumulate(np.maximum(first_byte // piece * piece, 0))

        end_byte = np.max(stop + (end_row - 1) * stride, axis=1, where=first_row < end_row, initial=0)
        high = round_up(np.maximum.accumulate(np.maximum(end_byte, low)), piece)

        spans = list(zip(low.tolist(), high.tolist(), strict=True))
        return SlidingWindow(Spec([(high - low).max()], np.uint8), spans)

    def _slides(self, windows: Iterable[SlidingWindow], tile: int) -> Iterator[KernelCall]:
        """The copies that move to each window's start what the tile before has left, and this one still needs."""
        piece = self.tuning.slide_bytes
        for buffer, spans in windows:
            old_low, old_high = spans[tile - 1]
            low, _ = spans[tile]
            if old_low < low < old_high:
                source = Argument(buffer, offset=low - old_low, step=piece)
                destination = Argument(buffer, offset=0, step=piece)
                yield self._piece_copy._replace(repeats=(old_high - low) // piece, arguments=[source, destination])

    @cached_property
    def _piece_copy(self) -> KernelCall:
        """A call that copies one piece. No window slides by less, so no piece overlaps its own copy."""
        piece = self.tuning.slide_bytes
        source = temporary([piece], np.uint8)
        destination = temporary([piece], np.uint8)
        return CallBuilder(assign(destination, source), None, self.tuning).call(0, piece, {})


def _rows_to_write(store: Sweep, ends: Array, extent: int) -> Array:
    """How many rows a store must do to have written all its bytes before each of `ends`. It may come out negative."""
    distances = ends - store.start
    if store.stride:
        return ceil_div(distances, store.stride)
    return np.where(distances > 0, extent, 0)


def _first_row_reaching(store: Sweep, byte: int, extent: int) -> int:
    """The first row of a store that writes at or after `byte`. It is `extent` or more if none does."""
    gap = byte - store.stop
    if store.stride:
        return max(gap // store.stride + 1, 0)
    return extent if gap >= 0 else 0
