"""Adding or requantising bytes as (Σ code × weight + start) >> shift, where that is proved for every case."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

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

REACH = 5  # of the search around each weight
SHIFTS = 22, 21, 20, 16  # few, so that layers share their kernels


def linear(op: QuantizedAdd | Requantize, operands: Sequence[Spec]) -> Step | None:
    codes, out = all_codes(operands[0].dtype), op.output
    if isinstance(op, Requantize):
        terms = [codes.astype(np.int64) - op.zero_point]
    else:
        terms = [op.a.apply(codes), op.sign * op.b.apply(codes)]
    found = _proved(int(codes[0]), tuple(tuple(term.tolist()) for term in terms), factor(out.multiplier))
    if found is None:
        return None
    (*weights, start), shift = found
    start += out.zero_point << shift
    if isinstance(op, Requantize) and np.array_equal(op.run(codes), codes.astype(np.int64) + (start >> shift)):
        return converted(operands[0], out.dtype, start >> shift)
    numbers = constant([start, *weights], np.int32)  # they may wrap, and the sum wraps back
    each = [numbers.at(0, number) for number in range(numbers.size)]
    return apply(quantized.weighted_sum, *each, *operands, shift=shift, bounds=tuple(out.bounds))


@lru_cache(maxsize=256)
def _proved(
    lowest: int, terms: tuple[tuple[int, ...], ...], scale: quantized.Factor
) -> tuple[tuple[int, ...], int] | None:
    """The weights and the start, and the shift. The result is without the zero point, and has room for any."""
    codes = np.arange(lowest, lowest + 256)
    steps = Multiplier(*map(np.int64, scale)).apply(sum(np.ix_(*terms)))  # type: ignore[arg-type]
    shift = next((shift for shift in SHIFTS if np.abs(steps).max() + 256 < 2 ** (31 - shift)), None)
    if shift is None:
        return None
    nearest = [round((term[-1] - term[0]) / 255 * scale.mantissa * 2.0 ** (scale.shift - 31 + shift)) for term in terms]
    # Each case needs a start from `least` up to a whole step more. Only the extremes can bind for any candidate.
    least = (steps << shift) - sum(np.ix_(*(weight * codes for weight in nearest)))
    margin = 2 * 256 * REACH * len(terms)
    tight = np.nonzero((least >= least.max() - margin) | (least <= least.min() + margin))
    for move in sorted(product(range(-REACH, REACH + 1), repeat=len(terms)), key=lambda move: sum(map(abs, move))):
        starts = least[tight] - sum(by * codes[at] for by, at in zip(move, tight, strict=True))
        if starts.max() - starts.min() < 1 << shift:
            return (*(weight + by for weight, by in zip(nearest, move, strict=True)), int(starts.max())), shift
    return None
