import numpy as np
import pytest

from flatlite import LimitError, OpError
from tests.support.flex_layers import channels_first, run_flex
from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

SAME = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
VALID = {"ksize": [1, 2, 2, 1], "strides": [1, 3, 2, 1], "padding": "VALID"}
EXPLICIT = SAME | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]}
SAME_3D = {"ksize": [1, 3, 2, 2, 1], "strides": [1, 2, 1, 2, 1], "padding": "SAME"}
VALID_3D = {"ksize": [1, 2, 1, 2, 1], "strides": [1, 1, 2, 2, 1], "padding": "VALID"}
POOLS = [
    *((name, options) for name in ("MaxPool", "AvgPool") for options in (SAME, VALID)),
    *((name, options) for name in ("MaxPool3D", "AvgPool3D") for options in (SAME_3D, VALID_3D)),
]


def tied(rank=4, dtype=np.float32):
    return noise(*{4: (2, 6, 3, 2), 5: (2, 4, 3, 3, 2)}[rank], low=-4, high=2, dtype=np.int32).astype(dtype)


def gradient_inputs(name, x, y, g):
    return (x, y, g) if name.startswith("Max") else (np.int32(x.shape), g)


@pytest.mark.parametrize(("name", "options"), POOLS)
def test_pool_and_gradient(name, options):
    x = tied(len(options["ksize"]))
    assert assert_matches_tensorflow(name, x, **options) == ["native"]
    y = run_flex(name, x, **options)
    assert_matches_tensorflow(f"{name}Grad", *gradient_inputs(name, x, y, noise(*y.shape)), **options)
    np.testing.assert_allclose(run_flex(name, np.float64(x), **options), y, atol=1e-6)


@pytest.mark.parametrize(("name", "options"), POOLS[::2])
def test_channels_first(name, options):
    x = tied(len(options["ksize"]))
    y = run_flex(name, x, **options)
    expected = y, run_flex(f"{name}Grad", *gradient_inputs(name, x, y, y), **options)
    x, y, moved = np.moveaxis(x, -1, 1), np.moveaxis(y, -1, 1), channels_first(options)
    found = run_flex(name, x, **moved), run_flex(f"{name}Grad", *gradient_inputs(name, x, y, y), **moved)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.moveaxis(ours, 1, -1), theirs, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
def test_max_pool_s_other_forms(dtype):
    x, window = tied(dtype=dtype), (np.int32(SAME["ksize"]), np.int32(SAME["strides"]))
    assert_matches_tensorflow("MaxPool", x, **EXPLICIT)
    assert_matches_tensorflow("MaxPool", x[:0], **SAME)
    assert_matches_tensorflow("MaxPool", x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
    assert_matches_tensorflow("MaxPoolV2", x, *window, padding="SAME")
    y = run_flex("MaxPool", x, **SAME)
    assert_matches_tensorflow("MaxPoolGradV2", x, y, y, *window, padding="SAME")
    assert_matches_tensorflow("MaxPoolGradGrad", x, y, noise(*x.shape, high=9, dtype=dtype), **SAME)


@pytest.mark.parametrize("with_batch", [False, True])
def test_argmax(with_batch):
    assert_matches_tensorflow("MaxPoolWithArgmax", tied(), include_batch_in_index=with_batch, **SAME)
    argmax = noise(2, 3, 3, 2, low=0, high=36, dtype=np.int64) + with_batch * np.int64([0, 36]).reshape(2, 1, 1, 1)
    inputs = tied(), noise(*argmax.shape), argmax
    assert_matches_tensorflow("MaxPoolGradWithArgmax", *inputs, include_batch_in_index=with_batch, **SAME)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_dilation_and_patches(padding, dtype):
    options = {"strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1], "padding": padding}
    assert_matches_tensorflow("Dilation2D", tied(dtype=dtype), noise(3, 2, 2, dtype=dtype), **options)
    inputs = tied(dtype=dtype), noise(3, 2, 2, dtype=np.int32).astype(dtype)
    gradient = noise(*run_flex("Dilation2D", *inputs, **options).shape, dtype=dtype)
    assert_matches_tensorflow("Dilation2DBackpropInput", *inputs, gradient, **options)
    assert_matches_tensorflow("Dilation2DBackpropFilter", *inputs, gradient, **options)
    assert assert_matches_tensorflow("ExtractImagePatches", tied(dtype=dtype), ksizes=[1, 3, 2, 1], **options) == [
        "native"
    ]
    volume = {"ksizes": SAME_3D["ksize"], "strides": SAME_3D["strides"], "padding": padding}
    assert_matches_tensorflow("ExtractVolumePatches", tied(5, dtype), **volume)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ksize": [2, 1, 1, 1]}, "1 for batch and channels"),
        ({"ksize": [1, 2, 2, 2]}, "a window across the 2 channels"),
        ({"strides": [1, 0, 1, 1]}, "expected positive numbers"),
        ({"strides": [1, 1]}, "expected 4 numbers"),
        ({"data_format": "NCHW_VECT_C"}, "its data_format"),
        (EXPLICIT | {"ksize": [1, 2, 2, 1]}, "as wide as its window"),
    ],
)
def test_a_bad_window_is_refused(change, message):
    with pytest.raises(OpError, match=message):
        run_flex("MaxPool", tied(), **SAME | change)


def test_huge_patches_are_refused_before_they_are_indexed():
    with pytest.raises(LimitError):
        run_flex("ExtractImagePatches", tied(), ksizes=[1, 2**40, 1, 1], strides=[1, 1, 1, 1], padding="SAME")
