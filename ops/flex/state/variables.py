"""Resource variables, which are the builtin ops' own, and the ops that read or update parts of them."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.resources import Variable, assign_variable, read_variable, resource_of, var_handle
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.flex.arrays.movement import slice_writer
from flatlite.ops.flex.renamed import FLOATS, NUMBERS
from flatlite.ops.geometry.indexing import PLAIN_TYPES, as_rows, flat_indices, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

foreign_op("FlexReadVariableOp")(read_variable)
foreign_op("FlexAssignVariableOp")(assign_variable)


@foreign_op("FlexVarHandleOp")
def variable_handle(*, out: Spec, context: Context, container: str = "", shared_name: str = "") -> Prepared:
    return var_handle(out=out, context=context, container=container, shared_name=shared_name)


def variable_of(handle: Spec) -> Variable:
    return resource_of(handle, Variable)


@foreign_op("FlexVariableShape")
def variable_shape(handle: Spec, *, out: Spec) -> Prepared:
    variable = variable_of(handle)
    return Prepared(Formula(lambda _handle: np.array(variable.read().shape, np.int64)), [out], dynamic=True)


def value_of(variable: Variable, like: Array | Spec) -> Array:
    value = variable.read()
    require(value.dtype == like.dtype, f"the variable {variable.name!r} holds {value.dtype}, not {like.dtype}")
    return value


def _scatter(combine: np.ufunc | None, by_points: bool, handle: Spec, indices: Spec, updates: Spec) -> Prepared:
    """An index is a row of the variable, or else a point on its leading axes."""
    variable = variable_of(handle)
    require_integers(indices, "indices")
    require(indices.ndim or not by_points, "its indices are a scalar, expected rank 1 or more")

    def run(_handle: Array, indices: Array, updates: Array) -> None:
        value, points = value_of(variable, updates), indices if by_points else indices[..., None]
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
        foreign_op(_name, types=PLAIN_TYPES, typed=2)(partial(_scatter, _combine, bool(_by_points)))
foreign_op("FlexResourceScatterDiv", types=f"{FLOATS} float16", typed=2)(partial(_scatter, np.divide, False))


@foreign_op("FlexResourceStridedSliceAssign", types=PLAIN_TYPES, typed=4)
def assign_slice(
    handle: Spec, begin: Spec, end: Spec, strides: Spec, part: Spec, *, all_options: Mapping[str, Any]
) -> Prepared:
    variable, write = variable_of(handle), slice_writer(begin, end, strides, all_options, broadcasts=True)

    def run(_handle: Array, *inputs: Array) -> None:
        write(value_of(variable, part), *inputs)

    return Prepared(Formula(run), [])


def _accumulate(combine: np.ufunc, handle: Spec, change: Spec) -> Prepared:
    variable = variable_of(handle)

    def run(_handle: Array, change: Array) -> None:
        value = value_of(variable, change)
        require(value.shape == change.shape, f"its variable has shape {list(value.shape)}, not {list(change.shape)}")
        combine(value, change, out=value)

    return Prepared(Formula(run), [])


foreign_op("FlexAssignAddVariableOp", types=f"{NUMBERS} float16", typed=1)(partial(_accumulate, np.add))
foreign_op("FlexAssignSubVariableOp", types=f"{NUMBERS} float16", typed=1)(partial(_accumulate, np.subtract))


def _gather(builtin: str, handle: Spec, indices: Spec, *, out: Spec, context: Context, batch_dims: int = 0) -> Prepared:
    variable = variable_of(handle)
    options: dict[str, Any] = {"axis": batch_dims, "batch_dims": batch_dims} if builtin == "GATHER" else {}

    def run(_handle: Array, places: Array) -> Any:
        value = value_of(variable, out)
        specs = out.shaped(value.shape), indices.shaped(places.shape)
        s = DecompositionBuilder(context, *specs)
        op: Any = s.finish(s.op(builtin, *specs, **options)).op
        return op.run(value, places)

    return Prepared(Formula(run), [out], dynamic=True)


foreign_op("FlexResourceGather")(partial(_gather, "GATHER"))
foreign_op("FlexResourceGatherNd")(partial(_gather, "GATHER_ND"))
