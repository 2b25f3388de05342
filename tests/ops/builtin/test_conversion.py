import numpy as np
import pytest
from hypothesis import given

from flatlite.schema.builder import ModelBuilder
from tests.support.operands import (
    CODES,
    RNGS,
    Constant,
    all_codes,
    assert_gives,
    assert_refused,
    check,
    codes,
    random_codes,
    random_shape,
)
from tests.support.oracle import assert_matches_litert, random_array

TYPES = ["float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool"]
SUB_BYTE = ["INT4", "UINT4"]


@pytest.mark.parametrize("dtype", CODES)
@given(RNGS)
def test_quantize_at_and_between_ties(dtype, rng):
    out = random_codes(rng, None, dtype)
    check("QUANTIZE", [np.float32(np.arange(-600, 600) / 2 * out.scale)], out)
    check("QUANTIZE", [random_array(rng, random_shape(rng), "float32") * np.float32(9)], out)


def test_quantize_saturates():
    x = np.float32([np.inf, -np.inf, 1e30, -1e30, np.nan])
    assert_gives(np.int8([127, -128, 127, -128, 5]), "QUANTIZE", [x], codes(None, "int8", 0.1, 5))


@pytest.mark.parametrize("dtype", CODES)
@given(RNGS)
def test_requantize(dtype, rng):
    target = rng.choice(["int8", "int16", "int32"] if dtype == "int16" else CODES)
    out = codes(None, "int32", 1e-5) if target == "int32" else random_codes(rng, None, target)
    check("QUANTIZE", [all_codes(rng, dtype)], out)


@given(RNGS)
def test_requantize_int32(rng):
    x = codes(rng.integers(-(2**20), 2**20, 999), "int32", 1e-5, 7)
    check("QUANTIZE", [x], random_codes(rng, None, rng.choice(["int8", "int16"])))


@pytest.mark.parametrize("dtype", CODES)
@given(RNGS)
def test_dequantize(dtype, rng):
    check("DEQUANTIZE", [all_codes(rng, dtype)], "float32", tolerance=0)


def test_dequantize_float16():
    check("DEQUANTIZE", [np.arange(2**16, dtype="uint16").view("float16")], "float32", tolerance=0)


@given(RNGS)
def test_per_channel(rng):
    shape, dtype = random_shape(rng, 1), rng.choice(["int8", "uint8"])
    axis = int(rng.integers(len(shape)))
    table = {"scale": rng.uniform(0.01, 0.1, shape[axis]), "zero_point": random_array(rng, shape[axis], dtype)}
    builder = ModelBuilder()
    stored = builder.op("QUANTIZE", [builder.input("x", shape)], builder.tensor(shape, dtype, axis=axis, **table))
    builder.output(stored, builder.op("DEQUANTIZE", [stored], builder.tensor(shape)))
    assert_matches_litert(builder, [random_array(rng, shape, "float32")], tolerance=0)


@pytest.mark.parametrize(
    ("there", "back", "stored"),
    [*(("QUANTIZE", "DEQUANTIZE", t) for t in SUB_BYTE), *(("CAST", "CAST", t) for t in [*SUB_BYTE, "INT2"])],
)
def test_through_a_sub_byte_type(there, back, stored):
    builder, x = ModelBuilder(), np.linspace(-20, 20, 161, dtype="float32")
    narrow = builder.op(there, [builder.input("x", x.shape)], builder.tensor(x.shape, stored, scale=0.5, zero_point=1))
    builder.output(builder.op(back, [narrow], builder.tensor(x.shape)))
    assert_matches_litert(builder, [x])


@pytest.mark.parametrize("source", [*TYPES, "complex64"])
def test_cast(source):
    x = random_array(np.random.default_rng(0), (5, 9), source)
    if x.dtype.kind in "fc":
        x *= 200
        x[0] = [0, 0.9, -0.9, np.inf, -np.inf, np.nan, 127.5, -128.5, 255.9]
    for target in [*TYPES, "complex64"]:
        check("CAST", [x], target, tolerance=0)


@pytest.mark.parametrize("target", ["int32", "uint32", "int64"])
def test_cast_at_the_ends_of_the_range(target):
    ends = np.float32([2**31, -(2**31), 2**32, 2**63, -(2**63)])
    check("CAST", [np.stack([np.nextafter(ends, 0), ends, np.nextafter(ends, ends * 2)])], target)


def test_densify_passes_on_the_expanded_constant():
    x = np.float32([[0, 2], [0, 0]])
    assert_gives(x, "DENSIFY", [Constant(x)])


def test_refusals():
    x = np.ones(3, "float32")
    assert_refused("must be quantised", "QUANTIZE", [x], "int8")
    assert_refused("cannot quantise float32 to float32", "QUANTIZE", [x])
    assert_refused("expected a positive", "QUANTIZE", [x], codes(None, "int8", 0.0))
    assert_refused("must be quantised", "DEQUANTIZE", [x.astype("int8")], "float32")
    assert_refused("only floats", "CAST", [x.astype("int8")], "INT4")
    assert_refused("cannot cast numbers to STRING", "CAST", [x], "STRING")
