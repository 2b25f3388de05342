"""Long INPUTs, cut into steps: what a model takes in one run of a stream. A pipe is read as its data arrives."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, tee, zip_longest
from math import prod
from operator import itemgetter
from typing import IO, TYPE_CHECKING, NamedTuple, cast

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions, Numbers
from flatlite.data.pipes import arriving_arrays, relayed
from flatlite.data.ports import Port
from flatlite.data.sources import (
    MAGIC_LENGTH,
    STANDARD_INPUT,
    Source,
    errors_about,
    files_in,
    format_of,
    is_collection,
)
from flatlite.predict.inputs import Given, Media, assign_sources, read_arguments, split_names

if TYPE_CHECKING:
    from flatlite.data.frames import Moment


class Portion(NamedTuple):
    """What one input gets in one step."""

    given: Given
    seconds: tuple[float, float] | None = None  # for a window of sound or a frame of a video, its start and end
    moment: "Moment | None" = None  # for a frame of a pipe, or of a file that has several


class Steps:
    """The inputs of a stream. After `read`, iterating gives the portions of each step.

    An input that was given a folder, a pipe, a clip, several frames or more values than it holds is `changing`: it has
    a lazy series of portions. Any other is `fixed`, keeps its value for all steps, and is left out of them.
    """

    def __init__(self, ports: Sequence[Port], settings: ConversionOptions, notes: list[str], may_overlap: bool) -> None:
        self._ports = ports
        self._settings = settings
        self._notes = notes
        self._may_overlap = may_overlap  # a clip's last window, with the one before
        self.fixed: dict[Port, Given] = {}
        self.changing: dict[Port, Iterator[Portion]] = {}
        self._piped_pictures: set[Port] = set()  # only its end tells whether such a pipe has just one

    def is_given(self, port: Port) -> bool:
        return port in self.fixed or port in self.changing

    def read(self, arguments: Sequence[str]) -> None:
        """Open the command's INPUTs, and assign them to inputs: named ones first, then the rest in order."""
        named_first = sorted(split_names(arguments, self._ports), key=lambda pair: pair[0] is None)
        for named_port, text in named_first:
            open_ports = [port for port in self._ports if not self.is_given(port)]
            if named_port and named_port not in open_ports:
                raise ArgumentError(f"input {named_port} was given twice")
            if not open_ports:
                raise ArgumentError("too many inputs were given; for a series of files, give their folder")

            ports = [named_port] if named_port else open_ports
            if is_collection(text):
                self.changing[ports[0]] = self._file_portions(text, ports[0])
            elif text == "-":
                self._add_pipe(STANDARD_INPUT, cast(io.BufferedReader, sys.stdin.buffer), ports)
            elif os.path.exists(text) and not os.path.isfile(text):  # a named pipe, or a device
                self._add_pipe(text, open(text, "rb"), ports)  # noqa: SIM115, as it is read to the program's end
            else:
                self._add(read_arguments([text], ports, self._notes))

    def __iter__(self) -> Iterator[dict[Port, Portion]]:
        """The next portion of each changing input, until all end together. With none, there is one empty step."""
        if not self.changing:
            yield {}
        stills: dict[Port, Portion] = {}  # the only picture of a pipe goes with every step, as a file's does
        for number, portions in enumerate(zip_longest(*self.changing.values())):
            step = dict(zip(self.changing, portions, strict=True))
            for port, portion in step.items():
                if port in self._piped_pictures and number == 0:
                    stills[port] = Portion(portion.given)
                elif portion:
                    stills.pop(port, None)
                elif port in stills:
                    step[port] = stills[port]
                else:
                    raise ArgumentError(f"input {port} ends after {number} steps, but another goes on")
            yield step

    def _add(self, given: dict[Port, Given]) -> None:
        """Add inputs whose data is all at hand, each as changing or as fixed."""
        for port, (origin, value) in given.items():
            if isinstance(value, Media) and value.kind == "sound":
                self.changing[port] = self._sound_portions(origin, value.source.opened(), port)
            elif isinstance(value, Media):
                frames = _file_frames(value.source)
                first = next(frames)
                if first.moment is None:
                    self.fixed[port] = first.given
                else:
                    self.changing[port] = chain([first], frames)
            elif isinstance(value, Numbers) and value.array.size > prod(port.shape):
                self.changing[port] = self._row_portions(origin, [value], port)
            else:
                self.fixed[port] = Given(origin, value)

    def _add_pipe(self, name: str, pipe: io.BufferedReader, ports: Sequence[Port]) -> None:
        """Add the inputs that a pipe fills. It is read as it arrives if its format allows, and else to its end."""
        start = pipe.peek(MAGIC_LENGTH)
        if not start:
            raise ArgumentError(f"{name} is empty")
        kind = format_of(name, start) or "bin"
        if kind == "sound" and start.startswith(b"RIFF"):  # WAV; the decoders of other formats seek
            self.changing[ports[0]] = self._sound_portions(name, relayed(pipe), ports[0])
        elif kind in ("picture", "video"):
            self.changing[ports[0]] = _frame_portions(name, pipe, kind)
            self._piped_pictures.add(ports[0])
        elif kind in ("csv", "json", "jsonl", "bin"):
            self._add_records(name, arriving_arrays(kind, pipe, ports, self._notes))
        else:
            self._add(assign_sources([(None, Source(name, pipe.read()))], ports, self._notes))

    def _add_records(self, name: str, records: Iterator[dict[Port, Numbers]]) -> None:
        """Add the inputs that a pipe's first record has arrays for. Each reads its own array from every record."""
        with errors_about(name):
            first = next(records, None)
            if first is None:
                raise ArgumentError("it has no values")
        copies = tee(chain([first], records), len(first))
        for port, copy in zip(first, copies, strict=True):
            self.changing[port] = self._row_portions(name, map(itemgetter(port), copy), port)

    def _file_portions(self, pattern: str, port: Port) -> Iterator[Portion]:
        """A portion for each file of a folder or a glob, or for each of its frames."""
        for path in sorted(files_in(pattern), key=_natural_order):
            given = assign_sources([(port, Source(path))], [port], self._notes)
            value = given[port].value
            if isinstance(value, Media) and value.kind == "picture":
                # The other files may have no times, and all rows of a table have the same columns.
                yield from (portion._replace(seconds=None) for portion in _file_frames(value.source))
            else:
                yield Portion(given[port])

    def _sound_portions(self, origin: str, file: IO[bytes], port: Port) -> Iterator[Portion]:
        """A portion for each window of a clip."""
        from flatlite.data.sound import clip_windows

        with errors_about(origin), file:
            readable = file if file.seekable() else os.dup(file.fileno())  # the decoder reads a pipe by descriptor
            for window in clip_windows(readable, port, self._settings, self._notes, may_overlap=self._may_overlap):
                yield Portion(Given(origin, Numbers(window.values)), (window.start, window.end))

    def _row_portions(self, origin: str, blocks: Iterable[Numbers], port: Port) -> Iterator[Portion]:
        """The rows of successive arrays, in portions of as many as the input holds.

        Rows are gathered only if a whole number of them fills the input. Otherwise each is a portion by itself.
        """
        input_size = prod(port.shape)
        pending: list[Array] = []
        with errors_about(origin):
            for array, is_text in blocks:
                for row in _rows_of(array, input_size):
                    if pending and row.shape != pending[0].shape:
                        raise ArgumentError(f"a row of {list(row.shape)} follows one of {list(pending[0].shape)}")
                    pending.append(row)
                    divides_input = row.size > 0 and input_size % row.size == 0
                    if divides_input and len(pending) * row.size < input_size:
                        continue
                    values = row
                    if len(pending) > 1:
                        self._notes.append(f"{port.name}: each step takes {len(pending)} rows")
                        values = np.stack(pending)
                    yield Portion(Given(origin, Numbers(values, is_text)))
                    pending = []
        if pending:
            self._notes.append(f"{port.name}: left out the last {len(pending)} of its rows, which do not fill a step")


def _frame_portions(origin: str, file: IO[bytes], kind: str) -> Iterator[Portion]:
    """A portion for each frame of a picture or a video."""
    from flatlite.data.frames import Moment, read_frames

    with errors_about(origin):
        for number, (picture, seconds) in enumerate(read_frames(file, origin, kind)):
            yield Portion(Given(origin, picture), seconds, Moment(number, seconds))


def _file_frames(source: Source) -> Iterator[Portion]:
    """A portion for each frame of a file. If there is only one, it is a plain picture, with no moment."""
    kind, source = source.identified()
    with source.opened() as file:
        portions = _frame_portions(source.name, file, kind)
        first = next(portions)
        try:
            second = next(portions, None)
        except ArgumentError:
            yield first
            raise
        if second is None:
            yield Portion(first.given)
        else:
            yield from chain([first, second], portions)


def _rows_of(array: Array, input_size: int) -> Iterator[Array]:
    """Copies of an array's rows, along its first axis that is over 1. An array that fits the input is a single row."""
    if array.size <= input_size:
        yield np.array(array)
        return
    while len(array) == 1:
        array = array[0]
    for row in array:
        yield np.array(row)


def _natural_order(path: str) -> str:
    """A sort key that pads numbers with zeros, so that frame9 comes before frame10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)
