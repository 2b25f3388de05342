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

from flatlite.jit.targets import MACHINE, Target

ELF_X86_64 = b"\x7fELF\x02\x01", 62  # 64-bit little-endian, and the machine's number
SYMBOL = "<I2xHq8x"  # its name, section and value
RELOCATION = "<qIIq"  # its offset, kind, symbol and addend
SYMBOL_TABLE, RELOCATIONS = 2, 4  # kinds of section
IS_LOADED = 2  # a section's flag
PC32 = 2  # the kind of relocation that stores a 32-bit distance


def link(objects: Sequence[bytes], names: Sequence[str], target: Target) -> tuple[object, list[int]]:
    """Something that keeps the code in memory, and the address of the named function of each object."""
    image, starts = bytearray(), []
    for code, name in zip(objects, names, strict=True):
        is_known = (code[:6], int.from_bytes(code[18:20], "little")) == ELF_X86_64 and hasattr(mmap, "PROT_EXEC")
        if not is_known or (start := _place_elf(code, name.encode(), image)) is None:
            check_executable_memory()  # LLVM's linker would not tell, and the first call would crash
            engine = _Engine(objects, names, target)
            return engine, engine.addresses
        starts.append(start)
    memory, base = _executable(image)
    return memory, [base + start for start in starts]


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


def _place_elf(code: bytes, name: bytes, image: bytearray) -> int | None:
    """Add an object to the image, and give the place of its function. None if it needs anything from outside."""
    table, count = struct.unpack_from("<Q12xH", code, 40)
    sections = list(struct.iter_unpack("<4xIQ8xQQIIQ8x", code[table : table + 64 * count]))
    places = {}
    for number, (_, flags, start, size, _, _, alignment) in enumerate(sections):
        if flags & IS_LOADED:
            image += bytes(-len(image) % max(alignment, 1))
            places[number] = len(image)
            image += code[start : start + size]

    _, _, start, size, strings, _, _ = next(section for section in sections if section[0] == SYMBOL_TABLE)
    symbols = list(struct.iter_unpack(SYMBOL, code[start : start + size]))
    for kind, _, start, size, _, patched, _ in sections:
        entries = struct.iter_unpack(RELOCATION, code[start : start + size]) if kind == RELOCATIONS else ()
        for offset, how, symbol, addend in entries:
            _, home, value = symbols[symbol]
            if how != PC32 or home not in places:
                return None  # such as a call of the C library
            site = places[patched] + offset
            struct.pack_into("<i", image, site, places[home] + value + addend - site)
    names = sections[strings][2]
    return next(int(places[home] + value) for at, home, value in symbols if code.startswith(name + b"\0", names + at))


class _Engine:
    """LLVM's own linker, whose memory is freed with this object."""

    def __init__(self, objects: Sequence[bytes], names: Sequence[str], target: Target) -> None:
        from llvmlite import binding

        from flatlite.jit.codegen import LLVM_LOCK, target_machine

        with LLVM_LOCK:
            context = binding.create_context()
            # llvmlite would choose its allocator for Arm by the computer's name, and on x86-64 that one aborts.
            empty = binding.parse_assembly("", context)
            engine = binding.create_mcjit_compiler(empty, target_machine(target), use_lmm=MACHINE == "aarch64")
            for code in objects:
                engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self.addresses: list[int] = [engine.get_function_address(name) for name in names]
        weakref.finalize(self, _close, engine, context, LLVM_LOCK).atexit = False


def _close(engine: Any, context: Any, lock: Any) -> None:
    with lock:
        engine.close()
        context.close()
