import numpy as np
import pytest
from ml_dtypes import bfloat16

import flatlite
from flatlite import ModelBuilder
from tests.support.oracle import assert_same, litert, run

X = np.float32([[1.234, -7.77, 1e-3], [0.5, 2.5, 99.9]])
Y = X[::-1].astype(bfloat16)


def assert_matches(builder, tolerance=0):
    model = builder.build()
    assert_same(
        run(flatlite, model, [X], "AUTO"), run(litert, model, [X], "BUILTIN_WITHOUT_DEFAULT_DELEGATES"), tolerance
    )


@pytest.mark.parametrize(
    ("op", "others", "tolerance"),
    [
        *[(op, [], 0) for op in ("NEG", "FLOOR", "ROUND")],
        *[(op, [], 2**-7) for op in ("TANH", "LOGISTIC")],
        *[(op, [Y], 0) for op in ("MAXIMUM", "MINIMUM", "CONCATENATION", "LESS")],
        ("ATAN2", [Y], 2**-7),
        ("RESHAPE", [np.int32([6])], 0),
        ("TRANSPOSE", [np.int32([1, 0])], 0),
        ("GATHER", [np.int32([1, 1, 0])], 0),
        ("PAD", [np.int32([[1, 0], [0, 2]])], 0),
    ],
)
def test_ops(op, others, tolerance):
    builder = ModelBuilder()
    x = builder.op("CAST", [builder.input("x", X.shape)], builder.tensor(X.shape, bfloat16))
    y = builder.op(op, [x, *others], builder.tensor((), bool if op == "LESS" else bfloat16))
    builder.output(builder.op("CAST", [y], builder.tensor()))
    assert_matches(builder, tolerance)


@pytest.mark.parametrize("dtype", ["int8", "int32", "float16", "bool"])
def test_casts_both_ways(dtype):
    builder = ModelBuilder()
    x = builder.input("x", X.shape)
    for step in bfloat16, dtype, bfloat16, np.float32:
        x = builder.op("CAST", [x], builder.tensor(X.shape, step))
    builder.output(x)
    assert_matches(builder)


def test_inputs_and_outputs():
    builder = ModelBuilder()
    builder.output(builder.op("NEG", [builder.input("x", Y.shape, bfloat16)]))
    (result,) = flatlite.Interpreter(model_content=builder.build()).run(Y).values()
    assert (result.dtype, result.tolist()) == (bfloat16, (-Y).tolist())
