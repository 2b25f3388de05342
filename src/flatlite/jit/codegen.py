"""From IR to object code. Only a cold start imports this, and with it LLVM."""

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

MAX_HELPERS = 7

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
binding.initialize_native_asmparser()

# Held around all work in LLVM. llvmlite has a lock of its own, which a fork in mid-call would leave locked for ever.
LLVM_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release)

# LLVM can compile modules of separate contexts at once, so this one call goes past llvmlite's lock.
_emit_unlocked = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn


def target_machine(target: Target) -> binding.TargetMachine:
    machine, system = binding.get_process_triple().split("-", 1)
    if "windows" in system and (target.machine or machine) == "x86_64":
        system += "-elf"  # COFF shares constants between objects, which LLVM's linker may then place out of reach
    features = [f"+{feature}" for feature in target.features.split()]
    if is_x86 := target.machine == "x86_64":
        features[:0] = "-bmi", "-lzcnt", "-movbe"  # the CPU model is named for its timings alone
    return binding.Target.from_triple(f"{target.machine or machine}-{system}").create_target_machine(
        cpu="x86-64-v3" if is_x86 else "", features=",".join(features), reloc="pic", codemodel="small", jit=True
    )


def generate(texts: Iterable[str], target: Target, on_done: Callable[[], None] = lambda: None) -> list[bytes]:
    """An object for each module of IR. Other cores compile the first ones while this thread still writes the rest.

    Kernels come tiled and vectorised, so LLVM's optimiser would only cost time: the IR goes straight to code.
    """
    waiting: SimpleQueue[tuple[int, binding.ModuleRef] | None] = SimpleQueue()
    buffers: dict[int, Any] = {}
    failures: list[CompileError] = []
    working: set[int] = set()

    def work(machine: binding.TargetMachine) -> None:
        while job := waiting.get():
            number, module = job
            message = ctypes.c_char_p()
            if buffer := _emit_unlocked(machine, module, 1, ctypes.byref(message)):
                buffers[number] = buffer
            else:
                failures.append(_failure((message.value or b"").decode(errors="replace"), number - 1))
            on_done()

    def assist(number: int, machine: binding.TargetMachine) -> None:
        working.add(number)
        try:
            work(machine)
        finally:
            working.discard(number)

    with LLVM_LOCK, ExitStack() as owned:
        count, helpers = 0, min(usable_cores() - 1, MAX_HELPERS)
        try:
            for count, text in enumerate(texts, 1):
                if 0 < count - 1 <= helpers:
                    with suppress(RuntimeError):  # where no thread can start, this one does it all
                        threading.Thread(target=assist, args=[count, _machine(target, count)]).start()
                waiting.put((count, _parsed(text, _machine(target, 0), owned, count - 1)))
            for _ in range(helpers + 1):
                waiting.put(None)
            work(_machine(target, 0))
        finally:
            _stop(working, waiting)
            objects = {number: _taken(buffer) for number, buffer in buffers.items()}
    if failures:
        raise failures[0]
    return [objects[number] for number in range(1, count + 1)]


def assembly(text: str, target: Target) -> str:
    with LLVM_LOCK, ExitStack() as owned:
        return str(_machine(target, 0).emit_assembly(_parsed(text, _machine(target, 0), owned)))


@cache
def _machine(target: Target, thread: int) -> binding.TargetMachine:
    """Each thread needs its own, and setting one up takes as long as compiling a small kernel."""
    return target_machine(target)


def _parsed(text: str, machine: binding.TargetMachine, owned: ExitStack, position: int = 0) -> binding.ModuleRef:
    head = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    context = owned.enter_context(binding.create_context())
    try:
        module = owned.enter_context(binding.parse_assembly(head + text, context))
        module.verify()
    except RuntimeError as error:
        raise _failure(str(error), position) from None
    return module


def _failure(message: str, position: int) -> CompileError:
    """LLVM goes on to print whole instructions, so only its first lines are kept."""
    return CompileError(f"LLVM refused a kernel ({' '.join(' '.join(message.splitlines()[:2]).split())})", position)


def _stop(working: set[int], waiting: SimpleQueue[Any]) -> None:
    """No more modules are begun, and not even Ctrl-C lets one be freed while LLVM is at work on it."""
    try:
        with suppress(Empty):
            while True:
                waiting.get_nowait()
        for _ in range(MAX_HELPERS):
            waiting.put(None)
        while working:  # an interrupted `join` would take its thread for finished
            time.sleep(0.001)
    except BaseException:
        _stop(working, waiting)
        raise


def _taken(buffer: Any) -> bytes:
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
