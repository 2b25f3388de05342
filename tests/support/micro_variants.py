"""For each op and type in which TFLite Micro's integers are not LiteRT's, cases that show it."""

import numpy as np
from compiled import ints
from micro import MAKERS, coding

EVERY_BYTE = np.arange(-128, 128, dtype=np.int8)


def drawn(cases, name, dtype):
    for _ in range(8 if name.endswith(("CONNECTED", "LSTM")) else 3):
        MAKERS[name, dtype](cases, name, dtype, 2048)


def powers_of_two(cases, name, dtype):
    a, b = (cases.input([256], dtype, {"scale": scale}) for scale in (2**-12, 2**-14))
    cases.op(name, [a, b], pot_scale_int16=True)


def sigmoid(cases, name, dtype):
    """Small powers of two give near ties, and from 8 on no code counts as inside."""
    out = {"scale": 2**-7} if name == "TANH" else {"scale": 2**-8, "zero_point": -128}
    for scale in 2**-8, 0.03, 2, 8, 100:
        cases.op(name, [cases.given(EVERY_BYTE, {"scale": scale, "zero_point": 3})], coding=out)


def near_zero(cases, name, dtype):
    """Here exp(x) − 1 loses bits."""
    for scale in 3e-6, 7.2e-5, 0.03:
        cases.op(name, [cases.given(EVERY_BYTE, {"scale": scale})])


def several_terms(cases, name, dtype):
    shared = coding(cases, dtype) | {"zero_point": -20}
    cases.op(name, [cases.input([99], dtype, shared) for _ in range(3)], coding=coding(cases, dtype, 30))


def running(cases, name, dtype):
    x = cases.input([9, 5], dtype, {"scale": 0.03, "zero_point": -20})
    for axis, is_odd in enumerate((False, True)):
        cases.op(name, [x, np.int32(axis)], coding=coding(cases, dtype, 30), exclusive=is_odd, reverse=is_odd)


def padded_blocks(cases, name, dtype):
    x = cases.input([1, 4, 4, 3], dtype, {"scale": 0.03, "zero_point": -20})
    for margins in [[1, 1], [2, 0]], [[0, 0], [0, 0]]:
        cases.op(name, [x, ints(2, 2), np.int32(margins)])


VARIANTS = {
    ("FULLY_CONNECTED", "int8"): drawn,
    ("FULLY_CONNECTED", "int16"): drawn,
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8"): drawn,
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "int16"): drawn,
    ("ADD", "int16"): powers_of_two,
    ("SUB", "int16"): powers_of_two,
    ("ADD_N", "int8"): several_terms,
    ("CUMSUM", "int8"): running,
    ("SQUARED_DIFFERENCE", "int16"): drawn,
    ("RELU6", "int8"): drawn,
    ("RELU6", "int16"): drawn,
    ("RSQRT", "int16"): drawn,
    ("ELU", "int8"): near_zero,
    ("LOGISTIC", "int8"): sigmoid,
    ("TANH", "int8"): sigmoid,
    ("SOFTMAX", "int16"): drawn,
    ("SPACE_TO_BATCH_ND", "int8"): padded_blocks,
}
