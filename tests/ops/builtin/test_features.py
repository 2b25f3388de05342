import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import LimitError
from flatlite.base.limits import Limits
from tests.support.moving import (
    Fed,
    assert_refused,
    build,
    check,
    compute,
    indices,
    ints,
    one_of,
    shapes,
    tensors,
    zeros,
)
from tests.support.oracle import run


@given(tensors(shapes(2, 3), "float32"), shapes(2, 3), one_of("SUM MEAN SQRTN"), st.data())
def test_embedding_lookup_sparse(table, dense_shape, combiner, data):
    points = np.unique(data.draw(indices((6, len(dense_shape)), 0, dense_shape)), axis=0)
    ids = data.draw(indices(len(points), 0, len(table)))
    weights = data.draw(indices(len(points), 1, 9, "float32")) / 3
    inputs = [Fed(ids), Fed(points), Fed(ints(*dense_shape)), Fed(weights), table]
    check("EMBEDDING_LOOKUP_SPARSE", inputs, ["float32"], combiner=combiner)


@given(tensors([4], "string") | tensors([4, 3]), indices(8, -3, 7))
def test_hashtable_lookup(values, wanted):
    check("HASHTABLE_LOOKUP", [Fed(wanted), ints(-2, 0, 1, 5), Fed(values)], [values.dtype, "uint8"])


@pytest.mark.parametrize("row_bytes", [1, 3, 4, 12, 13, 28, 29, 60, 61, 124, 125, 200])
@pytest.mark.parametrize("kind", ["SPARSE", "DENSE"])
def test_lsh_projection_hashes_rows_of_any_length(row_bytes, kind):
    rng = np.random.default_rng(row_bytes)
    inputs = [rng.random((3, 11), np.float32), Fed(rng.integers(0, 256, (5, row_bytes), np.uint8))]
    check("LSH_PROJECTION", inputs, ["int32"], type=kind)
    check("LSH_PROJECTION", [*inputs, rng.random(5, np.float32)], ["int32"], type=kind)


def test_lsh_projection_of_strings():
    seeds = np.arange(24, dtype=np.float32).reshape(3, 8)
    check("LSH_PROJECTION", [seeds, Fed(np.array([b"one", b"", b"three"], object))], ["int32"], type="DENSE")


@given(st.integers(4, 7), st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_skip_gram(words, size, skip, include_all):
    text = Fed(np.array([b" \t".join(b"w%d" % i for i in range(words))], object))
    check("SKIP_GRAM", [text], [object], ngram_size=size, max_skip_size=skip, include_all_ngrams=include_all)


def test_skip_gram_keeps_the_word_after_a_leading_space():
    (grams,) = compute("SKIP_GRAM", [Fed(np.array([b" a b"], object))], [object], ngram_size=1)
    assert grams.tolist() == [b"a", b"b"]


def test_skip_gram_stops_at_the_size_limit():
    text = Fed(np.array([b"a " * 60], object))
    builder, inputs = build("SKIP_GRAM", [text], [object], ngram_size=30, max_skip_size=30)
    with pytest.raises(LimitError, match="tensor_bytes"):
        run(flatlite, builder.build(), inputs, limits=Limits(tensor_bytes=10**6))


def test_refusals():
    assert_refused("id 2 is", "EMBEDDING_LOOKUP_SPARSE", [ints(2), ints([0, 0]), ints(1, 1), zeros(1), zeros(2, 2)])
    assert_refused("index 1 is", "EMBEDDING_LOOKUP_SPARSE", [ints(0), ints([1, 0]), ints(1, 1), zeros(1), zeros(2, 2)])
    assert_refused("must have shape", "HASHTABLE_LOOKUP", [ints(0), ints(0), zeros(2)], ["float32", "uint8"])
    assert_refused("32 columns", "LSH_PROJECTION", [zeros(1, 33), zeros(1)], ["int32"], type="DENSE")
