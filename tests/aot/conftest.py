"""Compiling models with the command, and loading or running what it writes."""

import importlib.util
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from flatlite.jit import is_usable
from flatlite.jit.host import chosen_target
from tests.support.deployed import link_numpy
from tests.tools.conftest import cli  # noqa: F401

collect_ignore_glob = [] if is_usable() and importlib.util.find_spec("ziglang") else ["*"]

# It makes some calls, each a signature's key or None and its inputs, in a Python that can import only NumPy.
CHILD = """
import importlib, importlib.util, pickle, sys

sys.path += sys.argv[2:]
assert not any(map(importlib.util.find_spec, ["flatlite", "llvmlite"]))
interpreter = importlib.import_module(sys.argv[1]).Interpreter()
results = []
for key, inputs in pickle.load(sys.stdin.buffer):
    run = interpreter.run if key is None else interpreter.get_signature_runner(key)
    results.append(dict(run(**inputs)))
pickle.dump(results, sys.stdout.buffer)
"""


@pytest.fixture
def compiled(cli, tmp_path):  # noqa: F811
    """Compiles a builder or a file into tmp_path/out, for the interpreter's own target, and imports the module."""

    def compile_and_import(model, *options, name="net"):
        if not isinstance(model, Path):
            model.save(tmp_path / "model.tflite")
            model = tmp_path / "model.tflite"
        ended = cli("compile", model, "-o", "out", "--name", name, "--target", chosen_target().name, *options)
        assert ended.code == 0, ended.err
        spec = importlib.util.spec_from_file_location(name, tmp_path / "out" / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return compile_and_import


@pytest.fixture
def with_only_numpy(tmp_path):
    """Makes calls of the module tmp_path/out/net.py in a process whose only package is NumPy."""
    site = tmp_path / "site"
    link_numpy(Path(np.__file__).parents[1], site)

    def call(calls):
        command = [sys.executable, "-I", "-S", "-c", CHILD, "net", tmp_path / "out", site]
        done = subprocess.run(command, input=pickle.dumps(calls), capture_output=True, check=False)
        assert done.returncode == 0, done.stderr.decode()
        return pickle.loads(done.stdout)

    return call
