"""Timing runtimes side by side, each in its own process, which runs the script `timer.py`."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.tools.child_process import child_failure

ROUNDS = 10  # the runtimes alternate, so that a busy spell of the machine hits them alike
WARM_UP = 0.2  # as a share of the measured time
PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99}


class Contender(NamedTuple):
    """A runtime to time, as the call that makes its interpreter in the child process."""

    factory: str  # "module:name"
    arguments: dict[str, Any]


def race(
    contenders: Mapping[str, Contender], signature: str | None, feed: Mapping[int, Array], seconds: float
) -> list[dict[str, Any]]:
    """Time each contender for `seconds` on the same inputs, and return its figures as `--json` prints them.

    All processes live throughout, but only one works at a time.
    """
    with ExitStack() as stack:
        timers = [_Timer(name, stack) for name in contenders]
        for timer in timers:
            timer.load(contenders[timer.name], signature, feed)
        for timer in timers:
            timer.warm_up(seconds * WARM_UP)
        for _ in range(ROUNDS):
            for timer in timers:
                timer.measure(seconds / ROUNDS)
    return [timer.figures() for timer in timers]


class _Timer:
    """A child process that times one runtime, and what it has measured so far. It is killed when `stack` closes."""

    def __init__(self, name: str, stack: ExitStack) -> None:
        self.name = name
        self._start_up_seconds = 0.0
        self._peak_memory_bytes: int | None = None
        self._precision = ""
        self._warm_up_runs = 0
        self._rounds: list[Array] = []  # the time of each call

        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-P", str(Path(__file__).with_name("timer.py"))]
        stack.enter_context(suppress(BrokenPipeError))  # from closing the pipe to a child that has died
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def load(self, contender: Contender, signature: str | None, feed: Mapping[int, Array]) -> None:
        """Have the child load the model and call it once, which is its start-up."""
        request = (contender.factory, contender.arguments, signature, feed)
        self._start_up_seconds, self._peak_memory_bytes, self._precision = self._ask(request)

    def warm_up(self, seconds: float) -> None:
        self._warm_up_runs = len(self._ask(seconds))

    def measure(self, seconds: float) -> None:
        self._rounds.append(self._ask(seconds))

    def figures(self) -> dict[str, Any]:
        """What was measured of this runtime, with percentiles over the runs of all rounds."""
        times = np.concatenate(self._rounds)
        return {
            "runtime": self.name,
            "precision": self._precision,
            "warm_up_runs": self._warm_up_runs,
            "runs": len(times),
            "seconds": {label: np.percentile(times, percent) for label, percent in PERCENTILES.items()},
            "start_up_seconds": self._start_up_seconds,
            "peak_memory_bytes": self._peak_memory_bytes,
        }

    def _ask(self, request: object) -> Any:
        """Send a request and wait for the reply. If the child has ended instead, raise an error that says why."""
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            exit_code = self._process.wait()
            self._log.seek(0)
            raise child_failure(self.name, exit_code, self._log.read()) from None
