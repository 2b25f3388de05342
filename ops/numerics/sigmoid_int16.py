"""LOGISTIC and TANH of int16 codes. Both interpolate one table, since tanh(x) = 2 logistic(2x) − 1."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics.elementwise import power_of_two, require_symmetric_int16

# LiteRT's values for 65536 × logistic(i / 24). They are tuned for interpolation, so no formula gives them.
# fmt: off
KNOTS = (
    32768, 33451, 34133, 34813, 35493, 36169, 36843, 37513, 38180, 38841, 39498, 40149, 40794, 41432, 42064, 42688,
    43304, 43912, 44511, 45102, 45683, 46255, 46817, 47369, 47911, 48443, 48964, 49475, 49975, 50464, 50942, 51409,
    51865, 52311, 52745, 53169, 53581, 53983, 54374, 54755, 55125, 55485, 55834, 56174, 56503, 56823, 57133, 57433,
    57724, 58007, 58280, 58544, 58800, 59048, 59288, 59519, 59743, 59959, 60168, 60370, 60565, 60753, 60935, 61110,
    61279, 61441, 61599, 61750, 61896, 62036, 62172, 62302, 62428, 62549, 62666, 62778, 62886, 62990, 63090, 63186,
    63279, 63368, 63454, 63536, 63615, 63691, 63765, 63835, 63903, 63968, 64030, 64090, 64148, 64204, 64257, 64308,
    64357, 64405, 64450, 64494, 64536, 64576, 64614, 64652, 64687, 64721, 64754, 64786, 64816, 64845, 64873, 64900,
    64926, 64950, 64974, 64997, 65019, 65039, 65060, 65079, 65097, 65115, 65132, 65149, 65164, 65179, 65194, 65208,
    65221, 65234, 65246, 65258, 65269, 65280, 65291, 65301, 65310, 65319, 65328, 65337, 65345, 65352, 65360, 65367,
    65374, 65381, 65387, 65393, 65399, 65404, 65410, 65415, 65420, 65425, 65429, 65433, 65438, 65442, 65445, 65449,
    65453, 65456, 65459, 65462, 65465, 65468, 65471, 65474, 65476, 65479, 65481, 65483, 65485, 65488, 65489, 65491,
    65493, 65495, 65497, 65498, 65500, 65501, 65503, 65504, 65505, 65507, 65508, 65509, 65510, 65511, 65512, 65513,
    65514, 65515, 65516, 65517, 65517, 65518, 65519, 65520, 65520, 65521, 65522, 65522, 65523, 65523, 65524, 65524,
    65525, 65525, 65526, 65526, 65526, 65527, 65527, 65528, 65528, 65528, 65529, 65529, 65529, 65529, 65530, 65530,
    65530, 65530, 65531, 65531, 65531, 65531, 65531, 65532, 65532, 65532, 65532, 65532, 65532, 65533, 65533, 65533,
    65533, 65533, 65533, 65533, 65533, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65535,
)
# fmt: on
UNIT = 24 * 512  # the argument that stands for 1.0, so that two knots are 2^9 apart


def logistic(argument: Array) -> Array:
    """logistic(argument / UNIT) in Q15, that is, with 15 fractional bits.

    The knots have 16 fractional bits and interpolation adds 9, so 10 of the 25 are rounded away. The table holds only
    positive arguments, and logistic(−x) = 1 − logistic(x).
    """
    upper_half = _interpolate(np.abs(argument), 9, beyond=0x7FFF << 10)
    nudged = np.where(argument >= 0, upper_half + 512, 2**25 - upper_half + 511)
    return np.asarray(nudged >> 10, np.int16)


def tanh(argument: Array) -> Array:
    """tanh(argument / UNIT) in Q15.

    Taking 8 bits of the argument as the fraction, and not 9, doubles it. That gives logistic(2x) with 24 fractional
    bits. Less one half, the same integer is tanh(x) with 23, of which 8 are rounded away.
    """
    magnitude = _interpolate(np.abs(argument), 8, beyond=0xFFFF << 8) - 2**23
    nudged = np.where(argument >= 0, magnitude + 128, 127 - magnitude)
    return np.asarray(nudged >> 8, np.int16)


def _interpolate(position: Array, fraction_bits: int, beyond: int) -> Array:
    """The table at `position` / 2^fraction_bits, times 2^fraction_bits. From the last knot on, it is `beyond`."""
    knots = np.array(KNOTS, np.int64)
    index, fraction = np.divmod(position, 1 << fraction_bits)
    start = knots.take(index, mode="clip")
    end = knots.take(index + 1, mode="clip")
    return np.where(index < len(KNOTS) - 1, (start << fraction_bits) + fraction * (end - start), beyond)


class Sigmoid16(NamedTuple):
    """The record of an int16 LOGISTIC or TANH.

    A code becomes the table's argument as code × multiplier / 2^shift, rounded.
    """

    is_tanh: bool
    multiplier: int
    shift: int

    @classmethod
    def of(cls, x: Spec, out: Spec, *, is_tanh: bool) -> "Sigmoid16":
        """Check the tensors' quantisation, and work out the fixed-point factor from input codes to arguments."""
        require_symmetric_int16(x, out)
        require(power_of_two(out.scale) == -15, f"its output has scale {out.scale}, expected 1/32768")
        exponent = power_of_two(x.scale)
        exact_exponents = (-12, -11) if is_tanh else (-12,)  # a scale near one of these powers is taken to be it
        scale = 2.0**exponent if exponent is not None and exponent in exact_exponents else x.scale
        # The factor from codes to arguments is doubled until it fills 15 bits, and only then truncated.
        multiplier = min(scale * UNIT, 2**30)
        shift = 0
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier *= 2
            shift += 1
        return cls(is_tanh, int(multiplier), shift)

    def run(self, x: Array) -> Array:
        half = (1 << self.shift) >> 1
        argument = (x.astype(np.int64) * self.multiplier + half) >> self.shift
        return tanh(argument) if self.is_tanh else logistic(argument)
