"""The C and assembly files of a library: the templates under the library's name, and a description of the model.

No text from a model becomes code. Names and messages are written only by `_string`, which escapes every byte that is
not a letter or a digit, and nothing is substituted in the description after that.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

from flatlite.aot.interface import Entry, Port
from flatlite.aot.layout import Base, Layout
from flatlite.aot.platforms import Platform
from flatlite.base.arrays import Shape
from flatlite.compiler.runner import CULPRIT_WORD
from flatlite.jit import dispatch, host
from flatlite.jit.memory import ALIGNMENT
from flatlite.jit.targets import Target

RUNTIME = "runtime.c"
CONSTANTS = "constants.S"


class LinkedVariant(NamedTuple):
    """A variant's layout, with the symbols by which the linker knows its parts."""

    layout: Layout
    entry: str
    worker: str
    kernels: list[str]  # for each of the layout's


def template(file_name: str) -> str:
    """The text of a file in `templates/`."""
    return (files(__package__) / "templates" / file_name).read_text("utf-8")


def runtime_files(name: str) -> dict[str, str]:
    """The hand-written C files, with the library's name as the prefix of the public identifiers."""
    prefixes = {"model": name, "MODEL": name.upper()}
    texts = {}
    for file_name in "model.h", "types.h", "cpu.h", "workers.h", RUNTIME:
        texts[file_name] = re.sub(r"\b(model|MODEL)(?=_)", lambda found: prefixes[found[0]], template(file_name))
    return texts


def constants_assembly(name: str, file_name: str, platform: Platform) -> str:
    """An assembly file that includes a file's bytes as read-only data, under a symbol that is not exported."""
    symbol = _constants_symbol(name)
    if platform.system == "macos":
        symbol = f"_{symbol}"
        lines = [".section __TEXT,__const", f".private_extern {symbol}"]
    elif platform.system == "windows":
        lines = ['.section .rdata,"dr"']
    else:
        no_executable_stack = '.section .note.GNU-stack,"",%progbits'
        lines = [no_executable_stack, ".section .rodata", f".hidden {symbol}"]
    lines += [f".balign {ALIGNMENT}", f".globl {symbol}", f"{symbol}:", f'.incbin "{file_name}"']
    return "\n".join([*lines, ""])


def _constants_symbol(name: str) -> str:
    return f"{name}_constants"


def protocol_header(threads: int) -> str:
    """The numbers that the runtime shares with the entry function and with `Layout`."""
    numbers = {
        "ALIGNMENT": ALIGNMENT,
        "CULPRIT_WORD": CULPRIT_WORD,
        "ENTRY_FAILED": dispatch.FAILED,
        "ENTRY_PAUSED": dispatch.PAUSED,
        "POOL_STOP": dispatch.STOP,
        "POOL_THREADS": dispatch.THREADS,
        "POOL_WORDS": dispatch.CLAIMS + threads * dispatch.LINE,
        "POOL_YIELD": dispatch.YIELD,
        "THREADS": threads,
        **{f"BASE_IS_{base.name}": base.value for base in Base},
    }
    return "".join(f"#define {name} {value}\n" for name, value in numbers.items())


def description(
    name: str, entries: Sequence[Entry], shapes: Mapping[tuple[int, int], Shape], variants: Sequence[LinkedVariant]
) -> str:
    """The tables that tell the runtime about one model. `templates/types.h` says what their fields mean."""
    tensors = [_tensor(name, port, shapes[entry.subgraph, port.index]) for entry in entries for port in entry.ports]
    graphs = [_braced([_string(entry.key), len(entry.inputs), len(entry.outputs)]) for entry in entries]
    messages = [message for variant in variants for message in variant.layout.faults.values()]
    target_names = ", ".join(dict.fromkeys(variant.layout.target.name for variant in variants))

    lines = [
        f"#define GRAPH_COUNT {len(graphs)}",
        f"#define TENSOR_COUNT {len(tensors)}",
        f"#define VARIANT_COUNT {len(variants)}",
        f"#define MAX_FAULT_BYTES {max((len(_encoded(message)) for message in messages), default=0)}",
        f"#define TARGET_NAMES {_string(target_names)}",
        f"#define CONSTANTS {_constants_symbol(name)}",
        "INTERNAL extern const unsigned char CONSTANTS[];",
    ]
    for variant in variants:
        symbols = dict.fromkeys([variant.entry, variant.worker, *variant.kernels])
        lines += [f"INTERNAL int64_t {symbol}(int64_t *);" for symbol in symbols]
    lines += [
        f"static const {name}_tensor TENSORS[] = {_rows([*tensors, '{0}'])};",
        f"static const struct graph GRAPHS[] = {_rows(graphs)};",
        f"static const struct variant VARIANTS[] = {_rows(_variant(variant, entries) for variant in variants)};",
    ]
    return "\n".join([*lines, ""])


def _tensor(name: str, port: Port, shape: Shape) -> str:
    """The initialiser of a public tensor, but for its address."""
    quantization = port.tensor.quantization
    scales = quantization.scales.reshape(-1).tolist() if quantization else []
    zero_points = quantization.zero_points.reshape(-1).tolist() if quantization else []
    return _fields(
        name=_string(port.name),
        type=f"{name}_{port.tensor.dtype.name}".upper(),
        rank=len(shape),
        shape=_array("int64_t", shape),
        bytes=math.prod(shape) * port.tensor.dtype.itemsize,
        scale_count=len(scales),
        scales=_array("float", map(_float, scales)),
        zero_points=_array("int64_t", zero_points),
        quantized_axis=quantization.axis if quantization else 0,
    )


def _variant(variant: LinkedVariant, entries: Sequence[Entry]) -> str:
    layout = variant.layout
    probes = _probes(layout.target)
    spans = [_braced([span.offset, span.size, -1 if span.source is None else span.source]) for span in layout.spans]
    faults = [_fault(call, message) for call, message in layout.faults.items()]
    tensors = [layout.tensors[entry.subgraph, port.index] for entry in entries for port in entry.ports]
    return _fields(
        target=_string(layout.target.name),
        probe_count=len(probes),
        probes=_array("struct probe", probes),
        entry=variant.entry,
        worker=variant.worker,
        kernels=_array("kernel", variant.kernels),
        instance_bytes=layout.instance_bytes,
        word_count=layout.word_count,
        numbers=layout.numbers_offset,
        bases=layout.bases_offset,
        tables=_array("size_t", (layout.tables[entry.subgraph] for entry in entries)),
        tensors=_array("size_t", tensors),
        span_count=len(spans),
        spans=_array("struct span", spans),
        fault_count=len(faults),
        faults=_array("struct fault", faults),
        forks=int(layout.forks),
    )


def _probes(target: Target) -> list[str]:
    """How to ask a CPU for each of a target's features, from the JIT's own tables. Every 64-bit Arm has "neon"."""
    probes = []
    for feature in target.features.split():
        if feature in host.X86_FEATURES:
            saved_state = host.AVX512_STATE if feature.startswith("avx512") else host.AVX_STATE
            probes.append(_braced([*host.X86_FEATURES[feature], saved_state]))
        elif feature != "neon":
            *numbers, macos_name = host.ARM_FEATURES[feature]
            probes.append(_braced([*numbers, _string(macos_name or None)]))
    return probes


def _fault(call: int, message: str) -> str:
    """The initialiser of a fault. A message has `{}` where its culprit goes, if it has one."""
    before, placeholder, after = message.rpartition("{}")
    parts = (before, after) if placeholder else (message, None)
    return _braced([call, *map(_string, parts)])


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def _string(text: str | None) -> str:
    """A string literal, or NULL. Octal escapes have a fixed length, so none can swallow the digit after it."""
    if text is None:
        return "NULL"
    pieces = [chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in _encoded(text)]
    return '"' + "".join(pieces) + '"'


def _float(number: float) -> str:
    """A literal for exactly this float32."""
    if math.isnan(number):
        return "NAN"
    return number.hex().replace("inf", "INFINITY")


def _braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _fields(**values: object) -> str:
    return _braced(f".{field} = {value}" for field, value in values.items())


def _rows(items: Iterable[str]) -> str:
    return "{\n" + "".join(f"    {item},\n" for item in items) + "}"


def _array(element_type: str, items: Iterable[object]) -> str:
    """A pointer to a constant array. C has no empty arrays, so that is NULL."""
    listed = list(items)
    return f"(const {element_type}[]){_braced(listed)}" if listed else "NULL"
