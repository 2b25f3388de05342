"""The layers that round as TFLite Micro does."""

import numpy as np
import pytest

from tests.support.compiled import around
from tests.support.layers import choice
from tests.support.micro import binary, dense, lstm
from tests.support.micro_variants import remembering, totals


def test_lstm(cases, target):
    lstm(cases, "UNIDIRECTIONAL_SEQUENCE_LSTM", choice(cases.rng, "int8", "int16"), around(cases.rng, target.lanes))
    cases.check(target, runs=3, numerics="micro")


def test_dense(cases, target):
    for dtype in "int8", "int16":
        dense(cases, "FULLY_CONNECTED", dtype, choice(cases.rng, 1, 16) * around(cases.rng, 4))
    cases.check(target, numerics="micro")


def test_int16_zero_points(cases, target):
    totals(cases, choice(cases.rng, "MEAN", "SUM"), "int16")  # which also gives the later tensors zero points
    for size in target.lanes - 1, target.lanes, target.lanes + 1:
        dense(cases, "FULLY_CONNECTED", "int16", 16 * size)
        binary(cases, choice(cases.rng, "ADD", "SUB"), "int16", 4 * size)
    cases.check(target, numerics="micro")


def test_sums_of_int16_codes_at_the_far_end_from_their_zero_points(cases, target):
    highest = np.full(target.lanes + 1, 2**15 - 1, np.int16)
    for scale in 1e-4, 0.99e-4, 0.4e-4:
        a, b = (cases.given(highest, {"scale": its, "zero_point": -(2**15)}) for its in (1e-4, scale))
        cases.op("ADD", [a, b], coding={"scale": 3e-4, "zero_point": -(2**15)})
    cases.check(target, numerics="micro")


@pytest.mark.parametrize("numerics", ["litert", "micro"])
def test_svdf_whose_state_and_output_saturate(cases, target, numerics):
    remembering(cases, "SVDF", "int8")
    cases.check(target, runs=3, numerics=numerics)
