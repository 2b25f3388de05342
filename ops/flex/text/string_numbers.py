"""Numbers as strings and back: in digits, or as their bytes."""

import math
import re
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.string_arrays import check_text, each_string, string_vector, text_bytes, texts
from flatlite.ops.geometry.indexing import PLAIN_TYPES, integer
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

_INTEGER = re.compile(rb"(-?)0*(\d{1,20})")
_DECIMAL = re.compile(rb"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)
_HEXADECIMAL = re.compile(rb"[-+]?0x[\da-f]+", re.IGNORECASE)
MAX_FLOAT_LENGTH = 31  # TensorFlow reads no more characters


@foreign_op("FlexAsString", types=f"{PLAIN_TYPES} bfloat16 string")
def as_string(
    x: Spec,
    *,
    context: Context,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Prepared:
    """As C's printf, with `fill` as its flag."""
    is_real = x.is_float or x.dtype.kind == "c"
    require(is_real or not (scientific or shortest or precision >= 0), f"{x} has no precision or notation to choose")
    require(not (scientific and shortest), "it cannot be both scientific and shortest")
    require(fill in ("", " ", "+", "-", "0", "#"), f"the fill is {fill!r}, expected one of ' +-0#'")
    layout = f"{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
    layout += "g" if shortest else "e" if scientific else "f" if is_real else "s" if x.dtype == object else "d"
    flag = "" if x.dtype.kind == "u" and fill in " +" else fill
    usual, unfilled = (f"%{flag}{layout}".encode() for flag in (flag, flag.strip("0")))
    longest = max(width, precision, 0) + (320 if x.dtype in (np.float64, np.complex128) else 50)
    check_text(context, x.size, x.size * longest * (2 if x.dtype.kind == "c" else 1))

    def written(value: Any) -> bytes:
        if isinstance(value, complex):
            return b"(%s,%s)" % (written(value.real), written(value.imag))
        if isinstance(value, bool):
            return b"true" if value else b"false"
        return bytes((unfilled if is_real and not math.isfinite(value) else usual) % value)

    def run(values: Array) -> Array:
        return string_vector(map(written, values.ravel().tolist())).reshape(x.shape)

    if x.dtype == object:
        return each_string(context, written, x)
    return Prepared(Formula(run), [Spec(x.shape, object)])


@foreign_op("FlexStringToNumber", types="string")
def string_to_number(x: Spec, *, out: Spec, context: Context) -> Prepared:
    require(out.dtype.kind in "fiu", f"it cannot make {out.dtype} of a string")

    def real(text: bytes) -> float | None:
        if len(text) > MAX_FLOAT_LENGTH:
            return None
        if text.isspace():
            return 0
        if _HEXADECIMAL.fullmatch(text := text.strip()):
            return float.fromhex(text.decode())
        return float(text) if _DECIMAL.fullmatch(text) else None

    def whole(text: bytes) -> int | None:
        found, bounds = _INTEGER.fullmatch(text.strip()), np.iinfo(out.dtype)
        if not found or (found[1] and not bounds.min):
            return None
        return value if bounds.min <= (value := int(found[1] + found[2])) <= bounds.max else None

    def number(text: bytes) -> float | None:
        value = real(text) if out.is_float else whole(text)
        require(value is not None, f"{text[:40]!r} is not a number of type {out.dtype}")
        return value

    return each_string(context, number, x, out.dtype)


@foreign_op("FlexDecodeRaw", types="string")
def decode_raw(x: Spec, *, out: Spec, context: Context, little_endian: bool = True) -> Prepared:
    def run(strings: Array) -> Array:
        lengths = set(map(len, strings.flat))
        require(len(lengths) <= 1, f"the strings must have one length, not {sorted(lengths)[:8]}")
        check_text(context, 0, text_bytes(strings))
        shape = (*x.shape, _items(max(lengths, default=0), out))
        return _from_bytes(b"".join(strings.flat), out, little_endian).reshape(shape)

    return Prepared(Formula(run), [out], dynamic=True)


@foreign_op("FlexDecodePaddedRaw", types="string")
def decode_padded_raw(x: Spec, length: Spec, *, out: Spec, context: Context, little_endian: bool = True) -> Prepared:
    size = integer(length, "length")
    require(size > 0, f"the length is {size}, expected at least 1")
    shape = (*x.shape, _items(size, out))

    def run(strings: Array, _length: Array) -> Array:
        stored = b"".join(text[:size].ljust(size, b"\0") for text in texts(context, strings))
        return _from_bytes(stored, out, little_endian).reshape(shape)

    return Prepared(Formula(run), [out.shaped(shape)])


def _items(length: int, out: Spec) -> int:
    require(out.dtype != object and length % out.dtype.itemsize == 0, f"{length} bytes are no row of {out.dtype}")
    return length // out.dtype.itemsize


def _from_bytes(stored: bytes, out: Spec, little_endian: bool) -> Array:
    if out.dtype == bool:
        return np.asarray(np.frombuffer(stored, np.uint8) != 0)
    values = np.frombuffer(stored, out.dtype)
    return values if little_endian else values.byteswap()
