"""Remembering what was worked out from a model's weights, so that a new shape need not read them again."""

import weakref
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from flatlite.base.arrays import Array

P = ParamSpec("P")
T = TypeVar("T")

_results: dict[int, dict[Hashable, Any]] = {}  # by the id of the owner


def owner(array: Array) -> Array:
    """The array of which this one is a view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def memoized_by_array(function: Callable[Concatenate[Array, P], T]) -> Callable[Concatenate[Array, P], T]:
    """A decorator that memoises a function of an array, for as long as the array's memory lives.

    The array is known by its address and layout, so that is done only if its owner is read-only. The result must be no
    view of the array, which would keep it alive for ever.
    """

    @wraps(function)
    def remembering(array: Array, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        root = owner(array)
        if root.flags.writeable:
            return function(array, *arguments, **keywords)
        if id(root) not in _results:
            weakref.finalize(root, _results.pop, id(root), None).atexit = False
        known = _results.setdefault(id(root), {})
        key = function, array.ctypes.data, array.shape, array.strides, array.dtype, *arguments, *keywords.items()
        if key not in known:
            known[key] = function(array, *arguments, **keywords)
        result: T = known[key]
        return result

    return remembering
