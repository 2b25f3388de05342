"""The platforms that a model can be compiled for, and the CPU targets that their libraries hold."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.jit.targets import MACHINE, TARGETS, Target, in_bfloat16


class System(NamedTuple):
    """An operating system: how LLVM and Zig name it after the machine, and the file name of a shared library."""

    llvm_name: str
    zig_name: str
    shared_library: str


SYSTEMS = {
    "linux": System("unknown-linux-gnu", "linux-gnu.2.17", "lib{}.so"),
    "windows": System("w64-windows-gnu", "windows-gnu", "{}.dll"),
    "macos": System("apple-macosx11.0", "macos.11.0", "lib{}.dylib"),
}

# For each machine: a baseline that nearly all its CPUs have, and the best target that is common.
DEFAULT_TARGETS = {"x86_64": ("avx2-plain", "avx512-vnni"), "aarch64": ("neon-plain", "neon-dot")}

_OTHER_SPELLINGS = {"x86-64": "x86_64", "amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64", "darwin": "macos"}
_PYTHON_NAMES = {"win32": "windows"}


class Platform(NamedTuple):
    """An operating system on one kind of machine."""

    system: str  # a key of `SYSTEMS`
    machine: str  # as in an LLVM triple

    def __str__(self) -> str:
        return f"{self.system}-{self.machine}"

    @classmethod
    def named(cls, name: str | None) -> "Platform":
        """The platform of a name such as "linux-aarch64", or this process's own for None."""
        text = f"{_PYTHON_NAMES.get(sys.platform, sys.platform)}-{MACHINE}" if name is None else name
        system, _, machine = text.strip().lower().partition("-")
        platform = cls(_OTHER_SPELLINGS.get(system, system), _OTHER_SPELLINGS.get(machine, machine))
        if platform not in PLATFORMS:
            choices = ", ".join(map(str, PLATFORMS))
            raise ArgumentError(f"there are no libraries for {text!r}: give --for one of {choices}")
        return platform

    @property
    def llvm_triple(self) -> str:
        return f"{self.machine}-{SYSTEMS[self.system].llvm_name}"

    @property
    def zig_triple(self) -> str:
        return f"{self.machine}-{SYSTEMS[self.system].zig_name}"

    @property
    def has_been_run(self) -> bool:
        """Whether flatlite's tests run its libraries, on hardware or in an emulator."""
        return self.system == "linux" or self == ("windows", "x86_64")

    def shared_library(self, name: str) -> str:
        """The file name of a shared library."""
        return SYSTEMS[self.system].shared_library.format(name)

    def targets(self, names: Sequence[str], precision: str) -> list[Target]:
        """The targets with some names, or else the default ones, best first. A family's name gives all of it.

        For bfloat16, a target that has such a variant comes twice, since not all of its CPUs can run that.
        """
        own = [target for target in TARGETS if target.machine in ("", self.machine)]
        wanted = {name.strip().lower() for name in names} or set(DEFAULT_TARGETS[self.machine])
        known = {name for target in own for name in (target.name, target.family)}
        if unknown := sorted(wanted - known):
            choices = ", ".join(target.name for target in own)
            raise ArgumentError(f"{unknown[0]!r} is not a target for {self}: give --target one of {choices}")
        chosen = []
        for target in own:
            if wanted.intersection((target.name, target.family)):
                chosen += [in_bfloat16(target), target] if precision == "bfloat16" else [target]
        return list(dict.fromkeys(chosen))


PLATFORMS = [Platform(system, machine) for system in SYSTEMS for machine in DEFAULT_TARGETS]
