"""Long INPUTs, cut into steps: what a model takes in one run of a stream. A pipe is read as its data arrives."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, tee, zip_longest
from operator import itemgetter
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions, Numbers
from flatlite.data.pipes import relayed
from flatlite.data.ports import Port
from flatlite.data.records import checked, open_records
from flatlite.data.sources import (
    MAGIC_LENGTH,
    Opener,
    Source,
    errors_about,
    files_in,
    format_of,
    is_collection,
)
from flatlite.predict.inputs import Given, Media, assign_sources, split_names
from flatlite.predict.series import Series, open_pipe, read_piped_series, read_series, values_per_run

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
            elif opened := open_pipe(text):
                self._add_pipe(*opened, ports)
            else:
                self._add(read_series(text, ports, self._notes))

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

    def _add(self, given: Series | dict[Port, Given]) -> None:
        """Add the inputs that one INPUT fills, each as changing or as fixed."""
        if isinstance(given, Series):
            self._add_series(given)
            return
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
            elif isinstance(value, Numbers) and value.array.size > values_per_run(value, port):
                self.changing[port] = self._row_portions(origin, _rows_of(value), port)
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
            self._add_live_records(kind, Opener(name, lambda: pipe, is_live=True), ports)
        else:
            self._add(read_piped_series(name, pipe, ports, self._notes))

    def _add_live_records(self, kind: str, pipe: Opener, ports: Sequence[Port]) -> None:
        """Add the inputs that a pipe's records fill. None waits for the next, and each may hold several steps."""
        with errors_about(pipe.name):
            records = open_records(kind, pipe, ports, self._notes)
        self._add_series(Series(pipe.name, records.ports, records.series), may_be_blocks=kind != "csv")

    def _add_series(self, series: Series, may_be_blocks: bool = False) -> None:
        """Add the inputs that a series fills. Each takes its own array from every record."""
        copies = tee(checked(series.records), len(series.ports))
        for port, copy in zip(series.ports, copies, strict=True):
            rows: Iterator[Numbers] = map(itemgetter(port), copy)
            if may_be_blocks:
                rows = _split_blocks(rows, port)
            self.changing[port] = self._row_portions(series.origin, rows, port)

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

    def _row_portions(self, origin: str, rows: Iterable[Numbers], port: Port) -> Iterator[Portion]:
        """Rows, in portions of as many as the input holds.

        Rows are gathered only if a whole number of them fills the input. Otherwise each is a portion by itself.
        """
        pending: list[Array] = []
        with errors_about(origin):
            for numbers in rows:
                row = numbers.array
                if pending and row.shape != pending[0].shape:
                    raise ArgumentError(f"a row of {list(row.shape)} follows one of {list(pending[0].shape)}")
                pending.append(row)
                input_size = values_per_run(numbers, port)
                divides_input = row.size > 0 and input_size % row.size == 0
                if divides_input and len(pending) * row.size < input_size:
                    continue
                if len(pending) > 1:
                    self._notes.append(f"{port.name}: each step takes {len(pending)} rows")
                    numbers = numbers._replace(array=np.stack(pending))
                yield Portion(Given(origin, numbers))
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


def _split_blocks(records: Iterable[Numbers], port: Port) -> Iterator[Numbers]:
    """The same records, with the rows of any that holds several steps in its place."""
    for numbers in records:
        input_size = values_per_run(numbers, port)
        is_block = 0 < input_size < numbers.array.size
        if is_block and (numbers.array.ndim > 1 or numbers.array.size % input_size == 0):
            yield from _rows_of(numbers)
        else:
            yield numbers


def _rows_of(numbers: Numbers) -> Iterator[Numbers]:
    """Copies of an array's rows, along its first axis that is over 1."""
    array = numbers.array
    while array.ndim > 1 and len(array) == 1:
        array = array[0]
    for row in array:
        yield numbers._replace(array=np.array(row, array.dtype))


def _natural_order(path: str) -> str:
    """A sort key that pads numbers with zeros, so that frame9 comes before frame10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)
