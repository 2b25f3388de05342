"""A table that is only looked up is read in the model's file, and a change to that file is an error, never a crash."""

import os
import subprocess
import sys
import textwrap
import tracemalloc

import numpy as np
import pytest

import flatlite
from flatlite.interpreter.delegates.native import FileReadingStep
from flatlite.schema.source import MappedSource, open_file
from tests.support.compiled import program_of

ROWS, DEPTH = 40_000, 256
IDS = np.int32([[ROWS - 1, 0, 31_000]])
OPS = "GATHER", "EMBEDDING_LOOKUP", "SPARSE_OUTPUT_FULLY_CONNECTED"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def model_and_answer(op, dtype=np.float32, seed=0):
    codes = np.random.default_rng(seed).integers(-127, 128, (ROWS, DEPTH), np.int8)
    builder = flatlite.ModelBuilder()
    table = builder.constant(codes.astype(dtype), scale=np.ones(ROWS) if dtype == np.int8 else None)
    ids = builder.input("ids", IDS.shape[1:] if op == "EMBEDDING_LOOKUP" else IDS.shape, np.int32)
    if op == "SPARSE_OUTPUT_FULLY_CONNECTED":
        builder.output(builder.custom(op, [np.full((1, DEPTH), 127, np.float32), ids, table]))
        return builder, 127.0 * codes[IDS].sum(axis=-1)
    builder.output(builder.op(op, [table, ids] if op == "GATHER" else [ids, table], builder.tensor()))
    return builder, codes[IDS[0]]


def saved(folder, op="GATHER", dtype=np.float32, seed=0, name="table.tflite"):
    builder, answer = model_and_answer(op, dtype, seed)
    builder.save(folder / name)
    if not open_file(str(folder / name)).is_readable_in_runs:
        pytest.skip("here a write to a mapped file could go unnoticed")
    return folder / name, answer


def assert_answers(interpreter, answer):
    [result] = interpreter.run(IDS.reshape(interpreter.get_input_details()[0]["shape"])).values()
    np.testing.assert_array_equal(result.ravel(), answer.ravel())


@pytest.mark.parametrize(("op", "dtype"), [*((op, np.float32) for op in OPS), *((op, np.int8) for op in OPS[1:])])
def test_a_table_is_copied_neither_into_memory_nor_into_the_cache(tmp_path, cache, op, dtype):
    path, answer = saved(tmp_path, op, dtype)
    for _start in "cold", "warm":
        interpreter = flatlite.Interpreter(path)
        assert_answers(interpreter, answer)
        [step] = program_of(interpreter).steps
        file = np.frombuffer(interpreter._loaded.source.data, np.uint8)
        assert all(np.shares_memory(array, file) or array.nbytes < 2**20 for array in step.held_memory())
    assert sum(entry.stat().st_size for entry in cache.rglob("*")) < 2**20


def test_a_table_in_the_callers_bytes_is_not_copied():
    builder, answer = model_and_answer("SPARSE_OUTPUT_FULLY_CONNECTED")
    content = builder.build()
    assert_answers(flatlite.Interpreter(model_content=content), answer)  # which imports the compiler
    tracemalloc.start()
    interpreter = flatlite.Interpreter(model_content=content)
    assert_answers(interpreter, answer)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(content) / 10
    file = np.frombuffer(content, np.uint8)
    assert any(np.shares_memory(array, file) for array in program_of(interpreter).steps[0].held_memory())


def test_a_file_that_cannot_be_watched_is_copied_though_the_cache_has_a_plan_that_reads_it(tmp_path, monkeypatch):
    path, answer = saved(tmp_path)
    assert_answers(flatlite.Interpreter(path), answer)
    monkeypatch.setattr(MappedSource, "watch", lambda self: None)
    interpreter = flatlite.Interpreter(path)
    assert not isinstance(program_of(interpreter).steps[0], FileReadingStep)
    os.truncate(path, 0)
    assert_answers(interpreter, answer)


def test_renaming_another_file_over_it_does_no_harm(tmp_path):
    path, answer = saved(tmp_path)
    interpreter = flatlite.Interpreter(path)
    assert_answers(interpreter, answer)
    other, _ = saved(tmp_path, seed=1, name="other.tflite")
    other.replace(path)
    assert_answers(interpreter, answer)


@pytest.mark.parametrize("change", ["truncated", "written with its times kept", "written through a mapping"])
def test_a_changed_file_is_an_error(tmp_path, change):
    path, answer = saved(tmp_path)
    mapping = np.memmap(path, np.uint8)
    mapping[2**20] = mapping[2**20]  # a dirty page, to which a write would move no time
    interpreter = flatlite.Interpreter(path)
    assert_answers(interpreter, answer)
    before = path.stat()
    if change == "truncated":
        os.truncate(path, 100)
    elif change == "written through a mapping":
        mapping[2**20] ^= 1
    else:
        with path.open("r+b") as file:
            file.seek(2**21)
            file.write(b"changed")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _again in range(2):
        with pytest.raises(flatlite.ModelError, match="while in use"):
            interpreter.invoke()


def run_script(path, body):
    script = f"""
        import mmap, os, signal, sys, numpy as np, flatlite
        path = sys.argv[1]
        interpreter = flatlite.Interpreter(path, num_threads=2)
        interpreter.run(np.int32({IDS.tolist()}))
    """
    command = [sys.executable, "-c", textwrap.dedent(script) + textwrap.dedent(body), path]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_truncation_during_a_run_is_an_error_and_no_crash(tmp_path):
    path, _ = saved(tmp_path)
    child = run_script(
        path,
        """
        [step] = interpreter._main.program.steps
        run = step._run
        step._run = lambda: (os.truncate(path, 0), run())
        try:
            interpreter.invoke()
        except flatlite.ModelError as error:
            print(error)
        """,
    )
    assert child.returncode == 0, child.stderr
    assert "was truncated while in use" in child.stdout


@pytest.mark.parametrize(
    "body",
    [
        "os.kill(os.getpid(), signal.SIGBUS)",
        """
        with open(path + ".other", "w+b") as file:
            file.truncate(8192)
            other = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
            other[5000]
        """,
    ],
    ids=["sent", "in another mapping"],
)
def test_any_other_bus_error_still_ends_the_process(tmp_path, body):
    path, _ = saved(tmp_path)
    assert run_script(path, body).returncode == -7
