import numpy as np
import pytest
from hypothesis import given

from flatlite.schema.builder import ModelBuilder
from tests.support.layers import (
    ACTIVATIONS,
    assert_refused,
    choice,
    evaluate,
    float_model,
    quantization,
    random_scale,
    rngs,
    sizes,
)
from tests.support.oracle import assert_matches_litert, random_array


def window(height, width, padding="SAME", strides=(1, 1)):
    return {
        "filter_height": height,
        "filter_width": width,
        "padding": padding,
        "stride_h": strides[0],
        "stride_w": strides[1],
    }


@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, dtype) for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D") for dtype in ("float32", "int8", "uint8", "int16")]
    + [("L2_POOL_2D", "float32")],
)
@given(rng=rngs)
def test_pool(op, dtype, rng):
    shape = (choice(rng, 1, 2), *sizes(rng, 2, 1, 11), choice(rng, 1, 3, 20))
    builder = ModelBuilder()
    x = builder.input("x", shape, dtype, **quantization(rng, dtype, random_scale(rng, 0.05)))
    kernel, padding = sizes(rng, 2, 1, 5), choice(rng, "SAME", "VALID")
    kernel = np.minimum(kernel, shape[1:3]).tolist() if padding == "VALID" else kernel
    options = window(*kernel, padding, sizes(rng, 2, 1, 4))
    builder.output(builder.op(op, [x], fused_activation_function=choice(rng, *ACTIVATIONS), **options))
    assert_matches_litert(builder, [random_array(rng, shape, dtype)])


def test_a_huge_window_costs_nothing():
    builder = float_model("AVERAGE_POOL_2D", (1, 2, 2, 1), **window(2**31 - 1, 2**31 - 1))
    assert evaluate(builder, np.float32([1, 2, 3, 6]).reshape(1, 2, 2, 1)).ravel().tolist() == [3] * 4


def test_max_pool_keeps_nan():
    builder = float_model("MAX_POOL_2D", (1, 1, 4, 1), **window(1, 2, "VALID"))
    result = evaluate(builder, np.float32([1, np.nan, 3, 2]).reshape(1, 1, 4, 1))
    np.testing.assert_array_equal(result.ravel(), [np.nan, np.nan, 3])


@pytest.mark.parametrize("shape", [(0, 2, 2, 1), (1, 0, 2, 1), (1, 2, 2, 0)])
def test_empty_input(shape):
    assert evaluate(float_model("AVERAGE_POOL_2D", shape, **window(2, 2)), np.empty(shape, np.float32)).shape == shape


def test_refusals():
    assert_refused(float_model("MAX_POOL_2D", (4, 4, 1), **window(2, 2)), "expected rank 4")
    assert_refused(float_model("MAX_POOL_2D", (1, 4, 4, 1), **window(0, 2)), "kernel size")
