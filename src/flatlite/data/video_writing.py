"""Encoding pictures as H.264 in an MP4 file, in the form that all players take."""

from fractions import Fraction
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from flatlite.base.errors import ArgumentError
from flatlite.data.containers import av

TIME_BASE = Fraction(1, 120_000)  # the usual frame rates, such as 24000/1001, are all a whole number of ticks
# With no delay, the encoder gives each frame's packet at once, so a file that is ended early lacks nothing.
ENCODER_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": "20"}
MAX_FRAME_RATE = 1000
BT709 = 1  # FFmpeg's number for those primaries, that transfer curve and that matrix
LIMITED_RANGE = 1


class VideoWriter:
    """Writes frames to a seekable file, which can be played once `close` has added the index.

    The video has the first frame's size, rounded up to even numbers since colour is stored at half the resolution.
    A frame of another size is fitted into that, between black bars.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._container = av.open(file, "w", format="mp4")
        self._converter = av.video.reformatter.VideoReformatter()
        self._track: Any = None
        self._size = (0, 0)
        self._last_tick = -1

    def write(self, image: Image.Image, start: float, end: float) -> None:
        """Add an RGB picture, to be shown from `start` until the next one starts or, if it is the last, until `end`."""
        duration = max(1, round((end - start) / TIME_BASE))
        if self._track is None:
            self._add_track(image.size, duration)
        if image.size != self._size:
            image = ImageOps.pad(image, self._size)
        pixels = np.pad(np.asarray(image), [(0, image.height % 2), (0, image.width % 2), (0, 0)], mode="edge")
        self._last_tick = max(self._last_tick + 1, round(start / TIME_BASE))
        try:
            rgb = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = self._converter.reformat(
                rgb, format="yuv420p", dst_colorspace=BT709, dst_color_range=LIMITED_RANGE, threads=1
            )
            frame.pts = self._last_tick
            frame.time_base = TIME_BASE
            for packet in self._track.encode(frame):
                packet.duration = duration
                self._container.mux(packet)
        except av.FFmpegError as error:
            raise ArgumentError(
                f"a frame of {image.width}x{image.height} cannot be encoded: {error.strerror}"
            ) from None

    def close(self) -> None:
        self._container.close()

    def _add_track(self, size: tuple[int, int], frame_ticks: int) -> None:
        rate = min(1 / (frame_ticks * TIME_BASE), Fraction(MAX_FRAME_RATE))
        self._size = size
        self._track = self._container.add_stream("libx264", rate, dict(ENCODER_OPTIONS))
        self._track.time_base = TIME_BASE
        encoder = self._track.codec_context
        encoder.time_base = TIME_BASE
        encoder.width, encoder.height = (side + side % 2 for side in size)
        encoder.pix_fmt = "yuv420p"
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = BT709
        encoder.color_range = LIMITED_RANGE
