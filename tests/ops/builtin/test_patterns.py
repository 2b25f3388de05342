import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.moving import COMMON, Fed, assert_refused, check, indices, ints, one_of, shapes, tensors, zeros


@given(one_of("float32 int32 int64"), st.integers(-99, 99), st.integers(1, 300), st.integers(-9, 9).filter(bool))
def test_range(dtype, start, distance, step):
    unit = 0.1 if dtype == "float32" else 1
    inputs = [Fed(np.array(n * unit, dtype)) for n in (start, start + distance * np.sign(step), step)]
    check("RANGE", inputs, [dtype], tolerance=0)


@given(tensors(shapes(), "float32 int32 int64"))
def test_zeros_like(x):
    check("ZEROS_LIKE", [Fed(x)], [x.dtype])


@given(indices((2, 3), -1, 6, "int32 int64"), tensors([2], "float32 int8 uint8 int32 int64 bool"), st.integers(-1, 2))
def test_one_hot(places, values, axis):
    check("ONE_HOT", [Fed(places), np.int32(4), Fed(values[0]), values[1]], [values.dtype], axis=axis)


@given(tensors(shapes(2)), st.data())
def test_diagonals(x, data):
    diagonal = data.draw(tensors((*x.shape[:-2], min(x.shape[-2:])), x.dtype))
    check("MATRIX_DIAG", [Fed(diagonal)], [x.dtype])
    check("MATRIX_SET_DIAG", [Fed(x), Fed(diagonal)], [x.dtype])


@given(shapes(), one_of(f"{COMMON} uint16 uint32"), one_of("uint8 int16 int32 uint64"), st.data())
def test_bitcast(shape, source, target, data):
    ratio = np.dtype(target).itemsize // np.dtype(source).itemsize
    check("BITCAST", [Fed(data.draw(tensors((*shape, ratio) if ratio > 1 else shape, source)))], [target])


@pytest.mark.parametrize(
    ("problem", "op", "inputs"),
    [
        ("never reach", "RANGE", [np.float32(0), np.float32(1), np.float32(-1)]),
        ("never reach", "RANGE", [np.float32(0), np.float32(0), np.float32(0)]),
        ("no finite range", "RANGE", [np.float32(0), np.float32("inf"), np.float32(1)]),
        ("negative", "ONE_HOT", [ints(0), np.int32(-1), zeros(), zeros()]),
        ("not the diagonal", "MATRIX_SET_DIAG", [zeros(2, 3), zeros(3)]),
        ("last axis", "BITCAST", [zeros(3, dtype="uint8")]),
    ],
)
def test_refusals(problem, op, inputs):
    assert_refused(problem, op, inputs)
