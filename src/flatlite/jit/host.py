"""Detecting this CPU's features, and choosing a target that it can run."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from flatlite.base.errors import DelegateError
from flatlite.jit.kernel_spec import bind
from flatlite.jit.library import function
from flatlite.jit.targets import GENERIC, MACHINE, TARGETS, Target, in_bfloat16

if TYPE_CHECKING:
    from flatlite.jit.language import Builder

EAX, EBX, ECX, EDX, XCR0 = range(5)  # the words in which `_cpuid` answers

# Where CPUID reports each feature: leaf, subleaf, register and bit.
X86_FEATURES = {
    "fma": (1, 0, ECX, 12),
    "f16c": (1, 0, ECX, 29),
    "avx2": (7, 0, EBX, 5),
    "bmi2": (7, 0, EBX, 8),
    "avx512f": (7, 0, EBX, 16),
    "avx512dq": (7, 0, EBX, 17),
    "avx512bw": (7, 0, EBX, 30),
    "avx512vl": (7, 0, EBX, 31),
    "avx512vnni": (7, 0, ECX, 11),
    "avxvnni": (7, 1, EAX, 4),
    "avx512bf16": (7, 1, EAX, 5),
}
OSXSAVE_BIT = 27  # of ECX at leaf 1: the system has turned XGETBV on

# The registers that the system must save when it switches threads, as bits of XCR0.
AVX_STATE = 0x06
AVX512_STATE = 0xE6

AT_HWCAP = 16
AT_HWCAP2 = 26


class ArmFeature(NamedTuple):
    """How each system tells of one of Arm's optional features."""

    linux_entry: int  # of the auxiliary vector
    linux_bit: int
    windows_number: int  # for IsProcessorFeaturePresent
    macos_name: str  # for sysctl; empty if every Apple Silicon Mac has the feature


ARM_FEATURES = {
    "dotprod": ArmFeature(AT_HWCAP, 20, 43, ""),
    "i8mm": ArmFeature(AT_HWCAP2, 13, 66, "hw.optional.arm.FEAT_I8MM"),
    "bf16": ArmFeature(AT_HWCAP2, 14, 68, "hw.optional.arm.FEAT_BF16"),
}


def can_run(target: Target) -> bool:
    """Whether this CPU has a target's instructions."""
    return _features().issuperset(target.features.split()) and target.machine in ("", MACHINE)


def runnable_targets() -> tuple[Target, ...]:
    """The targets whose instructions this CPU has, best first."""
    return tuple(filter(can_run, TARGETS))


def chosen_target(precision: str = "float32") -> Target:
    """The target that FLATLITE_TARGET names, by family or variant, or else the best one.

    A `precision` of "bfloat16" gives that target's variant for it, if it has one that this CPU can run.
    """
    wanted = os.environ.get("FLATLITE_TARGET", "").strip().lower()
    for target in runnable_targets():
        if wanted in ("", target.family, target.name):
            variant = in_bfloat16(target) if precision == "bfloat16" else target
            return variant if can_run(variant) else target
    is_known = any(wanted in (target.family, target.name) for target in TARGETS)
    problem = "needs instructions that this CPU lacks" if is_known else "is not a target"
    choices = ", ".join(target.name for target in runnable_targets())
    raise DelegateError(f"FLATLITE_TARGET={wanted!r} {problem}; unset it, or choose one of {choices}")


@cache
def _features() -> set[str]:
    """This CPU's features, in LLVM's words."""
    return _x86_features() if MACHINE == "x86_64" else _other_features()


def _x86_features() -> set[str]:
    """Those of `X86_FEATURES` that the CPU has and the system supports.

    They are asked with a kernel of our own, which is cached, so that a warm start need not load LLVM.
    """
    kernel = function(bind(_cpuid), GENERIC)

    def ask(leaf: int, subleaf: int = 0) -> list[int]:
        words = (ctypes.c_int64 * 5)(leaf, subleaf)
        kernel(words)
        return list(words)

    max_leaf = ask(0)[EAX]
    saved_state = ask(1)[XCR0]
    if max_leaf < 7 or saved_state & AVX_STATE != AVX_STATE:
        return set()
    answers = {(1, 0): ask(1), (7, 0): ask(7)}
    max_subleaf = answers[7, 0][EAX]
    answers[7, 1] = ask(7, 1) if max_subleaf else [0, 0, 0, 0]

    found = set()
    for name, (leaf, subleaf, register, bit) in X86_FEATURES.items():
        if (answers[leaf, subleaf][register] >> bit) & 1:
            found.add(name)
    if saved_state & AVX512_STATE != AVX512_STATE:
        found.discard("avx512f")
    return found


def _cpuid(k: Builder) -> None:
    """The kernel that runs CPUID on its arguments, a leaf and a subleaf.

    It overwrites them with the four registers and then, for leaf 1, the low half of XCR0.
    """
    leaf = k.arguments[0].astype("int32")
    subleaf = k.arguments[1].astype("int32")
    registers = k.assembly("cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", leaf, subleaf)
    for number, register in enumerate(registers):
        k.arguments[number] = register.view("uint32").astype("int64")
    can_read_xcr0 = (leaf == 1) & (((registers[ECX] >> OSXSAVE_BIT) & 1) == 1)
    with k.when(can_read_xcr0):
        low_half, _ = k.assembly("xgetbv", "={ax},={dx},{cx}", k.constant(0, "int32"))
        k.arguments[XCR0] = low_half.astype("int64")


def _other_features() -> set[str]:
    """The features of a CPU that is not x86-64. They matter only if it is an Arm.

    The system is asked, since LLVM does not report Arm's dot product.
    """
    import_module(".codegen", __package__)  # LLVM links the code here, so it has to load
    return {"neon"} | {name for name, feature in ARM_FEATURES.items() if _system_reports(feature)}


def _system_reports(feature: ArmFeature) -> bool:
    """Whether the system says that the CPU has a feature. One that is too old to know of it says no."""
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(feature.windows_number))
    if sys.platform == "darwin":
        return not feature.macos_name or _sysctl_flag(feature.macos_name)
    getauxval = getattr(ctypes.CDLL(None), "getauxval", None)
    capabilities = getauxval(ctypes.c_ulong(feature.linux_entry)) if getauxval else 0
    return bool((capabilities >> feature.linux_bit) & 1)


def _sysctl_flag(name: str) -> bool:
    """Whether macOS has a flag of this name, and it is set."""
    value = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    sysctlbyname = ctypes.CDLL(None).sysctlbyname
    status = sysctlbyname(name.encode(), ctypes.pointer(value), ctypes.pointer(size), None, ctypes.c_size_t(0))
    return status == 0 and value.value != 0
