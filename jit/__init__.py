"""A small vector language, and the means to compile, cache and run what is written in it. It knows no model."""

import warnings
from functools import cache
from importlib.util import find_spec

from flatlite.jit.linker import check_executable_memory
from flatlite.jit.targets import MACHINE


def obstacle() -> str | None:
    """Why generated code cannot run in this process, if it cannot. A sandbox may close at any time."""
    if not MACHINE:
        return "generated code needs a 64-bit Python"
    try:
        check_executable_memory()
        _load_llvm()
    except PermissionError:
        return "the system denies this process executable memory"
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be loaded ({error})"
    return None


def is_usable() -> bool:
    """Whether generated code can run. If not, it says so once."""
    if why := obstacle():
        _warn_once(why)
    return not why


@cache
def _load_llvm() -> None:
    from flatlite.jit.host import runnable_targets

    if find_spec("llvmlite.binding") is None:
        raise ImportError("llvmlite.binding is missing")
    runnable_targets()  # this loads LLVM, unless the cache shows that these very files have worked before


@cache
def _warn_once(why: str) -> None:
    warnings.warn(f"{why}, so flatlite runs on its slower NumPy ops", RuntimeWarning, stacklevel=1)
