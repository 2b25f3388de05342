"""Timing rivals fairly on a noisy machine."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

TURN_SECONDS = 0.01
SPIN_DOWN_SECONDS = 0.04  # lets the last rival's idle threads go to sleep


def take_turns(
    calls: Mapping[str, Callable[[], object]], seconds: float, *, threaded: bool = False
) -> dict[str, float]:
    """Seconds per call. Rivals take short turns, so that they meet the same noise; each one's best decile counts."""
    medians: dict[str, list[float]] = {name: [] for name in calls}
    end, rounds = time.perf_counter() + seconds, 0
    while rounds < 5 or time.perf_counter() < end:
        rounds += 1
        for name, call in calls.items():
            time.sleep(SPIN_DOWN_SECONDS if threaded else 0)
            medians[name].append(_turn(call))
    return {name: sorted(found)[len(found) // 10] for name, found in medians.items()}


def _turn(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def machine() -> str:
    from flatlite.jit.host import chosen_target

    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{names[0] if names else platform.processor()}, target {chosen_target().name}"
