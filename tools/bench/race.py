"""Timing runtimes side by side, each in its own process."""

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
