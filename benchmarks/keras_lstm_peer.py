"""TensorFlow's side of `keras_lstm.py`, which starts it in a Python that has TensorFlow and need not have flatlite.

    python -m benchmarks.keras_lstm_peer FOLDER BATCH RETURN_SEQUENCES

It writes a model, an input and TensorFlow's output into the folder, and prints TensorFlow's version. Each line that
it then reads is a number of seconds, and it answers with the median time of the calls that it makes in them.
"""

import statistics
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import tensorflow as tf

from tools.bench.timer import make_call, time_calls  # by its folder, so that flatlite is not imported

UNITS = 64
TIME_STEPS = 100
FEATURES = 32


def convert(return_sequences: bool) -> bytes:
    """A model of one LSTM layer, whose loop keeps its tensor list ops."""
    layers = [tf.keras.Input((TIME_STEPS, FEATURES)), tf.keras.layers.LSTM(UNITS, return_sequences=return_sequences)]
    converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.Sequential(layers))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    with redirect_stdout(sys.stderr):
        return converter.convert()


def serve(folder: Path, batch: int, return_sequences: bool) -> None:
    content = convert(return_sequences)
    interpreter = tf.lite.Interpreter(model_content=content, num_threads=1)
    x = np.random.RandomState(0).normal(size=(batch, TIME_STEPS, FEATURES)).astype(np.float32)
    call = make_call(interpreter, None, {interpreter.get_input_details()[0]["index"]: x})
    call()
    (folder / "model.tflite").write_bytes(content)
    np.save(folder / "input.npy", x)
    np.save(folder / "output.npy", interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))

    print(tf.__version__, flush=True)
    for seconds in sys.stdin:
        call()  # untimed, like the first call of each of flatlite's turns
        print(statistics.median(time_calls(call, float(seconds))), flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), batch=int(sys.argv[2]), return_sequences=sys.argv[3] == "True")
