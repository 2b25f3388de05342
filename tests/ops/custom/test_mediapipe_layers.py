import struct

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from hypothesis import given

from flatlite.base.errors import OpError
from tests.support.layers import assert_refused, choice, evaluate, float_model, rngs, sizes
from tests.support.oracle import assert_same, random_array, run

SAME, VALID = 1, 2


def model(op, *inputs, fields, outputs=1):
    return float_model(op, *inputs, custom=True, outputs=outputs, options=struct.pack(f"<{len(fields)}i", *fields))


@given(rng=rngs)
def test_transposed_convolution_is_the_builtin(rng):
    small, kernel, strides = (np.array(sizes(rng, 2, 1, most)) for most in (6, 4, 3))
    padding = choice(rng, SAME, VALID)
    image = strides * (small - 1) + kernel - (padding == SAME) * np.maximum(kernel - (small - 1) % strides - 1, 0)
    x, weights, bias = (random_array(rng, shape, np.float32) for shape in [(2, *small, 3), (5, *kernel, 3), 5])
    ours = model("Convolution2DTransposeBias", x.shape, weights, bias, fields=[padding, *strides[::-1]])
    options = {
        "padding": "SAME" if padding == SAME else "VALID",
        "stride_h": int(strides[0]),
        "stride_w": int(strides[1]),
    }
    builtin = float_model("TRANSPOSE_CONV", np.int32([2, *image, 5]), weights, x.shape, bias, **options)
    assert_same([evaluate(ours, x)], run(litert, builtin.build(), [x]))


@given(rng=rngs)
def test_argmax_finds_the_first_maximum_of_each_window(rng):
    (rows, columns), (down, across) = sizes(rng, 2, 1, 3), sizes(rng, 2, 1, 3)
    x = rng.integers(-3, 3, (2, *sizes(rng, 2, 3, 8), 2)).astype(np.float32)
    builder = model("MaxPoolingWithArgmax2D", x.shape, fields=[VALID, across, down, columns, rows, 1], outputs=2)
    largest, numbers = evaluate(builder, x)
    windows = np.lib.stride_tricks.sliding_window_view(x, (rows, columns), (1, 2))[:, ::down, ::across]
    windows = windows.reshape(*largest.shape, -1)
    np.testing.assert_array_equal(largest, np.maximum(windows.max(axis=-1), 0))
    np.testing.assert_allclose(numbers, windows.argmax(axis=-1) + 0.1, rtol=1e-6)


def test_argmax_counts_taps_in_the_padding():
    builder = model("MaxPoolingWithArgmax2D", (1, 1, 2, 1), fields=[SAME, 1, 1, 3, 3, 0], outputs=2)
    largest, numbers = evaluate(builder, np.float32([-5, -4]).reshape(1, 1, 2, 1))
    assert (largest.ravel().tolist(), numbers.astype(int).ravel().tolist()) == ([-4, -4], [5, 4])


def unpool(numbers):
    builder = model("MaxUnpooling2D", (1, 1, 2, 1), (1, 1, 2, 1), fields=[SAME, 3, 2, 3, 2, 0])
    return evaluate(builder, *np.float32([[7, 9], numbers]).reshape(2, 1, 1, 2, 1))


def test_unpooling():
    assert unpool([1.1, 5.1])[0, ..., 0].tolist() == [[0, 7, 0, 0, 0, 0], [0, 0, 0, 0, 0, 9]]


@pytest.mark.parametrize("number", [-1, 6.1, np.nan])
def test_unpooling_checks_its_indices(number):
    with pytest.raises(OpError, match=r"outside 0\.\.5"):
        unpool([0.1, number])


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ([SAME, 2], "8 bytes"),
        ([0, 2, 2, 2, 2], "padding"),
        ([SAME, 0, 2, 2, 2], "stride"),
        ([SAME, 2, 2, 0, 2], "kernel"),
    ],
)
def test_bad_options(fields, problem):
    assert_refused(model("MaxUnpooling2D", (1, 2, 2, 1), (1, 2, 2, 1), fields=fields), problem)
