"""Three-dimensional convolutions. They differ from the others only in how their weights are laid out."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.convolution import (
    Convolution,
    TransposedConvolution,
    require_convolution_shapes,
    reversed_window,
)
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.arithmetic import FloatArithmetic
from flatlite.ops.registry import built_in


class Convolution3D(NamedTuple):
    """A `Convolution` whose weights are [*kernel, input channels, output channels]."""

    convolution: Convolution

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self.convolution.run(x, np.moveaxis(weights, 4, 0), bias)


class TransposedConvolution3D(NamedTuple):
    """A `TransposedConvolution` whose weights are [*kernel, output channels, input channels]."""

    convolution: TransposedConvolution

    def run(self, shape: Array, weights: Array, x: Array, bias: Array | None = None) -> Array:
        return self.convolution.run(shape, np.moveaxis(weights, 3, 0), x, bias)


@built_in("CONV_3D", version=1, types="float32")
def conv_3d(x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, all_options: Mapping[str, Any]) -> Prepared:
    """Convolve a volume, [batch, depth, height, width, channels], with filters, and add a bias."""
    require_convolution_shapes(x, weights, 5)
    require(x.shape[4] == weights.shape[3], f"its input {x} does not fit its weights {weights}")
    arithmetic = FloatArithmetic.of(weights, bias, out, 4, all_options["fused_activation_function"])
    window = Window.from_options(x.shape[1:4], weights.shape[:3], all_options)
    op = Convolution3D(Convolution(window, groups=1, arithmetic=arithmetic))
    pixels = x.shape[0], *window.output
    return Prepared(op, [out.shaped((*pixels, weights.shape[4]))], work=prod(pixels) * weights.size)


@built_in("CONV_3D_TRANSPOSE", version=1, types="float32", typed=2)
def conv_3d_transpose(
    shape: Spec, weights: Spec, x: Spec, bias: Spec | None = None, *, out: Spec, all_options: Mapping[str, Any]
) -> Prepared:
    """Apply the transpose of a 3D convolution, which gives a volume of the given shape, and add a bias."""
    require_convolution_shapes(x, weights, 5)
    require(x.shape[4] == weights.shape[4], f"its input {x} does not fit its weights {weights}")
    arithmetic = FloatArithmetic.of(weights, bias, out, 3, all_options["fused_activation_function"])
    window = reversed_window(shape, x, weights.shape[:3], weights.shape[3], all_options)
    op = TransposedConvolution3D(TransposedConvolution(window, arithmetic))
    return Prepared(op, [out.shaped(shape.constant().tolist())], work=prod(x.shape[:-1]) * weights.size)
