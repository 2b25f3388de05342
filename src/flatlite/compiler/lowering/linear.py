"""Adding or requantising 8-bit codes as one weighted sum and a shift, where that is proved exact for every input.

The reference arithmetic rounds several times: when it rescales each input, and when it requantises the sum. Its result
is nearly linear in the codes, so there are often integers for which, at every combination of codes,

    result = (Σ code × weight + start) >> shift

There are at most 65,536 combinations, so the proof is to compute them all. Given the weights, each combination needs

    (result << shift) − Σ code × weight  ≤  start  <  the same + 2^shift

A start that suits them all exists if those lower bounds differ by less than 2^shift, and the largest of them is one.
The search tries the weights nearest to the real slopes first, and then their neighbours.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from flatlite.compiler.ir.task import Step, apply
from flatlite.compiler.ir.view import constant
from flatlite.compiler.kernels import quantized
from flatlite.compiler.lowering.common import converted, factor
from flatlite.compiler.lowering.tables import all_codes
from flatlite.ops.builtin.arithmetic import QuantizedAdd
from flatlite.ops.contract import Spec
from flatlite.ops.numerics.elementwise import Requantize
from flatlite.ops.numerics.quantization import Multiplier

SEARCH_RADIUS = 5  # how far each weight may be from the one nearest to its real slope
SHIFTS = 22, 21, 20, 16  # few, so that layers share their kernels


def linear(op: QuantizedAdd | Requantize, operands: Sequence[Spec]) -> Step | None:
    """The step that computes `op` as a weighted sum and a shift, or None if no exact one is found."""
    codes = all_codes(operands[0].dtype)
    out = op.output
    if isinstance(op, Requantize):
        terms = [codes.astype(np.int64) - op.zero_point]
    else:
        terms = [op.a.apply(codes), op.sign * op.b.apply(codes)]
    hashable_terms = tuple(tuple(term.tolist()) for term in terms)
    found = _find_exact_weights(int(codes[0]), hashable_terms, factor(out.multiplier))
    if found is None:
        return None

    weights, start, shift = found
    start += out.zero_point << shift
    offset = start >> shift
    if isinstance(op, Requantize) and np.array_equal(op.run(codes), codes.astype(np.int64) + offset):
        return converted(operands[0], out.dtype, offset)  # only the zero point changes, as from uint8 to int8

    coefficients = constant([start, *weights], np.int32)  # they may wrap, and the sum wraps back
    scalars = [coefficients.at(0, index) for index in range(coefficients.size)]
    return apply(quantized.weighted_sum, *scalars, *operands, shift=shift, bounds=tuple(out.bounds))


@lru_cache(maxsize=256)
def _find_exact_weights(
    lowest_code: int, terms: tuple[tuple[int, ...], ...], scale: quantized.Factor
) -> tuple[tuple[int, ...], int, int] | None:
    """Search for the weights, start and shift that give round(Σ terms × scale) at every combination of codes.

    `terms` has, for each input, what each of its 256 codes adds to the sum. The start is without the output's zero
    point, and the shift leaves room in 32 bits for any.
    """
    codes = np.arange(lowest_code, lowest_code + 256)
    sums: Any = sum(np.ix_(*terms))  # with an axis for each input
    results = Multiplier(*map(np.int64, scale)).apply(sums)  # type: ignore[arg-type]
    largest = np.abs(results).max() + 256
    shift = next((shift for shift in SHIFTS if largest < 2 ** (31 - shift)), None)
    if shift is None:
        return None

    slopes = [(term[-1] - term[0]) / 255 for term in terms]
    nearest = [round(slope * scale.mantissa * 2.0 ** (scale.shift - 31 + shift)) for slope in slopes]
    min_starts = (results << shift) - sum(np.ix_(*(weight * codes for weight in nearest)))

    # Adjusting the weights moves two lower bounds by less than this, relative to each other. So only the combinations
    # that are near an extreme now can be the extreme for any candidate.
    margin = 2 * 256 * SEARCH_RADIUS * len(terms)
    critical = np.nonzero((min_starts >= min_starts.max() - margin) | (min_starts <= min_starts.min() + margin))

    candidates = product(range(-SEARCH_RADIUS, SEARCH_RADIUS + 1), repeat=len(terms))
    for changes in sorted(candidates, key=lambda changes: sum(map(abs, changes))):
        added = sum(change * codes[indices] for change, indices in zip(changes, critical, strict=True))
        starts = min_starts[critical] - added
        if starts.max() - starts.min() < 1 << shift:
            weights = tuple(weight + change for weight, change in zip(nearest, changes, strict=True))
            return weights, int(starts.max()), shift
    return None
