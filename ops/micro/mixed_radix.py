"""Real Fourier transforms that round as KISS FFT does, which is the library inside TFLite Micro.

A real signal is transformed as a complex one of half its length, by decimation in time with radices 4, 2, 3 and 5.
Complex arrays have the real and imaginary parts on their first axis. The order of float sums is part of the result.
"""

from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import require


class FloatParts:
    """Nothing overflows, so nothing is scaled."""

    held_as: Any = np.float32

    def unit(self, phases: Array) -> Array:
        return np.array([np.cos(phases), np.sin(phases)], np.float32)

    def stored(self, x: Array) -> Array:
        return x

    def rounded(self, product: Array) -> Array:
        return product

    def shrunk(self, x: Array, divisor: int) -> Array:
        return x

    def half(self, x: Array) -> Array:
        return x * np.float32(0.5)


class FixedParts(FloatParts):
    """Q15 or Q31. Each stage divides by its radix, and what still overflows wraps."""

    held_as = np.int64

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.bits, self.one = dtype, 8 * dtype.itemsize - 1, np.iinfo(dtype).max

    def unit(self, phases: Array) -> Array:
        return np.asarray(np.floor(0.5 + self.one * np.array([np.cos(phases), np.sin(phases)])), np.int64)

    def stored(self, x: Array) -> Array:
        return x.astype(self.dtype).astype(np.int64)

    def rounded(self, product: Array) -> Array:
        return np.asarray((product + (1 << self.bits - 1)) >> self.bits)

    def shrunk(self, x: Array, divisor: int) -> Array:
        return self.rounded(x * (self.one // divisor))

    def half(self, x: Array) -> Array:
        return x.astype(np.int32).astype(np.int64) >> 1  # C sums both types in 32 bits


class RealTransform:
    """Between rows of `length` samples and rows of `length / 2 + 1` bins, each a real and an imaginary part."""

    def __init__(self, length: int, dtype: np.dtype[Any], is_inverse: bool) -> None:
        self.parts = FloatParts() if dtype.kind == "f" else FixedParts(dtype)
        self.size, self.is_inverse = length // 2, is_inverse
        sign, self.radices, rest = 1 if is_inverse else -1, list[int](), self.size
        for radix in 4, 2, 3, 5:
            while rest % radix == 0:
                self.radices.append(radix)
                rest //= radix
        require(length % 2 == 0 and rest == 1, f"its length {length} is not even, or has a prime factor over 5")
        self.roots = self.parts.unit(sign * 2 * np.pi * np.arange(self.size) / self.size)
        self.low = np.arange(1, self.size // 2 + 1)  # each of these bins is worked out with its mirror image
        self.mirror_roots = self.parts.unit(sign * np.pi * (self.low / self.size + 0.5))[:, None]

    def __call__(self, rows: Array) -> Array:
        z = rows.astype(self.parts.held_as).reshape(len(rows), rows.shape[1] // 2, 2).transpose(2, 0, 1)
        z = self._transformed(self._packed(z)) if self.is_inverse else self._unpacked(self._transformed(z))
        return z.transpose(1, 2, 0).reshape(len(rows), 2 * z.shape[2]).astype(rows.dtype)

    def _unpacked(self, z: Array) -> Array:
        """The spectrum of the real signal, from that of its even samples plus i times its odd ones."""
        half, (even, odd) = self.parts.half, self._mirrored(z)
        bins = np.zeros((*z.shape[:2], self.size + 1), z.dtype)
        real, imaginary = self.parts.shrunk(z[..., 0], 2)
        bins[0, :, 0], bins[0, :, -1] = real + imaginary, real - imaginary
        bins[..., self.low] = half(even + odd)
        bins[..., self.size - self.low] = half(even[0] - odd[0]), half(odd[1] - even[1])
        return bins

    def _packed(self, bins: Array) -> Array:
        z, (even, odd) = np.empty_like(bins[..., 1:]), self._mirrored(bins)
        first, last = bins[0, :, 0], bins[0, :, -1]
        z[..., 0] = self.parts.shrunk(self.parts.stored(np.array([first + last, first - last])), 2)
        z[..., self.low] = even + odd
        z[..., self.size - self.low] = _conjugate(even - odd)
        return self.parts.stored(z)

    def _mirrored(self, z: Array) -> tuple[Array, Array]:
        stored, shrunk = self.parts.stored, self.parts.shrunk
        low, high = shrunk(z[..., self.low], 2), shrunk(stored(_conjugate(z[..., self.size - self.low])), 2)
        return stored(low + high), stored(self._times(stored(low - high), self.mirror_roots))

    def _transformed(self, z: Array, stage: int = 0) -> Array:
        """Each row's transform, from those of its `radix` interleaved parts."""
        if stage == len(self.radices):
            return z
        radix, (_, rows, size) = self.radices[stage], z.shape
        count = size // radix
        interleaved = z.reshape(2, rows, count, radix).swapaxes(2, 3).reshape(2, rows * radix, count)
        z = self.parts.shrunk(self._transformed(interleaved, stage + 1), radix).reshape(2, rows, radix, count)
        turns = np.arange(1, radix)[:, None] * np.arange(0, self.size // radix, self.size // size)
        turned = self._times(z[:, :, 1:], self.roots[:, None, turns]).transpose(2, 0, 1, 3)
        butterfly: Any = {2: self._two, 3: self._three, 4: self._four, 5: self._five}[radix]
        return self.parts.stored(np.concatenate(butterfly(z[:, :, 0], *turned), axis=2))

    def _times(self, a: Array, b: Array) -> Array:
        return self.parts.rounded(np.array([a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]))

    def _two(self, a: Array, b: Array) -> list[Array]:
        return [a + b, a - b]

    def _three(self, a: Array, b: Array, c: Array) -> list[Array]:
        middle = a - self.parts.half(b + c)
        side = _times_i(self.parts.rounded((b - c) * self.roots[1, self.size // 3]))
        return [a + (b + c), middle + side, middle - side]

    def _four(self, a: Array, b: Array, c: Array, d: Array) -> list[Array]:
        even, odd, middle, side = a + c, b + d, a - c, _times_i(b - d if self.is_inverse else d - b)
        return [even + odd, middle + side, even - odd, middle - side]

    def _five(self, a: Array, b: Array, c: Array, d: Array, e: Array) -> list[Array]:
        rounded, ((cos1, cos2), (sin1, sin2)) = self.parts.rounded, self.roots[:, [self.size // 5, self.size // 5 * 2]]
        near = a + rounded((b + e) * cos1) + rounded((c + d) * cos2)
        far = a + rounded((b + e) * cos2) + rounded((c + d) * cos1)
        near_side = _times_i(rounded((b - e) * sin1) + rounded((c - d) * sin2))
        far_side = _times_i(rounded((b - e) * sin2) - rounded((c - d) * sin1))
        return [a + ((b + e) + (c + d)), near + near_side, far + far_side, far - far_side, near - near_side]


def _conjugate(z: Array) -> Array:
    return np.array([z[0], -z[1]])


def _times_i(z: Array) -> Array:
    return np.array([-z[1], z[0]])
