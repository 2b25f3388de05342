import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.moving import Fed, assert_refused, check, indices, ints, one_of, shapes, tensors, zeros

TYPES = "float32 int8 uint8 int32 int64"


@given(shapes(1), shapes(1, 2), st.data())
def test_scatter_nd(shape, batch, data):
    depth = data.draw(st.integers(1, len(shape)))
    points = data.draw(indices((*batch, depth), 0, shape[:depth]))
    updates = data.draw(tensors(batch + shape[depth:], f"{TYPES} bool"))
    check("SCATTER_ND", [Fed(points), Fed(updates), ints(*shape)], [updates.dtype])


@given(shapes(1), tensors([6], TYPES), st.booleans(), st.data())
def test_sparse_to_dense(shape, values, is_scalar, data):
    points = data.draw(indices((5, len(shape)) if len(shape) > 1 else 5, 0, shape, "int32 int64"))
    inputs = [Fed(points), ints(*shape), Fed(values[1] if is_scalar else values[1:]), values[0]]
    check("SPARSE_TO_DENSE", inputs, [values.dtype])


@given(tensors(shapes(1), "float32 int32"), st.data())
def test_segment_sum(x, data):
    ids = data.draw(indices(len(x), 0, 2)).cumsum(dtype=np.int32)
    check("SEGMENT_SUM", [Fed(x), Fed(ids - ids[0])], [x.dtype], oracle="BUILTIN_WITHOUT_DEFAULT_DELEGATES")


@pytest.mark.parametrize("kind", ["SUM", "PROD", "MAX", "MIN"])
@given(shapes(1, 2), shapes(0, 2), one_of("float32 int32"), st.data())
def test_unsorted_segments(kind, rows, row, dtype, data):
    inputs = [Fed(data.draw(tensors(rows + row, dtype))), Fed(data.draw(indices(rows, -1, 3))), np.int32(4)]
    check(f"UNSORTED_SEGMENT_{kind}", inputs, [dtype], tolerance=0)


@pytest.mark.parametrize(
    ("problem", "op", "inputs"),
    [
        ("index -1 is outside", "SCATTER_ND", [Fed(ints([-1])), zeros(1), ints(2)]),
        ("must have shape", "SCATTER_ND", [ints([0]), zeros(2), ints(2)]),
        ("index 2 is outside", "SPARSE_TO_DENSE", [Fed(ints([0, 2])), ints(2, 2), zeros(), zeros()]),
        ("do not address", "SPARSE_TO_DENSE", [ints(0), ints(2, 2), zeros(), zeros()]),
        ("sorted", "SEGMENT_SUM", [zeros(2), ints(1, 0)]),
        ("segment id 2", "UNSORTED_SEGMENT_SUM", [zeros(1), Fed(ints(2)), np.int32(2)]),
        ("must have shape", "UNSORTED_SEGMENT_MAX", [zeros(2), ints(0), np.int32(2)]),
    ],
)
def test_refusals(problem, op, inputs):
    assert_refused(problem, op, inputs)
