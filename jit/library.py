"""Compiled kernels, loaded into this process."""

import ctypes
import hashlib
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import llvmlite

from flatlite.jit import disk_cache
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.linker import link
from flatlite.jit.targets import MACHINE, Target


class Library:
    """The code of some kernels. It is freed with this object."""

    def __init__(self, code: bytes, names: list[str], target: Target) -> None:
        self._recipe = code, names, target
        self._memory, self.addresses = link(code, names, target)

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, self._recipe


_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


def load(kernels: dict[str, KernelSpec], target: Target, *, store: bool = True) -> Library:
    """The library of `kernels`, each under its repr: already loaded, or from the disk cache, or compiled now.

    A stored kernel may use only code that lies in the JIT or in the folder of its own function.
    """
    names = [f"k{number}" for number in range(len(kernels))]
    folders = {
        os.path.dirname(sys.modules[kernel.function.__module__].__file__ or "") for kernel in kernels.values() if store
    }
    key = _digest([compiler_version(), *map(_sources, sorted(folders)), repr(target), *kernels])
    if library := _loaded.get(key):
        return library
    code = disk_cache.read(key) if store else None
    if code is None:
        from flatlite.jit.codegen import generate

        code = memoryview(generate(dict(zip(names, kernels.values(), strict=True)), target))
        if store:
            disk_cache.write(key, code)
    _loaded[key] = library = Library(bytes(code), names, target)
    return library


def function(kernel: KernelSpec, target: Target) -> Callable[..., int]:
    """One kernel as a function of the address of its arguments, which releases the GIL."""
    library = load({repr(kernel): kernel}, target)
    loaded = callable_at(library.addresses[0], target)
    vars(loaded)["library"] = library
    return loaded


def callable_at(address: int, target: Target) -> Callable[..., int]:
    """The one way into generated code, where tests put an emulator for the targets that their CPU lacks."""
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)  # without argument types, a call is not slowed by checking them


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


@cache
def compiler_version() -> str:
    """Changes with the system, with the JIT's own code, and with the files of LLVM."""
    here, llvm = os.path.dirname(__file__), os.path.join(os.path.dirname(llvmlite.__file__), "binding")
    sizes = [f"{entry.name} {entry.stat().st_size}" for entry in _files(llvm)]
    return _digest([sys.platform, MACHINE, str(object.__basicsize__), llvmlite.__version__, *sizes, _sources(here)])


@cache
def _sources(folder: str) -> str:
    return _digest(map(_text, _files(folder)))


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from sorted((entry for entry in entries if entry.is_file()), key=lambda entry: entry.name)


def _text(entry: os.DirEntry[str]) -> str:
    with open(entry, encoding="latin-1") as file:
        return file.read()
