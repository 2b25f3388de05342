"""SVDF (singular value decomposition filter): a low-rank convolution over time, which takes one time step.

Each filter remembers its last responses to the input and weighs them by age; `rank` filters make a unit.

    response = features · x                 features, the feature weights, is [filters, depth]
    filter = Σ ages × the last responses    ages, the time weights, is [filters, memory]
    unit = activation(the sum of its filters + bias)
"""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import (
    ACTIVATIONS,
    Product,
    expect,
    expect_state,
    expect_symmetric,
    integer_product,
    known_activation,
    required,
    rescaling,
    work_of,
)
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.assumptions import require_sum_coding, require_symmetric
from flatlite.ops.numerics.quantization import Bounds, Multiplier
from flatlite.ops.registry import built_in


class Svdf(NamedTuple):
    """The record of SVDF on floats, with float or 8-bit weights."""

    rank: int
    features: Product
    ages: Product
    activation: str

    def run(self, x: Array, features: Array, ages: Array, bias: Array | None, state: Array) -> Array:
        responses = self.features.bind(features)(x)
        total = _filter_over_time(responses, self.ages.real(ages), bias, state, self.rank)
        return ACTIVATIONS[self.activation](total)


class QuantizedSvdf(NamedTuple):
    """The record of SVDF in integers, with 32-bit sums.

    The state has 16 bits, or 8 in the form that only TFLite Micro has.
    """

    rank: int
    input_zero_point: int
    to_state: Multiplier
    to_output: Multiplier
    output_zero_point: int
    state_zero_point: int
    response_bounds: Bounds  # before the state's zero point is added
    bounds: Bounds  # of the output's codes

    def run(self, x: Array, features: Array, ages: Array, bias: Array | None, state: Array) -> Array:
        products = integer_product(features, self.input_zero_point)(x)
        responses = self.response_bounds.apply(self.to_state.apply(products))
        codes = (responses + self.state_zero_point).astype(state.dtype)
        total = _filter_over_time(codes, ages.astype(np.int64), bias, state, self.rank, self.state_zero_point)
        steps = self.to_output.apply(total.astype(np.int32))
        return self.bounds.apply(steps + self.output_zero_point).astype(np.int8)


@built_in("SVDF", version=4, types="float32 int8")
def svdf(
    x: Spec,
    features: Spec,
    ages: Spec,
    bias: Spec | None,
    state: Spec,
    *,
    out: Spec,
    rank: int,
    fused_activation_function: str,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    """One time step of an SVDF layer, in floats or in integers."""
    batch, depth = required(x, "input", rank=2).shape
    filters, memory = required(ages, "time weights", rank=2).shape
    require(rank > 0 and filters % rank == 0, f"its rank {rank} does not divide its {filters} filters")
    require(memory > 0, f"its time weights {ages} leave it no memory")
    is_float = x.dtype == np.float32
    units = filters // rank
    outputs = [x.shaped((batch, units))]
    work = work_of(x, features, ages)
    if bias:
        expect(bias, "bias", (units,), np.float32 if is_float else np.int32)
    is_micro = ages.dtype == np.int8  # in integers, this is the form with an 8-bit state
    integer_type = np.int8 if is_micro else np.int16
    expect_state(state, "state", batch, filters * memory, np.float32 if is_float else integer_type)
    activation = known_activation(fused_activation_function)
    if is_float:
        by_features = Product.of(features, "feature weights", (filters, depth), asymmetric_quantize_inputs)
        by_ages = Product.of(ages, "time weights", ages.shape)
        return Prepared(Svdf(rank, by_features, by_ages, activation), outputs, work=work)

    require(is_micro or activation == "RELU", f"its activation is {activation}, but in integers only RELU is supported")
    expect_symmetric(features, "feature weights", (filters, depth), np.int8)
    expect_symmetric(ages, "time weights", ages.shape, integer_type)
    require_sum_coding(bias, "bias", state.scale * ages.scale, out.scale)
    if not is_micro:
        require_symmetric(state, "16-bit state")
    to_state = rescaling(x.scale, features.scale, state.scale)
    to_output = rescaling(state.scale, ages.scale, out.scale)
    state_zero_point = state.zero_point
    require(-128 <= state_zero_point <= 127, f"its state has zero point {state_zero_point}, which it cannot hold")
    responses = Bounds.of("NONE", Spec((), state.dtype))
    bounds = Bounds.of("NONE" if is_micro else activation, out)  # the device defines its own form, and applies none
    op = QuantizedSvdf(rank, x.zero_point, to_state, to_output, out.zero_point, state_zero_point, responses, bounds)
    return Prepared(op, outputs, work=work)


def _filter_over_time(
    responses: Array, ages: Array, bias: Array | None, state: Array, rank: int, zero_point: int = 0
) -> Array:
    """Push the responses into the state, which is [batch, filters, memory] with the newest last, and sum each unit."""
    batch = len(responses)
    filters, memory = ages.shape
    history = state.reshape(batch, filters, memory)
    history[..., :-1] = history[..., 1:]
    history[..., -1] = responses
    products = history * ages
    if zero_point:
        products = products - zero_point * ages
    total: Array = products.reshape(batch, filters // rank, rank * memory).sum(axis=-1)
    return total if bias is None else total + bias
