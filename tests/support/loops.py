"""What a compiled loop does on each turn."""

from flatlite.compiler.ir.control import Block, tasks_in
from flatlite.compiler.ir.kinds import Update


def most_written_in_a_turn(tasks):
    """The elements of the largest result of any task inside a loop. An update in place counts as its patch."""
    return max(_written(inner) for task in tasks if isinstance(task.kind, Block) for inner in tasks_in(task.kind.parts))


def _written(task):
    if isinstance(task.kind, Block):
        return most_written_in_a_turn([task])
    if isinstance(task.kind, Update) and task.operands[0].view == task.operands[-1].view:
        return task.operands[1].view.size
    return max(step.view.size for step in task.accesses() if step.writes)
