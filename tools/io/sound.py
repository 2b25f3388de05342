"""A sound clip as a model's input. It is decoded as it is needed, so it may be long, or still arriving."""

import io
from collections.abc import Iterator
from math import prod
from typing import IO, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.ops.numerics.quantization import saturate
from flatlite.tools.io.conversion import Numbers, Settings, convert, real_range
from flatlite.tools.loading import Port

# A quantised input with coarser steps than this, or that reaches no lower than that, was not calibrated on sound.
COARSEST_STEP, HIGHEST_FLOOR = 1 / 32, -0.01
FEATURES = "features, which `flatlite run --front-end FEATURES.tflite` can make"


class Excerpt(NamedTuple):
    samples: Array  # in the input's shape
    start: float  # seconds
    end: float


def read_sound(data: bytes, port: Port, settings: Settings, has_state: bool, notes: list[str]) -> list[Array]:
    """The clip in windows of the input's length, or whole if that is free."""
    windows = list(excerpts(io.BytesIO(data), port, settings, notes, may_overlap=not has_state, free_seconds=None))
    if len(windows) > 1:
        spans = f"{windows[0].end:.3f} s, the last from {windows[-1].start:.3f} s"
        notes.append(f"{port.name}: cut into {len(windows)} windows of {spans}")
    return list(convert(Numbers(np.stack([window.samples for window in windows])), port, settings.raw, notes))


def excerpts(
    file: IO[bytes] | int,
    port: Port,
    settings: Settings,
    notes: list[str],
    *,
    may_overlap: bool,
    free_seconds: int | None = 1,
) -> Iterator[Excerpt]:
    """A last window of mostly padding would be heard as silence, so it overlaps the one before if it may."""
    if settings.front_end:
        yield from settings.front_end(file, port, settings, notes, may_overlap, free_seconds)
        return
    axis = _time_axis(port, notes)
    clip = Clip(file, port, settings.rate or port.about.sample_rate, notes)
    length = prod(port.shape) if port.shape[axis] > 1 else free_seconds and free_seconds * clip.rate
    start, previous = 0, None
    for samples in clip.pieces(length):
        end, missing = start + len(samples), length - len(samples) if length else 0
        if missing and may_overlap and previous is not None:
            start, samples = start - missing, np.concatenate([previous[-missing:], samples])
        elif missing:
            notes.append(f"{port.name}: padded the clip with {missing} samples of silence")
            samples = np.pad(samples, (0, missing))
        previous = samples
        shape = [-1 if position == axis else 1 for position in range(len(port.shape))]
        yield Excerpt(as_taken(samples, port, settings.raw).reshape(shape), start / clip.rate, end / clip.rate)
        start = end
    if previous is None:
        raise ArgumentError("the clip has no samples")


def as_taken(samples: Array, port: Port, raw: bool) -> Array:
    """Plain int16 is PCM. Other inputs take real values."""
    is_pcm = port.dtype == np.int16 and (port.scale is None or raw)
    return saturate(np.rint(samples * 32768), np.int16) if is_pcm else samples


def is_quantised_for_sound(port: Port) -> bool:
    if port.scale is None:
        return False
    is_coarse = port.dtype.itemsize == 1 and port.scale.max() > COARSEST_STEP
    return bool(port.about.sample_rate) or not (is_coarse or real_range(port)[0] > HIGHEST_FLOOR)


def _time_axis(port: Port, notes: list[str]) -> int:
    lengths = [axis for axis, size in enumerate(port.shape) if size > 1]
    free = [axis for axis, size in enumerate(port.pattern) if size == -1]
    if len(lengths) > 1 or not (lengths or free):
        raise ArgumentError(f"input {port} cannot take sound, which is one run of samples; it may expect {FEATURES}")
    if port.scale is not None and not is_quantised_for_sound(port):
        low, high = real_range(port)
        raise ArgumentError(
            f"input {port} cannot take sound, which lies in -1..1: it holds {low:.4g}..{high:.4g} "
            f"in steps of {port.scale.max():.3g}, so it expects {FEATURES}"
        )
    if port.scale is None and not port.about.sample_rate:
        notes.append(f"{port.name}: given the clip's samples, though the model does not say that it takes sound")
    return (lengths or free)[-1]


class Clip:
    """Mono, at the wanted rate if there is one."""

    def __init__(self, file: IO[bytes] | int, port: Port, wanted_rate: int, notes: list[str]) -> None:
        try:
            import soundfile
            import soxr
        except (ImportError, OSError) as error:
            raise ArgumentError(f"sound needs pip install '.[audio]' in a clone of flatlite ({error})") from None
        self._failure = soundfile.LibsndfileError
        try:
            self._file = soundfile.SoundFile(file)
        except self._failure as error:
            raise ArgumentError(f"the sound cannot be decoded: {error.error_string}") from None
        self._file.seekable = lambda: False  # or it seeks after each read, which garbles MP3
        own_rate = self._file.samplerate
        self.rate: int = wanted_rate or own_rate
        self._resampler = soxr.ResampleStream(own_rate, self.rate, 1) if own_rate != self.rate else None
        if self._file.channels > 1:
            notes.append(f"{port.name}: mixed {self._file.channels} channels to mono")
        if not wanted_rate:
            notes.append(f"{port.name}: kept the clip's {own_rate} Hz; if the model expects otherwise, give --rate")
        elif self._resampler:
            notes.append(f"{port.name}: resampled {own_rate} Hz to {wanted_rate} Hz")

    def pieces(self, length: int | None) -> Iterator[Array]:
        """Of `length` samples, but for the last. With no length, one."""
        frames = -(-length * self._file.samplerate // self.rate) if length else 2**22
        pending, is_last = np.zeros(0, np.float32), False
        with self._file:
            while not is_last:
                try:
                    block = self._file.read(frames, dtype="float32", always_2d=True).mean(axis=1)
                except self._failure as error:
                    raise ArgumentError(f"the sound cannot be decoded: {error.error_string}") from None
                is_last = len(block) != frames
                block = self._resampler.resample_chunk(block, is_last) if self._resampler else block
                pending = np.append(pending, block)
                while length and len(pending) >= length:
                    piece, pending = np.split(pending, [length])
                    yield piece
        if len(pending):
            yield pending
