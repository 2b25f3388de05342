"""From tasks to stages: what each thread calls between two meetings."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from flatlite.compiler.ir.control import Block, Jump, Label, Part, Scan
from flatlite.compiler.ir.kinds import MatMul, SmallMatMul
from flatlite.compiler.ir.task import Task
from flatlite.compiler.passes.row_tiles import Group
from flatlite.compiler.schedule.calls import Caller, KernelCall
from flatlite.compiler.schedule.stripes import Stripes
from flatlite.compiler.tuning import Tuning
from flatlite.jit.dispatch import PAUSE_COST
from flatlite.ops.contract import Spec
from flatlite.ops.varying import rough, surely


class Stage(NamedTuple):
    tasks: Sequence[Task]
    parts: list[list[KernelCall]]  # one for each thread, or only one
    share: float  # of the tasks' work

    @property
    def cost(self) -> int:
        return int(sum(task.cost for task in self.tasks) * self.share) + 1


class Touch(NamedTuple):
    """Keeps buffers alive up to here, or from here on."""

    buffers: list[Spec]


Slot = Stage | Jump | Label | Touch


def schedule(tasks: Sequence[Part], groups: Sequence[Group], tuning: Tuning, threads: int) -> Iterator[Slot]:
    tiled = {task: group for group in groups if sum(t.cost for t in group.tasks) < PAUSE_COST for task in group.tasks}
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
            yield from _stages(task, tuning, threads)


def _stages(task: Task, tuning: Tuning, threads: int) -> Iterator[Stage]:
    cost = task.cost
    width = threads if cost > tuning.fork_cost else 1
    count = 1 + int(cost // PAUSE_COST)
    caller = Caller(task, _best_axis(task, width * count), tuning)
    tiles = list(pairwise(caller.boundaries(width * count)))
    for first in range(0, len(tiles), width):
        parts = [[] if surely(*tile) else [caller.call(*tile)] for tile in tiles[first : first + width]]
        if any(parts):
            yield Stage([task], parts if any(parts[1:]) else parts[:1], 1 / count)


def _scanned(scan: Scan, tuning: Tuning) -> Iterator[Stage]:
    callers = [Caller(task, None, tuning) for task in scan.tasks]
    count = max(int(PAUSE_COST // sum(task.cost for task in scan.tasks)), 1)
    for start in range(0, scan.turns, count):
        turns = range(start, min(start + count, scan.turns))
        places = [{buffer: (buffer, turn * advance) for buffer, advance in scan.advances.items()} for turn in turns]
        calls = [caller.call(0, caller.extent, homes) for homes in places for caller in callers]
        yield Stage(scan.tasks, [calls], len(turns))


def _best_axis(task: Task, parts: int) -> int | None:
    """The axis that divides most evenly. Rows are preferred, so that a thread goes on with the data that it wrote."""
    if parts == 1:
        return None
    preferred = task.row_axis
    sizes = [rough(step.view.bytes_touched()) for step in task.operands]
    if isinstance(task.kind, MatMul | SmallMatMul) and sizes[1] > 4 * sizes[0]:
        preferred = len(task.grid) - 1  # then each thread reads only its share of the weights

    def largest_share(axis: int) -> float:
        extent, granule = rough(task.grid[axis]), task.kind.granule(task, axis)
        share = min(-(-extent // (granule * parts)) * granule / extent, 1)
        return share * (1 if axis == preferred else 1.15)

    return min(range(len(task.grid)), key=largest_share)


def buffers_of(item: Slot) -> list[Spec]:
    if isinstance(item, Stage):
        return list({argument.buffer: None for part in item.parts for call in part for argument in call.arguments})
    return item.buffers if isinstance(item, Touch) else [item.condition.buffer] if isinstance(item, Jump) else []
