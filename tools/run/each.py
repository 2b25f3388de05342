"""`flatlite run --each`: a separate run for each file or row, with the results written as they come.

An item that fails is reported, and the others go on.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from flatlite.base.errors import ArgumentError, FlatliteError, MissingSettingError
from flatlite.data.conversion import Numbers
from flatlite.data.ports import Port
from flatlite.data.records import Record
from flatlite.data.sources import Source, describe_inputs, errors_about, files_in, is_collection, without_clutter
from flatlite.predict.inputs import (
    Given,
    as_documents,
    assign_sources,
    read_arguments,
    require_all,
    split_name,
    split_names,
)
from flatlite.predict.job import Job, Result
from flatlite.predict.series import Series, read_series, values_per_run
from flatlite.tools.options import FOUND_A_PROBLEM
from flatlite.tools.run.records import Destination, Recorder
from flatlite.tools.terminal import Reporter, describe_error, report, with_progress

SAME_ROWS = "--each needs the same number of rows in each array"
RAY_SAMPLE_ITEMS = 1024  # rows that are read ahead, to see whether there is work for every CPU of a cluster


class Item(NamedTuple):
    """The data for one run, apart from the inputs that all runs share."""

    key: str | int  # a path, or the number of a row
    # A file, or rows by the index of their input. In another process, a `Port` would not be the same object.
    content: Source | dict[int, Given] | ArgumentError  # the last, for a row that could not be read


class Outcome(NamedTuple):
    """What became of an item: a result with its notes, or else the message of an error."""

    key: str | int
    result: Result | None
    notes: list[str]
    error: str | None = None
    refusal: MissingSettingError | None = None  # which holds for every item, and so ends the command


@dataclass(frozen=True)
class Worker:
    """A callable that runs one item. It pickles with all that it needs, so it can be sent to another process."""

    job: Job
    shared: Mapping[Port, Given]  # the inputs that are the same for all items
    file_port: Port | None  # the input that the files were named for, if any

    def __call__(self, item: Item) -> Outcome:
        """Run the model on one item, from fresh state. An item that fails gives an outcome with an error."""
        endpoint = self.job.endpoint
        notes: list[str] = []
        try:
            if isinstance(item.content, ArgumentError):
                raise item.content
            if isinstance(item.content, Source):
                given = assign_sources([(self.file_port, item.content)], endpoint.inputs, notes, known=self.shared)
                given = as_documents(given)
            else:
                rows = {port: item.content[port.index] for port in endpoint.inputs if port.index in item.content}
                given = {**self.shared, **rows}
            if endpoint.has_state():  # no result may depend on the order of the items
                endpoint.graph.reset()
                notes.append("the model has state, and each run starts afresh; --stream would carry it on")
            return Outcome(item.key, self.job(given, notes), notes)
        except MissingSettingError as refusal:
            return Outcome(item.key, result=None, notes=[], refusal=refusal)
        except (FlatliteError, OSError, MemoryError) as error:
            return Outcome(item.key, result=None, notes=[], error=describe_error(error))


class Plan(NamedTuple):
    """The runs that a command line asks for."""

    worker: Worker
    items: Iterator[Item]
    item_count: int | None  # None for rows that are yet to be read


def run_each(job: Job, arguments: Sequence[str], destination: Destination, ray: str | None, notes: list[str]) -> int:
    """Run every item, here or on the Ray cluster `ray`, and write a record for each. Returns the exit code."""
    worker, items, count = _plan(job, arguments, notes)
    with ExitStack() as stack:
        recorder = stack.enter_context(destination.opened())
        outcomes: Iterable[Outcome] = map(worker, items)
        if ray:
            from flatlite.tools.cluster import map_on_ray

            first_items = list(islice(items, RAY_SAMPLE_ITEMS))
            portable = map(_portable, chain(first_items, items))
            outcomes = stack.enter_context(closing(map_on_ray(worker, portable, count or len(first_items), ray)))
        # Results that go to a terminal show the progress themselves.
        if sys.stderr.isatty() and not recorder.file.isatty():
            outcomes = stack.enter_context(with_progress(outcomes, count))

        count, failures = _write_outcomes(outcomes, recorder, destination.as_json, notes)
        if failures == count:  # within the block, so that no file is left
            raise ArgumentError(f"none of the {count} inputs could be run")
    if failures:
        report(f"error: {failures} of {count} inputs failed")
        return FOUND_A_PROBLEM
    return 0


def _write_outcomes(
    outcomes: Iterable[Outcome], recorder: Recorder, as_json: bool, notes: list[str]
) -> tuple[int, int]:
    """Write each result, and report each error, which in JSON also gets a record. Counts all items, and failed ones."""
    count = 0
    failures = 0
    report_new = Reporter()
    for key, result, item_notes, error, refusal in outcomes:
        if refusal:
            raise refusal
        count += 1
        try:
            if result:
                recorder.write({"input": key}, result)
        except ArgumentError as write_error:  # such as a shape that the CSV has no columns for
            error = str(write_error)
        if not error:
            report_new([*notes, *item_notes])
            continue

        failures += 1
        if as_json:
            recorder.write({"input": key, "error": error})
        subject = key if isinstance(key, str) else f"row {key}"
        problem = error.removeprefix(f"{subject}: ")
        report(f"error: {subject}: {problem}")
    return count, failures


def _portable(item: Item) -> Item:
    """The item with its file's content in memory, as another machine may not see the file."""
    if not isinstance(item.content, Source):
        return item
    try:
        return Item(item.key, item.content.loaded())
    except OSError:  # the worker will report it
        return item


def _plan(job: Job, arguments: Sequence[str], notes: list[str]) -> Plan:
    """A run for each file, if the INPUTs name many files for one input, or else for each row of their arrays."""
    ports = job.endpoint.inputs
    port_of: dict[str, Port | None] = {}
    text_of: dict[str, str] = {}
    for argument in arguments:
        port_of[argument], text_of[argument] = split_name(argument, ports)

    unnamed = [argument for argument in arguments if port_of[argument] is None]
    if len(arguments) > len(ports) and unnamed:  # the shell has expanded a glob
        file_arguments = unnamed
    else:
        file_arguments = [argument for argument in arguments if is_collection(text_of[argument])]
    if not file_arguments:
        return _plan_rows(job, *_open_arguments(arguments, ports, notes))

    file_ports = {port_of[argument] for argument in file_arguments}
    shared_arguments = [argument for argument in arguments if argument not in file_arguments]
    if len(file_ports) > 1 or any(port_of[argument] is None for argument in shared_arguments):
        raise ArgumentError("--each takes files for one input; give each other input once, as NAME=INPUT")
    paths = []
    for argument in without_clutter(file_arguments):
        paths += files_in(text_of[argument])
    worker = Worker(job, read_arguments(shared_arguments, ports, notes), file_ports.pop())
    items = (Item(path, Source(path)) for path in paths)
    return Plan(worker, items, len(paths))


def _open_arguments(
    arguments: Sequence[str], ports: Sequence[Port], notes: list[str]
) -> tuple[dict[Port, Given], list[Series]]:
    """Assign the INPUTs to inputs, named ones first. Returns those that were read whole, and the long ones."""
    given: dict[Port, Given] = {}
    all_series: list[Series] = []
    open_ports = list(ports)
    for named_port, text in sorted(split_names(arguments, ports), key=lambda pair: pair[0] is None):
        if named_port and named_port not in open_ports:
            raise ArgumentError(f"input {named_port} was given twice")
        if not open_ports:
            raise ArgumentError(f"too many inputs were given: {describe_inputs(ports)}")
        found = read_series(text, [named_port] if named_port else open_ports, notes)
        if isinstance(found, Series):
            all_series.append(found)
        else:
            given.update(found)
        filled = found.ports if isinstance(found, Series) else found
        open_ports = [port for port in open_ports if port not in filled]
    if not any(port.is_tokenized for port in ports):  # or else a text may fill the others
        require_all(given, open_ports)
    return given, all_series


def _plan_rows(job: Job, given: dict[Port, Given], all_series: list[Series]) -> Plan:
    """A run for each row of the arrays. A picture, a clip or an array of just one sample is shared by all runs."""
    shared: dict[Port, Given] = {}
    row_counts: dict[str, int] = {}
    is_counted = not all_series
    for port, (origin, value) in given.items():
        if isinstance(value, Numbers) and value.array.ndim and value.array.size != values_per_run(value, port):
            row_counts[port.name] = len(value.array)
            all_series.append(Series(origin, [port], _records_of(value, port)))
        else:
            shared[port] = Given(origin, value)
    worker = Worker(job, shared, file_port=None)

    if not all_series:  # as when a glob matches one picture, whose path is then the key
        origins = [origin for origin, _ in given.values()]
        only_item = Item(origins[0] if origins else 0, {})
        return Plan(worker, iter([only_item]), 1)

    counts = set(row_counts.values())
    if 0 in counts or len(counts) > 1:
        raise ArgumentError(f"{SAME_ROWS}, and at least one, but has {row_counts}")
    return Plan(worker, _row_items(all_series), counts.pop() if is_counted else None)


def _records_of(batch: Numbers, port: Port) -> Iterator[Record]:
    for row in batch.array:
        yield {port: batch._replace(array=np.array(row, batch.array.dtype))}


def _row_items(all_series: Sequence[Series]) -> Iterator[Item]:
    """An item for each row, with that row of every series."""

    def named_records(series: Series) -> Iterator[Record]:
        with errors_about(series.origin):
            yield from series.records

    for number, records in enumerate(zip_longest(*map(named_records, all_series))):
        content: dict[int, Given] = {}
        error = None
        for series, record in zip(all_series, records, strict=True):
            if record is None:
                raise ArgumentError(f"{SAME_ROWS}, but {series.origin} ends after {number}")
            if isinstance(record, ArgumentError):
                error = ArgumentError(f"{series.origin}: {record}")
            else:
                content |= {port.index: Given(series.origin, numbers) for port, numbers in record.items()}
        yield Item(number, error or content)
