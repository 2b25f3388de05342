"""Tensors as text, as `tf.strings.format` and `tf.print` show them."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.string_arrays import Text, check_text, raw
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}
_ESCAPED = re.compile(rb"[\0-\x1f\x7f\"'\\]")


@foreign_op("FlexStringFormat")
def string_format(
    *inputs: Spec, context: Context, template: Text = "%s", placeholder: Text = "%s", summarize: int = 3
) -> Prepared:
    """An axis shows `summarize` items at each end, or all of them if that is negative."""
    first, *parts = raw(template).split(raw(placeholder)) if placeholder else [raw(template)]
    require(len(parts) == len(inputs), f"the template has {len(parts)} placeholders for {len(inputs)} tensors")
    for x in inputs:
        require(x.dtype.kind not in "cO" or x.stored_type == "STRING", f"it cannot show a tensor of {x.stored_type}")

    def shown(x: Array, depth: int = 1) -> Iterator[bytes]:
        if not x.ndim:
            yield _element(x[()])
            return
        is_cut = 0 <= 2 * summarize < len(x)
        yield b"["
        for n, place in enumerate([*range(summarize), None, *range(-summarize, 0)] if is_cut else range(len(x))):
            if n or place is None:
                yield b" " if x.ndim == 1 else b"\n" * (x.ndim - 1) + b" " * depth
            yield from [b"..."] if place is None else shown(x[place, ...], depth + 1)
        yield b"]"

    def run(*arrays: Array) -> Array:
        result = bytearray(first)
        for x, part in zip(arrays, parts, strict=True):
            for piece in chain(shown(x), [part]):
                context.check_time()
                check_text(context, 1, len(result) + len(piece))
                result += piece
        return np.array(bytes(result), object)

    return Prepared(Formula(run), [Spec((), object)])


def _element(value: Any) -> bytes:
    """A float has few digits if those give it back, and otherwise enough."""
    if isinstance(value, bytes):
        return b'"%s"' % _ESCAPED.sub(lambda found: _ESCAPES.get(found[0], b"\\%03o" % found[0][0]), value)
    if value.dtype.kind in "biu":
        return b"%d" % int(value)
    real, few, enough = (np.float64, 15, 17) if value.dtype == np.float64 else (np.float32, 6, 9)
    short = b"%.*g" % (few, float(value))
    return short if real(float(short)) == real(value) else b"%.*g" % (enough, float(value))
