"""What the rules for LSTM, RNN and SVDF share: the arithmetic of their matrix products, and their activations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.compiler.ir.task import Expression, Step, apply, need
from flatlite.compiler.lowering.common import bounded
from flatlite.jit import functions
from flatlite.ops.builtin.recurrent.common import Product
from flatlite.ops.contract import Spec
from flatlite.ops.numerics.arithmetic import Arithmetic, FloatArithmetic, HybridArithmetic, IntegerArithmetic
from flatlite.ops.numerics.quantization import ACTIVATION_RANGES, Bounds, Multiplier

UNBOUNDED = Bounds(-np.inf, np.inf)


def real_arithmetic(products: Sequence[Product], weights_shape: Shape) -> Arithmetic:
    """The arithmetic of several products of one float input, run as one product whose weights are theirs stacked.

    Each has weights of `weights_shape`. The arithmetic is hybrid if those are quantised. Declines a mixture.
    """
    need(len({product.scale is None for product in products}) == 1, "only some of its weights are quantised")
    if products[0].scale is None:
        return FloatArithmetic(UNBOUNDED)
    channels, depth = weights_shape[:2]
    scales = np.array([product.scale for product in products], np.float32).repeat(channels)
    return HybridArithmetic(
        asymmetric=products[0].asymmetric,
        row_axes=1,
        weight_scales=scales,
        block_size=0,
        bounds=UNBOUNDED,
        largest_sum=depth * 255 * 128,
    )


def integer_arithmetic(
    multipliers: Sequence[Multiplier], weights: Spec, x: Spec, zero_point: int, bounds: Bounds
) -> IntegerArithmetic:
    """The arithmetic of several products of one quantised input, run as one product whose weights are theirs stacked.

    Each has a multiplier, and int8 weights of the shape of `weights`. The input has the type of `x`, and `zero_point`.
    Declines a zero point beyond ±128 for int8, or other than 0 for int16.
    """
    channels, depth = weights.shape[:2]
    mantissa = np.array([multiplier.mantissa for multiplier in multipliers]).repeat(channels)
    shift = np.array([multiplier.shift for multiplier in multipliers]).repeat(channels)
    is_int8 = x.dtype == np.int8
    max_zero_point = 128 if is_int8 else 0
    need(abs(zero_point) <= max_zero_point, "a zero point is out of range")
    rounding: Any = "twice" if is_int8 else "once"
    return IntegerArithmetic(
        input_zero_point=zero_point,
        weight_zero_point=0,
        output_zero_point=0,
        factor=np.ldexp(mantissa.astype(np.float64), (shift - 31).astype(np.int32)),
        multiplier=Multiplier(mantissa, shift),
        rounding=rounding,
        bounds=bounds,
        dtype=np.dtype(np.int16),
        largest_sum=(depth * 128) << (8 * x.dtype.itemsize),
        wraps=is_int8,
    )


def activated(name: str, value: Expression) -> Step:
    """A step that applies the fused activation of this name to a float. Declines all but TANH and the clamps."""
    need(name in (*ACTIVATION_RANGES, "TANH"), f"its activation is {name}")
    if name == "TANH":
        return apply(functions.tanh, value)
    low, high = ACTIVATION_RANGES[name]
    return bounded(value, Bounds(float(low), float(high)))
