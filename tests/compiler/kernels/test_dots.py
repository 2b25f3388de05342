"""Each kind of dot instruction at the edges of its register tile: runs of steps, pairs, bands of rows, and bfloat16."""

import ml_dtypes
import numpy as np
import pytest

from flatlite.compiler.ir.kinds import MatMul, Reduce
from tests.support import emulated
from tests.support.compiled import Cases, around, compiled_tasks, invoke, load, seeded
from tests.support.layers import FLOAT, HYBRID, HYBRID_INT4, INT8, choice
from tests.support.oracle import assert_same

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


def dots_of(tasks):
    return {task.kind.dot for task in tasks if isinstance(task.kind, MatMul)}


@pytest.mark.parametrize("run", [8, 16, 32])
def test_bytes_around_whole_runs_and_bands(cases, target, run):
    cases.avoids_lowest_weight = True
    for depth, rows in zip((run - 1, run, run + 1), cases.rng.permutation([1, 4, 5]).tolist(), strict=True):
        cases.dense(INT8[1], cases.input((rows, depth), "int8"), around(cases.rng, 16))
    with compiled_tasks() as tasks:
        cases.check(target)
    assert (target.best_byte_dot or target.word_dot) in dots_of(tasks)


def test_floats_around_whole_runs(cases, target):
    for depth in 3, 4, 5, 7, 8, 9:
        cases.dense(FLOAT, cases.input((choice(cases.rng, 4, 5, 6), depth)), around(cases.rng, target.lanes))
    cases.check(target)


def test_small_weights_around_whole_bands(cases, target):
    for rows in 1, 2, 3, 4, 5:
        cases.dense(HYBRID_INT4[1], cases.input((rows, choice(cases.rng, 32, 96))), around(cases.rng, 2 * target.lanes))
    cases.check(target)


@pytest.mark.parametrize("lowest_weights", [1, 2, 9], ids="{} of -128".format)
@pytest.mark.parametrize("layer", ["CONV_2D", "DEPTHWISE_CONV_2D", "hybrid"])
def test_no_two_products_overflow_16_bits(cases, target, layer, lowest_weights):
    """Each channel has its weights of −128 at another distance from each other, so some would share a lane."""
    channels = 8
    taps = np.full((channels, 9), -127, np.int8)
    for channel in range(channels):
        places = [0, channel + 1] if lowest_weights == 2 else range(lowest_weights)
        taps[channel, places] = -128
    coding = {"scale": 1, "zero_point": 0}
    if layer == "hybrid":
        x = cases.given(np.full((3, 9), -1, np.float32))
        cases.op("FULLY_CONNECTED", [x, cases.constant(taps, coding)], asymmetric_quantize_inputs=True)
    else:
        is_depthwise = layer == "DEPTHWISE_CONV_2D"
        x = cases.given(np.full((1, 3, 5, channels if is_depthwise else 9), -128, np.int8), coding)
        weights = taps.T.reshape(1, 3, 3, channels) if is_depthwise else taps.reshape(channels, 1, 1, 9)
        out = {"scale": 2048, "zero_point": 0}
        cases.op(layer, [x, cases.constant(weights, coding)], coding=out, padding="VALID", **UNIT_STRIDES)
    with compiled_tasks() as tasks:
        cases.check(target)
    if target.paired_dot and not target.byte_dot:
        [product] = [task for task in tasks if isinstance(task.kind, MatMul | Reduce) and len(task.operands) == 3]
        assert (product.operands[0].view.dtype == np.int8) == (lowest_weights == 1)


@pytest.fixture(params=emulated.RUNNABLE_IN_BFLOAT16, ids=lambda target: target.name)
def bfloat16_target(request):
    return request.param


class RoundedCases(Cases):
    """Cases whose float inputs and weights are first rounded to bfloat16, by a library of its own."""

    def given(self, value, coding=None):
        return super().given(rounded(value), coding)

    def constant(self, value, coding=None, **details):
        is_bias = np.ndim(value) == 1
        return super().constant(value if is_bias else rounded(value), coding, **details)


def rounded(value):
    return np.asarray(value).astype(ml_dtypes.bfloat16).astype(np.float32)


def add_float_layers(cases, lanes):
    rng = cases.rng
    for depth, rows in (6, 1), (8, 5), (10, 13):
        cases.dense(FLOAT, cases.input((rows, depth)), lanes + choice(rng, -1, 0, 1))
    image = cases.input((2, 5, 7, 12))
    cases.convolution(FLOAT, image, 2 * lanes + 1, (3, 2), strides=(2, 1), activation="RELU")
    cases.convolution(FLOAT, image, 2 * lanes, (2, 2), groups=2)
    cases.transposed(FLOAT, image, (10, 14), lanes, (3, 3), strides=(2, 2))


@pytest.mark.slow
def test_bfloat16_rounds_both_operands_to_nearest_and_sums_in_float32(bfloat16_target):
    cases, oracle = Cases(seeded("bfloat16")), RoundedCases(seeded("bfloat16"))
    for each in cases, oracle:
        add_float_layers(each, bfloat16_target.lanes)
    with compiled_tasks() as tasks:
        got = invoke(load(cases.build(), bfloat16_target), cases.values)
    assert_same(got, invoke(load(oracle.build(), None), oracle.values), 2e-5)
    assert dots_of(tasks) == {bfloat16_target.float_dot}


@pytest.mark.slow
def test_bfloat16_neither_loses_nor_spreads_a_nan_or_an_infinity(bfloat16_target):
    cases = RoundedCases(seeded("outliers"))
    for depth in 3, 4:
        image = np.ones((1, 6, 40, depth), np.float32)
        image[0, 1, 3, 0], image[0, 4, 20, -1] = np.nan, np.inf
        for channels, kernel in (1, (3, 3)), (bfloat16_target.lanes, (1, 1)), (bfloat16_target.lanes, (1, 3)):
            cases.convolution(FLOAT, cases.given(image), channels, kernel)
    cases.check(bfloat16_target)


@pytest.mark.slow
def test_bfloat16_changes_no_integer_or_hybrid_layer(cases, bfloat16_target):
    for format in INT8[1], HYBRID[1]:
        cases.convolution(format, cases.input((1, 4, 5, 8), format.x), 2 * bfloat16_target.lanes, (3, 3))
    with compiled_tasks() as tasks:
        cases.check(bfloat16_target)
    assert dots_of(tasks) == {bfloat16_target.best_byte_dot}
