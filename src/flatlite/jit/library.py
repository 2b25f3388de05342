"""Compiled kernels, loaded into this process."""

import ctypes
import hashlib
import os
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import llvmlite

from flatlite.jit import disk_cache
from flatlite.jit.errors import CompileError
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.linker import link
from flatlite.jit.progress import progress
from flatlite.jit.targets import MACHINE, Target


class Library:
    """The code of some kernels, by their keys. It is freed with this object."""

    def __init__(self, objects: dict[str, bytes], target: Target) -> None:
        self._recipe = objects, target
        self._memory, addresses = link(list(objects.values()), list(map(_symbol, objects)), target)
        self.addresses = dict(zip(objects, addresses, strict=True))
        _loaded.update(dict.fromkeys(objects, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, self._recipe


class Code(NamedTuple):
    """One kernel, ready to call for as long as this lives."""

    library: Library
    key: str

    @property
    def address(self) -> int:
        return self.library.addresses[self.key]


_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


def load(kernels: Mapping[str, KernelSpec], target: Target, opaque: Collection[str] = ()) -> list[Code]:
    """Each of `kernels`, which are given under their reprs: already loaded, or from the disk cache, or compiled now.

    A kernel may use only code that lies in the JIT or in the folder of its own function. Any other is named in
    `opaque`, and is known by the IR that it writes.
    """
    specs, version = {}, compiler_version() + repr(target)
    keys = []
    for name, kernel in kernels.items():
        text = _written(kernel, target) if name in opaque else ""
        keys.append(_digest([version, text] if text else [version, source_version(kernel.function.__module__), name]))
        specs[keys[-1]] = text or kernel
    libraries = {key: library for key in specs if (library := _loaded.get(key))}
    objects = {key: disk_cache.read(key) for key in specs if key not in libraries}
    if missing := [key for key, code in objects.items() if code is None]:
        from flatlite.jit.codegen import generate

        texts = (_written(specs[key], target).replace(_UNNAMED, _symbol(key), 1) for key in missing)
        done, report = count(1), progress.get()
        report(0, len(missing))
        try:
            generated = generate(texts, target, lambda: report(next(done), len(missing)))
        except CompileError as error:
            error.position = keys.index(missing[error.position])
            raise
        for key, code in zip(missing, generated, strict=True):
            disk_cache.write(key, code)
            objects[key] = memoryview(code)
    if objects:
        libraries |= dict.fromkeys(objects, Library({key: bytes(code or b"") for key, code in objects.items()}, target))
    return [Code(libraries[key], key) for key in keys]


_UNNAMED = "unnamed_kernel"


def _written(kernel: KernelSpec | str, target: Target) -> str:
    from flatlite.jit.language import module_text

    return kernel if isinstance(kernel, str) else module_text(kernel, _UNNAMED, target)


def _symbol(key: str) -> str:
    return f"k{key[:16]}"


def function(kernel: KernelSpec, target: Target) -> Callable[..., int]:
    """One kernel as a function of the address of its arguments, which releases the GIL."""
    (code,) = load({repr(kernel): kernel}, target)
    loaded = callable_at(code.address, target)
    vars(loaded)["code"] = code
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
def source_version(module: str) -> str:
    """Changes with any file in the folder of a module that has been imported."""
    return _sources(os.path.dirname(sys.modules[module].__file__ or ""))


@cache
def _sources(folder: str) -> str:
    return _digest(map(_text, _files(folder)))


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from sorted((entry for entry in entries if entry.is_file()), key=lambda entry: entry.name)


def _text(entry: os.DirEntry[str]) -> str:
    with open(entry, encoding="latin-1") as file:
        return file.read()
