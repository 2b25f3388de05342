"""The profiler, which says where a run's time goes. This module is imported only when a profile is asked for."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from flatlite.interpreter.api.session import Session
from flatlite.interpreter.compilation.compiled_graph import OpLabel
from flatlite.interpreter.execute.program import Program

MIN_SECONDS = 1e-9  # a piece may be too quick for the clock

Ops = tuple[OpLabel, ...]


class Timing(NamedTuple):
    """The time and the work of one op, or of several that run as one."""

    positions: tuple[int, ...]  # of the ops in the model
    names: tuple[str, ...]
    backend: str
    seconds: float
    multiply_adds: int  # that the back end really does
    bytes_moved: int
    share_of_peak: float | None  # of one core's measured rate of multiply-adds; None without the native compiler


@dataclass
class _Total:
    """All that one run spent on one group of ops."""

    seconds: float = 0
    multiply_adds: int = 0
    bytes_moved: int = 0
    is_integer: bool = False


def profile(session: Session, runs: int) -> list[Timing]:
    """Run a subgraph `runs` times, and give the median time of each op or fused group."""
    program = session.allocate()
    samples = defaultdict[Ops, list[_Total]](list)
    for _ in range(runs):
        for ops, total in _timed_run(program).items():
            samples[ops].append(total)

    backends = program.backends
    timings = []
    for ops, totals in samples.items():
        positions, names = zip(*ops, strict=True)
        seconds = median(total.seconds for total in totals)
        last = totals[-1]
        peak = _peak_rate(session, last.is_integer)
        share = last.multiply_adds / max(seconds, MIN_SECONDS) / peak if peak else None
        backend = backends[positions[0]]
        timings.append(Timing(positions, names, backend, seconds, last.multiply_adds, last.bytes_moved, share))
    return timings


def _timed_run(program: Program) -> dict[Ops, _Total]:
    """Run once. Pieces that do the same ops, such as the iterations of a loop, are added up."""
    totals = defaultdict[Ops, _Total](_Total)
    for step, ops in zip(program.steps, program.compiled.part_ops, strict=True):
        for work, seconds in step.timed(ops):
            total = totals[tuple(work.ops)]
            total.seconds += seconds
            total.multiply_adds += work.multiply_adds
            total.bytes_moved += work.bytes_moved
            total.is_integer |= work.is_integer
    return totals


def _peak_rate(session: Session, is_integer: bool) -> float | None:
    """One core's multiply-adds a second, from the first delegate that can measure that."""
    for delegate in session.loaded.delegates:
        if rate := delegate._peak_rate(is_integer):
            return rate
    return None
