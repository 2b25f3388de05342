"""From tasks to stages: what each thread calls between two meetings.

A run can pause, for Ctrl-C and the time limit, only between stages. So a task is cut into stages of about PAUSE_COST
cycles: along one axis of its grid, or, if no axis is long enough, first into slabs along another. What is left whole
is one granule of the grid, which takes no more than a few passes over its operands.

In a trace, the number of stages is chosen for the traced size, and their costs are symbols. The trace is good only for
sizes at which no stage costs over MAX_OVERRUN times what it should.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.control import Block, Jump, Label, Part, Scan
from flatlite.compiler.ir.kinds import MatMul, SmallMatMul
from flatlite.compiler.ir.task import Task
from flatlite.compiler.passes.row_tiles import Group
from flatlite.compiler.schedule.calls import Caller, KernelCall, boundaries
from flatlite.compiler.schedule.stripes import Stripes
from flatlite.compiler.tuning import Tuning
from flatlite.jit.dispatch import PAUSE_COST
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import guard_at_most, size_hint, statically_equal, unmarked, varying_like

MAX_OVERRUN = 2

Homes = Mapping[Spec, tuple[Spec, int]]  # as for `Caller.call`


class Stage(NamedTuple):
    tasks: Sequence[Task]
    parts: list[list[KernelCall]]  # one for each thread, or only one
    share: float  # of the tasks' work

    @property
    def cost(self) -> float:
        total = _cost(self.tasks)
        return total if statically_equal(self.share, 1) else total * self.share


class Touch(NamedTuple):
    """Keeps buffers alive up to here, or from here on."""

    buffers: list[Spec]


Slot = Stage | Jump | Label | Touch


def schedule(tasks: Sequence[Part], groups: Sequence[Group], tuning: Tuning, threads: int) -> Iterator[Slot]:
    tiled = {task: group for group in groups if _cost(group.tasks) < PAUSE_COST for task in group.tasks}
    for task in tasks:
        if isinstance(task, Scan):
            yield from _scanned(task, tuning)
        elif not isinstance(task, Task):
            yield task
        elif group := tiled.get(task):
            if task is group.tasks[0]:
                yield Stage(group.tasks, Stripes(group, tuning).calls(threads), 1)
        elif isinstance(task.kind, Block):
            shared = Touch([step.view.buffer for step in task.operands])
            yield from (shared, *schedule(task.kind.parts, (), tuning, threads), shared)
        else:
            yield from _stages(task, tuning, threads, {})


def _cost(tasks: Sequence[Task]) -> float:
    first, *others = (task.cost for task in tasks)
    return sum(others, first)


def _stages(task: Task, tuning: Tuning, threads: int, homes: Homes) -> Iterator[Stage]:
    for slab, slab_share in _slabs(task, 1, tuning, threads):
        for parts, share in _tiles(slab, tuning, threads, homes):
            yield Stage([task], parts, slab_share * share)


def _division(task: Task, tuning: Tuning, threads: int) -> tuple[int, int]:
    """How many stages the task should take, and how many threads each."""
    cost = size_hint(task.cost)
    return 1 + int(cost // PAUSE_COST), threads if cost > tuning.fork_cost else 1


def _slabs(task: Task, share: float, tuning: Tuning, threads: int) -> Iterator[tuple[Task, float]]:
    """The task in parts that can each be cut finely enough along one axis, with their shares of the work."""
    count, width = _division(task, tuning, threads)
    if count == 1:
        yield task, share
        return
    granules = [ceil_div(size_hint(extent), task.kind.granule(task, axis)) for axis, extent in enumerate(task.grid)]
    axes = [axis for axis, number in enumerate(granules) if number > 1]
    if len(axes) < 2 or max(granules) >= count * width:
        yield task, share
        return
    axis = axes[0]  # the outermost, which leaves the kernel its long rows
    extent = unmarked(task.grid[axis])
    for start, stop in pairwise(boundaries(extent, task.kind.granule(task, axis), min(count, granules[axis]))):
        slab = task.cut(axis, start, varying_like(stop - start, prod(task.grid)))
        yield from _slabs(slab, share * (stop - start) / extent, tuning, threads)


def _tiles(task: Task, tuning: Tuning, threads: int, homes: Homes) -> Iterator[tuple[list[list[KernelCall]], float]]:
    """Cut along one axis: for each stage, each thread's calls and the stage's share of the work."""
    count, width = _division(task, tuning, threads)
    caller = Caller(task, _best_axis(task, width * count), tuning)
    ends = caller.boundaries(width * count)
    for first in range(0, width * count, width):
        own = ends[first : first + width + 1]
        share = 1 if count == 1 else (own[-1] - own[0]) / caller.extent
        if first == 0:  # no later stage is larger
            _bound_trace(task, task.cost if count == 1 else task.cost * share)
        parts = [[] if statically_equal(*tile) else [caller.call(*tile, homes)] for tile in pairwise(own)]
        if any(parts):
            yield parts if any(parts[1:]) else parts[:1], share


def _bound_trace(task: Task, stage_cost: float) -> None:
    """Keep a trace from sizes at which a stage of the task would be too long, if it could be made shorter."""
    if size_hint(stage_cost) <= MAX_OVERRUN * PAUSE_COST:
        guard_at_most(stage_cost, MAX_OVERRUN * PAUSE_COST)
    else:
        for extent in task.grid:
            guard_at_most(extent, size_hint(extent))


def _scanned(scan: Scan, tuning: Tuning) -> Iterator[Stage]:
    """Several turns make a stage, unless one alone is too long for that."""

    def homes(turn: int) -> Homes:
        return {buffer: (buffer, turn * advance) for buffer, advance in scan.advances.items()}

    turn_cost = _cost(scan.tasks)
    count = int(PAUSE_COST // size_hint(turn_cost))
    if not count:
        for turn in range(scan.iterations):
            for task in scan.tasks:
                yield from _stages(task, tuning, 1, homes(turn))
        return
    guard_at_most(turn_cost, MAX_OVERRUN * PAUSE_COST / min(count, max(scan.iterations, 1)))
    callers = [Caller(task, None, tuning) for task in scan.tasks]
    for start in range(0, scan.iterations, count):
        turns = range(start, min(start + count, scan.iterations))
        calls = [caller.call(0, caller.extent, places) for places in map(homes, turns) for caller in callers]
        yield Stage(scan.tasks, [calls], len(turns))


def _best_axis(task: Task, parts: int) -> int | None:
    """The axis that divides most evenly. Rows are preferred, so that a thread goes on with the data that it wrote."""
    if parts == 1:
        return None
    preferred = task.row_axis
    sizes = [size_hint(step.view.bytes_touched()) for step in task.operands]
    if isinstance(task.kind, MatMul | SmallMatMul) and sizes[1] > 4 * sizes[0]:
        preferred = len(task.grid) - 1  # then each thread reads only its share of the weights

    def largest_share(axis: int) -> float:
        extent, granule = size_hint(task.grid[axis]), task.kind.granule(task, axis)
        share = min(ceil_div(extent, granule * parts) * granule / extent, 1)
        return share * (1 if axis == preferred else 1.15)

    return min(range(len(task.grid)), key=largest_share)


def buffers_of(item: Slot) -> list[Spec]:
    if isinstance(item, Stage):
        return list({argument.buffer: None for part in item.parts for call in part for argument in call.arguments})
    return item.buffers if isinstance(item, Touch) else [item.condition.buffer] if isinstance(item, Jump) else []
