"""Bytes are stored with the signedness that the CPU's dot product takes, so that no copy only changes that.

The byte dot of x86 takes unsigned inputs, and that of Arm signed ones. For a model of the other kind, selection puts
a conversion before each product. This pass moves it into the producer's store:

    before    t1 = int8(f(x))           after    t1 = uint8(int8(f(x)) + 128)
              t2 = uint8(t1 + 128)               t2 = t1
              out = t2 @ weights                 out = t2 @ weights

`views` then removes the plain copy. Any other reader of t1 converts back as it loads. A buffer is recoded only if
it is neither shared nor a variable, and all its users are loads and stores of epilogues, where a conversion can go.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Role, Step, Task, topological_order
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import converted
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.tuning import Tuning
from flatlite.ops.contract import Spec


class _Recoding(NamedTuple):
    """The change from the model's type of byte to the dot's: wanted = given + offset."""

    given: np.dtype[np.generic]
    wanted: np.dtype[np.generic]
    offset: int

    def is_done_by(self, step: Step) -> bool:
        return _is_conversion(step, self.wanted, self.offset)

    def is_undone_by(self, step: Step) -> bool:
        return _is_conversion(step, self.given, -self.offset)


_TO_UNSIGNED = _Recoding(np.dtype(np.int8), np.dtype(np.uint8), 128)
_TO_SIGNED = _Recoding(np.dtype(np.uint8), np.dtype(np.int8), -128)


def match_signedness(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Store in the byte dot's type those buffers that would be converted to it."""
    dot = tuning.target.best_byte_dot
    if dot is None:
        return list(tasks)
    recoding = _TO_UNSIGNED if dot.x == "uint8" else _TO_SIGNED
    chosen = _buffers_to_recode(Usage(tasks, shared), tasks, recoding)
    for task in tasks:
        accesses = [step for step in task.accesses() if step.view.buffer in chosen]
        if accesses:
            _recode(task, accesses, recoding)
    return list(tasks)


def _buffers_to_recode(usage: Usage, tasks: Sequence[Task], recoding: _Recoding) -> set[Spec]:
    """The buffers that are converted for a dot and, going backwards, all that are copied into those."""
    chosen: set[Spec] = set()
    judged: set[Spec] = set()
    for task in reversed(tasks):
        only_converts = task.kind is ELEMENTWISE and len(task.steps) == 3 and recoding.is_done_by(task.steps[1])
        copies_into_chosen = task.is_copy and task.steps[1].view.buffer in chosen
        if not (only_converts or copies_into_chosen):
            continue
        source = task.steps[0].view
        if not source or source.buffer in judged:
            continue
        judged.add(source.buffer)
        if _can_recode(usage, source.buffer, recoding):
            chosen.add(source.buffer)
    return chosen


def _can_recode(usage: Usage, buffer: Spec, recoding: _Recoding) -> bool:
    """Whether these tasks write the buffer, nobody else sees it, and a conversion can be put at each of its uses."""
    writers = usage.writers[buffer]
    if not writers or not usage.is_private(buffer):
        return False
    users = [*writers, *usage.readers[buffer]]
    return all(step.role in (Role.LOAD, Role.STORE) and step.view.dtype == recoding.given for step in users)


def _is_conversion(step: Step, dtype: np.dtype[np.generic], offset: int) -> bool:
    """Whether the step only adds `offset` and converts to `dtype`."""
    if step.formula is None or step.formula.function is not formulas.convert:
        return False
    parameters = step.formula.parameters
    return bool(parameters["dtype"] == dtype and parameters["offset"] == offset)


def _recode(task: Task, accesses: Sequence[Step], recoding: _Recoding) -> None:
    """Make some loads and stores of a task use the wanted type, while its other steps see the values that they did."""
    given, wanted, offset = recoding
    stores = [step for step in task.steps if step.role is Role.STORE]

    # Convert back after each load, and forth before each store.
    restored = {load: converted(load, given, -offset) for load in accesses if not load.writes}
    for step in task.steps:
        step.inputs = [restored.get(earlier, earlier) for earlier in step.inputs]
    for step in accesses:
        step.view = step.view.reinterpret(wanted)
        step.inputs = [converted(value, wanted, offset) for value in step.inputs]

    for step in topological_order(stores):
        step.inputs = [_without_round_trip(value, recoding) for value in step.inputs]
    task.set_stores(stores)


def _without_round_trip(value: Step, recoding: _Recoding) -> Step:
    """`v`, if the value is `v` converted back and then forth again. Otherwise the value itself."""
    if recoding.is_done_by(value) and recoding.is_undone_by(value.inputs[0]):
        return value.inputs[0].inputs[0]
    return value
