"""A Keras LSTM that is converted with list ops, beside TensorFlow's interpreter. Prints a Markdown table."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import flatlite
from benchmarks.processes import ROOT
from benchmarks.report import print_header, print_row
from benchmarks.rivals import TURN_SECONDS, time_turn
from flatlite.tools.bench.timer import make_call


def race(python: str, batch: int, return_sequences: bool, turns: int) -> tuple[float, float, str]:
    """flatlite's and TensorFlow's seconds for a call, each in its best turn, and TensorFlow's version."""
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", "benchmarks.keras_lstm_peer", folder, str(batch), str(return_sequences)]
        with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
            version = peer.stdout.readline().strip()
            if not version:
                sys.exit(f"{python} could not convert and run the model")

            interpreter = flatlite.Interpreter(model_content=Path(folder, "model.tflite").read_bytes(), num_threads=1)
            feed = {interpreter.get_input_details()[0]["index"]: np.load(Path(folder, "input.npy"))}
            call = make_call(interpreter, None, feed)
            call()
            output = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
            np.testing.assert_allclose(output, np.load(Path(folder, "output.npy")), atol=1e-5)

            ours = []
            theirs = []
            for _ in range(turns):
                print(TURN_SECONDS, file=peer.stdin, flush=True)
                theirs.append(float(peer.stdout.readline()))
                ours.append(time_turn(call))
    return min(ours), min(theirs), version


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has TensorFlow 2.18")
    parser.add_argument("--turns", type=int, default=50, help="of each runtime, for each row")
    args = parser.parse_args()
    python = os.path.abspath(args.python) if os.path.dirname(args.python) else args.python  # the peer starts in ROOT
    print_header("one thread", "Batch", "Returns", "flatlite, µs", "TensorFlow, µs", "Lead")
    for batch in 1, 16:
        for return_sequences in False, True:
            ours, theirs, version = race(python, batch, return_sequences, args.turns)
            returns = "Every step" if return_sequences else "The last step"
            print_row(batch, returns, f"{ours * 1e6:,.0f}", f"{theirs * 1e6:,.0f}", f"{theirs / ours:.1f}×")
    print(f"\nThe peer is TensorFlow {version}.")


if __name__ == "__main__":
    main()
