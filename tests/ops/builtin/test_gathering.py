import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatlite.schema.builder import ModelBuilder
from tests.support.moving import COMMON, Fed, assert_refused, check, indices, ints, one_of, shapes, tensors, zeros

INDEX_TYPES = "int16 int32 int64"


@given(tensors(shapes(1), f"{COMMON} bool float16"), shapes(0, 2, shortest=0), st.data())
def test_gather(x, picks, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    shared = data.draw(st.integers(0, axis % x.ndim))
    places = data.draw(indices(x.shape[:shared] + picks, 0, x.shape[axis], INDEX_TYPES))
    batch_dims = shared - places.ndim if picks and data.draw(st.booleans()) else shared
    check("GATHER", [Fed(x), Fed(places)], [x.dtype], axis=axis, batch_dims=batch_dims)


@given(tensors([4], "string"), shapes(1, 2), st.data())
def test_gather_strings(x, picks, data):
    places = data.draw(indices(picks, 0, 4))
    check("GATHER", [Fed(x), Fed(places)], [x.dtype])
    check("GATHER_ND", [Fed(x), Fed(places[..., None])], [x.dtype])


@given(tensors(shapes(1), f"{COMMON} bool"), shapes(0, 2), st.data())
def test_gather_nd(x, picks, data):
    depth = data.draw(st.integers(1, x.ndim))
    check("GATHER_ND", [Fed(x), Fed(data.draw(indices((*picks, depth), 0, x.shape[:depth], INDEX_TYPES)))], [x.dtype])


@given(tensors(shapes(2)), st.data())
def test_embedding_lookup(table, data):
    check("EMBEDDING_LOOKUP", [Fed(data.draw(indices(5, 0, len(table)))), table], [table.dtype])


@pytest.mark.parametrize("out", ["float32", "float16"])
@pytest.mark.parametrize(
    ("stored", "low", "high", "scales"),
    [
        ("INT8", -128, 128, 1),
        ("INT8", -128, 128, 6),
        ("UINT8", 0, 256, 1),
        ("INT4", -8, 8, 6),
        ("INT4", -8, 8, 12),
        ("INT2", -2, 2, 6),
        ("INT2", -2, 2, 12),
    ],
)
def test_hybrid_embedding_lookup(stored, low, high, scales, out):
    rng = np.random.default_rng(0)
    builder = ModelBuilder()
    scale = rng.uniform(0.01, 1, scales).astype(np.float16)
    codes = rng.integers(low, high, (6, 64))
    table = builder.constant(codes, type=stored, scale=scale, block_size=32 if scales == 12 else 0)
    check("EMBEDDING_LOOKUP", [Fed(ints(5, 0, 3, 3)), table], [out], builder=builder)


@given(st.sampled_from([-1, 3, 2**31 - 1]), one_of("GATHER GATHER_ND EMBEDDING_LOOKUP"))
def test_an_index_outside_its_axis_is_an_error(index, op):
    inputs = [zeros(3, 2), Fed(ints(index))]
    assert_refused(f"index {index} is outside 0..2", op, inputs[::-1] if op == "EMBEDDING_LOOKUP" else inputs)


@pytest.mark.parametrize(
    ("problem", "op", "inputs", "options"),
    [
        ("integer", "GATHER", [zeros(2), zeros(1)], {}),
        ("batch_dims", "GATHER", [zeros(2, 2), ints(0, 0)], {"batch_dims": 1}),
        ("must share", "GATHER", [zeros(2, 2), ints(0)], {"axis": 1, "batch_dims": 1}),
        ("do not address", "GATHER_ND", [zeros(2), ints(0, 0)], {}),
        ("zero point 0", "EMBEDDING_LOOKUP", [ints(0), Fed(np.int8([[1]]), {"scale": 1, "zero_point": 2})], {}),
        ("each row", "EMBEDDING_LOOKUP", [ints(0), Fed(np.int8([[1, 2]]), {"scale": [1, 2], "axis": 1})], {}),
    ],
)
def test_refusals(problem, op, inputs, options):
    assert_refused(problem, op, inputs, **options)
