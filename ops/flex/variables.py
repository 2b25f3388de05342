"""Resource variables, which are the builtin ops' own, and the updates of them that the converter leaves whole."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from flatlite.ops.builtin.resources import Variable, assign_variable, read_variable, var_handle
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.gradients import sliced, with_slice
from flatlite.ops.geometry.indexing import PLAIN_TYPES, as_rows, flat_indices, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.resolver import guest
from flatlite.schema.model import Array

guest("FlexReadVariableOp")(read_variable)
guest("FlexAssignVariableOp")(assign_variable)


@guest("FlexVarHandleOp")
def variable_handle(*, out: Spec, context: Context, container: str = "", shared_name: str = "") -> Prepared:
    return var_handle(out=out, context=context, container=container, shared_name=shared_name)


def _variable(handle: Spec) -> Variable:
    found = handle.constant().item() if handle.stored_type == "RESOURCE" and handle.size == 1 else None
    require(isinstance(found, Variable), f"its input {handle} is not the handle of a variable")
    return found  # type: ignore[return-value]


def _value(variable: Variable, like: Array) -> Array:
    value = variable.read()
    require(value.dtype == like.dtype, f"the variable {variable.name!r} holds {value.dtype}, not {like.dtype}")
    return value


def _scatter(combine: np.ufunc | None, by_points: bool, handle: Spec, indices: Spec, updates: Spec) -> Prepared:
    """An index is a row of the variable, or else a point on its leading axes."""
    variable = _variable(handle)
    require_integers(indices, "indices")
    require(indices.ndim or not by_points, "its indices are a scalar, expected rank 1 or more")

    def run(_handle: Array, indices: Array, updates: Array) -> None:
        value, points = _value(variable, updates), indices if by_points else indices[..., None]
        depth = points.shape[-1]
        shape = *points.shape[:-1], *value.shape[depth:]
        fits = depth <= value.ndim and (updates.shape == shape or not (updates.ndim or by_points))
        require(fits, f"its updates have the shape {list(updates.shape)}, expected {list(shape)}")
        rows, places = as_rows(value, depth), flat_indices(points, value.shape[:depth])
        updates = updates.reshape(len(places), prod(value.shape[depth:])) if updates.ndim else updates
        if combine:
            combine.at(rows, places, updates)
        else:
            rows[places] = updates

    return Prepared(Formula(run), [])


for _combine, _names in {
    None: ("FlexResourceScatterUpdate", "FlexResourceScatterNdUpdate"),
    np.add: ("FlexResourceScatterAdd", "FlexResourceScatterNdAdd"),
    np.subtract: ("FlexResourceScatterSub", "FlexResourceScatterNdSub"),
    np.minimum: ("FlexResourceScatterMin", "FlexResourceScatterNdMin"),
    np.maximum: ("FlexResourceScatterMax", "FlexResourceScatterNdMax"),
    np.multiply: ("FlexResourceScatterMul",),
}.items():
    for _by_points, _name in enumerate(_names):
        guest(_name, types=PLAIN_TYPES, typed=2)(partial(_scatter, _combine, bool(_by_points)))


@guest("FlexResourceStridedSliceAssign", types=PLAIN_TYPES, typed=4)
def assign_slice(
    handle: Spec, begin: Spec, end: Spec, strides: Spec, part: Spec, *, all_options: Mapping[str, Any]
) -> Prepared:
    variable = _variable(handle)

    def run(_handle: Array, *inputs: Array) -> None:
        value = _value(variable, inputs[3])
        begin, end, strides = (Spec(x.shape, x.dtype, value=x) for x in inputs[:3])
        with_slice(value, sliced(value.shape, begin, end, strides, all_options), inputs[3])

    return Prepared(Formula(run), [])


def _optimizer(name: str, count: int) -> Callable[[Callable[..., Any]], Any]:
    """The step takes `count` variables' values, then scalars and the gradient, and gives the new values."""

    def prepare(step: Callable[..., Any], *inputs: Spec) -> Prepared:
        variables = list(map(_variable, inputs[:count]))
        require(not any(x.ndim for x in inputs[count:-1]), "its rates must be scalars")

        def run(*arrays: Array) -> None:
            values, gradient = [_value(variable, arrays[-1]) for variable in variables], arrays[-1]
            require(all(x.shape == gradient.shape for x in values), "its variables must have its gradient's shape")
            for variable, value in zip(variables, step(*values, *arrays[count:]), strict=True):
                variable.assign(np.asarray(value, gradient.dtype))

        return Prepared(Formula(run), [])

    return lambda step: guest(name, types="float16 float32 float64", typed=count)(partial(prepare, step))


@_optimizer("FlexResourceApplyAdadelta", 3)
def adadelta(w: Array, squares: Array, moves: Array, rate: Array, rho: Array, epsilon: Array, g: Array) -> Any:
    squares = squares * rho + g * g * (1 - rho)
    move = np.sqrt(moves + epsilon) / np.sqrt(squares + epsilon) * g
    return w - move * rate, squares, moves * rho + move * move * (1 - rho)


@_optimizer("FlexResourceApplyAdaMax", 3)
def adamax(w: Array, m: Array, v: Array, *others: Array) -> Any:
    power, rate, beta1, beta2, epsilon, g = others
    m, v = m + (g - m) * (1 - beta1), np.maximum(beta2 * v, abs(g))
    return w - rate / (1 - power) * m / (v + epsilon), m, v


@_optimizer("FlexResourceApplyAdamWithAmsgrad", 4)
def amsgrad(w: Array, m: Array, v: Array, largest: Array, *others: Array) -> Any:
    power1, power2, rate, beta1, beta2, epsilon, g = others
    m, v = m + (g - m) * (1 - beta1), v + (g * g - v) * (1 - beta2)
    largest = np.maximum(largest, v)
    return w - rate * np.sqrt(1 - power2) / (1 - power1) * m / (np.sqrt(largest) + epsilon), m, v, largest
