"""Opening an INPUT that may hold the data of many runs, without reading more of it than is needed to tell."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from math import prod
from typing import NamedTuple, cast

from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import Numbers
from flatlite.data.ports import Port
from flatlite.data.records import RECORD_FORMATS, Record, joined, open_records
from flatlite.data.sources import MAGIC_LENGTH, STANDARD_INPUT, Opener, Source, errors_about, format_of
from flatlite.predict.inputs import Given, assign_sources, read_arguments

# A file of up to so many values is read whole, so that a mismatch with another input shows before the first run.
SHORT_FILE_VALUES = 1024


class Series(NamedTuple):
    """A long INPUT, whose records are read as they are taken."""

    origin: str
    ports: list[Port]
    records: Iterator[Record]


def open_pipe(text: str) -> tuple[str, io.BufferedReader] | None:
    """The name and the stream of an INPUT that is standard input, a named pipe or a device. None for any other."""
    if text == "-":
        return STANDARD_INPUT, cast(io.BufferedReader, sys.stdin.buffer)
    if os.path.exists(text) and not os.path.isfile(text) and not os.path.isdir(text):
        return text, open(text, "rb")  # it is read to the program's end
    return None


def read_series(text: str, ports: Sequence[Port], notes: list[str]) -> Series | dict[Port, Given]:
    """What an INPUT gives some of `ports`: a series if it has many records, or else all of its data."""
    if opened := open_pipe(text):
        return read_piped_series(*opened, ports, notes)
    if os.path.isfile(text):
        with errors_about(text):
            kind, source = Source(text).identified()
            if _has_records(kind, ports[0]):
                return _look_ahead(kind, source.opener(), ports, notes)
    return read_arguments([text], ports, notes)


def read_piped_series(
    name: str, pipe: io.BufferedReader, ports: Sequence[Port], notes: list[str]
) -> Series | dict[Port, Given]:
    """`read_series`, for a pipe that is open already."""
    kind = format_of(name, pipe.peek(MAGIC_LENGTH)) or "bin"
    if not _has_records(kind, ports[0]):
        return assign_sources([(None, Source(name, pipe.read()))], ports, notes)
    with errors_about(name):
        return _look_ahead(kind, Opener(name, lambda: pipe, is_live=True), ports, notes)


def values_per_run(numbers: Numbers, port: Port) -> int:
    """How many of these values one run takes. A single text fills a tokeniser's whole input."""
    is_for_tokenizer = port.is_tokenized and numbers.array.dtype.kind in "SUO"
    return 1 if is_for_tokenizer else prod(port.shape)


def _has_records(kind: str, port: Port) -> bool:
    """Whether a format can be read a record at a time. Bare bytes cannot, for an input of no fixed size."""
    if kind == "bin":
        return port.dtype != object and -1 not in port.pattern[1:] and port.pattern != (-1,)
    return kind in RECORD_FORMATS


def _look_ahead(kind: str, file: Opener, ports: Sequence[Port], notes: list[str]) -> Series | dict[Port, Given]:
    """Read records until they are surely more than one run takes. If they end before that, they are one array."""
    records = open_records(kind, file, ports, notes)
    port = records.ports[0]
    min_values = 0 if file.is_live else SHORT_FILE_VALUES
    taken: list[Record] = []
    value_count = 0
    for record in records.series:
        taken.append(record)
        if isinstance(record, ArgumentError):  # the records around it can still be run
            break
        value_count += record[port].array.size
        if len(taken) > 1 and value_count > max(min_values, values_per_run(record[port], port)):
            break
    else:
        arrays = joined(records._replace(series=iter(taken)))
        return {filled: Given(file.name, numbers) for filled, numbers in arrays.items()}
    return Series(file.name, records.ports, chain(taken, records.series))
