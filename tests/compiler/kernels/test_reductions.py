"""Pools, reductions and softmax."""

from itertools import product

import numpy as np
import pytest

from tests.support.compiled import around, assert_native, ints, load
from tests.support.layers import ACTIVATIONS, choice, sizes
from tests.support.oracle import random_array
from tests.support.resizing import run_at

TYPES = "float32", "int8", "uint8", "int16"


def random_axes(rng, rank):
    return ints(*rng.permutation(rank)[: rng.integers(1, rank + 1)])


def test_pools(cases, target):
    rng = cases.rng
    for name in "MAX_POOL_2D", "AVERAGE_POOL_2D":
        for dtype in TYPES:
            channels = choice(rng, 1, 3, around(rng, target.lanes), around(rng, target.vector_bytes))
            x = cases.input((choice(rng, 1, 2), rng.integers(4, 7), rng.integers(4, 24), channels), dtype)
            options = {"strides": sizes(rng, 2, 1, 3), "padding": choice(rng, "SAME", "VALID")}
            cases.pool(name, x, sizes(rng, 2, 1, 4), activation=choice(rng, *ACTIVATIONS), **options)
    cases.op(
        "AVERAGE_POOL_2D_NCHW", [cases.input((2, 2, 5, around(rng, 8)))], custom=True, kernel=[2, 3], stride=[2, 1]
    )
    cases.check(target)


def test_reductions(cases, target):
    rng = cases.rng
    for name, types in {
        "MEAN": TYPES,
        "SUM": (*TYPES, "int32", "int64"),
        "REDUCE_MAX": (*TYPES, "int32", "int64"),
        "REDUCE_MIN": (*TYPES, "int32", "int64"),
        "REDUCE_PROD": ("int32", "int64"),
    }.items():
        for dtype in rng.permutation(types)[:2].tolist():
            shape = (2, choice(rng, 1, 3, target.lanes + 1), around(rng, choice(rng, 1, 1, 16) * target.lanes))
            x = cases.input(shape, dtype)
            coding = cases.coding(dtype, 4 if name == "MEAN" else 200) if name in ("MEAN", "SUM") else None
            cases.op(name, [x, random_axes(rng, 3)], coding=coding, keep_dims=choice(rng, False, True))
    cases.op("REDUCE_PROD", [cases.input((5, target.lanes + 1)), ints(choice(rng, 0, 1))])
    for name, share in ("REDUCE_ANY", 0.05), ("REDUCE_ALL", 0.95):
        cases.op(name, [cases.given(rng.random((9, 2 * target.lanes + 1)) < share), ints(choice(rng, 0, 1))])
    cases.check(target)


def unusual_rows(rng, width):
    rows = random_array(rng, (9, width), np.float32)
    rows[0, 0] = rows[1, -1] = rows[2] = rows[3, 0] = np.nan
    rows[3, 1:] = rows[4] = rows[5, 0] = -np.inf
    rows[6, -1], rows[7] = np.inf, 1
    return rows


def test_nans_and_infinities(cases, target):
    rows = unusual_rows(cases.rng, around(cases.rng, target.lanes) + 2)
    x, turned = cases.given(rows), cases.given(rows.T)
    for name in "REDUCE_MAX", "REDUCE_MIN", "SUM":
        cases.op(name, [x, ints(1)])
        cases.op(name, [turned, ints(0)])
    for name in "ARG_MAX", "ARG_MIN":
        cases.op(name, [x, ints(1)], dtype="int32", output_type="INT32")
    cases.op("SOFTMAX", [x], beta=1.0)
    cases.op("LOG_SOFTMAX", [x])
    cases.pool("MAX_POOL_2D", cases.given(rows.T[None, None]), (1, 3))
    cases.check(target)


def test_arg_max_takes_the_first(cases, target):
    rng = cases.rng
    for dtype in "float32", "int8", "uint8", "int32", "bool":
        shape = (2, choice(rng, 1, target.lanes + 1), around(rng, choice(rng, 1, 16) * target.lanes))
        x, out = cases.given(rng.integers(-20, 20, shape).astype(dtype)), choice(rng, "int32", "int64")
        name = choice(rng, "ARG_MAX", "ARG_MIN")
        cases.op(name, [x, ints(choice(rng, 0, 1, 2, 2))], dtype=out, output_type=out.upper())
    cases.check(target)


def test_softmax(cases, target):
    rng = cases.rng
    for dtype, coding in ("float32", {}), ("int8", {"zero_point": -128}), ("uint8", {"zero_point": 0}):
        shape = (choice(rng, 1, 3, target.lanes + 1), choice(rng, 1, 2, around(rng, target.lanes), 1001))
        x = cases.input(shape, dtype, cases.coding(dtype, choice(rng, 0.1, 4, 30, 1000)))
        cases.op("SOFTMAX", [x], coding=coding and {"scale": 1 / 256, **coding}, beta=choice(rng, 1.0, 0.3, 20.0))
    x = cases.input((3, around(rng, target.lanes)), "int16", cases.coding("int16", choice(rng, 0.1, 4, 30, 1000)))
    cases.op("SOFTMAX", [x], coding={"scale": 2**-15}, beta=1.0)
    cases.op("LOG_SOFTMAX", [cases.given(100 * random_array(rng, (3, around(rng, target.lanes)), np.float32))])
    options = choice(rng, {}, {"joint": True}, {"disable_softmax": True})
    cases.op("SPATIAL_SOFTMAX_2D", [cases.input((3, 5, 7)), np.float32(0.7)], custom=True, **options)
    cases.check(target)


def test_normalisations(cases, target):
    rng = cases.rng
    image = random_array(rng, (2, 1, 3, choice(rng, 1, around(rng, target.lanes))), np.float32)
    image[0, 0, 1] = 0
    cases.op("L2_NORMALIZATION", [x := cases.given(image)])
    cases.op("LOCAL_RESPONSE_NORMALIZATION", [x], radius=choice(rng, 0, 2, 20), bias=1.5, alpha=0.3, beta=0.75)
    cases.check(target)


def test_spare_lanes_stay_inside_the_softmax_table(cases, monkeypatch):
    monkeypatch.setenv("FLATLITE_GUARD", "start")
    x = cases.given(np.full((3, 5), -128, np.int8))
    cases.op("SOFTMAX", [x], coding={"scale": 1 / 256, "zero_point": -128}, beta=1.0)
    cases.check()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantised_sums_over_an_axis_that_varies(cases, target, dtype):
    """Their multiplier and offset then come at run time."""
    x = cases.input((2, 5, target.lanes + 1), dtype)
    for name, span in product(("MEAN", "SUM"), (0.01, 1, 300)):
        cases.op(name, [x, ints(1)], coding=cases.coding(dtype, span))
        cases.op(name, [x, ints(1, 2)], coding=cases.coding(dtype, span))
    native, plain = (load(cases.build(), each, allocate=False) for each in (target, None))
    for terms in 7, 8, 9, 2, 31, 100:
        values = [random_array(cases.rng, (2, terms, target.lanes + 1), dtype)]
        assert run_at(native, values) == run_at(plain, values)
    assert_native(native)
