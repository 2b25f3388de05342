"""For each op and type in which TFLite Micro's integers are not LiteRT's, cases that show it."""

import numpy as np

from tests.support.compiled import ints
from tests.support.layers import INT8, INT16, INT16_NARROW, choice
from tests.support.micro import MAKERS, coding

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


def with_zero_points(cases):
    """From now on, int16 activations and int8 weights get zero points too, some at the ends of their range."""
    usual_coding, usual_constant = cases.coding, cases.constant

    def coding(dtype, span=4):
        found = usual_coding(dtype, span)
        anywhere = int(cases.rng.integers(-(2**15), 2**15))
        return (
            found | {"zero_point": choice(cases.rng, anywhere, anywhere, -(2**15), 900)} if dtype == "int16" else found
        )

    def constant(value, coding=None, **details):
        is_weights = value.dtype == np.int8 and value.ndim == 4
        return usual_constant(value, coding | {"zero_point": 5} if is_weights else coding, **details)

    cases.coding, cases.constant = coding, constant


def drawn_with_zero_points(cases, name, dtype):
    drawn(cases, name, dtype)
    with_zero_points(cases)
    drawn(cases, name, dtype)


def sums(cases, name, dtype):
    powers_of_two(cases, name, dtype)
    with_zero_points(cases)
    for _ in range(3):
        drawn(cases, name, dtype)


def convolutions(cases, name, dtype):
    with_zero_points(cases)
    formats = INT8 if dtype == "int8" else INT16 + INT16_NARROW if name == "CONV_2D" else INT16
    for format, activation in zip(formats, ["RELU", "NONE"] * 2, strict=False):
        x = cases.input((1, 4, 5, 3), dtype)
        if name == "CONV_2D":
            cases.convolution(format, x, 5, (3, 3), activation=activation)
        elif name == "DEPTHWISE_CONV_2D":
            cases.depthwise(format, x, activation=activation)
        else:
            cases.transposed(format, x, (4, 5), 2, (3, 3))


def totals(cases, name, dtype):
    with_zero_points(cases)
    for axes in ints(1, 2), ints(3), ints(1):
        x = cases.input((2, 3, 5, 7), dtype)
        cases.op(name, [x, axes], coding=cases.coding(dtype, 16), keep_dims=True)


def padded(cases, name, dtype):
    cases.pad(cases.input((2, 3), dtype, {"scale": 0.001, "zero_point": 700}), [[1, 0], [2, 1]])


def remembering(cases, name, dtype):
    """The 8-bit state saturates, and the output has codes for negative values."""
    rng, filters, memory = cases.rng, 8, 3
    for held_as, state_coding in (np.int16, {"scale": 2e-4}), (np.int8, {"scale": 0.01, "zero_point": 40}):
        x = cases.input((2, 9), dtype, {"scale": 0.02, "zero_point": 3})
        features = cases.builder.constant(rng.integers(-127, 128, (filters, 9), np.int8), scale=0.004)
        most = np.iinfo(held_as).max
        ages = cases.builder.constant(rng.integers(-most, most, (filters, memory), held_as), scale=0.5 / most)
        bias = cases.builder.constant(np.arange(4, dtype=np.int32), scale=state_coding["scale"] * 0.5 / most)
        state = cases.builder.variable((2, filters * memory), held_as, **state_coding)
        out = {"scale": 0.02, "zero_point": -4}
        cases.op(name, [x, features, ages, bias, state], coding=out, rank=2, fused_activation_function="RELU")


VARIANTS = {
    **{
        (name, dtype): convolutions
        for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
        for dtype in ("int8", "int16")
    },
    ("MEAN", "int16"): totals,
    ("SUM", "int16"): totals,
    ("PAD", "int16"): padded,
    ("SVDF", "int8"): remembering,
    ("FULLY_CONNECTED", "int8"): drawn,
    ("FULLY_CONNECTED", "int16"): drawn_with_zero_points,
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8"): drawn,
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "int16"): drawn,
    ("ADD", "int16"): sums,
    ("SUB", "int16"): sums,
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
