"""The guide to training, followed from top to bottom in an empty folder."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from flatlite import Interpreter
from tests.support.guides import DOCS, run_guide


def flatlite_json(*words):
    command = [sys.executable, "-m", "flatlite", *words, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def test_litert_and_the_commands_give_the_saved_file_the_trained_accuracy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DOCS.parent / "examples", "examples")
    guide = run_guide("training.md")
    trained = guide.accuracy(guide.interpreter)
    assert guide.accuracy(Interpreter("examples/digits_trainable.tflite")) < 0.2
    assert trained == pytest.approx(0.95, abs=0.02)
    assert guide.accuracy(guide.LiteRT("trained.tflite")) == trained

    (command,) = re.findall(r"(?m)^flatlite (eval .*)", (DOCS / "training.md").read_text("utf-8"))
    assert flatlite_json(*shlex.split(command))["top1"] == pytest.approx(trained)

    np.save("x.npy", guide.x_test)
    arguments = "run", "trained.tflite", "x.npy", "--signature", "infer", "-o", "y.npy"
    subprocess.run([sys.executable, "-m", "flatlite", *arguments], check=True)
    assert np.mean(np.load("y.npy").argmax(axis=1) == guide.y_test) == trained

    averaged = guide.accuracy(guide.server)
    assert averaged == pytest.approx(0.94, abs=0.02)
    assert guide.accuracy(guide.LiteRT("averaged.tflite")) == averaged
