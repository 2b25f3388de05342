"""One-op models for the ops that move data, with strategies for their tensors."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema.builder import ModelBuilder
from tests.support.oracle import assert_matches_litert, random_array, run

COMMON = "float32 int8 uint8 int16 int32 int64"


class Fed(NamedTuple):
    """An input of the model. A bare array is a constant."""

    value: Any
    quantization: Any = None


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def shapes(least=0, most=4, shortest=1, longest=4):
    return st.lists(st.integers(shortest, longest), min_size=least, max_size=most).map(tuple)


def one_of(words):
    return st.sampled_from(words.split())


@st.composite
def tensors(draw, shape, types=COMMON):
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else tuple(shape)
    dtype = draw(one_of(str(types)))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    if dtype in ("string", "object"):
        words = np.array([b"z", b"a", b"bc", b"word", b"\xff\x01"], object)
        return words[rng.integers(len(words), size=shape).reshape(-1)].reshape(shape)
    return random_array(rng, shape, dtype)


@st.composite
def indices(draw, shape, low, high, types="int32"):
    """Integers from `low` up to, but not including, `high`; either may be a vector along the last axis."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    return np.asarray(rng.integers(low, high, shape), draw(one_of(types)))


def build(op, inputs, outputs, builder=None, **options):
    """A model and its inputs. Each output is a dtype, or a dict of arguments for `ModelBuilder.tensor`."""
    builder = builder or ModelBuilder()
    operands = [
        builder.input(f"x{i}", x.value.shape, x.value.dtype, **x.quantization or {}) if isinstance(x, Fed) else x
        for i, x in enumerate(inputs)
    ]
    results = [builder.tensor(**out) if isinstance(out, dict) else builder.tensor((), out) for out in outputs]
    builder.output(*builder.op(op, operands, results, **options))
    return builder, [_settable(x.value) for x in inputs if isinstance(x, Fed)]


def _settable(value):
    """LiteRT's `set_tensor` garbles a string scalar that is held as an object."""
    return np.array(value.item()) if value.dtype == object and value.ndim == 0 else np.asarray(value)


def check(op, inputs, outputs, *, tolerance=2e-5, runs=1, oracle="BUILTIN_REF", **options):
    assert_matches_litert(*build(op, inputs, outputs, **options), tolerance, runs, oracle)


def compute(op, inputs, outputs, runs=1, **options):
    builder, values = build(op, inputs, outputs, **options)
    return run(flatlite, builder.build(), values, runs=runs)


def assert_refused(problem, op, inputs, outputs=("float32",), **options):
    with pytest.raises(OpError, match=f"{op}.*{problem}"):
        compute(op, inputs, outputs, **options)


def zeros(*shape, dtype=np.float32):
    return Fed(np.zeros(shape, dtype))
