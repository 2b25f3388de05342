"""The ops that turn text and sparse ids into features: embedding bags, sorted look-ups, hashing and n-grams."""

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
from flatlite.ops.numerics.hashes import fingerprint64
from flatlite.ops.registry import built_in
from flatlite.schema.storage import pack

# What Python spends on each of SKIP_GRAM's results, besides the text of its words.
BYTES_PER_GRAM = 200
BYTES_PER_WORD = 16

MAX_HASH_BITS = 32  # for each of LSH_PROJECTION's hash functions


@built_in("EMBEDDING_LOOKUP_SPARSE", version=1, types="float32", typed=4)
def embedding_lookup_sparse(
    ids: Spec, points: Spec, dense_shape: Spec, weights: Spec, table: Spec, *, combiner: str
) -> Prepared:
    """An embedding bag: weighted sums of the rows of `table` that the ids pick.

    `points` places each id in a sparse tensor of `dense_shape`. Ids whose places differ only along the last axis make
    one bag. MEAN divides a bag's sum by that of its weights, and SQRTN by the root of the sum of their squares. An
    empty bag gives zeros.
    """
    require(combiner in ("SUM", "MEAN", "SQRTN"), f"the combiner {combiner} is not supported, only SUM, MEAN, SQRTN")
    require(table.ndim >= 2, f"the table {table} must have at least 2 axes")
    require_same_type(table, weights)
    require_integers(ids, "ids", (ids.size,))
    require(weights.shape == ids.shape, f"the weights {weights} must be one for each of the ids {ids}")
    require(dense_shape.size, "the dense shape must have at least 1 axis")
    require_integers(points, "indices", (ids.size, dense_shape.size))
    bags_shape = sizes(dense_shape, "dense shape")[:-1]
    shape = bags_shape + table.shape[1:]

    def run(ids: Array, points: Array, _dense_shape: Array, weights: Array, table: Array) -> Array:
        check_indices(ids, len(table), "id")
        # Only the bags that hold an id are summed, so that an empty one is never divided by zero.
        used, bag = np.unique(flat_indices(points[:, :-1], bags_shape), return_inverse=True)
        rows = as_rows(table, 1)
        sums = np.zeros((len(used), rows.shape[1]), np.float32)
        np.add.at(sums, bag, rows[ids] * weights[:, None])
        if combiner == "MEAN":
            sums /= np.bincount(bag, weights)[:, None]
        elif combiner == "SQRTN":
            sums /= np.sqrt(np.bincount(bag, weights**2))[:, None]
        result = np.zeros((prod(bags_shape), rows.shape[1]), np.float32)
        result[used] = sums
        return result.reshape(shape)

    return Prepared(Formula(run), [Spec(shape)])


@built_in("HASHTABLE_LOOKUP", version=1, types=ALL_TYPES, typed=2)
def hashtable_lookup(wanted: Spec, keys: Spec, values: Spec, *, out: Spec) -> Prepared:
    """Look up the rows of `values` under the wanted keys, by binary search, and tell which were found.

    A missing key gives a row of zeros, or of empty strings.
    """
    require_integers(wanted, "lookup", (wanted.size,))
    require(values.ndim and values.shape[0], f"the values {values} must have at least one row")
    require_integers(keys, "keys", values.shape[:1])
    require_same_coding(values, out)
    require(not values.quantization or values.quantization.scales.size == 1, "its values must have one scale")
    missing = b"" if values.dtype == object else zero_code(out)

    def run(wanted: Array, keys: Array, values: Array) -> tuple[Array, Array]:
        order = np.argsort(keys, kind="stable")
        ranks = np.searchsorted(keys, wanted, sorter=order)
        places = order.take(ranks, mode="clip")  # a key above them all ranks past the end
        hits = keys[places] == wanted
        rows = values[places]
        rows[~hits] = missing
        return rows, hits.astype(np.uint8)

    return Prepared(Formula(run), [values.shaped(wanted.shape + values.shape[1:]), Spec(wanted.shape, np.uint8)])


@built_in("LSH_PROJECTION", version=1, types=ALL_TYPES, typed=1)
def lsh_projection(seeds: Spec, x: Spec, weights: Spec | None = None, *, type: str, context: Context) -> Prepared:
    """Locality-sensitive hashing: a signature of the input, with one bit for each seed.

    A seed's bit is whether the weighted sum of the hashes of that seed with each row of `x` is positive. Each row of
    `seeds` is one hash function. DENSE gives every bit as an element. SPARSE packs a function's bits into one number,
    and offsets it so that no two functions share a value.
    """
    require(type in ("SPARSE", "DENSE"), f"the type {type} is not supported, only SPARSE, DENSE")
    fits = seeds.dtype == np.float32 and seeds.ndim == 2 and seeds.shape[1] <= MAX_HASH_BITS
    require(fits, f"the seeds {seeds} must be a float32 matrix with at most {MAX_HASH_BITS} columns")
    require(x.ndim and x.size, f"the input {x} must have at least one row")
    if weights:
        require(weights.dtype == np.float32 and weights.shape == x.shape[:1], f"{weights} cannot weigh the rows of {x}")
    functions, width = seeds.shape

    def run(seeds: Array, x: Array, weights: Array | None = None) -> Array:
        # A row is an equal share of the tensor's stored bytes, even if it holds strings of different lengths.
        content = pack(x, "STRING") if x.dtype == object else x.tobytes()
        stored = np.frombuffer(content, np.uint8)
        rows = stored[: stored.size - stored.size % len(x)].reshape(len(x), -1)

        bits = np.zeros(seeds.shape, np.int64)
        for function, row_of_seeds in enumerate(seeds):
            context.check_time()
            # One key for each seed and row: the seed's four bytes, and then the row's.
            prefixes = np.frombuffer(row_of_seeds.tobytes(), np.uint8).reshape(width, 4)
            keys = np.hstack([prefixes.repeat(len(x), axis=0), np.tile(rows, (width, 1))])
            hashes = fingerprint64(keys).view(np.int64).reshape(width, len(x)).astype(np.float64)
            if weights is not None:
                hashes = hashes * weights
            bits[function] = hashes.sum(axis=1) > 0

        if type == "DENSE":
            return bits.reshape(-1).astype(np.int32)
        place_values = 1 << np.arange(width)[::-1]
        offsets = np.arange(functions) << width
        return np.asarray(bits @ place_values + offsets).astype(np.int32)

    length = seeds.size if type == "DENSE" else functions
    return Prepared(Formula(run), [Spec([length], np.int32)])


@built_in("SKIP_GRAM", version=1, types="string")
def skip_gram(
    text: Spec, *, out: Spec, ngram_size: int, max_skip_size: int, include_all_ngrams: bool, context: Context
) -> Prepared:
    """List the skip-grams of the first string: runs of `ngram_size` words, each of which may skip a few.

    At most `max_skip_size` words lie between two neighbours in a gram. `include_all_ngrams` adds the shorter grams too.
    Grams are ordered by their words' positions, and each comes after the longer ones that start with it.
    """
    require(text.size, "the input holds no string")
    require(ngram_size > 0, f"ngram_size is {ngram_size}, expected at least 1")
    max_step = max(max_skip_size + 1, 0)

    def next_positions(gram: tuple[int, ...], end: int) -> range:
        """The positions before `end` of the words that can extend a gram."""
        if not gram:
            return range(end)
        first = gram[-1] + 1
        return range(first, min(first + max_step, end))

    def run(text: Array) -> Array:
        words = text.flat[0].split()
        if len(words) < ngram_size:
            return np.array([], object)
        longest = max(map(len, words))

        # A gram is held as its words' positions. Each iteration extends all grams by one word.
        found: list[tuple[int, ...]] = []
        grams: list[tuple[int, ...]] = [()]
        for size in range(1, ngram_size + 1):
            context.check_time()
            words_to_finish = 0 if include_all_ngrams else ngram_size - size
            choices = [next_positions(gram, len(words) - words_to_finish) for gram in grams]

            # Their number can grow exponentially, so it is checked before they are made.
            count = len(found) + sum(map(len, choices))
            bytes_each = BYTES_PER_GRAM + size * (longest + BYTES_PER_WORD)
            context.limits.check("tensor_bytes", count * bytes_each, "its result")

            extended: list[tuple[int, ...]] = []
            for gram, positions in zip(grams, choices, strict=True):
                extended.extend((*gram, position) for position in positions)
            grams = extended
            if include_all_ngrams or size == ngram_size:
                found += grams
        found.sort(key=lambda gram: (*gram, len(words)))  # a last position past every word puts it after its extensions
        return np.array([_joined(words, gram) for gram in found], object)

    return Prepared(Formula(run), [text.shaped(out.shape)], dynamic=True)


def _joined(words: Sequence[bytes], gram: Sequence[int]) -> bytes:
    """A gram's text: the words at its positions, with spaces between them."""
    return b" ".join(words[place] for place in gram)
