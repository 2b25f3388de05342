"""A product of a few rows with a matrix that is not constant reads that as it lies, and transposes the rows instead."""

from collections.abc import Collection, Iterator, Sequence

from flatlite.compiler.ir.kinds import MatMul, assign, matmul
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import View, temporary
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.tuning import Tuning
from flatlite.jit.targets import FLOAT_DOT
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import size_hint


def swap_factors(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Each sum keeps its order. The copy that it spares is left for `drop_unused`."""
    usage, rewritten = Usage(tasks, shared), []
    for task in tasks:
        is_short = is_plain_product(task) and size_hint(task.grid[-2]) <= min(
            tuning.few_rows, size_hint(task.grid[-1]) // 2
        )
        weights = is_short and uncopied(usage, task.operands[1].view, task)
        parts = list(_swapped(task, weights)) if weights and weights.strides[-2] != 1 else [task]
        for part in parts:
            part.nodes = list(task.nodes)
        rewritten += parts
    return rewritten


def _swapped(task: Task, weights: View) -> Iterator[Task]:
    x, out = task.operands[0].view.at(-2, 0), task.steps[-1].view
    order = [*range(len(out.shape) - 2), -1, -2]
    turned = temporary(x.transpose(order).shape, x.dtype).transpose(order)
    yield assign(turned, x)
    zero = task.operands[2].view.strided((), ())
    yield matmul(FLOAT_DOT, weights.at(-3, 0), turned.insert(len(out.shape) - 2), zero, out.transpose(order), result())


def is_plain_product(task: Task) -> bool:
    """Whether it only multiplies two matrices of floats, or batches of them, of which the second is not constant."""
    if not (type(task.kind) is MatMul and task.kind.dot == FLOAT_DOT and len(task.epilogue) == 2 <= len(task.grid)):
        return False
    x, weights, start = (step.view for step in task.operands)
    is_zero = start.buffer.size == 1 and start.buffer.value is not None and not start.buffer.value.any()
    is_matrix = len(x.shape) == len(task.grid) + 1 and (not weights.strides[-3] or weights.shape[-3] == 1)
    return is_zero and is_matrix and weights.buffer.value is None


def moved(view: View, written: View, other: View) -> View | None:
    """`view` reads what a task wrote at `written`. This is the same walk over that task's view `other`."""
    order = written.dense_order()
    return view.through(other.transpose(order)) if order is not None and view.dtype == written.dtype else None


def uncopied(usage: Usage, view: View, reader: Task) -> View:
    """The same elements, from before as many copies as can be undone."""
    match usage.only_writer(view.buffer):
        case (_, copy) if copy.is_copy and not view.buffer.is_variable:
            source, written = (step.view for step in copy.steps)
            if not usage.changes(source.buffer, copy, reader) and (earlier := moved(view, written, source)):
                return uncopied(usage, earlier, reader)
    return view
