"""The cheap formulas that take the place of fixed-point ones, and the layouts that go with them."""

from itertools import product

import numpy as np
import pytest

from flatlite.compiler.ir.printer import printed
from flatlite.compiler.lowering.tables import all_codes
from flatlite.compiler.pipeline import Compiler
from flatlite.ops.numerics.quantization import Multiplier
from tests.support.compiled import COMPILATIONS, around, invoke, load
from tests.support.layers import INT8, UINT8, choice
from tests.support.oracle import random_array

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


@pytest.fixture
def final_ir(monkeypatch):
    """The text of all tasks, as they are scheduled."""
    lines, show = [], Compiler.observer.tasks

    def tasks(after, tasks, *buffers):
        show(after, tasks, *buffers)
        lines.extend(printed(tasks) if after == "packing" else [])

    monkeypatch.setattr(Compiler.observer, "tasks", tasks)
    return lambda: "\n".join(lines)


def at_steps(rng, factors):
    """For each factor, the first total that gives some code or other."""
    multiplier, codes = Multiplier.of(factors), rng.integers(-130, 130, len(factors))
    low, high = (np.full(len(factors), bound) for bound in (-(2**30), 2**30))
    for _ in range(32):
        middle = (low + high) // 2
        is_enough = multiplier.apply(middle) >= codes
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return high


@pytest.mark.parametrize("exponents", [(-1, 4), (-8, -1), (-16, -8), (-34, -15)], ids=str)
def test_totals_on_both_sides_of_a_step(cases, target, exponents, final_ir):
    rng, channels = cases.rng, 600
    factors = np.float32(
        2.0 ** rng.integers(*exponents, channels) * rng.choice([1, 1.5, *rng.uniform(1, 2, 6)], channels)
    )
    x = cases.given(np.arange(-2, 3, dtype=np.int8).reshape(1, 1, -1, 1), {"scale": 1, "zero_point": 0})
    weights = cases.constant(np.ones((channels, 1, 1, 1), np.int8), {"scale": factors})
    bias = cases.constant(at_steps(rng, factors.astype(np.float64)).astype(np.int32), {"scale": factors})
    for activation in "NONE", "RELU":
        coding = {"scale": 1, "zero_point": choice(rng, -128, 0, 5, 127)}
        cases.op("CONV_2D", [x, weights, bias], coding=coding, fused_activation_function=activation, **UNIT_STRIDES)
    cases.check(target)
    assert ("scale_in_floats" in final_ir()) == target.can_round_down
    assert ("scale_by_rounding_shift" in final_ir()) == target.has_rounding_shift


def test_steps_on_both_sides_of_16_bits_saturate(cases, target):
    x = cases.given(np.int8([-128, -1, 0, 1, 127]).repeat(8).reshape(1, 1, -1, 1), {"scale": 1, "zero_point": 0})
    weights = cases.constant(np.int8([127, -127] * 8).reshape(-1, 1, 1, 1), {"scale": 0.25})
    for steps in 2**14, 2**15, 2**16, 2**24:
        bias = cases.constant(np.int32([1, 1, -1, -1] * 4) * 4 * steps, {"scale": 0.25})
        coding = {"scale": 1, "zero_point": choice(cases.rng, -128, 3, 127)}
        cases.op("CONV_2D", [x, weights, bias], coding=coding, **UNIT_STRIDES)
    cases.check(target)


def test_a_faint_channel_with_many_steps_keeps_the_integer_formula(cases, final_ir):
    x = cases.given(np.full((1, 1, 300, 4096), 127, np.int8), {"scale": 1, "zero_point": -128})
    weights = cases.constant(np.int8([127, -128]).repeat(4096).reshape(2, 1, 1, -1), {"scale": 1.3 * 2**-21})
    cases.op("CONV_2D", [x, weights], coding={"scale": 1, "zero_point": 0}, **UNIT_STRIDES)
    cases.check()
    assert "scale_in_floats" not in final_ir()


def test_floats_after_a_convolution_round_to_nearest(cases):
    codes = cases.convolution(INT8[1], cases.input((1, 8, 8, 3), "int8"), 16)
    cases.op("DIV", [cases.op("DEQUANTIZE", [codes], dtype="float32"), np.float32(3)])
    cases.check(tolerance=0)
    assert np.float32(1) / np.float32(3) == np.float32(0.33333334)  # and so does the caller


def test_every_pair_of_bytes_is_added_exactly(cases, target, final_ir):
    rng = cases.rng
    for name, dtype in product(("ADD", "SUB"), ("int8", "uint8")):
        codes = all_codes(np.dtype(dtype))
        operands = [cases.given(each, cases.coding(dtype, rng.uniform(1, 9))) for each in (codes[:, None], codes)]
        cases.op(name, operands, coding=cases.coding(dtype, 8), fused_activation_function=choice(rng, "NONE", "RELU"))
    cases.check(target)


@pytest.mark.parametrize(("scales", "formula"), [((0.031, 0.047, 0.059), "weighted_sum("), ((1, 1, 0.001), " add(")])
def test_the_fixed_point_sum_remains_where_no_linear_one_is_proved(cases, scales, formula, final_ir):
    codes, codings = all_codes(np.dtype(np.int8)), [{"scale": scale, "zero_point": 3} for scale in scales]
    cases.op("ADD", list(map(cases.given, (codes[:, None], codes), codings)), coding=codings[2])
    cases.check()
    assert formula in final_ir()


def test_depthwise_on_bytes(cases, target, final_ir):
    rng = cases.rng
    cases.avoids_lowest_weight = True
    for rows in 2, 3, 4, 5, 8:
        x = cases.input((1, rows + 1, choice(rng, 7, 8, 9, 17), around(rng, max(target.lanes, 8)) + 1), "int8")
        cases.depthwise(INT8[1], x, (rows, choice(rng, 3, 5)), strides=(choice(rng, 1, 2),) * 2)
    cases.check(target)
    assert ("reduce dot int32" in final_ir()) == bool(target.best_byte_dot)


@pytest.mark.parametrize("zero_point", [0, 131, 255])
def test_unsigned_weights_with_any_zero_point(cases, target, zero_point, final_ir):
    x, channels = cases.input((1, 5, 4, 7), "uint8"), 2 * target.lanes + 1
    weights = random_array(cases.rng, (channels, 3, 3, 7), "uint8")
    weights = cases.constant(weights, {"scale": 1 / 2000, "zero_point": zero_point})
    cases.op("CONV_2D", [x, weights], coding=cases.coding("uint8", 16), padding="SAME", **UNIT_STRIDES)
    cases.check(target)
    if not target.paired_dot or target.byte_dot:  # a paired dot depends on the weights
        assert f"matmul {(target.byte_dot or target.word_dot).x}" in final_ir()


def test_no_copy_only_changes_signedness(cases, target, final_ir):
    format = choice(cases.rng, INT8[1], UINT8)
    first = cases.convolution(format, cases.input((1, 4, 4, 8), format.x), 2 * target.lanes)
    both = cases.join([first, cases.pool("MAX_POOL_2D", first, (1, 1))], 3)
    for x in first, both:
        cases.convolution(format, x, 2 * target.lanes)
    cases.check(target)
    assert not target.byte_dot or final_ir().count("elementwise over") <= COMPILATIONS  # the model's input


def test_x86_takes_denormal_products_as_0_and_other_functions_still_read_them(cases, target):
    tiny, huge = cases.given(np.full((1, 8), 1e-40, np.float32)), np.full((8, 8), 1e30, np.float32)
    cases.op("FULLY_CONNECTED", [tiny, huge])
    cases.op("MUL", [tiny, np.float32(0.5)])
    cases.op("LOG", [tiny])
    products, halves, logs = invoke(load(cases.build(), target), cases.values)
    if target.machine:
        assert products.any() == halves.any() == (target.machine != "x86_64")
    np.testing.assert_allclose(logs, np.log(1e-40), rtol=1e-6)
    assert np.float32(1e-40) * np.float32(0.5) > 0
