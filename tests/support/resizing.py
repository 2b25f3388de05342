"""Interpreters whose sizes vary, held against those that only ever had one shape."""

import numpy as np

import flatlite


def mark_axes(interpreter, rng, share=0.7):
    """As if some axes of each input had had other sizes already."""
    for details in interpreter.get_input_details():
        axes = np.flatnonzero(rng.random(len(details["shape"])) < share)
        interpreter._main._dynamic_axes._axes[details["index"]] = set(axes.tolist())


def run_at(interpreter, values, runs=1):
    """The bytes of each output of each run, from a fresh state."""
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    for details, value in zip(inputs, values, strict=True):
        interpreter.resize_tensor_input(details["index"], value.shape)
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    results = []
    for _ in range(runs):
        for details, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(details["index"], value)
        interpreter.invoke()
        results += [np.asarray(interpreter.get_tensor(details["index"])) for details in outputs]
    results = [np.where(np.isnan(x), np.nan, x) if x.dtype.kind in "fc" else x for x in results]  # any NaN is as good
    return [(result.shape, result.tobytes()) for result in results]


def wander(interpreter, make_fresh, values, rng, steps):
    """Resize to shapes near those of `values`. Where a fresh interpreter takes one, both must give the same bytes."""
    for _ in range(steps):
        axis = int(rng.integers(max(values[0].ndim - 1, 1)))
        old = values[0].shape[axis : axis + 1]
        extent = int(rng.integers(1, 2 * max(old, default=1) + 3))
        changed = [
            np.resize(x, (*x.shape[:axis], extent, *x.shape[axis + 1 :]))
            if x.shape[axis : axis + 1] == old != ()
            else x
            for x in values
        ]
        try:
            wanted = run_at(make_fresh(), changed, runs=2)
        except flatlite.FlatliteError:
            continue
        assert run_at(interpreter, changed, runs=2) == wanted, f"the bytes differ at {[x.shape for x in changed]}"
    run_at(interpreter, values, runs=0)
