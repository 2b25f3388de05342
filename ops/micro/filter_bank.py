"""The signal library's way from a power spectrum to features. As on a device, what overflows 32 bits wraps."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.graph import Context
from flatlite.ops.micro.checks import vector_length, whole_number
from flatlite.ops.registry import foreign_op

LOW_32 = 2**32 - 1
LN_2 = round(np.log(2) * 2**16)
# How far log2(1 + f) lies above f, in Q16, at each 128th.
LOG_BULGE = np.round((np.log2(1 + np.arange(129) / 128) - np.arange(129) / 128) * 2**16).astype(np.int64)


@foreign_op("SignalFilterBank", types="uint32")
def filter_bank(
    energy: Spec,
    weights: Spec,
    unweights: Spec,
    bin_starts: Spec,
    weight_starts: Spec,
    widths: Spec,
    *,
    context: Context,
    num_channels: int,
) -> Prepared:
    """Sums a spectrum into overlapping triangular channels.

    The bins form `num_channels + 1` bands. Channel `c` is band `c` by `unweights` plus band `c + 1` by `weights`.

    energy: uint32 `[bins]`
    weights: An int16 vector of the triangles' falling sides
    unweights: Likewise, their rising sides
    bin_starts: int16 `[num_channels + 1]`, each band's first bin
    weight_starts: Likewise, its first weight
    widths: Likewise, its number of bins
    -> channels: uint64 `[num_channels]`
    num_channels: The number of triangles
    """
    bins, bands = vector_length("input", energy, np.uint32), whole_number("num_channels", num_channels, 1) + 1
    known = min(vector_length("weights", spec, np.int16) for spec in (weights, unweights))
    tables = bin_starts, weight_starts, widths
    require(all(vector_length("bands", spec, np.int16) >= bands for spec in tables), f"it needs {bands} bands")
    first_bin, first_weight, width = (spec.constant()[:bands].astype(np.int64) for spec in tables)
    edges = np.append(0, np.cumsum(width := np.maximum(width, 0)))
    context.limits.check("tensor_bytes", 128 * int(edges[-1]), "its bands")
    in_band = np.arange(edges[-1]) - edges[:-1].repeat(width)
    taken, weighed = first_bin.repeat(width) + in_band, first_weight.repeat(width) + in_band
    require(((weighed >= 0) & (weighed < known)).all(), f"a band lies outside its {known} weights")
    sides = np.array([unweights.constant()[weighed], weights.constant()[weighed]]).astype(np.uint64)
    # Bands are padded with zeros to whole blocks, which may reach past the spectrum.
    require(bins and not sides[:, (taken < 0) | (taken >= bins)].any(), f"a band lies outside its {bins} bins")

    def run(energy: Array, *_: Array) -> Array:
        totals = np.zeros((2, len(taken) + 1), np.uint64)
        np.cumsum(sides * energy.take(taken, mode="clip"), axis=1, out=totals[:, 1:])
        rising, falling = totals[:, edges[1:]] - totals[:, edges[:-1]]
        return np.asarray(rising[:-1] + falling[1:])

    return Prepared(Formula(run), [Spec((bands - 1,), np.uint64)], work=sides.size)


@foreign_op("SignalFilterBankSquareRoot", types="uint64")
def square_root(x: Spec, scale_bits: Spec) -> Prepared:
    """`y = round(sqrt(x)) >> scale_bits`, which undoes `SignalFftAutoScale`.

    x: uint64 `[channels]`. The root of a 32-bit number is held to 16 bits, and that of any other to 32
    scale_bits: An int32 scalar, from 0 to 31
    -> y: uint32 `[channels]`
    """
    channels = vector_length("input", x, np.uint64)
    require(scale_bits.size == 1 and scale_bits.dtype == np.int32, f"its shift is {scale_bits}, expected one int32")

    def run(x: Array, scale_bits: Array) -> Array:
        root = np.minimum(np.sqrt(x), LOW_32).astype(np.uint64)
        root -= root * root > x  # float64 rounds a number just under a square up to it
        root += x - root * root > root
        held = np.minimum(root.astype(np.int64), np.where(x > LOW_32, LOW_32, 2**16 - 1))
        return np.asarray(held >> whole_number("shift", scale_bits.item(), 0, 31)).astype(np.uint32)

    return Prepared(Formula(run), [Spec((channels,), np.uint32)])


class SpectralSubtraction(NamedTuple):
    smoothing: Array  # uint64 [new or old, even or odd channel]
    least_share: np.uint64
    share_bits: np.uint64
    extra_bits: np.uint32
    clamps: bool

    def run(self, x: Array, *, state: list[Array]) -> list[Array]:
        (noise,), signal, (new, old) = state, x << self.extra_bits, self.smoothing[:, np.arange(len(x)) & 1]
        noise[...] = (signal * new + noise * old) >> self.share_bits
        removed = np.minimum(noise, signal)
        if self.clamps:
            noise[...] = removed
        floor = (x.astype(np.uint64) * self.least_share >> self.share_bits).astype(np.uint32)
        return [np.maximum((signal - removed) >> self.extra_bits, floor), noise.copy()]


@foreign_op("SignalFilterBankSpectralSubtraction", types="uint32")
def spectral_subtraction(
    x: Spec,
    *,
    num_channels: int,
    smoothing: int,
    one_minus_smoothing: int,
    alternate_smoothing: int,
    alternate_one_minus_smoothing: int,
    min_signal_remaining: int,
    spectral_subtraction_bits: int,
    smoothing_bits: int,
    clamping: bool,
) -> Prepared:
    """Subtracts each channel's noise, a moving average that is kept between runs and starts at 0.

    x: uint32 `[num_channels]`
    -> y: uint32 `[num_channels]`
    -> noise: uint32 `[num_channels]`, shifted left by `smoothing_bits`
    num_channels: The length of `x`
    smoothing: The new value's share in the average, for even channels
    one_minus_smoothing: The old average's share
    alternate_smoothing: As `smoothing`, for odd channels
    alternate_one_minus_smoothing: Likewise
    min_signal_remaining: The share of `x` that is always left
    spectral_subtraction_bits: The fractional bits of those shares
    smoothing_bits: The fractional bits of the average
    clamping: Hold the average at or below `x`
    """
    require(vector_length("input", x, np.uint32) == num_channels, f"its input {x} is not its num_channels long")
    shares = smoothing, alternate_smoothing, one_minus_smoothing, alternate_one_minus_smoothing
    op = SpectralSubtraction(
        np.array([whole_number("smoothing", share, 0) for share in shares], np.uint64).reshape(2, 2),
        np.uint64(whole_number("min_signal_remaining", min_signal_remaining, 0)),
        np.uint64(whole_number("spectral_subtraction_bits", spectral_subtraction_bits, 0, 63)),
        np.uint32(whole_number("smoothing_bits", smoothing_bits, 0, 31)),
        bool(clamping),
    )
    return Prepared(op, [x, x], state=[Spec(x.shape, np.uint32)])


@foreign_op("SignalPCAN", types="uint32")
def pcan(x: Spec, noise: Spec, gains: Spec, *, snr_shift: int) -> Prepared:
    """Per-channel amplitude normalisation: a gain that depends on the noise, then a curve that mutes what is faint.

    With `snr = x × gain(noise) >> snr_shift` in Q12, `y` is `snr² / 4` below 2 and `snr − 1` from there, in Q6.

    x: uint32 `[channels]`
    noise: uint32 `[channels]`, from `SignalFilterBankSpectralSubtraction`
    gains: int16 `[125]`. Those for 0 and 1, then four numbers for each octave: a parabola's three, and one unused
    -> y: uint32 `[channels]`
    snr_shift: From 0 to 63
    """
    channels, shift = vector_length("input", x, np.uint32), np.uint64(whole_number("snr_shift", snr_shift, 0, 63))
    require(vector_length("noise", noise, np.uint32) == channels, f"its noise {noise} does not fit its input {x}")
    require(vector_length("gains", gains, np.int16) >= 125, f"its gains are {gains}, expected 125")

    def run(x: Array, noise: Array, gains: Array) -> Array:
        octave, place = _octave_and_fraction(noise, 10)
        start, slope, bend = gains[4 * octave + np.arange(-2, 1)[:, None]].astype(np.int32)
        place = place.astype(np.int32)
        curve = start + ((((bend * place >> 5) + (slope << 5)) * place + 2**14) >> 15)
        gain = np.where(noise < 2, gains[noise & 1], curve).astype(np.int16).astype(np.uint32)
        snr = (x.astype(np.uint64) * gain >> shift).astype(np.uint32)
        return np.asarray(np.where(snr < 2 << 12, snr * snr >> 20, (snr >> 6) - 64))

    return Prepared(Formula(run), [x])


@foreign_op("SignalFilterBankLog", types="uint32")
def log(x: Spec, *, output_scale: int, input_correction_bits: int) -> Prepared:
    """`y = output_scale × ln(x << input_correction_bits)`, from a table. It is 0 for 0, and at most 32767.

    x: uint32 `[channels]`
    -> y: int16 `[channels]`
    output_scale: Multiplies the logarithm
    input_correction_bits: From 0 to 31
    """
    channels, scale = vector_length("input", x, np.uint32), whole_number("output_scale", output_scale, 0)
    correction = np.uint32(whole_number("input_correction_bits", input_correction_bits, 0, 31))

    def run(x: Array) -> Array:
        octave, fraction = _octave_and_fraction(x << correction, 16)
        left, right = LOG_BULGE[fraction >> 9], LOG_BULGE[(fraction >> 9) + 1]
        log2 = (octave << 16) + fraction + left + ((right - left) * (fraction & 511) >> 16)
        scaled = (scale * ((LN_2 * log2 + 2**15) >> 16) + 2**15) & LOW_32
        return np.asarray(np.minimum(scaled >> 16, 2**15 - 1), np.int16)

    return Prepared(Formula(run), [Spec((channels,), np.int16)])


def _octave_and_fraction(x: Array, bits: int) -> tuple[Array, Array]:
    """x = 2^octave × (1 + fraction / 2^bits), rounded down. 0 counts as 1."""
    mantissa, exponent = np.frexp(np.maximum(x, 1).astype(np.float64))
    return exponent.astype(np.int64) - 1, ((2 * mantissa - 1) * 2**bits).astype(np.int64)
