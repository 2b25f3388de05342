"""What a warm start leaves unread, unplanned and unimported, and that it knows as much as a cold one."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import flatlite
from flatlite.base.limits import Limits
from flatlite.compiled_model import CompiledModel
from flatlite.interpreter.compilation import outline_cache, plan_cache
from flatlite.schema import reader, source, write_model
from flatlite.schema.source import ModelSource

X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    return tmp_path / "cache"


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(1) or function(*arguments))
    return calls


@pytest.fixture
def readings(monkeypatch):
    return counted(monkeypatch, reader, "read_model")


@pytest.fixture
def path(tmp_path):
    """A chain of dense layers, each of which reverses a row. It has enough tensors for its plan to be cached."""
    builder = flatlite.ModelBuilder()
    x = builder.input("x", X.shape)
    for _ in range(2 * plan_cache.MIN_BUFFERS + 1):
        x = builder.op("FULLY_CONNECTED", [x, np.eye(4, dtype=np.float32)[::-1].copy()])
    builder.output(x)
    builder.save(tmp_path / "m.tflite")
    return tmp_path / "m.tflite"


def run(path, **arguments):
    interpreter = flatlite.Interpreter(path, **arguments)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), X[:, ::-1])
    return interpreter


def run_on_buffers(path):
    model = CompiledModel.from_file(path)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(X)
    model.run_by_index(0, inputs, outputs)
    np.testing.assert_array_equal(outputs[0].read(X.size, np.float32), X[:, ::-1].ravel())


@pytest.mark.parametrize("start", [run, run_on_buffers])
def test_a_warm_start_neither_reads_nor_plans(path, readings, monkeypatch, start):
    plannings = counted(monkeypatch, plan_cache, "plan")
    start(path)
    assert readings
    assert plannings
    del readings[:], plannings[:]
    start(path)
    assert not readings
    assert not plannings


def test_the_rest_is_read_once_when_it_is_asked_for(path, readings):
    cold, warm = run(path), run(path)
    assert len(readings) == 1
    assert repr(warm.get_tensor_details()) == repr(cold.get_tensor_details())
    assert repr(warm._get_ops_details()) == repr(cold._get_ops_details())
    warm.resize_tensor_input(0, [1, 4])
    warm.allocate_tensors()
    np.testing.assert_array_equal(*warm.run(X[:1]).values(), X[:1, ::-1])
    assert len(readings) == 2
    np.testing.assert_array_equal(*pickle.loads(pickle.dumps(run(path))).run(X).values(), X[:, ::-1])


def test_an_outlined_model_is_written_as_the_whole_one_is(tmp_path):
    builder = flatlite.ModelBuilder()
    builder.output(builder.input("x", (2, 4), np.int8, scale=0.5, zero_point=3))
    builder.save(tmp_path / "m.tflite")
    whole, outlined = (outline_cache.read_lazily(ModelSource.from_path(tmp_path / "m.tflite"), Limits()) for _ in "12")
    assert not isinstance(outlined.subgraphs, tuple)
    assert not outlined.subgraphs[0].tensors[0].quantization.scales.flags.writeable
    assert write_model(outlined) == write_model(whole)


def test_a_lower_limit_and_a_damaged_file_are_refused_at_each_load(path):
    run(path)
    for _ in range(2):
        with pytest.raises(flatlite.LimitError, match="ops=3"):
            flatlite.Interpreter(path, limits=flatlite.Limits(ops=3))
    path.write_bytes(path.read_bytes()[:-2000])
    for _ in range(2):
        with pytest.raises(flatlite.ModelError):
            flatlite.Interpreter(path)


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file cannot be truncated there")
def test_the_rest_is_not_read_from_a_mapped_file_that_has_changed(path, monkeypatch):
    monkeypatch.setattr(source, "MAX_READ_BYTES", 0)
    run(path)
    warm = run(path)
    os.truncate(path, 0)
    with pytest.raises(flatlite.ModelError, match="truncated while in use"):
        warm.get_tensor_details()
    assert warm.get_input_details()[0]["name"] == "x"
    warm.invoke()


def test_a_model_from_memory_leaves_no_outline_or_plan(path, readings, monkeypatch):
    plannings = counted(monkeypatch, plan_cache, "plan")
    for _ in range(2):
        run(None, model_content=path.read_bytes())
    assert len(readings) == 2
    assert not plannings


def test_a_warm_process_imports_nothing_that_reads_or_prepares(path):
    program = """
import sys, numpy
before = set(sys.modules)
import flatlite
flatlite.Interpreter(sys.argv[1]).allocate_tensors()
print(*sys.modules.keys() - before)
"""
    for _ in range(2):
        loaded = subprocess.check_output([sys.executable, "-c", program, path], text=True).split()
    ours = """schema.reader schema.wire.layout ops.registry ops.user ops.evaluate interpreter.prepare.graph
        interpreter.compilation.partition"""
    assert not {"hashlib", "pathlib", "threading", *(f"flatlite.{name}" for name in ours.split())} & set(loaded)
