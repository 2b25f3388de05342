"""A run pauses, for Ctrl-C and the time limit, as often as its work calls for, whatever sizes came before."""

from unittest import mock

import numpy as np
import pytest

from flatlite import LimitError, Limits
from flatlite.compiler.runner import Runner
from flatlite.interpreter.execute.loaded_model import LoadedModel
from tests.support.compiled import Cases, assert_native, ints, invoke, load, seeded, short_stages
from tests.support.layers import FLOAT, HYBRID_INT4, INT8
from tests.support.oracle import assert_same, random_array
from tests.support.resizing import run_at

STAGE_COST = 20_000


def attention(cases, shape):
    x = cases.input(shape)
    weights = cases.op("SOFTMAX", [cases.op("BATCH_MATMUL", [x, x], adj_y=True)], beta=0.1)
    cases.op("BATCH_MATMUL", [weights, x])


def gram_matrix(cases, shape):
    x = cases.input(shape)
    cases.op("BATCH_MATMUL", [x, x], adj_y=True)


def outer_sum(cases, shape):
    x = cases.input(shape)
    cases.op("ADD", [x, cases.transpose(x, 1, 0)])


def convolution(cases, shape):
    cases.convolution(INT8[1], cases.input(shape, "int8"), 40, (5, 5))


def small_weights(cases, shape):
    cases.dense(HYBRID_INT4[1], cases.input(shape), 256)


def pool(cases, shape):
    cases.pool("MAX_POOL_2D", cases.input(shape), (11, 11))


def arg_max(cases, shape):
    cases.op("ARG_MAX", [cases.input(shape), ints(1)], dtype="int32", output_type="INT32")


def running_sum(cases, shape):
    cases.op("CUMSUM", [cases.input(shape), np.int32(0)])


def softmax(cases, shape):
    cases.op("SOFTMAX", [cases.input(shape)], beta=1.0)


def recurrent(cases, shape):
    batch, _, depth = shape
    weights = [random_array(cases.rng, (depth, depth), "float32") / np.float32(depth) for _ in range(2)]
    inputs = [cases.input(shape), *weights, np.zeros(depth, np.float32), cases.builder.variable((batch, depth))]
    cases.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, time_major=False, fused_activation_function="TANH")


def pauses_in_a_run(interpreter, x):
    with mock.patch.object(Runner, "_resumed", autospec=True, side_effect=Runner._resumed) as resumed:
        results = run_at(interpreter, [x])
    return resumed.call_count, results


# A model, the shape that is traced, and a larger one which the trace's bound on an input's growth would allow.
GROWING = [
    (attention, (1, 40, 32), (1, 159, 32)),
    (gram_matrix, (1, 50, 64), (1, 199, 64)),
    (outer_sum, (150, 1), (599, 1)),
    (convolution, (1, 8, 8, 32), (1, 15, 17, 32)),
    (arg_max, (64, 1000), (65, 3900)),
    (running_sum, (1000, 64), (3900, 65)),
    (softmax, (50, 250), (190, 260)),
    (gram_matrix, (64, 4, 256), (2, 400, 256)),  # the axis that was cut becomes the short one
]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("model", "traced", "larger"), GROWING, ids=[case[0].__name__ for case in GROWING])
def test_a_smaller_shape_before_takes_no_pauses_away(model, traced, larger, threads):
    cases = Cases(seeded("pauses"))
    model(cases, tuple(1 if a == b == 1 else a + (a != b) for a, b in zip(traced, larger, strict=True)))
    small, large = (random_array(cases.rng, shape, cases.values[0].dtype) for shape in (traced, larger))
    with short_stages(STAGE_COST):
        seasoned = load(cases.build(), threads=threads)
        run_at(seasoned, [small])
        pauses, results = pauses_in_a_run(seasoned, large)
        fresh_pauses, fresh_results = pauses_in_a_run(load(cases.build(), threads=threads, allocate=False), large)
    assert results == fresh_results
    assert fresh_pauses >= 2
    assert pauses >= max(fresh_pauses // 2, 2)


# A model, a shape with no long axis in its grid, and the multiply-adds or comparisons that it takes.
COMPACT = [
    (gram_matrix, (3, 3, 3, 4, 20_000), 27 * 4 * 4 * 20_000),
    (attention, (3, 3, 48, 128), 9 * 48 * 48 * 2 * 128),
    (convolution, (3, 4, 4, 256), 48 * 40 * 25 * 256 // 4),  # four bytes may take one instruction
    (small_weights, (4, 8192), 4 * 256 * 8192 // 8),
    (pool, (5, 5, 5, 80), 125 * 80 * 121),
    (recurrent, (16, 2, 256), 2 * 16 * 2 * 256 * 256),  # one turn is too long for a stage
]


@pytest.mark.parametrize(("model", "shape", "work"), COMPACT, ids=[case[0].__name__ for case in COMPACT])
def test_a_task_with_no_long_axis_is_cut_along_several(cases, model, shape, work):
    model(cases, shape)
    stage_cost = work // 16 // 36  # at 16 operations a cycle, the work takes 36 stages
    with short_stages(stage_cost):
        assert_native(interpreter := load(cases.build()))
        pauses, _ = pauses_in_a_run(interpreter, cases.values[0])
        interpreter.reset_all_variables()
        assert_same(invoke(interpreter, cases.values), invoke(load(cases.build(), None), cases.values), 1e-4)
    assert pauses >= 12


def test_stages_that_each_grow_a_little_add_up_to_a_pause():
    cases = Cases(seeded("layers"))
    x = cases.input((9, 64))
    for _ in range(12):
        x = cases.dense(FLOAT, x, 64)
    with short_stages(60_000):
        interpreter = load(cases.build(), limits=Limits(invoke_seconds=1e-9))
        run_at(interpreter, [np.zeros((10, 64), np.float32)])  # too short to look at the clock
        with mock.patch.object(LoadedModel, "prepare") as prepare, pytest.raises(LimitError):
            run_at(interpreter, [np.zeros((39, 64), np.float32)])
    assert not prepare.called
