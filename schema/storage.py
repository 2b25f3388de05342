"""How each tensor type's values lie in a buffer."""

from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError

# The schema's types that NumPy has under the same name.
_PLAIN_TYPES = (
    "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
    "FLOAT16", "FLOAT32", "FLOAT64", "COMPLEX64", "COMPLEX128",
)  # fmt: skip

DTYPES: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(name.lower()) for name in _PLAIN_TYPES},
    **dict.fromkeys(["INT2", "INT4"], np.dtype(np.int8)),
    "UINT4": np.dtype(np.uint8),
    **dict.fromkeys(["STRING", "RESOURCE", "VARIANT"], np.dtype(object)),
}

BITS = {  # of one stored value, for the types where that is fixed
    **{name: 8 * DTYPES[name].itemsize for name in _PLAIN_TYPES},
    "INT2": 2, "INT4": 4, "UINT4": 4, "BFLOAT16": 16, "FLOAT8_E4M3FN": 8, "FLOAT8_E5M2": 8,
}  # fmt: skip


def dtype_of(type: str) -> np.dtype[Any]:
    """NumPy's dtype for a type of the schema. Bfloat16 and the 8-bit floats come from the package ml_dtypes."""
    if type in DTYPES:
        return DTYPES[type]
    try:
        import ml_dtypes  # few models need it, and it has no wheels for 32-bit systems
    except ImportError:
        raise ModelError(f"the type {type} needs pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, type.lower()))
    return dtype


def type_of(dtype: np.dtype[Any]) -> str:
    """The schema's name for a dtype, if the schema has that type. Objects and NumPy's own strings are STRING."""
    return "STRING" if dtype.kind in "OSU" else dtype.name.upper()


def stored_size(type: str, count: int) -> int:
    """How many bytes hold `count` values of a type in `BITS`."""
    return (count * BITS[type] + 7) // 8


def unpack(data: memoryview, type: str, count: int) -> Array:
    """The first `count` values of a buffer, as a flat array that shares its memory where it can."""
    if type == "STRING":
        bounds = string_bounds(data, count).tolist()
        return np.array([data[bounds[i] : bounds[i + 1]].tobytes() for i in range(count)], object)
    if type == "BOOL":  # NumPy misbehaves on a bool that is neither 0 nor 1
        return np.frombuffer(data, np.uint8, count).astype(bool)
    bits = BITS[type]
    if bits >= 8:
        values = np.frombuffer(data, dtype_of(type), count)
        return values if values.flags.aligned else values.copy()
    packed = np.frombuffer(data, DTYPES[type], stored_size(type, count))
    # The lowest bits come first. Shifting a value to the top of its byte and back extends its sign.
    lanes = [(packed << (8 - bits - low)) >> (8 - bits) for low in range(0, 8, bits)]
    return np.stack(lanes, axis=1).reshape(-1)[:count]


def pack(values: Array, type: str) -> bytes:
    """The bytes of a buffer that holds `values`, an array of the type's dtype. It is the inverse of `unpack`."""
    if type == "STRING":
        strings = [item.encode() if isinstance(item, str) else item for item in values.flat]
        header_bytes = 4 * (len(strings) + 2)  # the count, each string's start, and the last one's end
        bounds = np.cumsum([header_bytes, *map(len, strings)])
        return np.array([len(strings), *bounds], np.int32).tobytes() + b"".join(strings)
    bits = BITS[type]
    if bits >= 8:
        return values.tobytes()
    low_bits = np.unpackbits(values.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    return np.packbits(low_bits, bitorder="little").tobytes()


def string_bounds(data: memoryview, count: int) -> Array:
    """Where the first `count` strings start and end. A buffer holds its count, these offsets, then the bytes."""
    if count == 0:
        return np.zeros(1, np.int32)
    stored = int.from_bytes(data[:4], "little", signed=True)
    if stored < count or 4 * (stored + 2) > len(data):
        raise ModelError(f"it needs {count:,} strings, but its buffer of {len(data):,} bytes declares {stored:,}")
    bounds = np.frombuffer(data, np.int32, count + 1, 4)
    if bounds[0] < 0 or bounds[-1] > len(data) or (bounds[1:] < bounds[:-1]).any():
        raise ModelError(f"its strings' offsets are out of order, or outside its buffer of {len(data):,} bytes")
    return bounds
