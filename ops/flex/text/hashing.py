"""Hashing strings into buckets, and crossing features."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import require_sparse, rows_and_columns, sparse_specs, splits_of
from flatlite.ops.flex.string_arrays import check_text, only_string, string_vector, text_bytes
from flatlite.ops.flex.text.strings import join_rows
from flatlite.ops.geometry.indexing import PLAIN_TYPES, as_rows, check_indices, integers
from flatlite.ops.graph import Context
from flatlite.ops.numerics.hashes import MASK, fingerprint64, join_fingerprints, murmur64, siphash
from flatlite.ops.registry import foreign_op
from flatlite.shapes.sizes import distinct

Hash = Callable[[Array], Array]


@foreign_op("FlexStringToHashBucketFast", types="string")
def hash_bucket_fast(x: Spec, *, context: Context, num_buckets: int) -> Prepared:
    return _bucketing(context, fingerprint64, x, num_buckets)


@foreign_op("FlexStringToHashBucket", types="string")
def hash_bucket(x: Spec, *, context: Context, num_buckets: int) -> Prepared:
    return _bucketing(context, partial(murmur64, seed=0xDECAFCAFFE), x, num_buckets)


@foreign_op("FlexStringToHashBucketStrong", types="string")
def hash_bucket_strong(x: Spec, *, context: Context, num_buckets: int, key: tuple[int, ...]) -> Prepared:
    require(len(key) == 2, f"the key has {len(key)} numbers, expected 2")
    return _bucketing(context, partial(siphash, secret=key), x, num_buckets)


@foreign_op("FlexFingerprint", types=f"{PLAIN_TYPES} bfloat16 string")
def fingerprint(x: Spec, method: Spec, *, context: Context) -> Prepared:
    """Eight bytes for each row. Several strings in a row count as their fingerprints."""
    require(only_string(method, "method") == b"farmhash64", "the method must be farmhash64")
    require(x.ndim, "the data must have an axis")

    def run(x: Array, _method: Array) -> Array:
        rows = as_rows(_hashed(context, fingerprint64, x.ravel()).reshape(x.shape) if x.dtype == object else x, 1)
        is_done = x.dtype == object and rows.shape[1] == 1
        digests = rows if is_done else fingerprint64(np.ascontiguousarray(rows).view(np.uint8))
        return digests.reshape(-1, 1).view(np.uint8)

    return Prepared(Formula(run), [Spec((x.shape[0], 8), np.uint8)])


def _bucketing(context: Context, function: Hash, x: Spec, buckets: int) -> Prepared:
    require(buckets > 0, f"it has {buckets} buckets, expected at least 1")

    def run(strings: Array) -> Array:
        return _bucket(_hashed(context, function, strings.ravel()), buckets).reshape(x.shape)

    return Prepared(Formula(run), [Spec(x.shape, np.int64)])


def _hashed(context: Context, function: Hash, strings: Array) -> Array:
    check_text(context, 0, text_bytes(strings))
    lengths, digests = np.fromiter(map(len, strings), np.int64), np.empty(len(strings), np.uint64)
    for length in set(lengths.tolist()):
        context.check_time()
        alike = np.flatnonzero(lengths == length)
        digests[alike] = function(np.frombuffer(b"".join(strings[alike]), np.uint8).reshape(len(alike), length))
    return digests


def _bucket(digests: Array, buckets: int) -> Array:
    return (digests % np.uint64(buckets if buckets > 0 else 2**63 - 1)).astype(np.int64)


@foreign_op("FlexSparseCross")
def sparse_cross(
    *inputs: Spec, context: Context, N: int, hashed_output: bool, num_buckets: int, hash_key: int
) -> Prepared:
    if not hashed_output:
        return _joined_cross(context, inputs, N, b"_X_")

    def code(values: Array) -> Array:
        return _hashed(context, fingerprint64, values) if values.dtype == object else values.astype(np.uint64)

    def combine(columns: list[Array]) -> Array:
        return _bucket(reduce(join_fingerprints, columns, np.array([hash_key & MASK], np.uint64)), num_buckets)

    return _crossing(context, inputs, N, code, combine, np.int64)


@foreign_op("FlexSparseCrossV2")
def sparse_cross_v2(first: Spec, *others: Spec, context: Context, N: int) -> Prepared:
    *features, separator = first, *others
    return _joined_cross(context, features, N, only_string(separator, "separator"))


def _joined_cross(context: Context, features: Sequence[Spec], sparse: int, separator: bytes) -> Prepared:
    def code(values: Array) -> Array:
        return values if values.dtype == object else string_vector(b"%d" % value for value in values.tolist())

    def combine(columns: list[Array]) -> Array:
        return join_rows(context, np.stack(columns, axis=1), separator)

    return _crossing(context, features, sparse, code, combine, np.object_)


def _crossing(
    context: Context,
    features: Sequence[Spec],
    sparse: int,
    code: Hash,
    combine: Callable[[list[Array]], Array],
    dtype: type[np.generic],
) -> Prepared:
    """Each row's choices of one value from each feature. `features` has indices, values, shapes, then dense ones."""
    require(features and 0 <= 3 * sparse <= len(features), f"{len(features)} inputs are not {sparse} sparse features")
    triples, dense = [features[n : 3 * sparse : sparse] for n in range(sparse)], features[3 * sparse :]
    for triple in triples:
        require_sparse(*triple)
    for x in *features[sparse : 2 * sparse], *dense:
        require(x.stored_type in ("STRING", "INT64"), f"a feature is {x.stored_type}, expected STRING or INT64")
    require(all(x.ndim == 2 for x in dense), "a dense feature must be a matrix")
    sparse_batches = [integers(shape, "dense shape", 2)[0] for _, _, shape in triples]
    batch, *others = distinct([*sparse_batches, *(x.shape[0] for x in dense)])
    require(not others, "the features differ in their number of rows")
    context.check_size(Spec((len(features), batch), np.int64), "its row lengths")

    def run(*inputs: Array) -> tuple[Array, Array, Array]:
        for indices in inputs[:sparse]:
            check_indices(indices[:, 0], batch, "row")
        lengths = [np.bincount(indices[:, 0], minlength=batch) for indices in inputs[:sparse]]
        lengths += [np.full(batch, x.shape[1]) for x in dense]
        counts = np.prod(lengths, axis=0, dtype=np.float64)
        context.limits.check("tensor_bytes", counts.sum() * 8 * (len(lengths) + 2), "its result")
        rows, places = rows_and_columns(counts.astype(np.int64))
        values, columns, rest = inputs[sparse : 2 * sparse] + inputs[3 * sparse : len(features)], [], places
        for feature, length in zip(values[::-1], lengths[::-1], strict=True):
            rest, choice = np.divmod(rest, length[rows])
            columns.append(code(feature.ravel())[splits_of(length)[rows] + choice])
        return np.stack([rows, places], axis=1), combine(columns[::-1]), np.array([batch, int(counts.max(initial=0))])

    return Prepared(Formula(run), sparse_specs(dtype), dynamic=True)
