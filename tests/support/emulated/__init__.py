"""Running the real instructions of targets that this CPU lacks, on this process's memory.

Python, NumPy and LLVM run as usual. Only the call of a kernel is emulated, and guard pages keep working.
Bochs and Unicorn run inside the process. They have wheels for x86-64 Linux, and Unicorn for Arm Linux too.
Arm's newer instructions need qemu-user, which is a program: without it, their targets are left out.
"""

import ctypes
import sys
import threading
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from flatlite.jit import host, library, threads
from flatlite.jit.targets import GENERIC, TARGETS, in_bfloat16
from tests.support.emulated import qemu

UNICORN_FEATURES = {"neon", "dotprod"}


def emulator_for(target):
    """The name of our module around the emulator that has a target's instructions, or None if it is not installed."""
    if sys.platform != "linux":
        return None
    if target.machine == "x86_64":
        return "x86" if find_spec("bochscpu") else None
    if UNICORN_FEATURES.issuperset(target.features.split()):
        return "arm" if find_spec("unicorn") else None
    return "qemu" if qemu.program() else None


_BFLOAT16_VARIANTS = tuple(in_bfloat16(target) for target in TARGETS if in_bfloat16(target) != target)

ON_HARDWARE = tuple(filter(host.can_run, TARGETS + _BFLOAT16_VARIANTS))
RUNNABLE = tuple(target for target in TARGETS if target in ON_HARDWARE or emulator_for(target))
RUNNABLE_IN_BFLOAT16 = tuple(target for target in _BFLOAT16_VARIANTS if target in ON_HARDWARE or emulator_for(target))

_callable, _wake, _one_cpu = library.callable_at, threads.Pool.wake, threading.Lock()


def install():
    """Let the code of each target in RUNNABLE and RUNNABLE_IN_BFLOAT16 be called."""
    library.callable_at, threads.Pool.wake = _callable_at, _wake_on_hardware


def pretend(name, patch=setattr):
    """Make flatlite take this CPU for one whose best target is `name`, with bfloat16 if that target may have it.

    To have that undone after a test, give `monkeypatch.setattr` as `patch`.
    """
    target = next((target for target in RUNNABLE if target.name == name), None)
    if target is None:
        hint = "" if qemu.program() else " (neon-i8mm needs tests/platforms/fetch-qemu.sh)"
        raise ValueError(f"{name!r} cannot be run here, only {', '.join(target.name for target in RUNNABLE)}{hint}")
    install()
    variants = [variant for variant in RUNNABLE_IN_BFLOAT16 if variant.name == name]
    patch(host, "can_run", {target, GENERIC, *variants}.__contains__)


@cache
def cpu(emulator):
    return import_module(f".{emulator}", __name__).Cpu()


def _callable_at(address, target):
    if target in ON_HARDWARE:
        return _callable(address, target)
    emulator = emulator_for(target)

    def call(arguments):
        with _one_cpu:
            status = cpu(emulator).call(address, ctypes.cast(arguments, ctypes.c_void_p).value)
        return ctypes.c_int(status).value

    return call


def _wake_on_hardware(pool):
    if pool.target in ON_HARDWARE:  # with no workers, the caller takes every thread's part
        _wake(pool)
