"""What the signal ops ask of their tensors and options. Past these bounds, a device's results are undefined."""

from numpy.typing import DTypeLike

from flatlite.ops.contract import Spec, require, type_name

LARGEST = 2**31 - 1


def whole_number(name: str, value: int, low: int, high: int = LARGEST) -> int:
    require(isinstance(value, int) and low <= value <= high, f"its {name} is {value!r:.40}, expected {low} to {high}")
    return int(value)


def vector_length(name: str, spec: Spec, dtype: DTypeLike) -> int:
    require(spec.ndim == 1 and spec.dtype == dtype, f"its {name}: {spec}, expected a vector of {type_name(dtype)}")
    return spec.size


def row_length(x: Spec) -> int:
    require(x.ndim and x.shape[-1], f"its input is {x}, expected samples along a last axis")
    return x.shape[-1]
