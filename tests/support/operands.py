"""One-op models with random operands, for the ops that work element by element or along axes."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema.builder import ModelBuilder
from tests.support.oracle import assert_matches_litert, assert_same, random_array, run

CODES = ["int8", "uint8", "int16"]
ACTIVATIONS = st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
RNGS = st.integers(0, 2**32).map(np.random.default_rng)


class Codes(NamedTuple):
    """A quantised tensor. Where it describes an output, `value` is None."""

    value: np.ndarray | None
    dtype: str
    quantization: dict

    @property
    def scale(self):
        return self.quantization["scale"]

    @property
    def real(self):
        return (self.value.astype(float) - self.quantization["zero_point"]) * np.float32(self.scale)


class Constant(NamedTuple):
    value: np.ndarray


def codes(value, dtype, scale, zero_point=0, **more):
    value = None if value is None else np.asarray(value, dtype)
    return Codes(value, dtype, {"scale": scale, "zero_point": zero_point, **more})


def random_codes(rng, shape, dtype, span=(0.5, 30)):
    """Codes that cover a real range as wide as `span` allows. With no shape, an output."""
    info = np.iinfo(dtype)
    scale = np.exp(rng.uniform(*np.log(span))) / 2**info.bits
    if rng.random() < 0.25:  # exact ties are common only at such scales
        scale = 2 ** np.round(np.log2(scale))
    zero_point = 0 if dtype == "int16" else int(random_array(rng, (), dtype))
    return codes(None if shape is None else random_array(rng, shape, dtype), dtype, scale, zero_point)


def all_codes(rng, dtype, span=(0.5, 30)):
    info = np.iinfo(dtype)
    return random_codes(rng, None, dtype, span)._replace(value=np.arange(info.min, info.max + 1).astype(dtype))


def random_shape(rng, least_rank=0, most_rank=5):
    return tuple(rng.integers(1, 7, rng.integers(least_rank, most_rank + 1)).tolist())


def broadcastable_shapes(rng, count=2):
    shape = random_shape(rng)
    if rng.random() < 0.3:
        return [shape] * count
    tails = [shape[rng.integers(len(shape) // 2 + 1) :] for _ in range(count)]
    return [tuple(n if rng.random() < 0.7 else 1 for n in tail) for tail in tails]


def one_op(name, operands, out=None, **options):
    """A builder and its inputs. `out` is Codes or a dtype, and by default like the first operand."""
    builder, indices, inputs = ModelBuilder(), [], []
    for x in operands:
        if isinstance(x, Constant):
            indices.append(builder.constant(x.value))
            continue
        value, quantization = (x.value, x.quantization) if isinstance(x, Codes) else (np.asarray(x), {})
        indices.append(builder.input(f"x{len(inputs)}", value.shape, value.dtype, **quantization))
        inputs.append(value)
    if out is not None:
        out = builder.tensor((), out.dtype, **out.quantization) if isinstance(out, Codes) else builder.tensor((), out)
    builder.output(builder.op(name, indices, out, **options))
    return builder, inputs


def check(name, operands, out=None, *, oracle="BUILTIN_REF", tolerance=2e-5, **options):
    assert_matches_litert(*one_op(name, operands, out, **options), tolerance=tolerance, oracle=oracle)


def result(name, operands, out=None, **options):
    builder, inputs = one_op(name, operands, out, **options)
    return run(flatlite, builder.build(), inputs)[0]


def assert_gives(expected, name, operands, out=None, **options):
    assert_same([result(name, operands, out, **options)], [np.asarray(expected)])


def assert_refused(problem, name, operands, out=None, **options):
    with pytest.raises(OpError, match=f"{name}.*{problem}"):
        result(name, operands, out, **options)
