import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.moving import COMMON, Fed, assert_refused, check, compute, indices, one_of, shapes, tensors, zeros


@given(tensors(shapes(1, 3, longest=9)), one_of("int16 int32"), st.booleans(), st.data())
def test_top_k(x, index_type, has_ties, data):
    k = np.array(data.draw(st.integers(1, x.shape[-1])), index_type)
    check("TOPK_V2", [Fed(x // 64 if has_ties else x), k], [x.dtype, index_type])


def test_top_k_of_extreme_values():
    check("TOPK_V2", [Fed(np.int8([-128, 127, 0, -128])), np.int32(4)], ["int8", "int32"])
    _, places = compute("TOPK_V2", [Fed(np.float32([np.nan, -np.inf, 1])), np.int32(3)], ["float32", "int32"])
    assert places.tolist() == [2, 1, 0]


@given(indices(12, 0, 8, COMMON), one_of("int32 int64"))
def test_unique(x, index_type):
    check("UNIQUE", [Fed(x)], [x.dtype, index_type], idx_out_type=index_type.upper())


@given(shapes(1), st.data())
def test_where(shape, data):
    x = data.draw(indices(shape, 0, 2, "bool float32 int8 uint8 int32 uint32 int64"))
    x.flat[x.size // 2] = 1
    check("WHERE", [Fed(x)], ["int64"])


def test_where_may_find_nothing():
    assert compute("WHERE", [zeros(2, 3)], ["int64"])[0].shape == (0, 2)


def test_refusals():
    assert_refused("k is 3", "TOPK_V2", [zeros(2), np.int32(3)], ["float32", "int32"])
    assert_refused("int16 cannot index", "TOPK_V2", [zeros(40000), np.int32(1)], ["float32", "int16"])
    assert_refused("vector", "UNIQUE", [zeros(2, 2)], ["float32", "int32"])
