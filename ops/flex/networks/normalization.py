"""Biases and normalisations of each channel, and their gradients."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.normalization import local_response_normalization
from flatlite.ops.contract import Formula, Prepared, Spec
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.flex.networks.sliding import ImageAxes
from flatlite.ops.flex.renamed import NUMBERS
from flatlite.ops.flex.tracing import ArrayOrTracer, require_shape, traced
from flatlite.ops.geometry.window import Window
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


class ChannelAxis:
    """Goes between a tensor and vectors that have a value for each of its channels."""

    def __init__(self, x: Spec, ranks: Sequence[int], options: Mapping[str, Any]) -> None:
        *self._others, axis = ImageAxes.of(x.shape, ranks, options).last(range(x.ndim))
        self._column = x.shape[axis], *[1] * (x.ndim - 1 - axis)
        self.count = prod(x.shape[other] for other in self._others)  # of each channel's elements

    def check(self, **vectors: Spec) -> None:
        for name, vector in vectors.items():
            require_shape(vector, self._column[:1], name)

    def spread(self, vector: ArrayOrTracer) -> ArrayOrTracer:
        return vector.reshape(*self._column)

    def total(self, x: ArrayOrTracer) -> ArrayOrTracer:
        return x.sum(tuple(self._others), x.dtype)


@foreign_op("FlexBiasAdd", "FlexBiasAddV1", types=NUMBERS)
def bias_add(x: Spec, bias: Spec, *, context: Context, all_options: Mapping[str, Any]) -> Prepared:
    channels = ChannelAxis(x, range(2, 17), all_options)
    channels.check(bias=bias)
    return traced(lambda x, bias: x + channels.spread(bias), context, x, bias)


@foreign_op("FlexBiasAddGrad", types=NUMBERS)
def bias_add_gradient(gradient: Spec, *, context: Context, all_options: Mapping[str, Any]) -> Prepared:
    return traced(ChannelAxis(gradient, range(2, 17), all_options).total, context, gradient)


@foreign_op("FlexFusedBatchNorm", "FlexFusedBatchNormV2", "FlexFusedBatchNormV3", types="float32")
def batch_norm(
    x: Spec,
    scale: Spec,
    offset: Spec,
    mean: Spec,
    variance: Spec,
    *,
    outputs: Sequence[Spec],
    context: Context,
    all_options: Mapping[str, Any],
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    is_training: bool = True,
) -> Prepared:
    """Gives the result, the running mean and variance, and for its gradient the mean and variance that it used."""
    channels, rate = ChannelAxis(x, (4, 5), all_options), exponential_avg_factor
    channels.check(scale=scale, offset=offset)
    if not is_training or rate != 1:
        channels.check(mean=mean, variance=variance)

    def formula(x: Any, scale: Any, offset: Any, old_mean: Any, old_variance: Any) -> tuple[Any, ...]:
        mean = channels.total(x) / channels.count if is_training else old_mean
        centred = x - channels.spread(mean)
        variance = channels.total(np.square(centred)) / channels.count if is_training else old_variance
        y = centred * channels.spread(scale / np.sqrt(variance + epsilon)) + channels.spread(offset)
        running = mean, variance * (channels.count / max(channels.count - 1, 1)) if is_training else variance
        if is_training and rate != 1:
            running = (1 - rate) * old_mean + rate * running[0], (1 - rate) * old_variance + rate * running[1]
        return (y, *running, mean, variance, 0)[: max(len(outputs), 5)]

    return traced(formula, context, x, scale, offset, mean, variance)


@foreign_op("FlexFusedBatchNormGrad", "FlexFusedBatchNormGradV2", "FlexFusedBatchNormGradV3", types="float32")
def batch_norm_gradient(
    gradient: Spec,
    x: Spec,
    scale: Spec,
    mean: Spec,
    variance: Spec,
    *unused: Spec,
    context: Context,
    all_options: Mapping[str, Any],
    epsilon: float = 1e-4,
    is_training: bool = True,
) -> Prepared:
    channels = ChannelAxis(x, (4, 5), all_options)
    channels.check(scale=scale, mean=mean, variance=variance)
    require_shape(gradient, x.shape, "gradient")

    def formula(g: Any, x: Any, scale: Any, mean: Any, variance: Any, *_: Any) -> tuple[Any, ...]:
        inverse = 1 / np.sqrt(variance + epsilon)
        normal = (x - channels.spread(mean)) * channels.spread(inverse)
        to_scale, to_offset = channels.total(g * normal), channels.total(g)
        if is_training:  # the mean and the variance depend on x too
            g = g - channels.spread(to_offset / channels.count) - normal * channels.spread(to_scale / channels.count)
        return g * channels.spread(scale * inverse), to_scale, to_offset, [], []

    return traced(formula, context, gradient, x, scale, mean, variance, *unused)


@foreign_op("FlexLRN", types="float32")
def lrn(
    x: Spec, *, context: Context, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Prepared:
    s = DecompositionBuilder(context, x)
    return s.finish(s.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=depth_radius, bias=bias, alpha=alpha, beta=beta))


@foreign_op("FlexLRNGrad", types="float32")
def lrn_gradient(
    gradient: Spec, x: Spec, y: Spec, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Prepared:
    require_shape(gradient, x.shape, "gradient")
    require_shape(y, x.shape, "normalised input")
    forward: Any = local_response_normalization(x, radius=depth_radius, bias=bias, alpha=alpha, beta=beta)
    window: Window = forward.op.window

    def nearby(x: Array) -> Array:
        return np.moveaxis(window.pool(np.add, np.moveaxis(x, -1, 1)), 1, -1)

    def run(g: Array, x: Array, y: Array) -> Array:
        norm = bias + alpha * nearby(x * x)
        return np.asarray(g * norm**-beta - 2 * alpha * beta * x * nearby(g * y / norm))

    return Prepared(Formula(run), [x], work=2 * forward.work)
