"""`--precision` on the commands, and `compare --vs bfloat16`."""

import json
from pathlib import Path

import numpy as np
import pytest

import flatlite
from tests.support.language_models import Toy, litertlm
from tests.support.small_models import wide_dense

NOTE = "has no bfloat16 dot product, so products stay in float32"
DIGITS = Path(__file__).parents[2] / "examples" / "digits_int8.tflite"


@pytest.fixture
def dense(tmp_path):
    wide_dense().save(tmp_path / "dense.tflite")
    np.save(tmp_path / "x.npy", np.random.default_rng(1).normal(size=(32, 128)).astype(np.float32))
    return tmp_path / "dense.tflite"


@pytest.fixture(params=["run", "inspect", "compare", "eval", "generate"])
def command_line(request, tmp_path):
    if request.param == "generate":
        return ["generate", litertlm(tmp_path, Toy().build(())), "a", "--raw", "--max-tokens", 1]
    wide_dense(1, 2, 3).save(tmp_path / "small.tflite")
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    np.save(tmp_path / "y.npy", [0])
    data = {"inspect": [], "eval": ["x.npy", "y.npy"]}.get(request.param, ["x.npy"])
    return [request.param, "small.tflite", *data]


def test_a_bad_value_names_the_choices(cli, command_line):
    assert "'half' is not float32 or bfloat16" in cli(*command_line, "--precision", "half").error


@pytest.mark.usefixtures("cpu_without_bfloat16")
def test_each_command_passes_it_on_and_notes_a_cpu_without_it(cli, command_line, monkeypatch):
    asked, construct = [], flatlite.Interpreter.__init__

    def record(*arguments, **options):
        asked.append(options["precision"])
        construct(*arguments, **options)

    monkeypatch.setattr(flatlite.Interpreter, "__init__", record)
    ended = cli(*command_line, "--precision", "BFloat16")
    assert (ended.code, asked[0], ended.err.count(NOTE)) == (0, "bfloat16", 1)


@pytest.mark.usefixtures("cpu_without_bfloat16")
def test_without_it_compare_reports_no_error_of_zero(cli, dense):
    assert "nothing to measure: this CPU" in cli("compare", dense, "--vs", "bfloat16").error
    assert "NumPy ops have no bfloat16" in cli("compare", dense, "--vs", "bfloat16", "--delegate", "numpy").error
    assert cli("inspect", dense, "--precision", "bfloat16", "--json").json["precision"] == "float32"


@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_inspect_says_when_it_is_in_effect(cli, dense):
    ended = cli("inspect", dense, "--precision", "bfloat16")
    assert "Precision      float products in bfloat16" in ended.out
    assert ended.err == ""
    assert "Precision" not in cli("inspect", dense).out


@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_compare_says_so_if_nothing_changes(cli):
    ended = cli("compare", DIGITS, "--vs", "bfloat16")
    assert "bfloat16 changes nothing here" in ended.err
    assert "No layer departs from float32." in ended.out


@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_compare_measures_the_error_between_two_runs(cli, dense):
    wide, narrow = (
        np.array(cli("run", dense, "x.npy", "--precision", precision, "--json").json["y"])
        for precision in ("float32", "bfloat16")
    )
    found = cli("compare", dense, "x.npy", "--vs", "bfloat16", "--json").json
    assert (found["precision"], found["reference"], found["first_departure"]) == ("bfloat16", "float32", None)
    error = np.linalg.norm(narrow - wide) / np.linalg.norm(wide)
    assert error > 1e-4
    assert found["outputs"][0]["relative_error"] == pytest.approx(error, rel=0.01)

    strict = cli("compare", dense, "x.npy", "--vs", "bfloat16", "--tolerance", 1e-4, "--json")
    assert (strict.code, json.loads(strict.out)["first_departure"]["cause"]) == (3, "own")
