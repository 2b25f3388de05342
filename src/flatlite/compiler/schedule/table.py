"""A schedule as the table of 64-bit words that `jit.dispatch` runs, before it has any addresses.

The table starts with the instructions, one for each stage or jump and then an END. After them come each stage's calls,
as a linked list for each thread.

    instruction   kind, subject, destination, cost
    fork          for each thread, its first call or 0; this is the subject of a stage that threads share
    call          the next call or 0, the kernel, a place for a fault's culprit, the number of repeats,
                  an address and a step for each argument, and then the run-time sizes
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.control import Jump, Label
from flatlite.compiler.runner import NUMBER, TABLE
from flatlite.compiler.schedule.calls import KernelCall
from flatlite.compiler.schedule.stages import ScheduleItem, Stage
from flatlite.compiler.tuning import Tuning
from flatlite.jit import dispatch
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import deferred_call

WORD_BYTES = 8
KIND, SUBJECT, DESTINATION, COST = range(4)  # the words of an instruction


class _Word(NamedTuple):
    """A word of the table with its relocation: a number, and which address the runner must add to it."""

    number: float  # only a cost has a fraction
    base: int = NUMBER  # none


class CallTable:
    """Writes a schedule as a relocatable table.

    Each word is a number and a *base*, whose address is still to be added: nothing, the table itself, one of `kernels`
    or one of `buffers`, numbered in that order.
    """

    def __init__(
        self, items: Sequence[ScheduleItem], kernels: Sequence[str], buffers: Sequence[Spec], tuning: Tuning
    ) -> None:
        self.stages: list[int] = []  # the word at which each stage's instruction starts
        self.faults: dict[int, str] = {}  # the message for each call that can fail, by the word at which it starts
        self._base_of = {key: base for base, key in enumerate([*kernels, *buffers], TABLE + 1)}

        instructions: list[Stage | Jump] = []
        labels = {}  # the word at which the instruction after each starts
        for item in items:
            if isinstance(item, Label):
                labels[item.name] = len(instructions) * dispatch.INSTRUCTION_WORDS
            elif isinstance(item, Stage | Jump):
                instructions.append(item)
        self._has_jumps = any(isinstance(item, Jump) for item in instructions)

        self._words = [_Word(dispatch.END)] * (dispatch.INSTRUCTION_WORDS * (len(instructions) + 1))
        for number, item in enumerate(instructions):
            here = number * dispatch.INSTRUCTION_WORDS
            if isinstance(item, Jump):
                self._write_jump(here, item, labels[item.label], tuning.jump_cost)
            else:
                self._write_stage(here, item)

    def arrays(self) -> tuple[Array, Array]:
        """The words' numbers, and their bases."""
        numbers, bases = zip(*self._words, strict=True)
        return deferred_call(_as_int64, *numbers), np.array(bases, np.int32)

    def may_pause(self) -> bool:
        """Whether a run could use up the entry function's budget. With jumps, any could, since it may loop."""
        if self._has_jumps:
            return True
        costs = [self._words[here + COST].number for here in self.stages]
        return deferred_call(_is_over_budget, *costs)

    def _link(self, word: int, destination: int) -> None:
        """Make one word the address of another."""
        self._words[word] = _Word(WORD_BYTES * destination, TABLE)

    def _write_jump(self, here: int, jump: Jump, destination: int, cost: int) -> None:
        self._words[here + KIND] = _Word(dispatch.SKIP)
        self._words[here + SUBJECT] = _Word(jump.condition.offset, self._base_of[jump.condition.buffer])
        self._link(here + DESTINATION, destination)
        self._words[here + COST] = _Word(cost)

    def _write_stage(self, here: int, stage: Stage) -> None:
        """Fill in the instruction at `here`, and append the stage's calls."""
        self.stages.append(here)
        is_shared = len(stage.parts) > 1
        self._words[here + KIND] = _Word(dispatch.FORK if is_shared else dispatch.RUN)
        self._words[here + COST] = _Word(stage.cost)
        if is_shared:
            fork = len(self._words)
            self._link(here + SUBJECT, fork)
            self._words += [_Word(0)] * len(stage.parts)
            heads = list(range(fork, len(self._words)))
        else:
            heads = [here + SUBJECT]

        for head, calls in zip(heads, stage.parts, strict=True):
            previous = head
            for call in calls:
                start = len(self._words)
                self._link(previous, start)
                self._append_call(call)
                previous = start  # a call's first word is its link to the next

    def _append_call(self, call: KernelCall) -> None:
        """Append the words of one call: its header, an address and a step for each argument, and its run-time sizes."""
        if fault := call.task.kind.fault:
            self.faults[len(self._words)] = deferred_call(_message, str(call.task.nodes[0]), fault.text, *fault.sizes)
        no_next_call = _Word(0)
        no_culprit = _Word(0)
        self._words += [no_next_call, _Word(0, self._base_of[call.key]), no_culprit, _Word(call.repeats)]
        for buffer, offset, step in call.arguments:
            self._words += [_Word(offset, self._base_of[buffer]), _Word(step)]
        self._words += [_Word(size) for size in call.sizes]


def _message(op: str, text: str, *sizes: int) -> str:
    """A fault's message with its sizes filled in. The runner puts the culprit in place of `{}`."""
    return f"{op}: {text.format(*sizes, culprit='{}')}"


def _is_over_budget(*costs: float) -> bool:
    return sum(map(int, costs)) > dispatch.PAUSE_COST


def _as_int64(*numbers: float) -> Array:
    """The numbers as words. A cost loses its fraction."""
    return np.array(numbers, np.int64)
