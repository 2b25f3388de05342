"""`numerics="micro"`, against the `tflite-micro` package."""

import numpy as np
import pytest

from flatlite import OpError
from flatlite.ops.builtin import micro
from tests.fuzz.mismatch import leaks
from tests.support.compiled import HOST, Cases, invoke, load, seeded
from tests.support.micro import MAKERS, on_micro, with_shapes
from tests.support.micro_variants import (
    VARIANTS,
    convolutions,
    drawn,
    drawn_with_zero_points,
    sums,
    totals,
    with_zero_points,
)
from tests.support.oracle import assert_same

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def variant_cases(name, dtype):
    VARIANTS[name, dtype](cases := Cases(seeded(name + dtype)), name, dtype)
    return cases


def assert_matches_micro(cases, *targets):
    """Twice, for the state."""
    pytest.importorskip("tflite_micro")
    wanted = on_micro(with_shapes(cases.build()), [cases.values] * 2)
    for target in targets:
        interpreter = load(cases.build(), target, numerics="micro")
        for want in wanted:
            assert_same(invoke(interpreter, cases.values), want)


def test_each_variant_has_cases():
    assert {(name, dtype) for name, step in micro._VARIANTS.items() for dtype in step.types} == set(VARIANTS)


@pytest.mark.parametrize(("name", "dtype"), VARIANTS)
def test_a_variant_gives_micro_s_integers(name, dtype):
    is_costly = name in (LSTM, "FULLY_CONNECTED")  # the compiler's tests run these natively, on every target
    assert_matches_micro(variant_cases(name, dtype), *([None] if is_costly else [None, HOST]))


@pytest.mark.parametrize(("name", "dtype"), [key for key in VARIANTS if key[0] != LSTM])
def test_the_default_gives_other_integers_or_refuses(name, dtype):
    cases = variant_cases(name, dtype)
    ours = invoke(load(cases.build(), None, numerics="micro"), cases.values)
    if VARIANTS[name, dtype] in (convolutions, drawn_with_zero_points, sums, totals) and dtype == "int16":
        with pytest.raises(OpError, match="has zero point"):
            load(cases.build(), None)
    else:
        assert not all(map(np.array_equal, ours, invoke(load(cases.build(), None), cases.values)))


@pytest.mark.parametrize("name", ["LEAKY_RELU", "QUANTIZE", "RELU6", LSTM])
def test_other_int16_ops_take_zero_points_as_micro_does(name):
    with_zero_points(cases := Cases(seeded(name)))
    drawn(cases, name, "int16")
    assert_matches_micro(cases, None)


def test_the_other_ops_need_no_variant():
    cases = Cases(seeded("others"))
    for (name, dtype), make in MAKERS.items():
        if name != LSTM:
            make(cases, name, dtype, 4096)
    assert_matches_micro(cases, None)


@pytest.mark.parametrize("name", ["ADD_N", "CUMSUM"])
def test_wrong_tensors_are_refused_in_our_words(name):
    assert list(leaks([variant_cases(name, "int8").build()], numerics="micro")) == []
