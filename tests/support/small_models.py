"""Small models for testing the interpreter itself."""

import numpy as np

import flatlite
from flatlite import ModelBuilder


def load(model, api=flatlite, *, allocate=True, **arguments):
    interpreter = api.Interpreter(model_content=model if isinstance(model, bytes) else model.build(), **arguments)
    if allocate:
        interpreter.allocate_tensors()
    return interpreter


def floats(*values):
    return np.array(values, np.float32)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def chain(shape=(1, 3)):
    """y = (x + 1) × 2. The tensors are x 0, one 1, x + 1 2, two 3 and y 4."""
    builder = ModelBuilder()
    x = builder.input("x", shape)
    shifted = builder.op("ADD", [x, floats(1)])
    two = builder.constant(floats(2))
    y = builder.op("MUL", [shifted, two], builder.tensor(shape, name="y"))
    builder.output(y)
    builder.signature(inputs={"value": x}, outputs={"result": y})
    return builder


def one_op(name, shape, *constants, dtype=np.float32, out=None, out_dtype=None, **options):
    builder = ModelBuilder()
    x = builder.input("x", shape, dtype)
    y = builder.tensor(shape if out is None else out, out_dtype or dtype, name="y")
    add = builder.op if name.isupper() else builder.custom
    builder.output(add(name, [x, *constants], y, **options))
    return builder


def reshape(shape, target, out):
    return one_op("RESHAPE", shape, np.array(target, np.int32), out=out)


def rnn():
    """y = state = x + state, in a variable tensor."""
    builder = ModelBuilder()
    x = builder.input("x", [1, 2])
    identity = np.eye(2, dtype=np.float32)
    inputs = [x, identity, identity, floats(0, 0), builder.variable([1, 2])]
    builder.output(builder.op("RNN", inputs, builder.tensor([1, 2], name="y"), fused_activation_function="NONE"))
    return builder


def accumulator():
    """y = total = total + x, in a resource variable that CALL_ONCE sets to 10."""
    builder = ModelBuilder()
    first = builder.subgraph("first")

    def handle(graph):
        return graph.op("VAR_HANDLE", [], graph.tensor([], "RESOURCE"), shared_name="total", container="")

    first.op("ASSIGN_VARIABLE", [handle(first), floats([10, 10])], [])
    x = builder.input("x", [1, 2])
    builder.op("CALL_ONCE", [], [], init_subgraph_index=first.index)
    total = handle(builder)
    y = builder.op("ADD", [builder.op("READ_VARIABLE", [total], builder.tensor([1, 2])), x])
    builder.op("ASSIGN_VARIABLE", [total, y], [])
    builder.output(y)
    return builder


def countdown():
    """Subtracts 1 until the input is 0, so it never ends on 0.5."""
    builder = ModelBuilder()
    cond, body = builder.subgraph("cond"), builder.subgraph("body")
    cond.output(cond.op("NOT_EQUAL", [cond.input("n", [1]), floats(0)], cond.tensor([1], bool)))
    body.output(body.op("SUB", [body.input("n", [1]), floats(1)]))
    x = builder.input("x", [1])
    builder.output(builder.op("WHILE", [x], cond_subgraph_index=cond.index, body_subgraph_index=body.index))
    return builder


def step(interpreter, value):
    """Set the one input, invoke, and read the one output."""
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], value)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def wide_dense(rows=32, depth=128, channels=96):
    """One float dense layer with random weights, which are large enough for the weight store."""
    weights = np.random.default_rng(0).normal(size=(channels, depth)).astype(np.float32)
    builder = ModelBuilder()
    x = builder.input("x", (rows, depth))
    builder.output(builder.op("FULLY_CONNECTED", [x, weights, None], builder.tensor((rows, channels), name="y")))
    return builder
