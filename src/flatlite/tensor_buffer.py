"""`TensorBuffer`, the memory of a `CompiledModel`'s inputs and outputs, as in LiteRT's `tensor_buffer`."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.interpreter.api.arguments import MisfitError, as_index

__all__ = ["TensorBuffer"]

MAX_ELEMENTS = 2**63


class TensorBuffer:
    """Memory for one tensor, which a `CompiledModel` reads and writes in place.

    Get one from a `CompiledModel`'s `create_` methods, or wrap an array with `create_from_host_memory`.
    """

    def __init__(self, array: Array) -> None:
        self._shape = array.shape
        self._flat: Array | None = array.reshape(-1)  # None once it is destroyed

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        """A buffer that shares the memory of a C-contiguous array. Nothing is copied."""
        array = _numeric_array(data_array)
        if not array.flags.c_contiguous:
            raise ArgumentError("the array must be C-contiguous, as it is not copied: use np.ascontiguousarray")
        return cls(array.reshape(-1))

    def write(self, data_array: Array) -> None:
        """Copy an array of any shape to the buffer's start. It must have the buffer's dtype."""
        array = _numeric_array(data_array)
        destination = self._prefix(array.size, array.dtype.newbyteorder("="))
        if not destination.flags.writeable:
            raise MisfitError("the buffer lies in a read-only array")
        destination.reshape(array.shape)[...] = array

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        """A flat copy of the first elements. `output_dtype` must be the buffer's dtype: nothing is cast."""
        count = as_index(num_elements, MAX_ELEMENTS, "last element")
        return self._prefix(count, output_dtype).copy()

    def get_tensor_details(self) -> dict[str, Any]:
        """The buffer's "dtype" and "shape". One from `create_from_host_memory` has a single axis."""
        return {"dtype": memory_of(self).dtype.name, "shape": list(self._shape)}

    def destroy(self) -> None:
        """Let go of the memory. Using the buffer afterwards is an error."""
        self._flat = None

    def _prefix(self, count: int, dtype: Any) -> Array:
        """A view of the first `count` elements. Raises if there are fewer, or they are not of this dtype."""
        memory = memory_of(self)
        if memory.dtype != dtype:
            raise MisfitError(f"the buffer holds {memory.dtype}, not {getattr(dtype, '__name__', dtype)}")
        if count > memory.size:
            raise MisfitError(f"the buffer holds {memory.size:,} values, not {count:,}")
        return memory[:count]


def memory_of(buffer: TensorBuffer) -> Array:
    """A buffer's memory as a flat array. Raises unless it is a `TensorBuffer` that has not been destroyed."""
    if not isinstance(buffer, TensorBuffer):
        raise MisfitError(
            f"a TensorBuffer is needed, not {type(buffer).__name__}: use TensorBuffer.create_from_host_memory(array)"
        )
    if buffer._flat is None:
        raise MisfitError("the TensorBuffer has been destroyed")
    return buffer._flat


def _numeric_array(array: Any) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSU":
        raise ArgumentError(f"a NumPy array of numbers is needed, not {getattr(array, 'dtype', type(array).__name__)}")
    return np.asarray(array)
