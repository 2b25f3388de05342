"""Parsing `tf.train.Example` protobufs, which a model that was exported for serving takes in place of tensors."""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ModelError, OpError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import sparse_rows, splits_of
from flatlite.ops.flex.string_arrays import BYTES_PER_STRING, check_text, require_strings, texts
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op
from flatlite.schema.wire.protobuf import Protobuf

FeatureColumn = Sequence[Sequence[Any] | None]  # one feature's values in each example, or None where it is absent
KINDS = {"STRING": 1, "FLOAT32": 2, "INT64": 3}  # the fields of a Feature


@foreign_op("FlexParseExampleV2", types="string")
def parse_example(
    x: Spec,
    _names: Spec,
    sparse: Spec,
    dense: Spec,
    ragged: Spec,
    *defaults: Spec,
    outputs: list[Spec],
    context: Context,
    dense_shapes: tuple[Shape | None, ...],
) -> Prepared:
    """It gives the sparse features' indices, values and shapes, the dense ones, then the ragged values and splits."""
    require_strings(sparse, dense, ragged)
    require(x.ndim <= 1, f"it parses one example or a vector of them, not shape {list(x.shape)}")
    fits = len(outputs) == 3 * sparse.size + dense.size + 2 * ragged.size
    require(fits and dense.size == len(defaults) == len(dense_shapes), "its keys, defaults and outputs do not pair up")
    typed = outputs[sparse.size : 2 * sparse.size] + outputs[3 * sparse.size : len(outputs) - ragged.size]
    require(all(out.stored_type in KINDS for out in typed), f"a feature's type must be one of {', '.join(KINDS)}")

    def run(strings: Array, _names: Array, *inputs: Array) -> list[Array]:
        keys = [key for part in inputs[:3] for key in part.flat]
        check_text(context, x.size * len(keys), 0)
        require(len(set(keys)) == len(keys), "it is asked for one feature twice")
        try:
            examples = list(map(_features, texts(context, strings, BYTES_PER_STRING)))
            columns = [[_values(row, key, out) for row in examples] for key, out in zip(keys, typed, strict=True)]
        except ModelError as error:
            raise OpError(f"its input is not a serialised tf.train.Example: {error}") from None
        features, skipped = iter(zip(keys, columns, typed, strict=True)), 1 - x.ndim

        def unpadded(count: int) -> list[tuple[Array, Array, Array]]:
            chosen = [next(features) for _ in range(count)]
            return [sparse_rows([row or () for row in rows], out.dtype) for _, rows, out in chosen]

        triples = [(at[:, skipped:], values, shape[skipped:]) for at, values, shape in unpadded(sparse.size)]
        padded = [_dense(context, *next(features)[:2], *pair) for pair in zip(inputs[3:], dense_shapes, strict=True)]
        lists = [(flat, splits_of(np.bincount(at[:, 0], minlength=x.size))) for at, flat, _ in unpadded(ragged.size)]
        lists = [(flat, splits if x.ndim else splits[:0]) for flat, splits in lists]
        padded = [array.reshape(x.shape + array.shape[1:]) for array in padded]
        return [*chain(*zip(*triples, strict=True)), *padded, *chain(*zip(*lists, strict=True))]

    return Prepared(Formula(run), outputs, dynamic=True)


def _features(example: bytes) -> dict[bytes, bytes]:
    entries = (dict(entry.fields()) for entry in Protobuf(example).message(1).messages(1))
    return {entry.get(1, b""): entry.get(2, b"") for entry in entries}


def _values(features: dict[bytes, bytes], key: bytes, out: Spec) -> Sequence[Any] | None:
    if not (lists := dict(Protobuf(features.get(key, b"")).fields())):
        return None
    require(list(lists) == [kind := KINDS[out.stored_type]], f"the feature {key[:40]!r} is not {out.stored_type}")
    if out.dtype == np.int64:
        return Protobuf(lists[kind]).numbers(1)
    items = [item for number, item in Protobuf(lists[kind]).fields() if number == 1]
    require(out.dtype == object or not any(len(item) % 4 for item in items), f"the feature {key[:40]!r} is damaged")
    return items if out.dtype == object else np.frombuffer(b"".join(items), "<f4").tolist()


def _dense(context: Context, key: bytes, rows: FeatureColumn, default: Array, shape: Shape | None) -> Array:
    """If the first extent is -1, the default pads examples to the longest. Otherwise it stands for an absent one."""
    if shape is None or min(shape[1:], default=1) < 1 or min(shape, default=0) < -1:
        raise OpError(f"the feature {key[:40]!r} cannot have the shape {shape}")
    step, is_padded = prod(shape[1:]), shape[:1] == (-1,)
    if is_padded:
        shape = (max((len(row or ()) for row in rows), default=0) // step, *shape[1:])
    context.check_size(Spec((len(rows), *shape), default.dtype), "its result")
    size = prod(shape)
    require(default.size in ((1,) if is_padded else (0, size)), f"the default of {key[:40]!r} has the wrong size")
    result = np.empty((len(rows), size), default.dtype)
    for target, row in zip(result, rows, strict=True):
        if default.size:
            target[:] = default.ravel()
        if row is None:
            require(default.size or not size, f"the feature {key[:40]!r} is absent, and has no default")
            continue
        fits = len(row) % step == 0 if is_padded else len(row) == size
        require(fits, f"the feature {key[:40]!r} has {len(row)} values, which do not fit the shape {list(shape)}")
        target[: len(row)] = np.array(row, default.dtype)
    return result.reshape(len(rows), *shape)
