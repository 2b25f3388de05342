"""Functions of one or two numbers: a NumPy function for each, and the builtins that give it native code."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require, type_name
from flatlite.ops.decomposition import DecompositionBuilder, takes
from flatlite.ops.flex.renamed import COMPLEX, FLOATS, INTEGERS, NUMBERS, REALS
from flatlite.ops.flex.tracing import require_arity
from flatlite.ops.geometry.indexing import require_same_type
from flatlite.ops.graph import Context
from flatlite.ops.numerics.elementwise import broadcast_shape
from flatlite.ops.registry import foreign_op

INEXACT = f"{FLOATS} {COMPLEX}"
BUILTIN_TYPES = "float32", "int32", "int64", "bool", "complex64"  # narrower integers would be taken for codes
ONE, INFINITY = np.float32(1), np.float32(np.inf)


def _define(name: str, types: str, function: Callable[..., Any], builtin: str = "", **sketches: Any) -> None:
    """Register an op. `sketches` are its decompositions by type, as functions of the builder's `op` and the inputs."""

    @foreign_op(name, types=types)
    def prepare(x: Spec, *others: Spec, out: Spec, context: Context) -> Prepared:
        require_arity(function, x, *others)
        require_same_type(x, *others)
        s, dtype = DecompositionBuilder(context, x, *others), type_name(x.dtype)
        if dtype in sketches:
            return s.finish(sketches[dtype](s.op, x, *others))
        if builtin and dtype in BUILTIN_TYPES and takes(builtin, x):
            return s.finish(s.op(builtin, x, *others))
        return Prepared(Formula(function), [out.shaped(broadcast_shape(x, *others))])


def _divisor(b: Array) -> Array:
    require(b.dtype.kind in "fc" or b.all(), "it divides by zero")
    return b


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind in "fc" else (a - np.fmod(a, _divisor(b))) // b


def _floor_divide(a: Array, b: Array) -> Any:
    return np.floor(a / b) if a.dtype.kind == "f" else a // _divisor(b)


def _power(a: Array, b: Array) -> Any:
    require(a.dtype.kind != "i" or np.all(b >= 0), "an integer cannot be raised to a negative power")
    return np.power(a, b)


def _shift(function: np.ufunc, a: Array, b: Array) -> Any:
    return function(a, np.clip(b, 0, 8 * a.itemsize - 1).astype(a.dtype))


def _sign(x: Array) -> Any:
    return np.where(x == 0, x, x / np.abs(x)) if x.dtype.kind == "c" else np.sign(x)


def _whole(function: np.ufunc, x: Array) -> Any:
    return function(x) if x.dtype.kind == "f" else x


def _population(x: Array) -> Any:
    return np.unpackbits(x.reshape(-1, 1).copy().view(np.uint8), axis=1).sum(1, np.uint8).reshape(x.shape)


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.flat), x.dtype, x.size).reshape(x.shape)


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _digamma(given: Array) -> Any:
    """Reflected, stepped up by ten, and then the asymptotic series."""
    x = given.astype(np.float64)
    z = np.where(x <= 0, 1 - x, x)
    far = z + 10
    series = np.polyval([1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], far**-2)
    value = np.log(far) - 0.5 / far - series - sum(1 / (z + step) for step in range(10))
    return np.where(x > 0, value, np.where(x == np.floor(x), np.nan, value - np.pi / np.tan(np.pi * (x % 1))))


def _inverse_normal(p: float) -> float:
    from statistics import NormalDist  # slow to import

    return NormalDist().inv_cdf(p) if 0 < p < 1 else {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan)


def _inverse_erf(x: Array) -> Any:
    return _each(_inverse_normal, x.astype(np.float64) / 2 + 0.5) * math.sqrt(0.5)


def _erf(op: Any, x: Spec) -> Any:
    """GELU holds erfc, which cancels near zero. There it is a series."""
    z = op("MINIMUM", op("ABS", x), np.float32(4))
    erfc = op("DIV", op("GELU", op("MUL", z, np.float32(-math.sqrt(2)))), op("MUL", z, np.float32(-math.sqrt(0.5))))
    square, series = op("SQUARE", x), np.float32(2 / math.sqrt(math.pi) / -42)
    for divisor in 10, -3, 1:
        series = op("ADD", op("MUL", square, series), np.float32(2 / math.sqrt(math.pi) / divisor))
    far = op("MUL", op("SIGN", x), op("SUB", ONE, erfc))
    return op("SELECT_V2", op("LESS", z, np.float32(0.25)), op("MUL", x, series), far)


def _log1p(op: Any, x: Spec) -> Any:
    """The last factor undoes the rounding of 1 + x."""
    u = op("ADD", x, ONE)
    is_itself = op("LOGICAL_OR", op("EQUAL", u, ONE), op("EQUAL", u, INFINITY))
    return op("SELECT_V2", is_itself, x, op("MUL", op("LOG", u), op("DIV", x, op("SUB", u, ONE))))


def _other_side(op: Any, x: Spec) -> Any:
    """Of a right triangle whose hypotenuse is 1."""
    return op("SQRT", op("MUL", op("SUB", ONE, x), op("ADD", ONE, x)))


def _zero_with(op: Any, x: Spec, otherwise: Spec) -> Any:
    return op("SELECT_V2", op("EQUAL", x, np.float32(0)), np.float32(0), otherwise)


def _conjugate(op: Any, x: Spec) -> Any:
    return op("BITCAST", op("MUL", op("BITCAST", x, dtype="f4"), np.array([1, -1], "f4")), dtype=x.dtype)


def _complex(real: Array, imaginary: Array) -> Array:
    parts = np.stack(np.broadcast_arrays(real, imaginary), -1)
    return np.ascontiguousarray(parts).view(f"c{2 * real.itemsize}")[..., 0]


def _joined(op: Any, *parts: Spec) -> Any:
    shape = broadcast_shape(*parts)
    pairs = op("PACK", *(op("BROADCAST_TO", part, shape) for part in parts), axis=-1)
    return op("BITCAST", pairs, dtype="c8")


for _name in "FlexAdd", "FlexAddV2":
    _define(_name, f"{NUMBERS} string", np.add, "ADD")
for _name in "FlexDiv", "FlexRealDiv":
    _define(_name, NUMBERS, _divide, "DIV")
for _name in "FlexMod", "FlexTruncateMod":
    _define(_name, REALS, lambda a, b: np.fmod(a, _divisor(b)))
for _name in "FlexReciprocal", "FlexInv":
    _define(_name, INEXACT, np.reciprocal, float32=lambda op, x: op("DIV", ONE, x))
for _name in "FlexRound", "FlexRint":
    _define(_name, REALS, partial(_whole, np.rint), "ROUND")
_define("FlexSub", NUMBERS, np.subtract, "SUB")
_define("FlexMul", NUMBERS, np.multiply, "MUL")
_define("FlexTruncateDiv", REALS, lambda a, b: _whole(np.trunc, _divide(a, b)))
_define("FlexFloorDiv", REALS, _floor_divide, "FLOOR_DIV", float32=lambda op, a, b: op("FLOOR", op("DIV", a, b)))
_define("FlexFloorMod", REALS, lambda a, b: np.mod(a, _divisor(b)), "FLOOR_MOD")
_define("FlexPow", NUMBERS, _power, "POW")
_define("FlexSquaredDifference", NUMBERS, lambda a, b: (a - b) * np.conj(a - b), "SQUARED_DIFFERENCE")
_define("FlexMaximum", REALS, np.maximum, "MAXIMUM")
_define("FlexMinimum", REALS, np.minimum, "MINIMUM")
_define("FlexAtan2", FLOATS, np.arctan2, "ATAN2")
_define("FlexNextAfter", FLOATS, np.nextafter)
_define(
    "FlexDivNoNan",
    INEXACT,
    lambda a, b: np.where(b == 0, b, a / b),
    float32=lambda op, a, b: _zero_with(op, b, op("DIV", a, b)),
)
_define(
    "FlexMulNoNan",
    INEXACT,
    lambda a, b: np.where(b == 0, b, a * b),
    float32=lambda op, a, b: _zero_with(op, b, op("MUL", a, b)),
)
_define("FlexXdivy", INEXACT, lambda x, y: np.where(x == 0, x, x / y))
_define("FlexXlogy", INEXACT, lambda x, y: np.where(x == 0, x, x * np.log(y)))
_define("FlexXlog1py", INEXACT, lambda x, y: np.where(x == 0, x, x * np.log1p(y)))

_define("FlexNeg", NUMBERS, np.negative, "NEG")
_define("FlexAbs", REALS, np.abs, "ABS")
_define("FlexSign", NUMBERS, _sign, "SIGN")
_define("FlexSquare", NUMBERS, np.square, "SQUARE")
_define("FlexFloor", FLOATS, np.floor, "FLOOR")
_define("FlexCeil", FLOATS, np.ceil, "CEIL")
_define("FlexSqrt", INEXACT, np.sqrt, "SQRT")
_define("FlexRsqrt", INEXACT, lambda x: 1 / np.sqrt(x), "RSQRT")
_define("FlexExp", INEXACT, np.exp, "EXP")
_define("FlexExpm1", INEXACT, np.expm1)
_define("FlexLog", INEXACT, np.log, "LOG")
_define("FlexLog1p", INEXACT, np.log1p, float32=_log1p)
_define("FlexSigmoid", INEXACT, lambda x: 1 / (1 + np.exp(-x)), "LOGISTIC")
_define("FlexSin", INEXACT, np.sin, "SIN")
_define("FlexCos", INEXACT, np.cos, "COS")
_define("FlexTan", INEXACT, np.tan, float32=lambda op, x: op("DIV", op("SIN", x), op("COS", x)))
_define("FlexAsin", INEXACT, np.arcsin, float32=lambda op, x: op("ATAN2", x, _other_side(op, x)))
_define("FlexAcos", INEXACT, np.arccos, float32=lambda op, x: op("ATAN2", _other_side(op, x), x))
_define("FlexAtan", INEXACT, np.arctan, float32=lambda op, x: op("ATAN2", x, ONE))
_define("FlexSinh", INEXACT, np.sinh)
_define("FlexCosh", INEXACT, np.cosh)
_define("FlexTanh", INEXACT, np.tanh, "TANH")
_define("FlexAsinh", INEXACT, np.arcsinh)
_define("FlexAcosh", INEXACT, np.arccosh)
_define("FlexAtanh", INEXACT, np.arctanh)
_define("FlexErf", FLOATS, partial(_each, math.erf), float32=_erf)
_define("FlexErfc", FLOATS, partial(_each, math.erfc))
_define("FlexErfinv", FLOATS, _inverse_erf)
_define("FlexNdtri", FLOATS, partial(_each, _inverse_normal))
_define("FlexLgamma", FLOATS, partial(_each, _log_gamma))
_define("FlexDigamma", FLOATS, _digamma)

_define("FlexComplex", FLOATS, _complex, float32=_joined)
_define("FlexConj", COMPLEX, np.conj, complex64=_conjugate)
_define("FlexReal", COMPLEX, np.real, "REAL")
_define("FlexImag", COMPLEX, np.imag, "IMAG")
_define("FlexComplexAbs", COMPLEX, np.abs, "COMPLEX_ABS")
_define("FlexAngle", COMPLEX, np.angle, complex64=lambda op, x: op("ATAN2", op("IMAG", x), op("REAL", x)))

_define("FlexLess", REALS, np.less, "LESS")
_define("FlexLessEqual", REALS, np.less_equal, "LESS_EQUAL")
_define("FlexGreater", REALS, np.greater, "GREATER")
_define("FlexGreaterEqual", REALS, np.greater_equal, "GREATER_EQUAL")
_define("FlexIsNan", FLOATS, np.isnan, float32=lambda op, x: op("NOT_EQUAL", x, x))
_define("FlexIsInf", FLOATS, np.isinf, float32=lambda op, x: op("EQUAL", op("ABS", x), INFINITY))
_define("FlexIsFinite", FLOATS, np.isfinite, float32=lambda op, x: op("LESS", op("ABS", x), INFINITY))
_define("FlexLogicalAnd", "bool", np.logical_and, "LOGICAL_AND")
_define("FlexLogicalOr", "bool", np.logical_or, "LOGICAL_OR")
_define("FlexLogicalNot", "bool", np.logical_not, "LOGICAL_NOT")

_define("FlexBitwiseAnd", INTEGERS, np.bitwise_and, "STABLEHLO_AND")
_define("FlexBitwiseOr", INTEGERS, np.bitwise_or)
_define("FlexBitwiseXor", INTEGERS, np.bitwise_xor, "BITWISE_XOR")
_define("FlexInvert", INTEGERS, np.invert)
_define("FlexLeftShift", INTEGERS, partial(_shift, np.left_shift))
_define("FlexRightShift", INTEGERS, partial(_shift, np.right_shift), "RIGHT_SHIFT")
_define("FlexPopulationCount", INTEGERS, _population)


def _equality(builtin: str, a: Spec, b: Spec, *, context: Context, incompatible_shape_error: bool = True) -> Prepared:
    s = DecompositionBuilder(context, a, b)
    pairs = zip(a.shape[::-1], b.shape[::-1], strict=False)
    if not incompatible_shape_error and any(m != n and 1 not in (m, n) for m, n in pairs):
        return Prepared(None, [Spec((), bool, value=np.array(builtin == "NOT_EQUAL"))])
    return s.finish(*s.of_any_type(builtin, a, b, dtypes=[bool]))


foreign_op("FlexEqual")(partial(_equality, "EQUAL"))
foreign_op("FlexNotEqual")(partial(_equality, "NOT_EQUAL"))


@foreign_op("FlexApproximateEqual", types=NUMBERS)
def approximate_equal(a: Spec, b: Spec, *, tolerance: float = 1e-5) -> Prepared:
    require(a.shape == b.shape, f"its inputs {a} and {b} must have the same shape")
    return Prepared(Formula(lambda a, b: np.abs(a - b) < tolerance), [Spec(a.shape, bool)])


@foreign_op("FlexAddN")
def add_n(first: Spec, *others: Spec, context: Context) -> Prepared:
    if first.stored_type == "VARIANT":
        from flatlite.ops.flex import lists

        return Prepared(Formula(lists.add_n), [first])
    s = DecompositionBuilder(context, first, *others)
    return s.finish(*s.of_any_type("ADD_N", first, *others, dtypes=[None]))


@foreign_op("FlexCast", types=f"{NUMBERS} float16 bfloat16 bool")
def cast(x: Spec, *, out: Spec, context: Context, Truncate: bool = False) -> Prepared:
    if Truncate and x.is_float and out.is_float and out.dtype.itemsize < x.dtype.itemsize:
        digits = {"float16": 10, "bfloat16": 7, "float32": 23}[type_name(out.dtype)]
        kept = np.array(-1 << np.finfo(x.dtype).nmant - digits, f"i{x.dtype.itemsize}")

        def run(x: Array) -> Array:
            return np.where(np.isnan(x), x, np.asarray(x.view(kept.dtype) & kept).view(x.dtype)).astype(out.dtype)

        return Prepared(Formula(run), [out.shaped(x.shape)])
    s = DecompositionBuilder(context, x)
    return s.finish(*s.of_any_type("CAST", x, dtypes=[out.dtype]))


@foreign_op("FlexSelectV2")
def select_v2(condition: Spec, a: Spec, b: Spec, *, context: Context) -> Prepared:
    s = DecompositionBuilder(context, condition, a, b)
    (chosen,) = s.of_any_type("SELECT_V2", condition, a, b, dtypes=[a.dtype])
    shape = broadcast_shape(condition, a, b)  # the builtin makes a scalar of a single element
    return s.finish(chosen if chosen.ndim == len(shape) else s.op("RESHAPE", chosen, shape))


@foreign_op("FlexSelect")
def select(condition: Spec, a: Spec, b: Spec, *, context: Context) -> Prepared:
    s = DecompositionBuilder(context, condition, a, b)
    (chosen,) = s.of_any_type("SELECT", condition, a, b, dtypes=[a.dtype])
    return s.finish(chosen if chosen.ndim == a.ndim else s.op("RESHAPE", chosen, a.shape))


@foreign_op("FlexClipByValue", types=REALS)
def clip_by_value(x: Spec, low: Spec, high: Spec, *, context: Context) -> Prepared:
    for bound in low, high:
        require(bound.shape in ((), x.shape), f"its bound {bound} must be a scalar, or shaped like {x}")
    s = DecompositionBuilder(context, x, low, high)
    (under,) = s.of_any_type("MINIMUM", x, high, dtypes=[None])
    return s.finish(*s.of_any_type("MAXIMUM", under, low, dtypes=[None]))
