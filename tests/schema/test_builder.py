import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

from flatlite.base.errors import ArgumentError
from flatlite.schema import ModelBuilder
from tests.support.litert_schema import unpack


def in_litert(builder, **inputs):
    builder.signature()
    interpreter = Interpreter(
        model_content=builder.build(), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    return [output.tolist() for output in interpreter.get_signature_runner()(**inputs).values()]


def test_a_quantised_layer_with_a_resizable_batch():
    b = ModelBuilder()
    x = b.input("x", (-1, 2), np.int8, scale=0.5, zero_point=3)
    w = b.constant(np.int8([[1, 2], [-3, 1]]), scale=[1, 2])
    b.output(b.op("FULLY_CONNECTED", [x, w, None], fused_activation_function="RELU"))
    assert in_litert(b, x=np.int8([[4, 5], [2, 3]])) == [[[8, 3], [3, 9]]]


def test_blockwise_int4_weights():
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(-8, 8, (4, 64)), rng.integers(1, 5, (4, 2)) / 4
    b = ModelBuilder()
    w = b.constant(codes, type="INT4", scale=scales, block_size=32)
    b.output(b.op("FULLY_CONNECTED", [b.input("x", (1, 64)), w, None], b.tensor((1, 4))))
    expected = (codes * scales.repeat(32, axis=1)).sum(axis=1)
    np.testing.assert_allclose(in_litert(b, x=np.ones((1, 64), np.float32))[0][0], expected, rtol=1e-5)


def test_strings():
    b = ModelBuilder()
    b.output(b.op("GATHER", [b.constant(["", "né", "c"]), b.input("i", (2,), np.int32)]))
    assert in_litert(b, i=np.int32([1, 0])) == [["né".encode(), b""]]


def test_a_loop_over_subgraphs():
    b = ModelBuilder()
    cond, body = b.subgraph("cond"), b.subgraph("body")
    cond.output(cond.op("LESS", [cond.input("i"), np.float32(100)], cond.tensor((), bool)))
    body.output(body.op("MUL", [body.input("i"), np.float32(3)]))
    b.output(b.op("WHILE", [b.input("x")], cond_subgraph_index=cond.index, body_subgraph_index=body.index))
    assert in_litert(b, x=np.array(2, np.float32)) == [162]


def test_options_in_the_second_union():
    b = ModelBuilder()
    padding = {"edge_padding_low": [1], "edge_padding_high": [0], "interior_padding": [1]}
    b.output(b.op("STABLEHLO_PAD", [b.input("x", (2,)), np.float32(9)], **padding))
    assert in_litert(b, x=np.float32([1, 2])) == [[9, 1, 9, 2]]


def test_an_op_gets_a_version_that_litert_has():
    b = ModelBuilder()
    b.output(b.op("BROADCAST_TO", [b.input("x", (1,)), np.int32([3])]))
    assert in_litert(b, x=np.float32([5])) == [[5, 5, 5]]


def test_custom_options_state_and_metadata():
    b = ModelBuilder()
    state = b.variable((2,), np.int8, scale=0.5)
    outputs = [b.tensor(), b.tensor((), "RESOURCE")]
    assert b.custom("Op", [state], outputs, gain=np.float32(2), options={"lambda": (1, 2)}) is outputs
    b.metadata("note", b"hello")
    model = unpack(b.build())
    graph = model.subgraphs[0]
    assert flexbuffers.Loads(graph.operators[0].customOptions.tobytes()) == {"gain": 2.0, "lambda": [1, 2]}
    assert [(tensor.isVariable, tensor.type) for tensor in graph.tensors] == [(True, 9), (False, 0), (False, 13)]
    assert model.buffers[model.metadata[0].buffer].data.tobytes() == b"hello"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.op("CONV2D", [0]), "no builtin op 'CONV2D'.* CONV_2D"),
        (lambda b: b.op("SOFTMAX", [0], gamma=1), "no option 'gamma'.*: beta"),
        (lambda b: b.op("CONV_2D", [0], padding="same"), "one of SAME, VALID"),
        (lambda b: b.op("CONV_2D", [0], stride_w=1.5), "cannot hold 1.5"),
        (lambda b: b.op("RESHAPE", [0], new_shape=[2**31]), "cannot hold"),
        (lambda b: b.op("ADD", [0, 1.5]), "must be a NumPy array"),
        (lambda b: b.output(7), "7 is not a tensor"),
        (lambda b: b.tensor((), "INT3"), "not a tensor type"),
        (lambda b: b.tensor((), np.int8, scale=1, zero_point=0.5), "integer"),
        (lambda b: b.constant([8], type="INT4"), "INT4 cannot hold"),
        (lambda b: b.constant([0.5], type="INT8"), "INT8 cannot hold"),
        (lambda b: b.custom("Op", [0], what=object()), "FlexBuffers"),
    ],
)
def test_mistakes_are_named(mistake, message):
    b = ModelBuilder()
    b.input("x")
    with pytest.raises(ArgumentError, match=message):
        mistake(b)


def test_saving_leaves_the_whole_file_or_nothing(tmp_path):
    b = ModelBuilder()
    b.output(b.input("x"))
    b.save(tmp_path / "model.tflite")
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        b.save(tmp_path / "folder")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "model.tflite"]
    assert (tmp_path / "model.tflite").read_bytes() == b.build()


def test_an_option_may_be_named_version():
    b = ModelBuilder()
    b.op("STABLEHLO_COMPOSITE", [], [], decomposition_subgraph_index=b.subgraph().index, version=7, op_version=2)
    (op,) = b.model().subgraphs[0].operators
    assert (op.options["version"], op.version) == (7, 2)
