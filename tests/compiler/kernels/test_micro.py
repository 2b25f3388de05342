"""The layers that round as TFLite Micro does."""

from compiled import around
from layers import choice
from micro import dense, lstm


def test_lstm(cases, target):
    types = ("int8", "int16", "int8") if cases.rng.random() < 0.5 else ("int16", "int8", "int16")
    for dtype, units in zip(types, (target.lanes - 1, target.lanes, target.lanes + 1), strict=True):
        lstm(cases, "UNIDIRECTIONAL_SEQUENCE_LSTM", dtype, units)
    cases.check(target, runs=3, numerics="micro")


def test_dense(cases, target):
    for dtype in "int8", "int16":
        dense(cases, "FULLY_CONNECTED", dtype, choice(cases.rng, 1, 16) * around(cases.rng, 4))
    cases.check(target, numerics="micro")
