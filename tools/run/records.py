"""Results as lines of JSON or rows of CSV, each written as soon as it comes."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any

from flatlite.tools.io.writing import CsvWriter, to_json, whole_file
from flatlite.tools.predict.answers.album import Album
from flatlite.tools.predict.job import Result


@dataclass(frozen=True)
class Destination:
    path: str | None  # None for standard output
    as_json: bool
    answers_only: bool
    album: Album

    @contextmanager
    def opened(self) -> Iterator["Recorder"]:
        with whole_file(self.path) if self.path else nullcontext(sys.stdout) as file:
            yield Recorder(file, self)


class Recorder:
    def __init__(self, file: IO[str], destination: Destination) -> None:
        self.file, self._to, self._table = file, destination, CsvWriter(file)

    def write(self, place: Mapping[str, Any], result: Result | None = None) -> None:
        """In CSV, the outputs are columns beside the fields of `place`."""
        answer = result and result.answer
        outputs = result.values() if result and not self._to.answers_only else None
        if result:
            self._to.album.save(result.picture, result.files)
        if self._to.as_json:
            parts = {"outputs": outputs, "answer": answer and answer.fields()}
            print(to_json({**place} | {key: part for key, part in parts.items() if part is not None}), file=self.file)
        elif answer and self._to.answers_only:
            self._table.head([*place, *answer.columns()])
            for row in answer.rows():
                self._table.write(place, row)
        else:
            self._table.write(place, outputs or {})
        self.file.flush()
