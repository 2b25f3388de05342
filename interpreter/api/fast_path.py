"""Tables that let `set_tensor` and `get_tensor` reach a tensor's memory with one look-up.

On the smallest models these calls take as long as the run, and they race LiteRT's C++. So all that can be decided is
decided at allocation. The tables go by tensor index, and hold None where the slow path must answer.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_memory import Arrays
from flatlite.interpreter.memory.arena import enough_memory
from flatlite.ops.contract import Spec

Destination = tuple[Array, np.dtype[Any], Shape]  # an array, with its dtype and shape at hand


def destinations_of(program: Program, tensor_count: int) -> list[Destination | None]:
    """For each tensor that a plain assignment can set, where it goes and what it must be."""
    destinations: list[Destination | None] = [None] * tensor_count
    for index, spec in program.readable.items():
        array = program.arrays[spec]
        if spec not in program.dynamic and array.flags.writeable and array.dtype != object:
            destinations[index] = array, array.dtype, array.shape
    return destinations


def setters_of(program: Program, destinations: Sequence[Destination | None]) -> list[Callable[[Any], bool] | None]:
    """For each tensor with a destination, a function that copies in a value if it fits, and says whether it did."""
    if "native" not in program.compiled.backends.values():  # the JIT may not work, or not be wanted
        return [each and partial(_set_if_it_fits, *each) for each in destinations]
    from flatlite.jit.cpython import quick_setter

    return [each and quick_setter(each[0], partial(_set_if_it_fits, *each)) for each in destinations]


def _set_if_it_fits(array: Array, dtype: np.dtype[Any], shape: Shape, value: Any) -> bool:
    # An array that was unpickled has a dtype that is equal, but not the same object.
    if (value.dtype is dtype or value.dtype == dtype) and value.shape == shape:
        array[...] = value
        return True
    return False


def copiers_of(program: Program, tensor_count: int) -> list[Callable[[], Any] | None]:
    """For each tensor that lasts beyond a run, a function that gives a copy of it."""
    copiers: list[Callable[[], Any] | None] = [None] * tensor_count
    for index, spec in program.readable.items():
        array = program.arrays[spec]
        if spec in program.dynamic:
            copiers[index] = partial(_copy_latest, program.arrays, spec)
        elif _is_scalar(array):
            copiers[index] = partial(array.__getitem__, ())
        else:
            copiers[index] = array.copy
    return copiers


def copy_out(array: Array) -> Any:
    """A copy of a tensor, as the API gives it out."""
    with enough_memory():
        return array[()] if _is_scalar(array) else array.copy()


def _is_scalar(array: Array) -> bool:
    """Whether it is given out as a NumPy scalar. As in LiteRT, a number of rank 0 is, but a string is not."""
    return array.ndim == 0 and array.dtype != object


def _copy_latest(arrays: Arrays, spec: Spec) -> Any:
    """Copy a dynamic tensor, whose array each run replaces."""
    return copy_out(arrays[spec])
