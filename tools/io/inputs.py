"""From the INPUTs of a command line to the arrays of a run."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.tools.io.conversion import Numbers, Settings, fit, made_up
from flatlite.tools.io.sources import Source, about, find_port, is_literal, listing, no_such_input, read_arrays
from flatlite.tools.loading import Endpoint, Port

PortArrays = dict[Port, Array]


class Media(NamedTuple):
    """A picture or a clip that is yet to be decoded."""

    kind: str
    source: Source


class Given(NamedTuple):
    origin: str
    value: Numbers | Media


def split_name(argument: str, ports: Sequence[Port]) -> tuple[Port | None, str]:
    """NAME=INPUT. Either side may have an equals sign of its own."""
    if os.path.exists(argument):
        return None, argument
    for position in (position for position, character in enumerate(argument) if character == "="):
        if port := find_port(argument[:position], ports):
            return port, argument[position + 1 :]
    name, is_named, _ = argument.partition("=")
    if is_named and not is_literal(argument) and "*" not in argument:
        raise no_such_input(name, ports)
    return None, argument


def gather(
    sources: Sequence[tuple[Port | None, Source]],
    ports: Sequence[Port],
    notes: list[str],
    known: Mapping[Port, Given] | None = None,
    advice: str = "",
) -> dict[Port, Given]:
    """Read each source, and share them out: named ones first, then the rest in the model's order.

    `advice` ends the refusal of more inputs than one run takes.
    """
    given = dict(known or {})
    for named, source in sorted(sources, key=lambda pair: pair[0] is None):
        open_ports = [port for port in ports if port not in given]
        if named in given:
            raise ArgumentError(f"input {named} was given twice")
        if not open_ports:
            raise ArgumentError(f"too many inputs were given: {listing(ports)}{advice}")
        if source.data is None and os.path.isdir(source.name):
            raise ArgumentError(f"{source.name} is a folder, not a file{advice}")
        port = named or open_ports[0]
        with about(source.name):
            kind, source = source.identified()
            if kind in ("picture", "sound"):
                given[port] = Given(source.name, Media(kind, source))
            else:
                arrays = read_arrays(kind, source, port, () if named else open_ports, notes)
                given |= {port: Given(source.name, numbers) for port, numbers in arrays.items()}
    return given


def require_all(given: Mapping[Port, Given], ports: Sequence[Port]) -> None:
    if missing := [port for port in ports if port not in given]:
        raise ArgumentError(f"nothing was given for input {', '.join(map(str, missing))}")


def to_feeds(given: Mapping[Port, Given], endpoint: Endpoint, settings: Settings, notes: list[str]) -> list[PortArrays]:
    """One feed, or one for each window of a long clip."""
    require_all(given, endpoint.inputs)
    windows: dict[Port, list[Array]] = {}
    for port, (origin, value) in given.items():
        with about(origin):
            if isinstance(value, Numbers):
                windows[port] = [fit(value, port, settings.raw, notes)]
            elif value.kind == "picture":
                from flatlite.tools.io.pictures import read_picture

                windows[port] = [read_picture(value.source.content(), port, settings, notes)]
            else:
                from flatlite.tools.io.sound import read_sound

                windows[port] = read_sound(value.source.content(), port, settings, endpoint.has_state(), notes)
    kinds = {value.kind for _, value in given.values() if isinstance(value, Media)}
    if (settings.mean or settings.std) and "picture" not in kinds:
        raise ArgumentError("--mean and --std are for pictures, and no input is one")
    if (settings.rate or settings.front_end) and "sound" not in kinds:
        raise ArgumentError(f"{'--rate' if settings.rate else '--front-end'} is for sound, and no input is a clip")
    count = max(map(len, windows.values()), default=1)
    if any(len(arrays) not in (1, count) for arrays in windows.values()):
        raise ArgumentError("the clips have different lengths")
    return [{port: arrays[i % len(arrays)] for port, arrays in windows.items()} for i in range(count)]


def read_arguments(
    arguments: Sequence[str], ports: Sequence[Port], notes: list[str], advice: str = ". To run on many, add --each"
) -> dict[Port, Given]:
    pairs = [split_name(argument, ports) for argument in arguments]
    if [text for _, text in pairs].count("-") > 1:
        raise ArgumentError("standard input can be read only once")
    return gather([(port, Source.of(text)) for port, text in pairs], ports, notes, advice=advice)


def one_feed(arguments: Sequence[str], endpoint: Endpoint, settings: Settings, notes: list[str]) -> PortArrays:
    """For commands that can do without real data: whatever is not given is made up."""
    given = read_arguments(arguments, endpoint.inputs, notes, ". This command takes one set of inputs")
    for port in endpoint.inputs:
        if port not in given:
            notes.append(f"{port.name}: made up, as no input was given")
            given[port] = Given("the made-up input", Numbers(made_up(port)))
    first, *rest = to_feeds(given, endpoint, settings, notes)
    if rest:
        notes.append("only the first window is used")
    return first
