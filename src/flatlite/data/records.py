"""Reading a file or a pipe a record at a time, in constant memory.

A record is a row of a table or of an array, a line of JSON Lines or of text, or one tensor's worth of bytes. It has
an array for each input that it fills. A record that cannot be read is given as its error, so that a caller may go on.
"""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_lines, decode_text
from flatlite.data.conversion import Numbers
from flatlite.data.json_text import json_array, json_texts, parse_json
from flatlite.data.numerals import is_only_numbers, number
from flatlite.data.numpy_files import npy_rows, reading_numpy
from flatlite.data.ports import Port
from flatlite.data.sources import Opener, errors_about, find_port, from_bytes, match_keys
from flatlite.data.tables.columns import InputColumns, expected_numbers, expected_text
from flatlite.data.tables.dialect import SEPARATORS
from flatlite.data.tables.table import Table

RECORD_FORMATS = ("csv", "json", "jsonl", "npy", "bin")
PEEKED_BYTES = 4096

PortNumbers = dict[Port, Numbers]
Record = PortNumbers | ArgumentError


class Records(NamedTuple):
    """The records of one INPUT, which are read as they are taken."""

    ports: list[Port]  # the inputs that each fills
    series: Iterator[Record]
    is_lone_record_whole: bool = False  # as for one line of numbers, which is then a flat list and not a row


def open_records(kind: str, file: Opener, ports: Sequence[Port], notes: list[str]) -> Records:
    """The records of an INPUT in one of the RECORD_FORMATS. They go to the inputs that they name, or to the first."""
    if kind == "bin":
        return Records([ports[0]], _binary_records(file, ports[0]), is_lone_record_whole=True)
    if kind == "npy":
        return Records([ports[0]], _npy_records(file, ports[0]))
    suffix = os.path.splitext(file.name)[1].lower()
    takes_text = ports[0].dtype == object or ports[0].is_tokenized
    if kind in ("json", "jsonl") and not (takes_text and suffix == ".txt"):
        return _json_records(file, ports, is_json_lines=kind == "jsonl")
    if not takes_text:
        return _table_records(file, ports, notes)

    start = _first_lines(file)
    if ports[0].dtype != object and _are_token_ids(start):
        return _table_records(file, ports, notes)
    if suffix in (".csv", ".tsv") or (start and _names_several_inputs(start[0], ports)):
        return _table_records(file, ports, notes, text_port=ports[0])
    return Records([ports[0]], _text_records(file, ports[0]))


def checked(series: Iterable[Record]) -> Iterator[PortNumbers]:
    """The records up to the first that could not be read, whose error is raised."""
    for record in series:
        if isinstance(record, ArgumentError):
            raise record
        yield record


def joined(records: Records) -> PortNumbers:
    """All the records as one array for each input, whose first axis counts them."""
    rows = list(checked(records.series))
    if not rows:
        raise ArgumentError("it has no values")
    if len(rows) == 1 and records.is_lone_record_whole:
        return rows[0]
    arrays = {}
    for port in records.ports:
        parts = [row[port].array for row in rows]
        for count, part in enumerate(parts, 1):
            if part.shape != parts[0].shape:
                raise ArgumentError(f"its lists have different lengths, from record {count}, so they are not an array")
        arrays[port] = rows[0][port]._replace(array=np.stack(parts))
    return arrays


def _table_records(file: Opener, ports: Sequence[Port], notes: list[str], text_port: Port | None = None) -> Records:
    """A record for each row of a table. `text_port` is the first input, if that takes text."""
    expected = expected_text(ports) if text_port else expected_numbers(ports)
    table = Table(file, expected)
    if not table.head:
        raise ArgumentError("it has no rows under its header")
    columns = InputColumns(table, ports, notes, text_port=text_port)
    is_of_vectors = not columns.are_named and not text_port
    return Records(list(columns.of_port), _attempts(columns, table.rows()), is_lone_record_whole=is_of_vectors)


def _attempts(read: Callable[[Any], PortNumbers], parts: Iterable[Any]) -> Iterator[Record]:
    """What `read` makes of each part of a file, or else the error that it raises."""
    for part in parts:
        try:
            yield read(part)
        except ArgumentError as error:
            yield error.with_traceback(None)


def _first_lines(file: Opener) -> list[str]:
    """Some lines from the start of a text, without any empty ones. A pipe keeps them."""
    if file.is_live:
        start = cast(io.BufferedReader, file.open()).peek(PEEKED_BYTES)
    else:
        with file.open() as stream:
            start = stream.read(PEEKED_BYTES)
    return [line for line in decode_text(start, lenient=True).split("\n") if line.strip()]


def _are_token_ids(lines: Sequence[str]) -> bool:
    """Whether the first lines of a file are a table of numbers, and not text with a number here and there."""
    are_numbers = [is_only_numbers(line) for line in lines if not line.startswith("#")]
    if not (are_numbers and are_numbers[-1]):
        return False
    has_several_columns = number(lines[-1]) is None
    return all(are_numbers) or (has_several_columns and 2 * sum(are_numbers) >= len(are_numbers))


def _names_several_inputs(line: str, ports: Sequence[Port]) -> bool:
    """Whether a line is a header, which makes its file a table although the file's name does not say so."""
    named = {find_port(cell.strip('" '), ports) for cell in re.split(f"[{SEPARATORS}]", line)}
    return len(named - {None}) > 1


def _text_records(file: Opener, port: Port) -> Iterator[Record]:
    for line in decode_lines(file.open()):
        yield {port: Numbers(np.array(line.removesuffix("\n").encode(), object))}


def _json_records(file: Opener, ports: Sequence[Port], is_json_lines: bool) -> Records:
    """A record for each JSON value. The first settles which key fills which input, and every other must have those."""
    texts = json_texts(decode_lines(file.open()))
    first_line, first_text = next(texts, (1, ""))
    first = parse_json(first_text, first_line)
    sample = first[0] if _is_list_of_objects(first) else first
    keys = match_keys(list(sample), ports) if isinstance(sample, dict) else {ports[0]: ""}

    def read_line(numbered_text: tuple[int, str]) -> PortNumbers:
        line, text = numbered_text
        value = parse_json(text, line)
        with errors_about(f"line {line}"):
            return _json_record(value, keys)

    is_document = "\n" in first_text or not is_json_lines
    later = _attempts(read_line, texts)
    if is_document:  # its errors lie on no one line
        return Records(list(keys), chain([_json_record(first, keys)], later), is_lone_record_whole=True)
    return Records(list(keys), chain(_attempts(read_line, [(first_line, first_text)]), later))


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _json_record(value: Any, keys: dict[Port, str]) -> PortNumbers:
    """The arrays in a JSON value: a bare one, an object of them, or a list of such objects, as pandas writes."""
    if len(keys) == 1 and "" in keys.values() and isinstance(value, dict):  # the first record was bare
        keys = match_keys(list(value), list(keys))
    elif len(keys) == 1 and not isinstance(value, dict) and not _is_list_of_objects(value):
        keys = dict.fromkeys(keys, "")
    record = {}
    for port, key in keys.items():
        field = [_field(item, key) for item in value] if _is_list_of_objects(value) else _field(value, key)
        is_for_tokenizer = port.is_tokenized and all(isinstance(item, str) for item in np.array(field, object).flat)
        record[port] = Numbers(json_array(field, as_strings=port.dtype == object or is_for_tokenizer), is_text=True)
    return record


def _field(value: Any, key: str) -> Any:
    """What a JSON object has under a key. A bare array stands under "". Case and outer blanks are forgiven."""
    fields = value if isinstance(value, dict) else {"": value}
    if key in fields:
        return fields[key]
    alike = [name for name in fields if name.strip().casefold() == key.strip().casefold()]
    if len(alike) != 1:
        raise ArgumentError(f"a record has no {key!r}")
    return fields[alike[0]]


def _binary_records(file: Opener, port: Port) -> Iterator[Record]:
    with file.open() as stream:
        while data := stream.read(prod(port.shape) * port.dtype.itemsize):
            yield {port: from_bytes(data, port)}


def _npy_records(file: Opener, port: Port) -> Iterator[Record]:
    with reading_numpy(), file.open() as stream:
        for row in npy_rows(stream):
            yield {port: Numbers(row)}
