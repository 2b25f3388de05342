"""Graphs in which one thing is repeated many times: a tensor's readers, inputs, outputs, or an op's operands."""

import numpy as np

from flatlite import ModelBuilder

SHAPE = 1, 8


def _scaled(b, x, count):
    return [b.op("MUL", [x, np.float32([number + 2])]) for number in range(count)]


def _total(b, terms):
    total, *others = terms
    for term in others:
        total = b.op("ADD", [total, term])
    return total


def readers_of_an_input(b, count):
    b.output(*_scaled(b, b.input("x", SHAPE), count))


def readers_of_a_result(b, count):
    b.output(*_scaled(b, b.op("TANH", [b.input("x", SHAPE)]), count))


def readers_of_a_product(b, count):
    x = b.op("FULLY_CONNECTED", [b.input("x", SHAPE), np.eye(8, dtype=np.float32), None])
    b.output(_total(b, _scaled(b, x, count)))


def readers_in_a_chain(b, count):
    x = b.op("TANH", [b.input("x", SHAPE)])
    b.output(_total(b, [x] * count))


def readers_with_kernels(b, count):
    x = b.op("TANH", [b.input("x", SHAPE)])
    b.output(_total(b, [b.op("SOFTMAX", [x], beta=1.0) for _ in range(count)]))


def copies_of_a_result(b, count):
    x = b.op("TANH", [b.input("x", SHAPE)])
    b.output(*(b.op("RESHAPE", [x, np.int32([2, 4])]) for _ in range(count)))


def inputs(b, count):
    b.output(_total(b, [b.input(f"x{number}", SHAPE) for number in range(count)]))


def inputs_and_outputs(b, count):
    b.output(*(b.op("NEG", [b.input(f"x{number}", (1, 16 * (1 + number % 5)))]) for number in range(count)))


def operands_of_a_sum(b, count):
    b.output(b.op("ADD_N", [b.input(f"x{number}", SHAPE) for number in range(count)]))


def operands_of_a_concatenation(b, count):
    parts = [b.op("SOFTMAX", [b.input(f"x{number}", SHAPE)], beta=1.0) for number in range(count)]
    b.output(b.op("TANH", [b.op("CONCATENATION", parts, axis=0)]))


def slices_of_a_concatenation(b, count):
    joined = b.op("CONCATENATION", _scaled(b, b.input("x", SHAPE), count), axis=0)
    rows = [b.tensor((8,)) for _ in range(count)]
    b.op("UNPACK", [joined], rows, num=count, axis=0)
    b.output(*(b.op("NEG", [row]) for row in rows))


def readers_of_a_concatenation(b, count):
    joined = b.op("CONCATENATION", _scaled(b, b.input("x", SHAPE), count), axis=0)
    b.output(_total(b, [joined] * count))


def readers_on_numpy(b, count):
    x = b.input("x", SHAPE, np.float64)
    b.output(*(b.op("NEG", [b.op("CAST", [x], b.tensor(SHAPE))]) for _ in range(count)))


def integer_layers(b, count):
    """Some targets store their input in the other signedness."""
    coding = {"dtype": np.int8, "scale": 0.1}
    x = b.op("NEG", [b.input("x", (4, 32))])
    x = b.op("QUANTIZE", [x], b.tensor((4, 32), **coding))
    weights = b.constant(np.ones((16, 32), np.int8), scale=0.1)
    b.output(*(b.op("FULLY_CONNECTED", [x, weights, None], b.tensor((4, 16), **coding)) for _ in range(count)))


def heads_with_one_key(b, count):
    keys = b.op("TANH", [b.input("keys", (1, 8, 8))])
    for number in range(count):
        scores = b.op("BATCH_MATMUL", [b.input(f"q{number}", (1, 8, 8)), keys], adj_y=True)
        b.output(b.op("BATCH_MATMUL", [b.op("SOFTMAX", [scores], beta=1.0), keys]))


def products_of_one_softmax(b, count):
    x = b.input("x", (1, 8, 8))
    weights = b.op("SOFTMAX", [x], beta=1.0)
    b.output(*(b.op("BATCH_MATMUL", [weights, x]) for _ in range(count)))


def updates_of_one_tensor(b, count):
    x = b.op("TANH", [b.input("x", SHAPE)])
    update, start = b.input("update", (1, 2)), b.input("start", (2,), np.int32)
    b.output(*(b.op("DYNAMIC_UPDATE_SLICE", [x, update, start]) for _ in range(count)))


def copies_of_a_kernel_s_result(b, count):
    x = b.op("SOFTMAX", [b.input("x", SHAPE)], beta=1.0)
    b.output(*(b.op("RESHAPE", [x, np.int32(SHAPE)]) for _ in range(count)))


WIDE_GRAPHS = [
    readers_of_an_input, readers_of_a_result, readers_of_a_product, readers_in_a_chain, readers_with_kernels,
    copies_of_a_result, inputs, inputs_and_outputs, operands_of_a_sum, operands_of_a_concatenation,
    slices_of_a_concatenation, readers_of_a_concatenation, readers_on_numpy, integer_layers, heads_with_one_key,
    products_of_one_softmax, updates_of_one_tensor, copies_of_a_kernel_s_result,
]  # fmt: skip


def wide_model(graph, count):
    graph(builder := ModelBuilder(), count)
    return builder.build()
