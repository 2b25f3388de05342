"""A script that times one runtime in a fresh process, so that its start-up and memory are its own.

It imports nothing that a runtime might, and speaks in pickles on its standard input and output. The first
request says how to load the model, and is answered with the start-up time, the peak memory and the precision of
floats. Each later one is a number of seconds, and is answered with the time of each call that was made in them.

A runtime has LiteRT's API, or else a method `make_call` that takes the inputs in order.
"""

import os
import pickle
import pkgutil
import sys
import time
from array import array
from collections.abc import Callable
from typing import Any


def make_call(interpreter: Any, signature: str | None, feed: dict[int, Any]) -> Callable[[], object]:
    """A function that makes one whole call by LiteRT's API: it sets the inputs, invokes, and copies the outputs."""
    if signature is not None:
        runner = interpreter.get_signature_runner(signature)
        named = {name: feed[detail["index"]] for name, detail in runner.get_input_details().items()}
        return lambda: runner(**named)
    for detail in interpreter.get_input_details():
        if tuple(detail["shape"]) != feed[detail["index"]].shape:
            interpreter.resize_tensor_input(detail["index"], feed[detail["index"]].shape)
    interpreter.allocate_tensors()
    # Unpickling copies a dtype. The view has NumPy's own again, as a user's arrays would.
    inputs = [(index, value.view(value.dtype.type)) for index, value in feed.items()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> None:
        for index, value in inputs:
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        for index in outputs:
            interpreter.get_tensor(index)

    return call


def time_calls(call: Callable[[], object], seconds: float) -> "array[float]":
    """Call again and again for `seconds`, but at least once, and return the time of each call."""
    samples = array("d")
    clock = time.perf_counter
    end = clock() + seconds
    while not samples or clock() < end:
        start = clock()
        call()
        samples.append(clock() - start)
    return samples


def peak_bytes() -> int | None:
    """The most memory that this process has had resident, or None on a system that does not tell."""
    if sys.platform == "linux":  # where getrusage would count the parent's memory
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    elif sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    elif sys.platform == "win32":
        import ctypes

        counters = (ctypes.c_size_t * 16)()  # PROCESS_MEMORY_COUNTERS, whose peak follows two 32-bit fields
        ctypes.windll.psapi.GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return counters[8 // ctypes.sizeof(ctypes.c_size_t)]
    return None


def serve() -> None:
    """Answer the parent's requests until it ends this process."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a runtime or a custom op may print, which must not get among the replies

    def reply(value: object) -> None:
        pickle.dump(value, replies)
        replies.flush()

    requests.peek(1)  # the parent starts the runtimes one after another, and waiting for that is no start-up
    start = time.perf_counter()
    factory, arguments, signature, feed = pickle.load(requests)
    runtime = pkgutil.resolve_name(factory)(**arguments)
    has_own_call = hasattr(runtime, "make_call")
    call = runtime.make_call(list(feed.values())) if has_own_call else make_call(runtime, signature, feed)
    call()
    start_up_seconds = time.perf_counter() - start
    precision = runtime.precision() if hasattr(runtime, "precision") else "float32"
    reply((start_up_seconds, peak_bytes(), precision))
    while seconds := pickle.load(requests):
        reply(time_calls(call, seconds))


if __name__ == "__main__":
    serve()
