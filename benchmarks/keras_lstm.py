"""A Keras LSTM that is converted with list ops, beside TensorFlow's interpreter. Prints a Markdown table.

    python -m benchmarks.keras_lstm PYTHON

PYTHON has TensorFlow 2.18. It runs this file too, to convert the models and take its turns.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import machine, take_turns

UNITS, STEPS, FEATURES = 64, 100, 32
CASES = [(batch, sequences) for batch in (1, 16) for sequences in (False, True)]
ROUNDS = 10


def timed(interpreter: Any, batch: int) -> tuple[float, list[float]]:
    """Seconds for a call, and its result."""
    x = np.random.RandomState(0).normal(size=(batch, STEPS, FEATURES)).astype(np.float32)
    (given,), (out,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(given["index"], x.shape)
    interpreter.allocate_tensors()

    def call() -> Any:
        interpreter.set_tensor(given["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(out["index"])

    return take_turns({"call": call}, 0)["call"], call().tolist()


def serve(folder: str) -> None:
    """TensorFlow's side. Each line that it reads is the number of a case to time."""
    import tensorflow as tf

    interpreters = []
    for number, (_, sequences) in enumerate(CASES):
        layers = [tf.keras.Input((STEPS, FEATURES)), tf.keras.layers.LSTM(UNITS, return_sequences=sequences)]
        converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.Sequential(layers))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter._experimental_lower_tensor_list_ops = False
        with redirect_stdout(sys.stderr):
            Path(folder, str(number)).write_bytes(content := converter.convert())
        interpreters.append(tf.lite.Interpreter(model_content=content, num_threads=1))
    print(tf.__version__, flush=True)
    for number in map(int, sys.stdin):
        print(json.dumps(timed(interpreters[number], CASES[number][0])), flush=True)


def race(python: str, folder: str) -> None:
    import flatlite

    command = [python, __file__, "--serve", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rival:
        print(f"TensorFlow {next(rival.stdout).strip()}, one thread, {machine()}\n")
        print("| Batch | Returns | flatlite, µs | TensorFlow, µs | Lead |\n| ---: | --- | ---: | ---: | ---: |")
        for number, (batch, sequences) in enumerate(CASES):
            interpreter = flatlite.Interpreter(model_content=Path(folder, str(number)).read_bytes(), num_threads=1)
            times = []
            for _ in range(ROUNDS):
                print(number, file=rival.stdin, flush=True)
                (theirs, expected), (ours, found) = json.loads(next(rival.stdout)), timed(interpreter, batch)
                np.testing.assert_allclose(found, expected, atol=1e-5)
                times.append([ours, theirs])
            ours, theirs = np.min(times, axis=0) * 1e6
            returns = "Every step" if sequences else "The last step"
            print(f"| {batch} | {returns} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--serve", folder]:
            serve(folder)
        case [python]:
            with tempfile.TemporaryDirectory() as folder:
                race(python, folder)
        case _:
            sys.exit(__doc__)
