"""Describing each stage for the profiler: the ops that it stands for, its multiply-adds and its bytes."""

from collections.abc import Iterator, Sequence

from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Task
from flatlite.compiler.schedule.stages import Stage
from flatlite.ops.graph import Work
from flatlite.shapes.sizes import deferred_call


def work_of_stages(stages: Sequence[Stage]) -> Iterator[Work]:
    """The work of each stage.

    An op is reported with its main task, wherever the padding and the conversion of its input went.
    """
    main_tasks = _main_tasks(stages)
    for stage in stages:
        names = {}
        for task in stage.tasks:
            main = main_tasks[task.nodes[0].position]
            for node in main.nodes:
                is_reported_elsewhere = main_tasks.get(node.position, main) is not main
                if not is_reported_elsewhere:
                    names[node.position] = node.name
        multiply_adds = sum(task.kind.multiply_adds(task) for task in stage.tasks)
        bytes_touched = sum(step.view.bytes_touched() for task in stage.tasks for step in task.accesses())
        yield Work(
            sorted(names.items()),
            deferred_call(int, multiply_adds * stage.share),
            deferred_call(int, bytes_touched * stage.share),
            any(task.kind.is_integer for task in stage.tasks),
        )


def _main_tasks(stages: Sequence[Stage]) -> dict[int, Task]:
    """By a node's position, the last task that it made which is not elementwise, or else the last that it made."""
    tasks = [task for stage in stages for task in stage.tasks]
    main_tasks = {task.nodes[0].position: task for task in tasks}
    main_tasks.update({task.nodes[0].position: task for task in tasks if task.kind is not ELEMENTWISE})
    return main_tasks
