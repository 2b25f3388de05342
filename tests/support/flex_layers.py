"""Flex nodes that are written without TensorFlow, for what it cannot answer on a CPU or with one op."""

import numpy as np

from flatlite import Interpreter, ModelBuilder, OpResolverType
from tests.support.tensorflow_oracle import flex_options


def _varint(n):
    n %= 2**64
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _varint(n >> 7)


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _attribute(value):
    if isinstance(value, str):
        return _field(2, value.encode())
    return _field(1, _field(3, b"".join(map(_varint, value)))) if isinstance(value, list) else b"\x18" + _varint(value)


def add_flex(builder, name, inputs, outputs=(), **attributes):
    """Attributes are strings, integers or lists of integers."""
    entries = (_field(5, _field(1, key.encode()) + _field(2, _attribute(value))) for key, value in attributes.items())
    builder.custom(f"Flex{name}", list(inputs), list(outputs), options=flex_options(name, b"".join(entries)))


def run_flex(name, *arrays, **attributes):
    """Its one result, of the type of its last input."""
    builder = ModelBuilder()
    out = builder.tensor((), arrays[-1].dtype, name="y")
    inputs = [builder.input(f"x{n}", x.shape, x.dtype) for n, x in enumerate(arrays)]
    add_flex(builder, name, inputs, [out], **attributes)
    builder.output(out)
    interpreter = Interpreter(model_content=builder.build(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    return interpreter.run(*arrays)["y"]


def channels_first(attributes):
    moved = {"data_format": "NCHW" if len(attributes["strides"]) == 4 else "NCDHW"}
    for name, value in attributes.items():
        if isinstance(value, list):
            batch, *image, channels = np.reshape(value, (len(attributes["strides"]), -1))
            moved[name] = np.concatenate([batch, channels, *image]).tolist()
    return attributes | moved
