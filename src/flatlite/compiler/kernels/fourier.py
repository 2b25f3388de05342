"""Fast Fourier transforms of one row, in float64.

The algorithm is Stockham's form of the mixed-radix Cooley–Tukey FFT, by decimation in frequency. Each pass reads one
buffer and writes another, in such a way that the result comes out in order, with no bit reversal.

Before a pass, the buffer holds `stride` interleaved sequences, each of n points, that are still to be transformed.
With m = n / radix and w(n) = exp(−2πi / n), the pass splits each of them into `radix` sequences of m points:

    y[p, c, q] = w(n)^(c × p) × Σ_j w(radix)^(c × j) × x[j, p, q]        for p < m, c < radix and q < stride

The sum is a *butterfly*, and the factor before it is a *twiddle*. Vectors run along q, where all lanes share their
twiddles. The first pass has only one sequence, so its vectors run along p, and it interleaves them as it stores them.

So a single row fills the vectors, and a row's result does not depend on how many others there are. The two buffers lie
on the stack, with real and imaginary parts apart, and stay in cache from one row to the next.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import round_up

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef, Size, Subscript
    from flatlite.jit.values import Value

DOUBLE = np.dtype(np.float64)

MAX_POINTS = 8192  # complex ones, whose two buffers take 256 KiB of the stack
MAX_RADIX = 31  # a butterfly is unrolled, and for a prime its code grows with the square of the radix

# The elements between the buffers' parts. Parts whose length is a power of two would otherwise compete for the same
# sets of the cache.
GAP = 24


def radices_of(points: int) -> tuple[int, ...]:
    """The radices of the passes of a complex FFT, whose product is `points`.

    Fours come first, and then the primes in order, so that the later passes' strides are whole vectors if they can be.
    """
    radices = []
    for radix in (4, *range(2, points + 1)):
        while points % radix == 0:
            radices.append(radix)
            points //= radix
    return tuple(radices)


def pass_twiddles(radices: Sequence[int]) -> Array:
    """The twiddles of all passes, end to end, as rows of real and of imaginary parts. Each pass has them as [c, p].

    Those for c = 0 are all 1, and are left out, but for a first entry that keeps the table from being empty.
    """
    tables = [np.ones(1)]
    points = prod(radices)
    for radix in radices:
        exponents = np.outer(range(1, radix), range(points // radix))
        tables.append(_root(points, exponents).reshape(-1))
        points //= radix
    return _in_parts(np.concatenate(tables))


def bin_twiddles(points: int) -> Array:
    """The factors w(2 × points)^f / 2i by which `real_fft` weighs the odd samples' spectrum at each bin f."""
    return _in_parts(_root(2 * points, np.arange(points)) / 2j)


def _root(order: int, exponent: Any) -> Any:
    """w(order) to the power of `exponent`, which may be an array."""
    return np.exp(-2j * np.pi * (exponent % order) / order)


def _in_parts(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag])


class _Complex:
    """A complex scalar or vector in registers."""

    def __init__(self, real: Value, imaginary: Value) -> None:
        self.real = real
        self.imaginary = imaginary

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imaginary - other.imaginary)

    def times_minus_i(self) -> _Complex:
        """The product with −i. It costs nothing, as LLVM folds the negation into the sum that follows."""
        return _Complex(self.imaginary, -self.real)

    def conjugate(self) -> _Complex:
        return _Complex(self.real, -self.imaginary)


def _product(k: Builder, a: _Complex, b: _Complex) -> _Complex:
    real = k.fma(a.real, b.real, -(a.imaginary * b.imaginary))
    imaginary = k.fma(a.real, b.imaginary, a.imaginary * b.real)
    return _Complex(real, imaginary)


def _plus_multiple(k: Builder, total: _Complex, factor: float, x: _Complex) -> _Complex:
    """total + factor × x, for a real factor."""
    return _Complex(k.fma(x.real, factor, total.real), k.fma(x.imaginary, factor, total.imaginary))


class _ComplexArray(NamedTuple):
    """An array of complex numbers, whose parts are two arrays of floats."""

    real: MemRef
    imaginary: MemRef

    @classmethod
    def of_rows(cls, parts: MemRef) -> _ComplexArray:
        """The array whose real parts are row 0 of `parts`, and whose imaginary parts are row 1."""
        return cls(parts.at(0), parts.at(1))

    def strided(self, strides: Sequence[int], start: int = 0) -> _ComplexArray:
        """A view of this one-dimensional array with any axes, from the element `start` on."""
        return _ComplexArray(*(part.part([start], (0,)).strided(strides) for part in self))

    def load(self, subscript: Subscript) -> _Complex:
        return _Complex(self.real[subscript].astype(DOUBLE), self.imaginary[subscript].astype(DOUBLE))

    def store(self, subscript: Subscript, value: _Complex) -> None:
        self.real[subscript] = value.real
        self.imaginary[subscript] = value.imaginary


def complex_fft(
    k: Builder, real: MemRef, imaginary: MemRef, twiddles: MemRef, finish: Epilogue, *, points: int, bins: int
) -> None:
    """The first `bins` of the DFT of a complex row, which is padded with zeros to `points`.

    The two results are a bin's real and imaginary parts.
    """
    row = _ComplexArray(real.at(0), imaginary.at(0))
    count = row.real.shape[0]
    signal = _stack_buffer(k, points)
    for columns in k.lanes(count):
        signal.store(columns, row.load(columns))
    for part in signal:
        _fill_with_zeros(k, part, count, points)

    spectrum = _transform(k, signal, _ComplexArray.of_rows(twiddles.at(0)), points)
    for columns in k.lanes(bins):
        value = spectrum.load(columns)
        finish((columns,), value.real, value.imaginary)


def real_fft(
    k: Builder, samples: MemRef, window: MemRef, twiddles: MemRef, weights: MemRef, finish: Epilogue, *, points: int
) -> None:
    """The bins 0 to `points` of the DFT of a real row, which is windowed, and padded with zeros to 2 × `points`.

    Pairs of samples are taken as complex numbers, which halves the work. Their transform is Z = E + iO, where E and O
    are those of the even and of the odd samples. The transform of a real row has conjugate symmetry, so
    conj(Z[points − f]) = E[f] − iO[f]. The sum and the difference of the two give E and O, and the bin f is
    E[f] + w(2 × points)^f × O[f]. The `weights` are the `bin_twiddles`.

    The two results are a bin's real and imaginary parts.
    """
    pairs = _windowed_pairs(k, samples.at(0), window.at(0), points)
    spectrum = _transform(k, pairs, _ComplexArray.of_rows(twiddles.at(0)), points)

    # The first and the last bin are real, even if a sample is not finite.
    sums = spectrum.load(0)
    lanes = k.target.lanes
    with k.loop(2) as end:
        real = k.select(k.number(end) == 0, sums.real + sums.imaginary, sums.real - sums.imaginary)
        finish((k.span(end * points, 1),), real.spread(lanes), k.constant(0, DOUBLE, lanes))

    backwards = spectrum.strided([-1], start=points)
    for columns in k.lanes(points - 1):
        bins = columns._replace(start=columns.start + 1)
        ahead = spectrum.load(bins)
        mirrored = backwards.load(bins).conjugate()
        weight = _ComplexArray.of_rows(weights.at(0)).load(bins)
        of_odd_samples = _product(k, ahead - mirrored, weight)
        value = _plus_multiple(k, of_odd_samples, 0.5, ahead + mirrored)
        finish((bins,), value.real, value.imaginary)


def as_complex64(k: Builder, real: Value, imaginary: Value) -> Value:
    """The formula that rounds two vectors of parts to one of complex64 numbers, each of which is held as an int64."""
    return _interleaved(k, [real.astype("float32"), imaginary.astype("float32")]).view("int64")


def power(k: Builder, real: Value, imaginary: Value) -> Value:
    """The formula for a bin's squared magnitude, in float32."""
    return k.fma(real, real, imaginary * imaginary).astype("float32")


def _stack_buffer(k: Builder, points: int) -> _ComplexArray:
    """A new buffer on the stack. It holds whole vectors, so the last one may be stored in full."""
    return _ComplexArray.of_rows(k.stack_array((2, round_up(points, k.target.lanes) + GAP), DOUBLE))


def _windowed_pairs(k: Builder, samples: MemRef, window: MemRef, points: int) -> _ComplexArray:
    """A new buffer with the even samples as its real parts and the odd ones as its imaginary parts, and then zeros."""
    count = samples.shape[0]
    pairs = _stack_buffer(k, points)
    for columns in k.lanes(count):
        windowed = samples[columns].astype(DOUBLE) * window[columns]
        even = windowed.pick(range(0, columns.width, 2))
        odd = windowed.pick(range(1, columns.width, 2))
        first_pair, _ = k.divmod(columns.start, 2)
        pairs.store(_exact_span(k, first_pair, even.lanes), _Complex(even, odd))
    _fill_with_zeros(k, pairs.real, (count + 1) >> 1, points)
    _fill_with_zeros(k, pairs.imaginary, count >> 1, points)
    return pairs


def _fill_with_zeros(k: Builder, part: MemRef, start: Size, stop: int) -> None:
    for columns in k.lanes(stop - start):
        part[columns._replace(start=columns.start + start)] = 0


def _transform(k: Builder, signal: _ComplexArray, twiddles: _ComplexArray, points: int) -> _ComplexArray:
    """Emit the passes of a complex FFT, which overwrite `signal`. Returns the buffer that has the result."""
    source = signal
    target = _stack_buffer(k, points)
    stride = 1
    first_twiddle = 1
    for radix in radices_of(points):
        length = points // stride // radix  # m, of each sequence after the pass
        own_twiddles = twiddles.strided([length, 1], first_twiddle)
        if stride == 1:
            _first_pass(k, source, target, own_twiddles, radix, length)
        else:
            _later_pass(k, source, target, own_twiddles, radix, length, stride)
        source, target = target, source
        stride *= radix
        first_twiddle += (radix - 1) * length
    return source


def _first_pass(
    k: Builder, source: _ComplexArray, target: _ComplexArray, twiddles: _ComplexArray, radix: int, length: int
) -> None:
    """The pass over a single sequence, with its vectors along p."""
    x = source.strided([length, 1])
    for p in _registers(k, length):
        sums = _butterfly(k, [x.load((j, p)) for j in range(radix)])
        if length > 1:
            sums[1:] = [_product(k, sums[c], twiddles.load((c - 1, p))) for c in range(1, radix)]
        real = _interleaved(k, [each.real for each in sums])
        imaginary = _interleaved(k, [each.imaginary for each in sums])
        places = p._replace(start=p.start * radix, count=p.count * radix, width=p.width * radix)
        target.store(places, _Complex(real, imaginary))


def _later_pass(
    k: Builder, source: _ComplexArray, target: _ComplexArray, twiddles: _ComplexArray, radix: int, length: int,
    stride: int,
) -> None:  # fmt: skip
    """A pass over `stride` sequences, with its vectors along q."""
    x = source.strided([length * stride, stride, 1])
    y = target.strided([radix * stride, stride, 1])
    with k.loop(length) as p:
        factors = [twiddles.load((c - 1, p)) for c in range(1, radix)]
        for q in _registers(k, stride):
            sums = _butterfly(k, [x.load((j, p, q)) for j in range(radix)])
            y.store((p, 0, q), sums[0])
            for c, factor in enumerate(factors, start=1):
                y.store((p, c, q), _product(k, sums[c], factor) if length > 1 else sums[c])


def _registers(k: Builder, extent: int) -> Iterator[Lanes]:
    """A loop that covers `extent` float64 numbers one register at a time. `k.lanes` would take two."""
    for start, count in k.tiles(extent, k.target.vector_bytes // DOUBLE.itemsize):
        yield _exact_span(k, start, count)


def _exact_span(k: Builder, start: Any, count: int) -> Lanes:
    """The subscript for `count` positions from `start`, in the narrowest vector whose width is a power of two."""
    return k.span(start, count)._replace(width=1 << (count - 1).bit_length())


def _interleaved(k: Builder, vectors: Sequence[Value]) -> Value:
    """One vector with the first lane of each of the `vectors`, then the second lane of each, and so on."""
    lanes = vectors[0].lanes
    return k.joined(vectors).pick([number * lanes + lane for lane in range(lanes) for number in range(len(vectors))])


def _butterfly(k: Builder, x: Sequence[_Complex]) -> list[_Complex]:
    """The DFT of a few values in registers: 2, 4, or an odd number of them."""
    if len(x) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if len(x) == 4:
        even_sum, even_difference = _butterfly(k, x[0::2])
        odd_sum, odd_difference = _butterfly(k, x[1::2])
        turned = odd_difference.times_minus_i()
        return [even_sum + odd_sum, even_difference + turned, even_sum - odd_sum, even_difference - turned]
    return _odd_butterfly(k, x)


def _odd_butterfly(k: Builder, x: Sequence[_Complex]) -> list[_Complex]:
    """The DFT of an odd number of values, with a quarter of the plain sum's multiplications.

    x[j] and x[−j] have conjugate factors, so their sum meets a cosine and their difference a sine. The results c and −c
    are made of the same two totals.
    """
    radix = len(x)
    half = range(1, radix // 2 + 1)
    sums = {j: x[j] + x[-j] for j in half}
    differences = {j: (x[j] - x[-j]).times_minus_i() for j in half}
    zero = k.constant(0, DOUBLE)
    results = [sum(sums.values(), x[0])] * radix
    for c in half:
        with_cosines = x[0]
        with_sines = _Complex(zero, zero)
        for j in half:
            root = _root(radix, c * j)
            with_cosines = _plus_multiple(k, with_cosines, root.real, sums[j])
            with_sines = _plus_multiple(k, with_sines, -root.imag, differences[j])
        results[c] = with_cosines + with_sines
        results[-c] = with_cosines - with_sines
    return results
