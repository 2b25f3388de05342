import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema import ModelBuilder
from tests.support.operands import RNGS
from tests.support.oracle import assert_matches_litert
from tests.support.recurrent import assert_hybrid_matches, flip, normal, sequence_shape, weights

WEIGHTS = st.sampled_from(["float32", "int8", "uint8"])
ACTIVATIONS = st.sampled_from(["NONE", "TANH", "RELU", "RELU6", "RELU_N1_TO_1"])


def layer(b, rng, batch, depth, units, dtype):
    matrices = [weights(b, rng, (units, size), dtype) for size in (depth, units)]
    return [*matrices, normal(rng, units), b.variable((batch, units))]


def check(b, inputs, dtype):
    (assert_matches_litert if dtype == "float32" else assert_hybrid_matches)(b, inputs, runs=2)


@given(RNGS, WEIGHTS, ACTIVATIONS, st.sampled_from(["RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"]))
def test_one_way(rng, dtype, activation, name):
    b, (batch, steps, depth, units) = ModelBuilder(), rng.integers(1, 7, 4).tolist()
    order = {} if name == "RNN" else {"time_major": flip(rng)}
    shape = sequence_shape(batch, steps, depth, **order) if order else (batch, depth)
    inputs = [b.input("x", shape), *layer(b, rng, batch, depth, units, dtype)]
    b.output(b.op(name, inputs, fused_activation_function=activation, asymmetric_quantize_inputs=flip(rng), **order))
    check(b, [normal(rng, *shape)], dtype)


@given(RNGS, WEIGHTS, st.sampled_from([None, "weighted", "backward"]), st.booleans(), st.booleans())
def test_both_ways(rng, dtype, aux_role, merge, time_major):
    b, (batch, steps, depth, *widths) = ModelBuilder(), rng.integers(1, 7, 5).tolist()
    time_major |= aux_role == "backward"  # LiteRT forgets the backward layer's own input otherwise
    if time_major and dtype != "float32":
        steps = 1  # LiteRT runs this whole sequence again for each of its steps
    shape = sequence_shape(batch, steps, depth, time_major)
    inputs = [b.input("x", shape), *(t for units in widths for t in layer(b, rng, batch, depth, units, dtype))]
    inputs.append(b.input("aux", shape) if aux_role else None)
    inputs += [weights(b, rng, (units, depth), dtype) if aux_role == "weighted" else None for units in widths]
    options = {"fused_activation_function": "TANH", "merge_outputs": merge, "time_major": time_major}
    options["asymmetric_quantize_inputs"] = merge or flip(rng)  # LiteRT crashes on symmetric inputs when it merges
    b.output(*b.op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [b.tensor() for _ in range(2 - merge)], **options))
    check(b, [normal(rng, *shape) for _ in range(2 if aux_role else 1)], dtype)


def test_state_cannot_serve_two_batch_sizes():
    b = ModelBuilder()
    tensors = layer(b, np.random.default_rng(0), 1, 2, 3, "float32")
    b.output(*(b.op("RNN", [b.input(f"x{batch}", (batch, 2)), *tensors]) for batch in (1, 2)))
    with pytest.raises(OpError, match=r"op 1 \(RNN\).*resized to \[2, 3\]"):
        flatlite.Interpreter(model_content=b.build()).allocate_tensors()
