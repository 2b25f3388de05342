"""LiteRT multiplies two scales in float64. A float32 product seldom shows, so these look for scales where it would."""

import numpy as np
import pytest

from flatlite import ModelBuilder
from flatlite.ops.numerics.quantization import Multiplier, round_half_away
from tests.support.oracle import assert_matches_litert, random_array

ROUNDINGS = {
    "twice": lambda factor, sums: Multiplier.of(factor).apply(sums),
    "once": lambda factor, sums: Multiplier.of(factor).apply_wide(sums),
    "float64": lambda factor, sums: round_half_away(sums * factor),
}


def telling_scales(rng, sums, reach, rounding):
    while True:
        x, weight = np.float32(rng.uniform(0.01, 0.03, 2))
        out = float(np.float32(x * weight * np.abs(sums).max() / reach * rng.uniform(1.1, 2)))
        exact, rounded = float(x) * float(weight) / out, float(x * weight) / out
        some = sums[-9:] if rounding == "once" else sums
        if (ROUNDINGS[rounding](exact, some) != ROUNDINGS[rounding](rounded, some)).any():
            return float(x), float(weight), out


@pytest.mark.parametrize(
    ("op", "types", "rounding"),
    [
        ("CONV_2D", "uint8 uint8 uint8", "twice"),
        ("DEPTHWISE_CONV_2D", "uint8 uint8 uint8", "twice"),
        ("TRANSPOSE_CONV", "uint8 uint8 uint8", "twice"),
        ("FULLY_CONNECTED", "int8 int8 int8", "float64"),
        ("FULLY_CONNECTED", "int16 int16 int16", "once"),
        ("SHUFFLED", "uint8 uint8 int16", "twice"),
        ("BATCH_MATMUL", "int8 int8 int8", "twice"),
        ("BATCH_MATMUL", "int16 int8 int16", "once"),
        ("BATCH_MATMUL", "int16 int16 int16", "once"),
    ],
)
def test_scales_multiply_in_float64(op, types, rounding):
    rng, builder, (x_type, weight_type, out_type) = np.random.default_rng(0), ModelBuilder(), types.split()
    x_zero, weight_zero, out_zero = (128 * (name == "uint8") for name in types.split())
    rows, depth = (4, 16) if op == "SHUFFLED" else (128, 1)
    x, weights = random_array(rng, (rows, depth), x_type), random_array(rng, (128, depth), weight_type)
    sums = np.unique((x.astype(int) - x_zero) @ (weights.astype(int) - weight_zero).T)
    scales = telling_scales(rng, sums, np.iinfo(out_type).max - out_zero, rounding)

    options = {"stride_w": 1, "stride_h": 1} if "CONV" in op else {}
    if "CONV" in op:
        x, weights = x.reshape(1, -1, 1, 1), weights.reshape((1, 1, 1, -1) if "DEPTH" in op else (-1, 1, 1, 1))
        options |= {"depth_multiplier": 128} if "DEPTH" in op else {}
    elif op == "BATCH_MATMUL":
        weights = weights.T
    elif op == "SHUFFLED":
        op, weights, options = "FULLY_CONNECTED", weights ^ 0x80, {"weights_format": "SHUFFLED4x16INT8"}
    inputs = [
        builder.input("x", x.shape, x_type, scale=scales[0], zero_point=x_zero),
        builder.constant(weights, scale=scales[1], zero_point=weight_zero),
        builder.constant(np.zeros(128, np.int64 if x_type == "int16" else np.int32), scale=scales[0] * scales[1]),
    ][: 2 if op == "BATCH_MATMUL" else 3]
    if op == "TRANSPOSE_CONV":
        inputs = [np.int32([1, rows, 1, 128]), inputs[1], inputs[0], inputs[2]]
    outputs = [builder.tensor((), out_type, scale=scales[2], zero_point=out_zero)]
    if "weights_format" in options:
        outputs.append(builder.tensor(x.shape, np.uint8))
    builder.output(builder.op(op, inputs, outputs, **options)[0])
    assert_matches_litert(builder, [x])
