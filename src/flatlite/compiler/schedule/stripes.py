"""The calls for a group of tasks that take turns on row tiles. Each thread takes one stripe of tiles.

A tensor inside the group is never whole. It lives in a window, which slides along it: before each tile, the rows that
are still needed move to the window's start.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div, round_up
from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.view import temporary
from flatlite.compiler.passes.row_tiles import Group, Sweep
from flatlite.compiler.schedule.calls import Argument, Caller, KernelCall
from flatlite.compiler.tuning import Tuning
from flatlite.ops.contract import Spec

SLIDE_BYTES = 128  # windows move in pieces of this size

Rows = list[int]  # a row of each task


class SlidingBuffer(NamedTuple):
    buffer: Spec
    spans: list[tuple[int, int]]  # the bytes of the tensor that it holds in each row tile


class Stripes:
    def __init__(self, group: Group, tuning: Tuning) -> None:
        self.group, self.tuning = group, tuning
        self.callers = [Caller(task, task.row_axis, tuning) for task in group.tasks]
        self.sweeps = group.sweeps

    def calls(self, threads: int) -> list[list[KernelCall]]:
        """For each thread. Where stripes meet, both threads compute the rows that both need."""
        last, tiles = self.callers[-1], round_up(self.group.tiles, threads)
        height = ceil_div(last.extent, last.granule * tiles) * last.granule
        stripes = []
        for top, bottom in pairwise(last.boundaries(threads)):
            marks = self._rows_before(np.array([top, *range(top + height, bottom, height), bottom]))
            marks[0] = self._first_rows(marks[0].tolist())
            stripes.append(list(self._stripe(marks)) if top < bottom else [])
        return stripes

    def _backwards(self) -> Iterator[tuple[Caller, list[Sweep]]]:
        return zip(self.callers[::-1], self.sweeps[::-1], strict=True)

    def _rows_before(self, last_rows: Array) -> Array:
        """[mark, task]: how many rows of each task must be done for the last one to do so many."""
        share, needed, rows = last_rows / self.callers[-1].extent, dict[Spec, Array](), []
        for caller, sweeps in self._backwards():
            wanted = [(needed[s.buffer] - s.start, s.stride) for s in sweeps if s.writes and s.buffer in needed]
            counts = [ceil_div(reach, stride) if stride else caller.extent * (reach > 0) for reach, stride in wanted]
            count = np.rint(share * caller.extent).astype(np.int64)
            count = np.where(share < 1, np.max(counts, axis=0, initial=0), count) if counts else count
            count = np.minimum(round_up(count, caller.granule), caller.extent)
            for sweep in sweeps:
                if not sweep.writes:
                    reach = (sweep.stop + (count - 1) * sweep.stride) * (count > 0)
                    needed[sweep.buffer] = np.maximum(needed.get(sweep.buffer, 0), reach)
            rows.append(count)
        return np.stack(rows[::-1], axis=1)

    def _first_rows(self, before: Rows) -> Rows:
        """Where each task starts, leaving no row undone by the stripe above, which ends at `before`."""
        needed, rows = dict[Spec, int](), []
        for (caller, sweeps), first in zip(self._backwards(), before[::-1], strict=True):
            for gap, stride in [
                (needed[s.buffer] - s.stop, s.stride) for s in sweeps if s.writes and s.buffer in needed
            ]:
                reaching = max(gap // stride + 1, 0) if stride else caller.extent * (gap >= 0)
                if reaching < caller.extent:
                    first = min(first, reaching - reaching % caller.granule)
            for sweep in sweeps:
                if not sweep.writes and first < caller.extent:
                    start = sweep.start + first * sweep.stride
                    needed[sweep.buffer] = min(needed.get(sweep.buffer, start), start)
            rows.append(first)
        return rows[::-1]

    def _stripe(self, marks: Array) -> Iterator[KernelCall]:
        windows = {buffer: self._window(buffer, marks) for buffer in self.group.windowed}
        for tile, (starts, stops) in enumerate(pairwise(marks.tolist())):
            for buffer, spans in windows.values() if tile else ():
                (old_low, old_high), (low, _) = spans[tile - 1 : tile + 1]
                if old_low < low < old_high:
                    arguments = [Argument(buffer, low - old_low, SLIDE_BYTES), Argument(buffer, 0, SLIDE_BYTES)]
                    yield self._slide._replace(repeats=(old_high - low) // SLIDE_BYTES, arguments=arguments)
            homes = {tensor: (window.buffer, -window.spans[tile][0]) for tensor, window in windows.items()}
            for caller, start, stop in zip(self.callers, starts, stops, strict=True):
                if start < stop:
                    yield caller.call(start, stop, homes)

    def _window(self, buffer: Spec, marks: Array) -> SlidingBuffer:
        users = [
            (i, s.start, s.stop, s.stride) for i, each in enumerate(self.sweeps) for s in each if s.buffer is buffer
        ]
        task, start, stop, stride = np.array(users).T
        begun, ended = marks[:-1, task], marks[1:, task]  # [tile, user]
        is_waiting = begun < marks[-1, task]
        lowest = np.min(start + begun * stride, axis=1, where=is_waiting, initial=buffer.nbytes) * is_waiting.any(
            axis=1
        )
        low = np.maximum.accumulate(np.maximum(lowest // SLIDE_BYTES * SLIDE_BYTES, 0))
        reached = np.max(stop + (ended - 1) * stride, axis=1, where=begun < ended, initial=0)
        high = round_up(np.maximum.accumulate(np.maximum(reached, low)), SLIDE_BYTES)
        spans = list(zip(low.tolist(), high.tolist(), strict=True))
        return SlidingBuffer(Spec([(high - low).max()], np.uint8), spans)

    @cached_property
    def _slide(self) -> KernelCall:
        """A copy of one piece. No shift is shorter, so none overlaps itself."""
        source, target = (temporary([SLIDE_BYTES], np.uint8) for _ in range(2))
        return Caller(assign(target, source), None, self.tuning).call(0, SLIDE_BYTES)
