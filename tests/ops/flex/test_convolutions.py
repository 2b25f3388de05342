import numpy as np
import pytest

from tests.support.flex_layers import channels_first, run_flex
from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

PLANE = "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"
DEPTHWISE = "DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"
VOLUME = "Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
CASES = [
    (PLANE, (2, 5, 4, 2), (3, 2, 2, 3), {"strides": [1, 2, 1, 1], "padding": "SAME"}),
    (PLANE, (1, 6, 4, 1), (3, 3, 1, 2), {"strides": [1, 2, 2, 1], "padding": "VALID"}),
    (PLANE, (1, 4, 4, 2), (3, 2, 2, 2), {"strides": [1, 1, 2, 1], **EXPLICIT}),
    (DEPTHWISE, (2, 4, 3, 3), (3, 2, 3, 2), {"strides": [1, 2, 2, 1], "padding": "SAME"}),
    (DEPTHWISE, (1, 4, 3, 1), (3, 2, 1, 2), {"strides": [1, 1, 1, 1], **EXPLICIT}),
    (VOLUME, (1, 3, 4, 3, 2), (2, 3, 1, 2, 2), {"strides": [1, 1, 2, 1, 1], "padding": "SAME"}),
]
# TensorFlow has no gradients of these on a CPU.
FORWARD_ONLY = [
    (PLANE, (1, 4, 4, 4), (2, 2, 2, 6), {"strides": [1, 1, 1, 1], "padding": "VALID"}),
    (PLANE, (1, 4, 4, 3), (2, 2, 1, 6), {"strides": [1, 2, 2, 1], "padding": "SAME"}),
    (PLANE, (1, 5, 5, 2), (2, 3, 2, 2), {"strides": [1, 1, 1, 1], "padding": "SAME", "dilations": [1, 3, 2, 1]}),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("names", "image", "kernel", "options"), CASES)
def test_convolution_and_gradients(names, image, kernel, options, dtype):
    x, w = noise(*image, dtype=dtype), noise(*kernel, dtype=dtype)
    backends = assert_matches_tensorflow(names[0], x, w, **options)
    assert dtype != np.float32 or backends == ["native"]
    g = noise(*run_flex(names[0], x, w, **options).shape, dtype=dtype)
    assert_matches_tensorflow(names[1], np.int32(image), w, g, **options)
    assert_matches_tensorflow(names[2], x, np.int32(kernel), g, **options)


@pytest.mark.parametrize(("names", "image", "kernel", "options"), FORWARD_ONLY)
def test_groups_and_dilation(names, image, kernel, options):
    x, w = noise(*image), noise(*kernel)
    assert_matches_tensorflow(names[0], x, w, **options)
    y = run_flex(names[0], x, w, **options)
    g = noise(*y.shape)
    np.testing.assert_allclose(run_flex(names[0], np.float64(x), np.float64(w), **options), y, atol=1e-5)
    # A convolution is linear in each input, so its gradients keep this sum.
    assert np.vdot(run_flex(names[1], np.int32(image), w, g, **options), x) == pytest.approx(np.vdot(y, g), abs=1e-3)
    assert np.vdot(run_flex(names[2], x, np.int32(kernel), g, **options), w) == pytest.approx(np.vdot(y, g), abs=1e-3)


@pytest.mark.parametrize(("names", "image", "kernel", "options"), CASES[2::3] + CASES[3:4])
def test_channels_first(names, image, kernel, options):
    x, w = noise(*image), noise(*kernel)
    y, moved = run_flex(names[0], x, w, **options), channels_first(options)
    x_first, y_first = np.moveaxis(x, -1, 1), np.moveaxis(y, -1, 1)
    np.testing.assert_allclose(run_flex(names[0], x_first, w, **moved), y_first, atol=1e-5)
    to_input = np.moveaxis(run_flex(names[1], np.int32(image), w, y, **options), -1, 1)
    np.testing.assert_allclose(run_flex(names[1], np.int32(x_first.shape), w, y_first, **moved), to_input, atol=1e-4)
    to_filter = run_flex(names[2], x, np.int32(kernel), y, **options)
    np.testing.assert_allclose(run_flex(names[2], x_first, np.int32(kernel), y_first, **moved), to_filter, atol=1e-4)


def test_other_types_and_sizes():
    plain = {"strides": [1, 1, 1, 1], "padding": "VALID"}
    for dtype in np.int32, np.float16:
        x, w = noise(1, 3, 3, 2, dtype=dtype), noise(2, 2, 2, 2, dtype=dtype)
        assert_matches_tensorflow("Conv2D", x, w, tolerance=1e-2, **plain)
    w = noise(2, 2, 2, 3)
    assert_matches_tensorflow("Conv2D", noise(0, 3, 3, 2), w, **plain)
    assert_matches_tensorflow("Conv2D", noise(1, 1, 3, 2), w, **plain)
    assert_matches_tensorflow("Conv2DBackpropFilter", noise(0, 3, 3, 2), np.int32(w.shape), noise(0, 2, 2, 3), **plain)
    assert_matches_tensorflow("Conv2DBackpropInput", np.int32([3, 3]), w, noise(1, 2, 2, 3), **plain)


def test_refusals():
    plain, w = {"strides": [1, 1, 1, 1], "padding": "VALID"}, noise(2, 2, 2, 3)
    assert_matches_tensorflow("Conv2D", noise(1, 3, 3, 3), w, **plain)
    assert_matches_tensorflow("Conv2DBackpropFilter", noise(1, 3, 3, 2), np.int32(w.shape), noise(1, 3, 2, 3), **plain)
