"""Recurrent ops and detection."""

import numpy as np
import pytest

from flatlite import OpError
from tests.support.compiled import Tensor, around, assert_native, invoke, load
from tests.support.layers import choice
from tests.support.oracle import random_array

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def matrix(cases, shape, dtype):
    if dtype == "float32":
        return random_array(cases.rng, shape, np.float32) / np.float32(shape[-1] ** 0.5)
    return cases.constant(random_array(cases.rng, shape, np.int8), {"scale": 0.01 / shape[-1] ** 0.5})


@pytest.mark.parametrize("kind", ["float", "hybrid", "integer"])
def test_lstm(cases, target, kind):
    rng, b, is_integer = cases.rng, cases.builder, kind == "integer"
    batch, steps, depth, cells = choice(rng, 1, 3), choice(rng, 1, 4), choice(rng, 1, 7), around(rng, target.lanes)
    is_coupled, time_major = (choice(rng, False, True) for _ in range(2))
    has_peephole, is_projected = (not is_integer and choice(rng, False, True) for _ in range(2))
    outputs, stored = cells // 2 + 1 if is_projected else cells, "float32" if kind == "float" else "int8"
    x = cases.input((steps, batch, depth) if time_major else (batch, steps, depth), "int8" if is_integer else "float32")

    def gates(make, count=4):
        return [None if is_coupled and not gate else make() for gate in range(count)]

    hidden = {"scale": 1 / 128, "zero_point": int(rng.integers(-9, 9))} if is_integer else {}
    cell = {"dtype": np.int16, "scale": 2.0 ** rng.integers(-14, -9)} if is_integer else {}
    inputs = [
        x,
        *gates(lambda: matrix(cases, (cells, depth), stored)),
        *gates(lambda: matrix(cases, (cells, outputs), stored)),
        *gates(lambda: matrix(cases, (cells,), stored) if has_peephole else None, 3),
        *gates(
            lambda: rng.integers(-5000, 5000, cells, np.int32) if is_integer else matrix(cases, (cells,), "float32")
        ),
        matrix(cases, (outputs, cells), stored) if is_projected else None,
        matrix(cases, (outputs,), "float32") if is_projected else None,
        b.variable((batch, outputs), x.dtype, **hidden),
        b.variable((batch, cells), **cell),
    ]
    options = {"cell_clip": choice(rng, 0, 0.4, 10), "proj_clip": choice(rng, 0, 0.3), "time_major": time_major}
    if is_integer:
        options["intermediates"] = [b.tensor((), np.int16, scale=2**-12) for _ in range(4)]
        options["intermediates"].append(b.tensor((), np.int8, **hidden))
    options["asymmetric_quantize_inputs"] = choice(rng, False, True)
    name = choice(rng, LSTM, "LSTM")
    if name == "LSTM":
        inputs[0], _ = cases.input((batch, depth), x.dtype), options.pop("time_major")
    cases.op(name, inputs, coding=hidden, fused_activation_function="TANH", **options)
    # A last-bit difference in a hybrid layer's state can move one of its codes by a step.
    cases.check(target, runs=3, tolerance=1e-2 if kind == "hybrid" else 2e-5)


def test_rnn(cases, target):
    rng = cases.rng
    batch, depth, units = choice(rng, 1, 3), choice(rng, 1, 7), around(rng, target.lanes)
    shape, options = choice(
        rng, ((batch,), {}), ((4, batch), {"time_major": True}), ((batch, 4), {"time_major": False})
    )
    kind, state = choice(rng, "float32", "hybrid"), cases.builder.variable((batch, units))
    weights = [matrix(cases, (units, size), kind) for size in (depth, units)]
    inputs = [cases.input((*shape, depth)), *weights, matrix(cases, (units,), "float32"), state]
    name = "UNIDIRECTIONAL_SEQUENCE_RNN" if options else "RNN"
    cases.op(name, inputs, fused_activation_function=choice(rng, "RELU", "TANH"), **options)
    cases.check(target, runs=3, tolerance=1e-2 if kind == "hybrid" else 2e-5)


def test_svdf(cases, target):
    rng, b = cases.rng, cases.builder
    for kind in choice(rng, "float32", "hybrid"), "integer":
        batch, depth, units = choice(rng, 1, 3), choice(rng, 1, 13), around(rng, target.lanes)
        rank, memory = choice(rng, 1, 2), choice(rng, 1, 2, 9)
        state = (batch, units * rank * memory)
        if kind == "integer":
            ages = cases.constant(random_array(rng, (units * rank, memory), np.int16), {"scale": 3e-5})
            rest = [ages, rng.integers(-(2**24), 2**24, units, np.int32), b.variable(state, np.int16, scale=2e-4)]
        else:
            rest = [matrix(cases, (units * rank, memory), kind), matrix(cases, (units,), "float32"), b.variable(state)]
        x = cases.input((batch, depth), "int8" if kind == "integer" else "float32")
        inputs = [x, matrix(cases, (units * rank, depth), kind), *rest]
        cases.op("SVDF", inputs, rank=rank, fused_activation_function="RELU")
    cases.check(target, runs=4)


def detector(cases, count, classes, dtype):
    rng, shapes = cases.rng, ((1, count, 4), (1, count, classes + 1), (count, 4))
    codings = {"scale": 0.03, "zero_point": 120}, {"scale": 1 / 256}, {"scale": 1 / 256}
    inputs = [
        cases.input(shape, dtype, coding) if dtype == "uint8" else cases.given(rng.random(shape, np.float32))
        for shape, coding in zip(shapes, codings, strict=True)
    ]
    options = {"max_detections": choice(rng, 1, 8), "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"nms_score_threshold": 0.6, "nms_iou_threshold": 0.3, "y_scale": 10.0, "x_scale": 9.0}
    outputs = [cases.builder.tensor() for _ in range(4)]
    name = "TFLite_Detection_PostProcess"
    cases.builder.custom(name, [x.index for x in inputs], outputs, h_scale=5.0, w_scale=4.0, **options)
    cases.output(*(Tensor(out, (), "float32", {}, name) for out in outputs))


def test_detection(cases, target):
    rng = cases.rng
    detector(cases, choice(rng, 1, around(rng, target.lanes)), choice(rng, 1, 3, 20), choice(rng, "float32", "uint8"))
    cases.check(target, tolerance=0)  # boxes are decoded in float64, since a last bit can decide which is suppressed
    cases.check_varying(target, share=1)


def test_a_box_of_negative_size_is_refused(cases):
    detector(cases, 5, 3, "float32")
    assert_native(interpreter := load(cases.build()))
    cases.values[2][4, 2] = -1
    with pytest.raises(OpError, match="negative size"):
        invoke(interpreter, cases.values)
