"""Which targets this CPU can run."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from flatlite.base.errors import DelegateError
from flatlite.jit.kernel_spec import bind
from flatlite.jit.library import function
from flatlite.jit.targets import GENERIC, MACHINE, TARGETS, Target

if TYPE_CHECKING:
    from flatlite.jit.language import Builder

# Where CPUID reports each feature: leaf, subleaf, register (from EAX to EDX) and bit.
X86_FEATURES = {
    "fma": (1, 0, 2, 12), "avx2": (7, 0, 1, 5), "bmi2": (7, 0, 1, 8), "avxvnni": (7, 1, 0, 4),
    "avx512f": (7, 0, 1, 16), "avx512dq": (7, 0, 1, 17), "avx512bw": (7, 0, 1, 30), "avx512vl": (7, 0, 1, 31),
    "avx512vnni": (7, 0, 2, 11), "f16c": (1, 0, 2, 29),
}  # fmt: skip
AVX_STATE, AVX512_STATE = 0x06, 0xE6  # the registers that the system must save, as bits of XCR0
AT_HWCAP, HWCAP_ASIMDDP, PF_ARM_V82_DP = 16, 1 << 20, 43  # how Linux and Windows tell of the dot product


@cache
def runnable_targets() -> tuple[Target, ...]:
    """Best first."""
    present = _x86_features() if MACHINE == "x86_64" else _other_features()
    return tuple(t for t in TARGETS if t.machine in ("", MACHINE) and present.issuperset(t.features.split()))


def chosen_target() -> Target:
    """The target that FLATLITE_TARGET names, by family or variant, or else the best one."""
    wanted = os.environ.get("FLATLITE_TARGET", "").strip().lower()
    for target in runnable_targets():
        if wanted in ("", target.family, target.name):
            return target
    known = any(wanted in (target.family, target.name) for target in TARGETS)
    raise DelegateError(
        f"FLATLITE_TARGET={wanted!r} {'needs instructions that this CPU lacks' if known else 'is not a target'}; "
        f"unset it, or choose one of {', '.join(target.name for target in runnable_targets())}"
    )


def _x86_features() -> set[str]:
    """Asked with a kernel of our own, so that a warm start need not load LLVM."""
    kernel = function(bind(_identify), GENERIC)

    def ask(leaf: int, subleaf: int = 0) -> list[int]:
        kernel(words := (ctypes.c_int64 * 5)(leaf, subleaf))
        return list(words)

    highest, saved = ask(0)[0], ask(1)[4]
    if highest < 7 or saved & AVX_STATE != AVX_STATE:
        return set()
    answers = {(1, 0): ask(1), (7, 0): ask(7), (7, 1): ask(7, 1) if ask(7)[0] else [0] * 4}
    found = {
        name for name, (leaf, sub, register, bit) in X86_FEATURES.items() if answers[leaf, sub][register] >> bit & 1
    }
    return found if saved & AVX512_STATE == AVX512_STATE else found - {"avx512f"}


def _identify(k: Builder) -> None:
    """From a leaf and a subleaf to CPUID's four registers, and after leaf 1 the low half of XCR0."""
    leaf, subleaf = (k.arguments[number].astype("int32") for number in range(2))
    registers = k.assembly("cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", leaf, subleaf)
    for number, register in enumerate(registers):
        k.arguments[number] = register.view("uint32").astype("int64")
    with k.when((leaf == 1) & ((registers[2] >> 27 & 1) == 1)):  # the system has turned XGETBV on
        k.arguments[4] = k.assembly("xgetbv", "={ax},={dx},{cx}", k.constant(0, "int32"))[0].astype("int64")


def _other_features() -> set[str]:
    """The system is asked, since LLVM does not report Arm's dot product."""
    import_module(".codegen", __package__)  # LLVM links the code here, so it has to load
    if sys.platform == "win32":
        has_dot = ctypes.windll.kernel32.IsProcessorFeaturePresent(PF_ARM_V82_DP)
    elif sys.platform == "darwin":
        has_dot = True  # every Apple Silicon Mac
    else:
        getauxval = getattr(ctypes.CDLL(None), "getauxval", None)
        has_dot = getauxval and getauxval(ctypes.c_ulong(AT_HWCAP)) & HWCAP_ASIMDDP
    return {"neon", "dotprod"} if has_dot else {"neon"}
