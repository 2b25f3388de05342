"""A sound clip as a model's input."""

import io
from math import prod

import numpy as np

from flatlite.ops.numerics.quantization import saturate
from flatlite.schema.errors import ArgumentError
from flatlite.schema.model import Array
from flatlite.tools.io.conversion import Numbers, Settings, convert
from flatlite.tools.loading import Port


def read_sound(data: bytes, port: Port, settings: Settings, is_stream: bool, notes: list[str]) -> list[Array]:
    """The clip in windows of the input's length. A model with state `is_stream`, and must hear no sample twice."""
    lengths = [axis for axis, size in enumerate(port.shape) if size > 1]
    free = [axis for axis, size in enumerate(port.pattern) if size == -1]
    if len(lengths) > 1 or not (lengths or free):
        raise ArgumentError(f"input {port} cannot take sound, which is one run of samples; it may expect features")
    samples, rate = _decoded(data, port, settings.rate or port.about.sample_rate, notes)
    if port.dtype == np.int16 and (port.scale is None or settings.raw):
        samples = saturate(np.rint(samples * 32768), np.int16)
    samples = convert(Numbers(samples), port, settings.raw, notes)
    if not lengths:
        return [samples.reshape([-1 if axis == free[-1] else 1 for axis in range(len(port.shape))])]

    length = prod(port.shape)
    if len(samples) < length or (is_stream and len(samples) % length):
        notes.append(f"{port.name}: padded the clip with {-len(samples) % length} samples of silence")
        samples = np.pad(samples, (0, -len(samples) % length), constant_values=port.zero_point.item())
    # A last window of mostly padding would be heard as silence, so it overlaps the one before.
    starts = [min(start, len(samples) - length) for start in range(0, len(samples), length)]
    if len(starts) > 1:
        spans = f"{length / rate:.3f} s, the last from {starts[-1] / rate:.3f} s"
        notes.append(f"{port.name}: cut into {len(starts)} windows of {spans}")
    return [samples[start : start + length].reshape(port.shape) for start in starts]


def _decoded(data: bytes, port: Port, wanted_rate: int, notes: list[str]) -> tuple[Array, int]:
    try:
        import soundfile
        import soxr
    except (ImportError, OSError) as error:
        raise ArgumentError(f"reading sound needs pip install '.[audio]' in a clone of flatlite ({error})") from None
    try:
        channels, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ArgumentError(f"the sound cannot be decoded: {error.error_string}") from None
    if channels.shape[1] > 1:
        notes.append(f"{port.name}: mixed {channels.shape[1]} channels to mono")
    samples = channels.mean(axis=1)
    if not wanted_rate:
        notes.append(f"{port.name}: kept the clip's {rate} Hz; if the model expects otherwise, give --rate")
    elif rate != wanted_rate:
        notes.append(f"{port.name}: resampled {rate} Hz to {wanted_rate} Hz")
        samples = soxr.resample(samples, rate, wanted_rate)
    if not len(samples):
        raise ArgumentError("the clip has no samples")
    return samples, wanted_rate or rate
