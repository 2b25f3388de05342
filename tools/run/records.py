"""Results as lines of JSON or rows of CSV, each written as soon as it comes."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from flatlite.predict.job import Result
from flatlite.tools.run.album import Album
from flatlite.tools.stopping import growing_output
from flatlite.tools.writing import CsvWriter, to_json

ARRAY_SUFFIXES = (".npz", ".npy")


@dataclass(frozen=True)
class Destination:
    """Where results go, and in what form."""

    path: str | None  # None for standard output
    as_json: bool  # whether records are lines of JSON, and not rows of CSV
    answers_only: bool  # whether to leave out the model's outputs
    album: Album  # for the pictures of --draw and --mask
    is_live: bool = False  # whether the results are a stream's, for which a signal is the usual end

    @contextmanager
    def opened(self) -> Iterator["Recorder"]:
        """A recorder that writes here. A file appears when the block ends: if early, with the finished records."""
        if not self.path:
            yield Recorder(sys.stdout, self)
            return
        with growing_output(self.path, self.is_live) as growing:
            yield Recorder(growing.file, self, growing.end_record)


class Recorder:
    """Writes a record for each result to an open file, and saves the result's pictures."""

    def __init__(self, file: IO[str], destination: Destination, end_record: Callable[[], None] | None = None) -> None:
        self.file = file
        self._destination = destination
        self._table = CsvWriter(file)
        self._end_record = end_record or file.flush
        self._has_results = False  # a file of nothing but errors is not worth keeping

    def write(self, fields: Mapping[str, Any], result: Result | None = None) -> None:
        """Write and flush one record. It starts with `fields`, which say what it is about: an input, or a step.

        In CSV, the outputs are columns beside those fields. An answer without them has a row for each of its entries.
        """
        answers_only = self._destination.answers_only
        answer = None
        outputs = None
        if result:
            answer = result.answer
            if not answers_only:
                outputs = result.values()
            self._destination.album.save(result)

        if self._destination.as_json:
            record = dict(fields)
            if outputs is not None:
                record["outputs"] = outputs
            if answer:
                record["answer"] = answer.fields()
            self.file.write(to_json(record) + "\n")
        elif answer and answers_only:
            self._table.head([*fields, *answer.columns()])  # even if the answer has no rows
            for row in answer.rows():
                self._table.write(fields, row)
        else:
            self._table.write(fields, outputs or {})

        self._has_results |= "error" not in fields
        if self._has_results:
            self._end_record()
        else:
            self.file.flush()
