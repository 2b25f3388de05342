import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from flatlite.base.errors import OpError
from flatlite.ops.contract import Spec
from flatlite.ops.custom.sparse_output_fully_connected import sparse_output_fully_connected
from flatlite.schema.builder import ModelBuilder
from flatlite.schema.model import Quantization
from tests.support.layers import assert_refused, evaluate, float_model

X = np.float32([[-1, 0, 1, 2, 3]])
WEIGHTS = np.float32([[-1, 0, 1, 2, 3], [0, 1, 2, 3, 4], [1, 2, 3, 4, 5]])
CODES = np.int8([[-25, 0, 25, 51, 76], [0, 25, 51, 76, 102], [25, 51, 76, 102, 127]])


def run(op, *inputs, **options):
    return evaluate(float_model(op, *(x.shape for x in inputs), custom=True, **options), *inputs)


def score(x, row, weights):
    builder = ModelBuilder()
    inputs = [builder.input("x", x.shape), builder.input("lookup", [1], np.int32)]
    inputs += [builder.constant(weights, scale=None if weights is WEIGHTS else 5 / 127), np.float32([1, 2, 3])]
    builder.output(builder.custom("SPARSE_OUTPUT_FULLY_CONNECTED", inputs))
    return evaluate(builder, x, np.int32([row]))


@pytest.mark.parametrize(("row", "exact", "hybrid"), [(0, 16, 15.96094), (1, 22, 22.04712), (2, 28, 28.05518)])
def test_sparse_output(row, exact, hybrid):
    assert score(X, row, WEIGHTS).tolist() == [exact]
    assert_allclose(score(X, row, CODES), [hybrid], atol=1e-5)
    assert_allclose(score(X, row, CODES.view(np.uint8)), [hybrid], atol=1e-5)


def test_sparse_output_quantises_each_row_alone():
    result = score(np.concatenate([X, 0 * X, 1000 * X]), 2, CODES)
    assert_allclose(result, [28.05518, 3, 25058.18], rtol=1e-6)
    assert result[1] == 3


@pytest.mark.parametrize("weights", [WEIGHTS, CODES])
@pytest.mark.parametrize("row", [-1, 3])
def test_sparse_output_checks_the_row(row, weights):
    with pytest.raises(OpError, match=rf"row {row} is outside 0\.\.2"):
        score(X, row, weights)


def rank(x, lookup, weights, bias=None, declared=(), **coding):
    builder = ModelBuilder()
    inputs = [builder.input("x", x.shape), builder.input("lookup", lookup.shape, lookup.dtype)]
    inputs += [builder.constant(weights, **coding), bias]
    builder.output(builder.custom("SPARSE_OUTPUT_FULLY_CONNECTED", inputs, builder.tensor(declared)))
    return evaluate(builder, x, lookup)


def test_sparse_output_scores_each_querys_candidates_or_a_shared_list():
    x, bias = np.concatenate([X, 2 * X]), np.float32([1, 2, 3])
    assert rank(x, np.int32([[2, 0], [1, 1]]), WEIGHTS, bias).tolist() == [[28, 16], [42, 42]]
    assert rank(x, np.int64([[2, 0, 2]]), WEIGHTS.astype(np.float16)).tolist() == [[25, 15, 25], [50, 30, 50]]
    assert rank(x, np.zeros((2, 0), np.int32), WEIGHTS).shape == (2, 0)


def test_sparse_output_scales_each_row_of_weights():
    scores = rank(X, np.int32([[2, 0]]), CODES, scale=[10 / 127, 1, 5 / 127])
    assert_allclose(scores, [[25.05518, 2 * 14.96094]], atol=2e-5)


def test_sparse_output_of_one_candidate_has_the_rank_that_the_file_declares():
    assert rank(X, np.int32([[2]]), WEIGHTS).tolist() == [[25]]
    assert rank(X, np.int32([[2]]), WEIGHTS, declared=[1]).tolist() == [25]


@pytest.mark.parametrize("lookup", [np.int32([0, 1]), np.zeros((2, 3), np.int32), np.float32([[0]])])
def test_sparse_output_refuses_another_lookup(lookup):
    with pytest.raises(OpError, match=r"expected int32 \[batch, candidates\]"):
        rank(X, lookup, WEIGHTS)


def prepared_score(rows, dtype):
    weights = Spec((rows, 5), dtype, Quantization(np.float32([5 / 127]), np.int64([0])))
    return sparse_output_fully_connected(Spec((1, 5)), Spec((1,), np.int32), weights, Spec((rows,)), out=Spec(()))


def test_only_the_hybrid_path_has_scratch():
    assert not prepared_score(3, np.float32).scratch
    prepared = prepared_score(3, np.int8)
    codes, scales = scratch = [np.empty(spec.shape, spec.dtype) for spec in prepared.scratch]
    prepared.op.run(X, np.int32([2]), CODES, np.float32([1, 2, 3]), scratch=scratch)
    assert codes.tolist() == [[-42, 0, 42, 85, 127]]
    assert scales.tolist() == [np.float32(3 / 127)]
    assert codes[0].astype(int) @ CODES[2] == 26941


def test_sparse_output_touches_one_row():
    rows = 2**24
    prepared = prepared_score(rows, np.int8)
    scratch = [np.empty(spec.shape, spec.dtype) for spec in prepared.scratch]
    weights, bias = np.broadcast_to(CODES[2], (rows, 5)), np.broadcast_to(np.float32(3), rows)
    tracemalloc.start()
    result = prepared.op.run(X, np.int32([rows - 1]), weights, bias, scratch=scratch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(result, [28.05518], atol=1e-5)
    assert peak < 2**20


@pytest.mark.parametrize(
    ("copies", "temperature", "options", "expected"),
    [
        (1, 1, {"disable_softmax": True}, [1 / 2, -2 / 3]),
        (1, 2, {"disable_softmax": True}, [1 / 4, -1 / 3]),
        (1, 1, {}, [0.0487854, -0.0650472]),
        (2, 1, {}, [0.0487854, -0.0650472]),
        (2, 1, {"joint": True}, [0.0243927, -0.0325236]),
    ],
)
def test_spatial_softmax(copies, temperature, options, expected):
    fields = np.zeros((copies, 3, 4), np.float32)
    fields[:, 1, 0] = fields[:, 2, 1] = 0.5
    result = run("SPATIAL_SOFTMAX_2D", fields, np.array(temperature, np.float32), **options)
    assert_allclose(result, [expected] * copies, rtol=0, atol=1e-7)


def test_the_temperature_can_be_read_back():
    builder = ModelBuilder()
    temperature = builder.constant(np.float32(1))
    builder.output(builder.custom("SPATIAL_SOFTMAX_2D", [builder.input("x", (1, 1, 1)), temperature]), temperature)
    coordinates, read_back = evaluate(builder, np.ones((1, 1, 1), np.float32))
    assert (coordinates.tolist(), read_back) == ([[-1, -1]], 1)


def test_average_pool():
    x = np.fromfunction(lambda n, c, h, w: 100 * n + 25 * c + 5 * h + w, (2, 2, 5, 5), dtype=np.float32)
    assert run("AVERAGE_POOL_2D_NCHW", x, kernel=[2, 2], stride=[2, 2]).tolist() == [
        [[[3, 5], [13, 15]], [[28, 30], [38, 40]]],
        [[[103, 105], [113, 115]], [[128, 130], [138, 140]]],
    ]
    assert_array_equal(run("AVERAGE_POOL_2D_NCHW", x, kernel=[1, 3]), x[..., 1:-1])
    x = np.float32([[[[0.3745, 0.9507, 0.7320], [0.5987, 0.1560, 0.1560], [0.0581, 0.8662, 0.6011]]]])
    assert_allclose(run("AVERAGE_POOL_2D_NCHW", x, kernel=[3, 3], stride=[3, 3]), [[[[0.4992556]]]], atol=1e-6)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("shape", "weight_shape", "leading", "out"),
    [((1, 8, 8, 1), (8, 4), 2, (1, 8, 4)), ((1, 5, 5, 1), (5, 7), 2, (1, 5, 7)), ((1, 4, 1, 1), (4, 8), 1, (1, 8))],
)
def test_flatten_fully_connected(shape, weight_shape, leading, out, has_bias):
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.integers(-2, 3, s).astype(np.float32) for s in (shape, weight_shape, (1, out[-1])))
    expected = [
        [sum(a * b for a, b in zip(row, column, strict=True)) for column in weights.T]
        for row in x.reshape(-1, len(weights))
    ]
    result = run("FLATTEN_FULLY_CONNECTED", *[x, weights, bias][: 2 + has_bias], in_num_col_dims=leading)
    assert_array_equal(result, (np.float32(expected) + bias * has_bias).reshape(out), strict=True)


def test_flatten_fully_connected_by_numbers():
    inputs = np.float32([0, 1, 2, 3]).reshape(1, 2, 2, 1), np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([10, 20, 30])
    assert run("FLATTEN_FULLY_CONNECTED", *inputs, in_num_col_dims=2).tolist() == [[[14, 25, 36], [24, 39, 54]]]


def test_decay_l1():
    x, options = np.float32([1, -1, 0.1, -0.23]), {"lambda": 0.23}
    assert_allclose(run("DECAY_L1", x, **options), [0.77, -0.77, 0, 0], rtol=1e-6)
    assert_allclose(run("DECAY_L1", x, np.float32([2, 0.5, 1, 0]), **options), [0.54, -0.885, 0, -0.23], rtol=1e-6)
    assert_allclose(run("DECAY_L1", np.float32([0.1, np.nan]), **{"lambda": -0.5}), [0.6, np.nan], rtol=1e-6)


def test_decay_l1_follows_the_scalar_rule():
    def soft_threshold(v, t):
        return (v - t if v > t else 0) if v > 0 else (v + t if -v > t else 0)

    x, rates = np.random.default_rng(0).uniform(-100, 100, (2, 3072)).astype(np.float32)
    expected = list(map(soft_threshold, x, rates * np.float32(0.23)))
    assert_array_equal(run("DECAY_L1", x, rates, **{"lambda": 0.23}), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "problem"),
    [
        ("SPARSE_OUTPUT_FULLY_CONNECTED", [(1, 4), np.int32([0]), (3, 5), (3,)], {}, "does not fit"),
        ("SPARSE_OUTPUT_FULLY_CONNECTED", [(1, 5), np.int32([0, 1]), (3, 5), (3,)], {}, "lookup"),
        ("SPARSE_OUTPUT_FULLY_CONNECTED", [(1, 5), np.int32([0]), (3, 5), (2,)], {}, "bias"),
        ("SPARSE_OUTPUT_FULLY_CONNECTED", [(1, 5), np.int32([0]), CODES.astype(np.int16), (3,)], {}, "int16"),
        ("SPATIAL_SOFTMAX_2D", [(3, 4), ()], {}, "fields, height, width"),
        ("SPATIAL_SOFTMAX_2D", [(1, 3, 4), (2,)], {}, "temperature"),
        ("SPATIAL_SOFTMAX_2D", [(1, 3, 4), ()], {"joint": "no"}, "booleans"),
        ("AVERAGE_POOL_2D_NCHW", [(1, 1, 3, 3)], {"kernel": [2]}, "height, width"),
        ("AVERAGE_POOL_2D_NCHW", [(1, 1, 3, 3)], {}, "kernel"),
        ("FLATTEN_FULLY_CONNECTED", [(2, 3), (3, 4)], {"in_num_col_dims": 2}, "in_num_col_dims"),
        ("FLATTEN_FULLY_CONNECTED", [(2, 3), (4, 3)], {}, r"expected \[3, channels\]"),
        ("DECAY_L1", [(3,), (2,)], {"lambda": 1.0}, "learning rates"),
        ("DECAY_L1", [(3,)], {"lambda": "1"}, "expected a number"),
    ],
)
def test_refusals(op, inputs, options, problem):
    assert_refused(float_model(op, *inputs, custom=True, **options), problem)
