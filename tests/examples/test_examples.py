import hashlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from PIL import Image

import flatlite
from flatlite.schema import read_model
from tests.support.oracle import assert_same, run

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = (EXAMPLES / "digits_int8.tflite").read_bytes()
SAMPLES = np.load(EXAMPLES / "digit_samples.npy")
X = np.float32([[-2, -1, 0, 1]])
SETTLED = 10 * np.maximum(2 * np.arctan(X + 1), 0)


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, check=True, capture_output=True, text=True)


def codes(pixels):
    return (pixels.astype(int) - 128).astype(np.int8).reshape(-1, 8, 8, 1)


@pytest.fixture(scope="module")
def held_out():
    recipe = runpy.run_path(str(EXAMPLES / "make_digits_model.py"))
    return recipe["load"](np.random.default_rng(0))[1]


def accuracy(model, pixels, labels):
    scores = flatlite.Interpreter(model_content=model).run(codes(pixels))["probabilities"]
    return np.mean(scores.argmax(axis=1) == labels)


def test_the_model_reads_held_out_digits(held_out):
    assert accuracy(MODEL, *held_out) > 0.98


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
def test_litert_gives_the_same_integers(held_out, resolver):
    images = codes(held_out[0])
    got = flatlite.Interpreter(None, MODEL, experimental_op_resolver_type=flatlite.OpResolverType[resolver]).run(images)
    assert_same(got.values(), [np.concatenate([run(litert, MODEL, [image[None]])[0] for image in images])])


def test_a_model_that_the_first_release_built_still_loads_whole():
    """If the example is ever trained again, keep these bytes for this test."""
    assert hashlib.sha256(MODEL).hexdigest() == "d123497e35f313addc1987baf31c124788af23c8e80e106bd3210945bd567ccb"
    ours = flatlite.Interpreter(model_content=MODEL)
    theirs = litert.Interpreter(model_content=MODEL, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    np.testing.assert_equal(ours.get_tensor_details(), theirs.get_tensor_details())
    np.testing.assert_equal(ours._get_ops_details(), theirs._get_ops_details())
    assert ours.get_signature_list() == {"serving_default": {"inputs": ["image"], "outputs": ["probabilities"]}}
    tensors = read_model(MODEL).subgraphs[0].tensors
    constants = [index for index, tensor in enumerate(tensors) if tensor.data is not None]
    assert len(constants) == 6
    assert_same(map(ours.get_tensor, constants), map(theirs.get_tensor, constants))
    assert ours.run(codes(SAMPLES))["probabilities"].argmax(axis=1).tolist() == list(range(10))


def test_the_samples_are_held_out(held_out):
    pixels, labels = held_out
    assert all((pixels[labels == digit, :, :, 0] == SAMPLES[digit]).all(axis=(1, 2)).any() for digit in range(10))
    np.testing.assert_array_equal(Image.open(EXAMPLES / "seven.png"), SAMPLES[7])


@pytest.mark.slow
def test_the_script_trains_a_good_model(held_out, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # on a busy machine, threads slow such small products
    python(EXAMPLES / "make_digits_model.py", tmp_path, cwd=tmp_path)
    assert accuracy((tmp_path / "digits_int8.tflite").read_bytes(), *held_out) > 0.97  # BLAS builds differ
    np.testing.assert_array_equal(np.load(tmp_path / "digit_samples.npy"), SAMPLES)


@pytest.mark.parametrize(("arguments", "digit"), [([], 7), ([3], 3)])
def test_the_demo_draws_and_reads_a_digit(arguments, digit, tmp_path):
    result = python(EXAMPLES / "classify_digit.py", *arguments, cwd=tmp_path)
    *picture, _, answer = result.stdout.splitlines()
    assert [len(row) for row in picture] == [16] * 8
    assert re.fullmatch(rf"The model reads {digit}, with probability 9\d\.\d%\.", answer)
    assert result.stderr == ""


def test_the_custom_ops_follow_their_formula():
    example = runpy.run_path(str(EXAMPLES / "custom_op.py"))
    ops = [example["atan"], example["MovingAverage"]]
    got = run(flatlite, example["build_model"]().build(), [X], "AUTO", runs=3, ops=ops)
    assert_same(got, [SETTLED * share for share in (0.5, 0.75, 0.875)])


def test_the_custom_ops_serve_the_command_line(tmp_path):
    assert "Run 3" in python(EXAMPLES / "custom_op.py", "model.tflite", cwd=tmp_path).stdout
    np.save(tmp_path / "x.npy", X)
    python(
        "-m",
        "flatlite",
        "run",
        "model.tflite",
        "x.npy",
        "-o",
        "y.npz",
        "--ops",
        EXAMPLES / "custom_op.py",
        cwd=tmp_path,
    )
    with np.load(tmp_path / "y.npz") as saved:
        assert_same([saved["y"]], [SETTLED * 0.5])
