"""Rounding up, for Python's integers, NumPy's arrays and dynamic sizes alike."""

from typing import Any, TypeVar

T = TypeVar("T")


def ceil_div(dividend: T, divisor: Any) -> T:
    """The quotient, rounded up."""
    quotient: T = -(-dividend // divisor)  # type: ignore[operator]
    return quotient


def round_up(number: T, multiple: Any) -> T:
    """The least multiple of `multiple` that is no less than `number`."""
    rounded: T = ceil_div(number, multiple) * multiple
    return rounded
