"""From tasks to stages: what each thread calls between two barriers.

A run can pause only between stages. After about `PAUSE_COST` (2^29) cycles of work it returns to Python, which looks at
Ctrl-C and the time limit, and resumes it. So a longer task is cut into stages of about that length: along one axis of
its grid, or, if no axis is long enough, first into slabs along another. What is left whole is one granule of the grid,
which takes no more than a few passes over its operands. Each stage is cut again, along the same axis, for the threads.

In a trace, the number of stages is chosen for the traced size, and their costs are symbols. A guard keeps the trace to
sizes at which no stage costs over `max_stage_overrun` times what it should. A larger size is traced again.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.control import Block, Jump, Label, Part, Scan
from flatlite.compiler.ir.kinds import MatMul, SmallMatMul, SparseMatMul
from flatlite.compiler.ir.task import Task
from flatlite.compiler.passes.row_tiles import Group
from flatlite.compiler.schedule.calls import CallBuilder, KernelCall, Relocations, boundaries
from flatlite.compiler.schedule.stripes import Stripes
from flatlite.compiler.tuning import Tuning
from flatlite.jit.dispatch import PAUSE_COST
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import guard_at_most, plain_unless_traced, size_hint, statically_equal, varying_like


class Stage(NamedTuple):
    """Calls that run without a pause. The threads run their parts in parallel, and all end before the next stage."""

    tasks: Sequence[Task]
    parts: list[list[KernelCall]]  # one for each thread, or only one
    share: float  # of the tasks' work; for a scan, the number of iterations

    @property
    def cost(self) -> float:
        """An estimate of its cycles, over all threads."""
        total = _total_cost(self.tasks)
        return total if statically_equal(self.share, 1) else total * self.share

    def calls(self) -> list[KernelCall]:
        """The calls of all its parts."""
        return [call for part in self.parts for call in part]


class KeepAlive(NamedTuple):
    """A time step that runs nothing, but counts as a use of some buffers in the planner's liveness analysis.

    One stands on each side of a block, since a loop comes back to buffers after what looks like their last use.
    """

    buffers: list[Spec]


ScheduleItem = Stage | Jump | Label | KeepAlive


def schedule(parts: Sequence[Part], groups: Sequence[Group], tuning: Tuning, threads: int) -> Iterator[ScheduleItem]:
    """The stages of some tasks in order, with the jumps and labels of their control flow.

    Each of the `groups` of row tiles is one stage. A group that is too long for that runs task by task instead.
    """
    short_groups = [group for group in groups if _total_cost(group.tasks) < PAUSE_COST]
    group_of = {task: group for group in short_groups for task in group.tasks}
    for part in parts:
        if isinstance(part, Scan):
            yield from _scan_stages(part, tuning)
        elif isinstance(part, Jump | Label):
            yield part
        elif part in group_of:
            group = group_of[part]
            if part is group.tasks[0]:
                yield Stage(group.tasks, Stripes(group, tuning).calls(threads), share=1)
        elif isinstance(part.kind, Block):
            shared = KeepAlive([step.view.buffer for step in part.operands])
            yield shared
            yield from schedule(part.kind.parts, (), tuning, threads)
            yield shared
        else:
            yield from _task_stages(part, tuning, threads, {})


def buffers_of(item: ScheduleItem) -> list[Spec]:
    """The buffers that an item of a schedule uses, in order of first use."""
    if isinstance(item, Stage):
        return list(dict.fromkeys(argument.buffer for call in item.calls() for argument in call.arguments))
    if isinstance(item, KeepAlive):
        return item.buffers
    if isinstance(item, Jump):
        return [item.condition.buffer]
    return []


def _total_cost(tasks: Sequence[Task]) -> float:
    """The sum of the tasks' costs. It does not start from 0, which would be one more operation in a trace."""
    first, *others = (task.cost for task in tasks)
    return sum(others, first)


def _task_stages(task: Task, tuning: Tuning, threads: int, relocations: Relocations) -> Iterator[Stage]:
    """The stages of one task."""
    for slab, slab_share in _slabs(task, 1, tuning, threads):
        for parts, share in _cut_along_one_axis(slab, tuning, threads, relocations):
            yield Stage([task], parts, slab_share * share)


def _stages_and_threads(task: Task, tuning: Tuning, threads: int) -> tuple[int, int]:
    """How many stages the task should take, and how many threads each."""
    cost = size_hint(task.cost)
    stages = 1 + int(cost // PAUSE_COST)
    return stages, (threads if cost > tuning.fork_cost else 1)


def _slabs(task: Task, share: float, tuning: Tuning, threads: int) -> Iterator[tuple[Task, float]]:
    """The task in slabs that can each be cut finely enough along one axis, with their parts of its `share` of work."""
    stages, used_threads = _stages_and_threads(task, tuning, threads)
    if stages == 1:
        yield task, share
        return
    granules = [ceil_div(size_hint(extent), task.kind.granule(task, axis)) for axis, extent in enumerate(task.grid)]
    divisible_axes = [axis for axis, count in enumerate(granules) if count > 1]
    if len(divisible_axes) < 2 or max(granules) >= stages * used_threads:
        yield task, share
        return
    axis = divisible_axes[0]  # the outermost, which leaves the kernel its long rows
    extent = plain_unless_traced(task.grid[axis])
    ends = boundaries(extent, task.kind.granule(task, axis), min(stages, granules[axis]))
    for start, stop in pairwise(ends):
        slab = task.cut(axis, start, varying_like(stop - start, prod(task.grid)))
        yield from _slabs(slab, share * (stop - start) / extent, tuning, threads)


def _cut_along_one_axis(
    task: Task, tuning: Tuning, threads: int, relocations: Relocations
) -> Iterator[tuple[list[list[KernelCall]], float]]:
    """For each stage of a task, each thread's calls, and the stage's share of the work."""
    stages, used_threads = _stages_and_threads(task, tuning, threads)
    pieces = stages * used_threads
    builder = CallBuilder(task, _best_axis(task, pieces, tuning), tuning)
    all_ends = builder.boundaries(pieces)
    for first in range(0, pieces, used_threads):
        ends = all_ends[first : first + used_threads + 1]
        share = 1 if stages == 1 else (ends[-1] - ends[0]) / builder.extent
        if first == 0:  # no later stage is larger
            _guard_stage_cost(task, task.cost if stages == 1 else task.cost * share, tuning)
        parts = []
        for start, stop in pairwise(ends):
            parts.append([] if statically_equal(start, stop) else [builder.call(start, stop, relocations)])
        if any(parts[1:]):
            yield parts, share
        elif parts[0]:  # one thread has all the work, so there is no need to fork
            yield parts[:1], share


def _guard_stage_cost(task: Task, stage_cost: float, tuning: Tuning) -> None:
    """Keep a trace from sizes at which a stage of the task would be too long.

    If it is too long already, it could not be cut finer. The trace is then kept to grids no larger than this one.
    """
    max_cost = tuning.max_stage_overrun * PAUSE_COST
    if size_hint(stage_cost) <= max_cost:
        guard_at_most(stage_cost, max_cost)
    else:
        for extent in task.grid:
            guard_at_most(extent, size_hint(extent))


def _best_axis(task: Task, pieces: int, tuning: Tuning) -> int | None:
    """The axis along which a task divides most evenly into so many pieces. None for one piece.

    Rows are preferred, so that a thread goes on with the data that it wrote.
    """
    if pieces == 1:
        return None
    preferred = task.row_axis
    if isinstance(task.kind, MatMul | SmallMatMul | SparseMatMul):
        input_bytes, weight_bytes = (size_hint(step.view.bytes_touched()) for step in task.operands[:2])
        if weight_bytes > tuning.weight_heavy_ratio * input_bytes:
            preferred = len(task.grid) - 1  # the channels: each thread then reads only its share of the weights

    def largest_share(axis: int) -> float:
        extent = size_hint(task.grid[axis])
        granule = task.kind.granule(task, axis)
        longest_piece = ceil_div(extent, granule * pieces) * granule
        share = min(longest_piece / extent, 1)
        return share if axis == preferred else share * tuning.other_axis_penalty

    return min(range(len(task.grid)), key=largest_share)


def _scan_stages(scan: Scan, tuning: Tuning) -> Iterator[Stage]:
    """The stages of a scan, unrolled, on one thread. Several iterations make a stage, unless one is too long for it."""

    def relocations(iteration: int) -> Relocations:
        return {buffer: (buffer, iteration * advance) for buffer, advance in scan.advances.items()}

    iteration_cost = _total_cost(scan.tasks)
    per_stage = int(PAUSE_COST // size_hint(iteration_cost))
    if not per_stage:
        for iteration in range(scan.iterations):
            for task in scan.tasks:
                yield from _task_stages(task, tuning, 1, relocations(iteration))
        return

    longest_stage = min(per_stage, max(scan.iterations, 1))  # in iterations
    guard_at_most(iteration_cost, tuning.max_stage_overrun * PAUSE_COST / longest_stage)
    builders = [CallBuilder(task, None, tuning) for task in scan.tasks]
    for first in range(0, scan.iterations, per_stage):
        iterations = range(first, min(first + per_stage, scan.iterations))
        calls = []
        for iteration in iterations:
            moved = relocations(iteration)
            calls += [builder.call(0, builder.extent, moved) for builder in builders]
        yield Stage(scan.tasks, [calls], share=len(iterations))
