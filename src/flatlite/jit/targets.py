"""The CPUs that code is generated for. A target gives only widths, register counts and primitives."""

import os
import sys
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple

import numpy as np


def _machine() -> str:
    """LLVM's name for the architecture of this process, which need not be the computer's. Empty if it has 32 bits."""
    if sys.maxsize <= 2**32:
        return ""
    llvm_names = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
    # On macOS and the BSDs the suffix of Python's own binaries does not tell, but `uname` follows the process.
    uname = os.uname().machine if hasattr(os, "uname") else ""
    for clue in EXTENSION_SUFFIXES[0], uname:
        for spelling, llvm_name in llvm_names.items():
            if spelling in clue:
                return llvm_name
    return uname


MACHINE = _machine()

# Bits of x86's control register, MXCSR. The last two are there because denormals are slow on x86.
ROUND_DOWN = 0x2000
FLUSH_RESULTS = 0x8000  # flush to zero (FTZ): a denormal result becomes 0
FLUSH_OPERANDS = 0x40  # denormals are zero (DAZ): a denormal operand counts as 0


class Dot(NamedTuple):
    """A CPU's multiply-add step: each lane of `total` gains the products of `group` neighbours of `x` and of `w`.

    The first three fields name the dtypes of the input, the weights and the accumulator.
    """

    x: str
    w: str
    total: str
    group: int = 1
    intrinsic: str = ""  # LLVM's name for the instruction; without one, plain vector arithmetic is used
    accumulates: bool = True  # whether the instruction also adds to the total
    steps: int = 1  # a *paired* dot has 2: it adds two steps' products of bytes in 16 bits, and then widens their sum
    rows: int = 1  # a *matrix* dot has 2: it multiplies a group of each of two rows by those of two channels

    @property
    def group_bytes(self) -> int:
        """The size of one step's inputs from one row."""
        return self.group * np.dtype(self.x).itemsize


BFLOAT16 = "uint16"  # NumPy has no such type, so a bfloat16 is held as its bits

FLOAT_DOT = Dot("float32", "float32", "float32")
DOUBLE_DOT = Dot("float64", "float64", "float64")


def _word_dot(intrinsic: str = "", accumulates: bool = False) -> Dot:
    """A dot product of pairs of int16, into int32."""
    return Dot("int16", "int16", "int32", 2, intrinsic, accumulates)


def _byte_dot(x: str, intrinsic: str) -> Dot:
    """A dot product of four bytes of the dtype `x` with four int8, into int32."""
    return Dot(x, "int8", "int32", 4, intrinsic)


class Target(NamedTuple):
    """An instruction set to generate code for, such as AVX2 with or without VNNI."""

    name: str
    family: str  # shared by the variants that differ only in their dot products
    machine: str  # as in an LLVM triple; empty for any
    features: str  # what the CPU must have, in LLVM's words
    vector_bytes: int
    registers: int  # for vectors
    word_dot: Dot  # for 16-bit operands
    byte_dot: Dot | None = None  # for 8-bit ones, where the CPU has an instruction that cannot saturate
    matrix_dot: Dot | None = None  # also for 8-bit ones, and twice as quick if there are several rows
    paired_dot: Dot | None = None  # for 8-bit ones without a byte dot. It overflows if all four factors are −128
    float_dot: Dot = FLOAT_DOT  # for products of float32 tensors. Only `in_bfloat16` gives another
    has_masks: bool = False  # whether loads and stores of part of a vector are cheap
    has_gather: bool = False  # whether one instruction loads each lane from a place of its own
    has_float16: bool = True  # whether one instruction converts a vector to or from float16
    shuffles_bytes: bool = True  # whether a vector of bytes can index another
    copies_for_free: bool = True  # whether a move between vector registers takes no arithmetic unit
    can_round_down: bool = False  # whether `float_mode` can make float operations do so
    has_rounding_shift: bool = False  # whether `shift_to_nearest` is one instruction
    multiplies_by_lane: bool = False  # whether a dot can take its input from a lane, with no broadcast

    @property
    def lanes(self) -> int:
        """How many 32-bit numbers a vector holds."""
        return self.vector_bytes // 4

    @property
    def precision(self) -> str:
        """The name of the type in which float products take their operands."""
        return "bfloat16" if self.float_dot.x == BFLOAT16 else "float32"

    @property
    def best_byte_dot(self) -> Dot | None:
        """The quickest of the dots that take 8-bit operands. All of them take inputs of the same type."""
        return self.matrix_dot or self.byte_dot or self.paired_dot

    def steps_per_load(self, dot: Dot) -> int:
        """For how many steps of a dot it pays to load a row's inputs at once."""
        if not self.multiplies_by_lane:
            return 1
        return self.vector_bytes // dot.group_bytes


_AVX2 = "avx2 fma bmi2 f16c"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512dq avx512vl"

_avx2 = partial(
    Target, family="avx2", machine="x86_64", vector_bytes=32, registers=16, has_gather=True, can_round_down=True
)
_avx512 = partial(_avx2, family="avx512", vector_bytes=64, registers=32, has_masks=True)
_neon = partial(
    Target,
    family="neon",
    machine="aarch64",
    vector_bytes=16,
    registers=32,
    word_dot=Dot("int16", "int16", "int32"),
    paired_dot=Dot("int8", "int8", "int32", 2, accumulates=False, steps=2),
    copies_for_free=False,
    has_rounding_shift=True,
    multiplies_by_lane=True,
)
_SDOT = _byte_dot("int8", "llvm.aarch64.neon.sdot.v4i32.v16i8")
_SMMLA = Dot("int8", "int8", "int32", 8, "llvm.aarch64.neon.smmla.v4i32.v16i8", rows=2)

# Best first.
TARGETS = (
    _avx512(
        name="avx512-vnni",
        features=f"{_AVX512} avx512vnni",
        word_dot=_word_dot("llvm.x86.avx512.vpdpwssd.512", accumulates=True),
        byte_dot=_byte_dot("uint8", "llvm.x86.avx512.vpdpbusd.512"),
    ),
    _avx512(name="avx512-plain", features=_AVX512, word_dot=_word_dot("llvm.x86.avx512.pmaddw.d.512")),
    _avx2(
        name="avx2-vnni",
        features=f"{_AVX2} avxvnni",
        word_dot=_word_dot("llvm.x86.avx512.vpdpwssd.256", accumulates=True),
        byte_dot=_byte_dot("uint8", "llvm.x86.avx512.vpdpbusd.256"),
    ),
    _avx2(name="avx2-plain", features=_AVX2, word_dot=_word_dot("llvm.x86.avx2.pmadd.wd")),
    _neon(name="neon-i8mm", features="neon dotprod i8mm", byte_dot=_SDOT, matrix_dot=_SMMLA),
    _neon(name="neon-dot", features="neon dotprod", byte_dot=_SDOT),
    _neon(name="neon-plain", features="neon"),
    Target(
        name="generic",
        family="generic",
        machine="",
        features="",
        vector_bytes=16,
        registers=16,
        word_dot=_word_dot(),
        has_float16=False,
        shuffles_bytes=False,
    ),
)
GENERIC = TARGETS[-1]

# The targets whose CPUs may have a bfloat16 dot product: the feature that tells, and the instruction.
_BFLOAT16_DOTS = {
    "avx512-vnni": ("avx512bf16", Dot(BFLOAT16, BFLOAT16, "float32", 2, "llvm.x86.avx512bf16.dpbf16ps.512")),
    "neon-i8mm": ("bf16", Dot(BFLOAT16, BFLOAT16, "float32", 2, "llvm.aarch64.neon.bfdot.v4f32.v8bf16")),
}


def in_bfloat16(target: Target) -> Target:
    """The variant of a target whose float products take bfloat16 operands, or the target itself if it has none."""
    if target.name not in _BFLOAT16_DOTS:
        return target
    feature, dot = _BFLOAT16_DOTS[target.name]
    return target._replace(features=f"{target.features} {feature}", float_dot=dot)
