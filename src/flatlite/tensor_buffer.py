"""LiteRT's `tensor_buffer`."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.interpreter.api.arguments import MisfitError, as_index

__all__ = ["TensorBuffer"]


class TensorBuffer:
    """Memory that a `CompiledModel` reads and writes where it lies."""

    def __init__(self, array: Array) -> None:
        self._shape = array.shape
        self._flat: Array | None = array.reshape(-1)

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        """The buffer is the array's own memory."""
        array = _numbers(data_array)
        if not array.flags.c_contiguous:
            raise ArgumentError("the array must be C-contiguous, as it is not copied: use np.ascontiguousarray")
        return cls(array.reshape(-1))

    def write(self, data_array: Array) -> None:
        """Copy an array of any shape to the buffer's start."""
        array = _numbers(data_array)
        start = self._start(array.size, array.dtype.newbyteorder("="))
        if not start.flags.writeable:
            raise MisfitError("the buffer lies in a read-only array")
        start.reshape(array.shape)[...] = array

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        """A flat copy of the first elements."""
        return self._start(as_index(num_elements, 2**63, "last element"), output_dtype).copy()

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": memory_of(self).dtype.name, "shape": list(self._shape)}

    def destroy(self) -> None:
        self._flat = None

    def _start(self, count: int, dtype: Any) -> Array:
        memory = memory_of(self)
        if memory.dtype != dtype:
            raise MisfitError(f"the buffer holds {memory.dtype}, not {getattr(dtype, '__name__', dtype)}")
        if count > memory.size:
            raise MisfitError(f"the buffer holds {memory.size:,} values, not {count:,}")
        return memory[:count]


def memory_of(buffer: TensorBuffer) -> Array:
    if not isinstance(buffer, TensorBuffer):
        raise MisfitError(
            f"a TensorBuffer is needed, not {type(buffer).__name__}: use TensorBuffer.create_from_host_memory(array)"
        )
    if buffer._flat is None:
        raise MisfitError("the TensorBuffer has been destroyed")
    return buffer._flat


def _numbers(array: Any) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSU":
        raise ArgumentError(f"a NumPy array of numbers is needed, not {getattr(array, 'dtype', type(array).__name__)}")
    return np.asarray(array)
