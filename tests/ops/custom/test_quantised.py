"""No custom op ignores a scale or a zero point: it uses them, or refuses the node."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import flatlite
from flatlite.interpreter.delegates import find_delegate
from tests.support.layers import assert_refused, evaluate

SPARSE = "SPARSE_OUTPUT_FULLY_CONNECTED"
CODES = np.int8([[-7, 0, 3, 5], [1, -2, 7, 4], [6, 6, -3, 0]])
X, BIAS, ROW = np.float32([[127, -64, 3, 20]]), np.float32([1, 2, 3]), np.int32([1])
BACKENDS = {
    "numpy": lambda: {"experimental_op_resolver_type": flatlite.OpResolverType.BUILTIN_REF},
    "native": dict,
    "onnxruntime": lambda: {"experimental_delegates": [find_delegate("onnxruntime")]},
}


def model(op, first, *constants, **options):
    """`first` is an array like the input. Each tensor is an array, or an array and the details of its type."""
    builder = flatlite.ModelBuilder()
    (x, coding), *constants = (tensor if isinstance(tensor, tuple) else (tensor, {}) for tensor in (first, *constants))
    inputs = [builder.input("x", x.shape, x.dtype, **coding), *(builder.constant(c, **more) for c, more in constants)]
    builder.output(builder.custom(op, inputs, builder.tensor(), **options))
    return builder


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, -3), (np.int8, 1), (np.uint8, 128)])
def test_hybrid_weights_have_no_zero_point(backend, dtype, zero_point):
    content = model(SPARSE, X, ROW, (CODES.view(dtype), {"scale": 0.5, "zero_point": zero_point}), BIAS).build()
    with pytest.raises(flatlite.OpError, match=f"{SPARSE}.*zero point {zero_point}, expected 0; quantise"):
        flatlite.Interpreter(model_content=content, **BACKENDS[backend]()).run(X)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("type", ["INT8", "UINT8", "INT4"])
def test_hybrid_weights_are_signed(backend, type):
    weights = CODES.view(np.uint8) if type == "UINT8" else CODES
    content = model(SPARSE, X, ROW, (weights, {"scale": 0.5, "type": type}), BIAS).build()
    (y,) = flatlite.Interpreter(model_content=content, **BACKENDS[backend]()).run(X).values()
    assert_allclose(y, X @ CODES[1] * 0.5 + 2)


def test_a_quantised_input_takes_every_tensors_real_values():
    x, scales, zero_points = X.astype(np.int8), [0.5, 0.25, 2], [1, -3, 0]
    weights, bias = (CODES, {"scale": scales, "zero_point": zero_points}), (np.int32([4, 5, 6]), {"scale": 0.125})
    y = evaluate(model(SPARSE, (x, {"scale": 0.1, "zero_point": 9}), ROW, weights, bias), x)
    assert_allclose(y, (X - 9) * 0.1 @ (CODES[1] + 3) * 0.25 + 5 * 0.125, rtol=1e-6)


def coded(*shape, dtype=np.int8):
    return np.ones(shape, dtype), {"scale": 0.5}


def floats(*shape):
    return np.ones(shape, np.float32)


LAYER = {"options": np.int32([2, 1, 1, 1, 1]).tobytes()}


@pytest.mark.parametrize(
    ("op", "tensors", "options", "problem"),
    [
        (SPARSE, [X, ROW, (CODES, {"scale": [1, 2, 3, 4], "axis": 1}), BIAS], {}, "4 scales along axis 1"),
        (SPARSE, [X, ROW, (CODES, {"scale": [1, 2, 3], "zero_point": [0, 5, 0]}), BIAS], {}, "zero point 5"),
        (SPARSE, [X, ROW, (CODES, {"scale": np.ones((3, 2)), "block_size": 2}), BIAS], {}, "in blocks"),
        (SPARSE, [X, ROW, CODES, BIAS], {}, "have no scale"),
        (SPARSE, [X, ROW, coded(3, 4), coded(3, dtype=np.int32)], {}, "bias is int32"),
        ("FLATTEN_FULLY_CONNECTED", [X, coded(4, 3)], {}, "weights are int8"),
        ("FLATTEN_FULLY_CONNECTED", [X, floats(4, 3), coded(3, dtype=np.int32)], {}, "bias"),
        ("Convolution2DTransposeBias", [floats(1, 2, 2, 1), coded(1, 1, 1, 1), floats(1)], LAYER, "weights are int8"),
        ("Convolution2DTransposeBias", [floats(1, 2, 2, 1), floats(1, 1, 1, 1), coded(1)], LAYER, "bias"),
        ("MaxUnpooling2D", [floats(1, 2, 2, 1), coded(1, 2, 2, 1)], LAYER, "indices are int8"),
        ("DECAY_L1", [X, coded(1, 4)], {"lambda": 1.0}, "rates are int8"),
        ("SPATIAL_SOFTMAX_2D", [floats(1, 2, 2), coded(1)], {}, "temperature is int8"),
        ("TransformLandmarks", [floats(1, 2, 3), coded(1, 4, 4)], {}, "transform is int8"),
        ("TransformTensor", [floats(1, 2, 2, 1), coded(1, 4, 4)], {"output_size": [2, 2]}, "transform is int8"),
    ],
)
def test_codes_that_an_op_cannot_use_are_refused(op, tensors, options, problem):
    assert_refused(model(op, *tensors, **options), problem)
