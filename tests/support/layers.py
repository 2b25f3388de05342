"""Random one-op models of layers with weights, in every number format."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema.builder import ModelBuilder
from tests.support.oracle import random_array

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)
ACTIVATIONS = ["NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


class Format(NamedTuple):
    x: str
    weights: str  # the schema's name
    bias: str
    per_channel: bool = False
    out: str = ""  # if it is not the input's

    def __str__(self):
        return "-".join(filter(None, [self.x, self.weights, self.bias, "channels" * self.per_channel, self.out]))


def per_tensor_and_channel(*types):
    return [Format(*types), Format(*types, per_channel=True)]


FLOAT = Format("float32", "FLOAT32", "float32")
UINT8 = Format("uint8", "UINT8", "int32")
INT8 = per_tensor_and_channel("int8", "INT8", "int32")
INT4 = per_tensor_and_channel("int8", "INT4", "int32")
INT16 = per_tensor_and_channel("int16", "INT8", "int64")
INT16_NARROW = per_tensor_and_channel("int16", "INT8", "int32")
HYBRID = per_tensor_and_channel("float32", "INT8", "float32")
HYBRID_INT4 = per_tensor_and_channel("float32", "INT4", "float32")


def sizes(rng, count, low, high):
    return rng.integers(low, high, count, endpoint=True).tolist()


def choice(rng, *values):
    return values[rng.integers(len(values))]


def random_scale(rng, typical):
    """Often a power of two, which makes ties."""
    exponent = np.log2(typical) + rng.uniform(-1, 1)
    return float(np.float32(2 ** (np.round(exponent) if rng.random() < 0.4 else exponent)))


def quantization(rng, dtype, scale):
    if np.dtype(dtype).kind == "f":
        return {}
    return {"scale": scale, "zero_point": 0 if dtype == "int16" else int(random_array(rng, (), dtype))}


class Layer:
    """The tensors of a layer, scaled so that few outputs saturate. The test adds the op."""

    def __init__(self, rng, format, x_shape, weight_shape, axis, depth=None, weight_zero_point=None):
        self.builder = builder = ModelBuilder()
        channels = weight_shape[axis]
        depth = depth or np.prod(weight_shape) // channels
        self.inputs = [random_array(rng, x_shape, format.x)]
        x_reach = {"float32": 2, "int16": 2**15}.get(format.x, 128)
        x_scale = 1 if format.x == "float32" else random_scale(rng, 2 / x_reach)
        self.x = builder.input("x", x_shape, format.x, **quantization(rng, format.x, x_scale))

        if format.weights == "FLOAT32":
            reach, scales = 1, np.ones(1)
            self.weights = builder.constant(random_array(rng, weight_shape, np.float32) / float(depth) ** 0.5)
        else:
            reach = 2 ** (int(format.weights.removeprefix("U").removeprefix("INT")) - 1)
            middle = 128 * (format.weights == "UINT8")
            # LiteRT's hybrid kernels assume that −128 is never a weight.
            codes = rng.integers(middle - reach + (format.x == "float32"), middle + reach, weight_shape)
            if format.x == "float32" and middle:
                codes = (codes - middle) % 256
            scales = np.array([random_scale(rng, 1 / reach) for _ in range(channels if format.per_channel else 1)])
            zero_point = int(rng.integers(100, 156)) if format.x == "uint8" else weight_zero_point or 0
            self.weights = builder.constant(
                codes, type=format.weights, scale=scales, zero_point=zero_point, axis=axis * format.per_channel
            )

        if format.bias == "float32":
            self.bias = builder.constant(random_array(rng, channels, np.float32))
        else:
            values = rng.integers(-x_reach * reach, x_reach * reach, channels).astype(format.bias)
            self.bias = builder.constant(values, scale=x_scale * scales)
        out = format.out or format.x
        out_scale = random_scale(rng, 3 * np.sqrt(depth) / (2**15 if out == "int16" else 128))
        self.out = builder.tensor((), out, **quantization(rng, out, out_scale))
        builder.output(self.out)


def evaluate(builder, *inputs):
    interpreter = flatlite.Interpreter(model_content=builder.build())
    interpreter.allocate_tensors()
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    results = [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    return results[0] if len(results) == 1 else results


def float_model(op, *inputs, outputs=1, custom=False, **options):
    """One op with float32 outputs. An input is a shape, for a float32 input of the model, or a constant."""
    builder = ModelBuilder()
    tensors = [builder.input(f"x{i}", x) if isinstance(x, tuple) else x for i, x in enumerate(inputs)]
    results = [builder.tensor() for _ in range(outputs)]
    (builder.custom if custom else builder.op)(op, tensors, results, **options)
    builder.output(*results)
    return builder


def assert_refused(builder, problem):
    with pytest.raises(OpError, match=problem):
        flatlite.Interpreter(model_content=builder.build()).allocate_tensors()
