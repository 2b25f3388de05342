"""Re-rank candidates with SPARSE_OUTPUT_FULLY_CONNECTED, and see what that saves over the full layer.

A recommender's first stage finds a few candidates for each query. The second scores only those, against an output
layer that has a row for every item.

python examples/sparse_output.py           # builds the float and hybrid forms, runs them and checks them
python examples/sparse_output.py FOLDER    # keeps the models and their inputs there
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

ITEMS = 100_000
DEPTH = 64

rng = np.random.default_rng(0)
QUERIES = rng.standard_normal((4, DEPTH), np.float32)
CANDIDATES = rng.integers(0, ITEMS, (len(QUERIES), 20), np.int32)  # as the first stage would give them
WEIGHTS = rng.standard_normal((ITEMS, DEPTH), np.float32) / 8
BIAS = rng.standard_normal(ITEMS, np.float32)


def build_model(form, is_sparse):
    """A model of one layer, in "float" or "hybrid" form, that scores the candidates if `is_sparse`, or else all."""
    builder = flatlite.ModelBuilder()
    queries = builder.input("queries", [-1, DEPTH])
    if form == "hybrid":  # int8 weights with a scale for each row; the op quantises the queries as it runs
        scales = np.abs(WEIGHTS).max(axis=1) / 127
        weights = builder.constant(np.round(WEIGHTS / scales[:, None]).astype(np.int8), scale=scales)
    else:
        weights = builder.constant(WEIGHTS)
    if is_sparse:
        candidates = builder.input("candidates", [-1, -1], np.int32)
        scores = builder.tensor([-1, -1], name="scores")
        builder.custom("SPARSE_OUTPUT_FULLY_CONNECTED", [queries, candidates, weights, BIAS], scores)
    else:
        scores = builder.op("FULLY_CONNECTED", [queries, weights, BIAS], builder.tensor([-1, ITEMS], name="scores"))
    builder.output(scores)
    return builder


def run_in_python(model, *inputs):
    """The scores, and the seconds that an invoke takes."""
    interpreter = flatlite.Interpreter(model)
    scores = interpreter.run(*inputs)["scores"]
    return scores, min(timeit.repeat(interpreter.invoke, number=5, repeat=10)) / 5


def run_in_shell(folder, *arguments):
    """Run the `flatlite` command in a folder, and return the scores from the JSON that it prints."""
    print("  $ flatlite", shlex.join(arguments))
    command = [sys.executable, "-m", "flatlite", *arguments]
    return np.float32(json.loads(subprocess.check_output(command, cwd=folder))["scores"])


def show(form, folder):
    """Rank the candidates in one form, check the scores against the full layer's, and print what each costs."""
    sparse = folder / f"rerank_{form}.tflite"
    build_model(form, is_sparse=True).save(sparse)
    full = folder / f"full_{form}.tflite"
    build_model(form, is_sparse=False).save(full)

    print(f"{form.capitalize()}: {CANDIDATES.shape[1]} candidates of {ITEMS:,}, for each of {len(QUERIES)} queries")
    scores, seconds = run_in_python(sparse, QUERIES, CANDIDATES)
    from_shell = run_in_shell(folder, "run", sparse.name, "queries=queries.npy", "candidates=candidates.npy", "--json")
    all_scores, full_seconds = run_in_python(full, QUERIES)
    from_full_layer = np.take_along_axis(all_scores, CANDIDATES, axis=1)
    in_float = np.einsum("qd,qcd->qc", QUERIES, WEIGHTS[CANDIDATES]) + BIAS[CANDIDATES]
    np.testing.assert_allclose([from_shell, from_full_layer], [scores, scores], atol=1e-5)

    best = np.argsort(-scores[0])[:3]
    print(f"  {'first query, best':20}", *(f"{item:11}" for item in CANDIDATES[0, best]))
    for label, found in [
        ("Python", scores),
        ("command line", from_shell),
        ("full layer", from_full_layer),
        ("NumPy, in float", in_float),
    ]:
        print(f"  {label:20}", *(f"{score:11.5f}" for score in found[0, best]))

    row_bytes = DEPTH * (1 if form == "hybrid" else 4)
    print(f"  {'':20} {'candidates':>11} {'full layer':>11} {'ratio':>7}")
    for label, few, every in [
        ("multiply-adds", CANDIDATES.size * DEPTH, QUERIES.size * ITEMS),
        ("weight bytes read", CANDIDATES.size * row_bytes, ITEMS * row_bytes),
        ("nanoseconds", seconds * 1e9, full_seconds * 1e9),
    ]:
        print(f"  {label:20} {few:11,.0f} {every:11,.0f} {every / few:7,.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else temporary)
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "queries.npy", QUERIES)
        np.save(folder / "candidates.npy", CANDIDATES)
        show("float", folder)
        show("hybrid", folder)
