import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema import ModelBuilder
from tests.support.operands import RNGS
from tests.support.oracle import assert_matches_litert, assert_same, litert, random_array, run
from tests.support.recurrent import coding, flip, normal, weights


@given(RNGS, st.sampled_from(["float32", "int8", "uint8"]), st.sampled_from(["NONE", "RELU", "TANH"]))
def test_float_and_hybrid(rng, dtype, activation):
    b, (batch, depth, units, rank, memory) = ModelBuilder(), rng.integers(1, 6, 5).tolist()
    inputs = [b.input("x", (batch, depth)), *(weights(b, rng, (units * rank, n), dtype) for n in (depth, memory))]
    inputs += [normal(rng, units) if flip(rng) else None, b.variable((batch, units * rank * memory))]
    b.output(
        b.op("SVDF", inputs, rank=rank, fused_activation_function=activation, asymmetric_quantize_inputs=flip(rng))
    )
    assert_matches_litert(b, [normal(rng, batch, depth)], runs=6)


@given(RNGS, st.sampled_from([2**20, 2**31]))
def test_integer(rng, largest_bias):
    b, (batch, depth, units, rank, memory) = ModelBuilder(), rng.integers(1, 6, 5).tolist()
    inputs = [
        b.input("x", (batch, depth), np.int8, **coding(rng)),
        weights(b, rng, (units * rank, depth), "int8"),
        b.constant(random_array(rng, (units * rank, memory), np.int16), scale=3e-5),
        rng.integers(-largest_bias, largest_bias, units).astype(np.int32) if flip(rng) else None,
        b.variable((batch, units * rank * memory), np.int16, scale=rng.uniform(2e-5, 1e-3)),
    ]
    its = coding(rng, 0.02, 0.1)
    out = b.tensor((), np.int8, **its)
    b.output(b.op("SVDF", inputs, out, rank=rank, fused_activation_function="RELU"))
    values = [random_array(rng, (batch, depth), np.int8)]
    unclamped = run(litert, b.build(), values, runs=6)  # LiteRT demands a ReLU, and does not apply it
    rectified = [np.maximum(codes, np.int8(its["zero_point"])) for codes in unclamped]
    assert_same(run(flatlite, b.build(), values, runs=6), rectified)


@pytest.mark.parametrize(("rank", "state", "problem"), [(0, 12, "rank 0"), (3, 12, "rank 3"), (2, 11, "its state")])
def test_sizes_that_do_not_fit_are_refused(rank, state, problem):
    b = ModelBuilder()
    inputs = [b.input("x", (1, 2)), np.ones((4, 2), np.float32), np.ones((4, 3), np.float32), None]
    b.output(b.op("SVDF", [*inputs, b.variable((1, state))], rank=rank))
    with pytest.raises(OpError, match=problem):
        flatlite.Interpreter(model_content=b.build()).allocate_tensors()
