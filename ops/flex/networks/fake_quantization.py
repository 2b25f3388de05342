"""Rounding to the values that codes can stand for, as quantisation-aware training does, and its gradients."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.tracing import require_shape
from flatlite.ops.geometry.indexing import require_same_type
from flatlite.ops.registry import foreign_op


class CodeRange(NamedTuple):
    first: np.float32
    last: np.float32
    bounds: tuple[Array, ...]  # the lowest and highest value, unless they are inputs

    @classmethod
    def of(cls, is_per_channel: bool, x: Spec, bounds: tuple[Spec, ...], options: Mapping[str, Any]) -> "CodeRange":
        bits, low, high = options.get("num_bits", 8), options.get("min", -6.0), options.get("max", 6.0)
        require(2 <= bits <= 16, f"its num_bits is {bits}, expected 2 to 16")
        require(low < high, f"its range is {low} to {high}, expected one that rises")
        require(len(bounds) in (0, 2), f"it has {len(bounds)} bounds, expected a lowest and a highest")
        require_same_type(x, *bounds)
        for bound in bounds:
            require_shape(bound, x.shape[-1:] if is_per_channel else (), "bound")
        fixed = () if bounds else (np.array(low, np.float32), np.array(high, np.float32))
        return cls(np.float32(options.get("narrow_range", False)), np.float32(2**bits - 1), fixed)

    def nudged(self, *bounds: Array) -> tuple[Array, ...]:
        """The bounds, moved so that zero has a code; the step and its inverse; and where both bounds are zero."""
        low, high = self.bounds or bounds
        step, per_unit = (high - low) / (self.last - self.first), (self.last - self.first) / (high - low)
        zero = _rounded(np.clip(self.first - low / step, self.first, self.last))
        return (self.first - zero) * step, (self.last - zero) * step, step, per_unit, (low == 0) & (high == 0)

    def forward(self, x: Array, *bounds: Array) -> Array:
        low, high, step, per_unit, is_unset = self.nudged(*bounds)
        codes = _rounded((np.clip(x, low, high) - low) * per_unit - _rounded(-low * per_unit))
        return np.where(is_unset, np.float32(0), codes * step)

    def backward(self, gradient: Array, x: Array, *bounds: Array) -> list[Array]:
        low, high, _, _, is_unset = self.nudged(*bounds)
        outside = [(gradient * side).sum(tuple(range(x.ndim - low.ndim))) for side in (x < low, x > high)]
        return [gradient * (is_unset | (x >= low) & (x <= high)), *outside[: len(bounds)]]


def _rounded(x: Array) -> Array:
    return np.asarray(np.floor(x + np.float32(0.5)))


def _forward(is_per_channel: bool, x: Spec, *bounds: Spec, all_options: Mapping[str, Any]) -> Prepared:
    return Prepared(Formula(CodeRange.of(is_per_channel, x, bounds, all_options).forward), [x])


def _backward(is_per_channel: bool, gradient: Spec, x: Spec, *bounds: Spec, all_options: Mapping[str, Any]) -> Prepared:
    require_shape(gradient, x.shape, "gradient")
    return Prepared(Formula(CodeRange.of(is_per_channel, x, bounds, all_options).backward), [gradient, *bounds])


foreign_op("FlexFakeQuantWithMinMaxArgs", "FlexFakeQuantWithMinMaxVars", types="float32")(partial(_forward, False))
foreign_op("FlexFakeQuantWithMinMaxVarsPerChannel", types="float32")(partial(_forward, True))
for _name in "FlexFakeQuantWithMinMaxArgsGradient", "FlexFakeQuantWithMinMaxVarsGradient":
    foreign_op(_name, types="float32")(partial(_backward, False))
foreign_op("FlexFakeQuantWithMinMaxVarsPerChannelGradient", types="float32")(partial(_backward, True))
