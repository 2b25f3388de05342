"""Running a model on TFLite Micro, which may crash or hang, and models of the ops that it rounds in its own way."""

import multiprocessing
from dataclasses import replace

import numpy as np

from flatlite import Interpreter, OpResolverType
from flatlite.schema import read_model, write_model
from tests.support.layers import ACTIVATIONS, INT4, INT8, INT16, INT16_NARROW, choice, random_scale
from tests.support.oracle import random_array

ARENA_BYTES, MAX_SECONDS = 2**27, 120


def micro_here(model, feeds):
    """The outputs for each feed in turn."""
    from tflite_micro import runtime

    net, results = runtime.Interpreter.from_bytes(model, arena_size=ARENA_BYTES), []
    count = len(read_model(model).subgraphs[0].outputs)
    for feed in feeds:
        for number, array in enumerate(feed):
            net.set_input(array, number)
        net.invoke()
        results.append([np.array(net.get_output(number)) for number in range(count)])
    return results


def on_micro(model, feeds):
    """In a child process. A refusal, a crash or a hang is a RuntimeError."""

    def serve():
        try:
            theirs.send(micro_here(model, feeds))
        except (RuntimeError, ValueError) as error:
            theirs.send(str(error))

    ours, theirs = multiprocessing.Pipe()
    (child := multiprocessing.get_context("fork").Process(target=serve)).start()
    theirs.close()
    try:
        answer = ours.recv() if ours.poll(MAX_SECONDS) else "it hangs"
    except EOFError:
        answer = "it crashed"
    child.kill()
    child.join()
    if isinstance(answer, str):
        raise RuntimeError(f"TFLite Micro: {answer}")
    return answer


def with_shapes(model):
    """Micro takes each tensor's shape from the file."""
    plain = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF, numerics="micro")
    plain.allocate_tensors()
    (graph,), details = (parsed := read_model(model)).subgraphs, plain.get_tensor_details()
    tensors = [replace(t, shape=tuple(d["shape"].tolist())) for t, d in zip(graph.tensors, details, strict=True)]
    return write_model(replace(parsed, subgraphs=(replace(graph, tensors=tuple(tensors)),)))


def coding(cases, dtype, span=8):
    """Often a scale such as 0.03: those give near ties, which show a factor's last bits."""
    found = cases.coding(dtype, span)
    return found | {"scale": float(f"{found['scale']:.0e}")} if cases.rng.random() < 0.3 else found


def codes(cases, dtype, size, span=8, positive=False):
    """A row of the type's codes, with none twice unless it has too few."""
    its, info = coding(cases, dtype, span), np.iinfo(dtype)
    every = np.arange(its["zero_point"] if positive else info.min, info.max + 1, dtype=dtype)
    return cases.given(np.resize(cases.rng.permutation(every), (1, size)), its)


def unary(cases, name, dtype, size):
    x = codes(cases, dtype, size, choice(cases.rng, 2, 8, 20, 100), positive=name == "RSQRT")
    out, is_wide = coding(cases, dtype), dtype == "int16"
    if name in ("LOGISTIC", "TANH", "SOFTMAX", "L2_NORMALIZATION"):
        is_signed = name in ("TANH", "L2_NORMALIZATION")
        out = {"scale": 2.0 ** (-15 if is_wide else is_signed - 8), "zero_point": 0 if is_wide or is_signed else -128}
    elif name == "LOG_SOFTMAX":
        out = {"scale": 1 / 16, "zero_point": 127}
    if name.endswith(("SOFTMAX", "NORMALIZATION")) and size % 4 == 0:
        x = cases.reshape(x, size // 4, 4)
    options = {
        "LEAKY_RELU": {"alpha": choice(cases.rng, 0.1, 0.3, -0.5)},
        "SOFTMAX": {"beta": choice(cases.rng, 1, 0.7)},
    }
    return cases.op(name, [x], coding=out, **options.get(name, {}))


def binary(cases, name, dtype, size):
    a, b = (codes(cases, dtype, size) for _ in range(2))
    if name == "DIV":
        for x, values, least in zip((a, b), cases.values[-2:], (32, 1), strict=True):  # Micro overflows on less
            values[np.abs(values.astype(int) - x.coding["zero_point"]) < least] ^= 64
    options = {"fused_activation_function": choice(cases.rng, *ACTIVATIONS)} if name in ("ADD", "SUB", "MUL") else {}
    options |= {"pot_scale_int16": True} if name in ("ADD", "SUB") else {}
    return cases.op(name, [a, b], coding=choice(cases.rng, a.coding, coding(cases, dtype)), **options)


def dense(cases, name, dtype, size):
    format = choice(cases.rng, *([*INT8, INT4[0]] if dtype == "int8" else INT16 + INT16_NARROW))
    x = cases.input((size // 16 + 1, 9), dtype, coding(cases, dtype))
    if cases.rng.random() < 0.7:
        return cases.dense(format, x, 17, fused_activation_function=choice(cases.rng, *ACTIVATIONS))
    weights, _, out = cases.weights(format, x, (17, 9))
    return cases.op(name, [x, weights], **out, quantized_bias_type=choice(cases.rng, "FLOAT32", format.bias.upper()))


def matmul(cases, name, dtype, size):
    x, y = (cases.input(shape, dtype, coding(cases, dtype, 2)) for shape in ((size // 16 + 1, 2), (2, 17)))
    return cases.op(name, [x, y], coding=coding(cases, dtype))


def lstm(cases, name, dtype, size):
    """Some have weights so large that products saturate."""
    rng, b, is_wide = cases.rng, cases.builder, dtype == "int16"
    (batch, steps, depth), units = rng.integers(1, 6, 3).tolist(), min(size, 33)
    time_major, gain = bool(rng.random() < 0.5), choice(rng, 1, 1, 40) / 128
    x = cases.input((steps, batch, depth) if time_major else (batch, steps, depth), dtype)
    hidden, cell_scale = cases.coding(dtype, 2), 2.0 ** -int(rng.integers(8, 16)) * choice(rng, 1, 1, 1.2)

    def matrices(width):
        scales = [random_scale(rng, gain / width**0.5) for _ in range(4)]
        return [b.constant(random_array(rng, (units, width), np.int8), scale=scale) for scale in scales]

    biases = [random_array(rng, units, np.int16).astype(np.int64 if is_wide else np.int32) // 8 for _ in range(4)]
    state = b.variable((batch, units), dtype, **hidden), b.variable((batch, units), np.int16, scale=cell_scale)
    inputs = [x, *matrices(depth), *matrices(units), *[None] * 3, *biases, None, None, *state, *[None] * 4]
    options = {"fused_activation_function": "TANH", "cell_clip": choice(rng, 0.0, 0.7, 10.0), "time_major": time_major}
    return cases.op(name, inputs, (*x.shape[:2], units), coding=hidden, **options)


def _each(make, names, types="int8 int16"):
    return {(name, dtype): make for name in names.split() for dtype in types.split()}


MAKERS = {
    **_each(unary, "RELU RELU6 LEAKY_RELU ABS RSQRT LOGISTIC TANH SOFTMAX QUANTIZE"),
    **_each(unary, "ELU HARD_SWISH LOG_SOFTMAX L2_NORMALIZATION", "int8"),
    **_each(binary, "ADD SUB MUL SQUARED_DIFFERENCE"),
    **_each(binary, "DIV PRELU", "int8"),
    **_each(dense, "FULLY_CONNECTED"),
    **_each(matmul, "BATCH_MATMUL"),
    **_each(lstm, "UNIDIRECTIONAL_SEQUENCE_LSTM"),
}
