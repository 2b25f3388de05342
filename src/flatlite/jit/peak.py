"""Measuring how many multiply-adds one core can do, as a yardstick for the profiler."""

from __future__ import annotations

import ctypes
import time
from functools import cache
from typing import TYPE_CHECKING

from flatlite.jit.kernel_spec import bind
from flatlite.jit.library import function
from flatlite.jit.targets import Dot, Target

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value

ACCUMULATORS = 12  # independent ones, to fill the pipelines
ITERATIONS = 100_000
TRIALS = 10  # of which the fastest counts


@cache
def peak_rate(target: Target, is_integer: bool) -> float:
    """Measure one core's multiply-adds a second, of int8 or of floats, with all operands in registers."""
    dot = (target.best_byte_dot or target.word_dot) if is_integer else target.float_dot
    spin = function(bind(_spin, dot=dot), target)
    zeros = (ctypes.c_int64 * 8 * ACCUMULATORS)()  # room for the widest vectors
    seconds = []
    for _ in range(TRIALS):
        start = time.perf_counter()
        spin(zeros)
        seconds.append(time.perf_counter() - start)
    return ITERATIONS * ACCUMULATORS * target.lanes * dot.group * dot.steps / min(seconds)


def _spin(k: Builder, *, dot: Dot) -> None:
    """The kernel that is timed: a loop of multiply-adds on vectors that it loads from its arguments.

    It stores the totals back, so that LLVM cannot drop the work.
    """
    memory = k.array(k.arguments.base, dot.total)
    lanes = k.target.lanes
    places = [k.span(number * lanes, lanes) for number in range(ACCUMULATORS)]
    weights = [memory[place] for place in places[: dot.steps]]
    totals = [k.variable(memory[place]) for place in places]

    def operand(value: Value) -> Value:
        """Some of a register's bits, as one step's operand."""
        return value.view(dot.w).pick(range(lanes * dot.group // dot.rows))

    with k.loop(ITERATIONS):
        for total in totals:
            inputs = [operand(total.value)] * dot.steps
            total.value = k.dots(dot, total.value, inputs, [operand(each) for each in weights])
    for place, total in zip(places, totals, strict=True):
        memory[place] = total.value
