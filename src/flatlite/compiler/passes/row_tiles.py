"""Finding the tasks that should take turns on row tiles, so that the wide tensors between them stay in cache."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.control import Block
from flatlite.compiler.ir.task import Task
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.tuning import Tuning
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import is_symbolic

MAX_TASKS = 32
MAX_ROW_TILES = 128


class Sweep(NamedTuple):
    """Row r of a task touches the bytes of a buffer from start + r × stride up to stop + r × stride."""

    buffer: Spec
    writes: bool
    start: int
    stop: int
    stride: int


class Group(NamedTuple):
    tasks: Sequence[Task]
    windowed: list[Spec]  # the buffers that nobody else uses
    tiles: int
    sweeps: list[list[Sweep]]  # of each task


def sweeps_of(task: Task) -> list[Sweep]:
    axis, found = task.row_axis, []
    for step in task.accesses():
        view, size = step.view, step.view.dtype.itemsize
        if view.buffer.value is None:
            advances = axis is not None and view.strides[axis] > 0
            start, stop = (view.cut(axis or 0, 0, 1) if advances else view).bounds()
            stride = int(view.strides[axis or 0]) * size * advances
            found.append(Sweep(view.buffer, step.writes, start * size, stop * size, stride))
    return found


def find_groups(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Group]:
    """The runs of tasks that keep the most bytes out of memory."""
    usage = Usage(tasks, shared)
    spans: dict[int, list[tuple[int, Spec]]] = {}  # by the last task that uses them: the first one, and the buffer
    sweeps = cache(sweeps_of)
    for buffer, writers in usage.writers.items():
        wide = tuning.untraced_bytes if is_symbolic(buffer.nbytes) else tuning.wide_bytes
        if buffer.nbytes >= wide and usage.is_private(buffer) and _streams(buffer, usage, sweeps):
            times = [usage.time[task] for task in (*writers.values(), *usage.readers[buffer].values())]
            spans.setdefault(max(times), []).append((min(times), buffer))
    if not spans:
        return []

    weights = [sum(s.view.bytes_touched() for s in task.operands if s.view.buffer.value is not None) for task in tasks]
    is_stateful = [isinstance(t.kind, Block) or any(s.view.buffer.is_variable for s in t.accesses()) for t in tasks]
    best: list[tuple[int, list[Group]]] = [(0, [])]  # for each number of leading tasks
    for last in range(len(tasks)):
        best.append(best[-1])
        inner: list[tuple[int, Spec]] = []
        kernels = weight_bytes = 0
        for first in range(last, max(last - MAX_TASKS, -1), -1) if last in spans else ():
            if not tasks[first].kind.is_light:
                kernels += 1
                weight_bytes += weights[first]
            if kernels > tuning.group_kernels or weight_bytes > tuning.group_weight_bytes or is_stateful[first]:
                break
            inner += spans.get(first, [])
            windowed = [buffer for start, buffer in inner if start >= first]
            size = sum(buffer.nbytes for buffer in windowed)
            saved = best[first][0] + size - 2 * weight_bytes
            # A kernel that writes for itself may write twice, so two threads must never share its rows.
            is_safe = all(s.view.buffer in windowed for t in tasks[first:last] for s in t.operands if s.writes)
            if is_safe and size > tuning.row_tile_bytes and saved > best[-1][0]:
                run, tiles = tasks[first : last + 1], min(ceil_div(size, tuning.row_tile_bytes), MAX_ROW_TILES)
                best[-1] = saved, [*best[first][1], Group(run, windowed, tiles, list(map(sweeps, run)))]
    return best[-1][1]


def _streams(buffer: Spec, usage: Usage, sweeps: Callable[[Task], list[Sweep]]) -> bool:
    """Whether each row of its users touches only a small part of it."""
    users = {*usage.writers[buffer].values(), *usage.readers[buffer].values()}
    return all(s.stop - s.start <= buffer.nbytes // 2 for task in users for s in sweeps(task) if s.buffer is buffer)
