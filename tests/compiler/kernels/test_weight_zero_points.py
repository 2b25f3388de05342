"""Layers whose signed weights have a zero point."""

import numpy as np
import pytest

from tests.support.compiled import around
from tests.support.layers import INT4, INT8, INT16, choice


@pytest.mark.parametrize("format", [*INT8, INT4[0], INT16[1]], ids=str)
def test_layers(cases, target, format):
    rng = cases.rng
    cases.weight_zero_point = choice(rng, -8, 5) if format.weights == "INT4" else choice(rng, -128, -9, 40, 127)
    x = cases.input((1, 5, 6, around(rng, 8)), format.x)
    cases.convolution(format, x, around(rng, target.lanes), choice(rng, (1, 1), (3, 3)))
    cases.depthwise(format, x)
    cases.transposed(format, x, (10, 12), around(rng, 4), (3, 3), strides=(2, 2))
    cases.dense(format, x, around(rng, target.lanes))
    cases.check(target)


def test_a_convolution_large_enough_for_winograd(cases, target):
    cases.weight_zero_point = choice(cases.rng, -128, 127)
    cases.convolution(INT8[0], cases.input((1, 12, 12, 64), "int8"), 64, (3, 3))
    cases.check(target)


def test_batch_matmul_to_int32(cases, target):
    for columns in target.lanes - 1, target.lanes, target.lanes + 1:
        x, y = cases.input((3, 9), "int8"), cases.input((9, columns), "int8")
        constant = cases.constant(np.flip(cases.values[-1]), y.coding)
        for weights in y, constant:
            cases.op("BATCH_MATMUL", [x, weights], dtype="int32")
    cases.check(target)
