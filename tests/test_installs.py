"""flatlite finds its own parts however it is installed."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import flatlite

ROOT = Path(__file__).parents[1]


def test_the_indexes_of_ops_and_rules_are_current():
    command = [sys.executable, "-m", "tests.make_indexes", "--check"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_install_with_only_bytecode_runs_a_model(tmp_path):
    package = shutil.copytree(flatlite.__path__[0], tmp_path / "flatlite", ignore=shutil.ignore_patterns("__pycache__"))
    assert compileall.compile_dir(package, quiet=1, legacy=True)
    for source in list(package.rglob("*.py")):
        source.unlink()
    program = """if True:
        import sys, flatlite, numpy as np
        assert flatlite.__file__.endswith(".pyc")
        interpreter = flatlite.Interpreter(sys.argv[1])
        interpreter.run(np.zeros((1, 8, 8, 1), np.int8))
        print(*set(interpreter.backends()) - {"folded"})"""
    command = [sys.executable, "-c", program, ROOT / "examples" / "digits_int8.tflite"]
    printed = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(tmp_path)}, text=True)
    assert printed.split() == ["native"]


def test_the_command_works_beside_a_clone_named_flatlite(tmp_path):
    (tmp_path / "flatlite").mkdir()
    printed = subprocess.check_output([sys.executable, "-m", "flatlite", "--version"], cwd=tmp_path, text=True)
    assert flatlite.__version__ in printed
