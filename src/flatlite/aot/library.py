"""From a model's file to a folder with its libraries, their header and a Python module."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from flatlite.aot import c_sources, python_module, toolchain
from flatlite.aot.c_sources import LinkedVariant
from flatlite.aot.interface import Entry, entries_of, input_shapes, require_plain_types
from flatlite.aot.layout import Constants, Layout
from flatlite.aot.names import why_not_a_name
from flatlite.aot.output_folder import publish, refuse_foreign_files
from flatlite.aot.platforms import Platform
from flatlite.aot.variant import compile_variant
from flatlite.base.arrays import Shape
from flatlite.base.errors import ArgumentError, LimitError
from flatlite.base.limits import Limits
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.compilation.outline_cache import read_whole
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.jit import dispatch
from flatlite.jit.codegen import generate
from flatlite.jit.kernel_spec import KernelSpec, bind
from flatlite.jit.language import module_text
from flatlite.jit.progress import progress
from flatlite.jit.targets import Target
from flatlite.ops.registry import named_ops
from flatlite.ops.user import registration
from flatlite.schema.source import ModelSource, split_path

MAX_THREADS = 256
MAX_CONSTANT_BYTES = 2**31 - 2**27  # code reaches its data by 32-bit offsets
_UNNAMED = "unnamed_kernel"


class Settings(NamedTuple):
    """What to compile a model for."""

    name: str
    platform: Platform
    targets: Sequence[Target]  # best first
    shapes: Mapping[str, Shape] = {}  # by an input's name
    signatures: Sequence[str] = ()  # if there are none, all are compiled
    ops: Sequence[Any] = ()
    threads: int = 1
    numerics: str = "litert"


def compile_model(model_path: str, out: str, settings: Settings) -> dict[str, int]:
    """Write a model's files to the folder `out`, and give each one's size by its name."""
    if why := why_not_a_name(settings.name):
        raise ArgumentError(f"--name cannot be {settings.name!r}: {why}")
    if settings.threads > MAX_THREADS:
        raise ArgumentError(f"--threads can be {MAX_THREADS} at most")
    refuse_foreign_files(Path(out), settings.name, settings.platform)
    toolchain.require_toolchain()
    files = _build(model_path, settings)
    publish(Path(out), files)
    return {file_name: len(content) for file_name, content in files.items()}


def _build(model_path: str, settings: Settings) -> dict[str, bytes]:
    """The contents of all the files, by name. The shared library comes last."""
    name = settings.name
    limits = Limits()
    source = ModelSource.from_path(model_path, limits)
    user_ops = named_ops(map(registration, settings.ops))
    model = read_whole(source, limits, user_ops)
    entries = entries_of(model, settings.signatures)
    given_shapes = input_shapes(entries, settings.shapes)

    constants = Constants()
    layouts = []
    for target in settings.targets:
        loaded = LoadedModel(model, user_ops, (), limits, source, settings.numerics)
        variant = compile_variant(loaded, given_shapes, target, settings.threads)
        require_plain_types(entries)  # only now, since the list of ops without native code says more
        layouts.append(Layout(variant, constants))
    _require_reachable(len(constants.content), len(layouts))
    compiled = {index: graph.compiled for index, graph in variant.graphs.items()}  # shapes are alike for all targets
    shapes = _port_shapes(entries, compiled)

    inputs, variants = _machine_code(layouts, settings)
    objects = list(inputs)
    inputs |= _source_files(settings, entries, shapes, variants, constants)
    build_id = _digest_of(inputs)
    inputs["build_id.h"] = f'#define BUILD_ID "{build_id}"\n'.encode()

    module = python_module.module_text(
        entries,
        shapes,
        name=name,
        platform=str(settings.platform),
        library=settings.platform.shared_library(name),
        build_id=build_id,
        file_name=os.path.basename(model_path),
        digests=_model_digests(model_path, source),
        has_state=loaded.assigns_variables or any(graph.state for graph in compiled.values()),
    )
    source.verify()
    libraries = _linked(settings, inputs, objects)
    return {f"{name}.h": inputs["model.h"], f"{name}.py": module.encode(), **libraries}


def _source_files(
    settings: Settings,
    entries: Sequence[Entry],
    shapes: Mapping[tuple[int, int], Shape],
    variants: Sequence[LinkedVariant],
    constants: Constants,
) -> dict[str, bytes]:
    """The C and assembly files, with the file of constants that the latter includes."""
    # Zig caches by the text of an assembly file, and not by the files that it includes. So the name tells the contents.
    data_file = f"{hashlib.sha256(constants.content).hexdigest()}.bin"
    texts = c_sources.runtime_files(settings.name)
    texts["protocol.h"] = c_sources.protocol_header(settings.threads)
    texts["description.h"] = c_sources.description(settings.name, entries, shapes, variants)
    texts[c_sources.CONSTANTS] = c_sources.constants_assembly(settings.name, data_file, settings.platform)
    sources = {file_name: text.encode() for file_name, text in texts.items()}
    return {data_file: bytes(constants.content), **sources}


def _linked(settings: Settings, inputs: Mapping[str, bytes], objects: Sequence[str]) -> dict[str, bytes]:
    """The libraries that the toolchain makes of some files, in a temporary folder."""
    with TemporaryDirectory(prefix="flatlite-") as scratch:
        folder = Path(scratch)
        for file_name, content in inputs.items():
            (folder / file_name).write_bytes(content)
        libraries = toolchain.link(folder, settings.name, settings.platform, objects)
        return {file_name: (folder / file_name).read_bytes() for file_name in libraries}


def _port_shapes(entries: Sequence[Entry], compiled: Mapping[int, CompiledGraph]) -> dict[tuple[int, int], Shape]:
    """The shape of each input and output, by the indices of its subgraph and its tensor."""
    shapes = {}
    for entry in entries:
        for port in entry.ports:
            shapes[entry.subgraph, port.index] = tuple(map(int, compiled[entry.subgraph].readable[port.index].shape))
    return shapes


def _require_reachable(size: int, target_count: int) -> None:
    if size > MAX_CONSTANT_BYTES:
        remedy = "each target has its own, so name one with --target" if target_count > 1 else "quantise the model"
        raise LimitError(f"the weights take {size:,} bytes, and a library holds {MAX_CONSTANT_BYTES:,}: {remedy}")


def _machine_code(layouts: Sequence[Layout], settings: Settings) -> tuple[dict[str, bytes], list[LinkedVariant]]:
    """The object file of each distinct kernel, and the variants' symbols.

    Symbols start with the library's name, so that the static libraries of several models can be linked together.
    """
    files: dict[str, bytes] = {}
    variants = []
    report = progress.get()
    total = sum(len(layout.kernels) + 2 for layout in layouts)
    done = count(1)
    for number, layout in enumerate(layouts):
        prefix = f"{settings.name}_variant{number}"
        kernels = [bind(dispatch.entry), bind(dispatch.worker), *layout.kernels]
        symbols: list[str] = []
        texts = _distinct_modules(kernels, layout.target, prefix, symbols)
        objects = generate(texts, layout.target, lambda: report(next(done), total), settings.platform.llvm_triple)
        files |= {f"k{number}_{position}.o": code for position, code in enumerate(objects)}
        entry, worker, *own = symbols
        variants.append(LinkedVariant(layout, entry, worker, own))
    report(total, total)
    return files, variants


def _distinct_modules(kernels: Sequence[KernelSpec], target: Target, prefix: str, symbols: list[str]) -> Iterator[str]:
    """The IR of each distinct kernel, written as it is asked for. Every kernel's symbol is appended to `symbols`."""
    known: dict[str, str] = {}  # by the IR
    for kernel in kernels:
        text = module_text(kernel, _UNNAMED, target, is_hidden=True)
        is_new = text not in known
        symbols.append(known.setdefault(text, f"{prefix}_kernel{len(known)}"))
        if is_new:
            yield text.replace(_UNNAMED, known[text], 1)


def _digest_of(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for content in files.values():
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()


def _model_digests(model_path: str, source: ModelSource) -> list[str]:
    """The SHA-256 of the model, and that of the file around it if it lies in a container."""
    digests = [hashlib.sha256(source.data).hexdigest()]
    file, _ = split_path(model_path)
    if os.path.isfile(file) and os.path.getsize(file) != len(source.data):
        with open(file, "rb") as container:
            digests.append(hashlib.file_digest(container, "sha256").hexdigest())
    return digests
