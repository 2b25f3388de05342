"""The steps of TensorFlow's own optimizers. The converter breaks up only the dense forms of the common ones."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.state.variables import value_of, variable_of
from flatlite.ops.geometry.indexing import check_indices, require_integers, require_same_type
from flatlite.ops.registry import Parameters, foreign_op

OptimizerStep = Callable[..., tuple[Array, ...]]


def _optimizer(count: int, *names: str) -> Callable[[OptimizerStep], OptimizerStep]:
    """The step takes `count` variables' values, then scalars and the gradient `g`, and gives the new values.

    A second name is the sparse form's, whose gradient is followed by the rows that it is for.
    """

    def register(step: OptimizerStep) -> OptimizerStep:
        for is_sparse, name in enumerate(names):
            foreign_op(name, types="float16 float32 float64", typed=count)(
                partial(_prepare, step, count, bool(is_sparse))
            )
        return step

    return register


def _prepare(
    step: OptimizerStep, count: int, is_sparse: bool, *inputs: Spec, all_options: Mapping[str, Any]
) -> Prepared:
    parameters = Parameters(step)
    expected, place = len(parameters.positional) + is_sparse, parameters.positional.index("g")
    require(len(inputs) == expected, f"it has {len(inputs)} inputs, expected {expected}")
    variables, flags = list(map(variable_of, inputs[:count])), parameters.select(expected - is_sparse, all_options, {})
    before, after, gradient = slice(count, place), slice(place + 1 + is_sparse, None), inputs[place]
    require_same_type(gradient, *inputs[before], *inputs[after])
    require(not any(x.ndim for x in inputs[before] + inputs[after]), "its rates must be scalars")
    if is_sparse:
        require(gradient.ndim, "its gradient must have at least 1 axis")
        require_integers(inputs[place + 1], "indices", gradient.shape[:1])

    def run(*arrays: Array) -> None:
        values, g = [value_of(variable, gradient) for variable in variables], arrays[place]
        shape = values[0].shape[:1] + g.shape[1:] if is_sparse else g.shape
        fits = all(x.shape == shape and x.ndim == g.ndim for x in values)
        require(fits, f"its variables do not fit its gradient {gradient}")
        turns: Any = [(..., g)]
        if is_sparse:
            check_indices(rows := arrays[place + 1], shape[0])
            turns = [(rows, g)] if np.unique(rows).size == rows.size else zip(rows, g, strict=True)
        for where, part in turns:
            check_time()
            results = step(*(x[where] for x in values), *arrays[before], part, *arrays[after], **flags)
            for x, result in zip(values, results, strict=True):
                x[where] = result

    return Prepared(Formula(run), [])


@_optimizer(1, "FlexResourceApplyGradientDescent")
def gradient_descent(w: Array, rate: Array, g: Array) -> Any:
    return (w - rate * g,)


@_optimizer(2, "FlexResourceApplyMomentum", "FlexResourceSparseApplyMomentum")
def momentum(w: Array, speed: Array, rate: Array, g: Array, keep: Array, *, use_nesterov: bool = False) -> Any:
    speed = speed * keep + g
    return w - rate * (speed * keep + g if use_nesterov else speed), speed


@_optimizer(2, "FlexResourceApplyKerasMomentum", "FlexResourceSparseApplyKerasMomentum")
def keras_momentum(w: Array, speed: Array, rate: Array, g: Array, keep: Array, *, use_nesterov: bool = False) -> Any:
    speed = speed * keep - rate * g
    return w + (speed * keep - rate * g if use_nesterov else speed), speed


@_optimizer(2, "FlexResourceApplyAdagradV2", "FlexResourceSparseApplyAdagradV2")
def adagrad(w: Array, squares: Array, rate: Array, epsilon: Array, g: Array, *, update_slots: bool = True) -> Any:
    squares = squares + g * g if update_slots else squares
    return w - rate * g / (np.sqrt(squares) + epsilon), squares


@_optimizer(2, "FlexResourceApplyAdagrad", "FlexResourceSparseApplyAdagrad")
def plain_adagrad(w: Array, squares: Array, rate: Array, g: Array, *, update_slots: bool = True) -> Any:
    return adagrad(w, squares, rate, np.zeros_like(rate), g, update_slots=update_slots)


@_optimizer(3, "FlexResourceApplyAdadelta", "FlexResourceSparseApplyAdadelta")
def adadelta(w: Array, squares: Array, moves: Array, rate: Array, rho: Array, epsilon: Array, g: Array) -> Any:
    squares = squares * rho + g * g * (1 - rho)
    move = np.sqrt(moves + epsilon) / np.sqrt(squares + epsilon) * g
    return w - move * rate, squares, moves * rho + move * move * (1 - rho)


@_optimizer(3, "FlexResourceApplyRMSProp", "FlexResourceSparseApplyRMSProp")
def rms_prop(w: Array, v: Array, speed: Array, rate: Array, rho: Array, keep: Array, epsilon: Array, g: Array) -> Any:
    v = v + (g * g - v) * (1 - rho)
    speed = speed * keep + rate * g / np.sqrt(v + epsilon)
    return w - speed, v, speed


@_optimizer(4, "FlexResourceApplyCenteredRMSProp", "FlexResourceSparseApplyCenteredRMSProp")
def centred_rms_prop(
    w: Array, m: Array, v: Array, speed: Array, rate: Array, rho: Array, keep: Array, epsilon: Array, g: Array
) -> Any:
    m = m + (g - m) * (1 - rho)
    w, v, speed = rms_prop(w, v, speed, rate, rho, keep, epsilon - m * m, g)
    return w, m, v, speed


@_optimizer(3, "FlexResourceApplyAdaMax")
def adamax(
    w: Array, m: Array, v: Array, power: Array, rate: Array, beta1: Array, beta2: Array, epsilon: Array, g: Array
) -> Any:
    m, v = m + (g - m) * (1 - beta1), np.maximum(beta2 * v, abs(g))
    return w - rate / (1 - power) * m / (v + epsilon), m, v


@_optimizer(4, "FlexResourceApplyAdamWithAmsgrad")
def amsgrad(
    w: Array, m: Array, v: Array, largest: Array,
    power1: Array, power2: Array, rate: Array, beta1: Array, beta2: Array, epsilon: Array, g: Array,
) -> Any:  # fmt: skip
    m, v = m + (g - m) * (1 - beta1), v + (g * g - v) * (1 - beta2)
    largest = np.maximum(largest, v)
    return w - rate * np.sqrt(1 - power2) / (1 - power1) * m / (np.sqrt(largest) + epsilon), m, v, largest


@_optimizer(3, "FlexResourceApplyAdam")
def adam(
    w: Array, m: Array, v: Array,
    power1: Array, power2: Array, rate: Array, beta1: Array, beta2: Array, epsilon: Array, g: Array,
    *, use_nesterov: bool = False,
) -> Any:  # fmt: skip
    m, v = m + (g - m) * (1 - beta1), v + (g * g - v) * (1 - beta2)
    ahead = m * beta1 + g * (1 - beta1) if use_nesterov else m
    return w - rate * np.sqrt(1 - power2) / (1 - power1) * ahead / (np.sqrt(v) + epsilon), m, v


@_optimizer(3, "FlexResourceApplyFtrlV2", "FlexResourceSparseApplyFtrlV2")
def shrinking_ftrl(
    w: Array, squares: Array, linear: Array, g: Array, rate: Array, l1: Array, l2: Array, shrink: Array, power: Array,
    *, multiply_linear_by_lr: bool = False,
) -> Any:  # fmt: skip
    unit, new_squares = rate if multiply_linear_by_lr else 1, squares + g * g
    old_pull, pull = squares**-power / rate, new_squares**-power / rate
    linear = linear + unit * (g + 2 * shrink * w - (pull - old_pull) * w)
    excess = np.clip(linear, -l1 * unit, l1 * unit) - linear
    return np.where(excess == 0, 0, excess / (unit * (pull + 2 * l2))), new_squares, linear


@_optimizer(3, "FlexResourceApplyFtrl", "FlexResourceSparseApplyFtrl")
def ftrl(
    w: Array, squares: Array, linear: Array, g: Array, rate: Array, l1: Array, l2: Array, power: Array,
    *, multiply_linear_by_lr: bool = False,
) -> Any:  # fmt: skip
    rates = rate, l1, l2, np.zeros_like(rate), power
    return shrinking_ftrl(w, squares, linear, g, *rates, multiply_linear_by_lr=multiply_linear_by_lr)
