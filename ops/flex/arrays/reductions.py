"""Ops that collapse axes of a tensor, or walk along one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.reduction import Reduction
from flatlite.ops.contract import Formula, Prepared, Spec
from flatlite.ops.decomposition import DecompositionBuilder, takes
from flatlite.ops.flex.renamed import FLOATS, NUMBERS, REALS
from flatlite.ops.geometry.indexing import axis_of, integer
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


def _define(name: str, types: str, function: Callable[..., Any], builtin: str = "") -> None:
    @foreign_op(name, types=types)
    def prepare(x: Spec, axes: Spec, *, context: Context, keep_dims: bool = False) -> Prepared:
        over = Reduction.of(x, axes, keep_dims)
        might_be_codes = x.dtype.kind in "iu" and x.dtype.itemsize < 4
        if builtin and takes(builtin, x) and over.terms and not might_be_codes:
            s = DecompositionBuilder(context, x, axes)
            return s.finish(s.op(builtin, x, axes, keep_dims=keep_dims))

        def run(x: Array, _axes: Array) -> Array:
            return np.asarray(function(x, over.axes, keepdims=keep_dims)).astype(x.dtype, copy=False)

        return Prepared(Formula(run), [x.shaped(over.shape(x.shape))])


def _mean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    total = np.sum(x, axes, keepdims=keepdims)
    terms = np.array(x.size // max(total.size, 1), total.dtype)
    return total / terms if x.dtype.kind in "fc" else (total - np.fmod(total, terms)) // terms


def _max(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    return np.max(x, axes, keepdims=keepdims, initial=-np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)


def _min(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    return np.min(x, axes, keepdims=keepdims, initial=np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max)


def _norm(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    return np.sqrt(np.sum(x * x.conj(), axes, keepdims=keepdims))


_define("FlexSum", NUMBERS, np.sum, "SUM")
_define("FlexProd", NUMBERS, np.prod, "REDUCE_PROD")
_define("FlexMean", NUMBERS, _mean, "MEAN")
_define("FlexMax", REALS, _max, "REDUCE_MAX")
_define("FlexMin", REALS, _min, "REDUCE_MIN")
_define("FlexAny", "bool", np.any, "REDUCE_ANY")
_define("FlexAll", "bool", np.all, "REDUCE_ALL")
_define("FlexEuclideanNorm", NUMBERS, _norm)


def _arg_extreme(builtin: str, x: Spec, axis: Spec, *, out: Spec, context: Context) -> Prepared:
    s = DecompositionBuilder(context, x, axis)
    is_wide = out.dtype in (np.int32, np.int64)
    (index,) = s.of_any_type(builtin, x, axis, dtypes=[out.dtype if is_wide else np.int32])
    return s.finish(index if is_wide else s.op("CAST", index, dtype=out.dtype))


foreign_op("FlexArgMax", types=f"{REALS} bool")(partial(_arg_extreme, "ARG_MAX"))
foreign_op("FlexArgMin", types=f"{REALS} bool")(partial(_arg_extreme, "ARG_MIN"))


def _scan(
    combine: np.ufunc, initial: float, x: Spec, axis: Spec, *, exclusive: bool = False, reverse: bool = False
) -> Prepared:
    along = axis_of(integer(axis, "axis"), x.ndim)

    def run(x: Array, _axis: Array) -> Array:
        result = np.full_like(x, initial)
        terms, target = (array.swapaxes(0, along)[:: -1 if reverse else 1] for array in (x, result))
        combine.accumulate(terms[:-1] if exclusive else terms, 0, x.dtype, target[1:] if exclusive else target)
        return result

    return Prepared(Formula(run), [x])


foreign_op("FlexCumprod", types=NUMBERS)(partial(_scan, np.multiply, 1))
foreign_op("FlexCumulativeLogsumexp", types=FLOATS)(partial(_scan, np.logaddexp, -np.inf))
