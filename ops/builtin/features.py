"""The ops that turn text and sparse ids into features."""

from collections.abc import Sequence
from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    ALL_TYPES,
    as_rows,
    check_indices,
    flat_indices,
    require_integers,
    require_same_coding,
    require_same_type,
    sizes,
    zero_code,
)
from flatlite.ops.graph import Context
from flatlite.ops.numerics.fingerprint import fingerprint64
from flatlite.ops.registry import built_in
from flatlite.schema.storage import pack

BYTES_PER_GRAM = 200  # what Python spends on one, besides its words


@built_in("EMBEDDING_LOOKUP_SPARSE", version=1, types="float32", typed=4)
def embedding_lookup_sparse(
    ids: Spec, points: Spec, dense_shape: Spec, weights: Spec, table: Spec, *, combiner: str
) -> Prepared:
    """`points` places the ids in a sparse tensor, whose last axis is summed over their weighted rows."""
    require(combiner in ("SUM", "MEAN", "SQRTN"), f"the combiner {combiner} is not supported, only SUM, MEAN, SQRTN")
    require(table.ndim >= 2, f"the table {table} must have at least 2 axes")
    require_same_type(table, weights)
    require_integers(ids, "ids", (ids.size,))
    require(weights.shape == ids.shape, f"the weights {weights} must be one for each of the ids {ids}")
    require(dense_shape.size, "the dense shape must have at least 1 axis")
    require_integers(points, "indices", (ids.size, dense_shape.size))
    bags = sizes(dense_shape, "dense shape")[:-1]
    shape = bags + table.shape[1:]

    def run(ids: Array, points: Array, _dense_shape: Array, weights: Array, table: Array) -> Array:
        check_indices(ids, len(table), "id")
        used, bag = np.unique(flat_indices(points[:, :-1], bags), return_inverse=True)
        rows = as_rows(table, 1)
        sums = np.zeros((len(used), rows.shape[1]), np.float32)
        np.add.at(sums, bag, rows[ids] * weights[:, None])
        if combiner != "SUM":
            norms = np.bincount(bag, weights) if combiner == "MEAN" else np.sqrt(np.bincount(bag, weights**2))
            sums /= norms[:, None]
        result = np.zeros((prod(bags), rows.shape[1]), np.float32)
        result[used] = sums
        return result.reshape(shape)

    return Prepared(Formula(run), [Spec(shape)])


@built_in("HASHTABLE_LOOKUP", version=1, types=ALL_TYPES, typed=2)
def hashtable_lookup(wanted: Spec, keys: Spec, values: Spec, *, out: Spec) -> Prepared:
    """The rows of `values` under the wanted keys, zeros or empty strings for those missing, and which were found."""
    require_integers(wanted, "lookup", (wanted.size,))
    require(values.ndim and values.shape[0], f"the values {values} must have at least one row")
    require_integers(keys, "keys", values.shape[:1])
    require_same_coding(values, out)
    require(not values.quantization or values.quantization.scales.size == 1, "its values must have one scale")
    missing = b"" if values.dtype == object else zero_code(out)

    def run(wanted: Array, keys: Array, values: Array) -> tuple[Array, Array]:
        order = np.argsort(keys, kind="stable")
        places = order.take(np.searchsorted(keys, wanted, sorter=order), mode="clip")
        hits = keys[places] == wanted
        rows = values[places]
        rows[~hits] = missing
        return rows, hits.astype(np.uint8)

    return Prepared(Formula(run), [values.shaped(wanted.shape + values.shape[1:]), Spec(wanted.shape, np.uint8)])


@built_in("LSH_PROJECTION", version=1, types=ALL_TYPES, typed=1)
def lsh_projection(seeds: Spec, x: Spec, weights: Spec | None = None, *, type: str, context: Context) -> Prepared:
    """Each seed gives one bit: the sign of the weighted sum of the hashes of that seed with each row of `x`."""
    require(type in ("SPARSE", "DENSE"), f"the type {type} is not supported, only SPARSE, DENSE")
    fits = seeds.dtype == np.float32 and seeds.ndim == 2 and seeds.shape[1] <= 32
    require(fits, f"the seeds {seeds} must be a float32 matrix with at most 32 columns")
    require(x.ndim and x.size, f"the input {x} must have at least one row")
    if weights:
        require(weights.dtype == np.float32 and weights.shape == x.shape[:1], f"{weights} cannot weigh the rows of {x}")
    functions, width = seeds.shape

    def run(seeds: Array, x: Array, weights: Array | None = None) -> Array:
        stored = np.frombuffer(pack(x, "STRING") if x.dtype == object else x.tobytes(), np.uint8)
        rows = stored[: stored.size - stored.size % len(x)].reshape(len(x), -1)
        bits = np.zeros(seeds.shape, np.int64)
        for function, row_of_seeds in enumerate(seeds):
            context.check_time()
            prefixes = np.frombuffer(row_of_seeds.tobytes(), np.uint8).reshape(width, 4)
            keys = np.hstack([prefixes.repeat(len(x), axis=0), np.tile(rows, (width, 1))])
            hashes = fingerprint64(keys).view(np.int64).reshape(width, len(x)).astype(np.float64)
            bits[function] = (hashes if weights is None else hashes * weights).sum(axis=1) > 0
        if type == "DENSE":
            return bits.reshape(-1).astype(np.int32)
        return np.asarray(bits @ (1 << np.arange(width)[::-1]) + (np.arange(functions) << width)).astype(np.int32)

    return Prepared(Formula(run), [Spec([seeds.size if type == "DENSE" else functions], np.int32)])


@built_in("SKIP_GRAM", version=1, types="string")
def skip_gram(
    text: Spec, *, out: Spec, ngram_size: int, max_skip_size: int, include_all_ngrams: bool, context: Context
) -> Prepared:
    """Runs of the first string's words that skip at most `max_skip_size` at a time. Each follows its extensions."""
    require(text.size, "the input holds no string")
    require(ngram_size > 0, f"ngram_size is {ngram_size}, expected at least 1")
    reach = max(max_skip_size + 1, 0)

    def run(text: Array) -> Array:
        words = text.flat[0].split()
        longest = max(map(len, words), default=0)
        found: list[tuple[int, ...]] = []
        grams: list[tuple[int, ...]] = [()]
        for size in range(1, ngram_size + 1) if ngram_size <= len(words) else ():
            context.check_time()
            end = len(words) - (0 if include_all_ngrams else ngram_size - size)  # leave words to finish with
            options = [range(gram[-1] + 1, min(gram[-1] + 1 + reach, end)) if gram else range(end) for gram in grams]
            count = len(found) + sum(map(len, options))
            context.limits.check("tensor_bytes", count * (BYTES_PER_GRAM + size * (longest + 16)), "its result")
            grams = [(*gram, word) for gram, following in zip(grams, options, strict=True) for word in following]
            if include_all_ngrams or size == ngram_size:
                found += grams
        found.sort(key=lambda gram: (*gram, len(words)))
        return np.array([_joined(words, gram) for gram in found], object)

    return Prepared(Formula(run), [text.shaped(out.shape)], dynamic=True)


def _joined(words: Sequence[bytes], gram: Sequence[int]) -> bytes:
    return b" ".join(words[place] for place in gram)
