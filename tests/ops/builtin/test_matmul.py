import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from hypothesis import given

import flatlite
from flatlite.schema.builder import ModelBuilder
from tests.support.layers import (
    ACTIVATIONS,
    FLOAT,
    HYBRID,
    HYBRID_INT4,
    INT4,
    INT8,
    INT16,
    INT16_NARROW,
    UINT8,
    Format,
    Layer,
    assert_refused,
    choice,
    evaluate,
    float_model,
    per_tensor_and_channel,
    rngs,
    sizes,
)
from tests.support.litert_schema import pack, sparse_model, unpack
from tests.support.oracle import assert_matches_litert, assert_same, random_array, run

INT16_WEIGHTS = per_tensor_and_channel("int16", "INT16", "int64")


@pytest.mark.parametrize(
    "format",
    [
        FLOAT,
        UINT8,
        UINT8._replace(out="int16"),
        *INT8,
        *INT4,
        Format("int8", "INT2", "int32", True),
        *INT16,
        *INT16_NARROW,
        Format("int16", "INT4", "int64", True),
        *INT16_WEIGHTS,
        Format("int16", "INT16", "int32"),
        *HYBRID,
        *HYBRID_INT4,
        Format("float32", "INT2", "float32", True),
        Format("float32", "UINT8", "float32"),
    ],
    ids=str,
)
@given(rng=rngs)
def test_fully_connected(format, rng):
    depth, channels = choice(rng, 1, 5, 16, 67, 600 if format.x != "int16" else 100), choice(rng, 1, 4, 21)
    keep_num_dims = choice(rng, False, True)
    outer = sizes(rng, choice(rng, 0, 1, 2), 1, 4)
    shape = (*outer, depth) if keep_num_dims else choice(rng, (*outer, depth), (depth, *outer))
    zero_point = choice(rng, 0, 0, -7) if format == INT8[0] else 0
    layer = Layer(rng, format, shape, (channels, depth), 0, weight_zero_point=zero_point)
    layer.builder.op(
        "FULLY_CONNECTED",
        [layer.x, layer.weights, layer.bias if format.out or rng.random() < 0.7 else None],
        layer.out,
        keep_num_dims=keep_num_dims,
        fused_activation_function=choice(rng, *ACTIVATIONS),
        asymmetric_quantize_inputs=choice(rng, False, True),
        quantized_bias_type=format.bias.upper() if format.x == "int16" else "FLOAT32",
    )
    assert_matches_litert(layer.builder, layer.inputs)


@given(rng=rngs)
def test_blockwise_weights(rng):
    block_size, blocks, channels, rows = choice(rng, 32, 64), *sizes(rng, 1, 1, 4), *sizes(rng, 2, 4, 9)
    builder = ModelBuilder()
    x = builder.input("x", (rows, blocks * block_size))
    scales = rng.uniform(0.01, 0.2, (channels, blocks)).astype(np.float16)
    codes = rng.integers(-8, 8, (channels, blocks * block_size))
    weights = builder.constant(codes, type="INT4", scale=scales, block_size=block_size)
    builder.output(builder.op("FULLY_CONNECTED", [x, weights, random_array(rng, channels, np.float32)]))
    inputs = [random_array(rng, (rows, blocks * block_size), np.float32)]
    # The reference kernel refuses blocks.
    assert_matches_litert(builder, inputs, oracle="BUILTIN_WITHOUT_DEFAULT_DELEGATES")


@pytest.mark.parametrize("rows", [1, 4])
def test_shuffled_weights(rows):
    rng, builder = np.random.default_rng(rows), ModelBuilder()
    x = builder.input("x", (rows, 48), np.uint8, scale=0.03, zero_point=128)
    weights = builder.constant(random_array(rng, (8, 48), np.uint8), scale=0.007, zero_point=128)
    bias = builder.constant(rng.integers(-999, 999, 8, np.int32), scale=0.03 * 0.007)
    outputs = [builder.tensor((), np.int16, scale=0.001), builder.tensor((rows, 48), np.uint8)]
    builder.output(*builder.op("FULLY_CONNECTED", [x, weights, bias], outputs, weights_format="SHUFFLED4x16INT8"))
    assert_matches_litert(builder, [random_array(rng, (rows, 48), np.uint8)])


@pytest.mark.parametrize("asymmetric", [False, True])
def test_hybrid_rows_of_zeros_and_of_nan(asymmetric):
    builder = ModelBuilder()
    inputs = [builder.input("x", (2, 3)), builder.constant(np.int8([[1, 2, 3]]), scale=0.5), np.float32([7])]
    builder.output(builder.op("FULLY_CONNECTED", inputs, asymmetric_quantize_inputs=asymmetric))
    np.testing.assert_array_equal(evaluate(builder, np.float32([[0, 0, 0], [1, np.nan, 2]])), [[7], [np.nan]])


@pytest.mark.parametrize("asymmetric", [False, True])
def test_hybrid_inputs_get_litert_s_very_codes(asymmetric):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x = np.concatenate([random_array(rng, (500, 19), np.float32), rng.integers(-99, 99, (500, 19))], dtype=np.float32)
    inputs = [builder.input("x", x.shape), builder.constant(np.eye(19, dtype=np.int8), scale=1)]
    builder.output(builder.op("FULLY_CONNECTED", inputs, asymmetric_quantize_inputs=asymmetric))
    assert_matches_litert(builder, [x], tolerance=1e-6)


def test_hybrid_batch_matmul_scales_each_row_under_several_leading_axes():
    layer = Layer(np.random.default_rng(0), HYBRID[1], (2, 3, 4, 5), (5, 6), 1)
    layer.builder.op("BATCH_MATMUL", [layer.x, layer.weights], layer.out)
    flat = Layer(np.random.default_rng(0), HYBRID[1], (24, 5), (5, 6), 1)
    flat.builder.op("BATCH_MATMUL", [flat.x, flat.weights], flat.out)
    assert_same([evaluate(layer.builder, *layer.inputs).reshape(24, 6)], run(litert, flat.builder.build(), flat.inputs))


def test_a_sum_of_no_products_is_the_bias():
    builder = float_model("FULLY_CONNECTED", (2, 0), (3, 0), np.float32([1, 2, 3]))
    result = evaluate(builder, np.empty((2, 0), np.float32), np.empty((3, 0), np.float32))
    np.testing.assert_array_equal(result, [[1, 2, 3]] * 2)


@pytest.mark.parametrize("format", [FLOAT, INT8[0], INT16[0], INT16_WEIGHTS[0], *HYBRID], ids=str)
@given(rng=rngs)
def test_batch_matmul(format, rng):
    rows, depth, columns = choice(rng, 1, 2, 7), choice(rng, 1, 5, 40), choice(rng, 1, 4, 19)
    adj_x, adj_y = choice(rng, False, True), choice(rng, False, True)
    # LiteRT's hybrid kernel mixes up rows' scales under more than one leading axis.
    batches = sizes(rng, rng.integers(2 if format in HYBRID else 4), 1, 3)
    x_batches, y_batches = ([choice(rng, n, n, 1) for n in batches][choice(rng, 0, 0, 1) :] for _ in "xy")
    x_shape = (*x_batches, *((depth, rows) if adj_x else (rows, depth)))
    y_shape = (*y_batches, *((columns, depth) if adj_y else (depth, columns)))
    zero_point = choice(rng, 0, 11) if format.x == "int8" else 0
    layer = Layer(rng, format, x_shape, y_shape, len(y_shape) - 1 - adj_y, depth, zero_point)
    options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": choice(rng, False, True)}
    layer.builder.op("BATCH_MATMUL", [layer.x, layer.weights], layer.out, **options)
    assert_matches_litert(layer.builder, layer.inputs)


@pytest.mark.parametrize(("x_zero_point", "y_zero_point"), [(0, 0), (-7, 11)])
def test_batch_matmul_to_int32_gives_the_sums_of_products(x_zero_point, y_zero_point):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x, y = random_array(rng, (2, 3, 40), np.int8), random_array(rng, (40, 5), np.int8)
    inputs = [
        builder.input("x", x.shape, np.int8, scale=0.5, zero_point=x_zero_point),
        builder.constant(y, scale=0.25, zero_point=y_zero_point),
    ]
    builder.output(builder.op("BATCH_MATMUL", inputs, builder.tensor((), np.int32, scale=0.125)))
    sums = (x.astype(int) - x_zero_point) @ (y.astype(int) - y_zero_point)
    np.testing.assert_array_equal(evaluate(builder, x), sums)
    if x_zero_point == y_zero_point == 0:  # LiteRT reads neither
        assert_matches_litert(builder, [x])


def test_batch_matmul_of_any_rank():
    rng = np.random.default_rng(0)
    x, y = random_array(rng, (2, 1, 3, 1, 2, 4), np.float32), random_array(rng, (3, 1, 2, 4, 5), np.float32)
    result = evaluate(float_model("BATCH_MATMUL", x.shape, y.shape), x, y)
    np.testing.assert_allclose(result, (x[..., None] * y[..., None, :, :]).sum(axis=-2), atol=1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "problem"),
    [
        ("FULLY_CONNECTED", [(2, 5), (3, 4)], {}, "does not fit"),
        ("FULLY_CONNECTED", [(4, 2), (3, 4)], {"keep_num_dims": True}, "does not fit"),
        ("FULLY_CONNECTED", [(2, 4), (1, 3, 4)], {}, "expected rank 2"),
        ("FULLY_CONNECTED", [(2, 4), (3, 4), (4,)], {}, "expected 3 values"),
        ("FULLY_CONNECTED", [(2, 4), (3, 4), np.int32([1, 2, 3])], {}, "of type float32"),
        ("BATCH_MATMUL", [(4,), (4, 2)], {}, "rank 2 or more"),
        ("BATCH_MATMUL", [(2, 4), (4, 2)], {"adj_x": True}, "depth 2, the other 4"),
        ("BATCH_MATMUL", [(2, 2, 4), (3, 4, 2)], {}, "do not broadcast"),
    ],
)
def test_refusals(op, inputs, options, problem):
    assert_refused(float_model(op, *inputs, **options), problem)


@pytest.mark.parametrize("per_channel", [False, True])
@given(rng=rngs)
def test_sparse_int8_weights_round_in_fixed_point(per_channel, rng):
    layer = Layer(rng, INT8[per_channel], (64, 48), (8, 48), 0)
    layer.builder.op("FULLY_CONNECTED", [layer.x, layer.weights, layer.bias], layer.out)
    model = unpack(layer.builder.build())
    weights = model.subgraphs[0].tensors[layer.weights]
    dense = random_array(rng, (8, 48), np.int8) // 16 * (rng.random((8, 3)) < 0.6).repeat(16, axis=1)
    sparse = sparse_model(dense, (1, 16))
    weights.sparsity, model.buffers[weights.buffer] = sparse.subgraphs[0].tensors[1].sparsity, sparse.buffers[1]
    del weights.sparsity.dimMetadata[2]  # LiteRT wants blocks along the last axis alone
    weights.sparsity.traversalOrder, weights.sparsity.blockMap = [0, 1, 2], [1]
    model.subgraphs[0].tensors[layer.out].quantization.scale = [rng.uniform(0.003, 0.01)]
    want = run(litert, pack(model), layer.inputs)
    for resolver in "BUILTIN_REF", "AUTO":
        assert_same(run(flatlite, pack(model), layer.inputs, resolver), want)
