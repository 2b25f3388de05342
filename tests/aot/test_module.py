"""The generated module's `Interpreter`, beside flatlite's own."""

import copy
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import flatlite

DIGITS = Path(__file__).parents[2] / "examples" / "digits_int8.tflite"


def codes(details, count=1):
    return np.random.default_rng(0).integers(-128, 128, (count, *details["shape"][1:])).astype(details["dtype"])


def test_step_by_step(compiled):
    ours, theirs = compiled(DIGITS).Interpreter(model_path=DIGITS, num_threads=2), flatlite.Interpreter(DIGITS)
    for interpreter in ours, theirs:
        interpreter.allocate_tensors()
        [given], [taken] = interpreter.get_input_details(), interpreter.get_output_details()
        interpreter.resize_tensor_input(given["index"], given["shape"])
        interpreter.set_tensor(given["index"], codes(given))
        interpreter.invoke()
    assert repr(ours.get_input_details()) == repr(theirs.get_input_details())
    assert repr(ours.get_output_details()) == repr(theirs.get_output_details())
    for index in given["index"], taken["index"]:
        np.testing.assert_array_equal(ours.get_tensor(index), theirs.get_tensor(index), strict=True)

    batch = codes(given, 5)
    [want] = theirs.run(batch).values()
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(ours.run, [batch] * 20):
            np.testing.assert_array_equal(*results.values(), want, strict=True)

    view = ours.tensor(taken["index"])()
    del ours, interpreter
    gc.collect()
    np.testing.assert_array_equal(view, want[-1:])


def test_mistakes_are_refused(compiled, tmp_path):
    module = compiled(DIGITS)
    interpreter = module.Interpreter(model_content=DIGITS.read_bytes())
    [given] = interpreter.get_input_details()
    index, x = given["index"], codes(given)
    (tmp_path / DIGITS.name).write_bytes(DIGITS.read_bytes() + b"retrained")
    mistakes = {
        "it is quantised": lambda: interpreter.set_tensor(index, np.float32(x)),
        "batch axis": lambda: interpreter.set_tensor(index, x[0]),
        "with --shape": lambda: interpreter.resize_tensor_input(index, [2, *x.shape[1:]]),
        "keeps only tensors": lambda: interpreter.get_tensor(10_000),
        "no array was given": interpreter.run,
        "there is no input 'y'": lambda: interpreter.run(y=x),
        "is not the 'digits_int8.tflite'": lambda: module.Interpreter(tmp_path / DIGITS.name),
        "there is no file": lambda: module.Interpreter("another.tflite"),
        "no delegates": lambda: module.Interpreter(experimental_delegates=[object()]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ValueError, match=message):
            mistake()
    with pytest.raises(TypeError, match="cannot be pickled"):
        copy.deepcopy(interpreter)
    assert module.Interpreter(f"not/shipped/{DIGITS.name}").run(x).keys() == interpreter.run(x).keys()


def test_a_module_refuses_another_compilation_s_library(compiled, tmp_path):
    module = compiled(DIGITS)
    compiled(DIGITS, "--threads", 2)
    with pytest.raises(OSError, match="different compilations"):
        module.Interpreter()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_frees_an_instance_whose_workers_it_lacks(compiled):
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("FULLY_CONNECTED", [builder.input("x", (256, 256)), np.ones((256, 256), np.float32)]))
    interpreter = compiled(builder, "--threads", 2).Interpreter()
    x = np.ones((256, 256), np.float32)
    interpreter.run(x)
    if not (child := os.fork()):
        try:
            [y] = interpreter.run(2 * x).values()
            del interpreter
            os._exit(0 if (y == 512).all() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
