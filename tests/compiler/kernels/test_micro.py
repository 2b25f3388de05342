"""The layers that round as TFLite Micro does."""

from compiled import around
from layers import choice
from micro import dense, lstm


def test_lstm(cases, target):
    lstm(cases, "UNIDIRECTIONAL_SEQUENCE_LSTM", choice(cases.rng, "int8", "int16"), around(cases.rng, target.lanes))
    cases.check(target, runs=3, numerics="micro")


def test_dense(cases, target):
    for dtype in "int8", "int16":
        dense(cases, "FULLY_CONNECTED", dtype, choice(cases.rng, 1, 16) * around(cases.rng, 4))
    cases.check(target, numerics="micro")
