"""SPARSE_OUTPUT_FULLY_CONNECTED's kernel against its NumPy op, in every form."""

import numpy as np
import pytest

from flatlite import OpError
from flatlite.compiler.kernels.row_products import PREFETCH_DISTANCE, TILE_ROWS
from flatlite.jit import codegen
from tests.support.compiled import HOST, around, invoke, load, low_thresholds
from tests.support.layers import choice
from tests.support.oracle import random_array
from tests.support.resizing import run_at

ROWS = 13
FORMS = "float32", "float16", "one scale", "row scales", "typed uint8"
TOLERANCES = {form: 2e-5 if form.startswith("float") else 0 for form in FORMS}


def add_op(cases, form, batch, lookup_shape, depth, *, bias="float32", fed=False, index_type="int32"):
    rng = cases.rng
    if form.startswith("float"):
        values, coding = random_array(rng, (ROWS, depth), np.float32).astype(form), {}
    else:
        values = rng.integers(-128, 128, (ROWS, depth)).astype(np.uint8 if form == "typed uint8" else np.int8)
        coding = {"scale": rng.uniform(0.001, 0.01, ROWS if form == "row scales" else 1)}
    inputs = [
        cases.input((batch, depth)),
        cases.given(rng.integers(0, ROWS, lookup_shape).astype(index_type)),
        cases.given(values, coding) if fed else cases.constant(values, coding),
        bias and random_array(rng, ROWS, np.float32).astype(bias),
    ]
    cases.op("SPARSE_OUTPUT_FULLY_CONNECTED", inputs, custom=True)


@pytest.mark.parametrize("form", FORMS)
def test_depths_and_candidates_around_the_tile(cases, target, form):
    step = target.lanes if form.startswith("float") else 4 * target.lanes
    for offset in -1, 0, 1:
        add_op(cases, form, 3, (3, TILE_ROWS + offset), step + offset)
    add_op(cases, form, 2, (1, PREFETCH_DISTANCE + 3), around(cases.rng, step), bias=None, index_type="int64")
    add_op(cases, form, 5, (1,), around(cases.rng, step), bias="float16")
    add_op(cases, form, 1, (1, 1), 1)
    add_op(cases, form, 2, (2, 6), around(cases.rng, step), fed=True)
    cases.check(target, tolerance=TOLERANCES[form])


@pytest.mark.parametrize("form", ["float16", "row scales"])
def test_threads_share_the_queries_or_the_candidates(cases, target, form):
    add_op(cases, form, 7, (7, 9), 20)
    add_op(cases, form, 1, (1, 50), 20)
    with low_thresholds():
        cases.check(target, threads=choice(cases.rng, 2, 3), tolerance=TOLERANCES[form])


@pytest.mark.parametrize("form", ["float32", "row scales"])
def test_sizes_that_are_given_at_run_time_change_no_bit(cases, target, form):
    add_op(cases, form, 3, (3, 7), around(cases.rng, 4 * target.lanes), fed=form == "float32")
    cases.check_varying(target, share=1)


def test_the_largest_codes_do_not_saturate(cases, target):
    x = cases.given(np.float32([[1] * 200, [-1] * 200]))
    weights = cases.constant(np.int8([[-128] * 200, [127] * 200]), {"scale": 1.0})
    cases.op("SPARSE_OUTPUT_FULLY_CONNECTED", [x, cases.given(np.int32([[0, 1]])), weights], custom=True)
    [scores] = invoke(cases.check(target, tolerance=0), cases.values)
    np.testing.assert_allclose(scores, [[-25600, 25400], [25600, -25400]], rtol=1e-6)


@pytest.mark.parametrize("native", [HOST, None])
@pytest.mark.parametrize("wrong", [-1, ROWS, 2**31 - 1, -(2**62), 2**32])
@pytest.mark.parametrize("place", [(0, 0), (1, 5), (2, 10)])
def test_a_row_outside_the_weights_is_named(cases, native, wrong, place):
    add_op(cases, "float32", 3, (3, 11), 8, index_type="int64")
    cases.values[1][place] = wrong
    with pytest.raises(OpError, match=rf"row {wrong} is outside 0\.\.{ROWS - 1}"):
        invoke(load(cases.build(), native), cases.values)


@pytest.mark.parametrize("form", ["float32", "row scales"])
def test_the_number_of_candidates_varies_with_no_compile(cases, monkeypatch, form):
    add_op(cases, form, 3, (3, 6), 24)
    native, plain = load(cases.build()), load(cases.build(), None)
    x, lookup = cases.values
    run_at(native, [x, np.resize(lookup, (3, 9))])
    monkeypatch.setattr(codegen, "generate", None)
    for candidates in 2, 1, 21, 200, 8:
        values = [x, np.resize(lookup, (3, candidates))]
        for interpreter in native, plain:
            run_at(interpreter, values, runs=0)
        np.testing.assert_allclose(invoke(native, values), invoke(plain, values), atol=1e-4)
