"""`flatlite run --each`: a separate run for each file or row, with the results written as they come.

An item that fails is reported, and the others go on.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.base.errors import ArgumentError, FlatliteError
from flatlite.data.conversion import Numbers
from flatlite.data.ports import Port
from flatlite.data.sources import Source, files_in, is_collection, without_clutter
from flatlite.predict.inputs import Given, assign_sources, read_arguments, require_all, split_name
from flatlite.predict.job import Job, Result
from flatlite.tools.options import FOUND_A_PROBLEM
from flatlite.tools.run.records import Destination, Recorder
from flatlite.tools.terminal import Reporter, describe_error, report, with_progress


class Item(NamedTuple):
    """The data for one run, apart from the inputs that all runs share."""

    key: str | int  # a path, or the number of a row
    # A file, or rows by the index of their input. In another process, a `Port` would not be the same object.
    content: Source | dict[int, Given]


class Outcome(NamedTuple):
    """What became of an item: a result with its notes, or else the message of an error."""

    key: str | int
    result: Result | None
    notes: list[str]
    error: str | None = None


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
            if isinstance(item.content, Source):
                given = assign_sources([(self.file_port, item.content)], endpoint.inputs, notes, known=self.shared)
            else:
                given = {port: item.content.get(port.index) or self.shared[port] for port in endpoint.inputs}
            if endpoint.has_state():  # no result may depend on the order of the items
                endpoint.graph.reset()
                notes.append("the model has state, and each run starts afresh; --stream would carry it on")
            return Outcome(item.key, self.job(given, notes), notes)
        except (FlatliteError, OSError, MemoryError) as error:
            return Outcome(item.key, result=None, notes=[], error=describe_error(error))


class Plan(NamedTuple):
    """The runs that a command line asks for."""

    worker: Worker
    items: Iterator[Item]
    item_count: int


def run_each(job: Job, arguments: Sequence[str], destination: Destination, ray: str | None, notes: list[str]) -> int:
    """Run every item, here or on the Ray cluster `ray`, and write a record for each. Returns the exit code."""
    worker, items, count = _plan(job, arguments, notes)
    with ExitStack() as stack:
        recorder = stack.enter_context(destination.opened())
        outcomes: Iterable[Outcome] = map(worker, items)
        if ray:
            from flatlite.tools.cluster import map_on_ray

            outcomes = stack.enter_context(closing(map_on_ray(worker, map(_portable, items), count, ray)))
        # Results that go to a terminal show the progress themselves.
        if sys.stderr.isatty() and not recorder.file.isatty():
            outcomes = stack.enter_context(with_progress(outcomes, count))

        failures = _write_outcomes(outcomes, recorder, destination.as_json, notes)
        if failures == count:  # within the block, so that no file is left
            raise ArgumentError(f"none of the {count} inputs could be run")
    if failures:
        report(f"error: {failures} of {count} inputs failed")
        return FOUND_A_PROBLEM
    return 0


def _write_outcomes(outcomes: Iterable[Outcome], recorder: Recorder, as_json: bool, notes: list[str]) -> int:
    """Write each result, and report each error, which in JSON also gets a record. Returns how many items failed."""
    failures = 0
    report_new = Reporter()
    for key, result, item_notes, error in outcomes:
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
    return failures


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
        return _plan_rows(job, read_arguments(arguments, ports, notes))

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


def _plan_rows(job: Job, given: dict[Port, Given]) -> Plan:
    """A run for each row of the arrays. A picture, a clip or an array of just one sample is shared by all runs."""
    require_all(given, job.endpoint.inputs)
    batches: dict[Port, Numbers] = {}
    shared: dict[Port, Given] = {}
    for port, (origin, value) in given.items():
        if isinstance(value, Numbers) and value.array.ndim and value.array.size != prod(port.shape):
            batches[port] = value
        else:
            shared[port] = Given(origin, value)
    worker = Worker(job, shared, file_port=None)

    if not batches:  # as when a glob matches one picture, whose path is then the key
        origins = [origin for origin, _ in given.values()]
        only_item = Item(origins[0] if origins else 0, {})
        return Plan(worker, iter([only_item]), 1)

    row_counts = {port.name: len(batch.array) for port, batch in batches.items()}
    count = max(row_counts.values())
    if count == 0 or min(row_counts.values()) != count:
        raise ArgumentError(
            f"--each needs the same number of rows in each array, and at least one, but has {row_counts}"
        )

    def item_for_row(number: int) -> Item:
        content = {}
        for port, batch in batches.items():
            row = batch._replace(array=np.array(batch.array[number]))
            content[port.index] = Given(given[port].origin, row)
        return Item(number, content)

    return Plan(worker, map(item_for_row, range(count)), count)
