"""The verifier, which checks the rules of the IR that the passes and the kernels rely on.

- A task's grid is not empty, its operands come first, and each step comes after its inputs.
- Every view starts with the grid's axes and stays inside its buffer, and no store has a stride of 0.
- Single assignment: each byte of a buffer is written once, before it is read, unless the buffer is a variable.
  No constant is written, and every output is written in full.
- Every jump has its label in the same block.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.control import Block, Jump, Label, tasks_in
from flatlite.compiler.ir.kinds import ELEMENTWISE, MatMul
from flatlite.compiler.ir.printer import printed
from flatlite.compiler.ir.task import Role, Step, Task
from flatlite.compiler.ir.view import View
from flatlite.ops.contract import Spec


def verify(tasks: Sequence[Task], inputs: Collection[Spec], outputs: Collection[Spec] = ()) -> None:
    """Raise an AssertionError that shows the first task to break a rule. The `inputs` count as written already."""
    written = {buffer: np.ones(buffer.nbytes, bool) for buffer in inputs if buffer.value is None}  # for each byte
    for task in tasks:
        for problem in _structure_problems(task):
            raise AssertionError(f"{problem}, in a task of {', '.join(map(str, task.nodes))}")
        for problem in _dataflow_problems(task, written):
            raise AssertionError("\n".join([f"{problem}, in", *printed([task])]))
        if isinstance(task.kind, Block):
            verify(list(tasks_in(task.kind.parts)), [step.view.buffer for step in task.operands])

    def is_complete(buffer: Spec) -> bool:
        return bool(written[buffer].all()) if buffer in written else buffer.size == 0

    missing = [buffer for buffer in outputs if not (buffer.is_variable or is_complete(buffer))]
    if missing:
        raise AssertionError(f"nothing writes all of the outputs {missing}")


def _structure_problems(task: Task) -> Iterator[str]:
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
            for problem in _view_problems(task, step):
                yield f"a {step.role} {problem}"
        if not step.writes:
            earlier.add(step)


def _view_problems(task: Task, step: Step) -> Iterator[str]:
    """What is wrong with a step's view. Each problem completes a sentence that starts with the step's role."""
    view = step.view
    grid_axes = view.shape[: len(task.grid)] if step in task.operands else view.shape
    if grid_axes != task.grid:
        yield f"of shape {view.shape} does not follow the grid {task.grid}"
    if isinstance(task.kind, MatMul) and task.kind.panel and step is task.operands[1]:
        view = _packed_extent(view, task.grid, task.kind.panel)
    low, high = view.bounds()
    if view.size and (low < 0 or high * view.dtype.itemsize > view.buffer.nbytes):
        yield f"of elements {low} to {high} leaves its buffer {view.buffer}"
    if step.role is Role.STORE:
        axes = zip(view.shape, view.strides, strict=True)
        if any(extent > 1 and not stride for extent, stride in axes):
            yield "writes one element many times"


def _packed_extent(weights: View, grid: Shape, panel: int) -> View:
    """A view of the memory that a matrix product reads of its packed weights, for the bounds check.

    The task's own view is [*pixels, channels, *taps, depth], but strides cannot express the packed order. Packing
    interleaves each run of `panel` channels, and pads the last run with zeros that the kernel reads too. So the result
    is [*pixels, panels, *taps, depth × panel], with a dense last axis.
    """
    channel_axis = len(grid) - 1
    panel_count = ceil_div(grid[-1], panel)
    depth = weights.shape[-1]
    panels = weights.cut(channel_axis, start=0, count=panel_count, step=panel)
    rows = panels.cut(-1, start=0, count=depth * panel)
    return rows._replace(strides=(*rows.strides[:-1], 1))


def _dataflow_problems(task: Task, written: dict[Spec, Array]) -> Iterator[str]:
    """How the task breaks single assignment. `written` has a flag for each byte, and the task's writes are added."""
    reads_first = sorted(task.accesses(), key=lambda step: step.writes)
    for step in reads_first:
        buffer = step.view.buffer
        if buffer.value is not None and not buffer.is_variable and step.writes:
            yield f"the constant {buffer} is written"
        if buffer.value is not None or buffer.is_variable or not step.view.size:
            continue
        flags = _flags_of(step.view, written.setdefault(buffer, np.zeros(buffer.nbytes, bool)))
        if isinstance(task.kind, MatMul) and task.kind.panel and step is task.operands[0]:
            # The depth's last group may be filled up with any bytes, for which the packed weights hold zeros.
            min_depth = max(flags.shape[-2] - task.kind.dot.group + 1, 1)
            flags = flags[..., :min_depth, :]
        if step.writes:
            if flags.any():
                yield f"{buffer} is written twice"
            flags[...] = True
        elif not flags.all():
            yield f"{buffer} is read before it is written"


def _flags_of(view: View, flags: Array) -> Array:
    """A NumPy view of a buffer's `flags` that covers the bytes of `view`, with a last axis for each element's bytes."""
    size = view.dtype.itemsize
    shape = [extent if stride else 1 for extent, stride in zip(view.shape, view.strides, strict=True)]
    byte_strides = [stride * size for stride in view.strides]
    return np.ndarray((*shape, size), bool, flags, view.offset * size, (*byte_strides, 1))
