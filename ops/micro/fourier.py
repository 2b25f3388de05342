"""The signal library's ops from a frame of samples to its power spectrum, and back from a spectrum."""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.micro.checks import row_length, vector_length, whole_number
from flatlite.ops.micro.mixed_radix import RealTransform
from flatlite.ops.numerics.quantization import clip16
from flatlite.ops.registry import foreign_op

MIN_FFT_LENGTH = 4
MAX_FFT_LENGTH = 2**20


@foreign_op("SignalWindow", types="int16")
def window(x: Spec, weights: Spec, *, shift: int) -> Prepared:
    """Multiplies each frame by a window: `y = saturate(x × weights >> shift)`.

    x: int16 `[..., size]`
    weights: int16 `[size]`
    -> y: int16, in the shape of `x`
    shift: The weights' fractional bits
    """
    size = vector_length("weights", weights, np.int16)
    shift = whole_number("shift", shift, 0, 31)
    require(size and x.size % size == 0, f"its input {x} is not whole frames of {size}")

    def run(x: Array, weights: Array) -> Array:
        products = x.reshape(-1, size).astype(np.int32) * weights
        return clip16(products >> shift).astype(np.int16).reshape(x.shape)

    return Prepared(Formula(run), [x])


@foreign_op("SignalFftAutoScale", types="int16")
def fft_auto_scale(x: Spec) -> Prepared:
    """Shifts a frame left until its peak fills 16 bits, so that a fixed-point transform loses less.

    As on a device, a sample of −32768 hides the peak of those up to it, which may then wrap.

    x: int16 `[size]`
    -> y: int16 `[size]`
    -> scale_bits: An int32 scalar, the shift. It is 0 for silence
    """
    vector_length("input", x, np.int16)

    def run(x: Array) -> list[Array]:
        peak = _peak(x)
        bits = 15 - peak.bit_length() if peak else 0
        return [x << np.int16(bits), np.array(bits, np.int32)]

    return Prepared(Formula(run), [x, Spec((), np.int32)])


def _peak(x: Array) -> int:
    """The largest magnitude among int16 samples, as a device finds it.

    Its running peak wraps to −32768 at a sample of that value, and forgets all before it. The peak then follows
    negative samples for as long as they rise, so those do not count either.
    """
    wraps = np.flatnonzero(x == -(2**15))
    if wraps.size:
        last_wrap = wraps[-1]
        previous = x[last_wrap:-1]
        x = x[last_wrap + 1 :]
        has_recovered = np.logical_or.accumulate((x >= 0) | (x <= previous))
        x = x[has_recovered]
    return int(np.abs(x).max(initial=0))


@foreign_op("SignalRfft", types="int16 int32 float32")
def rfft(x: Spec, *, fft_length: int) -> Prepared:
    """The Fourier transform of real rows. In integers, the result is divided by `fft_length`.

    x: int16, int32 or float32 `[..., size]`, padded with zeros to `fft_length`
    -> spectrum: `[..., fft_length + 2]` of the same type: each bin's real part, then its imaginary part
    fft_length: Even, from 4 to 2^20, with no prime factor over 5
    """
    length = whole_number("fft_length", fft_length, MIN_FFT_LENGTH, MAX_FFT_LENGTH)
    size = row_length(x)
    require(size <= length, f"its input {x} is longer than its fft_length {length}")
    transform = RealTransform(length, x.dtype, is_inverse=False)
    out = x.shaped((*x.shape[:-1], length + 2))

    def run(x: Array) -> Array:
        rows = np.zeros((x.size // size, length), x.dtype)
        rows[:, :size] = x.reshape(-1, size)
        return transform(rows).reshape(out.shape)

    return Prepared(Formula(run), [out], work=_fft_work(out, length))


@foreign_op("SignalIrfft", types="int16 int32 float32")
def irfft(spectrum: Spec, *, fft_length: int) -> Prepared:
    """The inverse Fourier transform, to real rows. In every type, the sum is divided by `fft_length`.

    spectrum: int16, int32 or float32 `[..., fft_length + 2]`, as `SignalRfft` gives it
    -> x: `[..., fft_length]` of the same type
    fft_length: Even, from 4 to 2^20, with no prime factor over 5
    """
    length = whole_number("fft_length", fft_length, MIN_FFT_LENGTH, MAX_FFT_LENGTH)
    require(row_length(spectrum) == length + 2, f"its input is {spectrum}, expected rows of {length + 2}")
    transform = RealTransform(length, spectrum.dtype, is_inverse=True)
    out = spectrum.shaped((*spectrum.shape[:-1], length))

    def run(spectrum: Array) -> Array:
        x = transform(spectrum.reshape(-1, length + 2)).reshape(out.shape)
        # In integers, the transform's stages have already divided.
        return x / np.float32(length) if out.is_float else x

    return Prepared(Formula(run), [out], work=_fft_work(out, length))


def _fft_work(out: Spec, length: int) -> int:
    """An estimate of a transform's work, which grows as n log n."""
    return 100 * out.size * length.bit_length()


@foreign_op("SignalEnergy", types="int16")
def energy(spectrum: Spec, *, start_index: int, end_index: int) -> Prepared:
    """Each bin's squared magnitude.

    spectrum: int16 `[2 × bins]`, as `SignalRfft` gives it
    -> energy: uint32 `[bins]`. Bins out of the range are 0, where a device leaves them unwritten
    start_index: The first bin
    end_index: The bin after the last
    """
    bins = vector_length("input", spectrum, np.int16) // 2
    start = whole_number("start_index", start_index, 0, bins)
    end = whole_number("end_index", end_index, 0, bins)

    def run(spectrum: Array) -> Array:
        squares = spectrum[2 * start : 2 * end].astype(np.int64) ** 2
        energy = np.zeros(bins, np.uint32)
        energy[start:end] = squares[::2] + squares[1::2]
        return energy

    return Prepared(Formula(run), [Spec((bins,), np.uint32)])
