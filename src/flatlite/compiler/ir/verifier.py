"""The rules of the IR, on which the passes and the kernels rely."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.control import Block, Jump, Label, tasks_in
from flatlite.compiler.ir.kinds import ELEMENTWISE, MatMul
from flatlite.compiler.ir.printer import printed
from flatlite.compiler.ir.task import Role, Step, Task
from flatlite.compiler.ir.view import View
from flatlite.ops.contract import Spec


def verify(tasks: Sequence[Task], inputs: Collection[Spec], outputs: Collection[Spec] = ()) -> None:
    """Raise an AssertionError that shows the first task to break a rule."""
    written = {buffer: np.ones(buffer.nbytes, bool) for buffer in inputs if buffer.value is None}  # for each byte
    for task in tasks:
        for problem in _form(task):
            raise AssertionError(f"{problem}, in a task of {', '.join(map(str, task.nodes))}")
        for problem in _flow(task, written):
            raise AssertionError("\n".join([f"{problem}, in", *printed([task])]))
        if isinstance(task.kind, Block):
            verify(list(tasks_in(task.kind.parts)), [step.view.buffer for step in task.operands])
    if missing := [
        buffer for buffer in outputs if not (buffer.is_variable or written.get(buffer, np.zeros(buffer.size)).all())
    ]:
        raise AssertionError(f"nothing writes all of the outputs {missing}")


def _form(task: Task) -> Iterator[str]:
    """What is wrong with the task on its own."""
    if not task.grid or min(task.grid) < 1:
        yield f"the grid {task.grid} is empty"
    if isinstance(task.kind, Block):
        labels = {part.name for part in task.kind.parts if isinstance(part, Label)}
        if any(isinstance(part, Jump) and part.label not in labels for part in task.kind.parts):
            yield "a jump has no label"
    earlier: set[Step] = set()
    for step in task.steps:
        if not earlier.issuperset(step.inputs):
            yield f"a {step.role} comes before its inputs"
        if (step in task.operands) != (step.role in (Role.SOURCE, Role.TARGET)):
            yield f"a {step.role} is out of place"
        if step.role is Role.RESULT and task.kind is ELEMENTWISE:
            yield "an elementwise task has no results"
        if step.view:
            yield from (f"a {step.role} {problem}" for problem in _access(task, step, step.view))
        if not step.writes:
            earlier.add(step)


def _access(task: Task, step: Step, view: View) -> Iterator[str]:
    if (view.shape[: len(task.grid)] if step in task.operands else view.shape) != task.grid:
        yield f"of shape {view.shape} does not follow the grid {task.grid}"
    if isinstance(kind := task.kind, MatMul) and kind.panel and step is task.operands[1]:
        channels = len(task.grid) - 1  # their stride holds only from one panel to the next
        view = view.cut(channels, 0, ceil_div(task.grid[-1], kind.panel), kind.panel).cut(
            -1, 0, view.shape[-1] * kind.panel
        )
        view = view._replace(strides=(*view.strides[:-1], 1))
    low, high = view.bounds()
    if view.size and (low < 0 or high * view.dtype.itemsize > view.buffer.nbytes):
        yield f"of elements {low} to {high} leaves its buffer {view.buffer}"
    if step.role is Role.STORE and any(
        n > 1 and not stride for n, stride in zip(view.shape, view.strides, strict=True)
    ):
        yield "writes one element many times"


def _flow(task: Task, written: dict[Spec, Array]) -> Iterator[str]:
    """Unless its buffer is a variable, each element is written once, before it is read."""
    for step in sorted(task.accesses(), key=lambda step: step.writes):
        buffer = step.view.buffer
        if buffer.value is not None and not buffer.is_variable and step.writes:
            yield f"the constant {buffer} is written"
        if buffer.value is not None or buffer.is_variable or not step.view.size:
            continue
        flags = _bytes_of(step.view, written.setdefault(buffer, np.zeros(buffer.nbytes, bool)))
        if isinstance(kind := task.kind, MatMul) and kind.panel and step is task.operands[0]:
            flags = flags[..., : max(flags.shape[-2] - kind.dot.group + 1, 1), :]  # its last group may be filled up
        if step.writes:
            yield from [f"{buffer} is written twice"] if flags.any() else []
            flags[...] = True
        elif not flags.all():
            yield f"{buffer} is read before it is written"


def _bytes_of(view: View, flags: Array) -> Array:
    size = view.dtype.itemsize
    shape = [extent if stride else 1 for extent, stride in zip(view.shape, view.strides, strict=True)]
    return np.ndarray((*shape, size), bool, flags, view.offset * size, (*(s * size for s in view.strides), 1))
