import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.ops.builtin.recurrent.gate_tables import sigmoid_table, tanh_table
from flatlite.schema import ModelBuilder
from tests.support.operands import RNGS
from tests.support.oracle import assert_matches_litert, assert_same, random_array, run
from tests.support.recurrent import Layer, assert_hybrid_matches, coding, flip, float_lstm, normal, weights

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
PLAIN = {"coupled": False, "peephole": False, "norm": False, "projected": False, "time_major": False}


def state_coding(rng, layer):
    """LiteRT clips a projection around the code 0, which is right only if that is the zero point."""
    is_clipped = layer.projected and layer.clips["proj_clip"]
    return coding(rng) | ({"zero_point": 0} if is_clipped else {})


@given(RNGS, st.sampled_from(["TANH", "RELU", "RELU6", "RELU_N1_TO_1"]))
def test_float_sequence(rng, activation):
    layer = Layer(rng, **({"diagonal": True, "projected": False} if rng.random() < 0.2 else {}))
    builder = float_lstm(layer, fused_activation_function=activation)
    assert_matches_litert(builder, [normal(rng, *layer.shape)], tolerance=2e-4, runs=2)


@given(RNGS, st.sampled_from(["int8", "uint8"]), st.booleans())
def test_hybrid_sequence(rng, dtype, asymmetric):
    layer = Layer(rng, **({"diagonal": True, "projected": False} if rng.random() < 0.2 else {}))
    assert_hybrid_matches(float_lstm(layer, dtype, asymmetric_quantize_inputs=asymmetric), [normal(rng, *layer.shape)])


@given(RNGS, st.sampled_from([SEQUENCE, "LSTM"]), st.integers(-15, -9))
def test_integer(rng, name, cell_exponent):
    layer, b = Layer(rng), ModelBuilder()
    layer.peephole &= layer.outputs == layer.cells  # LiteRT takes the peephole to be as long as the output
    state = state_coding(rng, layer)
    shape = layer.shape if name == SEQUENCE else (layer.batch, layer.depth)
    inputs = [b.input("x", shape, np.int8, **coding(rng)), *layer.integer_tensors(b, 2.0**cell_exponent, state)]
    intermediates = [b.tensor((), np.int16, scale=rng.uniform(1e-4, 1e-3)) for _ in range(4)]
    intermediates.append(b.tensor((), np.int8, **coding(rng)))
    options = layer.clips | ({"time_major": layer.time_major} if name == SEQUENCE else {})
    out = b.tensor((), np.int8, **state)
    b.output(b.op(name, inputs, out, intermediates=intermediates, fused_activation_function="TANH", **options))
    assert_matches_litert(b, [random_array(rng, shape, np.int8)], runs=3)


def test_gate_tables_follow_their_functions():
    codes = np.arange(-(2**15), 2**15)
    np.testing.assert_allclose(sigmoid_table()[codes] / 2**15, 1 / (1 + np.exp(-codes / 2**12)), atol=5e-4)
    for bits in range(7):
        np.testing.assert_allclose(tanh_table(bits)[codes] / 2**15, np.tanh(codes / 2 ** (15 - bits)), atol=1e-3)


@given(RNGS, st.sampled_from([np.int32, np.int64]))
def test_16_bit_activations_follow_the_float_layer(rng, bias_type):
    """LiteRT has no such kernel."""
    layer, x_scale, scale = Layer(rng, **PLAIN), 2.0**-13, 2.0**-15
    x = rng.integers(-20000, 20000, layer.shape).astype(np.int16)
    matrices = [random_array(rng, (layer.cells, n), np.int8) for n in [layer.depth] * 4 + [layer.cells] * 4]
    biases = [rng.integers(-(2**20), 2**20, layer.cells).astype(bias_type) for _ in range(4)]

    def model(tensor, constant):
        b, size = ModelBuilder(), (layer.batch, layer.cells)
        inputs = [b.input("x", layer.shape, **tensor(x_scale)), *(constant(b, w, 2.0**-8) for w in matrices)]
        inputs += [None] * 3 + [constant(b, bias, x_scale * 2.0**-8) for bias in biases] + [None] * 2
        inputs += [b.variable(size, **tensor(scale)), b.variable(size, **tensor(2.0**-12))]
        intermediates = [b.tensor(**tensor(scale)) for _ in range(5)]
        out = b.tensor(**tensor(scale))
        b.output(b.op(SEQUENCE, inputs, out, intermediates=intermediates, fused_activation_function="TANH"))
        return b.build()

    integer = model(lambda s: {"dtype": np.int16, "scale": s}, lambda b, codes, s: b.constant(codes, scale=s))
    real = model(lambda s: {}, lambda b, codes, s: (codes * s).astype(np.float32))
    (want,) = run(litert, real, [(x * x_scale).astype(np.float32)])
    np.testing.assert_allclose(run(flatlite, integer, [x])[0] * scale, want, atol=2e-3)


@given(RNGS, st.sampled_from(["float32", "int8"]))
def test_one_step(rng, dtype):
    layer, b = Layer(rng), ModelBuilder()
    inputs = [b.input("x", (layer.batch, layer.depth)), *layer.float_tensors(b, dtype)]
    b.output(
        b.op("LSTM", inputs, fused_activation_function="TANH", asymmetric_quantize_inputs=flip(rng), **layer.clips)
    )
    check = assert_matches_litert if dtype == "float32" else assert_hybrid_matches
    check(b, [normal(rng, layer.batch, layer.depth)], runs=3)


@given(RNGS)
def test_8_bit_gate_terms(rng):
    """LiteRT reads the multiplier of the output gate's recurrent term out of bounds, so that term is 0 here."""
    layer = Layer(rng, coupled=True, peephole=False, norm=True, projected=True)
    b, state, shape = ModelBuilder(), state_coding(rng, layer), (layer.batch, layer.depth)
    inputs = [b.input("x", shape, np.int8, **coding(rng)), *layer.integer_tensors(b, 2.0**-15, state)]
    inputs[8] = b.constant(np.zeros((layer.cells, layer.outputs), np.int8), scale=0.01)
    scales = [{"scale": rng.uniform(1e-4, 1e-3)} if n % 3 == 0 else coding(rng, 0.01, 0.03) for n in range(12)]
    intermediates = [b.tensor((), np.int8, **quantization) for quantization in scales]
    options = {"fused_activation_function": "TANH", **layer.clips}
    b.output(b.op("LSTM", inputs, b.tensor((), np.int8, **state), intermediates=intermediates, **options))
    assert_matches_litert(b, [random_array(rng, shape, np.int8)], runs=3)


@given(RNGS, st.booleans())
def test_basic_kernel(rng, quantized):
    b, (batch, depth, cells) = ModelBuilder(), rng.integers(1, 12, 3).tolist()
    byte = {"dtype": np.uint8, "scale": 1 / 128, "zero_point": 128} if quantized else {"dtype": np.float32}
    word = {"dtype": np.int16, "scale": 2.0**-11} if quantized else {"dtype": np.float32}
    matrix, bias = random_array(rng, (4 * cells, depth + cells), byte["dtype"]), normal(rng, 4 * cells)
    if quantized:
        scale = rng.uniform(0.005, 0.03)
        matrix = b.constant(matrix, scale=scale, zero_point=int(rng.integers(100, 150)))
        bias = b.constant((bias * 3000).astype(np.int32), scale=scale / 128)
    inputs = [b.input("x", (batch, depth), **byte), b.variable((batch, cells), **byte), matrix, bias]
    inputs.append(b.input("cell", (batch, cells), **word))
    outputs = [b.tensor(**kind) for kind in (byte, word, byte, word)]
    b.output(*b.op("LSTM", inputs, outputs, kernel_type="BASIC", fused_activation_function="TANH"))
    values = [random_array(rng, (batch, depth), byte["dtype"]), random_array(rng, (batch, cells), word["dtype"])]
    assert_matches_litert(b, values, runs=2)


def bidirectional(rng, layer, dtype, aux_role, merge):
    b, aux_shape = ModelBuilder(), (*layer.shape[:2], layer.depth)
    x, aux = b.input("x", layer.shape), b.input("aux", aux_shape) if aux_role else None
    forward, backward = layer.float_tensors(b, dtype), layer.float_tensors(b, dtype)
    aux_weights = [None] * 8
    if aux_role == "weighted":
        aux_weights = [
            w for _ in range(2) for w in layer.gates(lambda: weights(b, rng, (layer.cells, layer.depth), dtype))
        ]
    inputs = [x, *forward[:17], *backward[:17], *forward[17:19], *backward[17:19], aux, *aux_weights]
    options = {"fused_activation_function": "TANH", "time_major": layer.time_major, "merge_outputs": merge}
    b.output(
        *b.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [b.tensor() for _ in range(2 - merge)], **options, **layer.clips)
    )
    return b, [normal(rng, *layer.shape) for _ in range(2 if aux_role else 1)]


@given(RNGS, st.sampled_from(["float32", "int8"]), st.sampled_from([None, "weighted", "backward"]))
def test_bidirectional(rng, dtype, aux_role):
    layer = Layer(rng, norm=False)
    check = assert_matches_litert if dtype == "float32" else assert_hybrid_matches
    check(*bidirectional(rng, layer, dtype, aux_role, merge=layer.time_major and flip(rng)), runs=2)


def test_merged_batch_major_outputs_are_the_separate_ones_joined():
    """LiteRT steps past the end of the state when it merges these."""
    results = []
    for api, merge in (flatlite, True), (litert, False):
        rng = np.random.default_rng(0)
        builder, inputs = bidirectional(rng, Layer(rng, **PLAIN, batch=3), "float32", None, merge)
        results.append([np.concatenate(run(api, builder.build(), inputs), axis=-1)])
    assert_same(*results)


def test_state_follows_a_resized_batch():
    rng = np.random.default_rng(0)
    layer = Layer(rng, **PLAIN, batch=1)
    model, x = float_lstm(layer).build(), normal(rng, 3, layer.steps, layer.depth)
    interpreter = flatlite.Interpreter(model_content=model)
    interpreter.resize_tensor_input(0, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    got = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert_same([got], [np.concatenate([run(litert, model, [sample[None]])[0] for sample in x])])


@pytest.mark.parametrize(("source", "first", "runs"), [("DEQUANTIZE", 0, 3), ("DEQUANTIZE", 0.5, 1), ("ABS", 0.5, 3)])
def test_state_that_another_op_writes(source, first, runs):
    rng = np.random.default_rng(0)
    layer, b = Layer(rng, **PLAIN), ModelBuilder()
    inputs = [b.input("x", layer.shape), *layer.float_tensors(b)]
    value = np.full((layer.batch, layer.cells), first, np.float16 if source == "DEQUANTIZE" else np.float32)
    b.op(source, [value], inputs[19], op_version=3)
    b.output(b.op(SEQUENCE, inputs, fused_activation_function="TANH"))
    assert_matches_litert(b, [normal(rng, *layer.shape)], runs=runs)


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3)])
def test_empty_sequences(shape):
    layer = Layer(np.random.default_rng(0), **PLAIN, batch=shape[0], steps=shape[1], depth=3)
    (result,) = run(flatlite, float_lstm(layer).build(), [np.zeros(shape, np.float32)])
    assert result.shape == (*shape[:2], layer.cells)


@pytest.mark.parametrize(
    ("position", "value", "problem"),
    [
        (1, None, "some of the input gate's tensors"),
        (2, np.zeros((4, 9), np.float32), r"forget gate's weights: float32\[4, 9\], expected float32\[4, 2\]"),
        (7, None, "lacks its cell gate's recurrent weights"),
        (10, np.zeros(4, np.float32), "peephole weights"),
        (13, np.zeros(4, np.int32), "forget gate's bias"),
        (17, np.zeros(4, np.float32), "no projection"),
        (18, np.zeros((1, 4), np.float32), "not a variable tensor"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(position, value, problem):
    layer, b = Layer(np.random.default_rng(0), **PLAIN, batch=1, depth=2, cells=4), ModelBuilder()
    inputs = [b.input("x", layer.shape), *layer.float_tensors(b)]
    inputs[position] = value
    b.output(b.op(SEQUENCE, inputs, fused_activation_function="TANH"))
    with pytest.raises(OpError, match=problem):
        flatlite.Interpreter(model_content=b.build()).allocate_tensors()
