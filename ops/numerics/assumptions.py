"""Checks of the quantisation parameters that integer arithmetic assumes and never reads."""

import numpy as np
from numpy.typing import ArrayLike

from flatlite.base.errors import OpError
from flatlite.ops.contract import Spec

MAX_RELATIVE_ERROR = 1e-5  # of a scale that counts as the expected one


def require_symmetric(spec: Spec | None, name: str) -> None:
    """Refuse a tensor that has any zero point but 0. `name` is its role in the op."""
    if spec and spec.quantization and spec.quantization.zero_points.any():
        zero_points = spec.quantization.zero_points
        found = zero_points[zero_points != 0][0]
        raise OpError(f"it needs zero point 0 for its {name} {spec}, but the model gives {found}")


def require_sum_coding(spec: Spec | None, name: str, sum_scales: ArrayLike, result_scale: float = 0) -> None:
    """Refuse a tensor whose codes are to stand beside sums of products, such as a bias, unless it has their coding.

    That is a zero point of 0 and `sum_scales`, which is one scale or one for each channel. A tensor without a scale is
    taken to have it. Converters round scales in their own ways, so an error also passes if it moves a constant by less
    than half of `result_scale`, the step to which the sums are then rounded.
    """
    require_symmetric(spec, name)
    if spec is None or spec.quantization is None or not spec.quantization.scales.any():
        return
    given = spec.quantization.scales.reshape(-1).astype(np.float64)
    expected = np.reshape(sum_scales, -1)
    if given.size != expected.size and 1 not in (given.size, expected.size):
        raise OpError(f"its {name} {spec} has {given.size} scales, expected 1 or {expected.size}")
    errors = np.abs(given - expected)
    is_right = errors <= MAX_RELATIVE_ERROR * expected
    if is_right.all():
        return
    if spec.value is not None and errors.size in (1, spec.size):
        magnitudes = np.abs(spec.value.reshape(-1).astype(np.float64))
        is_right = is_right | (errors * magnitudes < result_scale / 2)
    if not is_right.all():
        channel = int(np.argmin(is_right))
        found = given[channel % given.size]  # either may be one scale for all channels
        wanted = expected[channel % expected.size]
        raise OpError(f"its {name} {spec} has scale {found:.7g}, expected {wanted:.7g}, that of the sums of products")
