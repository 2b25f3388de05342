"""Where the byte dot takes the other signedness, tensors are stored in that, so that no copy only changes it."""

from collections.abc import Collection, Sequence

import numpy as np

from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Role, Step, Task, in_order
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import converted
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.tuning import Tuning
from flatlite.ops.contract import Spec


def match_signedness(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    if not tuning.target.byte_dot:
        return list(tasks)
    usage, wanted = Usage(tasks, shared), np.dtype(tuning.target.byte_dot.x)
    given, offset = (np.dtype(np.int8), 128) if wanted == np.uint8 else (np.dtype(np.uint8), -128)
    chosen: set[Spec] = set()
    judged: set[Spec] = set()
    for task in reversed(tasks):  # what is converted for a dot, and all that is copied there
        is_asked = task.kind is ELEMENTWISE and len(task.steps) == 3 and _shift(task.steps[1], wanted) == offset
        if is_asked or (task.is_copy and task.steps[1].view.buffer in chosen):
            view = task.steps[0].view
            if not view or view.buffer in judged:
                continue
            judged.add(view.buffer)
            users = [*usage.writers[view.buffer], *usage.readers[view.buffer]]
            is_plain = all(s.role in (Role.LOAD, Role.STORE) and s.view.dtype == given for s in users)
            if is_plain and usage.is_private(view.buffer) and usage.writers[view.buffer]:
                chosen.add(view.buffer)
    for task in tasks:
        if steps := [step for step in task.accesses() if step.view.buffer in chosen]:
            _recode(task, steps, given, wanted, offset)
    return list(tasks)


def _shift(step: Step, dtype: np.dtype[np.generic]) -> int | None:
    """What it adds, if it only converts to `dtype`."""
    is_plain = step.formula and step.formula.function is formulas.convert and step.formula.parameters["dtype"] == dtype
    return step.formula.parameters["offset"] if step.formula and is_plain else None


def _recode(
    task: Task, accesses: Sequence[Step], given: np.dtype[np.generic], wanted: np.dtype[np.generic], offset: int
) -> None:
    restored = {load: converted(load, given, -offset) for load in accesses if not load.writes}
    stores = [step for step in task.steps if step.role is Role.STORE]
    for step in task.steps:
        step.inputs = [restored.get(earlier, earlier) for earlier in step.inputs]
    for step in accesses:
        step.view = step.view.reinterpret(wanted)
        step.inputs = [converted(value, wanted, offset) for value in step.inputs]
    for step in in_order(stores):
        is_undone = [_shift(s, wanted) == offset and _shift(s.inputs[0], given) == -offset for s in step.inputs]
        step.inputs = [s.inputs[0].inputs[0] if undone else s for s, undone in zip(step.inputs, is_undone, strict=True)]
    task.keep_only(stores)
