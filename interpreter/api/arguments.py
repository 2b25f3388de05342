"""Checking what callers pass. Nothing is ever cast."""

import operator
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError, ArgumentTypeError
from flatlite.schema.model import Tensor


class ResizeError(ArgumentError, RuntimeError):
    """A tensor cannot take a shape. LiteRT raises RuntimeError for that."""


class MisfitError(ArgumentError, RuntimeError):
    """A buffer, a name or an index does not suit a `CompiledModel`. LiteRT raises RuntimeError for that."""


def as_index(value: Any, count: int, kind: str, error: type[ArgumentError] = ArgumentError) -> int:
    """`value` as an index below `count`. `kind` says of what, for the message. Negative indices are refused."""
    try:
        index = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"the {kind} index must be an integer, not {type(value).__name__}") from None
    if not 0 <= index < count:
        raise error(f"there is no {kind} {index}: the indices are in range({count})")
    return index


def as_shape(sizes: Any) -> Shape:
    """`sizes` as a shape. Whole numbers are taken in any type, as sizes are often worked out in floats."""
    try:
        given = np.asarray(sizes)
        if given.ndim == 1:
            shape = tuple(map(int, given))
            if list(shape) == given.tolist():
                return shape
    except (TypeError, ValueError, OverflowError):
        pass
    raise ArgumentError(f"a shape must be a one-dimensional list of integers, not {sizes!r}")


def as_array(value: Any, tensor: Tensor, noun: str = "tensor") -> Array:
    """`value` as an array of the tensor's dtype, of any shape. `noun` is what errors call the tensor."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"the value for {noun} {tensor.name!r} is not an array: {error}") from None
    if tensor.dtype == object:
        return _as_strings(value, tensor, noun)
    if array.dtype != tensor.dtype and array.dtype.newbyteorder("=") != tensor.dtype:
        fix = f"convert it with np.asarray(value, np.{tensor.dtype})"
        if array.dtype.kind == "f" and tensor.quantization and tensor.quantization.scales.size == 1:
            scale = tensor.quantization.scales[0]
            zero_point = tensor.quantization.zero_points[0]
            fix = f"it is quantised, so store round(value / {scale:.9g}) + {zero_point}, clipped, as {tensor.dtype}"
        raise ArgumentError(f"{noun} {tensor.name!r} expects {tensor.dtype}, but was given {array.dtype}; {fix}")
    return array


def _as_strings(value: Any, tensor: Tensor, noun: str) -> Array:
    """`value` as an array of `bytes` objects. Text is encoded as UTF-8."""
    if tensor.type != "STRING":
        raise ArgumentError(f"{noun} {tensor.name!r} is a {tensor.type}, which cannot be set")
    array = np.asarray(value, object)
    if isinstance(value, list | tuple) or not all(isinstance(item, str | bytes) for item in array.flat):
        given = getattr(value, "dtype", type(value).__name__)
        raise ArgumentError(f"{noun} {tensor.name!r} expects a NumPy array of str or bytes, but was given {given}")
    try:
        strings = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
    except UnicodeError as error:
        raise ArgumentError(f"the text for {noun} {tensor.name!r} cannot be written as UTF-8: {error}") from None
    return np.array(strings, object).reshape(array.shape)


def wrong_shape(tensor: Tensor, expected: Shape, given: Shape) -> ArgumentError:
    """The error for an array of the wrong shape, with the likeliest fix."""
    fix = "to change it, call resize_tensor_input and allocate_tensors first"
    if len(given) == len(expected) - 1 and given == expected[1:]:
        fix = "add the batch axis with value[np.newaxis]"
    return ArgumentError(f"tensor {tensor.name!r} expects shape {list(expected)}, but was given {list(given)}; {fix}")
