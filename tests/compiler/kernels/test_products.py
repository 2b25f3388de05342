"""Convolutions, dense layers and matrix products."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from flatlite.compiler.selection import convolution, winograd
from flatlite.interpreter.compilation import pipeline
from flatlite.shapes.trace import GraphBreak
from tests.support.compiled import COMPILATIONS, around, bias_option
from tests.support.emulated import ON_HARDWARE
from tests.support.layers import (
    ACTIVATIONS,
    FLOAT,
    HYBRID,
    HYBRID_INT4,
    INT4,
    INT8,
    INT16,
    INT16_NARROW,
    UINT8,
    Format,
    choice,
    sizes,
)
from tests.support.oracle import random_array

COMMON = [FLOAT, INT8[1], UINT8, INT16[1], HYBRID[1]]
RARE = [INT8[0], *INT4, INT16[0], *INT16_NARROW, HYBRID[0], *HYBRID_INT4]
UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


def formats(rng, count):
    """Some of the common ones. Over all targets, each is drawn many times."""
    return [COMMON[i] for i in rng.permutation(len(COMMON))[:count]]


def window(rng, dilated=True):
    """An image's size, a kernel's, and the options."""
    kernel, dilations = sizes(rng, 2, 1, 4), sizes(rng, 2, 1, choice(rng, 1, 1, 3) if dilated else 1)
    options = {"strides": sizes(rng, 2, 1, choice(rng, 1, 3)), "padding": choice(rng, "SAME", "VALID")}
    lost = (np.array(kernel) - 1) * dilations * (options["padding"] == "VALID")
    options |= {"activation": choice(rng, *ACTIVATIONS)} | ({"dilations": dilations} if dilated else {})
    return (lost + rng.integers(1, (6, 20))).tolist(), kernel, options


def test_rows_of_few_channels_share_the_vectors_of_a_long_epilogue(cases, target):
    rng = cases.rng
    for channels in 1, 2, target.lanes // 2 - 1, target.lanes // 2, target.lanes + 1:
        format = choice(rng, FLOAT, INT8[1], HYBRID[1])
        x = cases.input((1, 1, choice(rng, 2, 3, 7, 12, 13), 5), format.x)
        y = cases.convolution(format, x, channels)
        cases.op("HARD_SWISH", [cases.op("ADD", [y, cases.input((*x.shape[:3], channels), format.x)])])
    cases.check(target)


def test_convolution(cases, target):
    rng = cases.rng
    for format in *COMMON, choice(rng, *RARE):
        size, kernel, options = window(rng)
        x = cases.input((choice(rng, 1, 2), *size, choice(rng, 1, 2, 3, 4, 5, 8, 19)), format.x)
        cases.convolution(format, x, around(rng, target.lanes), kernel, **options)
    cases.check(target)


@contextmanager
def spy(module, name):
    """List a function's calls. Those in a trace that breaks are left out, since the graph is then planned again."""
    trace = pipeline._trace

    def forgetful_trace(*arguments):
        before = len(calls)
        try:
            return trace(*arguments)
        except GraphBreak:
            del calls[before:]
            raise

    with (
        mock.patch.object(module, name, wraps=getattr(module, name)) as function,
        mock.patch.object(pipeline, "_trace", forgetful_trace),
    ):
        calls = function.call_args_list
        yield calls


def test_few_channels_lie_side_by_side(cases, target):
    rng = cases.rng
    for format in formats(rng, 3):
        rows = 900 if format == FLOAT else 3  # floats do it only for a large picture
        x = cases.input((choice(rng, 1, 2), rows, around(rng, 16) + 64, choice(rng, 1, 3, 4)), format.x)
        options = {"strides": (choice(rng, 1, 2), 1), "padding": choice(rng, "SAME", "VALID")}
        cases.convolution(format, x, choice(rng, 1, 2, target.lanes // 2), (choice(rng, 1, 3), 5), **options)
    with spy(convolution, "_side_by_side") as calls:
        cases.check(target)
    assert len(calls) == 3 * COMPILATIONS


def test_few_channels_lie_side_by_side_under_a_stride(cases, target):
    x = cases.input((1, 3, around(cases.rng, 16) + 64, 3), "int8")
    cases.convolution(INT8[1], x, 1, (3, 5), strides=(2, 2))
    with spy(convolution, "_side_by_side") as calls:
        cases.check(target)
    assert len(calls) == COMPILATIONS


def test_winograd(cases, target):
    rng = cases.rng
    for format in FLOAT, choice(rng, INT8[1], UINT8, HYBRID[1]):
        x = cases.input((choice(rng, 1, 2), *sizes(rng, 2, 14, 17), 2 * target.lanes + choice(rng, 0, 2)), format.x)
        options = {"padding": choice(rng, "SAME", "VALID"), "activation": choice(rng, *ACTIVATIONS)}
        cases.convolution(format, x, 2 * target.lanes + choice(rng, 0, 1), (3, 3), **options)
    with spy(winograd, "convolution") as calls:
        cases.check(target)
    has_quicker_dot = bool(target.best_byte_dot)  # which serves instead, where the weights suit it
    assert len(calls) // COMPILATIONS in ((1, 2) if has_quicker_dot else (2,))


def test_winograd_s_larger_tiles_at_each_remainder(cases, target):
    for size in (16, 17), (19, 18):
        x = cases.input((1, *size, 2 * target.lanes + choice(cases.rng, 0, 1)))
        cases.convolution(FLOAT, x, 2 * target.lanes + choice(cases.rng, 0, 1), (3, 3), activation="RELU")
    with spy(winograd, "convolution") as calls:
        cases.check(target)
    assert {call.args[0] for call in calls} == {winograd.LARGE}


def test_winograd_s_larger_tiles_on_bytes(cases, target):
    rng = cases.rng
    for size, format in ((16, 17), INT8[1]), ((19, 18), choice(rng, UINT8, HYBRID[1])):
        x = cases.input((1, *size, 2 * target.lanes + choice(rng, 0, 2)), format.x)
        cases.convolution(format, x, 2 * target.lanes + choice(rng, 0, 1), (3, 3), activation=choice(rng, *ACTIVATIONS))
    with spy(winograd, "convolution") as calls:
        cases.check(target)
    assert target.byte_dot or [call.args[0] for call in calls] == [winograd.LARGE_INTEGER] * 2 * COMPILATIONS


@pytest.mark.parametrize(
    ("depth", "weight", "is_large"),
    [(64, 227, True), (66, 227, False), (32, 228, False)],
    ids=["at both limits", "sums over 25 bits", "transformed weights over 16 bits"],
)
def test_winograd_s_larger_tiles_serve_bytes_only_where_they_are_exact(cases, depth, weight, is_large):
    codes = np.full((1, 16, 16, depth), 255, np.uint8)
    codes[0, 8:] = np.indices((8, 16)).sum(axis=0)[..., None] % 2 * 255  # the largest transformed inputs
    x = cases.given(codes, {"scale": 1, "zero_point": 0})
    weights = cases.constant(np.full((64, 3, 3, depth), weight, np.uint8), {"scale": 2**-18, "zero_point": 0})
    cases.op("CONV_2D", [x, weights], coding={"scale": 1, "zero_point": 0}, **UNIT_STRIDES)
    with spy(winograd, "convolution") as calls:
        cases.check(next(target for target in ON_HARDWARE if not target.byte_dot))
    assert {call.args[0] for call in calls} == {winograd.LARGE_INTEGER if is_large else winograd.SMALL}


def test_grouped_convolution(cases, target):
    rng = cases.rng
    for format in formats(rng, 3):
        (size, kernel, options), groups = window(rng), choice(rng, 2, 3)
        x = cases.input((choice(rng, 1, 2), *size, groups * choice(rng, 1, 3, 4, 6)), format.x)
        channels = groups * choice(rng, 1, 3, target.lanes, target.lanes + 1)
        cases.convolution(format, x, channels, kernel, groups=groups, **options)
    cases.check(target)


def test_depthwise(cases, target):
    rng = cases.rng
    for format in *COMMON, choice(rng, INT8[0], *INT4, INT16[0]):
        size, kernel, options = window(rng)
        x = cases.input((choice(rng, 1, 2), *size, choice(rng, 1, 2, 4, *[around(rng, target.lanes)] * 3)), format.x)
        cases.depthwise(format, x, kernel, multiplier=choice(rng, 1, 1, 1, 2, 3), **options)
    cases.check(target)


def test_transposed_convolution(cases, target):
    rng = cases.rng
    for format in formats(rng, 3):
        size, kernel, options = window(rng, dilated=False)
        lost = (np.array(kernel) - 1) * (options["padding"] == "VALID")
        small = -((lost - size) // options["strides"])
        x = cases.input((choice(rng, 1, 2), *small.tolist(), choice(rng, 1, 3, 8)), format.x)
        cases.transposed(format, x, size, choice(rng, 1, 3, around(rng, target.lanes)), kernel, **options)
    cases.check(target)


def test_convolution_in_three_dimensions(cases, target):
    rng = cases.rng
    x = cases.input((choice(rng, 1, 2), *sizes(rng, 3, 3, 6), choice(rng, 1, 3)))
    weights, bias, _ = cases.weights(FLOAT, x, (*sizes(rng, 3, 1, 3), x.shape[-1], around(rng, target.lanes)), 4)
    strides = {f"stride_{axis}": choice(rng, 1, 2) for axis in "dhw"}
    cases.op("CONV_3D", [x, weights, bias], padding=choice(rng, "SAME", "VALID"), **strides)
    cases.check(target)


def test_fully_connected(cases, target):
    rng = cases.rng
    for format in *COMMON, choice(rng, *RARE, UINT8._replace(out="int16"), Format("int16", "INT16", "int64")):
        x = cases.input((choice(rng, 1, 1, 2, 7, 13, 25), choice(rng, 1, 3, around(rng, 16), 600)), format.x)
        options = {"fused_activation_function": choice(rng, *ACTIVATIONS)}
        cases.dense(format, x, around(rng, 2 * target.lanes), asymmetric_quantize_inputs=rng.random() < 0.5, **options)
    cases.check(target)


def test_weights_too_large_for_the_cache(cases, target):
    format = choice(cases.rng, FLOAT, INT8[1])
    cases.convolution(format, cases.input((1, 3, 5, 1100), format.x), 200 + choice(cases.rng, 0, 1))
    cases.check(target)


def test_blockwise_weights(cases, target):
    rng = cases.rng
    size, blocks, channels = choice(rng, 32, 64), choice(rng, 1, 3), around(rng, target.lanes)
    coding = {"scale": rng.uniform(0.01, 0.2, (channels, blocks)).astype(np.float16), "block_size": size}
    weights = cases.constant(rng.integers(-8, 8, (channels, blocks * size)), coding, type="INT4")
    x = cases.input((choice(rng, 1, 2, 9), blocks * size))
    cases.op("FULLY_CONNECTED", [x, weights, random_array(rng, channels, np.float32)])
    cases.check(target)


def test_batch_matmul(cases, target):
    rng = cases.rng
    for format in FLOAT, INT8[0], choice(rng, INT8[0]._replace(out="int32"), INT16[0]), choice(rng, *HYBRID):
        rows, depth, columns = choice(rng, 1, 5, 14), choice(rng, 1, 5, 40), around(rng, target.lanes)
        adj_x, adj_y = (choice(rng, False, True) for _ in "xy")
        x_batch, y_batch = choice(rng, ((), ()), ((2,), (2,)), ((2, 1), (3,)), ((2, 3), ()), ((), (2,)))
        x = cases.input((*x_batch, *((depth, rows) if adj_x else (rows, depth))), format.x)
        shape = (*y_batch, *((columns, depth) if adj_y else (depth, columns)))
        fed = format not in HYBRID and rng.random() < 0.6
        y, _, out = cases.weights(format, x, shape, len(shape) - 1 - adj_y, depth=depth, fed=fed)
        options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": choice(rng, False, True)}
        cases.op("BATCH_MATMUL", [x, y], **out, **options)
    cases.check(target)


def test_weights_that_are_inputs(cases, target):
    rng = cases.rng
    for layer in cases.convolution, cases.depthwise:
        format, (size, kernel, options) = choice(rng, FLOAT, INT8[1], UINT8, INT16[1]), window(rng)
        channels = {"channels": around(rng, target.lanes)} if layer == cases.convolution else {}
        layer(
            format,
            cases.input((1, *size, choice(rng, 1, 3, 9)), format.x),
            kernel=kernel,
            fed=True,
            **channels,
            **options,
        )
    cases.check(target)


def extreme_layer(cases, name, dtype, exponents, largest_bias, depth, channels):
    """Codes at the ends of their ranges, and a factor of about 2^exponent for each channel."""
    rng, info = cases.rng, np.iinfo(dtype)
    is_depthwise = name == "DEPTHWISE_CONV_2D"
    zero_points = [0 if dtype == "int16" else choice(rng, info.min, info.max, (info.min + info.max) // 2) for _ in "xy"]
    codes = random_array(rng, (1, 6, *((depth, channels) if is_depthwise else (1, depth))), dtype)
    codes[0, :3] = np.array([info.min, info.max, zero_points[0]])[:, None, None]
    codes[0, 3] = np.clip(zero_points[0] + rng.integers(-1, 2, codes.shape[2:]), info.min, info.max)
    x = cases.given(codes, {"scale": 1, "zero_point": zero_points[0]})

    stored = np.iinfo("uint8" if dtype == "uint8" else "int8")
    taps = random_array(rng, (channels, depth), stored.dtype)
    taps[:2] = [[stored.min], [stored.max]]
    taps = taps.T.reshape(1, 1, depth, channels) if is_depthwise else taps[:, None, None] if name == "CONV_2D" else taps
    scales = 2.0 ** rng.integers(*exponents, channels, endpoint=True) * rng.choice(
        [1, 1.5, 1.2345, 1.9999999], channels
    )
    coding = {"scale": scales, "axis": 3 * is_depthwise}
    if dtype == "uint8":
        coding = {"scale": scales[0], "zero_point": choice(rng, 0, 128, 255)}
    biases = rng.integers(-largest_bias, largest_bias, channels) >> rng.integers(0, 12, channels)
    biases[-2:] = -largest_bias, largest_bias - 1
    bias_type = "int64" if dtype == "int16" and (largest_bias > 2**31 or rng.random() < 0.5) else "int32"
    inputs = [x, cases.constant(taps, coding), cases.constant(biases.astype(bias_type), {"scale": coding["scale"]})]
    options = {"fused_activation_function": choice(rng, "NONE", "RELU")}
    options |= {} if name == "FULLY_CONNECTED" else UNIT_STRIDES | {"padding": "VALID"}
    options |= {} if is_depthwise else bias_option(Format(dtype, "INT8", bias_type))
    cases.op(name, inputs, coding={"scale": 1, "zero_point": zero_points[1]}, **options)


def test_extreme_scales_zero_points_and_biases(cases, target):
    rng = cases.rng
    for exponents in (-40, -28), (-31, -20), (-24, -10), (-9, -3), (-3, -1), (-2, 3), (3, 11), (11, 28):
        dtype = choice(rng, "int8", "int8", "uint8", "int16" if exponents[1] < 12 else "int8")
        name = choice(rng, "CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
        largest_bias = 2 ** choice(rng, 1, 10, 24, 30, 31, 35 if dtype == "int16" else 31)
        extreme_layer(cases, name, dtype, exponents, largest_bias, choice(rng, 1, 2, 170, 700), target.lanes + 1)
    cases.check(target)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_winograd_holds_the_largest_sums(cases, dtype):
    info, zero_point = np.iinfo(dtype), 255 * (dtype == "uint8")
    x = cases.given(np.full((1, 12, 12, 448), info.max, dtype), {"scale": 1, "zero_point": info.min})
    weights = cases.constant(np.full((32, 3, 3, 448), info.min, dtype), {"scale": 2**-21, "zero_point": zero_point})
    cases.op("CONV_2D", [x, weights], coding={"scale": 1, "zero_point": info.max}, **UNIT_STRIDES)
    with spy(winograd, "convolution") as calls:
        cases.check(next(target for target in ON_HARDWARE if not target.byte_dot))
    assert len(calls) == COMPILATIONS


@pytest.mark.parametrize("asymmetric", [False, True])
def test_hybrid_rows_of_any_range(cases, target, asymmetric):
    rows = random_array(cases.rng, (9, around(cases.rng, target.lanes) + 2), np.float32)
    rows[0], rows[1], rows[2], rows[3] = 0, 1, abs(rows[2]), -abs(rows[3])
    rows[4, -1], rows[5, 0] = np.nan, np.nan
    rows[6] = np.round(rows[6] * 20) / 2  # ties
    identity = cases.constant(np.eye(rows.shape[1], dtype=np.int8), {"scale": 1})
    for factor in 1, 1e-30, 1e30:
        x = cases.given(rows * np.float32(factor))
        codes = cases.op("FULLY_CONNECTED", [x, identity], asymmetric_quantize_inputs=asymmetric)
        cases.op("DIV", [codes, np.float32(factor)])
    cases.check(target, tolerance=1e-6)


def test_no_nan_or_infinity_is_lost(cases):
    image = random_array(cases.rng, (1, 14, 14, 32), np.float32)
    image[0, 2, 3, 0], image[0, 7, 13, 31], image[0, 11, 0, 5] = np.nan, np.inf, -np.inf
    x = cases.given(image)
    for channels, kernel in (32, (3, 3)), (1, (3, 5)), (17, (1, 1)):
        cases.convolution(FLOAT, x, channels, kernel, activation="RELU")
    cases.depthwise(FLOAT, x, activation="RELU6")
    cases.transposed(FLOAT, x, (28, 28), 3, (3, 3), strides=(2, 2))
    cases.check()
