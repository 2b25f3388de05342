"""Each pass does its job, as the profile and the arena's plan show, and changes no result."""

import numpy as np
import pytest

from tests.support.compiled import Cases, ints, program_of, seeded
from tests.support.layers import FLOAT, HYBRID, INT8


@pytest.fixture
def cases(request, monkeypatch):
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    return Cases(seeded(request.node.name))


def groups(interpreter):
    """The names of the ops that run as one."""
    return [set(timing.names) for timing in interpreter.profile(1)]


def inner_bytes(interpreter):
    """All that the arena holds besides the inputs and the outputs."""
    program = program_of(interpreter)
    return sum(spec.nbytes for spec in program.planned if spec not in (*program.inputs, *program.outputs))


def test_reshapes_and_slices_are_views(cases):
    x = cases.reshape(cases.input((6, 40)), 1, 6, 5, 8)
    cases.convolution(FLOAT, cases.slice(x, slice(None), slice(1, None, 2)), 16)
    interpreter = cases.check()
    assert (groups(interpreter), inner_bytes(interpreter)) == ([{"RESHAPE", "STRIDED_SLICE", "CONV_2D"}], 0)


def test_transposes_cancel(cases):
    x = cases.transpose(cases.convolution(FLOAT, cases.input((1, 5, 6, 8)), 16), 0, 3, 1, 2)
    cases.transpose(cases.op("TANH", [x]), 0, 2, 3, 1)
    interpreter = cases.check()
    assert (groups(interpreter), inner_bytes(interpreter)) == ([{"CONV_2D", "TRANSPOSE", "TANH"}], 0)


@pytest.mark.parametrize("format", [FLOAT, INT8[1]], ids=str)
def test_activations_and_residuals_join_their_producer(cases, format):
    x = cases.input((1, 5, 5, 16), format.x)
    cases.op("RELU6", [cases.op("ADD", [cases.convolution(format, x, 16), x])])
    assert {"CONV_2D", "ADD", "RELU6"} <= groups(cases.check())[-1]


def test_a_chain_needs_no_memory_and_still_gives_its_inner_outputs(cases):
    x = cases.input((100,))
    cases.output(inner := cases.op("EXP", [cases.op("NEG", [x])]))
    cases.op("MUL", [cases.op("ADD", [inner, x]), inner])
    interpreter = cases.check()
    assert (groups(interpreter), inner_bytes(interpreter)) == ([{"NEG", "EXP", "ADD", "MUL"}], 0)


def test_a_chain_of_any_length(cases):
    x = y = cases.input((9,))
    for _ in range(1200):
        y = cases.op("SUB", [x, y])
    cases.check(tolerance=0)


def test_an_op_that_reads_its_input_in_two_orders_waits_for_all_of_it(cases):
    x = cases.dense(FLOAT, cases.input((40, 8)), 40)
    cases.op("SUB", [x, cases.transpose(x, 1, 0)])
    assert len(groups(cases.check())) == 2


def test_padding_folds_into_its_consumer(cases):
    x = cases.pad(cases.convolution(FLOAT, cases.input((1, 6, 6, 4)), 16), [(0, 0), (1, 1), (0, 2), (0, 0)])
    cases.depthwise(FLOAT, x, padding="VALID")
    assert inner_bytes(cases.check()) == 4 * np.prod(x.shape)


def test_producers_write_straight_into_a_concatenation(cases):
    x = cases.input((1, 4, 4, 8))
    cases.op("RELU", [cases.join([cases.convolution(FLOAT, x, channels) for channels in (16, 32)], 3)])
    interpreter = cases.check()
    assert (len(groups(interpreter)), inner_bytes(interpreter)) == (2, 0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantised_steps_after_a_table_become_one_table(cases, dtype):
    info = np.iinfo(dtype)
    x = cases.given(np.arange(info.min, info.max + 1).astype(dtype))
    gated = cases.op("MUL", [x, cases.op("GELU", [x])], coding=cases.coding(dtype))
    shift = cases.constant(np.array([5], dtype), cases.coding(dtype))
    cases.op("QUANTIZE", [cases.op("ADD", [gated, shift], pot_scale_int16=False)], dtype="int8")
    (timing,) = cases.check().profile(1)
    assert set(timing.names) == {"GELU", "MUL", "ADD", "QUANTIZE"}
    table_bytes = max(cases.values[0].size, 4 * 256)
    assert timing.bytes_moved <= cases.values[0].size * (info.bits // 8 + 1) + table_bytes


def test_a_table_is_not_made_of_two_inputs(cases):
    x, y = (cases.op("GELU", [cases.input((300,), "int8")]) for _ in "xy")
    cases.op("MUL", [x, y])
    cases.op("ADD", [x, cases.input((1,), "int8")])
    cases.check()


@pytest.mark.parametrize("shape", [(2, 50, 3), (1031, 5), (7, 1, 63)])
def test_short_rows_with_constants_for_each_channel(cases, shape):
    scales, shifts = cases.rng.normal(size=(2, shape[-1])).astype(np.float32)
    cases.op("ADD", [cases.op("MUL", [cases.input(shape), scales]), shifts])
    cases.op("PRELU", [cases.slice(cases.input(shape), *[slice(None, None, -1)] * len(shape)), scales])
    assert inner_bytes(cases.check()) == 0


def test_in_place_ops_are_right(cases):
    x = cases.dense(FLOAT, cases.input((20, 8)), 50)
    for _ in range(2):
        x = cases.op("SUB", [x, cases.op("MEAN", [x, ints(1)], (20, 1), keep_dims=True)])
    cases.dense(FLOAT, x, 16)
    assert inner_bytes(cases.check()) < 2 * 4 * 20 * 50


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("format", "stride"), [(FLOAT, 1), (INT8[1], 2)], ids=str)
def test_a_wide_tensor_is_never_whole(cases, format, stride, threads):
    wide = cases.convolution(format, cases.input((1, 301, 120, 8), format.x), 96, activation="RELU6")
    cases.convolution(format, cases.depthwise(format, wide, strides=(stride, stride)), 8)
    interpreter = cases.check(threads=threads, runs=2)
    assert any({"CONV_2D", "DEPTHWISE_CONV_2D"} <= group for group in groups(interpreter))
    assert inner_bytes(interpreter) < np.prod(wide.shape) * np.dtype(format.x).itemsize * 0.7


@pytest.mark.parametrize("threads", [1, 2])
def test_row_tiles_of_hybrid_layers(cases, threads):
    cases.depthwise(FLOAT, cases.convolution(HYBRID[1], cases.input((2, 70, 64, 32)), 32, (3, 3)))
    cases.check(threads=threads)
