"""Running the real instructions of targets that this CPU lacks, inside this process.

Python, NumPy and LLVM run as usual. Only the call of a kernel is emulated, in the process's own memory, so guard pages
keep working. The emulators have wheels for x86-64 Linux, and Arm's for Arm Linux too.
"""

import ctypes
import sys
import threading
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from flatlite.jit import host, library, threads
from flatlite.jit.targets import TARGETS

EMULATORS = {"x86_64": ("bochscpu", ".x86"), "aarch64": ("unicorn", ".arm")}  # the package, and our module around it
ON_HARDWARE = host.runnable_targets()
RUNNABLE = tuple(
    target
    for target in TARGETS
    if target in ON_HARDWARE or (sys.platform == "linux" and find_spec(EMULATORS[target.machine][0]))
)

_callable, _wake, _one_cpu = library.callable_at, threads.Pool.wake, threading.Lock()


def install():
    """Let the code of each target in RUNNABLE be called."""
    library.callable_at, threads.Pool.wake = _callable_at, _wake_on_hardware


def pretend(name):
    """Make flatlite take this CPU for one whose best target is `name`."""
    target = next((target for target in RUNNABLE if target.name == name), None)
    if target is None:
        raise ValueError(f"{name!r} cannot be run here, only {', '.join(target.name for target in RUNNABLE)}")
    install()
    host.runnable_targets = lambda: (target, TARGETS[-1])


@cache
def cpu(machine):
    return import_module(EMULATORS[machine][1], __name__).Cpu()


def _callable_at(address, target):
    if target in ON_HARDWARE:
        return _callable(address, target)

    def call(arguments):
        with _one_cpu:
            status = cpu(target.machine).call(address, ctypes.cast(arguments, ctypes.c_void_p).value)
        return ctypes.c_int(status).value

    return call


def _wake_on_hardware(pool):
    if pool.target in ON_HARDWARE:  # with no workers, the caller takes every thread's part
        _wake(pool)
