"""Results as files: whole or not at all, and with a model's text kept as text."""

import csv
import json
import math
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.files import atomic_write
from flatlite.tools.terminal import printable


@contextmanager
def whole_file(path: str, *, binary: bool = False) -> Iterator[IO[Any]]:
    """Takes the place of `path` only if the block ends well."""
    target = Path(os.path.realpath(path))
    if os.path.exists(path) and not os.path.isfile(path):
        raise ArgumentError(f"cannot write {path}: it is not a plain file")
    draft = None
    try:
        with (
            atomic_write(target) as draft,
            open(draft, "xb") if binary else open(draft, "x", encoding="utf-8", newline="") as file,
        ):
            yield file
    except OSError as error:
        if error.filename not in (None, str(draft)):  # it is about another file, which the block opened
            raise
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None


def write_npy(file: IO[bytes], array: Array) -> None:
    np.save(file, array.astype(bytes) if array.dtype == object else array, allow_pickle=False)


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """`np.savez` would take an output named "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            inside = re.sub(r"^[/\\]|\.\.(?=[/\\])|\0", "_", name)  # unzipping it must not leave the folder
            with archive.open(f"{inside}.npy", "w", force_zip64=True) as member:
                write_npy(member, array)


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def plain(value: Any) -> Any:
    """In JSON's types. It has no NaN, infinity or complex number, so those become strings."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(str).astype(float)  # the shortest digits that give the same value back
        is_simple = array.dtype.kind in "biuf" and np.isfinite(array).all()
        return array.tolist() if is_simple else plain(array.tolist())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return str(value) if isinstance(value, complex) else value


class CsvWriter:
    """A row for each record, with a column for each value in it."""

    def __init__(self, file: IO[str]) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._columns: list[str] | None = None

    def head(self, columns: list[str]) -> None:
        if self._columns is None:
            self._columns = columns
            self._writer.writerow(map(_inert, columns))
        if columns != self._columns:
            raise ArgumentError("its outputs have other shapes than the first row's, which CSV cannot hold: use JSON")

    def write(self, *parts: Mapping[str, Any]) -> None:
        cells = [cell for part in parts for name, value in plain(part).items() for cell in _cells(name, value)]
        self.head([column for column, _ in cells])
        self._writer.writerow(_inert(value) if isinstance(value, str) else value for _, value in cells)


def _cells(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _cells(f"{name}.{key}", item)
    elif isinstance(value, list) and len(value) == 1:
        yield from _cells(name, value[0])
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _cells(f"{name}[{position}]", item)
    else:
        yield name, value


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and in some countries starts a cell at any semicolon."""
    return re.sub(r'(^|;)(?=[\s"]*[=+\-@])', r"\1'", printable(text))
