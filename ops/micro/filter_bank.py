"""The signal library's ops from a power spectrum to features: filter bank, root, noise reduction, gain control, log.

All are in fixed point, where Qn means n fractional bits. As on a device, what overflows 32 bits wraps.
"""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.graph import Context
from flatlite.ops.micro.checks import vector_length, whole_number
from flatlite.ops.registry import foreign_op

MAX_UINT32 = 2**32 - 1
BYTES_PER_BAND_ENTRY = 128  # charged against the limit on tensors, for the filter bank's tables and sums
PCAN_GAINS = 125
LN_2 = round(np.log(2) * 2**16)  # Q16
# How far log2(1 + f) lies above f, in Q16, at each 128th.
LOG_CORRECTION = np.round((np.log2(1 + np.arange(129) / 128) - np.arange(129) / 128) * 2**16).astype(np.int64)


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
    bins = vector_length("input", energy, np.uint32)
    bands = whole_number("num_channels", num_channels, 1) + 1
    weight_count = min(vector_length("weights", spec, np.int16) for spec in (weights, unweights))
    tables = bin_starts, weight_starts, widths
    require(all(vector_length("bands", spec, np.int16) >= bands for spec in tables), f"it needs {bands} bands")
    first_bin, first_weight, width = (spec.constant()[:bands].astype(np.int64) for spec in tables)
    width = np.maximum(width, 0)

    # Lay the bands end to end, with an entry for each bin of each. Band b has those from edges[b] to edges[b + 1].
    edges = np.append(0, np.cumsum(width))
    context.limits.check("tensor_bytes", BYTES_PER_BAND_ENTRY * int(edges[-1]), "its bands")
    place_in_band = np.arange(edges[-1]) - edges[:-1].repeat(width)
    bin_indices = first_bin.repeat(width) + place_in_band
    weight_indices = first_weight.repeat(width) + place_in_band
    has_weight = (weight_indices >= 0) & (weight_indices < weight_count)
    require(has_weight.all(), f"a band lies outside its {weight_count} weights")
    sides = np.array([unweights.constant()[weight_indices], weights.constant()[weight_indices]]).astype(np.uint64)
    # Bands are padded with zeros to whole blocks, which may reach past the spectrum.
    is_past_spectrum = (bin_indices < 0) | (bin_indices >= bins)
    require(bins and not sides[:, is_past_spectrum].any(), f"a band lies outside its {bins} bins")

    def run(energy: Array, *_: Array) -> Array:
        # Each band's sum is the difference of two prefix sums.
        prefix_sums = np.zeros((2, len(bin_indices) + 1), np.uint64)
        np.cumsum(sides * energy.take(bin_indices, mode="clip"), axis=1, out=prefix_sums[:, 1:])
        rising, falling = prefix_sums[:, edges[1:]] - prefix_sums[:, edges[:-1]]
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
        max_root = np.where(x > MAX_UINT32, MAX_UINT32, 2**16 - 1)
        root = np.minimum(_rounded_root(x).astype(np.int64), max_root)
        shift = whole_number("shift", scale_bits.item(), 0, 31)
        return np.asarray(root >> shift).astype(np.uint32)

    return Prepared(Formula(run), [Spec((channels,), np.uint32)])


def _rounded_root(x: Array) -> Array:
    """The integer nearest to the square root of each uint64, exactly."""
    root: Array = np.minimum(np.sqrt(x), MAX_UINT32).astype(np.uint64)
    root[root * root > x] -= 1  # float64 rounds a number just under a square up to it
    root[x - root * root > root] += 1  # x is then past (root + ½)², which is root² + root + ¼
    return root


class SpectralSubtraction(NamedTuple):
    """The record of noise reduction by spectral subtraction, where each channel's noise is a moving average.

    noise = x × new share + noise × old share
    y     = max(x − noise, x × min_share)
    """

    smoothing: Array  # the shares, as uint64 [new or old, even or odd channel]
    min_share: np.uint64
    share_bits: np.uint64  # the fractional bits of all shares
    noise_bits: np.uint32  # and those of the noise
    clamps: bool  # the noise is kept at or below x

    def run(self, x: Array, *, state: list[Array]) -> list[Array]:
        (noise,) = state
        signal = x << self.noise_bits
        parity = np.arange(len(x)) & 1
        new_share, old_share = self.smoothing[:, parity]
        noise[...] = (signal * new_share + noise * old_share) >> self.share_bits
        removed = np.minimum(noise, signal)
        if self.clamps:
            noise[...] = removed
        floor = ((x.astype(np.uint64) * self.min_share) >> self.share_bits).astype(np.uint32)
        return [np.maximum((signal - removed) >> self.noise_bits, floor), noise.copy()]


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
        smoothing=np.array([whole_number("smoothing", share, 0) for share in shares], np.uint64).reshape(2, 2),
        min_share=np.uint64(whole_number("min_signal_remaining", min_signal_remaining, 0)),
        share_bits=np.uint64(whole_number("spectral_subtraction_bits", spectral_subtraction_bits, 0, 63)),
        noise_bits=np.uint32(whole_number("smoothing_bits", smoothing_bits, 0, 31)),
        clamps=bool(clamping),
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
    channels = vector_length("input", x, np.uint32)
    shift = np.uint64(whole_number("snr_shift", snr_shift, 0, 63))
    require(vector_length("noise", noise, np.uint32) == channels, f"its noise {noise} does not fit its input {x}")
    require(vector_length("gains", gains, np.int16) >= PCAN_GAINS, f"its gains are {gains}, expected {PCAN_GAINS}")

    def run(x: Array, noise: Array, gains: Array) -> Array:
        snr = ((x.astype(np.uint64) * _pcan_gain(noise, gains)) >> shift).astype(np.uint32)  # Q12
        quarter_square = (snr * snr) >> 20  # from Q24 to Q6, and two bits more
        less_one = (snr >> 6) - (1 << 6)
        return np.asarray(np.where(snr < (2 << 12), quarter_square, less_one))

    return Prepared(Formula(run), [x])


def _pcan_gain(noise: Array, gains: Array) -> Array:
    """The gain for each level of noise, from a table with the gains for 0 and 1, and a parabola for each octave."""
    octave, fraction = _octave_and_fraction(noise, 10)
    fraction = fraction.astype(np.int32)
    first_coefficient = 4 * octave - 2
    constant, linear, quadratic = gains[first_coefficient + np.arange(3)[:, None]].astype(np.int32)
    slope = ((quadratic * fraction) >> 5) + (linear << 5)  # by Horner's rule, with 5 fractional bits
    parabola = constant + ((slope * fraction + 2**14) >> 15)
    gain: Array = np.where(noise < 2, gains[noise & 1], parabola)
    return gain.astype(np.int16).astype(np.uint32)


@foreign_op("SignalFilterBankLog", types="uint32")
def log(x: Spec, *, output_scale: int, input_correction_bits: int) -> Prepared:
    """`y = output_scale × ln(x << input_correction_bits)`, from a table. It is 0 for 0, and at most 32767.

    x: uint32 `[channels]`
    -> y: int16 `[channels]`
    output_scale: Multiplies the logarithm
    input_correction_bits: From 0 to 31
    """
    channels = vector_length("input", x, np.uint32)
    scale = whole_number("output_scale", output_scale, 0)
    correction = np.uint32(whole_number("input_correction_bits", input_correction_bits, 0, 31))

    def run(x: Array) -> Array:
        natural_log = (LN_2 * _log2(x << correction) + 2**15) >> 16  # Q16
        scaled = (scale * natural_log + 2**15) & MAX_UINT32
        return np.asarray(np.minimum(scaled >> 16, 2**15 - 1), np.int16)

    return Prepared(Formula(run), [Spec((channels,), np.int16)])


def _log2(x: Array) -> Array:
    """log2(x) in Q16: its octave, plus its fraction, plus a correction that is interpolated from a table."""
    octave, fraction = _octave_and_fraction(x, 16)
    segment = fraction >> 9  # which of the table's 128 it is in
    place_in_segment = fraction & (2**9 - 1)
    left = LOG_CORRECTION[segment]
    right = LOG_CORRECTION[segment + 1]
    # A device shifts by 16 here, and not by the segment's 9 bits.
    return np.asarray((octave << 16) + fraction + left + (((right - left) * place_in_segment) >> 16))


def _octave_and_fraction(x: Array, bits: int) -> tuple[Array, Array]:
    """The integers for which x = 2^octave × (1 + fraction / 2^bits), rounded down. 0 counts as 1."""
    mantissa, exponent = np.frexp(np.maximum(x, 1).astype(np.float64))
    octave = exponent.astype(np.int64) - 1
    fraction = ((2 * mantissa - 1) * 2**bits).astype(np.int64)
    return octave, fraction
