"""A schedule as the table of words that `jit.dispatch` runs, before it has any addresses."""

from collections.abc import Sequence

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.control import Jump, Label
from flatlite.compiler.runner import NUMBER, TABLE
from flatlite.compiler.schedule.calls import KernelCall
from flatlite.compiler.schedule.stages import Slot, Stage
from flatlite.jit import dispatch
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import deferred_call

JUMP_COST = 100


class CallTable:
    """Each word is a number, to which the address of its base is still to be added."""

    def __init__(self, items: Sequence[Slot], kernels: Sequence[str], buffers: Sequence[Spec]) -> None:
        self.stages: list[int] = []  # the word at which each stage's instruction starts
        self.faults: dict[int, str] = {}  # the message for each call that can fail, by the word at which it starts
        self._base_of = {key: base for base, key in enumerate([*kernels, *buffers], TABLE + 1)}

        instructions: list[Stage | Jump] = []
        labels = {}
        for item in items:
            if isinstance(item, Label):
                labels[item.name] = len(instructions) * dispatch.INSTRUCTION_WORDS
            elif isinstance(item, Stage | Jump):
                instructions.append(item)
        self._has_jumps = any(isinstance(item, Jump) for item in instructions)
        self._words: list[tuple[float, int]] = [(dispatch.END, NUMBER)] * (
            dispatch.INSTRUCTION_WORDS * (len(instructions) + 1)
        )
        for number, item in enumerate(instructions):
            here = number * dispatch.INSTRUCTION_WORDS
            if isinstance(item, Jump):
                self._instruction(here, dispatch.SKIP, JUMP_COST)
                self._words[here + 1] = item.condition.offset, self._base_of[item.condition.buffer]
                self._link(here + 2, labels[item.label])
            else:
                self._stage(here, item)

    def arrays(self) -> tuple[Array, Array]:
        """The numbers and their bases."""
        numbers, bases = zip(*self._words, strict=True)
        return deferred_call(_words, *numbers), np.array(bases, np.int32)

    def may_pause(self) -> bool:
        """Whether a run could use up the entry function's budget."""
        return self._has_jumps or deferred_call(_is_over_budget, *(self._words[here + 3][0] for here in self.stages))

    def _instruction(self, here: int, kind: int, cost: float) -> None:
        self._words[here], self._words[here + 3] = (kind, NUMBER), (cost, NUMBER)

    def _link(self, word: int, destination: int) -> None:
        self._words[word] = 8 * destination, TABLE

    def _stage(self, here: int, stage: Stage) -> None:
        self.stages.append(here)
        is_shared = len(stage.parts) > 1
        self._instruction(here, dispatch.FORK if is_shared else dispatch.RUN, stage.cost)
        heads = [here + 1]
        if is_shared:
            heads = list(range(len(self._words), len(self._words) + len(stage.parts)))
            self._link(here + 1, heads[0])
            self._words += [(0, NUMBER)] * len(heads)
        for previous, calls in zip(heads, stage.parts, strict=True):
            for call in calls:
                self._link(previous, previous := len(self._words))
                self._call(call)

    def _call(self, call: KernelCall) -> None:
        if call.task.kind.fault:
            self.faults[len(self._words)] = f"{call.task.nodes[0]}: {call.task.kind.fault}"
        self._words += [(0, NUMBER), (0, self._base_of[call.key]), (0, NUMBER), (call.repeats, NUMBER)]
        for buffer, offset, step in call.arguments:
            self._words += [(offset, self._base_of[buffer]), (step, NUMBER)]
        self._words += [(size, NUMBER) for size in call.sizes]


def _is_over_budget(*costs: float) -> bool:
    return sum(map(int, costs)) > dispatch.PAUSE_COST


def _words(*numbers: float) -> Array:
    """A cost loses its fraction."""
    return np.array(numbers, np.int64)
