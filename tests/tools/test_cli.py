"""What all commands share."""

import zipfile
from pathlib import Path

import numpy as np

import flatlite
from flatlite import jit as native
from flatlite.jit.host import chosen_target
from flatlite.tools.terminal import CompilerProgress
from tests.support.small_models import chain, one_op


def test_the_version_names_the_target_or_why_there_is_none(cli, monkeypatch):
    assert cli("--version") == (0, f"flatlite {flatlite.__version__}, target {chosen_target().name}\n", "")
    monkeypatch.setattr(native, "MACHINE", "")
    assert cli("--version").out.endswith("run on NumPy: generated code needs a 64-bit Python\n")


def test_every_command_opens_bundles_and_c_arrays(cli):
    with zipfile.ZipFile("two.task", "w") as archive:
        archive.writestr("a.tflite", model := chain().build())
        archive.writestr("b.tflite", model)
    Path("model.cc").write_text(f"unsigned char model[] = {{{', '.join(map(hex, model))}}};")
    assert "as in 'two.task/a.tflite'" in cli("inspect", "two.task").error
    for path in "two.task/b.tflite", "model.cc":
        assert cli("run", path, "[1,2,3]", "--json").json == {"y": [[4, 6, 8]]}
        assert "<html" in cli("inspect", "--html", path).out
        assert len(cli("compare", "model.cc", "--vs", path, "--json").json["layers"]) == 2
    assert len(cli("bench", "model.cc", "--vs", "litert", "--seconds", "0.01", "--json").json["runtimes"]) == 2


def test_a_model_for_an_accelerator_is_inspected_but_not_run(cli):
    one_op("edgetpu-custom-op", [4], dtype=np.int8).save("tpu.tflite")
    shown = cli("inspect", "tpu.tflite").out
    assert "compiled for a Coral Edge TPU" in shown
    assert "int8[4]" in shown
    assert "--ops" not in shown
    assert "compiled for" in cli("run", "tpu.tflite", "[1,2,3,4]").error


def test_a_long_compilation_shows_its_progress_and_then_clears_it(capsys):
    for patience, expected in (60, ""), (0, "compiling: 0 of 2 kernels\rcompiling: 1 of 2 kernels\r" + " " * 25 + "\r"):
        show = CompilerProgress(patience)
        for done in range(3):
            show(done, 2)
        assert capsys.readouterr().err == expected
