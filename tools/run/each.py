"""`flatlite run --each`: many runs, with their results written as they come."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.base.errors import ArgumentError, FlatliteError
from flatlite.tools.io.conversion import Numbers
from flatlite.tools.io.inputs import Given, gather, read_arguments, require_all, split_name
from flatlite.tools.io.sources import Source, files_in, is_collection
from flatlite.tools.loading import Port
from flatlite.tools.options import FOUND_A_PROBLEM
from flatlite.tools.predict.job import Job, Result
from flatlite.tools.run.records import Destination
from flatlite.tools.terminal import Reporter, describe, report, with_progress


class Item(NamedTuple):
    key: str | int  # a path, or the number of a row
    content: Source | dict[int, Given]  # a file, or rows by the index of their input


class Outcome(NamedTuple):
    key: str | int
    result: Result | None
    notes: list[str]
    error: str | None = None


@dataclass(frozen=True)
class Worker:
    """All that it takes to run an item, here or in another process."""

    job: Job
    shared: Mapping[Port, Given]
    target: Port | None  # the input that the files were named for

    def __call__(self, item: Item) -> Outcome:
        endpoint, notes = self.job.endpoint, list[str]()
        try:
            if isinstance(item.content, Source):
                given = gather([(self.target, item.content)], endpoint.inputs, notes, self.shared)
            else:
                given = {port: item.content.get(port.index) or self.shared[port] for port in endpoint.inputs}
            if endpoint.has_state():  # no result may depend on the order of the items
                endpoint.graph.reset()
                notes.append("the model has state, and each run starts afresh; --stream would carry it on")
            return Outcome(item.key, self.job(given, notes), notes)
        except (FlatliteError, OSError, MemoryError) as error:
            return Outcome(item.key, None, [], describe(error))


def run_each(job: Job, arguments: Sequence[str], to: Destination, ray: str | None, notes: list[str]) -> int:
    worker, items, count = _plan(job, arguments, notes)
    with ExitStack() as stack:
        recorder = stack.enter_context(to.opened())
        outcomes: Iterable[Outcome] = map(worker, items)
        if ray:
            from flatlite.tools.cluster import map_on_ray

            outcomes = stack.enter_context(closing(map_on_ray(worker, map(_portable, items), count, ray)))
        if (
            sys.stderr.isatty() and not recorder.file.isatty()
        ):  # in a terminal, the results show the progress themselves
            outcomes = stack.enter_context(with_progress(outcomes, count))

        failures, report_new = 0, Reporter()
        for key, result, own_notes, error in outcomes:
            try:
                if result:
                    recorder.write({"input": key}, result)
            except ArgumentError as misfit:
                error = str(misfit)
            if error:
                if to.as_json:
                    recorder.write({"input": key, "error": error})
                failures += 1
                subject = key if isinstance(key, str) else f"row {key}"
                report(f"error: {subject}: {error.removeprefix(f'{subject}: ')}")
                continue
            report_new([*notes, *own_notes])
        if failures == count:
            raise ArgumentError(f"none of the {count} inputs could be run")
    if failures:
        report(f"error: {failures} of {count} inputs failed")
    return FOUND_A_PROBLEM if failures else 0


def _portable(item: Item) -> Item:
    """With its file's content, as another machine may not see the file."""
    try:
        return Item(item.key, item.content.loaded()) if isinstance(item.content, Source) else item
    except OSError:  # the worker will report it
        return item


def _plan(job: Job, arguments: Sequence[str], notes: list[str]) -> tuple[Worker, Iterator[Item], int]:
    ports = job.endpoint.inputs
    named = {argument: split_name(argument, ports) for argument in arguments}
    many = [argument for argument in arguments if is_collection(named[argument][1])]
    unnamed = [argument for argument in arguments if named[argument][0] is None]
    if len(arguments) > len(ports) and unnamed:  # the shell has expanded a glob
        many = unnamed
    if not many:
        return _plan_rows(job, read_arguments(arguments, ports, notes))
    targets = {named[argument][0] for argument in many}
    shared_arguments = [argument for argument in arguments if argument not in many]
    if len(targets) > 1 or any(named[argument][0] is None for argument in shared_arguments):
        raise ArgumentError("--each takes files for one input; give each other input once, as NAME=INPUT")
    paths = [path for argument in many for path in files_in(named[argument][1])]
    worker = Worker(job, read_arguments(shared_arguments, ports, notes), targets.pop())
    return worker, (Item(path, Source(path)) for path in paths), len(paths)


def _plan_rows(job: Job, given: dict[Port, Given]) -> tuple[Worker, Iterator[Item], int]:
    """An array that holds just one sample is shared by all rows."""
    require_all(given, job.endpoint.inputs)
    split = {
        port: (origin, value)
        for port, (origin, value) in given.items()
        if isinstance(value, Numbers) and value.array.ndim and value.array.size != prod(port.shape)
    }
    counts = {port.name: len(value.array) for port, (_, value) in split.items()}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise ArgumentError(f"--each needs the same number of rows in each array, and at least one, but has {counts}")

    def row(number: int) -> Item:
        content = {
            port.index: Given(origin, value._replace(array=np.array(value.array[number])))
            for port, (origin, value) in split.items()
        }
        is_one_file = given and not split  # as when a glob matches one picture
        return Item(next(iter(given.values())).origin if is_one_file else number, content)

    count = max(counts.values(), default=1)
    shared = {port: value for port, value in given.items() if port not in split}
    return Worker(job, shared, None), map(row, range(count)), count
