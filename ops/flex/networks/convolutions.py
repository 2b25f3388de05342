"""Convolutions and their gradients. Filters are [*kernel, input channels / groups, output channels]."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.networks.sliding import Slide
from flatlite.ops.flex.renamed import FLOATS
from flatlite.ops.flex.tracing import Tracer, require_shape, traced
from flatlite.ops.geometry.indexing import require_same_type, sizes
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


class GroupedConvolution(NamedTuple):
    """A depthwise one has a group for each input channel."""

    slide: Slide
    groups: int
    filters: int  # in each group
    stored_filter: Shape

    @classmethod
    def of(
        cls, image: Shape, weights: Shape, rank: int, is_depthwise: bool, options: Mapping[str, Any]
    ) -> "GroupedConvolution":
        problem = f"its input of shape {list(image)} does not fit its filter of shape {list(weights)}"
        require(len(weights) == rank and all(weights), problem)
        slide, (depth, filters) = Slide.of(image, rank, weights[:-2], options), weights[-2:]
        if is_depthwise:
            require(depth == slide.channels, problem)
            return cls(slide, depth, filters, weights)
        groups, leftover = divmod(slide.channels, depth)
        require(groups and not leftover and filters % groups == 0, problem)
        return cls(slide, groups, filters // groups, weights)

    @property
    def work(self) -> int:
        return self.slide.cells * self.filters

    def result(self, like: Spec) -> Spec:
        return self.slide.result(like, self.groups * self.filters)

    def forward(self, x: Array, weights: Array) -> Array:
        x, weights, window = self._grouped(x), self._by_group(weights), self.slide.window
        y = np.zeros((len(x), *window.output, self.groups, self.filters), x.dtype)
        for tap, outputs, cells in window.taps():
            y[outputs] += _times(x[cells], weights[tap])
        return self._ungrouped(y)

    def to_input(self, _shape: Array, weights: Array, gradient: Array) -> Array:
        g, weights, window = self._grouped(gradient), self._by_group(weights).swapaxes(-1, -2), self.slide.window
        x = np.zeros((len(g), *window.image, self.groups, weights.shape[-1]), g.dtype)
        for tap, outputs, cells in window.taps():
            x[cells] += _times(g[outputs], weights[tap])
        return self._ungrouped(x)

    def to_filter(self, x: Array, _shape: Array, gradient: Array) -> Array:
        x, g, weights = self._grouped(x), self._grouped(gradient), np.zeros(self.stored_filter, x.dtype)
        by_group = self._by_group(weights)
        for tap, outputs, cells in self.slide.window.taps():
            by_group[tap] = _rows(x[cells]).swapaxes(1, 2) @ _rows(g[outputs])
        return weights

    def as_builtin(self, x: Tracer, weights: Tracer) -> Any:
        axes, window = self.slide.axes, self.slide.window
        x, padding = self.slide.padded(axes.read(x), 0)
        options: dict[str, Any] = {"padding": padding}
        for axis, stride, dilation in zip("dhw"[5 - x.ndim :], window.strides, window.dilations, strict=True):
            options |= {f"stride_{axis}": stride, f"dilation_{axis}_factor": dilation}
        if x.ndim == 5:
            return axes.write(x.op("CONV_3D", x, weights, **options))
        if self.groups == self.slide.channels > 1:
            return axes.write(x.op("DEPTHWISE_CONV_2D", x, weights.reshape(1, *window.kernel, -1), **options))
        return axes.write(
            x.op(
                "CONV_2D",
                x,
                weights.reshape(*window.kernel, -1, self.groups * self.filters).transpose(3, 0, 1, 2),
                **options,
            )
        )

    def _grouped(self, x: Array) -> Array:
        """As [batch, *spatial axes, groups, channels of each]."""
        x = np.asarray(self.slide.axes.read(x))
        return x.reshape(*x.shape[:-1], self.groups, x.shape[-1] // self.groups)

    def _ungrouped(self, x: Array) -> Array:
        return np.asarray(self.slide.axes.write(x.reshape(*x.shape[:-2], prod(x.shape[-2:]))))

    def _by_group(self, weights: Array) -> Array:
        """A view as [*kernel, groups, input channels of each, filters of each]."""
        return weights.reshape(*weights.shape[:-2], -1, self.groups, self.filters).swapaxes(-2, -3)


def _rows(x: Array) -> Array:
    """A matrix for each group, with a row for each pixel."""
    return x.reshape(-1, *x.shape[-2:]).swapaxes(0, 1)


def _times(x: Array, matrices: Array) -> Array:
    if matrices.shape[1] == 1:  # matmul is slow at these
        return np.asarray(x * matrices[:, 0])
    return np.asarray((_rows(x) @ matrices).swapaxes(0, 1).reshape(*x.shape[:-1], matrices.shape[-1]))


def _forward(
    rank: int, is_depthwise: bool, x: Spec, weights: Spec, *, context: Context, all_options: Mapping[str, Any]
) -> Prepared:
    require_same_type(x, weights)
    op = GroupedConvolution.of(x.shape, weights.shape, rank, is_depthwise, all_options)
    if x.dtype == np.float32 and x.size and (rank == 4 or op.groups == 1):
        return traced(op.as_builtin, context, x, weights)
    return Prepared(Formula(op.forward), [op.result(x)], work=op.work)


def _to_input(
    rank: int, is_depthwise: bool, shape: Spec, weights: Spec, gradient: Spec, *, all_options: Mapping[str, Any]
) -> Prepared:
    """Which is also a transposed convolution."""
    require_same_type(weights, gradient)
    image = sizes(shape, "input's shape")
    if len(image) == 2 and rank == gradient.ndim == weights.ndim:  # it may leave out the batch and the channels
        batch, depth = gradient.shape[0], weights.shape[2]
        image = (batch, depth, *image) if all_options.get("data_format") == "NCHW" else (batch, *image, depth)
    op = GroupedConvolution.of(image, weights.shape, rank, is_depthwise, all_options)
    require_shape(gradient, op.result(gradient).shape, "gradient")
    return Prepared(Formula(op.to_input), [gradient.shaped(image)], work=op.work)


def _to_filter(
    rank: int, is_depthwise: bool, x: Spec, shape: Spec, gradient: Spec, *, all_options: Mapping[str, Any]
) -> Prepared:
    require_same_type(x, gradient)
    op = GroupedConvolution.of(x.shape, sizes(shape, "filter's shape"), rank, is_depthwise, all_options)
    require_shape(gradient, op.result(x).shape, "gradient")
    return Prepared(Formula(op.to_filter), [x.shaped(op.stored_filter)], work=op.work)


def _define(rank: int, forward: str, to_input: str, to_filter: str, *, is_depthwise: bool = False) -> None:
    types = f"{FLOATS} int32"
    foreign_op(forward, types=types)(partial(_forward, rank, is_depthwise))
    foreign_op(to_input, types=types, typed=1)(partial(_to_input, rank, is_depthwise))
    foreign_op(to_filter, types=types)(partial(_to_filter, rank, is_depthwise))


_define(4, "FlexConv2D", "FlexConv2DBackpropInput", "FlexConv2DBackpropFilter")
_define(5, "FlexConv3D", "FlexConv3DBackpropInputV2", "FlexConv3DBackpropFilterV2")
_define(
    4,
    "FlexDepthwiseConv2dNative",
    "FlexDepthwiseConv2dNativeBackpropInput",
    "FlexDepthwiseConv2dNativeBackpropFilter",
    is_depthwise=True,
)
