"""Elementwise tasks move into the epilogues of the tasks that produce their input.

That fuses activations and residual adds. A copy is elementwise too, so it also makes producers write straight into a
concatenation, a padded image or an output.
"""

from collections.abc import Collection, Sequence

from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Role, Step, Task
from flatlite.compiler.ir.view import View
from flatlite.compiler.kernels.rounding import may_join
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.passes.views import redirect, redirected
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import statically_equal

MAX_STEPS = 256  # in one epilogue
MAX_COPIES = 16  # of one epilogue, for a buffer that is written in pieces
MAX_REDIRECTED = 32  # other readers that are moved to a copy; each further copy would move them all again


def fuse_into_producers(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    usage = Usage(tasks, shared)
    for task in tasks:
        if task.kind is ELEMENTWISE:
            written = [step for step in task.steps if step.role is Role.LOAD and usage.writers[step.view.buffer]]
            written.sort(key=lambda load: usage.writers[load.view.buffer].times[-1])
            if written and (order := written[-1].view.dense_order()) is not None:
                _fuse(usage, task, written[-1].view, order)
    return usage.tasks()


def _fuse(usage: Usage, task: Task, link: View, order: list[int]) -> None:
    """`link` is the task's view of the last of its inputs to be written, which it reads whole, in `order`."""
    if link.buffer.is_variable or len(usage.writers[link.buffer]) > MAX_COPIES:
        return
    stores = dict(usage.writers[link.buffer])
    if not _may_move(usage, task, stores):
        return
    readers = usage.readers[link.buffer]
    has_other_readers = len(readers) > sum(step in readers for step in task.steps)
    fewest_steps = sum(step.role is not Role.LOAD for step in task.steps)  # its loads may all be at hand
    additions = []
    for store, producer in stores.items():
        if len(producer.steps) + fewest_steps > MAX_STEPS:
            return
        fits = store.role is Role.STORE and store.view.dtype == link.dtype and may_join(producer.steps, task.steps)
        steps = _grafted(usage, task, order, store, producer, has_other_readers) if fits else None
        if steps is None or len(producer.steps) + len(steps) > MAX_STEPS:
            return
        additions.append((producer, steps))

    usage.drop(task)
    for producer, steps in additions:
        producer.steps += steps
        producer.take_on(task.nodes)
        for step in steps:
            if step.view:
                usage.add(step, producer)
    result = task.steps[-1].view
    may_redirect = task.is_copy and not result.buffer.is_variable and len(readers) <= MAX_REDIRECTED
    if may_redirect and (moved := redirected(readers, link, result.transpose(order))):
        redirect(usage, readers, moved)  # the others read the copy, so that nothing is stored twice
    if usage.is_private(link.buffer) and not readers:
        for store, producer in stores.items():
            usage.remove(store)
            producer.steps.remove(store)


def _may_move(usage: Usage, task: Task, stores: dict[Step, Task]) -> bool:
    """Whether the task can run as early as the first of the producers without meeting another user of a variable."""
    span = min(usage.time[producer] for producer in stores.values()), usage.time[task]
    return not any(
        usage.any_between(usage.writers[step.view.buffer], *span)
        or (step.writes and usage.any_between(usage.readers[step.view.buffer], *span))
        for step in task.accesses()
        if step.view.buffer.is_variable
    )


def _grafted(
    usage: Usage, task: Task, order: list[int], store: Step, producer: Task, has_other_readers: bool
) -> list[Step] | None:
    """The task's steps as the producer would do them for the elements of `store`, or None if it cannot."""
    at_hand = {
        _place(step.view): step.inputs[0] if step.writes else step
        for step in producer.steps
        if step.role is Role.LOAD or (step.role is Role.STORE and not step.view.buffer.is_variable)
    }
    copies: dict[Step, Step] = {}
    steps = []
    for step in task.steps:
        copy = step.copy(copies)
        if step.role is Role.TABLE:
            copy.view = step.view.strided((), ()).broadcast(producer.grid)
        elif step.view:
            view = store.view.through(step.view.transpose(order))
            if view is None:
                return None
            if step.role is Role.LOAD and _place(view) in at_hand:
                copies[step] = at_hand[_place(view)]
                continue
            copy.view = view
            if not (
                _may_store(producer, store, view, has_other_readers)
                if step.writes
                else _is_ready(usage, copy, task, producer)
            ):
                return None
        copies[step] = copy
        steps.append(copy)
    return steps


def _may_store(producer: Task, store: Step, view: View, has_other_readers: bool) -> bool:
    if producer.kind is ELEMENTWISE and has_other_readers:  # it walks in one order, which must suit both stores
        return [abs(stride) == 1 for stride in _place(view)[2]] == [abs(s) == 1 for s in _place(store.view)[2]]
    return producer.kind.accepts(producer, store, view)


def _is_ready(usage: Usage, load: Step, task: Task, producer: Task) -> bool:
    return not usage.any_between(usage.writers[load.view.buffer], usage.time[producer], usage.time[task])


def _place(view: View) -> tuple[Spec, int, tuple[int, ...], object]:
    strides = tuple(
        [0 if statically_equal(extent, 1) else stride for extent, stride in zip(view.shape, view.strides, strict=True)]
    )
    return view.buffer, view.offset, strides, view.dtype
