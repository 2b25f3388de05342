"""Timing rivals in one process, with the timing loop of `flatlite bench`.

That command gives each runtime a process, and needs LiteRT's API of it. Here a rival is any function, such as an
OpenVINO request or a line of NumPy, and the turns are short enough for all rivals to meet the same noise.
"""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np

import flatlite
from flatlite.data.conversion import made_up
from flatlite.data.ports import Endpoint
from flatlite.tools.bench.timer import time_calls

Call = Callable[[], object]
Feed = dict[int, np.ndarray]  # a model's inputs in order, by their tensors' indices

TURN_SECONDS = 0.01
MIN_TURNS = 5
SPIN_DOWN_SECONDS = 0.04  # lets the last rival's idle threads go to sleep


def made_up_feed(interpreter: flatlite.Interpreter) -> Feed:
    """The inputs that `flatlite bench` makes up for a model."""
    endpoint = Endpoint(interpreter, signature=None, notes=[])
    return {port.index: made_up(port) for port in endpoint.inputs}


def take_turns(calls: Mapping[str, Call], seconds: float, *, threaded: bool = False) -> dict[str, float]:
    """Each rival's seconds for a call: the lowest decile of its turns' medians, since noise only ever adds time."""
    medians: dict[str, list[float]] = {name: [] for name in calls}
    end = time.perf_counter() + seconds
    turns = 0
    while turns < MIN_TURNS or time.perf_counter() < end:
        turns += 1
        for name, call in calls.items():
            if threaded:
                time.sleep(SPIN_DOWN_SECONDS)
            medians[name].append(time_turn(call))
    return {name: sorted(found)[turns // 10] for name, found in medians.items()}


def time_turn(call: Call) -> float:
    """The median seconds of the calls in one turn, which has at least two."""
    call()  # untimed, as the last rival has filled the CPU's caches with its own data
    times = time_calls(call, TURN_SECONDS)
    if len(times) == 1:
        times += time_calls(call, 0)
    return statistics.median(times)
