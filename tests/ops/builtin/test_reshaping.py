import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.moving import COMMON, Fed, assert_refused, check, ints, one_of, shapes, tensors, zeros

TYPES = f"{COMMON} bool float16 float64 complex64"


@given(tensors(shapes(shortest=0), f"{TYPES} string"), one_of("constant fed option"), st.data())
def test_reshape(x, source, data):
    shape = data.draw(st.permutations([*x.shape, 1]))
    if data.draw(st.booleans()):
        shape[0] = -1
    second = {"constant": [ints(*shape)], "fed": [Fed(ints(*shape))], "option": []}[source]
    check("RESHAPE", [Fed(x), *second], [x.dtype], new_shape=shape if source == "option" else [7])


def test_reshape_reads_its_option_as_old_converters_meant_it():
    check("RESHAPE", [zeros(1, 1)], ["float32"], new_shape=[0])
    check("RESHAPE", [zeros(6), ints([3, 2])], ["float32"], new_shape=[2, 3])


@given(tensors(shapes(longest=2), f"{TYPES} string"), st.data())
def test_squeeze(x, data):
    axes = [axis for axis in range(-x.ndim, x.ndim) if x.shape[axis] == 1 and data.draw(st.booleans())]
    check("SQUEEZE", [Fed(x)], [x.dtype], squeeze_dims=axes)


@given(tensors(shapes(), f"{TYPES} string"), one_of("int32 int64"), st.data())
def test_expand_dims(x, axis_type, data):
    axis = np.array(data.draw(st.integers(-x.ndim - 1, x.ndim)), axis_type)
    check("EXPAND_DIMS", [Fed(x), axis], [x.dtype])


@given(tensors(shapes(1, 6, longest=3), TYPES), st.data())
def test_transpose(x, data):
    order = ints(*data.draw(st.permutations(range(x.ndim)))) - data.draw(st.sampled_from([0, x.ndim]))
    check("TRANSPOSE", [Fed(x), order], [x.dtype])


@given(tensors(shapes(1, shortest=0)), one_of("int32 int64"))
def test_shape_and_rank(x, out_type):
    check("SHAPE", [Fed(x)], [out_type], out_type=out_type.upper())
    check("RANK", [Fed(x)], ["int32"])


@pytest.mark.parametrize(
    ("problem", "op", "inputs", "options"),
    [
        ("do not fit", "RESHAPE", [zeros(6), ints(4, -1)], {}),
        ("one -1", "RESHAPE", [zeros(6), ints(-1, -1)], {}),
        ("one -1", "RESHAPE", [zeros(6), ints(-2, -3)], {}),
        ("length 1", "SQUEEZE", [zeros(1, 2)], {"squeeze_dims": [1]}),
        ("no axis 2", "EXPAND_DIMS", [zeros(2), ints(2)], {}),
        ("repeats", "TRANSPOSE", [zeros(2, 2), ints(0, -2)], {}),
        ("must have shape", "TRANSPOSE", [zeros(2, 2), ints(0)], {}),
    ],
)
def test_refusals(problem, op, inputs, options):
    assert_refused(problem, op, inputs, **options)
