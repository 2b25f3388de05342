"""Timing runtimes side by side, each in its own process."""

import pickle
import signal
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError

ROUNDS = 10  # the runtimes take turns, so that a busy moment of the machine hits them alike
WARM_UP = 0.2  # as a share of the measured time
PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99}


class Contender(NamedTuple):
    factory: str  # "module:name" of what makes its interpreter
    arguments: dict[str, Any]


def race(
    contenders: Mapping[str, Contender], signature: str | None, feed: Mapping[int, Array], seconds: float
) -> list[dict[str, Any]]:
    with ExitStack() as stack:
        children = [_Child(name, stack) for name in contenders]
        starts = [child.ask((*contenders[child.name], signature, feed)) for child in children]
        warm_ups = [len(child.ask(seconds * WARM_UP)) for child in children]
        rounds = [[child.ask(seconds / ROUNDS) for child in children] for _ in range(ROUNDS)]
    results = []
    for name, (start_up, memory), warm_up, parts in zip(
        contenders, starts, warm_ups, zip(*rounds, strict=True), strict=True
    ):
        samples = np.concatenate(parts)
        results.append(
            {
                "runtime": name,
                "warm_up_runs": warm_up,
                "runs": len(samples),
                "seconds": {label: np.percentile(samples, share) for label, share in PERCENTILES.items()},
                "start_up_seconds": start_up,
                "peak_memory_bytes": memory,
            }
        )
    return results


class _Child:
    def __init__(self, name: str, stack: ExitStack) -> None:
        self.name = name
        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-P", str(Path(__file__).with_name("timer.py"))]
        stack.enter_context(suppress(BrokenPipeError))
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def ask(self, request: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            code = self._process.wait()
            self._log.seek(0)
            raise child_failure(self.name, code, self._log.read()) from None


def child_failure(name: str, code: int, log: bytes) -> ArgumentError:
    lines = log.decode(errors="replace").strip().splitlines()
    errors = [line for line in lines if "Error: " in line] or lines
    cause = errors[-1] if errors and code > 0 else f"it ended with code {code}"
    if code < 0:
        cause = f"it crashed ({signal.strsignal(-code)})"
    return ArgumentError(f"{name} could not run the model: {textwrap.shorten(cause, 400)}")
