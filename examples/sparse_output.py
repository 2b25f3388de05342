"""Score one class of many with SPARSE_OUTPUT_FULLY_CONNECTED, and see what that saves over the full layer.

python examples/sparse_output.py           # builds the float and hybrid forms, runs them and checks them
python examples/sparse_output.py FOLDER    # keeps the models and their input there
"""

import json
import shlex
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import flatlite

CLASSES = 10_000
DEPTH = 256
WANTED = 42  # the class to score

rng = np.random.default_rng(0)
X = rng.standard_normal((2, DEPTH), np.float32)
WEIGHTS = rng.standard_normal((CLASSES, DEPTH), np.float32) / 16
BIAS = rng.standard_normal(CLASSES, np.float32)


def build_model(form, is_sparse):
    """A model of one layer, in "float" or "hybrid" form, that scores one class if `is_sparse` and otherwise all."""
    builder = flatlite.ModelBuilder()
    x = builder.input("x", X.shape)
    if form == "hybrid":  # int8 weights with one scale and no zero point; the op quantises x as it runs
        scale = np.abs(WEIGHTS).max() / 127
        weights = builder.constant(np.round(WEIGHTS / scale).astype(np.int8), scale=scale)
    else:
        weights = builder.constant(WEIGHTS)
    if is_sparse:
        lookup = builder.input("lookup", [1], np.int32)
        y = builder.tensor([len(X)], name="y")
        builder.custom("SPARSE_OUTPUT_FULLY_CONNECTED", [x, lookup, weights, BIAS], y)
    else:
        y = builder.op("FULLY_CONNECTED", [x, weights, BIAS], builder.tensor([len(X), CLASSES], name="y"))
    builder.output(y)
    return builder


def run_in_python(model, *inputs):
    """The output, and the seconds that an invoke takes."""
    interpreter = flatlite.Interpreter(model)
    y = interpreter.run(*inputs)["y"]
    return y, min(timeit.repeat(interpreter.invoke, number=10, repeat=20)) / 10


def run_in_shell(folder, *arguments):
    """Run the `flatlite` command in a folder, and return the output `y` from the JSON that it prints."""
    print("  $ flatlite", shlex.join(arguments))
    command = [sys.executable, "-m", "flatlite", *arguments]
    return json.loads(subprocess.check_output(command, cwd=folder))["y"]


def show(form, folder):
    """Check that the sparse and the full layer agree in one form, and print what each costs."""
    sparse = folder / f"sparse_{form}.tflite"
    full = folder / f"full_{form}.tflite"
    build_model(form, is_sparse=True).save(sparse)
    build_model(form, is_sparse=False).save(full)
    np.save(folder / "x.npy", X)

    print(f"{form.capitalize()}: class {WANTED} of {CLASSES:,}, for {len(X)} samples")
    scores, seconds = run_in_python(sparse, X, np.int32([WANTED]))
    all_scores, full_seconds = run_in_python(full, X)
    from_shell = run_in_shell(folder, "run", sparse.name, "x=x.npy", f"lookup=[{WANTED}]", "--json")
    for label, found in ("command line", from_shell), ("Python", scores), ("full layer", all_scores[:, WANTED]):
        print(f"  {label:20}", *(f"{score:11.5f}" for score in found))
        np.testing.assert_allclose(found, scores, atol=1e-5)
    print(f"  {'NumPy, in float':20}", *(f"{score:11.5f}" for score in X @ WEIGHTS[WANTED] + BIAS[WANTED]))

    row_bytes = DEPTH * (1 if form == "hybrid" else 4)
    print(f"  {'':20} {'one row':>11} {'full layer':>11} {'ratio':>7}")
    for label, one, every in [
        ("multiply-adds", X.size, X.size * CLASSES),
        ("weight bytes read", row_bytes, row_bytes * CLASSES),
        ("bytes of the file", sparse.stat().st_size, full.stat().st_size),  # any row may be asked for, so all are kept
        ("nanoseconds", seconds * 1e9, full_seconds * 1e9),
    ]:
        print(f"  {label:20} {one:11,.0f} {every:11,.0f} {every / one:7,.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else temporary)
        folder.mkdir(parents=True, exist_ok=True)
        show("float", folder)
        show("hybrid", folder)
