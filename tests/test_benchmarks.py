"""Each benchmark still runs, with tiny settings, and prints its table. No test asserts a time."""

import csv
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import models
from benchmarks.arm import __main__ as arm
from benchmarks.arm import simulation, tracing
from benchmarks.processes import ROOT
from benchmarks.report import cpu_name
from tests.support import emulated
from tests.support.language_models import Toy, litertlm

PAGE = (ROOT / "docs" / "performance.md").read_text("utf-8")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads memory from /proc")

# Stands in for TensorFlow: any Keras model converts to a TANH, which flatlite runs.
FAKE_TENSORFLOW = """
from unittest.mock import Mock
import flatlite

__version__ = "0"
b = flatlite.ModelBuilder()
b.output(b.op("TANH", [b.input("x", (-1, 100, 32))]))
keras = Mock()
lite = Mock(Interpreter=flatlite.Interpreter)
lite.TFLiteConverter.from_keras_model().convert.return_value = b.build()
"""


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "tiny.tflite"
    path.write_bytes(models.dense(np.float32, layers=1, width=16))
    return path


def run(name, *arguments):
    """What a script prints."""
    command = [sys.executable, "-X", "utf8", "-m", f"benchmarks.{name}", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def table(name, *arguments):
    """The rows of a script's first table, which must name this CPU and have the columns that the docs show."""
    caption, text, *_ = run(name, *arguments).strip().split("\n\n")
    header, _, *rows = text.splitlines()
    assert caption.startswith(cpu_name())
    assert header in PAGE
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows]


@pytest.mark.slow
def test_race(model):
    [[name, ours, litert, _, lead]] = table("race", model, "--seconds", 0)
    assert name == "tiny"
    assert all([ours, litert, lead])


@pytest.mark.slow
def test_candidates():
    [row] = table("candidates", "--rows", 100, "--seconds", 0)
    assert row[0] == "100"
    assert row[-1].endswith("×")


@pytest.mark.slow
def test_fourier():
    assert [name for name, *_ in table("fourier", "--seconds", 0) if f"| {name} |" not in PAGE] == []


@pytest.mark.slow
def test_sparse():
    assert [share for share, *_ in table("sparse", "--seconds", 0) if f"| {share} |" not in PAGE] == []


def test_peak(model):
    [[_, share]] = table("peak", model, "--runs", 1)
    assert share.endswith("%")


@pytest.mark.slow
def test_primitives():
    assert [name for name, _ in table("primitives", "--seconds", 0) if f"| {name} |" not in PAGE] == []


@pytest.mark.slow
@needs_linux
def test_transformers():
    assert len(table("transformers", "--threads", 1, "--tokens", 1, "--turns", 1)) == 1


@pytest.mark.slow
def test_first_token(tmp_path):
    printed = run("first_token", litertlm(tmp_path, Toy().build()), "--turns", 1)
    assert re.findall(r"\| (.+) \| [\d.]+ \|", printed) == ["TextGenerator", "flatlite generate"]


@pytest.mark.slow
def test_keras_lstm(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text(FAKE_TENSORFLOW)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert len(table("keras_lstm", sys.executable, "--turns", 1)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("target", ["avx512-vnni", "neon-dot"])
@needs_linux
def test_instructions(target, model):
    if target not in [runnable.name for runnable in emulated.RUNNABLE]:
        pytest.skip("its emulator is not installed")
    count = re.search(r"\| tiny \| (.+) \|", run("instructions", model, "--targets", target))[1]
    assert float(count) > 0


def test_arm_prints_the_docs_table_and_reuses_litert_s_figures(model, tmp_path, monkeypatch, capsys):
    """QEMU and llvm-mca are a large download, so stand-ins give LiteRT twice the instructions, and each one cycle."""
    traced = []

    def record(work, cpu, module, models):
        traced.append(module)
        runs = 4000 if module == "flatlite" else 8000
        return [tracing.Trace([["nop"] * 3], np.zeros(runs, np.uint32)) for _ in models]

    def llvm_mca(*command, input):
        return "".join(f"Total Cycles: {region.count('nop')}\n" for region in input.split("BEGIN")[1:])

    (tmp_path / "ready").touch()
    monkeypatch.setattr(arm, "record", record)
    monkeypatch.setattr(simulation, "output_of", llvm_mca)
    monkeypatch.setattr(sys, "argv", ["arm", str(model), f"--work={tmp_path}", f"--reuse={tmp_path / 'saved.json'}"])
    for _ in range(2):
        arm.main()
        *_, header, _, row, _ = capsys.readouterr().out.splitlines()
        assert header in PAGE
        assert row == "| tiny | 2.00× | 2.00× | 2.00× |"
    assert (traced.count("flatlite"), len(traced)) == (6, 9)


def test_arm_splits_a_load_of_lanes():
    assert simulation.with_lane_loads_split("ld2 { v4.b, v5.b }[3], [x1], #2\nld1 { v0.4s }, [x2]").splitlines() == [
        "ldr d4, [x1]",
        "mov v4.d[1], v4.d[0]",
        "ldr d5, [x1]",
        "mov v5.d[1], v5.d[0]",
        "add x1, x1, #2",
        "ld1 { v0.4s }, [x2]",
    ]


@pytest.mark.slow
@needs_linux
def test_startup(model):
    assert len(table("startup", model, "--turns", 1)) == 1


@pytest.mark.slow
@needs_linux
def test_deployment(model):
    assert len(table("deployment", model, "--turns", 1, "--seconds", 0)) == 1


@pytest.mark.slow
@needs_linux
def test_shared_memory(model):
    assert len(table("shared_memory", model, "--processes", 2, "--turns", 1)) == 3


@pytest.mark.slow
@needs_linux
def test_shapes():
    assert len(table("shapes", "--requests", 2, "--width", 64)) == 3


def test_each_raced_model_has_a_source():
    named = re.findall(r"(?m)^\| ([a-z]\w+) \|.*× \|$", PAGE)
    raced = dict.fromkeys(named)  # the simulation's table names some again
    with open(ROOT / "benchmarks" / "models.csv", encoding="utf-8") as file:
        listed = [row["file"] for row in csv.DictReader(file) if row["source"]]
    assert listed == [f"{name}.tflite" for name in raced]
