"""Running a model on flatlite and on LiteRT's reference kernels, and comparing them."""

import os
from contextlib import suppress

import numpy as np

import flatlite

with suppress(ImportError):  # the native kernels' tests use the rest of this module on CPUs that have no LiteRT
    from ai_edge_litert import interpreter as litert


def run(api, model, inputs, resolver="BUILTIN_REF", runs=1, **arguments):
    """The outputs of each of `runs` invokes, in one list. `api` is `flatlite` or `litert`."""
    kind = api.OpResolverType[resolver]
    interpreter = api.Interpreter(model_content=model, experimental_op_resolver_type=kind, **arguments)
    interpreter.allocate_tensors()
    results = []
    for _ in range(runs):
        for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        results += [np.asarray(interpreter.get_tensor(detail["index"])) for detail in interpreter.get_output_details()]
    return results


DENORMAL = np.finfo(np.float32).tiny  # native code may give 0 for a smaller result


def assert_same(got, want, tolerance=2e-5):
    """Integers are equal; floats differ by at most `tolerance` of the largest one."""
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "fc":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0.01)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=max(tolerance * largest, DENORMAL))
        else:
            np.testing.assert_array_equal(ours, theirs)


def assert_matches_litert(builder, inputs, tolerance=2e-5, runs=1, oracle="BUILTIN_REF"):
    """The NumPy ops give what LiteRT gives. With FLATLITE_TEST_NATIVE=1, which is slower, so does native code."""
    model = builder.build()
    want = run(litert, model, inputs, oracle, runs)
    assert_same(run(flatlite, model, inputs, runs=runs), want, tolerance)
    if os.environ.get("FLATLITE_TEST_NATIVE"):
        assert_same(run(flatlite, model, inputs, "AUTO", runs), want, tolerance)


def random_array(rng, shape, dtype):
    """Values over the whole range of an 8- or 16-bit type, and moderate ones otherwise."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        info = np.iinfo(dtype if dtype.itemsize <= 2 else np.int8 if dtype.kind == "i" else np.uint8)
        return np.asarray(rng.integers(info.min, info.max, shape, endpoint=True), dtype)
    return np.asarray(rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0), dtype)
