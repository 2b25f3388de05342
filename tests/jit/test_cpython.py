"""Kernels as built-in functions do what plain Python would, and leave reference counts and the GIL as they should."""

import ctypes
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

from flatlite.jit import cpython, library
from flatlite.jit.cpython import MAX_SET_BYTES, quick_call, quick_setter
from flatlite.jit.kernel_spec import bind
from flatlite.jit.targets import GENERIC

VALUE = np.arange(6, dtype=np.float32).reshape(2, 3)


def declines(_value):
    return False


def status_once_it_is_set(k):
    """Say in the second word that the kernel has begun, and return the first word once it is not 0."""
    k.atomic_store(k.arguments, 1, 1)
    with k.repeat() as again:
        again.value = k.atomic_load(k.arguments, 0) == 0
    k.finish(k.arguments[0])


def waiting_call():
    words = (ctypes.c_int64 * 2)()
    return words, quick_call(library.function(bind(status_once_it_is_set), GENERIC), words)


def test_a_call_releases_the_gil_and_returns_the_status():
    words, call = waiting_call()

    def answer():
        while not words[1]:
            pass
        words[0] = 7

    assert call.func.__name__ == "call_kernel"
    threading.Thread(target=answer, daemon=True).start()
    assert call() == 7


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (2, 3), (1, 2, 1, 3, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool, np.complex64])
def test_a_value_that_is_alike_is_copied(shape, dtype):
    array = np.zeros(shape, dtype)
    value = np.array(np.random.default_rng(0).integers(1, 100, shape), dtype)
    assert quick_setter(array, declines)(value) is True
    np.testing.assert_array_equal(array, value)


def test_a_value_may_overlap_the_array():
    memory = np.arange(100)
    assert quick_setter(memory[1:], declines)(memory[:-1])
    np.testing.assert_array_equal(memory[1:], np.arange(99))


@pytest.mark.parametrize(
    "value",
    [
        VALUE.reshape(3, 2),
        VALUE.reshape(2, 3, 1),
        VALUE[:1],
        VALUE[:, :2].copy(),
        VALUE[::-1],
        np.asfortranarray(VALUE),
        VALUE.view(np.int32),
        VALUE.astype(">f4"),
        np.ma.array(VALUE),
        pickle.loads(pickle.dumps(VALUE)).view(pickle.loads(pickle.dumps(VALUE.dtype))),
        VALUE.tolist(),
        None,
    ],
)
def test_any_other_value_goes_to_the_setter(value):
    array = np.zeros_like(VALUE)
    assert quick_setter(array, lambda given: [given])(value)[0] is value
    assert not array.any()


def test_the_setters_error_comes_through():
    with pytest.raises(ZeroDivisionError):
        quick_setter(np.zeros(1), lambda value: 1 / value)(0)


def test_large_and_strided_arrays_keep_their_setter():
    for array in np.zeros(MAX_SET_BYTES + 1, np.int8), np.zeros(8)[::2]:
        assert quick_setter(array, declines) is declines


def test_no_reference_is_leaked_or_lost():
    array = np.zeros_like(VALUE)
    misfit = np.zeros(1)
    setter = quick_setter(array, declines)
    watched = array, VALUE, misfit, declines
    before = list(map(sys.getrefcount, watched))
    for _ in range(1000):
        setter(VALUE)
        setter(misfit)
    assert list(map(sys.getrefcount, watched)) == before


def test_python_without_a_c_api_takes_the_plain_ways(monkeypatch):
    monkeypatch.setattr(cpython, "_builtins", cpython._builtins.__wrapped__)
    monkeypatch.setattr(ctypes, "pythonapi", object())
    words, call = waiting_call()
    words[0] = 3
    assert call() == 3
    assert quick_setter(np.zeros(1), declines) is declines


def test_python_exits_cleanly_while_a_daemon_thread_invokes():
    program = """
import threading, time, flatlite
b = flatlite.ModelBuilder()
b.output(b.op("TANH", [b.input("x", (1000,))]))
interpreter = flatlite.Interpreter(model_content=b.build())
interpreter.allocate_tensors()
def work():
    while True:
        interpreter.invoke()
threading.Thread(target=work, daemon=True).start()
time.sleep(0.02)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
