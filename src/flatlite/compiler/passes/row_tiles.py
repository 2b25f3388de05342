"""Row tiling analysis: finding the runs of tasks that should go through an image together, a few rows at a time.

    before    wide = expand(x)          after    for each tile of rows:
              out = project(wide)                    window = expand(x[rows])
                                                     out[rows] = project(window)

This is depth-first execution, or layer fusion with line buffers. The wide tensors between the tasks of such a *group*
are never whole, so they stay in cache, and the arena is small. This module only chooses the groups, and
`schedule/stripes.py` makes their calls and their sliding windows.

A tensor gets a window if it is large, only the group uses it, and no row of a task touches over half of it. A group has
no control flow and no variables, and `tuning.py` bounds its kernels and its weights, which are read for every tile.

Tiles need real sizes. So a tensor with a dynamic shape counts only from `min_tiled_dynamic_bytes` on, where it repays
a graph break: such a graph is then planned separately for each shape.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.control import Block
from flatlite.compiler.ir.task import Task
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.tuning import Tuning
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import is_symbolic


class Sweep(NamedTuple):
    """How one load or store of a task moves through its buffer.

    Row r of the task touches the bytes from start + r × stride up to stop + r × stride. A view that does not move
    forwards with the rows has a stride of 0, and all of its bytes count as touched by every row.
    """

    buffer: Spec
    writes: bool
    start: int
    stop: int
    stride: int


class Group(NamedTuple):
    """Consecutive tasks that run tile by tile."""

    tasks: Sequence[Task]
    windowed: list[Spec]  # the buffers that live in sliding windows; no other task uses them
    tiles: int
    sweeps: list[list[Sweep]]  # of each task


class _Lifetime(NamedTuple):
    """A buffer that could live in a window, with the time of the first task that uses it."""

    first: int
    buffer: Spec


class _Choice(NamedTuple):
    """Some groups, and how many bytes they keep out of memory."""

    saved_bytes: int
    groups: list[Group]


def find_groups(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Group]:
    """The groups that together keep the most bytes out of memory, with no task in two of them.

    This is weighted interval scheduling, by dynamic programming. The best choice among the first n + 1 tasks is either
    that among the first n, or a group that ends with task n after the best choice among the tasks before that group.
    """
    sweeps = cache(sweeps_of)
    lifetimes = _windowable_buffers(tuning, Usage(tasks, shared), sweeps)
    if not lifetimes:
        return []

    best = [_Choice(0, [])]  # for each number of leading tasks
    for last in range(len(tasks)):
        choice = best[last]
        for first, windowed, weight_bytes in _runs_ending_at(tuning, tasks, last, lifetimes):
            windowed_bytes = sum(buffer.nbytes for buffer in windowed)
            saved_bytes = best[first].saved_bytes + windowed_bytes - tuning.group_weight_penalty * weight_bytes
            if windowed_bytes > tuning.row_tile_bytes and saved_bytes > choice.saved_bytes:
                run = tasks[first : last + 1]
                tiles = min(ceil_div(windowed_bytes, tuning.row_tile_bytes), tuning.max_row_tiles)
                group = Group(run, windowed, tiles, [sweeps(task) for task in run])
                choice = _Choice(saved_bytes, [*best[first].groups, group])
        best.append(choice)
    return best[-1].groups


def sweeps_of(task: Task) -> list[Sweep]:
    """A sweep along the task's row axis for each of its views that is not of a constant."""
    axis = task.row_axis or 0
    sweeps = []
    for step in task.accesses():
        view = step.view
        if view.buffer.value is not None:
            continue
        item_size = view.dtype.itemsize
        advances = task.row_axis is not None and view.strides[axis] > 0
        first_row = view.cut(axis, 0, 1) if advances else view
        start, stop = first_row.bounds()
        row_bytes = int(view.strides[axis]) * item_size  # a graph break, if the stride is a symbol
        stride = row_bytes if advances else 0
        sweeps.append(Sweep(view.buffer, step.writes, start * item_size, stop * item_size, stride))
    return sweeps


def _windowable_buffers(
    tuning: Tuning, usage: Usage, sweeps: Callable[[Task], list[Sweep]]
) -> dict[int, list[_Lifetime]]:
    """The buffers that are worth a window and could have one, by the time of the last task that uses them."""
    lifetimes: dict[int, list[_Lifetime]] = {}
    for buffer, writers in usage.writers.items():
        min_bytes = tuning.min_tiled_dynamic_bytes if is_symbolic(buffer.nbytes) else tuning.min_tiled_bytes
        if buffer.nbytes >= min_bytes and usage.is_private(buffer):
            users = {*writers.values(), *usage.readers[buffer].values()}
            own_sweeps = (sweep for task in users for sweep in sweeps(task) if sweep.buffer is buffer)
            if all(sweep.stop - sweep.start <= buffer.nbytes // 2 for sweep in own_sweeps):
                times = [usage.time[task] for task in users]
                lifetimes.setdefault(max(times), []).append(_Lifetime(min(times), buffer))
    return lifetimes


def _runs_ending_at(
    tuning: Tuning, tasks: Sequence[Task], last: int, lifetimes: dict[int, list[_Lifetime]]
) -> Iterator[tuple[int, list[Spec], int]]:
    """Each run up to the task `last` that could be a group: its first task, windowed buffers and bytes of weights.

    Shorter runs come first. There are none unless a windowable buffer dies with that task.
    """
    if last not in lifetimes:
        return
    dying: list[_Lifetime] = []  # in the run
    kernels = 0
    weight_bytes = 0
    for first in range(last, max(last - tuning.max_group_tasks, -1), -1):
        task = tasks[first]
        if not task.kind.is_light:
            kernels += 1
            weight_bytes += _weight_bytes(task)
        if kernels > tuning.max_group_kernels or weight_bytes > tuning.max_group_weight_bytes or _is_stateful(task):
            return
        dying += lifetimes.get(first, [])
        windowed = [lifetime.buffer for lifetime in dying if lifetime.first >= first]
        # Where their stripes meet, two threads compute the same rows of all tasks but the last. A kernel that writes
        # a target itself may write an element twice, so that target must be a window, of which each thread has its own.
        targets = [step.view.buffer for inner in tasks[first:last] for step in inner.operands if step.writes]
        if all(buffer in windowed for buffer in targets):
            yield first, windowed, weight_bytes


def _weight_bytes(task: Task) -> int:
    return sum(step.view.bytes_touched() for step in task.operands if step.view.buffer.value is not None)


def _is_stateful(task: Task) -> bool:
    """Whether it is a block of control flow, or uses a variable."""
    return isinstance(task.kind, Block) or any(step.view.buffer.is_variable for step in task.accesses())
