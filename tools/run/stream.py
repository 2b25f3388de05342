"""`flatlite run --stream`: one run after another, each from the state that the last one left.

A model may keep its state inside, where the interpreter carries it on. Or it may take the state as inputs and give it
back as outputs, which are "carried" here from each step to the next.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.base.files import atomic_output
from flatlite.data.conversion import Numbers
from flatlite.data.ports import Endpoint, Port
from flatlite.data.sources import errors_about, find_port
from flatlite.predict.inputs import Given, splits_at_equals
from flatlite.predict.job import Job, Result
from flatlite.predict.steps import Steps
from flatlite.tools.run.records import Destination
from flatlite.tools.run.single import require_fitting_format
from flatlite.tools.spool import SpooledArray
from flatlite.tools.stopping import place_for_unfinished, report_kept
from flatlite.tools.terminal import Reporter
from flatlite.tools.writing import to_json, write_numpy_file

# What a step's record starts with: its number, for sound or video its start and end, and for an answer its picture.
Fields = dict[str, Any]
TIME_DIGITS = 6  # after the point, in seconds


def run_steps(
    job: Job, arguments: Sequence[str], carry: Sequence[str], is_live: bool, notes: list[str]
) -> Iterator[tuple[Fields, Result]]:
    """Run the model on each step of the INPUTs, as it arrives. `carry` has the values of --carry."""
    endpoint = job.endpoint
    # A model with state must hear no sample twice, and any further input may be state.
    may_have_state = len(endpoint.inputs) > 1 or endpoint.has_state()
    steps = Steps(endpoint.inputs, job.settings, notes, may_overlap=not (is_live or may_have_state))
    steps.read(arguments)

    carried = _carried_inputs(endpoint, steps, carry, notes)
    standing = {port: Given("zeros", Numbers(np.full(port.shape, port.zero_point, port.dtype))) for port in carried}
    standing.update(steps.fixed)

    # State is left out of the results, unless that would leave nothing.
    hidden_outputs = {output.name for output in carried.values()}
    if len(hidden_outputs) == len(endpoint.outputs):
        hidden_outputs = set()

    # `Steps` has already applied the options for sound, and a job would refuse them for the numbers that it gives.
    job_for_windows = replace(job, settings=job.settings._replace(rate=None, front_end=None))

    for number, portions in enumerate(steps):
        given = standing | {port: portion.given for port, portion in portions.items()}
        seconds = next((portion.seconds for portion in portions.values() if portion.seconds), None)
        has_sound = any(portion.seconds and not portion.moment for portion in portions.values())
        step_job = job_for_windows if has_sound else job
        with errors_about(f"step {number}") if number else nullcontext():
            result = step_job(given, notes)
        for port, output in carried.items():
            standing[port] = Given(output.name, Numbers(result.arrays[output.name]))
        notes[:] = dict.fromkeys(notes)  # each step repeats its notes, and the stream may never end

        fields: Fields = {"step": number}
        if seconds:
            start, end = seconds
            fields["start"] = round(start, TIME_DIGITS)
            fields["end"] = round(end, TIME_DIGITS)
        if job.question and job.question.is_required:
            fields["input"] = result.picture
        moment = next((portion.moment for portion in portions.values() if portion.moment), None)
        yield fields, result.without(hidden_outputs)._replace(moment=moment)


def _carried_inputs(endpoint: Endpoint, steps: Steps, requests: Sequence[str], notes: list[str]) -> dict[Port, Port]:
    """The inputs that hold state, each with the output that gives its next value.

    They are those that --carry names, and any that was given nothing and has an output like it.
    """
    carried = dict(_parse_carry(request, endpoint) for request in requests)
    for port in carried:
        if port in steps.changing:
            raise ArgumentError(f"--carry: input {port} is state, so it can be given only its first value")

    if steps.fixed or steps.changing:  # with no INPUT at all, nothing tells the state from the data
        for port in endpoint.inputs:
            if port in carried or steps.is_given(port) or port.is_tokenized:  # a text fills all of BERT's inputs
                continue
            unclaimed = [output for output in endpoint.outputs if output not in carried.values()]
            if output := _output_like(port, unclaimed):
                carried[port] = output

    for port, output in carried.items():
        first_value = "" if port in steps.fixed else ", and zero at first"
        notes.append(f"{port.name}: carried from output {output.name}{first_value}")
    return carried


def _output_like(port: Port, outputs: Sequence[Port]) -> Port | None:
    """The only output with an input's shape and type or, of several, the only one that shares a name with it.

    Converters shuffle outputs, so their order says nothing, and any other tie is refused.
    """
    alike = [output for output in outputs if output.shape == port.shape and output.dtype == port.dtype]
    namesakes = [output for output in alike if set(output.names) & set(port.names)]
    candidates = namesakes or alike
    if len(candidates) > 1:
        names = " or ".join(repr(output.name) for output in candidates)
        raise ArgumentError(f"the next value of input {port} could be {names}: give --carry INPUT=OUTPUT")
    return candidates[0] if candidates else None


def _parse_carry(request: str, endpoint: Endpoint) -> tuple[Port, Port]:
    """The input and the output that --carry INPUT=OUTPUT names."""
    for input_name, output_name in splits_at_equals(request):
        port = find_port(input_name, endpoint.inputs)
        output = find_port(output_name, endpoint.outputs)
        if port and output:
            return port, output
    inputs = ", ".join(map(str, endpoint.inputs))
    outputs = ", ".join(map(str, endpoint.outputs))
    raise ArgumentError(f"--carry {request} is not INPUT=OUTPUT: the model takes {inputs}, and gives {outputs}")


def write_records(records: Iterable[tuple[Fields, Result | None]], destination: Destination, notes: list[str]) -> int:
    """Write each record as it comes, after any notes that making it has added. Returns the exit code."""
    report_new = Reporter()
    with destination.opened() as recorder:
        for fields, result in records:
            report_new(notes)
            recorder.write(fields, result)
    report_new(notes)
    return 0


def write_arrays(
    steps: Iterable[tuple[Fields, Result]], destination: Destination, print_json: bool, notes: list[str]
) -> int:
    """Write a NumPy file with each output of all steps along a first axis. An early end keeps the finished ones."""
    path = destination.path
    assert path
    spools: dict[str, SpooledArray] = {}
    finished = 0

    def save(place: str) -> None:
        arrays = {name: partial(spool.write_npy, steps=finished) for name, spool in spools.items()}
        with atomic_output(place, binary=True) as file:
            write_numpy_file(file, arrays, is_archive=path.lower().endswith(".npz"))
        Reporter()(notes)
        if print_json:
            print(to_json({name: spool.load(finished) for name, spool in spools.items()}))

    with ExitStack() as temporary_files:
        try:
            for _, result in steps:
                require_fitting_format(path, result)
                for name, array in result.arrays.items():
                    if name not in spools:
                        spools[name] = SpooledArray(temporary_files.enter_context(_temporary_file_beside(path)), array)
                    if array.shape != spools[name].step_shape:
                        raise ArgumentError(f"output {name!r} has another shape at step {finished}: write .jsonl")
                    spools[name].append(array)
                destination.album.save(result)
                finished += 1
        except BaseException as cause:
            if finished:
                place = place_for_unfinished(path, cause, destination.is_live)
                save(place)
                report_kept(path, place)
            raise
        if not finished:
            raise ArgumentError(f"-o {path}: the stream has no steps, so there is nothing to write")
        save(path)
    return 0


def _temporary_file_beside(path: str) -> IO[bytes]:
    """A file with no name, on the disk that the result goes to. The system's folder for those may be in memory."""
    try:
        return tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path)))
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
