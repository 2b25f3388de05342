"""Compiling a library's C and linking it, by Zig: a Clang and an LLD that bring every platform's C runtime."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from flatlite.aot.c_sources import CONSTANTS, RUNTIME
from flatlite.aot.platforms import Platform
from flatlite.base.errors import ArgumentError, DelegateError

MAX_MESSAGE_LINES = 3

# A DLL imports straight from Windows's own. Otherwise Zig would first build MinGW's C runtime, which takes minutes.
WINDOWS_DLLS = ("kernel32", *(f"api-ms-win-crt-{part}-l1-1-0" for part in ("heap", "math", "private", "string")))


def require_toolchain() -> None:
    if not find_spec("ziglang"):
        raise ArgumentError("compiling a library needs a linker: pip install 'flatlite[compile]'")


def link(folder: Path, name: str, platform: Platform, objects: Sequence[str]) -> list[str]:
    """Make the libraries of the sources and the `objects` in a folder. Returns their names, the shared one's last.

    All paths are relative and nothing has debugging data, so the bytes do not depend on the folder.
    """
    cc = ["cc", "-target", platform.zig_triple, "-mcpu=baseline", "-O2", "-g0", "-fPIC", "-fvisibility=hidden"]
    static = f"lib{name}.a"
    shared = platform.shared_library(name)
    _zig(folder, *cc, "-c", CONSTANTS, "-o", "constants.o")
    # An object for Windows would record its temporary path, even with no debugging data.
    _zig(folder, *cc, "-c", RUNTIME, "-o", "runtime.o", "-Xclang", "-object-file-name=runtime.o")
    archive_format = "darwin" if platform.system == "macos" else "gnu"
    _zig(folder, "ar", "rcsD", f"--format={archive_format}", static, "runtime.o", "constants.o", *objects)

    made = [static]
    if platform.system == "windows":
        made.append(f"{name}.lib")
        options = [f"-Wl,--out-implib,{name}.lib", "-nostdlib", *(f"-l{dll}" for dll in WINDOWS_DLLS)]
        options.append("-rtlib=compiler-rt")  # which has the probe that a kernel with a large stack frame calls
    elif platform.system == "macos":
        options = [f"-Wl,-install_name,@rpath/{shared}"]
    else:
        options = [f"-Wl,-soname,{shared}", "-Wl,--no-undefined", "-lm", "-lpthread"]
    _zig(folder, *cc, "-c", "-DIS_SHARED_LIBRARY", RUNTIME, "-o", "shared.o")
    _zig(folder, *cc, "-shared", "-s", "shared.o", "constants.o", *objects, *options, "-o", shared)
    return [*made, shared]


def _zig(folder: Path, *arguments: str) -> None:
    """Run Zig in a folder. It keeps what it makes of our files there, and only the C runtimes in its user's cache."""
    cache = str(folder / "zig-cache")

    def run(**variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, "-m", "ziglang", *arguments],
            cwd=folder,
            env={**os.environ, "ZIG_LOCAL_CACHE_DIR": cache, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )

    done = run()
    if done.returncode and "cache directory" in done.stderr:  # the user has no home folder, as in many containers
        done = run(ZIG_GLOBAL_CACHE_DIR=cache)
    if done.returncode:
        lines = done.stderr.splitlines()
        errors = [line for line in lines if "error" in line] or lines
        raise DelegateError(f"zig {arguments[0]} failed: {' '.join(errors[:MAX_MESSAGE_LINES])}")
