import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.moving import (
    COMMON,
    Fed,
    assert_refused,
    check,
    compute,
    indices,
    ints,
    one_of,
    shapes,
    tensors,
    zeros,
)

TYPES = f"{COMMON} bool"


@given(tensors((), f"{TYPES} float16 string"), shapes(1, shortest=0), one_of("int32 int64"))
def test_fill(value, shape, shape_type):
    check("FILL", [np.array(shape, shape_type), Fed(value)], [value.dtype])


@given(tensors(shapes(1), f"{TYPES} string"), st.data())
def test_tile(x, data):
    check("TILE", [Fed(x), data.draw(indices(x.ndim, 0, 4, "int32 int64"))], [x.dtype])


@given(shapes(1, 6, longest=3), st.data())
def test_broadcasting(shape, data):
    smaller = [data.draw(st.sampled_from([1, n])) for n in shape[data.draw(st.integers(0, len(shape) - 1)) :]]
    x = data.draw(tensors(smaller, f"{TYPES} complex64"))
    check("BROADCAST_TO", [Fed(x), ints(*shape)], [x.dtype])
    check("BROADCAST_ARGS", [Fed(ints(*smaller)), Fed(ints(*shape))], ["int32"])


@given(tensors(shapes(1), TYPES), st.data())
def test_reverse(x, data):
    first = data.draw(st.integers(0, x.ndim - 1))
    axes = ints(*range(first, data.draw(st.integers(first + 1, x.ndim))))
    check("REVERSE_V2", [Fed(x), axes - data.draw(st.sampled_from([0, x.ndim]))], [x.dtype])


def test_reverse_takes_axes_that_are_apart():
    x = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    np.testing.assert_array_equal(compute("REVERSE_V2", [Fed(x), ints(0, 2)], ["int32"])[0], x[::-1, :, ::-1])


@given(tensors(shapes(2), "float32 uint8 int16 int32 int64"), st.data())
def test_reverse_sequence(x, data):
    batch, seq = data.draw(st.permutations(range(x.ndim)))[:2]
    lengths = data.draw(indices(x.shape[batch], 0, x.shape[seq] + 1, "int32 int64"))
    check("REVERSE_SEQUENCE", [Fed(x), Fed(lengths)], [x.dtype], seq_dim=seq, batch_dim=batch)


@pytest.mark.parametrize(
    ("problem", "op", "inputs", "options"),
    [
        ("negative", "FILL", [ints(-1), zeros()], {}),
        ("negative", "TILE", [zeros(2), ints(-1)], {}),
        ("cannot be broadcast", "BROADCAST_TO", [zeros(2), ints(3)], {}),
        ("cannot be broadcast", "BROADCAST_ARGS", [Fed(ints(2)), ints(3)], {"outputs": ["int32"]}),
        ("repeat", "REVERSE_V2", [zeros(2), ints(0, -1)], {}),
        ("length 3 is outside", "REVERSE_SEQUENCE", [zeros(1, 2), Fed(ints(3))], {"seq_dim": 1}),
    ],
)
def test_refusals(problem, op, inputs, options):
    assert_refused(problem, op, inputs, **options)
