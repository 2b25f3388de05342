"""Products of one row, which read large weights as several streams."""

from unittest import mock

import pytest

from flatlite.compiler.schedule import specialise
from flatlite.compiler.tuning import TYPICAL_EXTENT, best_tile, tuning_for
from flatlite.jit.targets import FLOAT_DOT
from tests.support.compiled import low_thresholds
from tests.support.layers import FLOAT, HYBRID, INT8, INT16, UINT8


def streams_used(cases, *arguments, **tuning):
    """Check the cases, and give the number of streams of each matrix product's kernel."""
    with low_thresholds(**tuning), mock.patch.object(specialise, "bind", wraps=specialise.bind) as bind:
        cases.check(*arguments)
    return [call.kwargs["streams"] for call in bind.call_args_list if "streams" in call.kwargs]


@pytest.mark.parametrize("format", [FLOAT, HYBRID[1], INT8[1], UINT8, INT16[1]], ids=range(5))
def test_channels_around_the_streams(cases, target, format):
    panel = best_tile(tuning_for(target), FLOAT_DOT, TYPICAL_EXTENT, 64 * target.lanes).vectors * target.lanes
    for channels in 3 * panel - 1, 3 * panel, 3 * panel + 1, 8 * panel + 3:
        cases.dense(format, cases.input((1, 181), format.x), channels)
    assert max(streams_used(cases, target, weight_streams=3)) == 3


def test_streams_with_taps_and_on_two_threads(cases, target):
    channels = 41 * target.lanes + 1
    for format in FLOAT, INT8[1]:
        cases.convolution(format, cases.input((1, 2, 2, 19), format.x), channels, (2, 2), padding="VALID")
    out = cases.dense(HYBRID[1], cases.input((1, 72)), channels)
    cases.op("MUL", [out, cases.input(out.shape)])
    assert max(streams_used(cases, target, 2)) > 1


def test_one_row_streams_the_weights_that_many_rows_packed(cases, target):
    weights, bias, _ = cases.weights(FLOAT, None, (20 * target.lanes + 1, 96))
    for rows in 9, 1, 2:
        cases.op("FULLY_CONNECTED", [cases.input((rows, 96)), weights, bias])
    assert max(streams_used(cases, target)) > 1


def test_weights_that_stay_in_cache_are_one_stream(cases):
    cases.dense(FLOAT, cases.input((1, 128)), 640)
    with mock.patch.object(specialise, "bind", wraps=specialise.bind) as bind:
        cases.check()
    assert {call.kwargs.get("streams", 1) for call in bind.call_args_list} == {1}
