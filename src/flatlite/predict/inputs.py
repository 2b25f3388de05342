"""From the INPUTs of a command line to the arrays of a run.

`read_arguments` reads each INPUT and assigns it to one of the model's inputs. `to_feeds` then converts what each was
given. A feed is an array for every input, ready for one run of the model.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.arrays import read_arrays
from flatlite.data.conversion import ConversionOptions, Numbers, fit_to_port, made_up
from flatlite.data.ports import Endpoint, Port
from flatlite.data.sources import (
    MEDIA_FORMATS,
    Source,
    describe_inputs,
    errors_about,
    find_port,
    format_of,
    is_literal,
)
from flatlite.predict.pixel_arrays import are_pixels, as_picture, pixel_input

if TYPE_CHECKING:
    from flatlite.data.pictures import Picture

PortArrays = dict[Port, Array]


class Media(NamedTuple):
    """A picture or a clip that is yet to be decoded."""

    kind: str  # "picture", which may have many frames as a video has, or "sound"
    source: Source


class Given(NamedTuple):
    """What the user gave for one input, before any conversion."""

    origin: str  # what messages call it, such as its path
    value: "Numbers | Media | Picture"


def splits_at_equals(text: str) -> Iterator[tuple[str, str]]:
    """Each way of reading `text` as LEFT=RIGHT, since either side may have an equals sign of its own."""
    for position, character in enumerate(text):
        if character == "=":
            yield text[:position], text[position + 1 :]


def split_name(argument: str, ports: Sequence[Port]) -> tuple[Port | None, str]:
    """Split NAME=INPUT into the input that it names, and the rest. An argument with no name gives None, and itself."""
    if os.path.exists(argument):
        return None, argument
    for name, text in splits_at_equals(argument):
        if port := find_port(name, ports):
            return port, text
    if "=" in argument and not is_literal(argument) and "*" not in argument:
        name = argument.partition("=")[0]
        raise ArgumentError(f"there is no input {name!r}: {describe_inputs(ports)}")
    return None, argument


def split_names(arguments: Sequence[str], ports: Sequence[Port]) -> list[tuple[Port | None, str]]:
    """`split_name` for all the INPUTs of a command, of which at most one may be standard input."""
    pairs = [split_name(argument, ports) for argument in arguments]
    texts = [text for _, text in pairs]
    if texts.count("-") > 1:
        raise ArgumentError("standard input can be read only once")
    return pairs


def read_arguments(
    arguments: Sequence[str], ports: Sequence[Port], notes: list[str], advice: str = ". To run on many, add --each"
) -> dict[Port, Given]:
    """Read the INPUTs of a command, and assign them to inputs as `assign_sources` does."""
    sources = [(port, Source.of(text)) for port, text in split_names(arguments, ports)]
    return assign_sources(sources, ports, notes, advice=advice)


def assign_sources(
    sources: Sequence[tuple[Port | None, Source]],
    ports: Sequence[Port],
    notes: list[str],
    known: Mapping[Port, Given] | None = None,
    advice: str = "",
) -> dict[Port, Given]:
    """Read each source, and assign it to an input: named ones first, then the rest in the model's order.

    Each source comes with the input that it was named for, or None. One with no name may fill several inputs, if it
    holds arrays with their names. `known` has the inputs that are filled already, and `advice` ends the refusal of
    more inputs than one run takes.
    """
    given = dict(known or {})
    named_first = sorted(sources, key=lambda pair: pair[0] is None)
    for named_port, source in named_first:
        open_ports = [port for port in ports if port not in given]
        if named_port in given:
            raise ArgumentError(f"input {named_port} was given twice")
        if not open_ports:
            raise ArgumentError(f"too many inputs were given: {describe_inputs(ports)}{advice}")
        if source.data is None and os.path.isdir(source.name):
            raise ArgumentError(f"{source.name} is a folder, not a file{advice}")

        port = named_port or open_ports[0]
        if port.is_tokenized and source.data is None and not os.path.exists(source.name):
            raise ArgumentError(f"there is no file {source.name!r}; a text needs double quotes, as in '\"some text\"'")
        with errors_about(source.name):
            kind, source = source.identified()
            if kind in MEDIA_FORMATS:
                given[port] = Given(source.name, _media(kind, source))
                continue
            other_ports = () if named_port else open_ports
            for filled_port, numbers in read_arrays(kind, source, port, other_ports, notes).items():
                given[filled_port] = Given(source.name, numbers)
    return given


def _media(kind: str, source: Source) -> Media:
    """What a file in one of MEDIA_FORMATS holds. A video's container, such as MP4, may have only sound."""
    if kind != "video":
        return Media(kind, source)

    from flatlite.data.frames import is_recording

    if not os.path.isfile(source.name):  # a named pipe can be read only once
        source = source.loaded()
    return Media("sound" if is_recording(source) else "picture", source)


def require_all(given: Mapping[Port, Given], ports: Sequence[Port]) -> None:
    """Refuse to go on if any input was given nothing."""
    missing = [port for port in ports if port not in given]
    if missing:
        raise ArgumentError(f"nothing was given for input {', '.join(map(str, missing))}")


def takes_text(endpoint: Endpoint) -> bool:
    """Whether a model's first input takes plain text: as a string, or through a tokeniser in its metadata."""
    return any(port.dtype == object or port.is_tokenized for port in endpoint.inputs[:1])


def as_documents(given: Mapping[Port, Given]) -> dict[Port, Given]:
    """The same inputs, for a file that is one sample: the lines of a plain text file make one text for a tokeniser."""
    result = dict(given)
    for port, (origin, value) in given.items():
        if port.is_tokenized and isinstance(value, Numbers) and value.array.dtype == object and not format_of(origin):
            result[port] = Given(origin, Numbers(np.array(b"\n".join(value.array.flat), object)))
    return result


def tokenized(given: Mapping[Port, Given], ports: Sequence[Port], notes: list[str]) -> dict[Port, Given]:
    """The same inputs, with token ids in place of any text for a tokeniser. One text may fill several of `ports`."""
    result = dict(given)
    for port, (origin, value) in given.items():
        if port.is_tokenized and isinstance(value, Numbers) and value.array.dtype.kind in "SUO":
            from flatlite.predict.text_inputs import token_arrays

            with errors_about(origin):
                for filled, ids in token_arrays(value.array, port, ports, notes).items():
                    if filled is not port and filled in given:
                        raise ArgumentError(f"a text also fills input {filled}, so give it nothing else")
                    result[filled] = Given(origin, Numbers(ids, is_text=True))
    return result


def with_arrays_as_pictures(
    given: Mapping[Port, Given], endpoint: Endpoint, settings: ConversionOptions, even_if_they_fit: bool = False
) -> dict[Port, Given]:
    """The same inputs, with a picture in place of each array of pixels that needs fitting to its input."""
    result = dict(given)
    for port, (origin, value) in given.items():
        if isinstance(value, Numbers) and (picture := as_picture(value, port, endpoint, settings, even_if_they_fit)):
            result[port] = Given(origin, picture)
    return result


def to_feeds(
    given: Mapping[Port, Given], endpoint: Endpoint, settings: ConversionOptions, notes: list[str]
) -> list[PortArrays]:
    """Convert what each input was given. The result is one feed, or one for each window of a long clip."""
    given = tokenized(given, endpoint.inputs, notes)
    require_all(given, endpoint.inputs)
    windows: dict[Port, list[Array]] = {}
    for port, (origin, value) in given.items():
        with errors_about(origin):
            windows[port] = _converted(value, port, endpoint, settings, notes)
    _refuse_unused_options(given, endpoint, settings)

    count = max(map(len, windows.values()), default=1)
    feeds: list[PortArrays] = [{} for _ in range(count)]
    for port, arrays in windows.items():
        if len(arrays) == 1:  # it goes with every window of the others
            arrays = arrays * count
        if len(arrays) != count:
            raise ArgumentError("the clips have different lengths")
        for feed, array in zip(feeds, arrays, strict=True):
            feed[port] = array
    return feeds


def _converted(
    value: "Numbers | Media | Picture", port: Port, endpoint: Endpoint, settings: ConversionOptions, notes: list[str]
) -> list[Array]:
    """The arrays for one input: a single one, but for a clip of several windows."""
    if isinstance(value, Numbers):
        if are_pixels(value, port, endpoint, settings):
            return [pixel_input(value, port, endpoint, settings, notes)]
        return [fit_to_port(value, port, settings.raw, notes)]
    if not isinstance(value, Media) or value.kind == "picture":
        from flatlite.predict.picture_inputs import picture_input

        return [picture_input(decoded_picture(value), port, endpoint, settings, notes)]

    from flatlite.data.sound import read_sound

    return read_sound(value.source.content(), port, settings, endpoint.has_state(), notes)


def decoded_picture(value: "Media | Picture") -> "Picture":
    """A picture that may still be a file."""
    from flatlite.data.frames import only_picture

    return only_picture(value.source) if isinstance(value, Media) else value


def with_pictures_decoded(given: Mapping[Port, Given]) -> dict[Port, Given]:
    """The same inputs, with each picture decoded: an answer needs it again, and a pipe can be read only once."""
    result = dict(given)
    for port, (origin, value) in given.items():
        if is_picture(value):
            with errors_about(origin):
                result[port] = Given(origin, decoded_picture(value))
    return result


def is_picture(value: "Numbers | Media | Picture") -> TypeGuard["Media | Picture"]:
    return kind_of(value) == "picture"


def kind_of(value: "Numbers | Media | Picture") -> str:
    """What an input was given: "numbers", "picture" or "sound"."""
    if isinstance(value, Numbers):
        return "numbers"
    return value.kind if isinstance(value, Media) else "picture"


def _refuse_unused_options(given: Mapping[Port, Given], endpoint: Endpoint, settings: ConversionOptions) -> None:
    """Refuse the options for pictures or for sound, if no input is of that kind."""
    kinds = {kind_of(value) for _, value in given.values()}
    if (settings.gives_range or settings.fit) and "picture" not in kinds:
        arrays = {port: value for port, (_, value) in given.items() if isinstance(value, Numbers)}
        if not any(are_pixels(numbers, port, endpoint, settings) for port, numbers in arrays.items()):
            subject = "--pixels is" if settings.pixels else "--mean and --std are"
            if not settings.gives_range:
                subject = "--fit is"
            raise ArgumentError(f"{subject} for pictures, and no input is one, or an array of pixels from 0 to 255")
    if (settings.rate or settings.front_end) and "sound" not in kinds:
        option = "--rate" if settings.rate else "--front-end"
        raise ArgumentError(f"{option} is for sound, and no input is a clip")


def one_feed(arguments: Sequence[str], endpoint: Endpoint, settings: ConversionOptions, notes: list[str]) -> PortArrays:
    """A single feed, for commands that can do without real data: whatever is not given is made up.

    Such a command does not ask what the outputs mean, so it needs to know no range of pixels and no sample rate.
    """
    settings = settings._replace(may_assume=True)
    given = read_arguments(arguments, endpoint.inputs, notes, advice=". This command takes one set of inputs")
    given = tokenized(given, endpoint.inputs, notes)
    given = with_arrays_as_pictures(given, endpoint, settings)
    for port in endpoint.inputs:
        if port not in given:
            notes.append(f"{port.name}: made up, as no input was given")
            given[port] = Given("the made-up input", Numbers(made_up(port)))
    feeds = to_feeds(given, endpoint, settings, notes)
    if len(feeds) > 1:
        notes.append("only the first window is used")
    return feeds[0]
