"""What several passes share: following a view back through copies, moving a buffer's users, and matching steps."""

from flatlite.compiler.ir.kinds import MatMul
from flatlite.compiler.ir.task import Step, Task
from flatlite.compiler.ir.view import View
from flatlite.compiler.kernels import formulas
from flatlite.compiler.passes.usage import Usage
from flatlite.jit.targets import FLOAT_DOT


def operator_of(step: Step) -> str | None:
    """The name of the step's arithmetic operator, such as "add", or None if it is another kind of step."""
    if step.formula is None or step.formula.function is not formulas.operate:
        return None
    name: str = step.formula.parameters["name"]
    return name


def same_walk(first: View, second: View) -> bool:
    """Whether two views visit the same positions of their buffers in the same order."""
    return (first.offset, first.shape, first.strides) == (second.offset, second.shape, second.strides)


def with_last_axes_swapped(view: View) -> View:
    """The transpose of a matrix, or of each matrix in a batch."""
    return view.transpose([*range(len(view.shape) - 2), -1, -2])


def pulled_back(view: View, written: View, other: View) -> View | None:
    """The elements of `other` that went into the elements of `view`, in the shape of `view`.

    One task has the views `written` and `other`, and `view` reads what it wrote at `written`. The result is None unless
    the task wrote that whole buffer, in the type of `view`, and strides can express the walk.
    """
    order = written.dense_order()
    if order is None or view.dtype != written.dtype:
        return None
    return view.composed_with(other.transpose(order))


def before_copies(usage: Usage, view: View, reader: Task) -> View:
    """The same elements as `view`, from before as many copies as `reader` can look through."""
    writer = usage.only_writer(view.buffer)
    if writer is None or view.buffer.is_variable:
        return view
    _, copy = writer
    if not copy.is_copy:
        return view
    source, written = (step.view for step in copy.steps)
    if usage.is_written_between(source.buffer, copy, reader):
        return view
    earlier = pulled_back(view, written, source)
    return view if earlier is None else before_copies(usage, earlier, reader)


def redirected(users: dict[Step, Task], old: View, home: View) -> dict[Step, View] | None:
    """Each user's view, were the elements of the buffer of `old` to lie at `home`. None unless all can take theirs."""
    new_views = {}
    for step, task in users.items():
        if step.view.dtype != old.dtype:
            return None
        view = step.view.composed_with(home)
        if view is None or not task.kind.accepts(task, step, view):
            return None
        new_views[step] = view
    return new_views


def redirect(usage: Usage, users: dict[Step, Task], new_views: dict[Step, View]) -> None:
    """Give each of the users its new view, and keep `usage` up to date."""
    for step, task in list(users.items()):  # a copy, as `users` may be a part of `usage`
        usage.remove(step)
        step.view = new_views[step]
        usage.add(step, task)


def is_plain_product(task: Task) -> bool:
    """Whether it only multiplies two matrices of floats, or batches of them, of which the second is not constant."""
    if type(task.kind) is not MatMul or task.kind.dot != FLOAT_DOT:
        return False
    only_stores_result = len(task.epilogue) == 2
    if not only_stores_result or len(task.grid) < 2:
        return False
    x, weights, start = (step.view for step in task.operands)
    starts_at_zero = start.buffer.size == 1 and start.buffer.value is not None and not start.buffer.value.any()
    has_taps = len(x.shape) != len(task.grid) + 1
    if has_taps:
        return False
    rows_share_weights = not weights.strides[-3] or weights.shape[-3] == 1
    return starts_at_zero and rows_share_weights and weights.buffer.value is None
