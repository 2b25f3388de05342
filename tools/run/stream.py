"""`flatlite run --stream`: one run after another, each from the state that the last one left."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.tools.io.conversion import Numbers
from flatlite.tools.io.inputs import Given
from flatlite.tools.io.sources import about, find_port
from flatlite.tools.io.steps import Steps
from flatlite.tools.loading import Endpoint, Port
from flatlite.tools.predict.job import Job, Result, joined
from flatlite.tools.run.records import Destination
from flatlite.tools.terminal import Reporter

Place = dict[str, Any]  # a step's number, and for sound its start and end in seconds


def run_steps(
    job: Job, arguments: Sequence[str], carry: Sequence[str], is_live: bool, notes: list[str]
) -> Iterator[tuple[Place, Result]]:
    endpoint = job.endpoint
    has_state = len(endpoint.inputs) > 1 or endpoint.has_state()  # and so must hear no sample twice
    steps = Steps(endpoint.inputs, job.settings, notes, may_overlap=not (is_live or has_state))
    steps.read(arguments)
    carried = _carried(endpoint, steps, carry, notes)
    zeros = {port: Given("zeros", Numbers(np.full(port.shape, port.zero_point, port.dtype))) for port in carried}
    given, hidden = zeros | steps.fixed, {output.name for output in carried.values()}
    if len(hidden) == len(endpoint.outputs):
        hidden = set()
    decoded = replace(job, settings=job.settings._replace(rate=None, front_end=None))
    for number, parts in enumerate(steps):
        seconds = next((part.seconds for part in parts.values() if part.seconds), ())
        with about(f"step {number}") if number else nullcontext():
            result = (decoded if seconds else job)(given | {port: part.given for port, part in parts.items()}, notes)
        given |= {port: Given(output.name, Numbers(result.arrays[output.name])) for port, output in carried.items()}
        notes[:] = dict.fromkeys(notes)
        place = {"step": number} | {key: round(time, 6) for key, time in zip(("start", "end"), seconds, strict=False)}
        picture = {"input": result.picture} if job.question and job.question.is_required else {}
        yield place | picture, result.without(hidden)


def _carried(endpoint: Endpoint, steps: Steps, requests: Sequence[str], notes: list[str]) -> dict[Port, Port]:
    """The inputs that hold state, each with the output that gives its next value."""
    carried = dict(_requested(request, endpoint) for request in requests)
    if port := next((port for port in carried if port in steps.changing), None):
        raise ArgumentError(f"--carry: input {port} is state, so it can be given only its first value")
    for port in endpoint.inputs:
        if port in carried or port in steps.fixed or port in steps.changing or not (steps.fixed or steps.changing):
            continue
        alike = [o for o in endpoint.outputs if (o.shape, o.dtype) == (port.shape, port.dtype)]
        alike = [output for output in alike if output not in carried.values()]
        # Converters shuffle outputs, so their order says nothing.
        if len(found := [output for output in alike if set(output.names) & set(port.names)] or alike) > 1:
            names = " or ".join(repr(output.name) for output in found)
            raise ArgumentError(f"the next value of input {port} could be {names}: give --carry INPUT=OUTPUT")
        if found:
            carried[port] = found[0]
    for port, output in carried.items():
        first = "" if port in steps.fixed else ", and zero at first"
        notes.append(f"{port.name}: carried from output {output.name}{first}")
    return carried


def _requested(request: str, endpoint: Endpoint) -> tuple[Port, Port]:
    for position in (position for position, character in enumerate(request) if character == "="):
        port = find_port(request[:position], endpoint.inputs)
        output = find_port(request[position + 1 :], endpoint.outputs)
        if port and output:
            return port, output
    inputs, outputs = (", ".join(map(str, ports)) for ports in (endpoint.inputs, endpoint.outputs))
    raise ArgumentError(f"--carry {request} is not INPUT=OUTPUT: the model takes {inputs}, and gives {outputs}")


def write_records(records: Iterable[tuple[Place, Result | None]], to: Destination, notes: list[str]) -> int:
    report_new = Reporter()
    with to.opened() as recorder:
        for place, result in records:
            report_new(notes)
            recorder.write(place, result)
    report_new(notes)
    return 0


def all_steps(steps: Iterable[tuple[Place, Result]], to: Destination) -> Result:
    arrays: dict[str, list[Any]] = {}
    for _, result in steps:
        to.album.save(result.picture, result.files)
        for name, array in result.arrays.items():
            arrays.setdefault(name, []).append(array)
    return Result({name: joined(name, parts) for name, parts in arrays.items()}, {})
