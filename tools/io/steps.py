"""Long INPUTs, cut into what a model takes in one run. A pipe is read as its data arrives."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, tee, zip_longest
from math import prod
from operator import itemgetter
from typing import IO, NamedTuple, cast

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.tools.io.conversion import Numbers, Settings
from flatlite.tools.io.inputs import Given, Media, gather, read_arguments, split_name
from flatlite.tools.io.pipes import arrivals, relayed
from flatlite.tools.io.sources import Source, about, files_in, format_of, is_collection
from flatlite.tools.loading import Port


class Portion(NamedTuple):
    """What one input gets in one step."""

    given: Given
    seconds: tuple[float, float] | None = None


class Steps:
    """Each input's parts. One that was given a single part keeps it for all steps."""

    def __init__(self, ports: Sequence[Port], settings: Settings, notes: list[str], may_overlap: bool) -> None:
        self._ports, self._settings, self._notes, self._may_overlap = ports, settings, notes, may_overlap
        self.fixed: dict[Port, Given] = {}
        self.changing: dict[Port, Iterator[Portion]] = {}

    def read(self, arguments: Sequence[str]) -> None:
        named = [split_name(argument, self._ports) for argument in arguments]
        if [text for _, text in named].count("-") > 1:
            raise ArgumentError("standard input can be read only once")
        for port, text in sorted(named, key=lambda pair: pair[0] is None):
            free = [other for other in self._ports if other not in self.fixed and other not in self.changing]
            if port and port not in free:
                raise ArgumentError(f"input {port} was given twice")
            if not free:
                raise ArgumentError("too many inputs were given; for a series of files, give their folder")
            ports = [port] if port else free
            if is_collection(text):
                self.changing[ports[0]] = self._files(text, ports[0])
            elif text == "-":
                self._pipe("standard input", cast(io.BufferedReader, sys.stdin.buffer), ports)
            elif os.path.exists(text) and not os.path.isfile(text):
                self._pipe(text, open(text, "rb"), ports)  # noqa: SIM115, as it is read to the program's end
            else:
                self.add(read_arguments([text], ports, self._notes))

    def add(self, given: dict[Port, Given]) -> None:
        for port, (origin, value) in given.items():
            if isinstance(value, Media) and value.kind == "sound":
                self.changing[port] = self._sound(origin, value.source.opened(), port)
            elif isinstance(value, Numbers) and value.array.size > prod(port.shape):
                self.changing[port] = self._filled(origin, [value], port)
            else:
                self.fixed[port] = Given(origin, value)

    def __iter__(self) -> Iterator[dict[Port, Portion]]:
        if not self.changing:
            yield {}
        for number, parts in enumerate(zip_longest(*self.changing.values())):
            step = dict(zip(self.changing, parts, strict=True))
            if ended := next((port for port, part in step.items() if part is None), None):
                raise ArgumentError(f"input {ended} ends after {number} steps, but another goes on")
            yield step

    def _files(self, pattern: str, port: Port) -> Iterator[Portion]:
        for path in sorted(files_in(pattern), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path)):
            yield Portion(gather([(port, Source(path))], [port], self._notes)[port])

    def _pipe(self, name: str, pipe: io.BufferedReader, ports: Sequence[Port]) -> None:
        if not (start := pipe.peek(512)):
            raise ArgumentError(f"{name} is empty")
        kind = format_of(name, start) or "bin"
        if kind == "sound" and start.startswith(b"RIFF"):  # the decoders of other formats seek
            self.changing[ports[0]] = self._sound(name, relayed(pipe), ports[0])
        elif kind in ("csv", "json", "jsonl", "bin"):
            with about(name):
                blocks = arrivals(kind, pipe, ports, self._notes)
                if (first := next(blocks, None)) is None:
                    raise ArgumentError("it has no values")
            for port, copy in zip(first, tee(chain([first], blocks), len(first)), strict=True):
                self.changing[port] = self._filled(name, map(itemgetter(port), copy), port)
        else:
            self.add(gather([(None, Source(name, pipe.read()))], ports, self._notes))

    def _sound(self, origin: str, file: IO[bytes], port: Port) -> Iterator[Portion]:
        from flatlite.tools.io.sound import excerpts

        with about(origin), file:
            readable = file if file.seekable() else os.dup(file.fileno())
            for window in excerpts(readable, port, self._settings, self._notes, may_overlap=self._may_overlap):
                yield Portion(Given(origin, Numbers(window.samples)), (window.start, window.end))

    def _filled(self, origin: str, blocks: Iterable[Numbers], port: Port) -> Iterator[Portion]:
        """As many rows at a time as the input holds."""
        size, rows = prod(port.shape), list[np.ndarray]()
        with about(origin):
            for array, is_text in blocks:
                while array.size > size and len(array) == 1:
                    array = array[0]
                for row in map(np.array, array if array.size > size else [array]):
                    if rows and row.shape != rows[0].shape:
                        raise ArgumentError(f"a row of {list(row.shape)} follows one of {list(rows[0].shape)}")
                    rows.append(row)
                    if len(rows) * row.size < size and row.size and size % row.size == 0:
                        continue
                    if len(rows) > 1:
                        self._notes.append(f"{port.name}: each step takes {len(rows)} rows")
                    yield Portion(Given(origin, Numbers(np.stack(rows) if len(rows) > 1 else row, is_text)))
                    rows = []
        if rows:
            self._notes.append(f"{port.name}: left out the last {len(rows)} of its rows, which do not fill a step")
