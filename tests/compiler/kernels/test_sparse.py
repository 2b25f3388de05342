"""The product that skips weights of zero, against the NumPy ops, which multiply by them all."""

import os
from unittest import mock

import numpy as np
import pytest

from flatlite.compiler import pipeline
from flatlite.compiler.ir.kinds import SparseMatMul
from flatlite.compiler.tuning import tuning_for
from flatlite.interpreter.introspection import GraphView
from flatlite.jit import codegen
from tests.support.compiled import EAGERLY_SPARSE, HOST, compiled_tasks, invoke, load, low_thresholds
from tests.support.layers import FLOAT
from tests.support.oracle import random_array
from tests.support.resizing import mark_axes, run_at

SLICE = EAGERLY_SPARSE["sparse_slice"]
PANEL = EAGERLY_SPARSE["sparse_panel"]


@pytest.fixture
def eager():
    with mock.patch.object(pipeline, "tuning_for", lambda target: tuning_for(target)._replace(**EAGERLY_SPARSE)):
        yield


def pruned(rng, shape, density=0.25):
    weights = random_array(rng, shape, np.float32) / np.float32(shape[-1] ** 0.5)
    return weights * (rng.random(shape) < density)  # so some of the zeros are −0


def dense(cases, x, weights, **options):
    channels = len(weights)
    bias = random_array(cases.rng, channels, np.float32)
    return cases.op("FULLY_CONNECTED", [x, weights, bias], (*x.shape[:-1], channels), keep_num_dims=True, **options)


def pointwise(cases, x, channels, stride=1, activation="RELU6"):
    batch, height, width, depth = x.shape
    weights = pruned(cases.rng, (channels, 1, 1, depth))
    bias = random_array(cases.rng, channels, np.float32)
    shape = (batch, -(-height // stride), -(-width // stride), channels)
    options = {"padding": "SAME", "stride_h": stride, "stride_w": stride, "fused_activation_function": activation}
    return cases.op("CONV_2D", [x, weights, bias], shape, **options)


def bottleneck(cases, x, channels):
    """MobileNet's block. Its first product stores into a padded image, and its last adds a residual."""
    wide = cases.depthwise(FLOAT, pointwise(cases, x, channels))
    return cases.op("ADD", [pointwise(cases, wide, x.shape[-1], activation="NONE"), x])


def sparse_products(cases, target=HOST, threads=1):
    """Check the model, and count its sparse products."""
    with compiled_tasks() as tasks:
        cases.check(target, threads)
    return sum(isinstance(task.kind, SparseMatMul) for task in tasks)


@pytest.mark.usefixtures("eager")
def test_sizes_around_the_blocks_slices_and_panels(cases, target):
    block = tuning_for(target).sparse_vectors * target.lanes
    pixels = [2, 3, target.lanes + 1, block - 1, block, block + 1, 2 * block + 5]
    depths = [3, SLICE - 1, SLICE, SLICE + 1, 2 * SLICE, 2 * SLICE + 6, 5]
    channels = [2, 3, PANEL - 1, PANEL, PANEL + 1, 2 * PANEL, 2 * PANEL + 5]
    for rows, depth, count in zip(pixels, *map(cases.rng.permutation, (depths, channels)), strict=True):
        dense(cases, cases.input((rows, int(depth))), pruned(cases.rng, (count, depth)))
    assert sparse_products(cases, target) == len(pixels)


def test_whole_slices_and_panels(cases, target):
    tuning = tuning_for(target)
    weights = pruned(cases.rng, (tuning.sparse_panel + 1, tuning.sparse_slice + 1), density=0.1)
    weights[:3] = 0
    weights[3] = 0.1
    dense(cases, cases.input((tuning.sparse_vectors * target.lanes, weights.shape[1])), weights)
    assert sparse_products(cases, target) == 1


@pytest.mark.usefixtures("eager")
def test_strided_pixels_and_fused_neighbours(cases, target):
    pointwise(cases, bottleneck(cases, cases.input((2, 5, 7, 6)), 19), 5, stride=2)
    assert sparse_products(cases, target) == 3


@pytest.mark.usefixtures("eager")
def test_other_forms_of_layer(cases):
    rng = cases.rng
    cases.op("BATCH_MATMUL", [cases.input((2, 3, 5, 11)), pruned(rng, (11, 20))])
    cases.op("FULLY_CONNECTED", [cases.input((9, 11)), pruned(rng, (20, 11)), cases.input((20,))])
    cases.op("LOGISTIC", [dense(cases, cases.transpose(cases.input((11, 9)), 1, 0), pruned(rng, (20, 11)))])
    cases.transpose(dense(cases, cases.input((9, 11)), pruned(rng, (20, 11))), 1, 0)
    cases.join([dense(cases, cases.input((9, 5)), pruned(rng, (count, 5))) for count in (1, 7)], 1)
    dense(cases, cases.input((1, 11)), np.zeros((4, 11), np.float32))
    assert sparse_products(cases) == 7


@pytest.mark.usefixtures("eager")
def test_taps_groups_and_batches_of_weights_stay_dense(cases):
    options = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    for shape in (8, 1, 3, 8), (8, 1, 1, 4):
        cases.op("CONV_2D", [cases.input((1, 6, 6, 8)), pruned(cases.rng, shape), np.ones(8, np.float32)], **options)
    cases.op("BATCH_MATMUL", [cases.input((2, 5, 11)), pruned(cases.rng, (2, 11, 20))])
    assert sparse_products(cases) == 0


@pytest.mark.parametrize(
    ("rows", "side", "density", "is_sparse"),
    [(64, 128, 0.25, True), (64, 128, 0.6, False), (4, 128, 0.25, False), (64, 8, 0.1, False)],
)
def test_it_is_chosen_by_density_and_size(cases, rows, side, density, is_sparse):
    dense(cases, cases.input((rows, side)), pruned(cases.rng, (side, side), density))
    assert sparse_products(cases) == is_sparse


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("depth", [SLICE - 1, 2 * SLICE + 1])
def test_a_skipped_zero_hides_no_nan_or_infinity(cases, target, depth):
    rng = cases.rng
    weights = pruned(rng, (PANEL + 3, depth), density=0.4)
    weights[0] = 0
    weights[1] = 0.25
    x = random_array(rng, (12 * target.lanes + 1, depth), np.float32)
    outliers = [[np.nan], [np.inf], [-np.inf], [np.inf, np.inf], [np.inf, -np.inf]]
    for row, values in zip(range(len(x) - 1, 0, -3), outliers * 3, strict=False):
        x[row, rng.choice(depth, len(values), replace=False)] = values
    x[0, -1] = np.inf
    x[1, :2] = 3e38  # these are finite, though their sum is not
    weights[:, :2] /= 16
    dense(cases, cases.given(x), weights)

    with compiled_tasks() as tasks:
        [got] = invoke(load(cases.build(), target), [x])
    [want] = invoke(load(cases.build(), None), [x])
    assert any(isinstance(task.kind, SparseMatMul) for task in tasks)
    assert np.isinf(want).any()
    assert np.isfinite(want[1]).all()
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)  # NaNs and infinities must be in the same places


def test_threads_row_tiles_and_varying_sizes_change_no_bit(cases):
    bottleneck(cases, cases.input((1, 13, 9, 10)), 37)
    dense(cases, cases.input((2, 30)), pruned(cases.rng, (5 * PANEL + 1, 30)))  # threads divide its channels
    with mock.patch.object(pipeline, "tuning_for", lambda target: tuning_for(target)._replace(**EAGERLY_SPARSE)):
        assert sparse_products(cases) == 3
        expected = run_at(load(cases.build()), cases.values)
        varying = load(cases.build(), allocate=False)
        mark_axes(varying, cases.rng, share=1)
        assert run_at(varying, cases.values) == expected
    with low_thresholds(**EAGERLY_SPARSE):
        assert run_at(load(cases.build(), threads=3), cases.values) == expected


def test_a_free_axis_is_traced_and_compiles_nothing_for_a_new_size(cases, monkeypatch):
    dense(cases, cases.input((64, 128)), pruned(cases.rng, (128, 128)))
    seasoned = load(cases.build())
    inputs = [random_array(cases.rng, (rows, 128), np.float32) for rows in (70, 2, 101, 55)]
    expected = [run_at(load(cases.build(), allocate=False), [x]) for x in inputs]
    assert [run_at(seasoned, [x]) for x in inputs[:2]] == expected[:2]
    monkeypatch.setenv("FLATLITE_CACHE_DIR", os.devnull)
    monkeypatch.setattr(codegen, "generate", None)
    assert [run_at(seasoned, [x]) for x in inputs[2:]] == expected[2:]
    assert GraphView.of(seasoned).dynamic_planning_note() is None


def test_a_thread_may_be_left_without_pixels(cases):
    pointwise(cases, cases.input((1, 4, 16, 10)), 5)
    with low_thresholds(**EAGERLY_SPARSE):
        threaded = load(cases.build(), threads=5)
        for height in 40, 41, 30, 6, 3, 2:
            x = random_array(cases.rng, (1, height, 16, 10), np.float32)
            assert run_at(threaded, [x]) == run_at(load(cases.build(), allocate=False), [x])


def test_float16_layers(cases):
    x = cases.input((64, 128), "float16")
    cases.op("FULLY_CONNECTED", [x, pruned(cases.rng, (128, 128)).astype(np.float16), np.ones(128, np.float16)])
    with compiled_tasks() as tasks:
        cases.check(tolerance=2e-3)
    assert any(isinstance(task.kind, SparseMatMul) for task in tasks)
