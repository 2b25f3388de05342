"""TensorFlow's Mfcc: mel-frequency cepstral coefficients, worked out in float64."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.graph import Context
from flatlite.ops.registry import built_in

ENERGY_FLOOR = 1e-12  # which keeps the logarithm finite


class Mfcc(NamedTuple):
    """The record of `log(max(sqrt(power) @ filter bank, ENERGY_FLOOR)) @ DCT matrix`, for a squared spectrogram."""

    lowest_hertz: float
    highest_hertz: float
    bands: int
    coefficients: int

    def run(self, power: Array, sample_rate: Array) -> Array:
        first_bin, filter_bank = self.filter_bank(int(sample_rate.item()), power.shape[-1])
        magnitudes = np.sqrt(power[..., first_bin : first_bin + len(filter_bank)], dtype=np.float64)
        log_energies = np.log(np.maximum(magnitudes @ filter_bank, ENERGY_FLOOR))
        return np.asarray(log_energies @ self.dct_matrix(), np.float32)

    def filter_bank(self, rate: int, bins: int) -> tuple[int, Array]:
        """The first bin that is in the range of frequencies, and the mel filter bank as [bins in range, bands].

        The bands are triangles that are evenly spaced in mels, and overlap by half.
        """
        require(rate > 0, f"its sample rate is {rate}, expected a positive number")
        hertz_per_bin = rate / 2 / (bins - 1)
        first = int(1.5 + self.lowest_hertz / hertz_per_bin)
        last = int(self.highest_hertz / hertz_per_bin)
        require(last < bins, f"its upper limit of {self.highest_hertz} Hz is over half the sample rate {rate}")

        # On a scale where the range runs from 0 to bands + 1, the triangles peak at 1, 2, … and reach 1 to each side.
        low, high = _mels([self.lowest_hertz, self.highest_hertz])
        bin_mels = _mels(np.arange(first, last + 1) * hertz_per_bin)
        places = (bin_mels - low) / (high - low) * (self.bands + 1)
        peaks = np.arange(1, self.bands + 1)
        return first, np.maximum(1 - np.abs(places[:, None] - peaks), 0)

    def dct_matrix(self) -> Array:
        """The DCT-II as [bands, coefficients], times sqrt(2 / bands)."""
        angles = np.outer(np.arange(self.bands) + 0.5, np.arange(self.coefficients)) * (np.pi / self.bands)
        return np.asarray(np.cos(angles) * np.sqrt(2 / self.bands))


@built_in("Mfcc", types="float32")
def mfcc(
    power: Spec,
    sample_rate: Spec,
    *,
    context: Context,
    upper_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
    lower_frequency_limit: float = 0,
) -> Prepared:
    """TensorFlow's mel-frequency cepstral coefficients.

    `coefficients = DCT-II(log(max(sqrt(power) @ triangles, 1e-12))) × sqrt(2 / bands)`, where the triangular bands
    are even in mels, and overlap by half.

    power: float32 `[channels, frames, bins]`, a squared `AudioSpectrogram`
    sample_rate: One int32, in hertz
    -> coefficients: float32 `[channels, frames, dct_coefficient_count]`
    upper_frequency_limit: In hertz, at most half the sample rate
    filterbank_channel_count: The number of bands
    dct_coefficient_count: At most the number of bands
    lower_frequency_limit: In hertz
    """
    op = Mfcc(lower_frequency_limit, upper_frequency_limit, int(filterbank_channel_count), int(dct_coefficient_count))
    require(power.ndim == 3 and power.shape[2] >= 2, f"its input is {power}, expected [channels, frames, 2 or more]")
    require(sample_rate.size == 1 and sample_rate.dtype == np.int32, f"its rate is {sample_rate}, expected one int32")
    require(0 <= op.lowest_hertz < op.highest_hertz, f"{op.lowest_hertz} to {op.highest_hertz} Hz is not a range")
    require(0 < op.coefficients <= op.bands, f"{op.bands} bands cannot give {op.coefficients} coefficients")
    channels, frames, bins = power.shape
    # The filter bank, the DCT matrix and the energies are each float64, with an axis of bands.
    largest_array_bytes = 8 * op.bands * max(bins, op.coefficients, channels * frames)
    context.limits.check("tensor_bytes", largest_array_bytes, "its filter bank")
    return Prepared(op, [Spec((channels, frames, op.coefficients))])


def _mels(hertz: ArrayLike) -> Array:
    """Frequencies on the mel scale."""
    return np.asarray(1127 * np.log1p(np.asarray(hertz) / 700))
