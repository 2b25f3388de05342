"""Making object code runnable.

Loading LLVM takes longer than all the rest of a warm start, and 50 MB. Kernels refer to nothing but their own
constants, so where the format is known they are linked here without it.
"""

import ctypes
import mmap
import struct
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from flatlite.jit.targets import MACHINE, Target

ELF_X86_64 = b"\x7fELF\x02\x01", 62  # 64-bit little-endian, and the machine's number
SYMBOL = np.dtype([("name", "<u4"), ("kind", "<u2"), ("section", "<u2"), ("value", "<i8"), ("size", "<i8")])
RELOCATION = np.dtype([("offset", "<i8"), ("kind", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
SYMBOL_TABLE, RELOCATIONS = 2, 4  # kinds of section
IS_LOADED = 2  # a section's flag
PC32 = 2  # the kind of relocation that stores a 32-bit distance


def link(code: bytes, names: Sequence[str], target: Target) -> tuple[object, list[int]]:
    """An object that keeps the code in memory, and the address of each named function."""
    check_executable_memory()  # LLVM's linker would not tell, and the first call would crash
    is_known = (code[:6], int.from_bytes(code[18:20], "little")) == ELF_X86_64 and hasattr(mmap, "PROT_EXEC")
    return (_link_elf(code, names) if is_known else None) or _link_with_llvm(code, names, target)


def check_executable_memory() -> None:
    """Raise a PermissionError where memory that was written may not be run, as under MemoryDenyWriteExecute."""
    if hasattr(mmap, "PROT_EXEC"):
        _executable(b"")
    else:
        from llvmlite import binding

        binding.check_jit_execution()


def _executable(image: bytes | bytearray) -> tuple[mmap.mmap, int]:
    """Memory that holds the image, and its address."""
    memory = mmap.mmap(-1, len(image) + 1, mmap.MAP_PRIVATE)
    memory.write(image)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if _mprotect()(ctypes.c_void_p(base), ctypes.c_size_t(len(memory)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise PermissionError("executable memory is denied")
    return memory, base


@cache
def _mprotect() -> Callable[..., int]:
    return ctypes.CDLL(None).mprotect


def _link_elf(code: bytes, names: Sequence[str]) -> tuple[object, list[int]] | None:
    table, count = struct.unpack_from("<Q12xH", code, 40)
    sections = list(struct.iter_unpack("<4xIQ8xQQIIQ8x", code[table : table + 64 * count]))
    image, places = bytearray(), np.full(count, -1)
    for number, (_, flags, start, size, _, _, alignment) in enumerate(sections):
        if flags & IS_LOADED:
            image += bytes(-len(image) % max(alignment, 1))
            places[number] = len(image)
            image += code[start : start + size]

    _, _, start, size, strings, _, _ = next(section for section in sections if section[0] == SYMBOL_TABLE)
    symbols = np.frombuffer(code[start : start + size], SYMBOL)
    homes = places.take(symbols["section"], mode="clip")
    offsets = homes + symbols["value"]
    for kind, _, start, size, _, patched, _ in sections:
        if kind == RELOCATIONS:
            entries = np.frombuffer(code[start : start + size], RELOCATION)
            if np.any((entries["kind"] != PC32) | (homes[entries["symbol"]] < 0)):
                return None  # such as a call of the C library
            sites = places[patched] + entries["offset"]
            distances = (offsets[entries["symbol"]] + entries["addend"] - sites).astype("<i4")
            np.frombuffer(image, np.uint8)[sites[:, None] + np.arange(4)] = distances.view(np.uint8).reshape(-1, 4)

    memory, base = _executable(image)
    starts = (sections[strings][2] + symbols["name"]).tolist()
    found = {code[start : code.index(0, start)]: offset for start, offset in zip(starts, offsets.tolist(), strict=True)}
    return memory, [base + found[name.encode()] for name in names]


class _Engine:
    """LLVM's own linker, whose memory is freed with this object."""

    def __init__(self, code: bytes, names: Sequence[str], target: Target) -> None:
        from llvmlite import binding

        from flatlite.jit.codegen import LLVM_LOCK, target_machine

        with LLVM_LOCK:
            context = binding.create_context()
            # llvmlite would choose its allocator for Arm by the computer's name, and on x86-64 that one aborts.
            empty = binding.parse_assembly("", context)
            engine = binding.create_mcjit_compiler(empty, target_machine(target), use_lmm=MACHINE == "aarch64")
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self.addresses: list[int] = [engine.get_function_address(name) for name in names]
        weakref.finalize(self, _close, engine, context, LLVM_LOCK).atexit = False


def _link_with_llvm(code: bytes, names: Sequence[str], target: Target) -> tuple[object, list[int]]:
    linked = _Engine(code, names, target)
    return linked, linked.addresses


def _close(engine: Any, context: Any, lock: Any) -> None:
    with lock:
        engine.close()
        context.close()
