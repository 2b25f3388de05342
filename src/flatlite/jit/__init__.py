"""The JIT: a small vector language, and the means to compile, cache and run what is written in it. It knows no model.

writing kernels   language (start there), built on memref, operations, values and text; functions, dots, half, narrow
choosing a CPU    targets, host
compiling         kernel_spec, library, codegen, linker
caching           disk_cache, cache_origins, cache_notes
running           dispatch, cpython, threads, cores, memory, guard
"""

import warnings
from functools import cache
from importlib.util import find_spec

from flatlite.jit.linker import check_executable_memory
from flatlite.jit.targets import MACHINE

# The minor version that pyproject.toml allows. pip still replaces it to suit a numba that is installed later, and with
# another one LLVM may abort the process.
LLVMLITE_VERSION = "0.50"
NUMBA_VERSION = "0.68"  # the one that requires the same llvmlite


def why_unusable() -> str | None:
    """Why generated code cannot run in this process, or None if it can.

    The answer is not cached, since a sandbox may close at any time.
    """
    if not MACHINE:
        return "generated code needs a 64-bit Python"
    try:
        import llvmlite

        if not llvmlite.__version__.startswith(f"{LLVMLITE_VERSION}."):
            return (
                f"llvmlite {llvmlite.__version__} is installed in place of {LLVMLITE_VERSION} "
                f'(to mend that: pip install "llvmlite=={LLVMLITE_VERSION}.*", '
                f'and "numba=={NUMBA_VERSION}.*" if you use numba)'
            )
        check_executable_memory()
        _check_llvm()
    except PermissionError:
        return "the system denies this process executable memory"
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be loaded ({error})"
    return None


def is_usable() -> bool:
    """Whether generated code can run. If not, a warning says why, once."""
    if why := why_unusable():
        _warn_once(why)
    return not why


@cache
def _check_llvm() -> None:
    """Raise an ImportError or an OSError if llvmlite's copy of LLVM does not load."""
    from flatlite.jit.host import runnable_targets

    if find_spec("llvmlite.binding") is None:
        raise ImportError("llvmlite.binding is missing")
    runnable_targets()  # this loads LLVM, unless the cache shows that these very files have worked before


@cache
def _warn_once(why: str) -> None:
    warnings.warn(f"{why}, so flatlite runs on its slower NumPy ops", RuntimeWarning, stacklevel=1)
