"""Starting the child process that renders a chat template. It may be started early, while the model loads."""

import json
import os
import subprocess
import sys
import weakref
from contextlib import suppress

Child = subprocess.Popen[bytes]


class Sandbox:
    """Runs `sandbox.py`, with a new process for each request. `start_early` gets the first one ready beforehand."""

    def __init__(self) -> None:
        self._waiting: dict[int, Child] = {}  # by its parent's id, since a fork must leave it alone
        weakref.finalize(self, _stop_waiting, self._waiting)

    def start_early(self) -> None:
        """Start a process that waits for the next request. If none can start, that request will say so."""
        with suppress(OSError):
            self._waiting[os.getpid()] = _start()

    def ask(self, request: object, seconds: float) -> subprocess.CompletedProcess[bytes]:
        """Give a process the request as JSON, and wait for its end. Raises `TimeoutExpired` after `seconds`."""
        child = self._waiting.pop(os.getpid(), None)
        if child and child.poll() is not None:  # as after a Ctrl-C at the terminal, which reaches it too
            _stop(child)
            child = None
        child = child or _start()
        try:
            output, log = child.communicate(_line(request), seconds)
        finally:
            _stop(child)
        return subprocess.CompletedProcess(child.args, child.returncode, output, log)


def _start() -> Child:
    """A new process, which has been told where to import MiniJinja from."""
    command = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "sandbox.py")]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert child.stdin
    with suppress(OSError):  # if it has died already, its exit code will tell
        child.stdin.write(_line([entry for entry in sys.path if entry and isinstance(entry, str)]))
        child.stdin.flush()
    return child


def _line(value: object) -> bytes:
    """A message for the child. It ends with its line and not with the pipe, which a fork may hold open."""
    return json.dumps(value).encode() + b"\n"


def _stop(child: Child) -> None:
    """End a process unless it has ended, and close its pipes."""
    with suppress(OSError), child:
        child.kill()


def _stop_waiting(waiting: dict[int, Child]) -> None:
    if child := waiting.pop(os.getpid(), None):
        _stop(child)
