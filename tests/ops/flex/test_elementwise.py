import math

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder
from tests.support.flex_layers import add_flex, run_flex
from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise, strings

EDGES = np.float32([-np.inf, -80, -2.5, -1, -0.5, -1e-3, 0, 1e-3, 0.3, 0.5, 1, 1.5, 3, 80, np.inf, np.nan])
SOME = np.float32([-7.5, -2, 0, 0.25, 3, np.inf, np.nan])

NATIVE_UNARY = [
    "Abs", "Acos", "Asin", "Atan", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Log1p", "Neg", "Reciprocal", "Round",
    "Rsqrt", "Sigmoid", "Sign", "Sin", "Sqrt", "Square", "Tan", "Tanh",
]  # fmt: skip
NATIVE_BINARY = [
    "AddV2", "Atan2", "DivNoNan", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Mul", "MulNoNan", "Pow", "RealDiv",
    "SquaredDifference", "Sub",
]  # fmt: skip
UNARY = "Acosh Asinh Atanh Cosh Digamma Erfc Erfinv Expm1 Inv Lgamma Ndtri Rint Sinh"
BINARY = "Add Div Mod NextAfter TruncateDiv TruncateMod Xdivy Xlog1py Xlogy"
KINDS = ["IsFinite", "IsInf", "IsNan"]
COMPARISONS = ["Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"]
COMPOSED = "Acos", "Erf", "Log1p", "IsFinite", "DivNoNan"  # their native code must keep NaN and infinities
BITWISE = ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]


@pytest.mark.parametrize("name", NATIVE_UNARY + KINDS + UNARY.split())
def test_unary(name):
    assert_matches_tensorflow(name, EDGES, compiles=name in COMPOSED)
    assert_matches_tensorflow(name, np.float64(EDGES), tolerance=1e-12)


@pytest.mark.parametrize("name", NATIVE_BINARY + COMPARISONS + BINARY.split())
def test_binary(name):
    assert_matches_tensorflow(name, SOME[:, None], SOME, compiles=name in COMPOSED)
    assert_matches_tensorflow(name, np.float64(SOME[:, None]), np.float64(SOME), tolerance=1e-12)


def test_the_common_ones_are_native():
    builder, arities = (
        ModelBuilder(),
        dict.fromkeys(NATIVE_UNARY + KINDS, 1) | dict.fromkeys(NATIVE_BINARY + COMPARISONS, 2),
    )
    x = builder.input("x", [8])
    for name, count in arities.items():  # nothing reads them, so there is little to compile
        add_flex(builder, name, [x] * count, [builder.tensor((), bool if name in KINDS + COMPARISONS else np.float32)])
    builder.output(x)
    assert Interpreter(model_content=builder.build()).backends() == ["native"] * len(arities)


@pytest.mark.parametrize(("name", "exact"), [("Erf", math.erf), ("Log1p", math.log1p), ("Asin", math.asin)])
def test_small_results_keep_their_digits(name, exact):
    x = np.geomspace(1e-30, 0.99, 400, dtype=np.float32)
    np.testing.assert_allclose(run_flex(name, x), list(map(exact, x)), rtol=2e-6)


@pytest.mark.parametrize(
    "name", ["AddV2", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "TruncateDiv", "Maximum", "Less", *BITWISE]
)
@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_integers_wrap(name, dtype):
    a, b = np.array([[-128], [-7], [0], [100]]).astype(dtype), np.array([-3, 1, 2, 100]).astype(dtype)
    assert_matches_tensorflow(name, a, b)


@pytest.mark.parametrize("name", ["Div", "FloorDiv", "FloorMod", "TruncateMod", "RightShift"])
def test_signs_of_wide_integers(name):
    assert_matches_tensorflow(name, np.int64([[-(2**62) - 1], [-7], [7]]), np.int64([-3, 2, 64]), compiles=False)


@pytest.mark.parametrize("name", ["Abs", "Neg", "Sign", "Square", "Invert", "PopulationCount"])
def test_unary_of_integers(name):
    assert_matches_tensorflow(name, np.int16([-32768, -3, 0, 300]))


@pytest.mark.parametrize("name", ["Conj", "Real", "Imag", "ComplexAbs", "Angle", "Sign", "Exp", "Sqrt", "Sigmoid"])
def test_complex(name):
    x = np.complex64([0, -1, 2j, 0.5 - 1.5j])
    assert_matches_tensorflow(name, x, compiles=name == "Conj")
    assert_matches_tensorflow(name, np.complex128(x), **{"Tout": np.float64} if name[:3] in "Rea Ima Com Ang" else {})


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.float64([-2.7, 0, 0.9, 100.5]), np.int8),
        (np.float64([0, -0.1, np.nan]), bool),
        (np.int64([-1, 2**40 + 5]), np.uint16),
        (np.uint64([2**63, 1]), np.float64),
        (np.complex128([1 + 2j]), np.float32),
        (np.array([True, False]), np.complex128),
        (np.float64([1e9, 1 / 3]), np.float16),
    ],
)
def test_cast(x, dtype):
    assert_matches_tensorflow("Cast", x, DstT=dtype, tolerance=0)


FLAGS = np.array([True, False])


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Cast", [np.float32([1.9999, -1.0009, np.nan])], {"DstT": np.float16, "Truncate": True, "tolerance": 0}),
        ("Mul", [noise(2, 1, 2, 1, 2, 1, dtype=np.float16), noise(3, dtype=np.float16)], {"tolerance": 0}),
        ("Add", [strings("a", ""), strings("b")], {}),
        ("Equal", [strings("a", "b"), strings("b")], {}),
        ("Equal", [noise(2), noise(3)], {"incompatible_shape_error": False}),
        ("NotEqual", [noise(2), noise(3)], {"incompatible_shape_error": False}),
        ("ApproximateEqual", [np.float32([1, 1]), np.float32([1.000001, 1.0001])], {}),
        ("Complex", [noise(2, 1), noise(3)], {}),
        ("Complex", [np.float64([1, np.inf]), np.float64([np.inf, 2])], {"Tout": np.complex128}),
        ("SquaredDifference", [noise(3, dtype=np.complex64), noise(1, dtype=np.complex64)], {}),
        ("Pow", [np.int64([-3, 0, 7]), np.int64([3, 0, 22])], {}),
        ("LogicalAnd", [FLAGS, FLAGS[:, None]], {}),
        ("LogicalOr", [FLAGS, FLAGS[:, None]], {}),
        ("LogicalNot", [FLAGS], {}),
        ("AddN", [[noise(2, dtype=np.float64, seed=n) for n in range(3)]], {}),
        ("AddN", [[noise(2, dtype=np.int16)]], {}),
        ("Select", [FLAGS, noise(2, 3), noise(2, 3, seed=1)], {}),
        ("Select", [np.array(False), strings("a"), strings("b")], {}),
        ("SelectV2", [FLAGS, noise(3, 1, dtype=np.float64), np.float64(0)], {}),
        ("SelectV2", [FLAGS[:1], noise(1, 1, dtype=np.float64), np.float64(0)], {}),
        ("ClipByValue", [EDGES, np.float32(-1), np.float32(2)], {}),
        ("ClipByValue", [np.uint8([1, 5, 9]), np.uint8([2, 2, 2]), np.uint8(6)], {}),
        ("Sub", [noise(0, 1), noise(3)], {}),
        ("Erf", [np.float64(0.5)], {}),
    ],
)
def test_other_forms(name, inputs, attributes):
    assert_matches_tensorflow(name, *inputs, compiles=False, **attributes)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        *((name, [np.int32([1, 2]), np.int32([1, 0])]) for name in ("Div", "FloorDiv", "FloorMod", "Mod")),
        ("FloorDiv", [np.int8([1]), np.int8([0])]),
        ("Pow", [np.int64([2]), np.int64([-1])]),
        ("AddV2", [noise(2, dtype=np.float64), noise(3, dtype=np.float64)]),
        ("AddN", [[noise(2), noise(1)]]),
        ("Equal", [noise(2), noise(3)]),
        ("Select", [FLAGS, noise(3, 2), noise(3, 2)]),
        ("ClipByValue", [noise(2, 2), noise(2), noise(2)]),
    ],
)
def test_refusals(name, inputs):
    assert assert_matches_tensorflow(name, *inputs, compiles=False) is None
