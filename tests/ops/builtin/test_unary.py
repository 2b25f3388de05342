import math

import numpy as np
import pytest
from hypothesis import given

from tests.support.operands import CODES, RNGS, all_codes, assert_refused, check, codes, random_codes, result
from tests.support.oracle import random_array

PLAIN = {
    "ABS": "float32 int16 int32",
    "NEG": "float32 float16 int8 int16 int32 int64",
    "SIGN": "float32 float64 int32",
    **dict.fromkeys(["FLOOR", "ROUND", "SIN", "COS", "GELU"], "float32 float16"),
    **dict.fromkeys(["CEIL", "SQUARE", "EXP", "LOG", "SQRT", "RSQRT", "ELU"], "float32"),
}
NEWER = {"oracle": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}  # the reference resolver lacks some of these ops


@pytest.mark.parametrize("name", PLAIN)
def test_plain(name):
    for dtype in PLAIN[name].split():
        tolerance = 1e-3 if dtype == "float16" else 1e-6
        check(name, [(np.arange(-40, 40) / 8).astype(dtype)], tolerance=tolerance, **NEWER)
        check(name, [np.asarray(2, dtype)], tolerance=tolerance, **NEWER)
        check(name, [np.ones((3, 0), dtype)], **NEWER)
    assert np.isnan(result(name, [np.float32(np.nan)]))


@pytest.mark.parametrize("name", ["REAL", "IMAG", "COMPLEX_ABS"])
@pytest.mark.parametrize(("dtype", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_complex(name, dtype, part):
    check(name, [random_array(np.random.default_rng(0), (4, 5), dtype)], part)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", ["ABS", "EXP", "LOG", "SQRT", "RSQRT"])
@given(RNGS)
def test_quantized(name, dtype, rng):
    x = all_codes(rng, dtype, span=(0.5, 10))
    if name.endswith("SQRT"):
        x = x._replace(value=x.value[x.real >= 0])
    check(name, [x], random_codes(rng, None, dtype))


@given(RNGS)
def test_quantized_elu(rng):
    check("ELU", [all_codes(rng, "int8")], random_codes(rng, None, "int8"), **NEWER)


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("dtype", CODES)
@given(RNGS)
def test_quantized_gelu(approximate, dtype, rng):
    for _ in range(5 if dtype == "int16" else 1):  # the C library's last bit shows at a few scales in a hundred
        check("GELU", [all_codes(rng, dtype)], random_codes(rng, None, dtype), approximate=approximate)


def test_approximate_gelu():
    check("GELU", [np.linspace(-9, 9, 999, dtype="float32")], approximate=True, tolerance=1e-6)


def test_gelu_is_accurate_far_into_the_tail():
    x = np.linspace(-12, 12, 4001, dtype="float32")
    scaled = x * -np.float32(math.sqrt(0.5))
    exact = [0.5 * a * math.erfc(b) for a, b in zip(x.tolist(), scaled.tolist(), strict=True)]
    np.testing.assert_allclose(result("GELU", [x]), exact, rtol=2e-7)


@given(RNGS)
def test_fake_quant(rng):
    options = {"min": rng.uniform(-4, 0), "max": rng.uniform(0.1, 4), "num_bits": int(rng.integers(2, 17))}
    check("FAKE_QUANT", [np.linspace(-5, 5, 999, dtype="float32")], tolerance=1e-6, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_bucketize(dtype):
    x = np.array([-3, -1, 0, 0.1, 2, 5, 2**24 + 3], dtype)
    check("BUCKETIZE", [x], "int32", boundaries=[-1, 0.1, 2, 2, 2**24 + 4])


def test_refusals():
    x = np.ones(2, "float32")
    for name in ["SQRT", "RSQRT"]:
        assert_refused("is negative", name, [codes([1, -1], "int8", 0.1)])
    assert_refused("ascending", "BUCKETIZE", [x], "int32", boundaries=[2, 1])
    assert_refused("narrow_range", "FAKE_QUANT", [x], min=-1, max=1, num_bits=8, narrow_range=True)
    assert_refused("num_bits is 0", "FAKE_QUANT", [x], min=-1, max=1)
    assert_refused("that rises", "FAKE_QUANT", [x], num_bits=8)
    assert_refused("zero point 1, expected 0", "EXP", [codes([1], "int16", 0.1, 1)])
