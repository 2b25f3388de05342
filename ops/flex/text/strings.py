"""Changing, measuring, joining and cutting strings."""

import base64
import re
from collections import defaultdict
from itertools import dropwhile
from math import prod
from operator import not_

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.string_arrays import (
    Text,
    check_text,
    each_string,
    raw,
    require_strings,
    string_vector,
    text_bytes,
    texts,
)
from flatlite.ops.geometry.indexing import as_rows, axis_of, check_indices, integer, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op
from flatlite.shapes.sizes import distinct


@foreign_op("FlexStringLower", types="string")
def string_lower(x: Spec, *, context: Context, encoding: str = "") -> Prepared:
    if _is_unicode(encoding):
        return each_string(context, lambda text: _unicode(text).lower().encode(), x, growth=3)
    return each_string(context, bytes.lower, x)


@foreign_op("FlexStringUpper", types="string")
def string_upper(x: Spec, *, context: Context, encoding: str = "") -> Prepared:
    if _is_unicode(encoding):
        return each_string(context, lambda text: _unicode(text).upper().encode(), x, growth=3)
    return each_string(context, bytes.upper, x)


@foreign_op("FlexStringStrip", types="string")
def string_strip(x: Spec, *, context: Context) -> Prepared:
    return each_string(context, bytes.strip, x)


@foreign_op("FlexStringLength", types="string")
def string_length(x: Spec, *, context: Context, unit: str = "BYTE") -> Prepared:
    if _counts_characters(unit):
        return each_string(context, lambda text: len(_character_starts(text)), x, np.int32)
    return each_string(context, len, x, np.int32)


@foreign_op("FlexSubstr", types="string")
def substr(x: Spec, starts: Spec, lengths: Spec, *, context: Context, unit: str = "BYTE") -> Prepared:
    require_integers(starts, "positions")
    require_integers(lengths, "lengths", starts.shape)
    fits = all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], starts.shape[::-1], strict=False))
    require(fits, f"the positions {starts} do not broadcast with strings of shape {list(x.shape)}")
    shape, by_character = np.broadcast_shapes(x.shape, starts.shape), _counts_characters(unit)

    def cut(text: bytes, start: int, length: int) -> bytes:
        ends = [len(text)] if start < 0 else [0, len(text)]  # stray bytes at the front count only forwards
        edges = np.union1d(_character_starts(text), ends) if by_character else range(len(text) + 1)
        count = len(edges) - 1
        require(-count <= start <= count, f"position {start} is outside a string of length {count}")
        require(not by_character or max(start, length) >= 0, "a position and a length cannot both be negative")
        start += count if start < 0 else 0
        if length < 0:
            length = 0 if by_character else count
        return text[edges[start] : edges[min(start + length, count)]]

    def run(*inputs: Array) -> Array:
        strings, starts, lengths = np.broadcast_arrays(*inputs)
        cuts = map(cut, texts(context, strings), map(int, starts.flat), map(int, lengths.flat))
        return string_vector(cuts).reshape(shape)

    return Prepared(Formula(run), [x.shaped(shape)])


@foreign_op("FlexStringJoin", types="string")
def string_join(first: Spec, *others: Spec, context: Context, separator: Text = "") -> Prepared:
    require_strings(*others)
    shapes = distinct(x.shape for x in (first, *others) if x.ndim)
    require(len(shapes) <= 1, f"it joins scalars and tensors of one shape, not {sorted(map(list, shapes))}")
    shape = next(iter(shapes), ())

    def run(*parts: Array) -> Array:
        context.check_size(first.shaped((prod(shape), len(parts))), "its parts")
        rows = np.stack([np.broadcast_to(part, shape).ravel() for part in parts], axis=1)
        return join_rows(context, rows, raw(separator)).reshape(shape)

    return Prepared(Formula(run), [first.shaped(shape)])


@foreign_op("FlexReduceJoin", types="string")
def reduce_join(x: Spec, axes: Spec, *, context: Context, keep_dims: bool = False, separator: Text = "") -> Prepared:
    """The first of the axes varies fastest."""
    require_integers(axes, "axes")
    joined = [axis_of(axis, x.ndim) for axis in axes.constant().ravel().tolist()]
    require(len(set(joined)) == len(joined), f"the axes {joined} name one twice")
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    shape = [n if axis in kept else 1 for axis, n in enumerate(x.shape) if keep_dims or axis in kept]
    width = prod(x.shape[axis] for axis in joined)

    def run(strings: Array, _axes: Array) -> Array:
        rows = strings.transpose(kept + joined[::-1]).reshape(prod(shape), width)
        return join_rows(context, rows, raw(separator)).reshape(shape)

    return Prepared(Formula(run), [x.shaped(shape)])


@foreign_op("FlexUnsortedSegmentJoin", types="string")
def segment_join(x: Spec, ids: Spec, count: Spec, *, context: Context, separator: Text = "") -> Prepared:
    """No separator comes before the first string that has text."""
    require_integers(ids, "segment ids", x.shape[: max(ids.ndim, 1)])
    height, item, mark = integer(count, "number of segments"), x.shape[ids.ndim :], raw(separator)

    def run(strings: Array, ids: Array, _count: Array) -> Array:
        check_indices(ids, height, "segment id")
        check_text(context, height * prod(item), text_bytes(strings) + x.size * len(mark))
        result, rows = np.full((height, prod(item)), b"", object), defaultdict(list)
        for segment, row in zip(ids.flat, as_rows(strings, ids.ndim), strict=True):
            rows[segment].append(row)
        for segment, members in rows.items():
            result[segment] = [mark.join(dropwhile(not_, column)) for column in zip(*members, strict=True)]
        return result.reshape(height, *item)

    return Prepared(Formula(run), [x.shaped((height, *item))])


def join_rows(context: Context, rows: Array, separator: bytes) -> Array:
    check_text(context, len(rows), text_bytes(rows) + max(rows.size - len(rows), 0) * len(separator))
    return string_vector(map(separator.join, rows))


@foreign_op("FlexEncodeBase64", types="string")
def encode_base64(x: Spec, *, context: Context, pad: bool = False) -> Prepared:
    return each_string(context, lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), x, growth=1.4)


@foreign_op("FlexDecodeBase64", types="string")
def decode_base64(x: Spec, *, context: Context) -> Prepared:
    def decoded(text: bytes) -> bytes:
        digits = text if len(text) % 4 else text.removesuffix(b"=").removesuffix(b"=")
        is_valid = len(digits) % 4 != 1 and re.fullmatch(rb"[\w-]*", digits)
        require(is_valid, f"{text[:40]!r} is not base64 of the web-safe kind, which has - and _ for + and /")
        return base64.urlsafe_b64decode(digits + b"==")

    return each_string(context, decoded, x)


def _is_unicode(encoding: str) -> bool:
    require(encoding in ("", "utf-8"), f"the encoding is {encoding!r}, expected 'utf-8', or '' for ASCII")
    return bool(encoding)


def _unicode(text: bytes) -> str:
    """TensorFlow changes the case of a C string, which ends at a zero byte."""
    return text.partition(b"\0")[0].decode(errors="replace")


def _counts_characters(unit: str) -> bool:
    require(unit in ("BYTE", "UTF8_CHAR"), f"the unit is {unit!r}, expected BYTE or UTF8_CHAR")
    return unit == "UTF8_CHAR"


def _character_starts(text: bytes) -> Array:
    return np.flatnonzero(np.frombuffer(text, np.uint8) & 0xC0 != 0x80)
