import contextlib
import io
import random
import zipfile

import flatbuffers
import numpy as np
import pytest
from flatbuffers import flexbuffers

from flatlite.base.errors import LimitError, ModelError
from flatlite.base.limits import Limits
from flatlite.schema import ModelBuilder, read_metadata, read_model, write_model
from tests.support.litert_schema import add_model, pack, schema, sparse_model, table

EYE = np.eye(4, dtype=np.float32)


def part(model, name):
    graph = model.subgraphs[0]
    x, w, _ = graph.tensors
    parts = {"model": model, "graph": graph, "op": graph.operators[0], "x": x, "w": w, "buffer": model.buffers[1]}
    if w.sparsity:
        rows, columns = w.sparsity.dimMetadata
        parts |= {
            "sparsity": w.sparsity,
            "rows": rows,
            "segments": columns.arraySegments,
            "indices": columns.arrayIndices,
        }
    return vars(parts[name])


def affine(**fields):
    return {"quantization": table("QuantizationParameters", **fields)}


def blockwise(**fields):
    return affine(detailsType=2, details=table("BlockwiseQuantization", **fields))


@pytest.mark.parametrize(
    ("where", "change", "message"),
    [
        ("model", {"version": 2}, "schema version 2"),
        ("model", {"subgraphs": []}, "no subgraphs"),
        ("model", {"metadata": [table("Metadata", name="m", buffer=7)]}, "'m' refers to buffer 7"),
        ("model", {"signatureDefs": [table("SignatureDef", subgraphIndex=1)]}, "refers to subgraph 1"),
        ("model", {"signatureDefs": [table("SignatureDef", inputs=[table("TensorMap", tensorIndex=3)])]}, "tensor 3"),
        ("graph", {"inputs": [-1]}, "an input of subgraph 0 refers to tensor -1"),
        ("graph", {"outputs": [3]}, "an output of subgraph 0 refers to tensor 3"),
        ("graph", {"inputs": []}, r"reads tensor 0 \('x'\), which has no data"),
        ("graph", {"operators": [table("Operator", inputs=[0, 1], outputs=[2])] * 2}, "op 0 has already written"),
        ("op", {"opcodeIndex": 1}, "op 0 of subgraph 0 .* operator code 1"),
        ("op", {"inputs": [0, -2]}, "refers to tensor -2"),
        ("op", {"intermediates": [9]}, "refers to tensor 9"),
        ("op", {"inputs": [0, 2]}, "before it is written"),
        ("op", {"outputs": [1]}, "is a constant"),
        ("op", {"outputs": [0]}, "is an input"),
        ("op", {"builtinOptionsType": 11, "builtinOptions": table("AddOptions", fusedActivationFunction=9)}, "is 9"),
        ("op", {"largeCustomOptionsOffset": 2, "largeCustomOptionsSize": 2**63}, "the file has only"),
        ("buffer", {"data": None, "offset": 2**40, "size": 32}, "buffer 1 ends at byte"),
        ("buffer", {"data": [0] * 31}, r"tensor 1 \('w'\) .* needs 32 bytes, but its buffer has 31"),
        ("x", {"type": 99}, "unknown type 99"),
        ("x", {"shape": [2, -4]}, "negative"),
        ("x", {"shape": [0, 2**30, 2**30, 2**30]}, "impossibly large"),
        ("w", {"buffer": 2}, "buffer 2, but there are 2"),
        ("w", {"isVariable": True}, "variable"),
        ("w", {"type": schema.TensorType.STRING}, "needs 8 strings"),
        ("w", affine(scale=[1]), "1 scales but 0 zero points"),
        ("w", affine(scale=[1] * 3, zeroPoint=[0] * 3), "needs 1 or 2"),
        ("w", affine(scale=[1], zeroPoint=[0], quantizedDimension=2), "quantized_dimension 2"),
        ("w", affine(detailsType=2), "details are missing"),
        ("w", blockwise(scales=5, blockSize=2), "tensor 5"),
        ("w", blockwise(scales=0, blockSize=2), "not a dense constant"),
        ("w", blockwise(scales=1, blockSize=3), "blocks of 3"),
        ("w", blockwise(scales=1, zeroPoints=-1, blockSize=2), r"needs \(2, 2\) scales"),
    ],
)
def test_damage_is_named(where, change, message):
    model = add_model()
    part(model, where).update(change)
    with pytest.raises(ModelError, match=message):
        read_model(pack(model))


@pytest.mark.parametrize(
    ("where", "change", "message"),
    [
        ("sparsity", {"traversalOrder": [0, 0]}, "traversal_order"),
        ("sparsity", {"blockMap": [2]}, "block_map"),
        ("rows", {"denseSize": 5}, "dense_size 5"),
        ("rows", {"format": 2}, "unknown format"),
        ("segments", {"values": [0, 4]}, "needs 5 segments"),
        ("segments", {"values": [0, 3, 2, 3, 4]}, "do not rise"),
        ("indices", {"values": [0, 1, 2, 4]}, "do not fit an axis of 4"),
        ("buffer", {"data": [0] * 12}, "needs 16 bytes"),
    ],
)
def test_damage_to_a_sparse_table_is_named(where, change, message):
    model = sparse_model(EYE)
    part(model, where).update(change)
    with pytest.raises(ModelError, match=message):
        read_model(pack(model))


@pytest.mark.parametrize("data", [b"", b"TFL3", b"\x89PNG\r\n\x1a\n" * 9])
def test_other_files_are_not_models(data):
    with pytest.raises(ModelError, match=r"not a \.tflite model"):
        read_model(data)


def test_a_bad_offset_is_located():
    data = pack(add_model()).replace(b"\1\0\0\0y\0", b"\xff\xff\0\0y\0")
    with pytest.raises(ModelError, match=r"Model\.subgraphs\[0\]\.tensors\[2\]\.name: 65,535 items"):
        read_model(data)


def call_chain(callees):
    main = ModelBuilder()
    for builder, callee in zip([main, *(main.subgraph() for _ in callees)], callees, strict=False):
        builder.op("CALL_ONCE", [], [], init_subgraph_index=callee)
    return main.build()


@pytest.mark.parametrize(("callees", "message"), [([0], "recursion"), ([1, 2, 1], "recursion"), ([5], "subgraph 5")])
def test_bad_calls_between_subgraphs(callees, message):
    with pytest.raises(ModelError, match=message):
        read_model(call_chain(callees))


@pytest.mark.parametrize(
    ("limit", "needed", "data"),
    [
        ("subgraph_depth", 3, call_chain([1, 2, 3])),
        ("ops", 3, call_chain([1, 2, 3])),
        ("rank", 2, pack(add_model())),
        ("tensor_bytes", 32, pack(add_model())),
        ("expanded_bytes", 64, pack(sparse_model(EYE))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_are_exact_and_named(limit, needed, data):
    read_model(data, Limits(**{limit: needed}))
    with pytest.raises(LimitError, match=f"{limit}={needed - 1}"):
        read_model(data, Limits(**{limit: needed - 1}))


def test_a_small_file_that_aliases_its_tables_a_billion_times_is_refused():
    builder = flatbuffers.Builder()

    def repeated(offset):
        builder.StartVector(4, 2**15, 4)
        for _ in range(2**15):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    tensors = repeated(table("Tensor").Pack(builder))
    schema.SubGraphStart(builder)
    schema.SubGraphAddTensors(builder, tensors)
    subgraphs = repeated(schema.SubGraphEnd(builder))
    schema.ModelStart(builder)
    schema.ModelAddSubgraphs(builder, subgraphs)
    builder.Finish(schema.ModelEnd(builder), file_identifier=b"TFL3")
    with pytest.raises(ModelError, match="again and again"):
        read_model(builder.Output())


def test_custom_options_are_bounded_in_depth_and_work():
    nested = []
    for _ in range(40):
        nested = [nested]
    repeats = flexbuffers.Builder()
    with repeats.Map(), repeats.Vector("a"):
        repeats.TypedVectorFromElements(list(range(1000)))
        for _ in range(1000):
            repeats.ReuseValue(repeats.LastValue)
    for options, message in [({"a": nested}, "nest more than"), (bytes(repeats.Finish()), "again and again")]:
        b = ModelBuilder()
        b.custom("Op", [], [], options=options)
        with pytest.raises(ModelError, match=message):
            b.model()


def varied_model():
    b = ModelBuilder()
    x = b.input("x", (-1, 4), np.int8, scale=0.5, zero_point=1)
    blocks = b.constant(np.ones((2, 4), np.int8), type="INT4", scale=np.ones((2, 2)), block_size=2)
    y = b.op("FULLY_CONNECTED", [x, blocks, None], fused_activation_function="RELU")
    y = b.custom("Op", [y, np.array(["a", "bc"])], sizes=[1, 2.5, {"deep": "text"}])
    y = b.custom("FlexOp", [y], options=bytes(flexbuffers.Dumps(["Op", b"\x2a\x09\x0a\x01T\x12\x04\x0a\x02\x30\x01"])))
    b.op("CALL_ONCE", [], [], init_subgraph_index=b.subgraph().index)
    b.output(b.op("RESHAPE", [y], new_shape=[4]))
    b.signature()
    file = io.BytesIO(b.build())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "cat\ndog\n" * 9, zipfile.ZIP_DEFLATED)
    return file.getvalue()


@pytest.mark.parametrize("original", [varied_model(), pack(sparse_model(EYE, (2, 2)))], ids=["varied", "sparse"])
@pytest.mark.slow
def test_mutated_and_truncated_files_give_a_model_or_our_own_error(original):
    rng, survivors = random.Random(0), 0
    for _ in range(1500):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 4, 127, 128, 255, rng.randrange(256)])
        if rng.random() < 0.1:
            del data[rng.randrange(len(data)) :]
        with contextlib.suppress(ModelError, LimitError):
            model = read_model(data, Limits(tensor_bytes=2**24))
            for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors if tensor.data is not None):
                assert tensor.array().shape == tensor.shape
            read_metadata(model)
            survivors += len(read_model(write_model(model)).subgraphs) == len(model.subgraphs)
    assert 100 < survivors < 1400
