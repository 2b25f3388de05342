"""Aliases change a whole process, so each test has its own."""

import subprocess
import sys

import pytest

START = "import sys, flatlite\n"
WITHOUT_LITERT = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "ai_edge_litert" else find(name, *rest)
"""
TENSORFLOW = {
    "__init__.py": "from . import lite\nkeras = 'real'",
    "lite/__init__.py": "from .python.interpreter import Interpreter\nfrom . import experimental\nConverter = 'real'",
    "lite/experimental.py": "from .python.interpreter import load_delegate",
    "lite/python/__init__.py": "",
    "lite/python/interpreter.py": "Interpreter = load_delegate = 'real'",
}


def passes(folder, program):
    done = subprocess.run([sys.executable, "-c", START + program], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return True


def test_every_name_gives_flatlite(tmp_path):
    program = """
import importlib.metadata, importlib.util
flatlite.install_aliases()
flatlite.install_aliases()
assert importlib.util.find_spec("ai_edge_litert") and importlib.util.find_spec("ai_edge_litert.interpreter")
import tflite_runtime.interpreter
import tensorflow as tf
from ai_edge_litert import interpreter
from tensorflow import lite
from tensorflow.lite.python.interpreter import Interpreter, load_delegate
found = {tflite_runtime.interpreter.Interpreter, tf.lite.Interpreter, interpreter.Interpreter, lite.Interpreter}
assert found == {Interpreter} == {flatlite.Interpreter}
assert tf.lite.experimental.load_delegate is load_delegate
assert list(sys.meta_path[-1].find_distributions(importlib.metadata.DistributionFinder.Context(name="ai-edge-litert")))
"""
    assert passes(tmp_path, WITHOUT_LITERT + program)


@pytest.mark.parametrize("before", ["", "import tensorflow, ai_edge_litert.interpreter"])
def test_the_rest_of_a_real_package_stays(tmp_path, before):
    for name, text in TENSORFLOW.items():
        (tmp_path / "tensorflow" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tensorflow" / name).write_text(text)
    program = """
flatlite.install_aliases()
import tensorflow as tf, ai_edge_litert.interpreter, ai_edge_litert.schema_py_generated
assert tf.keras == tf.lite.Converter == "real"
assert tf.lite.Interpreter is ai_edge_litert.interpreter.Interpreter is flatlite.Interpreter
assert tf.lite.experimental.load_delegate is flatlite.interpreter.load_delegate
"""
    assert passes(tmp_path, before + program)


def test_a_library_that_probes_for_all_of_tensorflow_finds_none(tmp_path):
    (tmp_path / "prober.py").write_text("try:\n import tensorflow\nexcept ImportError:\n tensorflow = None")
    (tmp_path / "user.py").write_text("import tensorflow as tf\ndef get():\n return tf.lite.Interpreter")
    program = """
flatlite.install_aliases()
import prober, user
assert prober.tensorflow is None and user.get() is flatlite.Interpreter
"""
    assert passes(tmp_path, program)


def test_workers_keep_the_aliases(tmp_path):
    (tmp_path / "library.py").write_text(
        "from tflite_runtime.interpreter import Interpreter\ndef get():\n return Interpreter"
    )
    program = """
import multiprocessing
flatlite.install_aliases()
import library
for method in multiprocessing.get_all_start_methods():
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(library.get).get(60) is flatlite.Interpreter
"""
    assert passes(tmp_path, program)


def test_importing_flatlite_loads_nothing_that_a_run_does_not_need(tmp_path):
    program = """
heavy = {"typer", "rich", "PIL", "importlib.metadata", "flatlite.schema.builder", "flatlite.compat.aliases"}
assert not heavy & sys.modules.keys()
"""
    assert passes(tmp_path, program)
