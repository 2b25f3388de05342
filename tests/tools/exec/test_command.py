"""`flatlite exec` replaces its process, so each test starts one. Python itself is the oracle."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support.small_models import chain

EXEC = "-m", "flatlite", "exec"
REPORT = """
import signal, sys
print(sys.argv, sys.path, __name__, __file__, __package__, sorted(globals()), sys.flags, sys.stdout.errors, input())
print([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)])
print("flatlite" in sys.modules, "numpy" in sys.modules, getattr(sys.modules.get("sitecustomize"), "__file__", None))
raise ValueError("the program's own")
"""
WORKERS = """
import multiprocessing, subprocess, sys
import numpy as np
import tensorflow
from tflite_runtime.interpreter import Interpreter

def answer(x):
    interpreter = Interpreter("model.tflite")
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32([x]))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist()

if __name__ == "__main__":
    for method in {"spawn", "forkserver"} & {*multiprocessing.get_all_start_methods()}:
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply_async(answer, [[1, 2, 3]]).get(60) == [[4, 6, 8]]
    child = "from ai_edge_litert.interpreter import Interpreter; print(Interpreter.__module__.split('.')[0])"
    subprocess.run([sys.executable, "-c", child])
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], input="typed\n", capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("program", [["app/main.py"], ["-m", "app.main"]])
def test_a_program_sees_and_does_what_it_would_under_python(program):
    Path("app").mkdir()
    Path("app/main.py").write_text(REPORT)
    arguments = *program, "--help", "-m", "--", "--ray", "-1", "-.5", "", "a b", "--version", "--html", "*", "--"
    expected = python(*arguments)
    assert expected[2].endswith("ValueError: the program's own\n")
    assert python(*EXEC, *arguments) == expected


def test_workers_and_subprocesses_have_the_aliases():
    chain().save("model.tflite")
    Path("workers.py").write_text(WORKERS)
    assert python(*EXEC, "workers.py") == (0, "flatlite\n", "")


def test_the_user_s_sitecustomize_and_pythonpath_stay(monkeypatch):
    Path("mine").mkdir()
    Path("mine/sitecustomize.py").write_text("mark = 7")
    Path("main.py").write_text("import sys, tflite_runtime; print(sys.path); exit(sys.modules['sitecustomize'].mark)")
    monkeypatch.setenv("PYTHONPATH", "mine")
    code, out, err = python(*EXEC, "main.py")
    assert (code, err) == (7, "")
    assert repr(os.path.abspath("mine")) in out


def test_another_python_is_left_alone():
    venv.create("other")
    other = "other/Scripts/python" if sys.platform == "win32" else "other/bin/python"
    Path("child.py").write_text("import sys; print(sys.path, len(sys.meta_path)); import tflite_runtime")
    Path("main.py").write_text("import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))")
    expected = python("main.py", other, "child.py")
    assert expected[2].endswith("No module named 'tflite_runtime'\n")
    assert python(*EXEC, "main.py", other, "child.py") == expected


def test_a_race_against_litert_is_not_aliased(monkeypatch):
    chain().save("model.tflite")
    Path("ai_edge_litert").mkdir()
    Path("ai_edge_litert/__init__.py").touch()
    Path("ai_edge_litert/interpreter.py").write_text("open('imported', 'w').close()")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    python(*EXEC, "-m", "flatlite", "bench", "model.tflite", "--vs", "litert", "--seconds", "0.01")
    assert Path("imported").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
def test_a_signal_reaches_the_program():
    Path("main.py").write_text("print(flush=True); input()")
    with subprocess.Popen([sys.executable, *EXEC, "main.py"], stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM


def test_before_the_script_options_are_flatlite_s(cli):
    assert "flatlite exec -m pytest" in cli("exec", "--help").out
    assert "SCRIPT" in cli("exec").error
    assert "-I" in cli("exec", "-I", "main.py").error
