"""Decoding sound that libsndfile cannot, such as AAC in a phone's M4A recording, with FFmpeg."""

from collections.abc import Generator
from typing import IO

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.buffering import Lookahead
from flatlite.data.containers import av, open_container


class Recording:
    """A decoder for a container's first sound track, with as much of `soundfile.SoundFile`'s interface as we use."""

    def __init__(self, file: IO[bytes]) -> None:
        self._frames = self._decode(file)
        first = next(self._frames, None)
        if first is None:
            raise ArgumentError("the clip has no samples")
        self._pending = first

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self._frames.close()

    def read(self, count: int, dtype: str, always_2d: bool) -> Array:
        """The next `count` samples as [sample, channel], or fewer at the end."""
        parts = [self._pending]
        length = len(self._pending)
        while length < count and (part := next(self._frames, None)) is not None:
            parts.append(part)
            length += len(part)
        samples = np.concatenate(parts, dtype=dtype)
        self._pending = samples[count:]
        return samples[:count]

    def _decode(self, file: IO[bytes]) -> Generator[Array]:
        """The samples of each frame. The first settles `samplerate` and `channels`, which a header may misstate."""
        with open_container(Lookahead(file)) as container:
            if not container.av.streams.audio:
                raise ArgumentError("it has no sound track")
            to_floats = av.AudioResampler("flt")
            for number, frame in enumerate(container.decode(container.av.streams.audio[0])):
                if number == 0:
                    self.samplerate: int = frame.sample_rate
                    self.channels: int = frame.layout.nb_channels
                try:
                    converted = to_floats.resample(frame)
                except ValueError:
                    raise ArgumentError("the sound changes its rate or its channels on the way") from None
                for part in converted:
                    yield part.to_ndarray().reshape(-1, self.channels)
