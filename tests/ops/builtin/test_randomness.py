import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from tests.support.moving import Fed, assert_refused, check, compute, ints, one_of, shapes, tensors, zeros

seeds = st.fixed_dictionaries({"seed": st.integers(-(2**63), 2**63 - 1), "seed2": st.integers(1, 2**32 - 1)})


@given(shapes(1), seeds, st.booleans())
def test_streams_continue_from_run_to_run(shape, seeds, is_fed):
    dims = Fed(ints(*shape)) if is_fed else ints(*shape)
    check("RANDOM_UNIFORM", [dims], ["float32"], runs=3, tolerance=0, **seeds)
    check("RANDOM_STANDARD_NORMAL", [dims], ["float32"], runs=3, **seeds)


def test_without_seeds_each_interpreter_has_its_own_stream():
    first, second = (compute("RANDOM_UNIFORM", [ints(16)], ["float32"])[0] for _ in range(2))
    assert not np.array_equal(first, second)


@given(tensors(shapes(2, 2, shortest=2), "float32"), st.integers(1, 9), one_of("int32 int64"), seeds)
def test_multinomial(logits, samples, dtype, seeds):
    logits[0, 0], logits[-1, -1] = -np.inf, np.nan
    check("MULTINOMIAL", [Fed(logits), np.int32(samples)], [dtype], runs=2, **seeds)


@given(
    one_of("DEFAULT PHILOX THREEFRY"),
    st.lists(st.integers(0, 2**64 - 1) | st.sampled_from([2**32 - 1, 2**64 - 1]), min_size=2, max_size=3),
    shapes(),
    one_of("int32 uint32 int64 uint64"),
)
def test_rng_bit_generator(algorithm, words, shape, dtype):
    state = np.array(words[:2] if algorithm == "THREEFRY" else words, np.uint64)
    outputs = [{"shape": state.shape, "dtype": "uint64"}, {"shape": shape, "dtype": dtype}]
    check("STABLEHLO_RNG_BIT_GENERATOR", [Fed(state)], outputs, algorithm=algorithm)


def test_refusals():
    assert_refused("negative", "RANDOM_UNIFORM", [ints(-1)])
    assert_refused("one class", "MULTINOMIAL", [zeros(2, 0), np.int32(1)], ["int32"])
    assert_refused("not a state", "STABLEHLO_RNG_BIT_GENERATOR", [zeros(4, dtype="uint64")], ["uint64", "uint32"])


@pytest.mark.parametrize("name", ["MULTINOMIAL", "FlexMultinomial"])
def test_unseeded_draws_never_repeat(name):
    builder = flatlite.ModelBuilder()
    add = builder.custom if name.startswith("Flex") else builder.op
    inputs = [builder.input("logits", (1, -1)), np.int32(40)]
    builder.output(add(name, inputs, builder.tensor((1, 40), np.int64, name="y")))
    interpreter = flatlite.Interpreter(model_content=builder.build())

    def draw(interpreter, classes=50):
        return interpreter.run(np.zeros((1, classes), np.float32))["y"].tobytes()

    draws = [draw(interpreter, classes) for classes in (50, 60, 50, 60)]
    for _ in range(2):
        interpreter.reset_all_variables()
        draws += [draw(copy.deepcopy(interpreter)), draw(interpreter)]
    assert len(set(draws)) == len(draws)
