import struct

import numpy as np
import pytest

from flatlite import ModelBuilder
from tests.support.compiled import TESTED_TARGETS, assert_native, invoke, load, seeded
from tests.support.oracle import assert_same, random_array

pytestmark = pytest.mark.parametrize("target", TESTED_TARGETS.values(), ids=TESTED_TARGETS)


def check(builder, inputs, target):
    native = load(builder, target)
    assert_native(native)
    assert_same(invoke(native, inputs), invoke(load(builder, None), inputs))


def test_flatten_fully_connected(target):
    rng, b = seeded("flatten"), ModelBuilder()
    x = random_array(rng, (2, 7, 3, 2), "float32")
    given = b.input("x", x.shape)
    for channels in target.lanes - 1, target.lanes, 2 * target.lanes + 1:
        weights, bias = (random_array(rng, shape, "float32") for shape in [(6, channels), (1, channels)])
        b.output(b.custom("FLATTEN_FULLY_CONNECTED", [given, weights, bias], in_num_col_dims=2))
    check(b, [x], target)


def test_mediapipe_s_transposed_convolution(target):
    rng, b = seeded("transposed"), ModelBuilder()
    x = random_array(rng, (1, 5, 6, 3), "float32")
    given = b.input("x", x.shape)
    for padding, kernel, channels in (1, 2, 1), (1, 3, target.lanes), (2, 3, target.lanes + 1):
        weights, bias = (random_array(rng, shape, "float32") for shape in [(channels, kernel, kernel, 3), channels])
        b.output(
            b.custom("Convolution2DTransposeBias", [given, weights, bias], options=struct.pack("3i", padding, 2, 2))
        )
    check(b, [x], target)


def test_spatial_softmax(target):
    rng, b = seeded("spatial"), ModelBuilder()
    fields = [random_array(rng, (2, 3, target.lanes + more), "float32") for more in (-1, 0, 1)]
    for number, x in enumerate(fields):
        b.output(b.custom("SPATIAL_SOFTMAX_2D", [b.input(f"x{number}", x.shape), np.float32([0.5])]))
    check(b, fields, target)


def test_a_composite_is_inlined(target):
    b, x = ModelBuilder(), random_array(seeded("composite"), (3, target.lanes + 1), "float32")
    body = b.subgraph("square")
    inner = body.input("x", x.shape)
    body.output(body.op("MUL", [inner, inner]))
    squared = b.op(
        "STABLEHLO_COMPOSITE", [b.input("x", x.shape)], name="square", decomposition_subgraph_index=body.index
    )
    b.output(b.op("NEG", [squared]))
    check(b, [x], target)
    assert [timing.names for timing in load(b, target).profile(1)] == [("STABLEHLO_COMPOSITE", "NEG")]
