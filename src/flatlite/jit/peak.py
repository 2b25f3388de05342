"""Measuring how many multiply-adds one core can do, as a yardstick for the profiler."""

from __future__ import annotations

import ctypes
import time
from functools import cache
from typing import TYPE_CHECKING

from flatlite.jit.kernel_spec import bind
from flatlite.jit.library import function
from flatlite.jit.targets import FLOAT_DOT, Dot, Target

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value

TOTALS = 12  # independent ones, to fill the pipelines
TURNS = 100_000


@cache
def peak_rate(target: Target, is_integer: bool) -> float:
    """Multiply-adds a second, of int8 or of float32, with all operands in registers."""
    dot = (target.byte_dot or target.word_dot) if is_integer else FLOAT_DOT
    spin, zeros = function(bind(_spin, dot=dot), target), (ctypes.c_int64 * 8 * TOTALS)()
    seconds = []
    for _ in range(10):
        start = time.perf_counter()
        spin(zeros)
        seconds.append(time.perf_counter() - start)
    return TURNS * TOTALS * target.lanes * dot.group / min(seconds)


def _spin(k: Builder, *, dot: Dot) -> None:
    memory, lanes = k.array(k.arguments.base, dot.total), k.target.lanes
    places = [k.span(number * lanes, lanes) for number in range(TOTALS)]
    weights, totals = memory[places[0]], [k.variable(memory[place]) for place in places]

    def operand(value: Value) -> Value:
        return value.view(dot.w) if dot.group > 1 else value.astype(dot.w)

    with k.loop(TURNS):
        for total in totals:
            total.value = k.dot(dot, total.value, operand(total.value), operand(weights))
    for place, total in zip(places, totals, strict=True):
        memory[place] = total.value
