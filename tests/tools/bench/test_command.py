import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import emulated

SLOW_SUB = """
import time
import flatlite

@flatlite.custom_op("SUB")
def slow(a, b):
    print("noise")
    time.sleep(0.01)
    return a - b
"""


def test_a_slow_op_is_timed_beside_litert(cli, difference):
    Path("slow.py").write_text(SLOW_SUB.replace('print("noise")', "pass"))
    found = cli(
        "bench", difference, "--ops", "slow.py", "--vs", "LiteRT", "--profile", "--seconds", 0.05, "--json"
    ).json
    ours, theirs = found["runtimes"]
    assert (ours["runtime"], theirs["runtime"]) == ("flatlite", "litert")
    assert (
        theirs["seconds"]["min"] < 0.01 <= ours["seconds"]["min"] <= ours["seconds"]["median"] <= ours["seconds"]["p99"]
    )
    assert ours["start_up_seconds"] > 0.01
    assert 2**23 < theirs["peak_memory_bytes"] < 2**30
    (timing,) = found["profile"]
    assert (timing["names"], timing["backend"]) == (["SUB"], "numpy")
    assert timing["seconds"] >= 0.01


def test_table_with_an_op_that_prints(cli, difference):
    Path("slow.py").write_text(SLOW_SUB)
    ended = cli("bench", difference, "[1,2]", "--ops", "slow.py", "--profile", "--seconds", 0.01)
    assert re.search(r"^flatlite +[\d.]+ ms", ended.out, re.M)
    assert re.search(r"^0 +SUB +numpy +[\d.]+ ms +100.0%", ended.out, re.M)
    assert "b: made up" in ended.err


def test_a_rival_that_cannot_run_the_model(cli, custom):
    error = cli("bench", custom, "--ops", "ops.py", "--vs", "litert", "--seconds", 0.01).error
    assert "litert could not run the model" in error
    assert "Atan" in error


@pytest.mark.slow
@pytest.mark.skipif(not emulated.RUNNABLE_IN_BFLOAT16, reason="no CPU with bfloat16 can be run here")
def test_each_runtime_says_its_precision(difference):
    as_cpu = [Path(__file__).parents[2] / "platforms" / "as-cpu", emulated.RUNNABLE_IN_BFLOAT16[0].name]
    options = ["--precision", "bfloat16", "--vs", "float32", "--seconds", "0.01"]
    printed = subprocess.check_output([*as_cpu, sys.executable, "-m", "flatlite", "bench", difference, *options])
    assert re.search(r"\nflatlite .* bfloat16\nfloat32 .* float32\n", printed.decode())


# Stands in for OpenVINO, which `make test` does not install. Its default is bfloat16, and it checks what it is given.
FAKE_OPENVINO = """
from pathlib import Path
from unittest.mock import Mock

try:
    import openvino.tools.ovc
except ImportError:
    pass


class Core:
    def read_model(self, path):
        assert Path(path).suffix == ".tflite"
        if b"Atan" in Path(path).read_bytes():
            raise RuntimeError("Exception from core.cpp:1:\\nCheck 'found' failed:\\nNo translator for Atan\\n")
        return Mock()

    def compile_model(self, model, device, settings):
        compiled = Mock()
        compiled.get_property().get_type_name.return_value = settings.get("INFERENCE_PRECISION_HINT", "bf16")
        compiled.create_infer_request().infer = self.infer
        return compiled

    def infer(self, inputs, share_inputs):
        assert [x.tolist() for x in inputs] == [[[1, 2]], [[3, 4]]]
"""


@pytest.fixture
def fake_openvino(tmp_path, monkeypatch):
    package = tmp_path / "site" / "openvino"
    (package / "tools").mkdir(parents=True)
    (package / "__init__.py").write_text(FAKE_OPENVINO)
    (package / "tools" / "ovc.py").write_text("raise SystemExit('this would send telemetry')")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)


@pytest.mark.parametrize(("precision", "name"), [("float32", "model.tflite"), ("bfloat16", "model.bin")])
@pytest.mark.usefixtures("fake_openvino", "cpu_without_bfloat16")
def test_openvino_is_held_to_float32_unless_bfloat16_is_asked_for(cli, difference, precision, name):
    options = ["--vs", "OpenVINO", "--precision", precision, "--seconds", 0.01, "--json"]
    runtimes = cli("bench", difference.rename(name), "b=[3,4]", "a=[1,2]", *options).json["runtimes"]
    assert {each["runtime"]: each["precision"] for each in runtimes} == {"flatlite": "float32", "openvino": precision}


@pytest.mark.usefixtures("fake_openvino")
def test_what_openvino_cannot_run(cli, custom):
    error = cli("bench", custom, "--ops", "ops.py", "--vs", "openvino", "--seconds", 0.01).error
    assert error.endswith("openvino could not run the model: RuntimeError: No translator for Atan")
    assert "only a model's main graph" in cli("bench", custom, "--vs", "openvino", "--signature", "key").error


def test_openvino_must_be_installed(cli, difference, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert "needs pip install openvino" in cli("bench", difference, "--vs", "openvino").error
