"""Compiling LLVM IR to object code, on several cores. Only a cold start imports this module, and with it LLVM."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

from llvmlite import binding
from llvmlite.binding import ffi

from flatlite.jit.cores import usable_cores
from flatlite.jit.errors import CompileError
from flatlite.jit.targets import Target

MAX_HELPERS = 7  # threads that compile beside the calling one
_OBJECT_CODE = 1  # asks LLVM for an object file, and not for assembly

# The CPU whose timings LLVM schedules for, and the instructions that its name implies but a target may lack.
# Arm's default is an in-order core, for which LLVM moves loads so early that a register tile spills.
_CPU_MODELS = {
    "x86_64": ("x86-64-v3", "bmi lzcnt movbe"),
    "aarch64": ("cortex-a72", "aes crc perfmon sha2"),
}

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
binding.initialize_native_asmparser()

# Held around all work in LLVM. llvmlite has a lock of its own, which a fork in mid-call would leave locked for ever.
LLVM_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release)

# LLVM can compile modules of separate contexts at once, so this one call goes past llvmlite's lock.
_emit_unlocked = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn


def target_machine(target: Target, triple: str = "") -> binding.TargetMachine:
    """A new LLVM code generator for `target`, on the system that an LLVM `triple` names, or else on this one."""
    cpu, implied = _CPU_MODELS.get(target.machine, ("", ""))
    features = [f"-{feature}" for feature in implied.split()]
    features += [f"+{feature}" for feature in target.features.split()]
    return binding.Target.from_triple(triple or _own_triple(target)).create_target_machine(
        cpu=cpu, features=",".join(features), reloc="pic", codemodel="small", jit=True
    )


def _own_triple(target: Target) -> str:
    """The triple for code that this process will link. The generic target takes this process's machine."""
    own_machine, system = binding.get_process_triple().split("-", 1)
    machine = target.machine or own_machine
    if "windows" in system and machine == "x86_64":
        system += "-elf"  # COFF shares constants between objects, which LLVM's linker may then place out of reach
    return f"{machine}-{system}"


def generate(
    texts: Iterable[str], target: Target, on_done: Callable[[], None] = lambda: None, triple: str = ""
) -> list[bytes]:
    """Compile each module of IR to an object file. `on_done` is called after each, from the thread that compiled it.

    The objects are for this process, unless a `triple` names another system.
    `texts` may be lazy: helper threads compile the first modules while this thread still writes the rest, and it then
    joins in. Kernels come tiled and vectorised, so LLVM's optimiser would only cost time: the IR goes straight to code.
    """
    waiting: SimpleQueue[tuple[int, binding.ModuleRef] | None] = SimpleQueue()  # a None tells one thread to stop
    buffers: dict[int, Any] = {}  # LLVM's results, by their module's position
    failures: list[CompileError] = []
    active_helpers: set[int] = set()

    def compile_waiting(machine: binding.TargetMachine) -> None:
        while job := waiting.get():
            position, module = job
            message = ctypes.c_char_p()
            buffer = _emit_unlocked(machine, module, _OBJECT_CODE, ctypes.byref(message))
            if buffer:
                buffers[position] = buffer
            else:
                reason = (message.value or b"").decode(errors="replace")
                failures.append(_compile_error(reason, position))
            on_done()

    def run_helper(number: int, machine: binding.TargetMachine) -> None:
        active_helpers.add(number)
        try:
            compile_waiting(machine)
        finally:
            active_helpers.discard(number)

    with LLVM_LOCK, ExitStack() as owned:
        max_helpers = min(usable_cores() - 1, MAX_HELPERS)
        count = 0
        try:
            for position, text in enumerate(texts):
                if 1 <= position <= max_helpers:  # each module after the first brings one more helper
                    machine = _machine(target, position, triple)
                    with suppress(RuntimeError):  # where no thread can start, this one does it all
                        threading.Thread(target=run_helper, args=[position, machine]).start()
                waiting.put((position, _parsed(text, _machine(target, 0, triple), owned, position)))
                count += 1
            for _ in range(max_helpers + 1):
                waiting.put(None)
            compile_waiting(_machine(target, 0, triple))
        finally:
            _stop_helpers(active_helpers, waiting)
            objects = {position: _take_bytes(buffer) for position, buffer in buffers.items()}
    if failures:
        raise failures[0]
    return [objects[position] for position in range(count)]


def assembly(text: str, target: Target) -> str:
    """Compile one module of IR to assembly language, for people to read."""
    with LLVM_LOCK, ExitStack() as owned:
        machine = _machine(target, 0, "")
        return str(machine.emit_assembly(_parsed(text, machine, owned)))


@cache
def _machine(target: Target, thread: int, triple: str) -> binding.TargetMachine:
    """The code generator of the thread with this number, where the calling thread is 0.

    Each thread needs its own. They are kept, since setting one up takes as long as compiling a small kernel.
    """
    return target_machine(target, triple)


def _parsed(text: str, machine: binding.TargetMachine, owned: ExitStack, position: int = 0) -> binding.ModuleRef:
    """Parse and verify a module, in a context of its own. `owned` frees both, and `position` is for the error."""
    head = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    context = owned.enter_context(binding.create_context())
    try:
        module = owned.enter_context(binding.parse_assembly(head + text, context))
        module.verify()
    except RuntimeError as error:
        raise _compile_error(str(error), position) from None
    return module


def _compile_error(message: str, position: int) -> CompileError:
    """Our error for one of LLVM's. Its messages go on to print whole instructions, so only two lines are kept."""
    first_lines = " ".join(message.splitlines()[:2])
    reason = " ".join(first_lines.split())
    return CompileError(f"LLVM refused a kernel ({reason})", position)


def _stop_helpers(active_helpers: set[int], waiting: SimpleQueue[Any]) -> None:
    """Drop the modules that are still waiting, and wait for each helper to finish the one that it has begun.

    Not even Ctrl-C may cut this short, or a module would be freed while LLVM is at work on it.
    """
    try:
        with suppress(Empty):
            while True:
                waiting.get_nowait()
        for _ in range(MAX_HELPERS):
            waiting.put(None)
        while active_helpers:  # an interrupted `join` would take its thread for finished
            time.sleep(0.001)
    except BaseException:
        _stop_helpers(active_helpers, waiting)
        raise


def _take_bytes(buffer: Any) -> bytes:
    """Copy the contents of one of LLVM's memory buffers, and free it."""
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
