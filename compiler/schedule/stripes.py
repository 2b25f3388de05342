"""The calls for a group of tasks that take turns on row tiles. Each thread takes one stripe of tiles.

A tensor inside the group is never whole. It lives in a window, which slides along it: before each tile, the rows that
are still needed move to the window's start.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.view import temporary
from flatlite.compiler.passes.row_tiles import Group, Sweep, sweeps_of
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
        self.callers = [Caller(task, task.row_axis(), tuning) for task in group.tasks]
        self.sweeps = [sweeps_of(task) for task in group.tasks]

    def calls(self, threads: int) -> list[list[KernelCall]]:
        """For each thread. Where stripes meet, both threads compute the rows that both need."""
        last, tiles = self.callers[-1], -(-self.group.tiles // threads) * threads
        height = -(-last.extent // (last.granule * tiles)) * last.granule
        stripes = []
        for top, bottom in pairwise(last.boundaries(threads)):
            marks = [self._first_rows(top), *map(self._rows_before, (*range(top + height, bottom, height), bottom))]
            stripes.append(list(self._stripe(marks)) if top < bottom else [])
        return stripes

    def _backwards(self) -> Iterator[tuple[Caller, list[Sweep]]]:
        return zip(self.callers[::-1], self.sweeps[::-1], strict=True)

    def _rows_before(self, row: int) -> Rows:
        """How many rows of each task must be done for the last one to do so many."""
        share, needed, rows = row / self.callers[-1].extent, dict[Spec, int](), []
        for caller, sweeps in self._backwards():
            wanted = [(needed[s.buffer] - s.start, s.stride) for s in sweeps if s.writes and s.buffer in needed]
            counts = [-(-reach // stride) if stride else caller.extent * (reach > 0) for reach, stride in wanted]
            count = max(0, *counts) if counts and share < 1 else round(share * caller.extent)
            count = min(-(-count // caller.granule) * caller.granule, caller.extent)
            for sweep in sweeps:
                if not sweep.writes:
                    reach = sweep.stop + (count - 1) * sweep.stride if count else 0
                    needed[sweep.buffer] = max(needed.get(sweep.buffer, 0), reach)
            rows.append(count)
        return rows[::-1]

    def _first_rows(self, row: int) -> Rows:
        """Where each task starts for the last one to start at `row`, leaving no row undone by the stripe above."""
        needed, rows = dict[Spec, int](), []
        for (caller, sweeps), first in zip(self._backwards(), self._rows_before(row)[::-1], strict=True):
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

    def _stripe(self, marks: list[Rows]) -> Iterator[KernelCall]:
        windows = {buffer: self._window(buffer, marks) for buffer in self.group.windowed}
        for tile, (starts, stops) in enumerate(pairwise(marks)):
            for buffer, spans in windows.values() if tile else ():
                (old_low, old_high), (low, _) = spans[tile - 1 : tile + 1]
                if old_low < low < old_high:
                    arguments = [Argument(buffer, low - old_low, SLIDE_BYTES), Argument(buffer, 0, SLIDE_BYTES)]
                    yield self._slide._replace(repeats=(old_high - low) // SLIDE_BYTES, arguments=arguments)
            homes = {tensor: (window.buffer, -window.spans[tile][0]) for tensor, window in windows.items()}
            for caller, start, stop in zip(self.callers, starts, stops, strict=True):
                if start < stop:
                    yield caller.call(start, stop).moved(homes)

    def _window(self, buffer: Spec, marks: list[Rows]) -> SlidingBuffer:
        users = [(i, sweep) for i, sweeps in enumerate(self.sweeps) for sweep in sweeps if sweep.buffer is buffer]
        spans, low, high = [], 0, 0
        for starts, stops in pairwise(marks):
            waiting = [s.start + starts[i] * s.stride for i, s in users if starts[i] < marks[-1][i]]
            low = max(low, min(waiting, default=low) // SLIDE_BYTES * SLIDE_BYTES)
            reached = [s.stop + (stops[i] - 1) * s.stride for i, s in users if starts[i] < stops[i]]
            high = -(-max(high, low, *reached) // SLIDE_BYTES) * SLIDE_BYTES
            spans.append((low, high))
        return SlidingBuffer(Spec([max(high - low for low, high in spans)], np.uint8), spans)

    @cached_property
    def _slide(self) -> KernelCall:
        """A copy of one piece. No shift is shorter, so none overlaps itself."""
        source, target = (temporary([SLIDE_BYTES], np.uint8) for _ in range(2))
        return Caller(assign(target, source), None, self.tuning).call(0, SLIDE_BYTES)
