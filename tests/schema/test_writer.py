import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from flatlite.base.errors import ModelError
from flatlite.schema import Quantization, read_model, write_model, writer
from tests.support.litert_schema import add_model, dump, pack, sparse_model, table, unpack


def attached(data):
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist()}


def litert_outputs(data):
    interpreter = Interpreter(
        model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], np.ones(detail["shape"], detail["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


@pytest.mark.slow
def test_every_shared_model_survives_rewriting(shared):
    paths = sorted(shared.glob("models/*.tflite"))
    assert paths
    for path in paths:
        original = path.read_bytes()
        rewritten = write_model(read_model(original))
        same_fields = dump(rewritten) == dump(original)
        assert same_fields, path.name
        assert attached(rewritten) == attached(original), path.name


@pytest.mark.parametrize("buffers_after", [False, True])
@pytest.mark.parametrize("name", ["mlperf_kws_int8", "mediapipe_face_detection_full_sparse_f16", "yamnet_int8"])
def test_litert_gives_the_same_outputs_after_rewriting(shared, name, buffers_after):
    original = (shared / f"models/{name}.tflite").read_bytes()
    rewritten = write_model(read_model(original), buffers_after=buffers_after)
    np.testing.assert_equal(litert_outputs(rewritten), litert_outputs(original))


@pytest.mark.parametrize("buffers_after", [False, True])
def test_fields_that_flatlite_never_uses_are_kept(buffers_after):
    model = sparse_model(np.eye(4, dtype=np.float32), (2, 2))
    graph = model.subgraphs[0]
    model.description, model.metadataBuffer, graph.debugMetadataIndex = b"not UTF-8: \xff", [2], 4
    model.buffers += [table("Buffer", data=[1, 2, 3]), table("Buffer", data=[4])]
    model.metadata = [table("Metadata", name="twice", buffer=2), table("Metadata", name="twice", buffer=3)]
    model.externalBufferGroups = [table("ExternalBufferGroup", name="weights.bin")]
    model.externalBuffers = [table("ExternalBuffer", id=1, offset=2**40, length=8, packing="plain")]
    model.operatorCodes += [table("OperatorCode"), table("OperatorCode", builtinCode=32, customCode="Op", version=3)]
    model.operatorCodes.append(table("OperatorCode", builtinCode=300))
    graph.operators[0].opcodeIndex, graph.operators[0].mutatingVariableInputs = 1, [False, True]
    graph.operators += [table("Operator", opcodeIndex=2, customOptions=[7, 8]), table("Operator", opcodeIndex=3)]
    custom = table("QuantizationParameters", min=[-1], detailsType=1, details=table("CustomQuantization", custom=[5]))
    graph.tensors += [
        table("Tensor", type=14, variantTensors=[table("VariantSubType", shape=[2], hasRank=True)]),
        table("Tensor", externalBuffer=1, quantization=custom),
        table("Tensor", shape=[1], quantization=table("QuantizationParameters", scale=[1], zeroPoint=[2**40])),
    ]
    file = io.BytesIO(pack(model))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog")

    once = write_model(read_model(file.getvalue()), buffers_after=buffers_after)
    for rewritten in (once, write_model(read_model(once))):
        assert dump(rewritten) == dump(file.getvalue())
        assert attached(rewritten) == {"labels.txt": b"cat\ndog"}


def test_buffers_move_after_a_flatbuffer_that_cannot_hold_them(monkeypatch):
    monkeypatch.setattr(writer, "_MAX_INLINE_BYTES", 31)
    data = write_model(read_model(pack(add_model())))
    buffer = unpack(data).buffers[1]
    assert (buffer.data, buffer.offset % 64, buffer.size) == (None, 0, 32)
    assert litert_outputs(data)[0].tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]


def test_edits_are_written():
    model = read_model(pack(add_model()))
    graph = model.subgraphs[0]
    x, w, y = graph.tensors
    w = replace(w, data=memoryview(np.arange(-2, 14, 2, dtype=np.float32).tobytes()))
    y = replace(y, name="renamed", quantization=Quantization(np.float32([0.5]), np.int64([3])))
    op = replace(graph.operators[0], name="MUL", options={"fused_activation_function": "RELU6"})
    data = write_model(replace(model, subgraphs=(replace(graph, tensors=(x, w, y), operators=(op,)),)))

    assert litert_outputs(data)[0].tolist() == [[0, 0, 2, 4], [6, 6, 6, 6]]
    written = unpack(data).subgraphs[0].tensors[2]
    assert (written.name, written.quantization.scale, written.quantization.zeroPoint) == (b"renamed", [0.5], [3])


def test_a_replaced_constant_leaves_nothing_behind():
    model = read_model(pack(add_model()))
    graph = model.subgraphs[0]
    x, w, y = graph.tensors

    def buffers_with(tensor):
        edited = replace(graph, tensors=(x, tensor, y), inputs=(0,) if tensor.data else (0, 1))
        data = write_model(replace(model, subgraphs=(edited,)))
        return [None if buffer.data is None else buffer.data.tobytes() for buffer in unpack(data).buffers]

    assert buffers_with(replace(w, data=memoryview(b"new!" * 8))) == [None, b"new!" * 8]
    assert buffers_with(replace(w, data=None)) == [None, None]


def test_options_from_a_newer_schema_are_not_silently_dropped():
    model = add_model()
    vars(model.subgraphs[0].operators[0]).update(builtinOptions2Type=200, builtinOptions2=table("AddOptions"))
    read = read_model(pack(model))
    with pytest.raises(ModelError, match="newer than"):
        write_model(read)
