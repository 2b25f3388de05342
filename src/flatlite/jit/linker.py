"""Linking object code into executable memory, with a minimal ELF linker of our own or else with LLVM's.

Loading LLVM takes longer than all the rest of a warm start, and 50 MB. Kernels refer to nothing but their own
constants, so x86-64 ELF objects are linked here without it: their sections are copied into one image, and the one kind
of relocation that they use is applied.
"""

import ctypes
import mmap
import struct
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from flatlite.jit.targets import MACHINE, Target

# ELF's constants, under the names in its specification.
ELF_MAGIC = b"\x7fELF\x02\x01"  # 64-bit and little-endian
EM_X86_64 = 62
SHT_SYMTAB = 2  # the kind of section that lists symbols
SHT_RELA = 4  # the kind that lists relocations
SHF_ALLOC = 2  # a section's flag: it is loaded into memory
R_X86_64_PC32 = 2  # the kind of relocation that stores a 32-bit distance

# The fields that are read from ELF's records.
FILE_HEADER = struct.Struct("<40xQ12xH")  # where the section headers start, and their number
SECTION_HEADER = struct.Struct("<4xIQ8xQQIIQ8x")  # as in `_Section`
SYMBOL = struct.Struct("<I2xHq8x")  # its name's offset, its section, and its offset in that
RELOCATION = struct.Struct("<qIIq")  # its offset, kind, symbol and addend


class _Section(NamedTuple):
    """The header of a section in an ELF object."""

    kind: int
    flags: int
    start: int  # in the file
    size: int
    link: int  # for a symbol table, the section that holds its names
    info: int  # for relocations, the section that they patch
    alignment: int

    def contents(self, code: bytes) -> bytes:
        return code[self.start : self.start + self.size]


def link(objects: Sequence[bytes], names: Sequence[str], target: Target) -> tuple[object, list[int]]:
    """Make objects runnable. Return what keeps their code in memory, and the address of each one's named function."""
    image = bytearray()
    starts = []
    for code, name in zip(objects, names, strict=True):
        start = _place_elf(code, name.encode(), image) if _can_link_here(code) else None
        if start is None:
            check_executable_memory()  # LLVM's linker would not tell, and the first call would crash
            engine = _Engine(objects, names, target)
            return engine, engine.addresses
        starts.append(start)
    memory, base = _executable(image)
    return memory, [base + start for start in starts]


def _can_link_here(code: bytes) -> bool:
    """Whether an object is x86-64 ELF, on a system that has `mprotect`."""
    machine = int.from_bytes(code[18:20], "little")
    return code.startswith(ELF_MAGIC) and machine == EM_X86_64 and hasattr(mmap, "PROT_EXEC")


def check_executable_memory() -> None:
    """Raise a PermissionError where memory that was written may not be run, as under MemoryDenyWriteExecute."""
    if hasattr(mmap, "PROT_EXEC"):
        _executable(b"")  # a trial mapping, which is dropped at once
    else:  # Windows has no `mprotect`, so LLVM makes the trial
        from llvmlite import binding

        binding.check_jit_execution()


def _executable(image: bytes | bytearray) -> tuple[mmap.mmap, int]:
    """Copy an image into new memory that can be run but no longer written. Return that, and its address."""
    memory = mmap.mmap(-1, len(image) + 1, mmap.MAP_PRIVATE)  # a mapping cannot be empty
    memory.write(image)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if _mprotect()(ctypes.c_void_p(base), ctypes.c_size_t(len(memory)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise PermissionError("executable memory is denied")
    return memory, base


@cache
def _mprotect() -> Callable[..., int]:
    return ctypes.CDLL(None).mprotect


def _place_elf(code: bytes, name: bytes, image: bytearray) -> int | None:
    """Append an object to the image and relocate it. Return the offset there of its function `name`.

    The result is None if the object needs anything from outside, or another kind of relocation.
    """
    headers_start, section_count = FILE_HEADER.unpack_from(code)
    headers = code[headers_start : headers_start + SECTION_HEADER.size * section_count]
    sections = list(map(_Section._make, SECTION_HEADER.iter_unpack(headers)))

    placed_at: dict[int, int] = {}  # each loaded section's offset in the image, by its number
    for number, section in enumerate(sections):
        if section.flags & SHF_ALLOC:
            padding = -len(image) % max(section.alignment, 1)
            image += bytes(padding)
            placed_at[number] = len(image)
            image += section.contents(code)

    symbol_table = next(section for section in sections if section.kind == SHT_SYMTAB)
    symbols = list(SYMBOL.iter_unpack(symbol_table.contents(code)))
    for section in sections:
        if section.kind != SHT_RELA:
            continue
        for offset, kind, symbol, addend in RELOCATION.iter_unpack(section.contents(code)):
            _, symbol_section, symbol_offset = symbols[symbol]
            if kind != R_X86_64_PC32 or symbol_section not in placed_at:
                return None  # such as a call of the C library
            site = placed_at[section.info] + offset
            destination = placed_at[symbol_section] + symbol_offset + addend
            struct.pack_into("<i", image, site, destination - site)

    names_start = sections[symbol_table.link].start
    return next(
        int(placed_at[symbol_section] + symbol_offset)
        for name_offset, symbol_section, symbol_offset in symbols
        if code.startswith(name + b"\0", names_start + name_offset)
    )


class _Engine:
    """Objects linked by LLVM's own linker, MCJIT. Their memory is freed with this object."""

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
    """Free an `_Engine`'s code and its context, holding the lock on LLVM."""
    with lock:
        engine.close()
        context.close()
