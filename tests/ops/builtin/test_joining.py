import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.moving import COMMON, Fed, assert_refused, check, compute, one_of, shapes, tensors, zeros

codings = st.fixed_dictionaries({"scale": st.integers(1, 200).map(lambda n: n / 96), "zero_point": st.integers(0, 255)})


@given(shapes(1), one_of(f"{COMMON} bool float16 uint32"), shapes(1, shortest=0), st.data())
def test_concatenation(shape, dtype, lengths, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    parts = [[length if i == axis % len(shape) else n for i, n in enumerate(shape)] for length in lengths]
    check("CONCATENATION", [Fed(data.draw(tensors(part, dtype))) for part in parts], [dtype], axis=axis)


@given(codings, codings, codings)
def test_concatenation_rescales_uint8(first, second, out):
    every_code = np.arange(256, dtype=np.uint8)
    check("CONCATENATION", [Fed(every_code, q) for q in (first, second, out)], [{"dtype": "uint8", **out}])


def test_concatenation_of_scalars():
    check("CONCATENATION", [np.int32(3), np.int32(4)], ["int32"])


def test_concatenation_applies_its_activation():
    inputs = [Fed(np.float32([-1, 2])), Fed(np.float32([7]))]
    (result,) = compute("CONCATENATION", inputs, ["float32"], fused_activation_function="RELU6")
    assert result.tolist() == [0, 2, 6]


@given(shapes(), one_of(f"{COMMON} uint32"), st.integers(1, 4), st.data())
def test_pack(shape, dtype, count, data):
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    inputs = [Fed(data.draw(tensors(shape, dtype))) for _ in range(count)]
    check("PACK", inputs, [dtype], values_count=count, axis=axis)


@pytest.mark.parametrize("op", ["CONCATENATION", "PACK"])
def test_refusals(op):
    assert_refused("the inputs", op, [zeros(2, 2), zeros(2, 3)])
    assert_refused("same type", op, [zeros(2), zeros(2, dtype="int32")])
    assert_refused("no axis 3", op, [zeros(2), zeros(2)], axis=3)
    codes = [Fed(np.int8([1]), {"scale": scale}) for scale in (1, 2)]
    assert_refused("cannot rescale", op, codes, [{"dtype": "int8", "scale": 1}])
