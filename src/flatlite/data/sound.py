"""A sound clip as a model's input: mixed to mono, resampled, and cut into windows of the input's length.

It is decoded as it is needed, so it may be long, or still arriving.
"""

import io
import re
from collections.abc import Iterator
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, MissingSettingError
from flatlite.base.integers import ceil_div
from flatlite.data.conversion import ConversionOptions, Numbers, convert, real_range
from flatlite.data.ports import Port
from flatlite.ops.numerics.quantization import saturate

# Sound swings finely around 0. So a quantised input was not calibrated on it if it has 8 bits and a larger scale than
# MAX_SOUND_SCALE, or if its lowest value is above MAX_SOUND_FLOOR.
MAX_SOUND_SCALE = 1 / 32
MAX_SOUND_FLOOR = -0.01
PCM_FULL_SCALE = 32768
WHOLE_CLIP_BLOCK = 2**22  # samples to decode at a time, for a clip that is wanted whole
FFMPEG_MAGIC = rb"....ftyp|\x1aE\xdf\xa3|\xff[\xf0\xf1\xf8\xf9]"  # MP4 as in M4A, WebM, and bare AAC
FEATURES_ADVICE = "features, which `flatlite run --front-end FEATURES.tflite` can make"


class Window(NamedTuple):
    """A stretch of a clip, and when it starts and ends in seconds."""

    values: Array  # its samples, or the features that a front end made of them
    start: float
    end: float


def read_sound(data: bytes, port: Port, settings: ConversionOptions, has_state: bool, notes: list[str]) -> list[Array]:
    """The arrays that an input takes for a sound file: windows of its length, or the whole clip if that is free."""
    windows = list(clip_windows(io.BytesIO(data), port, settings, notes, may_overlap=not has_state, free_seconds=None))
    if len(windows) > 1:
        spans = f"{windows[0].end:.3f} s, the last from {windows[-1].start:.3f} s"
        notes.append(f"{port.name}: cut into {len(windows)} windows of {spans}")
    stacked = np.stack([window.values for window in windows])
    return list(convert(Numbers(stacked), port, settings.raw, notes))


def clip_windows(
    file: IO[bytes] | int,
    port: Port,
    settings: ConversionOptions,
    notes: list[str],
    *,
    may_overlap: bool,
    free_seconds: int | None = 1,
) -> Iterator[Window]:
    """Decode a clip, from a file or a descriptor, into successive windows in the input's shape.

    A last window of mostly padding would be heard as silence, so it overlaps the one before if `may_overlap`.
    An input whose length is free gets windows of `free_seconds`, or with None the whole clip.
    """
    if settings.front_end:
        yield from settings.front_end(file, port, settings, notes, may_overlap, free_seconds)
        return
    time_axis = _time_axis(port, notes)
    shape = [1] * len(port.shape)
    shape[time_axis] = -1
    rate = settings.rate or port.about.sample_rate
    clip = Clip(file, port, rate, notes)
    if not (rate or settings.may_assume):
        raise unknown_rate(port)

    length = None
    if port.shape[time_axis] > 1:
        length = prod(port.shape)
    elif free_seconds:
        length = free_seconds * clip.rate

    start = 0
    previous = None
    for samples in clip.pieces(length):
        end = start + len(samples)
        missing = length - len(samples) if length else 0
        if missing and may_overlap and previous is not None:
            start -= missing
            samples = np.concatenate([previous[-missing:], samples])
        elif missing:
            notes.append(f"{port.name}: padded the clip with {missing} samples of silence")
            samples = np.pad(samples, (0, missing))
        values = encode_samples(samples, port, settings.raw).reshape(shape)
        yield Window(values, start / clip.rate, end / clip.rate)
        previous = samples
        start = end
    if previous is None:
        raise ArgumentError("the clip has no samples")


def unknown_rate(port: Port) -> MissingSettingError:
    """The refusal of sound for an input whose sample rate nothing tells."""
    return MissingSettingError(
        f"the model does not say what sample rate input {port.name!r} hears, and a wrong one changes pitch and speed: "
        "give --rate (in Python, rate=) with the rate that it was trained on, such as 16000, 22050 or 44100"
    )


def encode_samples(samples: Array, port: Port, raw: bool) -> Array:
    """Samples of −1..1 as PCM, for an input of plain int16. Other inputs take them as real values."""
    is_pcm = port.dtype == np.int16 and (port.scale is None or raw)
    if is_pcm:
        return saturate(np.rint(samples * PCM_FULL_SCALE), np.int16)
    return samples


def is_quantised_for_sound(port: Port) -> bool:
    """Whether an input is quantised, and either has a sample rate in the metadata or a range that suits samples."""
    if port.scale is None:
        return False
    if port.about.sample_rate:
        return True
    if port.dtype.itemsize == 1 and port.scale.max() > MAX_SOUND_SCALE:
        return False
    lowest, _ = real_range(port)
    return bool(lowest <= MAX_SOUND_FLOOR)


def _time_axis(port: Port, notes: list[str]) -> int:
    """The axis that an input's samples lie along: its only one over 1, or else its last free one.

    Refuses an input that cannot be meant for samples.
    """
    long_axes = [axis for axis, size in enumerate(port.shape) if size > 1]
    free_axes = [axis for axis, size in enumerate(port.pattern) if size == -1]
    if len(long_axes) > 1 or not (long_axes or free_axes):
        raise ArgumentError(
            f"input {port} cannot take sound, which is one run of samples; it may expect {FEATURES_ADVICE}"
        )
    if port.scale is not None and not is_quantised_for_sound(port):
        low, high = real_range(port)
        raise ArgumentError(
            f"input {port} cannot take sound, which lies in -1..1: it holds {low:.4g}..{high:.4g} "
            f"in steps of {port.scale.max():.3g}, so it expects {FEATURES_ADVICE}"
        )
    if port.scale is None and not port.about.sample_rate:
        notes.append(f"{port.name}: given the clip's samples, though the model does not say that it takes sound")
    return long_axes[0] if long_axes else free_axes[-1]


def _needs_ffmpeg(file: IO[bytes]) -> bool:
    """Whether a seekable file is in a format that libsndfile lacks."""
    start = file.read(8)
    file.seek(0)
    return bool(re.match(FFMPEG_MAGIC, start, re.S))


class Clip:
    """A streaming decoder for one sound file, which gives mono float32 samples at `rate` Hz.

    That is the wanted rate or, if that is 0, the file's own.
    """

    def __init__(self, file: IO[bytes] | int, port: Port, wanted_rate: int, notes: list[str]) -> None:
        try:
            import soundfile
            import soxr
        except (ImportError, OSError) as error:
            raise ArgumentError(f"sound needs pip install '.[audio]' in a clone of flatlite ({error})") from None
        self._decoder_error = soundfile.LibsndfileError
        self._file: Any
        if not isinstance(file, int) and _needs_ffmpeg(file):
            from flatlite.data.recordings import Recording

            self._file = Recording(file)
        else:
            try:
                self._file = soundfile.SoundFile(file)
            except self._decoder_error as error:
                raise ArgumentError(f"the sound cannot be decoded: {error.error_string}") from None
            self._file.seekable = lambda: False  # or it seeks after each read, which garbles MP3

        own_rate = self._file.samplerate
        self.rate: int = wanted_rate or own_rate
        self._resampler = soxr.ResampleStream(own_rate, self.rate, 1) if own_rate != self.rate else None
        if self._file.channels > 1:
            notes.append(f"{port.name}: mixed {self._file.channels} channels to mono")
        if not wanted_rate:
            notes.append(f"{port.name}: kept the clip's {own_rate} Hz, as any rate will do here")
        elif self._resampler:
            notes.append(f"{port.name}: resampled {own_rate} Hz to {wanted_rate} Hz")

    def pieces(self, length: int | None) -> Iterator[Array]:
        """The clip in pieces of `length` samples, of which the last may be shorter. With no length, in one piece."""
        # Asking for no more than one piece needs keeps a live stream from waiting.
        block_length = ceil_div(length * self._file.samplerate, self.rate) if length else WHOLE_CLIP_BLOCK
        pending = np.zeros(0, np.float32)
        is_last = False
        with self._file:
            while not is_last:
                block = self._read_mono(block_length)
                is_last = len(block) != block_length
                if self._resampler:
                    block = self._resampler.resample_chunk(block, is_last)
                pending = np.append(pending, block)
                while length and len(pending) >= length:
                    yield pending[:length]
                    pending = pending[length:]
        if len(pending):
            yield pending

    def _read_mono(self, count: int) -> Array:
        """Up to `count` more samples at the file's own rate, as the mean of its channels."""
        try:
            channels = self._file.read(count, dtype="float32", always_2d=True)
        except self._decoder_error as error:
            raise ArgumentError(f"the sound cannot be decoded: {error.error_string}") from None
        return np.asarray(channels.mean(axis=1))
