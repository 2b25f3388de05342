"""Distributions that draw until a value is accepted. All values draw at once, each from blocks of its own."""

import math
from collections.abc import Callable

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.base.integers import ceil_div
from flatlite.ops.builtin.randomness import normal, philox_at, uniform

BLOCKS_PER_VALUE = 256  # what TensorFlow sets aside, used or not


class Substreams:
    """Stretches of a generator's blocks, of which any may be advanced without the others."""

    def __init__(self, generator: Array, count: int, blocks: int = BLOCKS_PER_VALUE) -> None:
        self._key, position, self._stream = generator.tolist()
        self._counters: Array = np.arange(count, dtype=np.uint64) * np.uint64(blocks) + np.uint64(position)

    def words(self, lanes: Array) -> Array:
        """The next block of each."""
        check_time()
        counters = self._counters[lanes]
        self._counters[lanes] += 1
        return philox_at(self._key, counters, self._stream)

    def singly(self, transform: Callable[[Array], Array] = np.asarray) -> Callable[[Array], Array]:
        """A source of one float64 for each of some lanes. A block makes two, of which the second is used first."""
        pairs, has_spare = np.empty((len(self._counters), 2)), np.zeros(len(self._counters), bool)

        def take(lanes: Array) -> Array:
            spent = lanes[~has_spare[lanes]]
            pairs[spent] = transform(uniform(self.words(spent), 52)).reshape(-1, 2)
            has_spare[lanes] ^= True
            return pairs[lanes, has_spare[lanes].astype(np.intp)]

        return take


def truncated_normal(generator: Array, count: int, bits: int) -> Array:
    """A lane fills as many values as a block makes, with the first that lie within two deviations."""
    width = 2 if bits == 52 else 4
    left = np.arange(ceil_div(count, width))
    lanes = Substreams(generator, len(left), width * BLOCKS_PER_VALUE // 4)
    values, filled = np.empty((len(left), width)), np.zeros_like(left)
    while len(left):
        for tried in normal(uniform(lanes.words(left), bits)).reshape(-1, width).T:
            fits = (np.abs(tried) < 2) & (filled[left] < width)
            values[left[fits], filled[left[fits]]] = tried[fits]
            filled[left[fits]] += 1
        left = left[filled[left] < width]
    return values


def gamma(generator: Array, alpha: Array) -> Array:
    """Marsaglia and Tsang's method. Below 1 it draws for alpha + 1 and scales that down; at 1 it is exponential."""
    lanes, values = Substreams(generator, len(alpha)), np.empty_like(alpha)
    fraction, deviate = lanes.singly(), lanes.singly(normal)
    ones, small, left = (np.flatnonzero(where) for where in (alpha == 1, alpha < 1, alpha != 1))
    values[ones] = -np.log1p(-fraction(ones))
    while len(left):
        d, x = alpha[left] + (alpha[left] < 1) - 1 / 3, deviate(left)
        v, u = (1 + x / np.sqrt(9 * d)) ** 3, np.full_like(x, np.nan)
        u[v > 0], values[left] = fraction(left[v > 0]), d * v
        left = left[~((u < 1 - 0.0331 * x**4) | (np.log(u) < x * x / 2 + d * (1 - v + np.log(v))))]
    values[small] *= fraction(small) ** (1 / alpha[small])
    return values


def poisson(generator: Array, rates: Array) -> Array:
    """Below 10, Knuth's product of fractions. From there, Hörmann's transformed rejection, with its names."""
    fraction, values = Substreams(generator, len(rates)).singly(), np.zeros_like(rates)
    left, products = np.flatnonzero(rates < 10), np.ones_like(rates)
    while len(left):
        products[left] *= fraction(left)
        left = left[products[left] > np.exp(-rates[left])]
        values[left] += 1
    left = np.flatnonzero(rates >= 10)
    while len(left):
        rate, u, v = rates[left], fraction(left) - 0.5, fraction(left)
        b, edge = 0.931 + 2.53 * np.sqrt(rate), 0.5 - np.abs(u)
        a = 0.02483 * b - 0.059
        values[left] = k = np.floor((2 * a / edge + b) * u + rate + 0.43)
        log_chance = k * np.log(rate) - rate - np.fromiter(map(math.lgamma, np.maximum(k, 0) + 1), float)
        is_under = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b)) <= log_chance
        is_sure = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        left = left[~(is_sure | is_under & (k >= 0) & ((edge >= 0.013) | (v <= edge)))]
    return values
