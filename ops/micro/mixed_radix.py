"""Real FFTs that round exactly as KISS FFT does, which is the library inside TFLite Micro.

A real signal is transformed as a complex one of half its length: its even samples plus i times its odd ones. That is a
mixed-radix Cooley–Tukey FFT, by decimation in time with radices 4, 2, 3 and 5. A last pass then separates the spectra
of the even and the odd samples, and combines them. The inverse does that pass first, in reverse.

Complex arrays have the real and imaginary parts on their first axis. The order of float sums is part of the result.
"""

from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import require

RADICES = 4, 2, 3, 5  # in the order in which they are divided out


class FloatScalars:
    """The scalar operations of the FFT, in float32. Nothing overflows, so nothing is scaled or wrapped."""

    working_type: Any = np.float32

    def twiddles(self, phases: Array) -> Array:
        """The complex numbers exp(i × phase)."""
        return np.array([np.cos(phases), np.sin(phases)], np.float32)

    def wrapped(self, x: Array) -> Array:
        """`x` as it would be once stored in the signal's own type."""
        return x

    def rounded(self, product: Array) -> Array:
        """A product of two numbers, back on the scale of one."""
        return product

    def scaled_down(self, x: Array, divisor: int) -> Array:
        """`x`, divided where that is needed to keep a sum of `divisor` terms in range."""
        return x

    def half(self, x: Array) -> Array:
        return x * np.float32(0.5)


class FixedPointScalars(FloatScalars):
    """The same operations in Q15 or Q31, held in int64. Each stage divides by its radix, and any overflow wraps."""

    working_type = np.int64

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.fractional_bits = 8 * dtype.itemsize - 1
        self.one = np.iinfo(dtype).max

    def twiddles(self, phases: Array) -> Array:
        return np.asarray(np.floor(0.5 + self.one * np.array([np.cos(phases), np.sin(phases)])), np.int64)

    def wrapped(self, x: Array) -> Array:
        return x.astype(self.dtype).astype(np.int64)

    def rounded(self, product: Array) -> Array:
        half_step = 1 << (self.fractional_bits - 1)
        return np.asarray((product + half_step) >> self.fractional_bits)

    def scaled_down(self, x: Array, divisor: int) -> Array:
        return self.rounded(x * (self.one // divisor))

    def half(self, x: Array) -> Array:
        return x.astype(np.int32).astype(np.int64) >> 1  # C sums both types in 32 bits


class RealTransform:
    """A real FFT of one length and type, or its inverse, with its twiddle factors. Call it on a matrix of rows.

    It goes between rows of `length` samples and rows of `length / 2 + 1` bins, each a real and an imaginary part.
    """

    def __init__(self, length: int, dtype: np.dtype[Any], is_inverse: bool) -> None:
        self.scalars = FloatScalars() if dtype.kind == "f" else FixedPointScalars(dtype)
        self.size = length // 2  # of the complex transform
        self.is_inverse = is_inverse

        self.radices: list[int] = []
        unfactored = self.size
        for radix in RADICES:
            while unfactored % radix == 0:
                self.radices.append(radix)
                unfactored //= radix
        require(length % 2 == 0 and unfactored == 1, f"its length {length} is not even, or has a prime factor over 5")

        sign = 1 if is_inverse else -1
        self.twiddles = self.scalars.twiddles(sign * 2 * np.pi * np.arange(self.size) / self.size)
        # Each bin k of the lower half is worked out together with its mirror image, size − k.
        self.low_bins = np.arange(1, self.size // 2 + 1)
        self.high_bins = self.size - self.low_bins
        self.split_twiddles = self.scalars.twiddles(sign * np.pi * (self.low_bins / self.size + 0.5))[:, None]

    def __call__(self, rows: Array) -> Array:
        """Transform each row. Its neighbouring pairs of numbers are taken as complex ones, in `z`: [2, rows, pairs]."""
        count, length = rows.shape
        z = rows.astype(self.scalars.working_type).reshape(count, length // 2, 2).transpose(2, 0, 1)
        if self.is_inverse:
            z = self._complex_fft(self._pack_spectrum(z))
        else:
            z = self._unpack_spectrum(self._complex_fft(z))
        return z.transpose(1, 2, 0).reshape(count, 2 * z.shape[2]).astype(rows.dtype)

    def _unpack_spectrum(self, z: Array) -> Array:
        """The spectrum of the real signal, from the spectrum `z` of its even samples plus i times its odd ones.

        `z` is [2, rows, size], and the result is [2, rows, size + 1]. Each bin k of the lower half is worked out with
        its mirror image, from what the even and the odd samples contribute to it:

            bins[k] = (even + odd) / 2        bins[size − k] = conj(even − odd) / 2
        """
        half = self.scalars.half
        even, odd = self._split_even_and_odd(z)
        bins = np.zeros((*z.shape[:2], self.size + 1), z.dtype)
        # The first bin and the last are real, and both come from z[0].
        real, imaginary = self.scalars.scaled_down(z[..., 0], 2)  # halved in fixed point only, so that the sum fits
        bins[0, :, 0] = real + imaginary
        bins[0, :, -1] = real - imaginary
        bins[..., self.low_bins] = half(even + odd)
        # The conjugate is taken before halving, since a fixed-point half rounds down.
        bins[..., self.high_bins] = half(even[0] - odd[0]), half(odd[1] - even[1])
        return bins

    def _pack_spectrum(self, bins: Array) -> Array:
        """The reverse of `_unpack_spectrum`: the input of the inverse complex FFT, from a real signal's spectrum."""
        even, odd = self._split_even_and_odd(bins)
        z = np.empty_like(bins[..., 1:])
        first = bins[0, :, 0]
        last = bins[0, :, -1]
        z[..., 0] = self.scalars.scaled_down(self.scalars.wrapped(np.array([first + last, first - last])), 2)
        z[..., self.low_bins] = even + odd
        z[..., self.high_bins] = _conjugate(even - odd)
        return self.scalars.wrapped(z)

    def _split_even_and_odd(self, z: Array) -> tuple[Array, Array]:
        """The even and the odd samples' shares of each low bin k: z[k] ± conj(z[size − k]), the second twiddled."""
        wrapped = self.scalars.wrapped
        low = self.scalars.scaled_down(z[..., self.low_bins], 2)
        high = self.scalars.scaled_down(wrapped(_conjugate(z[..., self.high_bins])), 2)
        even = wrapped(low + high)
        odd = wrapped(self._multiply(wrapped(low - high), self.split_twiddles))
        return even, odd

    def _complex_fft(self, z: Array, stage: int = 0) -> Array:
        """The FFT of each row of `z`, which is [2, rows, size], by the radices from `stage` on.

        A row is dealt out into `radix` interleaved parts, which the later stages transform as rows of their own.
        Their results are multiplied by twiddle factors, and combined by the radix's butterfly.
        """
        if stage == len(self.radices):
            return z
        radix = self.radices[stage]
        _, rows, size = z.shape
        part_size = size // radix
        parts = z.reshape(2, rows, part_size, radix).swapaxes(2, 3).reshape(2, rows * radix, part_size)
        spectra = self._complex_fft(parts, stage + 1)
        spectra = self.scalars.scaled_down(spectra, radix).reshape(2, rows, radix, part_size)

        # Bin k of part j takes the (j × k)th power of this size's root of unity. Part 0 needs none.
        powers = np.arange(1, radix)[:, None] * np.arange(0, self.size // radix, self.size // size)
        twiddled = self._multiply(spectra[:, :, 1:], self.twiddles[:, None, powers]).transpose(2, 0, 1, 3)
        butterfly: Any = {2: self._radix_2, 3: self._radix_3, 4: self._radix_4, 5: self._radix_5}[radix]
        return self.scalars.wrapped(np.concatenate(butterfly(spectra[:, :, 0], *twiddled), axis=2))

    def _multiply(self, a: Array, b: Array) -> Array:
        """The complex product, with each part rounded once."""
        return self.scalars.rounded(np.array([a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]))

    def _radix_2(self, a: Array, b: Array) -> list[Array]:
        """The butterfly that is the DFT of two points."""
        return [a + b, a - b]

    def _radix_3(self, a: Array, b: Array, c: Array) -> list[Array]:
        """The butterfly that is the DFT of three points. The cosine of a third of a circle is −½."""
        sine = self.twiddles[1, self.size // 3]
        middle = a - self.scalars.half(b + c)
        side = _times_i(self.scalars.rounded((b - c) * sine))
        return [a + (b + c), middle + side, middle - side]

    def _radix_4(self, a: Array, b: Array, c: Array, d: Array) -> list[Array]:
        """The butterfly that is the DFT of four points. Its factors are ±1 and ±i, so nothing is rounded."""
        even = a + c
        odd = b + d
        middle = a - c
        side = _times_i(b - d if self.is_inverse else d - b)
        return [even + odd, middle + side, even - odd, middle - side]

    def _radix_5(self, a: Array, b: Array, c: Array, d: Array, e: Array) -> list[Array]:
        """The butterfly that is the DFT of five points. Results 1 and 4 share their terms, as do 2 and 3."""
        rounded = self.scalars.rounded
        cos1, sin1 = self.twiddles[:, self.size // 5]
        cos2, sin2 = self.twiddles[:, self.size // 5 * 2]
        near = a + rounded((b + e) * cos1) + rounded((c + d) * cos2)
        far = a + rounded((b + e) * cos2) + rounded((c + d) * cos1)
        near_side = _times_i(rounded((b - e) * sin1) + rounded((c - d) * sin2))
        far_side = _times_i(rounded((b - e) * sin2) - rounded((c - d) * sin1))
        return [a + ((b + e) + (c + d)), near + near_side, far + far_side, far - far_side, near - near_side]


def _conjugate(z: Array) -> Array:
    return np.array([z[0], -z[1]])


def _times_i(z: Array) -> Array:
    return np.array([-z[1], z[0]])
