"""Getting runnable code for kernels: from this process's memory, from the disk cache, or by compiling them.

A kernel is known by its key, a hash of all that its code depends on: its spec, the target, the source that defines it,
and the versions of the JIT and of LLVM. So a kernel that is cached is found without writing its IR.
"""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import llvmlite
from blake3 import blake3

from flatlite.base.digests import digest_of
from flatlite.jit import cache_origins, disk_cache
from flatlite.jit.cache_origins import Origin
from flatlite.jit.errors import CompileError
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.linker import link
from flatlite.jit.progress import progress
from flatlite.jit.targets import MACHINE, Target

_UNNAMED = "unnamed_kernel"  # a function's name in its IR until its key, which may be a hash of that IR, is known


class Library:
    """Some kernels that were linked together into executable memory, which is freed with this object.

    `objects` holds each one's object code, and `addresses` its entry point, by key. A pickle holds the object code,
    which is linked again when it is loaded.
    """

    def __init__(self, objects: dict[str, bytes], target: Target) -> None:
        self._objects = objects
        self._target = target
        symbols = [_symbol(key) for key in objects]
        self._memory, addresses = link(list(objects.values()), symbols, target)
        self.addresses = dict(zip(objects, addresses, strict=True))
        for key in objects:
            _loaded[key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self._objects, self._target)


class Code(NamedTuple):
    """A handle on one compiled kernel, which keeps it in memory and ready to call."""

    library: Library
    key: str

    @property
    def address(self) -> int:
        return self.library.addresses[self.key]


# The library that holds each kernel now in memory, by the kernel's key.
_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


def load(kernels: Mapping[str, KernelSpec], target: Target, opaque: Collection[str] = ()) -> list[Code]:
    """The code of each of `kernels`, which are given under their reprs: already loaded, cached, or compiled now.

    A kernel may use only code that lies in the JIT or in the folder of its own function, since its key covers no more.
    Any other is named in `opaque`, and is known by the IR that it writes.
    """
    version = compiler_version() + repr(target)
    keys = []
    sources: dict[str, KernelSpec | str] = {}  # by key: a spec, or an opaque kernel's IR
    for name, kernel in kernels.items():
        if name in opaque:
            text = _ir_text(kernel, target)
            key = _digest([version, text])
            sources[key] = text
        else:
            key = _digest([version, source_version(kernel.function.__module__), name])
            sources[key] = kernel
        keys.append(key)

    libraries = {}
    objects = {}
    missing = {}
    for key, source in sources.items():
        library = _loaded.get(key)
        if library is not None:
            libraries[key] = library
            continue
        cached = disk_cache.read(key)
        if cached is None:
            missing[key] = source
        else:
            objects[key] = bytes(cached)

    if missing:
        try:
            objects |= _compile(missing, target)
        except CompileError as error:
            culprit = list(missing)[error.position]
            error.position = keys.index(culprit)
            raise
    if objects:
        in_given_order = {key: objects[key] for key in sources if key in objects}
        libraries |= dict.fromkeys(objects, Library(in_given_order, target))
    return [Code(libraries[key], key) for key in keys]


def _compile(sources: Mapping[str, KernelSpec | str], target: Target) -> dict[str, bytes]:
    """Compile kernels to object code, by key, reporting progress and writing each to the disk cache."""
    from flatlite.jit.codegen import generate

    # Lazy, so that the first kernels compile while the later ones are written.
    texts = (_ir_text(source, target).replace(_UNNAMED, _symbol(key), 1) for key, source in sources.items())
    report = progress.get()
    done = count(1)
    report(0, len(sources))
    generated = generate(texts, target, lambda: report(next(done), len(sources)))
    objects = dict(zip(sources, generated, strict=True))
    for key, code in objects.items():
        disk_cache.write(key, code)
    _record_origins(sources.values(), target)
    return objects


def _record_origins(kernels: Iterable[KernelSpec | str], target: Target) -> None:
    """Mark the disk cache as holding flatlite's kernels for this target and build.

    The JIT's own kernels do not count. One of them detects the CPU, so it is compiled even where no model is run.
    """
    for module in {kernel.function.__module__ for kernel in kernels if not isinstance(kernel, str)}:
        package = sys.modules[module].__package__ or ""
        if package.startswith("flatlite.") and package != __package__:
            build = llvmlite.__version__, compiler_version(), package, source_version(module)
            cache_origins.record(Origin(target.name, target.precision, MACHINE, *build))


def is_this_build(origin: Origin) -> bool:
    """Whether kernels of this origin have the keys that this installation would give them, for their target."""
    if origin.compiler_version != compiler_version():
        return False
    # The package's name comes from the cache, so it is not imported, and can name only a folder inside flatlite's.
    root = os.path.dirname(os.path.dirname(__file__))
    folder = os.path.join(root, *origin.package.split(".")[1:])
    try:
        return origin.source_version == _folder_digest(folder)
    except OSError:
        return False


def _ir_text(kernel: KernelSpec | str, target: Target) -> str:
    """A kernel's IR, with its function called `_UNNAMED`. A string is that already."""
    from flatlite.jit.language import module_text

    return kernel if isinstance(kernel, str) else module_text(kernel, _UNNAMED, target)


def _symbol(key: str) -> str:
    """The name of a kernel's function in its object code."""
    return f"k{key[:16]}"


def function(kernel: KernelSpec, target: Target) -> Callable[..., int]:
    """Load one kernel as a Python callable, which takes the address of its arguments and releases the GIL."""
    (code,) = load({repr(kernel): kernel}, target)
    loaded = callable_at(code.address, target)
    vars(loaded)["code"] = code  # which stays in memory for as long as the callable lives
    return loaded


def callable_at(address: int, target: Target) -> Callable[..., int]:
    """A Python callable for the kernel at an address.

    This is the one way into generated code, so tests put an emulator here for the targets that their CPU lacks.
    """
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)  # without argument types, a call is not slowed by checking them


def _digest(texts: Iterable[str]) -> str:
    return digest_of("\0".join(texts))


@cache
def compiler_version() -> str:
    """A hash that changes with the system, with the JIT's own source, and with the files of LLVM."""
    llvm_folder = os.path.join(os.path.dirname(llvmlite.__file__), "binding")
    llvm_files = [f"{entry.name} {entry.stat().st_size}" for entry in _files(llvm_folder)]
    system = [sys.platform, MACHINE, str(object.__basicsize__)]
    own_source = _folder_digest(os.path.dirname(__file__))
    return _digest([*system, llvmlite.__version__, *llvm_files, own_source])


@cache
def source_version(module: str) -> str:
    """A hash that changes with any file in a module's folder. The module must have been imported."""
    return _folder_digest(os.path.dirname(sys.modules[module].__file__ or ""))


@cache
def _folder_digest(folder: str) -> str:
    """A hash of the contents of the files that lie directly in a folder."""
    return _digest(map(_file_digest, _files(folder)))


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    """The files that lie directly in a folder, in order of name."""
    with os.scandir(folder) as entries:
        yield from sorted((entry for entry in entries if entry.is_file()), key=lambda entry: entry.name)


def _file_digest(entry: os.DirEntry[str]) -> str:
    with open(entry, "rb", buffering=0) as file:
        return blake3(file.read()).hexdigest()
