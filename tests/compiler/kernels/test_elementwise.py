"""Formulas on floats, integers and codes."""

import math

import numpy as np
import pytest

from flatlite import OpError
from tests.support.compiled import around, assert_native, invoke, load
from tests.support.layers import ACTIVATIONS, choice
from tests.support.oracle import random_array

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, 0.5, -0.5, 1.5, 2.5, -1, 6])
CODES = "int8", "uint8", "int16"
COMPARISONS = "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"


def some(rng, count, items):
    return [items[i] for i in rng.permutation(len(items))[:count]]


def limits(dtype):
    info = np.iinfo(dtype)
    return np.array([info.min, info.min + 1, 0, 1, info.max // 2 + 1, info.max - 1, info.max], dtype)


def with_noise(cases, target, values):
    """The values, among enough others to fill some vectors and a tail."""
    return np.concatenate([values, random_array(cases.rng, around(cases.rng, 2 * target.lanes), values.dtype)])


def pairs(cases, target, values, coding=None):
    """Two inputs in which each of the values meets each."""
    first = with_noise(cases, target, values.repeat(len(values)))
    second = cases.rng.permutation(first)
    second[: len(values) ** 2] = np.tile(values, len(values))
    return [cases.given(first, coding), cases.given(second, coding)]


def test_floats_of_one_input(cases, target):
    names = """NEG ABS SQUARE SQRT RSQRT FLOOR CEIL ROUND EXP LOG SIN COS LOGISTIC TANH ELU HARD_SWISH GELU RELU RELU6
        RELU_0_TO_1 RELU_N1_TO_1 SIGN"""
    x = cases.given(with_noise(cases, target, SPECIAL[np.abs(SPECIAL) != np.float32(1e-40)]))
    for name in names.split():
        cases.op(name, [x])
    cases.op("GELU", [x], approximate=True)
    cases.op("LEAKY_RELU", [x], alpha=0.3)
    cases.op("POW", [x, np.float32(choice(cases.rng, 1, 2, 3, 4))])
    cases.op("FLOOR_DIV", [x, np.float32(0.3)])
    cases.op("DECAY_L1", [x], custom=True, **{"lambda": choice(cases.rng, 0.5, -0.5)})
    cases.check(target, tolerance=1e-6)


def test_floats_of_two_inputs(cases, target):
    operands = pairs(cases, target, SPECIAL)
    for name in "ADD", "SUB", "MUL", "DIV":
        cases.op(name, operands, fused_activation_function=choice(cases.rng, *ACTIVATIONS))
    for name in "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU":
        cases.op(name, operands)
    for name in COMPARISONS:
        cases.op(name, operands, dtype="bool")
    cases.op("DECAY_L1", operands, custom=True, **{"lambda": 0.23})
    cases.check(target, tolerance=0)


def test_add_n_keeps_its_order(cases, target):
    shape = (around(cases.rng, target.lanes),)
    cases.op("ADD_N", [cases.input(shape) for _ in range(choice(cases.rng, 2, 9, 150))])
    cases.check(target, tolerance=0)


@pytest.mark.parametrize("name", ["MAXIMUM", "MINIMUM"])
def test_padding_that_is_nan_stays_nan(cases, name):
    padded = cases.pad(cases.input((3,)), [(2, 2)], "PADV2", [np.float32([np.nan])])
    cases.op(name, [padded, cases.input((7,))])
    cases.check()


def test_plain_integers_and_booleans(cases, target):
    rng = cases.rng
    for dtype in "int32", "int64":
        operands = pairs(cases, target, limits(dtype))
        for name in some(rng, 3, ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"]):
            cases.op(name, operands)
        cases.op("NEG", operands[:1])
        cases.op(choice(rng, *COMPARISONS), operands, dtype="bool")
    x = cases.given(with_noise(cases, target, limits("int32")))
    cases.op("FLOOR_DIV", [x, np.int32(choice(rng, 1, 7, -3, 2**31 - 1))])
    cases.op("ABS", [x])
    cases.op("BITWISE_XOR", pairs(cases, target, limits(choice(rng, "int8", "uint8", "uint16", "uint32")), {}))
    truths = pairs(cases, target, np.array([False, True]))
    either = cases.op("LOGICAL_OR", [cases.op("LOGICAL_AND", truths), cases.op("LOGICAL_NOT", truths[:1])])
    dtype = choice(rng, "float32", "int8", "int16", "int64")
    branches = [cases.input(shape, dtype, {}) for shape in (either.shape, choice(rng, (), either.shape))]
    cases.op("SELECT_V2", [either, *branches], dtype=dtype, coding={})
    cases.check(target)


def test_casts(cases, target):
    types = ["float32", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool"]
    floats = np.concatenate([SPECIAL, np.float32([127.9, 128, -129, 255.5, 256, 2**31, -(2**31), 2**32, 2**63, -1e30])])
    for source in "float32", *some(cases.rng, 2, types[1:]):
        values = floats if source == "float32" else np.ones(1, bool) if source == "bool" else limits(source)
        x = cases.given(with_noise(cases, target, values), {})
        for dtype in types:
            cases.op("CAST", [x], dtype=dtype, coding={})
    cases.check(target, tolerance=0)


def test_complex_parts(cases, target):
    x = cases.given(with_noise(cases, target, np.complex64([0, 3 + 4j])))
    for name in "REAL", "IMAG", "COMPLEX_ABS":
        cases.op(name, [x], dtype="float32")
    cases.op("COMPLEX_ABS", [cases.given(np.complex64([3e30 + 4e30j]))], dtype="float32")
    cases.check(target, tolerance=1e-6)


def test_broadcasting(cases, target):
    rng = cases.rng
    for dtype in "float32", "int8", "int16", "int32":
        shape = (2, choice(rng, 1, 3), 2, choice(rng, 1, 3, around(rng, target.lanes)))
        shapes = [[choice(rng, n, n, 1) for n in shape][choice(rng, 0, 0, 2, 4) :] for _ in "ab"]
        name = choice(rng, "SUB", "MUL", "MAXIMUM")
        shared = cases.coding(dtype) if name == "MAXIMUM" else None  # with two codings, it runs on real values
        cases.op(name, [cases.input(shape, dtype, shared) for shape in shapes])
    cases.check(target)


@pytest.mark.parametrize("spread", [1, 9], ids=["usual", "extreme"])
def test_arithmetic_on_codes(cases, target, spread):
    rng = cases.rng

    def coding(dtype):
        return cases.coding(dtype, 4 * 2.0 ** rng.integers(-spread, spread + 1))

    for name, dtype in some(rng, 7, [(n, d) for n in ("ADD", "SUB", "MUL", "PRELU") for d in CODES]):
        other = "int8" if (name, dtype) == ("PRELU", "int16") else dtype
        first = np.tile(with_noise(cases, target, limits(dtype)), (40, 1))
        second = np.concatenate([limits(other), random_array(rng, len(first) - len(limits(other)), other)])
        operands = [cases.given(first, coding(dtype)), cases.given(second[:, None], coding(other))]
        options = {} if name == "PRELU" else {"fused_activation_function": choice(rng, *ACTIVATIONS)}
        spans = [x.coding["scale"] * 2 ** np.iinfo(x.dtype).bits for x in operands]
        widest = spans[0] * spans[1] / 4 if name == "MUL" else max(spans)
        out = cases.coding(dtype, widest * 2.0 ** rng.integers(-spread, spread + 1))
        cases.op(name, operands, coding=out, **options, **{"pot_scale_int16": False} if name in ("ADD", "SUB") else {})
    cases.op("SQUARED_DIFFERENCE", pairs(cases, target, limits("int8")), coding=coding("int8"))
    cases.check(target)


def test_conversions(cases, target):
    rng = cases.rng
    for dtype in CODES:
        coding = cases.coding(dtype)
        ties = (np.arange(-9, 9, dtype=np.float32) + 0.5) * np.float32(coding["scale"])
        values = np.concatenate([SPECIAL, ties, np.nextafter(ties, 0), np.float32([1e30, -1e30])])
        cases.op("QUANTIZE", [cases.given(with_noise(cases, target, values))], dtype=dtype, coding=coding)
        x = cases.given(with_noise(cases, target, limits(dtype)))
        cases.op("DEQUANTIZE", [x], dtype="float32")
        for exponent in rng.integers(-3, 3), rng.integers(-18, 36):
            other = choice(rng, "int8", "int16" if dtype == "int16" else "uint8")
            cases.op("QUANTIZE", [x], dtype=other, coding=cases.coding(other, 4 * 2.0**exponent))
    channels = {"scale": rng.uniform(0.01, 0.1, 5), "zero_point": rng.integers(-9, 9, 5), "axis": choice(rng, 0, 1)}
    cases.op(
        "DEQUANTIZE", [cases.op("QUANTIZE", [cases.input((5, 5))], dtype="int8", coding=channels)], dtype="float32"
    )
    cases.check(target, tolerance=0)


def test_tables(cases, target):
    for dtype, names in ("int8", "TANH ELU HARD_SWISH ABS"), ("uint8", "GELU RELU6 LEAKY_RELU"), ("int16", "EXP RELU"):
        info = np.iinfo(dtype)
        x = cases.given(with_noise(cases, target, np.arange(info.min, info.max + 1).astype(dtype)))
        for name in some(cases.rng, 2, names.split()):
            coding = {"scale": 1 / 128, "zero_point": 0} if name == "TANH" else cases.coding(dtype)
            cases.op(name, [x], coding=coding, **{"alpha": 0.2} if name == "LEAKY_RELU" else {})
    cases.check(target)


def test_comparisons_of_codes(cases, target):
    for dtype in "int8", "uint8":
        operands = [cases.input((200, 1), dtype), cases.input((around(cases.rng, target.lanes),), dtype)]
        cases.op(choice(cases.rng, *COMPARISONS), operands, dtype="bool")
    cases.check(target)


@pytest.mark.parametrize("name", ["SQRT", "RSQRT"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_roots_of_codes_refuse_a_negative_number(cases, name, dtype):
    zero_point = 5 * (dtype == "int8")  # then a tail's spare lanes look negative
    cases.op(name, [cases.given(np.arange(zero_point, 124).astype(dtype), {"scale": 0.1, "zero_point": zero_point})])
    interpreter = cases.check()
    cases.values[0][-1] = zero_point - 1
    with pytest.raises(OpError, match=name):
        invoke(interpreter, cases.values)


def both_signs(low, high):
    magnitudes = np.geomspace(low, high, 4000)
    return np.concatenate([-magnitudes, magnitudes, np.linspace(-1, 1, 4000) * min(high, 20)])


# Each function in float64, its arguments, and the largest error: in units of the last place, and besides that.
FUNCTIONS = {
    "EXP": (np.exp, np.linspace(-103, 88.7, 12000), 3, 2e-38),
    "LOG": (np.log, np.concatenate([np.geomspace(1e-45, 3e38, 8000), np.linspace(0.5, 2, 4000)]), 4, 0),
    "TANH": (np.tanh, both_signs(1e-30, 1e30), 4, 0),
    "LOGISTIC": (lambda x: np.exp(-np.logaddexp(0, -x)), both_signs(1e-30, 1e30), 4, 2e-38),
    "ELU": (lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x), both_signs(1e-30, 1e30), 3, 0),
    "SIN": (np.sin, both_signs(1e-30, 3e38), 4, 3e-8),
    "COS": (np.cos, both_signs(1e-30, 3e38), 4, 3e-8),
    "GELU": (lambda x: x / 2 * np.vectorize(math.erfc)(-x / 2**0.5), both_signs(1e-30, 1e30), 16, 2e-7),
}


def test_polynomials_are_accurate(cases, target):
    for name, (_, arguments, _, _) in FUNCTIONS.items():
        cases.op(name, [cases.given(arguments.astype(np.float32))])
    assert_native(interpreter := load(cases.build(), target))
    results = invoke(interpreter, cases.values)
    for (name, (function, _, units, floor)), x, got in zip(FUNCTIONS.items(), cases.values, results, strict=True):
        want = function(x.astype(np.float64))
        errors = (np.abs(got - want) - floor) / np.spacing(np.abs(want).astype(np.float32)).astype(np.float64)
        assert errors.max() <= units, f"{name}({x[errors.argmax()]})"
