"""Decoding a video into pictures, as a player shows them: upright, and with square pixels."""

import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from PIL import Image

from flatlite.base.errors import ArgumentError
from flatlite.data.buffering import Lookahead
from flatlite.data.containers import Container, av, open_container
from flatlite.data.pictures import Picture

DEFAULT_FRAME_RATE = 25  # FFmpeg's own, for frames that have no times
MAX_PIXEL_ASPECT = 4  # a pixel that is said to be further from a square is taken for one
# What sets a frame upright, by the signs of the terms a, b, c and d of its display matrix.
TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}


def video_frames(stream: Lookahead) -> Iterator[tuple[Picture, tuple[float, float]]]:
    """Each frame of a video, with its start and its end in seconds."""
    with open_container(stream) as container:
        track = _video_track(container)
        if track is None:
            raise ArgumentError("it has no video track; to stream a recording, give its file")
        clock = _Clock(track)
        converter = av.video.reformatter.VideoReformatter()
        turn = None
        for number, frame in enumerate(container.decode(track)):
            if number == 0:
                turn = _turn(frame)
            image = _image(frame, converter, track.sample_aspect_ratio)
            if turn is not None:
                image = image.transpose(turn)
            yield Picture(image, was_rotated=turn is not None), clock.seconds(frame)


def has_only_sound(stream: Lookahead) -> bool:
    """Whether a container is a recording, which its name and its first bytes do not always tell."""
    with open_container(stream) as container:
        return _video_track(container) is None and bool(container.av.streams.audio)


def _video_track(container: Container) -> Any:
    """The first track of moving pictures, or None. An album's cover does not count."""
    tracks = container.av.streams.video
    return next((track for track in tracks if not track.disposition & av.stream.Disposition.attached_pic), None)


def _turn(frame: Any) -> Image.Transpose | None:
    """What sets a frame upright. A phone stores frames as its sensor lies, with a matrix that says how it was held."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    terms = struct.unpack_from("=2i4x2i", bytes(matrix))
    largest = max(map(abs, terms)) or 1
    a, b, c, d = (round(term / largest) for term in terms)
    return TURNS.get((a, b, c, d))


def _image(frame: Any, converter: Any, pixel_aspect: Fraction | None) -> Image.Image:
    """A frame in RGB, or RGBA if it has alpha, widened or narrowed until its pixels are square."""
    width = frame.width
    if pixel_aspect and 1 / MAX_PIXEL_ASPECT <= pixel_aspect <= MAX_PIXEL_ASPECT:
        width = max(1, round(width * pixel_aspect))
    has_alpha = any(component.is_alpha for component in frame.format.components)
    try:
        converted = converter.reformat(frame, width=width, format="rgba" if has_alpha else "rgb24", threads=1)
    except av.FFmpegError as error:
        raise ArgumentError(f"its colours cannot be converted to RGB: {error.strerror}") from None
    return Image.fromarray(converted.to_ndarray())


class _Clock:
    """Gives successive frames their times, which start at 0 and always advance.

    A frame follows the one before if it has no timestamp, or if the timestamps jump back, as in joined recordings.
    """

    def __init__(self, track: Any) -> None:
        self._time_base = track.time_base
        self._usual_duration = 1 / Fraction(track.guessed_rate or track.average_rate or DEFAULT_FRAME_RATE)
        self._offset: Fraction | None = None  # from the timestamps to our times
        self._start = self._end = Fraction(0)  # of the last frame

    def seconds(self, frame: Any) -> tuple[float, float]:
        start = self._end
        if frame.pts is not None:
            timestamp = frame.pts * self._time_base
            if self._offset is None or timestamp + self._offset <= self._start:
                self._offset = self._end - timestamp
            start = timestamp + self._offset
        duration = frame.duration * self._time_base if frame.duration > 0 else self._usual_duration
        self._start = start
        self._end = start + duration
        return float(self._start), float(self._end)
