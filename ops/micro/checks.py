"""Checks of the signal ops' tensors and options. Past these bounds, a device's results are undefined."""

from numpy.typing import DTypeLike

from flatlite.ops.contract import Spec, require, type_name

MAX_INT32 = 2**31 - 1


def whole_number(name: str, value: int, low: int, high: int = MAX_INT32) -> int:
    """The value of the option `name`, which must be an integer from `low` to `high`, both included."""
    require(isinstance(value, int) and low <= value <= high, f"its {name} is {value!r:.40}, expected {low} to {high}")
    return int(value)


def vector_length(name: str, spec: Spec, dtype: DTypeLike) -> int:
    """The length of the input `name`, which must be a vector of `dtype`."""
    require(spec.ndim == 1 and spec.dtype == dtype, f"its {name}: {spec}, expected a vector of {type_name(dtype)}")
    return spec.size


def row_length(x: Spec) -> int:
    """The length of an input's last axis, which must exist and not be empty."""
    require(x.ndim and x.shape[-1], f"its input is {x}, expected samples along a last axis")
    return x.shape[-1]
