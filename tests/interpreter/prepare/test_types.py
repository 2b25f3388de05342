"""Types that an op has no arithmetic for, and types that a file declares wrongly."""

import ml_dtypes
import numpy as np
import pytest

from flatlite import ModelBuilder, OpError
from flatlite.testing import Operand, run_op
from tests.fuzz.mismatch import leaks
from tests.support.layers import INT8, Layer
from tests.support.oracle import assert_matches_litert
from tests.support.small_models import load, one_op

CODES = np.int16([[0, 900, -3000, 32767], [5, -700, 1000, -32767]])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("name", ["ADD", "SUB", "MAXIMUM"])
def test_a_quantised_result_that_is_declared_as_float(name, dtype):
    b = ModelBuilder()
    x = b.input("x", (4,), dtype, scale=0.5)
    twice = b.op(name, [x, x], b.tensor((4,), np.float32, scale=0.5))
    b.output(twice, b.op("ADD", [twice, x], b.tensor((4,), dtype, scale=0.5)))
    assert_matches_litert(b, [np.array([0, 1, 2, 3], dtype)])
    assert load(b).get_output_details()[0]["dtype"] == dtype


def test_a_comparison_that_is_declared_as_float():
    assert_matches_litert(one_op("LESS", [2], np.float32([1])), [np.float32([0, 2])])


@pytest.mark.parametrize(
    ("name", "formula", "scale"),
    [
        ("SQUARED_DIFFERENCE", lambda a, b: (a - b) ** 2, 0.01),
        ("HARD_SWISH", lambda a: a * np.clip(a + 3, 0, 6) / 6, 0.001),
        ("L2_NORMALIZATION", lambda a: a / np.linalg.norm(a), 2**-15),
        ("LOG_SOFTMAX", lambda a: a - np.log(np.exp(a).sum()), 2**-9),
        ("ELU", lambda a: np.where(a < 0, np.expm1(a), a), 0.001),
        ("SIN", np.sin, 2**-15),
    ],
)
def test_int16_is_within_half_a_step_of_the_real_result(name, formula, scale):
    codes = CODES[: 1 + (name == "SQUARED_DIFFERENCE")]
    b = ModelBuilder()
    inputs = [b.input(f"x{n}", (4,), np.int16, scale=2**-10) for n in range(len(codes))]
    b.output(b.op(name, inputs, b.tensor((4,), np.int16, scale=scale)))
    (got,) = load(b).run(*codes).values()
    assert got.dtype == np.int16
    assert np.abs(got - np.clip(formula(*codes / 2**10) / scale, -32768, 32767)).max() <= 0.51


def test_an_index_keeps_its_type():
    assert run_op("ARG_MAX", Operand(CODES, scale=0.5), np.int32(1), outputs=[np.int32]).tolist() == [3, 2]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_short_floats_are_rounded_once(dtype):
    x, weights = np.random.default_rng(0).normal(size=(2, 3, 40)).astype(dtype)
    got = run_op("FULLY_CONNECTED", x, Operand(weights, constant=True))
    assert got.dtype == dtype
    assert np.array_equal(got, (x.astype(np.float64) @ weights.astype(np.float64).T).astype(dtype))
    assert np.array_equal(run_op("DEQUANTIZE", x, outputs=[np.float32]), x.astype(np.float32))
    assert run_op("BITCAST", x, outputs=[f"u{x.itemsize}"]).tobytes() == x.tobytes()


def test_plain_integers_have_no_real_values():
    with pytest.raises(OpError, match="type int16 is not supported"):
        load(one_op("SIN", [2], dtype=np.int16))


def test_no_error_of_numpy_s_gets_through():
    layer = Layer(np.random.default_rng(0), INT8[1], (1, 3, 3, 2), (2, 1, 1, 2), 0)
    b = layer.builder
    y = b.op("CONV_2D", [layer.x, layer.weights, layer.bias], layer.out, stride_h=1, stride_w=1)
    b.output(b.op("MEAN", [b.op("MUL", [b.op("RELU", [y]), b.op("GELU", [y])]), np.int32([1])]))
    assert list(leaks([b.build()])) == []
