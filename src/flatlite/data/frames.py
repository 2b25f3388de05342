"""The frames of a video, of an animated or many-paged picture, or of a series of pictures.

They are decoded one at a time as their bytes arrive, so a file may be long and a pipe endless.
"""

import io
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import count
from typing import IO, NamedTuple

from PIL import Image, ImageFile, TiffImagePlugin

from flatlite.base.errors import ArgumentError
from flatlite.data.buffering import Lookahead
from flatlite.data.picture_series import PNG_START, split_pictures, starts_series
from flatlite.data.pictures import Picture, decoding, open_image, picture_of
from flatlite.data.sources import Source, format_of
from flatlite.data.tiff_pages import tiff_pages

SIGNATURE_LENGTH = 12  # enough to tell a picture from a video
SEQUENTIAL_FORMATS = (b"GIF8", PNG_START)  # whose frames Pillow decodes without the rest of the file
SEQUENTIAL_BLOCK_SIZE = 1024  # how far Pillow may read past such a frame, and so wait for the next
# Browsers show a GIF's frame for the default time if it asks for no more than the least, and animations rely on that.
LEAST_MILLISECONDS = 10
DEFAULT_MILLISECONDS = 100

Seconds = tuple[float, float]  # a start and an end


class Frame(NamedTuple):
    """One picture of a file, and when it is shown, counted from the first. Pages and still pictures have no times."""

    picture: Picture
    seconds: Seconds | None = None


class Moment(NamedTuple):
    """Where a frame lies in its file."""

    number: int
    seconds: Seconds | None


def read_frames(file: IO[bytes], name: str, kind: str) -> Generator[Frame]:
    """Each frame of a file or a pipe, whose format `kind` is "picture" or "video". There is at least one."""
    number = 0
    try:
        for frame in _frames(Lookahead(file), name, kind):
            yield frame
            number += 1
    except ArgumentError as error:
        if not number:
            raise
        raise ArgumentError(f"after frame {number - 1}: {error}") from None
    if not number:
        raise ArgumentError("it has no frames")


def only_picture(source: Source) -> Picture:
    """The picture in a file. One of several frames is refused, since all but the first would be lost."""
    kind, source = source.identified()
    with source.opened() as file, closing(read_frames(file, source.name, kind)) as frames:
        first = next(frames)
        if next(frames, None):
            raise ArgumentError("it has several frames, not one picture: `flatlite run --stream` runs them all")
    return first.picture


def is_recording(source: Source) -> bool:
    """Whether a file in the format "video" has sound, and no pictures."""
    with source.opened() as file:
        stream = Lookahead(file)
        if _is_for_pillow(stream):
            return False

        from flatlite.data.video import has_only_sound

        return has_only_sound(stream)


def _is_for_pillow(stream: Lookahead) -> bool:
    """Whether a stream starts as a picture does, whatever its name says."""
    return starts_series(stream) or format_of("", stream.peek(0, SIGNATURE_LENGTH)) == "picture"


def _frames(stream: Lookahead, name: str, kind: str) -> Iterator[Frame]:
    """The frames, from the decoder that suits the first bytes."""
    start = stream.peek(0, SIGNATURE_LENGTH)
    if starts_series(stream):
        for data in split_pictures(stream, is_picture_file=format_of(name) == "picture"):
            yield Frame(picture_of(open_image(io.BytesIO(data))))
    elif kind == "video" and not _is_for_pillow(stream):
        from flatlite.data.video import video_frames

        for picture, seconds in video_frames(stream):
            yield Frame(picture, seconds)
    else:
        is_sequential = start.startswith(SEQUENTIAL_FORMATS)
        with stream.as_file(on_demand=is_sequential) as file:
            image = open_image(file)
            if is_sequential:
                image.decodermaxblock = SEQUENTIAL_BLOCK_SIZE
            if isinstance(image, TiffImagePlugin.TiffImageFile):
                yield from map(Frame, tiff_pages(image, file))
            else:
                yield from _pillow_frames(image)


def _pillow_frames(image: ImageFile.ImageFile) -> Iterator[Frame]:
    """The frames of an animation, or the one or more still pictures of another file."""
    start = 0  # in milliseconds
    first = 1 if image.info.get("default_image") else 0  # what an APNG shows in viewers that cannot animate it
    for index in count(first):
        if not _seek(image, index):
            return
        picture = picture_of(image)
        if image.format != "GIF" and not (getattr(image, "is_animated", False) and "duration" in image.info):
            yield Frame(picture)
            continue
        duration = image.info.get("duration", 0)
        if duration <= (LEAST_MILLISECONDS if image.format == "GIF" else 0):
            duration = DEFAULT_MILLISECONDS
        yield Frame(picture, (start / 1000, (start + duration) / 1000))
        start += duration


def _seek(image: Image.Image, index: int) -> bool:
    """Go to a frame. Returns False if it is past the last one, and refuses a file that lacks one that it announced."""
    with decoding():
        try:
            image.seek(index)
        except EOFError:
            # A GIF announces no count, and Pillow would read it all again to find one.
            if image.format != "GIF" and index < getattr(image, "n_frames", 1):
                raise
            return False
    return True
