"""An interpreter in a long-lived process: threads, forks, failures, copies and memory."""

import copy
import gc
import multiprocessing
import pickle
import signal
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flatlite
from flatlite import Limits
from tests.support.small_models import accumulator, chain, countdown, floats, load, one_op, ramp, rnn, step

REF = flatlite.OpResolverType.BUILTIN_REF


@flatlite.custom_op("Checked")
def checked(x):
    if x[0] < 0:
        raise {-1: ZeroDivisionError, -2: MemoryError, -3: KeyboardInterrupt}[x[0]]
    return x + 1


def test_threads_sharing_an_interpreter_each_get_their_own_result():
    interpreter = load(chain([-1, 3]), allocate=False)
    runner = interpreter.get_signature_runner()

    def is_right(number):
        x = ramp(1 + number % 3, 3) + number
        y = interpreter.run(x)["y"] if number % 2 else runner(value=x)["result"]
        return np.array_equal(y, 2 * x + 2)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(2000)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_works_even_while_another_thread_is_running():
    inside, forked = threading.Event(), threading.Event()

    @flatlite.custom_op("Wait", dynamic=True)
    def wait(x):
        if x[0]:
            inside.set()
            forked.wait(10)
        return x + 1

    interpreter = load(one_op("Wait", [1]), ops=[wait])
    thread = threading.Thread(target=interpreter.run, args=[floats(1)])
    thread.start()
    inside.wait(10)
    context = multiprocessing.get_context("fork")
    answer = context.Value("f")
    child = context.Process(target=lambda: setattr(answer, "value", interpreter.run(floats(0))["y"][0]), daemon=True)
    child.start()
    forked.set()
    child.join(10)
    thread.join()
    assert answer.value == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_derived_model_still_shares_its_lock_after_a_fork():
    original = load(one_op("ABS", [1]))._loaded
    derived = original.derived(original.model, "the same")
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(derived.lock is not original.lock))
    child.start()
    child.join(10)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("value", "error"), [(-1, flatlite.OpError), (-2, flatlite.LimitError), (-3, KeyboardInterrupt)]
)
def test_a_failed_run_leaves_the_interpreter_usable(value, error):
    interpreter = load(one_op("Checked", [1]), ops=[checked])
    with pytest.raises(error):
        interpreter.run(floats(value))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(interpreter.run, floats(1)).result(10)["y"] == 2


def test_an_endless_loop_stops_at_the_time_limit():
    interpreter = load(countdown(), limits=Limits(invoke_seconds=0.3))
    with pytest.raises(flatlite.LimitError, match="invoke_seconds"):
        step(interpreter, floats(0.5))
    assert step(interpreter, floats(3)) == 0


def test_an_endless_loop_stops_on_ctrl_c():
    interpreter = load(countdown(), limits=Limits(invoke_seconds=20))
    step(interpreter, floats(1))
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        step(interpreter, floats(0.5))
    assert step(interpreter, floats(3)) == 0


@pytest.mark.parametrize("limit", ["arena_bytes", "tensor_bytes"])
def test_a_size_limit_is_named(limit):
    interpreter = load(chain([-1, 3]), limits=Limits(**{limit: 4096}))
    with pytest.raises(flatlite.LimitError, match=limit):
        interpreter.run(ramp(1000, 3))
    assert interpreter.run(ramp(2, 3))["y"].shape == (2, 3)


def test_memory_that_the_machine_lacks_is_our_error():
    interpreter = load(chain(), limits=Limits(arena_bytes=2**62, tensor_bytes=2**62), experimental_op_resolver_type=REF)
    interpreter.resize_tensor_input(0, [2**28, 2**28])
    with pytest.raises(flatlite.LimitError, match="not enough memory"):
        interpreter.allocate_tensors()


@pytest.mark.parametrize("model", [chain, rnn, accumulator, countdown])
def test_dropping_an_interpreter_frees_its_arena_without_the_collector(model):
    gc.disable()
    try:
        interpreter = load(model(), limits=Limits(invoke_seconds=60))
        interpreter.run(interpreter.get_tensor(0))
        arena, loaded = weakref.ref(interpreter.tensor(0)().base), weakref.ref(interpreter._loaded)
        del interpreter
        assert (arena(), loaded()) == (None, None)
    finally:
        gc.enable()


def test_folded_weights_are_not_kept_beside_a_delegate_s_own():
    from flatlite.interpreter.delegates import Delegate, Executable

    weights = []

    class Packer(Delegate):
        name = "packer"

        def declines(self, node):
            return None

        def compile(self, partition):
            weights.append(weakref.ref(partition.nodes[0].inputs[1].value))
            return Executable(lambda arrays: lambda: None)

    builder = flatlite.ModelBuilder()
    folded = builder.op("NEG", [floats(1, 2)])
    builder.output(builder.op("ADD", [builder.input("x", [2]), folded]))
    interpreter = load(builder, experimental_delegates=[Packer()])
    assert (interpreter.backends(), weights[0]()) == (["folded", "packer"], None)


@pytest.mark.slow
def test_memory_is_flat():
    model, x = chain().build(), ramp(1, 3)
    interpreter = load(model)

    def work():
        for _ in range(20):
            load(model).run(x)
        for _ in range(400):
            interpreter.run(x)
        gc.collect()
        sys._clear_type_cache()  # it keeps a bounded number of attribute names alive
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = work()
        assert work() - before < 2000
    finally:
        tracemalloc.stop()


copies = pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))])


@copies
def test_a_copy_has_the_ops_shapes_and_inputs(duplicate):
    original = load(one_op("Checked", [1]), ops=[checked], limits=Limits(rank=3))
    original.resize_tensor_input(0, [2])
    assert duplicate(original).get_input_details()[0]["shape"].tolist() == [2]
    original.run(floats(1, 2))
    twin = duplicate(original)
    original.run(floats(5, 5))
    twin.invoke()
    assert twin.get_tensor(1).tolist() == [2, 3]
    with pytest.raises(flatlite.LimitError):
        twin.resize_tensor_input(0, [1] * 4) or twin.allocate_tensors()


@copies
@pytest.mark.parametrize("model", [rnn, accumulator])
def test_a_copy_goes_on_from_the_same_state_alone(duplicate, model):
    original, x = load(model()), floats([1, 2])
    step(original, x)
    twin = duplicate(original)
    assert [step(twin, x).tolist() for _ in "12"] == [step(original, x).tolist() for _ in "12"]
    twin.reset_all_variables()
    assert step(twin, x).tolist() == step(load(model()), x).tolist()


@copies
def test_runners_and_results_can_be_copied(duplicate):
    interpreter = load(chain())
    assert duplicate(interpreter.get_signature_runner())(value=ramp(1, 3))["result"].tolist() == [[2, 4, 6]]
    assert duplicate(interpreter.run(ramp(1, 3)))["result"].tolist() == [[2, 4, 6]]


@pytest.mark.parametrize("zero_point", [-129, 1000])
def test_a_variable_that_cannot_hold_its_zero_point_is_refused(zero_point):
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("NEG", [builder.variable((2,), np.int8, scale=1.0, zero_point=zero_point)]))
    with pytest.raises(flatlite.OpError, match=f"zero point {zero_point}"):
        flatlite.Interpreter(model_content=builder.build()).allocate_tensors()
