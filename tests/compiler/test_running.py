"""Threads, and what a run costs besides its kernels."""

import gc
import os
import sys
import threading
import tracemalloc

import numpy as np
import pytest

from flatlite import OpError
from tests.support.compiled import Cases, assert_native, invoke, load, program_of, seeded
from tests.support.layers import FLOAT, INT8
from tests.support.oracle import assert_same
from tests.support.small_models import chain, countdown, floats


def network(format=INT8[1]):
    cases = Cases(seeded("network"))
    x = cases.convolution(format, cases.input((1, 47, 45, 3), format.x), 24, (3, 3))
    x = cases.op("ADD", [cases.convolution(format, cases.depthwise(format, x), 24), x])
    cases.dense(format, cases.reshape(cases.pool("MAX_POOL_2D", x, (3, 3), strides=(4, 4)), 1, 12 * 12 * 24), 150)
    return cases


@pytest.fixture
def new_threads():
    gc.collect()
    before = set(threading.enumerate())
    return lambda: set(threading.enumerate()) - before


@pytest.mark.parametrize("threads", [1, 2, 3, 5])
def test_integers_do_not_depend_on_the_number_of_threads(threads, new_threads):
    interpreter = network().check(threads=threads, runs=3)
    assert (len(new_threads()), len(program_of(interpreter).steps)) == (threads - 1, 1)


def test_threads_end_with_their_interpreter(new_threads):
    interpreter = network().check(threads=3)
    assert new_threads()
    del interpreter
    assert not new_threads()


def test_threads_stay_out_of_small_ops(new_threads):
    interpreter = load(chain(), threads=4)
    invoke(interpreter, [floats([1, 2, 3])])
    assert not new_threads()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_survive_a_fork():
    cases = network()
    interpreter = cases.check(threads=2)
    (want,) = invoke(interpreter, cases.values)
    if not (child := os.fork()):
        status = 1
        try:
            is_right = np.array_equal(invoke(interpreter, cases.values)[0], want)
            status = 0 if is_right and threading.active_count() == 2 else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(invoke(interpreter, cases.values), [want])


@pytest.mark.parametrize("position", [0, -1])
def test_a_fault_on_any_thread_is_reported(position, new_threads):
    cases = Cases(seeded("fault"))
    cases.op("GATHER", [cases.input((9, 512)), cases.given(np.arange(4000, dtype=np.int32) % 9)])
    interpreter, wrong = cases.check(threads=2), cases.values[1].copy()
    wrong[position] = 77
    assert new_threads()
    with pytest.raises(OpError, match="index 77"):
        invoke(interpreter, [cases.values[0], wrong])
    assert_same(invoke(interpreter, cases.values), [cases.values[0][cases.values[1]]], tolerance=0)


def test_python_runs_during_an_invoke():
    """No thread is asked to hand over the GIL here, so this one goes on only if the other lets go."""
    assert_native(interpreter := load(countdown()))
    interpreter.set_tensor(0, floats(3_000_000))
    runner, interval = threading.Thread(target=interpreter.invoke), sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        runner.start()
        was_running = runner.is_alive()
        runner.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_running


@pytest.mark.parametrize("threads", [1, 2])
def test_repeated_invokes_allocate_nothing(threads):
    interpreter = network(FLOAT).check(threads=threads, runs=2)
    tracemalloc.start()
    for _ in range(50):
        interpreter.invoke()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1000  # Python's own frames and iterators


def test_work_too_long_for_one_call_is_taken_up_again():
    cases = Cases(seeded("long"))
    cases.op("BATCH_MATMUL", [cases.input((2100, 2048)), cases.input((2048, 2050))])
    cases.check()
