"""Keras 3's loops as TensorFlow converts them, against its interpreter."""

import pickle

import numpy as np
import pytest

from flatlite import Interpreter
from tests.support.compiled import assert_native, compiled_tasks, load
from tests.support.loops import most_written_in_a_turn
from tests.support.tensorflow_graphs import converted

STEPS = 40  # so that a list is longer than any one step's results
LAYERS = [
    "LSTM(2)",
    "GRU(2, return_sequences=True, go_backwards=True, reset_after=False), SimpleRNN(2)",
    "Masking(), Bidirectional(SimpleRNN(2, return_sequences=True))",
    "TimeDistributed(Dense(2))",
    "Lambda(lambda x: tf.scan(lambda a, b: a / 2 + b, tf.transpose(x, [1, 0, 2]), x[:, 0]), output_shape=(None, 3))",
]


def assert_gives(interpreter, x, expected):
    np.testing.assert_allclose(*interpreter.run(x).values(), expected, atol=1e-5)


@pytest.mark.parametrize("layers", LAYERS)
@pytest.mark.slow
def test_any_batch_and_length_runs_natively_and_copies_no_list(layers):
    model, runs = converted(f"[InputLayer((None, 3)), {layers}]", (1, STEPS, 3), (2, 5, 3), (1, 1, 3))
    native, plain = load(model, allocate=False), load(model, None)
    with compiled_tasks() as tasks:
        assert_gives(native, *runs[0])
    assert most_written_in_a_turn(tasks) < STEPS
    for x, expected in runs:
        assert_gives(native, x, expected)
        assert_gives(plain, x, expected)
        assert_native(native)


def test_a_stateful_layer_goes_on_after_pickling():
    model, runs = converted("[InputLayer(batch_shape=(2, 4, 3)), LSTM(2, stateful=True)]", *[(2, 4, 3)] * 3)
    interpreter = Interpreter(model_content=model)
    for run in runs:
        assert_gives(interpreter, *run)
        assert_native(interpreter := pickle.loads(pickle.dumps(interpreter)))
    interpreter.reset_all_variables()
    assert_gives(interpreter, *runs[0])
