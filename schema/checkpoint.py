"""TensorFlow's single-file checkpoint, which its op `Save` writes and `Restore` reads.

The file is a sorted table (`wire/sorted_table.py`), whose values are `SavedTensorSlices` protobufs. The one under the
empty key is the catalogue, with each tensor's name, shape and type. Each of the others has the values of one slice of
a tensor. Here a slice is always the whole tensor, as `Save` writes it.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.deadline import check_time
from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.storage import DTYPES
from flatlite.schema.wire.node_def import DATA_TYPES
from flatlite.schema.wire.protobuf import Protobuf
from flatlite.schema.wire.protobuf_writer import bytes_field, number_field, packed_varints
from flatlite.schema.wire.sorted_table import Entry, read_table, write_table

# The types that a checkpoint can hold, each with the field of a TensorProto that has its values.
VALUE_FIELDS = {
    "FLOAT32": 5, "FLOAT64": 6, "INT8": 7, "INT16": 7, "INT32": 7, "UINT8": 7, "UINT16": 7, "STRING": 8,
    "COMPLEX64": 9, "INT64": 10, "BOOL": 11, "COMPLEX128": 12, "FLOAT16": 13,
}  # fmt: skip
_FIXED_WIDTH_TYPES = "FLOAT32", "FLOAT64", "COMPLEX64", "COMPLEX128"  # the other numbers are varints
_TYPE_OF_DTYPE = {DTYPES[name]: name for name in VALUE_FIELDS}
_TYPE_NUMBERS = {name: number for number, name in DATA_TYPES.items()}

# Field numbers in TensorFlow's messages.
_CATALOGUE, _SLICE = 1, 2  # of SavedTensorSlices
_TENSORS, _VERSIONS = 1, 2  # of SavedTensorSliceMeta, the catalogue
_NAME, _SHAPE, _TYPE, _SLICES = 1, 2, 3, 4  # of SavedSliceMeta, one tensor in the catalogue
_SLICE_NAME, _SLICE_EXTENTS, _SLICE_DATA = 1, 2, 3  # of SavedSlice
_PRODUCER, _MIN_CONSUMER = 1, 2  # of VersionDef
_DIMENSIONS = 2  # of TensorShapeProto
_SIZE = 1  # of a dimension
_EXTENTS = 1  # of TensorSliceProto

_VERSION = 1
_CATALOGUE_KEY = b""
_CATALOGUE_TAG = bytes_field(_CATALOGUE, b"")[:1]
_MAX_MESSAGE_BYTES = 2**31 - 1  # what TensorFlow's protobuf library can parse
_MAX_RANK = 32  # NumPy's, before 2.0
_MAX_ELEMENTS = np.iinfo(np.intp).max // 16  # so that NumPy can count the bytes of any type


class SavedTensor(NamedTuple):
    """A tensor as a checkpoint's catalogue lists it."""

    name: bytes
    shape: Shape
    type: str  # the .tflite schema's name
    is_whole: bool  # it was saved in one piece, and not in slices


class Checkpoint:
    """A checkpoint whose checksums are all right. A tensor's values are decoded when they are asked for.

    Whatever is wrong with the bytes raises a `ModelError`, whose message is a clause about "it".
    """

    def __init__(self, data: bytes, limits: Limits) -> None:
        self._table = read_table(data, limits)
        first_value = self._table.get(_CATALOGUE_KEY, b"")
        # The .index file of a SaveV2 checkpoint is a table too, but its first value starts with a number.
        if not first_value.startswith(_CATALOGUE_TAG):
            raise ModelError("it has no list of tensors; the files of SaveV2 and tf.train.Checkpoint are not read")
        catalogue = _message(first_value, _CATALOGUE)
        if _number(_message(catalogue, _VERSIONS), _MIN_CONSUMER) > _VERSION:
            raise ModelError("it is in a later version of the format")
        self.tensors = {tensor.name: tensor for tensor in map(_read_listing, _values(catalogue, _TENSORS))}

    def read(self, tensor: SavedTensor) -> Array:
        """The values of one of `tensors`. The memory that this takes is in proportion to their size in the file."""
        shown = shown_name(tensor.name)
        if not tensor.is_whole:
            raise ModelError(f"it holds {shown} in slices, which flatlite does not join")
        if tensor.type not in VALUE_FIELDS:
            raise ModelError(f"it holds {shown} as {tensor.type}, which flatlite does not read")
        record = self._table.get(_key(tensor.name, len(tensor.shape)))
        if record is None:
            raise ModelError(f"it lists {shown}, but lacks its values")
        tensor_proto = _message(_message(record, _SLICE), _SLICE_DATA)
        values = _decode(tensor_proto, tensor.type, prod(tensor.shape))
        if values is None:
            raise ModelError(f"the values of {shown} do not make a {tensor.type} tensor of shape {list(tensor.shape)}")
        return values.reshape(tensor.shape)


def shown_name(name: bytes) -> str:
    """A tensor's name as a message shows it."""
    return repr(name[:200].decode(errors="replace"))


def write_checkpoint(tensors: Mapping[bytes, Array]) -> Iterator[bytes]:
    """The pieces of a file that holds these tensors, whose types must be among `VALUE_FIELDS`."""
    return write_table(_entries(tensors))


def least_bytes(array: Array) -> int:
    """A lower bound on what a tensor adds to a checkpoint, which is known without encoding it."""
    return array.nbytes if _TYPE_OF_DTYPE[array.dtype] in _FIXED_WIDTH_TYPES else array.size


def _key(name: bytes, rank: int) -> bytes:
    """The table's key for a whole tensor, in TensorFlow's "ordered code", which sorts as the things that it encodes.

    It holds the number 0, the name, the rank, and for each axis the start 0 and the length -1.
    """
    escaped_name = b"\xff\x00".join(part.replace(b"\x00", b"\x00\xff") for part in name.split(b"\xff"))
    encoded_rank = bytes([1, rank]) if rank else b"\x00"
    return b"\x00" + escaped_name + b"\x00\x01" + encoded_rank + b"\x80\x7f" * rank


# Reading


def _values(message: bytes, field: int) -> Iterator[bytes]:
    """The bytes of each value of a field. A hostile message may have millions, so this watches the time limit."""
    for number, value in Protobuf(message).fields():
        check_time()
        if number == field:
            yield value


def _message(message: bytes, field: int) -> bytes:
    """The values of a field, joined. That merges messages, and gives numbers in their packed form."""
    return b"".join(_values(message, field))


def _number(message: bytes, field: int) -> int:
    """The value of an integer field, which is 0 by default."""
    return next(Protobuf(_message(message, field)).integers(), 0)


def _read_listing(listing: bytes) -> SavedTensor:
    """One tensor of the catalogue."""
    name = _message(listing, _NAME)
    shape = tuple(_number(dimension, _SIZE) for dimension in _values(_message(listing, _SHAPE), _DIMENSIONS))
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise ModelError(f"the shape of {shown_name(name)} is impossible")
    type_number = _number(listing, _TYPE)
    is_whole = list(_values(listing, _SLICES)) == [_whole_slice(len(shape))]
    return SavedTensor(name, shape, DATA_TYPES.get(type_number, f"DT_{type_number}"), is_whole)


def _decode(tensor_proto: bytes, type: str, count: int) -> Array | None:
    """A TensorProto's values as a vector. None unless there are `count` of them, all within the type's range."""
    dtype = DTYPES[type]
    if type == "STRING":
        strings = np.fromiter(islice(_values(tensor_proto, VALUE_FIELDS[type]), count + 1), object)
        return strings if len(strings) == count else None
    packed = _message(tensor_proto, VALUE_FIELDS[type])
    if type in _FIXED_WIDTH_TYPES:
        return np.frombuffer(packed, dtype) if len(packed) == count * dtype.itemsize else None
    if count > len(packed):
        return None

    values = np.empty(count, _integer_type(type))
    filled = 0
    for numbers in Protobuf(packed).integer_arrays():
        check_time()
        place = values[filled : filled + len(numbers)]
        if len(place) < len(numbers):
            return None
        place[:] = numbers
        if not np.array_equal(place, numbers):
            return None
        filled += len(numbers)
    return values.view(dtype) if filled == count else None


def _integer_type(type: str) -> np.dtype[Any]:
    """The integers that stand for a type's values as varints. A float16 is stored as its bits."""
    return np.dtype(np.uint16) if type == "FLOAT16" else DTYPES[type]


# Writing


def _entries(tensors: Mapping[bytes, Array]) -> Iterator[Entry]:
    """The table's entries in order. Each tensor is encoded only when its turn comes."""
    names = sorted(tensors)
    listings = b"".join(bytes_field(_TENSORS, _listing(name, tensors[name])) for name in names)
    versions = bytes_field(_VERSIONS, number_field(_PRODUCER, _VERSION))
    yield _CATALOGUE_KEY, bytes_field(_CATALOGUE, listings + versions)

    for name in names:
        array = tensors[name]
        header = _optional_field(_SLICE_NAME, name) + bytes_field(_SLICE_EXTENTS, _whole_slice(array.ndim))
        record = bytes_field(_SLICE, header + bytes_field(_SLICE_DATA, _encode(array)))
        if len(record) > _MAX_MESSAGE_BYTES:
            raise ModelError(f"{shown_name(name)} takes over 2 GiB, which is more than the format allows one tensor")
        yield _key(name, array.ndim), record


def _listing(name: bytes, array: Array) -> bytes:
    """One tensor of the catalogue."""
    dimensions = b"".join(bytes_field(_DIMENSIONS, number_field(_SIZE, size)) for size in array.shape)
    fields = [
        _optional_field(_NAME, name),
        bytes_field(_SHAPE, dimensions),
        number_field(_TYPE, _TYPE_NUMBERS[_TYPE_OF_DTYPE[array.dtype]]),
        bytes_field(_SLICES, _whole_slice(array.ndim)),
    ]
    return b"".join(fields)


def _whole_slice(rank: int) -> bytes:
    """The TensorSliceProto of a whole tensor, which has an empty extent for each axis."""
    return bytes_field(_EXTENTS, b"") * rank


def _encode(array: Array) -> bytes:
    """A TensorProto with only the array's values."""
    type = _TYPE_OF_DTYPE[array.dtype]
    field = VALUE_FIELDS[type]
    if type == "STRING":
        return b"".join(bytes_field(field, string) for string in array.flat)
    if type in _FIXED_WIDTH_TYPES:
        return _optional_field(field, array.tobytes())
    return _optional_field(field, packed_varints(array.ravel().view(_integer_type(type))))


def _optional_field(field: int, content: bytes) -> bytes:
    """A field that is left out if it is empty."""
    return bytes_field(field, content) if content else b""
