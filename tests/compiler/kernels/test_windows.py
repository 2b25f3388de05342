"""An output depends only on its window, however large the values outside it are, and whether or not they are finite."""

from unittest import mock

import numpy as np
import pytest

from flatlite.compiler import pipeline
from flatlite.compiler.ir.kinds import MatMul, WinogradOutput
from flatlite.compiler.selection import winograd
from flatlite.compiler.tuning import tuning_for
from tests.support.compiled import HOST, Cases, assert_native, compiled_tasks, ints, invoke, load, low_thresholds
from tests.support.layers import FLOAT, choice, sizes
from tests.support.resizing import mark_axes, run_at

OUTLIERS = np.nan, np.inf, -np.inf, 1e4, -1e6, -1e9, 1e13, 3e19, -1e30
TOLERANCE = 1e-4  # of the largest output at the same pixel, or of 1 where that is more


@pytest.fixture(autouse=True)
def small_images_join_pixels(monkeypatch):
    monkeypatch.setattr(pipeline, "tuning_for", lambda target: tuning_for(target)._replace(min_narrow_float_work=0))


def planted(rng, clean, outlier):
    """A copy with the outlier in a pixel, a line or a region, often at an edge, in one channel or in all."""

    def some(extent):
        first, last = sorted(rng.integers(extent, size=2))
        return choice(rng, first, first, 0, -1, slice(first, last + 1), slice(first, None))

    image = clean.copy()
    sample, *pixels, depth = image.shape
    image[rng.integers(sample), *map(some, pixels), choice(rng, rng.integers(depth), -1, slice(None))] = outlier
    return image


def assert_agree(got, want, magnitude, note):
    """NaNs and infinities are the same, and the other outputs differ by rounding at that `magnitude`."""
    is_finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~is_finite], want[~is_finite], note)
    errors = np.abs(got[is_finite] - want[is_finite]) / np.broadcast_to(magnitude, want.shape)[is_finite]
    assert (errors <= TOLERANCE).all(), f"off by {errors.max()}: {note}"


def check_outliers(cases, target):
    """The model's one output has its channels last. Returns its tasks."""
    with compiled_tasks() as tasks:
        native = load(cases.build(), target)
    assert_native(native)
    plain, [clean] = load(cases.build(), None), cases.values
    [usual] = invoke(plain, [clean])
    for outlier in OUTLIERS * 2:
        image = planted(cases.rng, clean, outlier)
        [got], [want] = invoke(native, [image]), invoke(plain, [image])
        # A NaN in the outlier's place shows which windows hold it. Only there may it add to the rounding error.
        [marked] = invoke(plain, [np.where(image == clean, clean, np.float32(np.nan))])
        largest = np.abs(usual).max(axis=-1, keepdims=True, initial=1)
        magnitude = np.where(np.isnan(marked), abs(outlier) if np.isfinite(outlier) else largest, largest)
        assert_agree(got, want, magnitude, f"{outlier} in {cases.outputs[0].origin}")
    return tasks


def winograd_layer(cases, target, size, batch=1):
    rng = cases.rng
    x = cases.input((batch, *size, 2 * target.lanes + choice(rng, 0, 1, 3)))
    options = {"padding": choice(rng, "SAME", "SAME", "VALID"), "activation": choice(rng, "NONE", "RELU")}
    return cases.convolution(FLOAT, x, 2 * target.lanes + choice(rng, 0, 1), (3, 3), **options)


def joined_pixels(cases, target):
    rng = cases.rng
    x = cases.input((2, 7, int(rng.integers(65, 90)), choice(rng, 1, 3)))
    options = {"padding": choice(rng, "SAME", "VALID"), "activation": choice(rng, "NONE", "RELU")}
    return cases.convolution(FLOAT, x, choice(rng, 1, 2), (3, 5), **options)


@pytest.mark.parametrize("sides", [(10, 12), (17, 20)], ids=["2x2", "4x4"])
def test_winograd(cases, target, sides):
    winograd_layer(cases, target, sizes(cases.rng, 2, *sides), batch=2)
    assert any(isinstance(task.kind, WinogradOutput) for task in check_outliers(cases, target))


def test_pixels_that_are_joined_as_channels(cases, target):
    joined_pixels(cases, target)
    assert any(isinstance(task.kind, MatMul) and task.kind.has_gaps for task in check_outliers(cases, target))


LAYERS = {
    "strided": lambda c, x: c.convolution(FLOAT, x, 33, (2, 3), strides=(3, 2)),
    "dilated": lambda c, x: c.convolution(FLOAT, x, 3, (3, 3), dilations=(2, 3)),
    "grouped": lambda c, x: c.convolution(FLOAT, x, 6, (3, 3), groups=2),
    "depthwise": lambda c, x: c.depthwise(FLOAT, x, (3, 5), multiplier=choice(c.rng, 1, 2)),
    "transposed": lambda c, x: c.transposed(FLOAT, x, (18, 36), 3, (3, 2), strides=(2, 3)),
    "dense": lambda c, x: c.dense(FLOAT, x, 5),
    "average pool": lambda c, x: c.pool("AVERAGE_POOL_2D", x, (3, 4)),
    "max pool": lambda c, x: c.pool("MAX_POOL_2D", x, (3, 2), strides=(2, 1)),
    "bilinear": lambda c, x: c.op("RESIZE_BILINEAR", [x, ints(20, 24)], half_pixel_centers=c.rng.random() < 0.5),
    "mean": lambda c, x: c.op("MEAN", [x, ints(2)], keep_dims=True),
    "running sum": lambda c, x: c.op("CUMSUM", [x, np.int32(2)], exclusive=True),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_direct_algorithms(cases, target, layer):
    LAYERS[layer](cases, cases.input((2, 9, 12, choice(cases.rng, 2, 6))))
    check_outliers(cases, target)


@pytest.mark.parametrize("algorithm", ["winograd", "joined pixels"])
def test_threads_and_varying_sizes_change_no_bit(cases, target, algorithm):
    rng = cases.rng
    out = winograd_layer(cases, target, (21, 18)) if algorithm == "winograd" else joined_pixels(cases, target)
    cases.op("ADD", [out, out])
    fixed, varying = (load(cases.build(), target, allocate=False) for _ in range(2))
    mark_axes(varying, rng, share=1)
    with low_thresholds(min_narrow_float_work=0):
        threaded = load(cases.build(), target, threads=2)
    for outlier in np.nan, np.inf, -1e9, 300:
        image = planted(rng, planted(rng, cases.values[0], 0), outlier)
        assert run_at(fixed, [image]) == run_at(varying, [image]) == run_at(threaded, [image])


def unbiased(image, weights, rng):
    """What native code and the NumPy op give for a convolution with no bias."""
    cases = Cases(rng)
    cases.op("CONV_2D", [cases.given(image), weights], padding="SAME", stride_h=1, stride_w=1)
    return [invoke(load(cases.build(), target), [image])[0] for target in (HOST, None)]


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def test_a_channel_of_large_values_with_small_weights_hides_no_outlier(cases):
    image, weights = normal(cases.rng, 1, 16, 16, 32), normal(cases.rng, 32, 3, 3, 32) / 17
    image[..., 0] *= 1e6
    weights[..., 0] /= 1e6
    image[0, 6, 6, 1] = 1e6
    got, want = unbiased(image, weights, cases.rng)
    assert_agree(got, want, np.abs(want).max(axis=-1, keepdims=True), "")


@pytest.mark.parametrize("faint", [0, 1e-6, 1e-30])
def test_a_faint_region_keeps_its_own_precision(cases, faint):
    image, weights = normal(cases.rng, 1, 16, 16, 32), normal(cases.rng, 32, 3, 3, 32)
    image[:, 5:, 6:] *= np.float32(faint)
    got, want = unbiased(image, weights, cases.rng)
    assert (np.abs(got - want) <= TOLERANCE * np.abs(want).max(axis=-1, keepdims=True)).all()


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_an_infinity_times_a_real_weight_of_zero_is_nan(cases, zero):
    for image, weights in (
        (normal(cases.rng, 1, 16, 16, 32), normal(cases.rng, 32, 3, 3, 32)),
        (normal(cases.rng, 1, 9, 100, 1), normal(cases.rng, 1, 3, 3, 1)),
    ):
        image[0, 6, 6, 0], weights[0, 1, 1, 0] = np.inf, zero
        got, want = unbiased(image, weights, cases.rng)
        assert np.isnan(want).sum() == 1
        assert_agree(got, want, 20, "")


@pytest.mark.parametrize("kind", ["after a ReLU", "mostly zeros", "a blank region", "all large", "uneven channels"])
def test_ordinary_images_are_not_computed_directly(cases, kind):
    """The direct path is made to give NaN, by the filter that only it reads."""
    image = normal(cases.rng, 1, 17, 19, 32)
    image = {
        "after a ReLU": np.maximum(image, 0),
        "mostly zeros": np.maximum(image - 1.3, 0),
        "a blank region": image * (np.arange(19) < 10)[:, None],
        "all large": image - 1e9,
        "uneven channels": image * np.float32(np.logspace(-6, 6, 32)),
    }[kind]
    cases.convolution(FLOAT, cases.given(image), 32, (3, 3))
    store = winograd._channels_last
    with mock.patch.object(winograd, "_channels_last", side_effect=lambda weights: store(weights * np.nan)) as spoilt:
        cases.check()
    assert spoilt.called
