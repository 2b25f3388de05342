"""The CPUs that code is generated for. A target gives only widths, register counts and primitives."""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple


def _machine() -> str:
    """LLVM's name for what this process runs, which need not be what the computer is. Empty if it has 32 bits."""
    names = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
    # On macOS and the BSDs the suffix of Python's own binaries does not tell, but `uname` follows the process.
    clues = EXTENSION_SUFFIXES[0], os.uname().machine if hasattr(os, "uname") else ""
    found = next((names[name] for clue in clues for name in names if name in clue), clues[1])
    return found if sys.maxsize > 2**32 else ""


MACHINE = _machine()
# Bits of x86's control register. Denormals are slow there: the last two make results, and operands, 0 in their place.
ROUND_DOWN, FLUSH_RESULTS, FLUSH_OPERANDS = 0x2000, 0x8000, 0x40


class Dot(NamedTuple):
    """A multiply-add step: each lane of `total` gains the products of `group` neighbours of `x` and of `w`."""

    x: str
    w: str
    total: str
    group: int = 1
    intrinsic: str = ""  # LLVM's name for the instruction; without one, plain vector arithmetic is used
    accumulates: bool = True  # whether the instruction also adds to the total


FLOAT_DOT = Dot("float32", "float32", "float32")
DOUBLE_DOT = Dot("float64", "float64", "float64")


def _words(intrinsic: str = "", accumulates: bool = False) -> Dot:
    return Dot("int16", "int16", "int32", 2, intrinsic, accumulates)


def _bytes(x: str, intrinsic: str) -> Dot:
    return Dot(x, "int8", "int32", 4, intrinsic)


class Target(NamedTuple):
    name: str
    family: str
    machine: str  # as in an LLVM triple; empty for any
    features: str  # what the CPU must have, in LLVM's words
    vector_bytes: int
    registers: int
    word_dot: Dot  # for 16-bit operands
    byte_dot: Dot | None = None  # for 8-bit ones, where the CPU has an instruction that cannot saturate
    has_masks: bool = False  # whether loads and stores of part of a vector are cheap

    @property
    def lanes(self) -> int:
        """How many 32-bit numbers a vector holds."""
        return self.vector_bytes // 4


_AVX2 = "avx2 fma bmi2 f16c"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512dq avx512vl"

# Best first.
TARGETS = (
    Target(
        "avx512-vnni", "avx512", "x86_64", f"{_AVX512} avx512vnni", 64, 32,
        _words("llvm.x86.avx512.vpdpwssd.512", True), _bytes("uint8", "llvm.x86.avx512.vpdpbusd.512"), has_masks=True,
    ),
    Target("avx512-plain", "avx512", "x86_64", _AVX512, 64, 32, _words("llvm.x86.avx512.pmaddw.d.512"), has_masks=True),
    Target(
        "avx2-vnni", "avx2", "x86_64", f"{_AVX2} avxvnni", 32, 16,
        _words("llvm.x86.avx512.vpdpwssd.256", True), _bytes("uint8", "llvm.x86.avx512.vpdpbusd.256"),
    ),
    Target("avx2-plain", "avx2", "x86_64", _AVX2, 32, 16, _words("llvm.x86.avx2.pmadd.wd")),
    Target(
        "neon-dot", "neon", "aarch64", "neon dotprod", 16, 32,
        Dot("int16", "int16", "int32"), _bytes("int8", "llvm.aarch64.neon.sdot.v4i32.v16i8"),
    ),
    Target("neon-plain", "neon", "aarch64", "neon", 16, 32, Dot("int16", "int16", "int32")),
    Target("generic", "generic", "", "", 16, 16, _words()),
)  # fmt: skip
GENERIC = TARGETS[-1]
