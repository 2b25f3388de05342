"""Writing results as NumPy, JSON or CSV files.

Names and strings may come from an untrusted model, so they are kept from acting as paths or as spreadsheet formulas.
"""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.tools.terminal import printable

# Control characters, those that change the direction of text, and lone surrogates, which UTF-8 cannot hold.
UNSAFE_IN_CELLS = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def write_npy(file: IO[bytes], array: Array) -> None:
    """Write an array as .npy. Strings become bytes of a fixed width, so that loading them needs no pickle."""
    if array.dtype == object:
        array = array.astype(bytes)
    np.save(file, array, allow_pickle=False)


def write_numpy_file(file: IO[bytes], arrays: Mapping[str, Callable[[IO[bytes]], None]], *, is_archive: bool) -> None:
    """Write named arrays as .npz, or the only one as .npy. Each is given as a function that writes it as .npy.

    `np.savez` would take an output named "file" for its own argument.
    """
    if not is_archive:
        (write,) = arrays.values()
        write(file)
        return
    import zipfile  # slow to import, and most commands write no archive

    with zipfile.ZipFile(file, "w") as archive:
        for name, write in arrays.items():
            safe_name = re.sub(r"^[/\\]|\.\.(?=[/\\])|\0", "_", name)  # unzipping it must not leave the folder
            with archive.open(f"{safe_name}.npy", "w", force_zip64=True) as member:
                write(member)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON for a value that may hold NumPy's arrays and scalars."""
    return json.dumps(to_plain(value), indent=indent, allow_nan=False)


def to_plain(value: Any) -> Any:
    """A value in JSON's types, at every depth. JSON has no NaN, infinity or complex number, so those become strings."""
    if isinstance(value, np.ndarray | np.generic):
        return _array_to_plain(np.asarray(value))
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN", "Infinity" or "-Infinity"
    if isinstance(value, complex):
        return str(value)
    return value


def _array_to_plain(array: Array) -> Any:
    if array.dtype.kind == "f":
        # The shortest digits that give the same value back: a float32 of 0.1 would otherwise be 0.10000000149...
        array = array.astype(str).astype(float)
    if array.dtype.kind in "biuf" and np.isfinite(array).all():
        return array.tolist()
    return to_plain(array.tolist())


class CsvWriter:
    """Writes records as CSV: a row for each record, with a column for each value in it, however deeply nested."""

    def __init__(self, file: IO[str]) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._columns: list[str] | None = None

    def head(self, columns: list[str]) -> None:
        """Write the header if there is none yet, and refuse columns that differ from it."""
        if self._columns is None:
            self._columns = columns
            self._writer.writerow(map(_safe_cell, columns))
        if columns != self._columns:
            raise ArgumentError("its outputs have other shapes than the first row's, which CSV cannot hold: use JSON")

    def write(self, *parts: Mapping[str, Any]) -> None:
        """Write one row, with the values of all the parts side by side."""
        columns = []
        cells = []
        for part in parts:
            for name, value in to_plain(part).items():
                for column, cell in _flattened(name, value):
                    columns.append(column)
                    cells.append(_safe_cell(cell) if isinstance(cell, str) else cell)
        self.head(columns)
        self._writer.writerow(cells)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each scalar in a nested value, with a column name such as "out[2].score". A list of one item adds no index."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(f"{name}.{key}", item)
    elif isinstance(value, list) and len(value) == 1:
        yield from _flattened(name, value[0])
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _flattened(f"{name}[{position}]", item)
    else:
        yield name, value


def _safe_cell(text: str) -> str:
    """Text as it is, but with control characters spelled out, and an apostrophe before whatever starts like a formula.

    A spreadsheet runs such a cell. In some countries it starts a cell at any semicolon, and it skips a byte order mark.
    """
    text = UNSAFE_IN_CELLS.sub(lambda found: printable(found[0]), text)
    return re.sub(r'(^|;)(?=[\s"\ufeff]*[=+\-@])', r"\1'", text)
