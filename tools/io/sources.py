"""What an INPUT on the command line stands for, and reading the arrays in it."""

import glob
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import IO, NamedTuple

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_text
from flatlite.tools.io.conversion import Numbers
from flatlite.tools.io.text import ONLY_NUMBERS, json_array, number, parse_json, read_table
from flatlite.tools.loading import Port

SUFFIXES = {
    "npy": "npy",
    "npz": "npz",
    "bin": "bin raw",
    "json": "json",
    "jsonl": "jsonl ndjson",
    "csv": "csv tsv",
    "picture": "jpg jpeg png bmp gif webp avif tif tiff pgm ppm heic",
    "sound": "wav flac ogg oga opus mp3 aif aiff m4a",
}
# For standard input, and for files with other names.
MAGIC = {
    "npy": rb"\x93NUMPY",
    "npz": rb"PK[\3\5]",
    "picture": rb"\xff\xd8\xff|\x89PNG|BM....\0\0|GIF8|RIFF....WEBP|....ftypavif|II\*\0|MM\0\*|P[2356]\s",
    "sound": rb"RIFF....WAVE|fLaC|OggS|ID3[\2-\4]|FORM....AIF",
    "json": rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*[\[{]",
    "csv": rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1f]*\Z",
}


class Source(NamedTuple):
    name: str  # a path, if there is no `data`
    data: bytes | None = None

    @classmethod
    def of(cls, argument: str) -> "Source":
        if argument == "-":
            return cls("standard input", sys.stdin.buffer.read())
        return cls("the literal", os.fsencode(argument)) if is_literal(argument) else cls(argument)

    def opened(self) -> IO[bytes]:
        return open(self.name, "rb") if self.data is None else io.BytesIO(self.data)

    def content(self) -> bytes:
        with self.opened() as file:
            return file.read()

    def loaded(self) -> "Source":
        return Source(self.name, self.content())

    def identified(self) -> tuple[str, "Source"]:
        """Its format, and itself. A pipe can be read only once, so what had to be read is kept."""
        if kind := format_of(self.name):
            return kind, self
        data = self.content()
        if self.name == "the literal" and re.match(rb'\s*"', data):
            return "json", self
        kind = format_of(self.name, data)
        if kind is None and self.name != "standard input":
            raise ArgumentError("its format is unknown; if it holds a tensor's bytes, name it .bin")
        return kind or "bin", Source(self.name, data)


def format_of(name: str, start: bytes | None = None) -> str | None:
    suffix = os.path.splitext(name)[1][1:].lower()
    named = (kind for kind, suffixes in SUFFIXES.items() if suffix in suffixes.split())
    marked = (kind for kind, magic in MAGIC.items() if start is not None and re.match(magic, start[:512], re.S))
    return next(named, None) or next(marked, None)


def is_literal(argument: str) -> bool:
    is_like_one = re.match(r'\s*[\[{"]', argument) or ONLY_NUMBERS.fullmatch(argument[:200])
    return bool(is_like_one or number(argument) is not None) and not os.path.exists(argument)


def is_collection(text: str) -> bool:
    is_pattern = glob.escape(text) != text and not os.path.exists(text) and not is_literal(text)
    return is_pattern or os.path.isdir(text)


def files_in(text: str) -> list[str]:
    """In a fixed order, and without hidden ones."""
    if not is_collection(text):
        return [text]
    pattern = os.path.join(glob.escape(text), "**") if os.path.isdir(text) else text
    if not (paths := sorted(path for path in glob.iglob(pattern, recursive=True) if not os.path.isdir(path))):
        raise ArgumentError(f"there are no files in {text}")
    return paths


@contextmanager
def about(name: str) -> Iterator[None]:
    """Say which file a complaint is about."""
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None


def find_port(name: str, ports: Sequence[Port]) -> Port | None:
    exact = [port for port in ports if name in port.names]
    close = [port for port in ports if name.strip().casefold() in map(str.casefold, port.names)]
    return exact[0] if exact else close[0] if len(close) == 1 else None


def no_such_input(name: str, ports: Sequence[Port]) -> ArgumentError:
    return ArgumentError(f"there is no input {name!r}: {listing(ports)}")


def listing(ports: Sequence[Port]) -> str:
    return f"the model takes {', '.join(map(str, ports)) or 'no inputs'}"


def read_arrays(kind: str, source: Source, port: Port, others: Sequence[Port], notes: list[str]) -> dict[Port, Numbers]:
    """The array for `port`. A file that names its arrays may fill `others` instead, or as well."""
    ports = [port, *(other for other in others if other is not port)]
    if kind == "bin":
        return {port: _from_bytes(source.content(), port)}
    if kind in ("npy", "npz"):
        named = _load_numpy(source)
        return {p: Numbers(named[key]) for p, key in matched(list(named), ports).items()}
    if kind == "csv" and port.dtype == object:  # a string for each line
        return {port: Numbers(np.array(decode_text(source.content()).encode().splitlines(), object))}
    if kind == "csv":
        text = decode_text(source.content(), lenient=True)  # only headings can be text
        return table_arrays(*read_table(text, notes), ports)
    value = parse_json(decode_text(source.content()), lines=kind == "jsonl")
    fields = value if isinstance(value, dict) else {"": value}
    return {
        p: Numbers(json_array(fields[key], as_strings=p.dtype == object), is_text=True)
        for p, key in matched(list(fields), ports).items()
    }


def table_arrays(header: Sequence[str], table: np.ndarray, ports: Sequence[Port]) -> dict[Port, Numbers]:
    """A column for each input that the header names, or else all for the first."""
    columns = [find_port(name, ports) for name in header]
    if len(set(columns)) == len(columns) == table.shape[1] > 1 and None not in columns:
        return {port: Numbers(column, is_text=True) for port, column in zip(columns, table.T, strict=True) if port}
    return {ports[0]: Numbers(table.reshape(-1) if len(table) == 1 else table, is_text=True)}


def matched(keys: Sequence[str], ports: Sequence[Port]) -> dict[Port, str]:
    """Arrays go by their names. A lone one needs none, and those that `np.savez` numbered go in order."""
    found = {port: key for key in keys if (port := find_port(key, ports))}
    if not found and 0 < len(keys) <= len(ports) and (len(keys) == 1 or keys == [f"arr_{i}" for i in range(len(keys))]):
        return dict(zip(ports, keys, strict=False))
    if not found:
        raise ArgumentError(f"it holds {keys or 'no arrays'}, but {listing(ports)}")
    return found


def _load_numpy(source: Source) -> dict[str, np.ndarray]:
    is_file = source.data is None and os.path.isfile(source.name)
    file = source.name if is_file else io.BytesIO(source.content())
    with reading_numpy():
        loaded = np.load(file, mmap_mode="r" if is_file else None, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return {key: np.asarray(array) for key, array in loaded.items()}


@contextmanager
def reading_numpy() -> Iterator[None]:
    try:
        yield
    except (MemoryError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:  # from zipfile, zlib, or NumPy's header parser
        if re.search("pickle|Python objects", str(error)):  # NumPy's words would advise unpickling it
            raise ArgumentError(
                "it is not an array saved by NumPy, or holds Python objects, which are unsafe"
            ) from None
        raise ArgumentError(f"it is damaged, or not a NumPy file: {error}") from None


def _from_bytes(data: bytes, port: Port) -> Numbers:
    """Little-endian values of the input's own type, for one sample or several."""
    if port.dtype == object:
        return Numbers(np.array(data, object))
    sample = prod(port.shape) * port.dtype.itemsize
    if not data or not sample or len(data) % sample:
        raise ArgumentError(f"it has {len(data):,} bytes, but input {port} takes {sample:,}")
    array = np.frombuffer(data, port.dtype.newbyteorder("<"))
    if len(data) == sample:
        return Numbers(array.reshape(port.shape))
    free = [axis for axis, size in enumerate(port.pattern) if size == -1]
    if free or port.shape[:1] == (1,):
        return Numbers(array.reshape([-1 if axis == max(free, default=0) else n for axis, n in enumerate(port.shape)]))
    return Numbers(array.reshape(-1, *port.shape))
