"""Scatters, scans, searches and the rarer formulas."""

import struct

import numpy as np
import pytest

from flatlite import OpError
from tests.support.compiled import around, ints, invoke
from tests.support.layers import choice
from tests.support.oracle import random_array

EXTREMES = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 2.5, 1e30, -1e30, 3e-30, 7e9])


def two_outputs(cases, name, inputs, dtypes, add=None, **options):
    outputs = [cases.builder.tensor((), dtype) for dtype in dtypes]
    (add or cases.builder.op)(name, [getattr(x, "index", x) for x in inputs], outputs, **options)
    tensors = [inputs[0]._replace(index=i, dtype=dtype, origin=name) for i, dtype in zip(outputs, dtypes, strict=True)]
    cases.output(*tensors)
    return tensors


def test_scatters(cases, target):
    rng = cases.rng
    for dtype in "float32", choice(rng, "int8", "int32", "int64", "bool"):
        width, points = around(rng, 2 * target.lanes), cases.given(rng.integers(0, 3, (2, 9, 2), np.int32))
        cases.op(
            "SCATTER_ND", [points, cases.input((2, 9, width), dtype, {}), ints(3, 4, width)], dtype=dtype, coding={}
        )
        places = cases.given(rng.permutation(20)[:7].astype(choice(rng, np.int32, np.int64)))
        values = [cases.input(shape, dtype, {}) for shape in (choice(rng, (), (7,)), ())]
        cases.op("SPARSE_TO_DENSE", [places, ints(20), *values], dtype=dtype, coding={})
    for how in "SUM", "PROD", "MAX", "MIN":
        x = cases.input((11, choice(rng, 1, around(rng, 2 * target.lanes))), choice(rng, "float32", "int32"))
        cases.op(f"UNSORTED_SEGMENT_{how}", [x, cases.given(rng.integers(-1, 4, 11, np.int32)), np.int32(5)])
    cases.op("SEGMENT_SUM", [cases.input((4, target.lanes + 1)), ints(0, 0, 2, 2)])
    cases.check(target)


def test_patterns(cases, target):
    rng = cases.rng
    for dtype in "float32", "int8", "int64":
        indices = cases.given(rng.integers(-1, 40, (2, 3)).astype(choice(rng, np.int32, np.int64)))
        inputs = [indices, np.int32(around(rng, target.lanes)), *(cases.input((), dtype, {}) for _ in "ab")]
        cases.op("ONE_HOT", inputs, dtype=dtype, coding={}, axis=choice(rng, -1, 0, 1))
        shape = 2, around(rng, target.lanes), around(rng, target.lanes)
        diagonal = cases.input((2, min(shape[1:])), dtype, {})
        cases.op("MATRIX_SET_DIAG", [cases.input(shape, dtype, {}), diagonal])
        cases.op("MATRIX_DIAG", [diagonal])
    doubled = cases.op("ADD", [cases.input((around(rng, target.lanes), 2), "int32")] * 2)
    for dtype in "uint8", "uint32", "int64":
        bits = cases.op("BITCAST", [doubled], dtype=dtype, coding={})
        cases.op("CAST", [bits], dtype="float32")
    cases.check(target)


def test_scans(cases, target):
    rng = cases.rng
    for axis in 0, 1, -1:
        x = cases.input([around(rng, target.lanes) for _ in range(3)], choice(rng, "float32", "int32", "int64"))
        cases.op("CUMSUM", [x, np.int32(axis)], exclusive=choice(rng, False, True), reverse=choice(rng, False, True))
    for shape, batch, steps in ((3, 5), 0, 1), ((5, 2, 3, around(rng, target.lanes)), 2, 0):
        lengths = cases.given(ints(0, 5, 3))
        cases.op("REVERSE_SEQUENCE", [cases.input(shape), lengths], batch_dim=batch, seq_dim=steps)
    cases.check(target, tolerance=0)


def test_top_k(cases, target):
    rng = cases.rng
    for dtype in "float32", "float32", "int32", "int8", "uint8":
        length = around(rng, 2 * target.lanes)
        pool = EXTREMES if dtype == "float32" else np.array([np.iinfo(dtype).min, 0, 1, 5, np.iinfo(dtype).max], dtype)
        rows = np.stack([rng.choice(pool, length), *np.sort(random_array(rng, (2, length), dtype))])
        count = np.int32(choice(rng, 1, min(2, length), length // 2 + 1, length))
        two_outputs(cases, "TOPK_V2", [cases.given(rows, {}), count], [dtype, choice(rng, "int32", "int16")])
    cases.check(target, tolerance=0)


def test_powers_angles_and_remainders_of_floats(cases, target):
    values = np.concatenate([EXTREMES, random_array(cases.rng, around(cases.rng, target.lanes), np.float32) * 4])
    a, b, divisors = (cases.given(each) for each in (values[:, None], values, values[values != 0]))
    for name, second in ("POW", b), ("ATAN2", b), ("FLOOR_MOD", b), ("FLOOR_DIV", divisors):
        cases.op(name, [a, second])
    got = invoke(cases.check(target), cases.values)
    with np.errstate(all="ignore"):
        for result, function in zip(got, (np.power, np.arctan2, np.mod), strict=False):
            want = function(values[:, None].astype(np.float64), values).astype(np.float32)
            np.testing.assert_allclose(result, want, rtol=5e-7, atol=2e-38)


def test_integer_division(cases, target):
    for name, types in {
        "FLOOR_DIV": "int8 int16 int32", "FLOOR_MOD": "int8 int32 int64", "DIV": "int32",
        "RIGHT_SHIFT": "int8 uint16 int32 uint32",
    }.items():  # fmt: skip
        for info in map(np.iinfo, types.split()):
            values = np.array(
                [info.min or 9, info.max, 1, 2, 7, 31, 33, *([-1, -2, -7] if info.min else [])], info.dtype
            )
            cases.op(name, [cases.given(np.append(values, values[:1] * 0)[:, None], {}), cases.given(values, {})])
    cases.op("MEAN", [cases.given(ints(2**31 - 1, 2**31 - 1, 3, -7, -7, 0).reshape(2, 3)), ints(1)])
    cases.check(target)


@pytest.mark.parametrize(
    ("name", "values", "bad", "options", "problem"),
    [
        ("FLOOR_DIV", [ints(1, 2), ints(3, 4)], 0, {}, "divides by zero"),
        ("FLOOR_MOD", [ints(1, 2), ints(3, 4)], 0, {}, "divides by zero"),
        ("DIV", [ints(1, 2), ints(3, 4)], 0, {}, "divides by zero"),
        ("REVERSE_SEQUENCE", [ints(1, 2).reshape(1, 2), ints(2)], -1, {"seq_dim": 1}, "outside 0..2"),
        ("UNSORTED_SEGMENT_SUM", [ints(1, 2), ints(0, 1), np.int32(2)], 2, {}, "segment id 2 is outside 0..1"),
    ],
)
def test_bad_data_is_refused(cases, name, values, bad, options, problem):
    cases.op(name, [*map(cases.given, values[:2]), *values[2:]], **options)
    interpreter = cases.check()
    cases.values[1][-1] = bad
    with pytest.raises(OpError, match=problem):
        invoke(interpreter, cases.values)


def test_normalising_codes(cases, target):
    rng = cases.rng
    for dtype, middle in ("int8", 0), ("uint8", 128):
        for length in 1, around(rng, target.lanes), 9000:
            coding, info = cases.coding(dtype), np.iinfo(dtype)
            steps = rng.integers(-255, 256, (30, length)) >> rng.integers(0, 9, (30, 1))
            steps *= rng.random(steps.shape) < rng.random((30, 1)) ** 3
            x = cases.given(np.clip(steps + coding["zero_point"], info.min, info.max).astype(dtype), coding)
            cases.op("L2_NORMALIZATION", [x], coding={"scale": 1 / 128, "zero_point": middle})
    cases.check(target)


def test_small_formulas(cases, target):
    x = cases.input((1, 5, 4, around(cases.rng, target.lanes)))
    cases.pool("L2_POOL_2D", x, (2, 3), activation="RELU6")
    cases.op("FAKE_QUANT", [x], min=-1.3, max=0.9, num_bits=5)
    cases.op("LOCAL_RESPONSE_NORMALIZATION", [x], radius=2, bias=-0.1, alpha=2.0, beta=2.0)
    cases.op("SUM", [cases.input((0, 3)), ints(0)])
    cases.check(target, tolerance=1e-3)


def test_pooling_with_argmax_and_unpooling(cases, target):
    rng = cases.rng
    image = np.round(random_array(rng, (2, 7, 6, around(rng, target.lanes)), np.float32))
    image[0, :2, :2], image[1, 3, 3] = -np.inf, np.nan
    for kernel, stride in (3, 1), (2, 2):
        options = struct.pack("<6i", 1, stride, stride, kernel, kernel, choice(rng, 0, 1))
        pooled = two_outputs(
            cases, "MaxPoolingWithArgmax2D", [cases.given(image)], ["float32"] * 2, cases.builder.custom,
            options=options,
        )  # fmt: skip
    cases.op("MaxUnpooling2D", pooled, custom=True, options=options)
    cases.check(target, tolerance=0)


def test_sound_features_and_transforms_of_planes(cases, target):
    rng = cases.rng
    audio, size = cases.input((700, choice(rng, 1, 2))), choice(rng, 100, 256)
    for squared in False, True:
        power = cases.op(
            "AudioSpectrogram", [audio], custom=True, window_size=size, stride=90, magnitude_squared=squared
        )
    bands = {"filterbank_channel_count": around(rng, target.lanes) + 3, "dct_coefficient_count": 4}
    cases.op("Mfcc", [power, np.int32([16000])], custom=True, upper_frequency_limit=4000, **bands)
    lengths = ints(choice(rng, 1, 4, 8), around(rng, target.lanes))
    cases.op("RFFT2D", [cases.input((2, 5, 9)), lengths], dtype="complex64")
    cases.check(target)
