"""What LiteRT's API does when it is used rightly, and where flatlite does better."""

import copy
import inspect
import os

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import flatlite
from flatlite import ModelBuilder
from flatlite import interpreter as ours
from tests.support.small_models import accumulator, chain, floats, load, one_op, ramp, reshape, rnn, step

both = pytest.mark.parametrize("api", [ours, litert], ids=["flatlite", "litert"])
X, Y = ramp(1, 3), [[2, 4, 6]]
FLAG = "experimental_preserve_all_tensors"


def plain(value):
    """Details in a form whose equality covers types and the order of keys."""
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    return type(value), [plain(item) for item in value] if isinstance(value, list | tuple) else value


def assert_same_details(model):
    mine, theirs = (load(model, api, allocate=False) for api in (ours, litert))
    for method in ("get_input_details", "get_output_details", "get_signature_list", "_get_full_signature_list"):
        assert plain(getattr(mine, method)()) == plain(getattr(theirs, method)())
    assert plain(mine._get_ops_details()) == plain(theirs._get_ops_details())
    assert mine.num_subgraphs() == theirs.num_subgraphs()
    for subgraph in range(mine.num_subgraphs()):
        for got, want in zip(mine.get_tensor_details(subgraph), theirs.get_tensor_details(subgraph), strict=True):
            assert plain(got) == plain(want)


def test_arguments_and_enum_are_litert_s():
    def arguments(api):
        parameters = inspect.signature(api.Interpreter).parameters.values()
        return [(p.name, str(p.default)) for p in parameters if p.kind is not p.KEYWORD_ONLY]

    assert arguments(ours) == arguments(litert)
    assert [(m.name, m.value) for m in ours.OpResolverType] == [(m.name, m.value) for m in litert.OpResolverType]
    assert {name for name in dir(litert.Interpreter) if name[0] != "_"} <= set(dir(ours.Interpreter))


def test_details_are_litert_s():
    builder = chain([-1, 3])
    builder.input("text", [2], object)
    builder.input("codes", [2], np.int8, scale=0.1, zero_point=-3)
    builder.input("channels", [1, 2], np.int8, scale=[0.1, 0.2], axis=1)
    builder.signature("a_first_key")
    assert_same_details(builder)
    assert_same_details(accumulator())


@pytest.mark.parametrize(
    "name", ["mediapipe_face_detection_full_sparse_f16", "qwen_fc_blockwise_int4", "litert_multi_signature_f32"]
)
def test_details_of_real_models_are_litert_s(shared, name):
    assert_same_details((shared / "models" / f"{name}.tflite").read_bytes())


@both
def test_shapes_change_on_resize_then_allocation_then_invoke(api):
    interpreter = load(chain(), api)
    interpreter.resize_tensor_input(0, [2, 3])
    assert interpreter.get_input_details()[0]["shape_signature"].tolist() == [2, 3]
    assert interpreter.get_output_details()[0]["shape"].tolist() == [1, 3]
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [2, 3]

    interpreter = load(one_op("WHERE", [3], dtype=bool, out=[1, 1], out_dtype=np.int64), api)
    assert interpreter.get_output_details()[0]["shape"].tolist() == [1, 1]
    step(interpreter, np.array([True, False, True]))
    assert interpreter.get_output_details()[0]["shape"].tolist() == [2, 1]


@both
def test_values_are_copied_in_and_out(api):
    interpreter = load(chain(), api)
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    interpreter.set_tensor(0, strided)
    strided[...] = 9
    interpreter.invoke()
    interpreter.get_tensor(4)[...] = 0
    assert interpreter.get_tensor(4).tolist() == Y
    assert step(interpreter, list(X)).tolist() == Y
    interpreter.set_tensor(4, X)
    assert interpreter.get_tensor(4).tolist() == X.tolist()


@both
def test_rank_0_gives_scalars(api):
    interpreter = load(one_op("NEG", []), api)
    assert type(step(interpreter, np.float32(2))) is np.float32
    assert interpreter.tensor(1)() == -2


def test_big_endian_values_are_read_rightly():
    assert step(load(chain()), X.astype(">f4")).tolist() == Y


@both
def test_inputs_outlast_a_run_a_redundant_allocation_and_a_redundant_resize(api):
    interpreter = load(chain(), api)
    step(interpreter, X)
    interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, [1, 3])
    interpreter.invoke()
    assert interpreter.get_tensor(4).tolist() == Y


@both
def test_resizing_an_output_too_is_harmless(api):
    interpreter = load(chain(), api)
    for index in (0, 4):
        interpreter.resize_tensor_input(index, [2, 3])
    interpreter.allocate_tensors()
    assert step(interpreter, ramp(2, 3)).tolist() == [*Y, [8, 10, 12]]


def resized(model, shape):
    interpreter = load(model, allocate=False)
    interpreter.resize_tensor_input(0, shape)
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize(
    ("shape", "target", "out", "new", "expected"),
    [
        ([1, 2, 4], [1, 8], [1, 8], [3, 2, 4], (3, 8)),
        ([1, 2, 4], [1, -1, 2], [1, 4, 2], [3, 2, 4], (1, 12, 2)),  # valid as the file says it
        ([1, 1, 4], [1, -1, 4], [1, 1, 4], [3, 1, 4], (1, 3, 4)),
        ([1, 2, 4], [-1, 4], [2, 4], [3, 2, 4], (6, 4)),
        ([2, 6], [2, 3, 2], [2, 3, 2], [5, 6], (5, 3, 2)),
        ([-1, 4], [1, -1, 4], [1, -1, 4], [3, 4], (1, 3, 4)),  # the file says that the axis is free
        ([1, 2, 4], [1, -1, 2], [1, 4, 2], [1, 4, 4], (1, 8, 2)),  # not a batch
    ],
)
def test_a_constant_reshape_carries_the_batch_where_it_must(shape, target, out, new, expected):
    np.testing.assert_array_equal(
        step(resized(reshape(shape, target, out), new), ramp(*new)), ramp(*expected), strict=True
    )


def test_a_batch_that_would_be_folded_or_dropped_is_refused():
    builder = ModelBuilder()
    folded = builder.op("RESHAPE", [builder.input("x", [1, 8]), np.int32([2, -1])], builder.tensor([2, 4]))
    builder.output(builder.op("RESHAPE", [folded, np.int32([1, 8])], builder.tensor([1, 8])))
    with pytest.raises(RuntimeError, match="fold the batch"):
        resized(builder, [3, 8])
    builder = ModelBuilder()
    flat = builder.op("RESHAPE", [builder.input("x", [1, 2, 2]), np.int32([1, 4])], builder.tensor([1, 4]))
    builder.output(builder.op("SLICE", [flat, np.int32([0, 0]), np.int32([1, 2])], builder.tensor([1, 2])))
    with pytest.raises(RuntimeError, match=r"SLICE.*batch of 1"):
        resized(builder, [3, 2, 2])


def real_model_and_batch(shared, name):
    model = (shared / "models" / f"{name}.tflite").read_bytes()
    shape = load(model, allocate=False).get_input_details()[0]["shape"]
    return model, np.random.default_rng(0).random([2, *shape[1:]], "f")


def test_a_real_batch_1_model_takes_a_batch(shared):
    model, batch = real_model_and_batch(shared, "tflm_mnist_lstm_f32")
    singly = np.concatenate([step(load(model, litert), sample[None]) for sample in batch])
    np.testing.assert_allclose(step(resized(model, batch.shape), batch), singly, atol=1e-2)


def test_a_real_model_that_folds_its_batch_does_as_in_litert(shared):
    model, batch = real_model_and_batch(shared, "mediapipe_face_detection_f16")
    theirs = load(model, litert, allocate=False)
    theirs.resize_tensor_input(0, batch.shape)
    theirs.allocate_tensors()
    np.testing.assert_allclose(step(resized(model, batch.shape), batch), step(theirs, batch), atol=1e-2)


def test_resizing_back_prepares_nothing():
    prepared = []

    @flatlite.custom_op("Same")
    class Same:
        @classmethod
        def prepare(cls, x):
            prepared.append(x.shape)
            return flatlite.Prepared(cls(), [x])

        def run(self, x):
            return x

    interpreter = load(one_op("Same", [1]), ops=[Same])
    for size in (2, 1, 2, 1):
        interpreter.resize_tensor_input(0, [size])
        interpreter.allocate_tensors()
        assert step(interpreter, ramp(size)).tolist() == ramp(size).tolist()
    assert prepared == [(1,), (2,)]


def strings():
    return one_op("GATHER", [2], np.int32([1, 0]), dtype=object)


@both
@pytest.mark.parametrize("value", [np.array(["é", "b"]), np.array(["é".encode(), b"b"]), np.array(["é", b"b"], object)])
def test_strings_go_in_as_text_or_bytes_and_come_out_as_bytes(api, value):
    interpreter = load(strings(), api)
    result = step(interpreter, value)
    assert (result.dtype, result.tolist()) == (object, [b"b", "é".encode()])
    with pytest.raises(ValueError, match=r"(?i)numpy array"):
        interpreter.set_tensor(0, ["a", "b"])


def test_strings_have_views_and_hold_nothing_else():
    interpreter = load(strings())
    interpreter.set_tensor(0, np.array([b"a\0", b"b"], object))
    assert interpreter.tensor(0)().tolist() == [b"a\0", b"b"]
    with pytest.raises(ValueError, match="str or bytes"):
        interpreter.set_tensor(0, np.array([1, 2], object))


def test_an_empty_result_can_be_read():
    interpreter = load(one_op("WHERE", [3], dtype=bool, out=[1, 1], out_dtype=np.int64))
    assert step(interpreter, np.zeros(3, bool)).shape == interpreter.tensor(1)().shape == (0, 1)


def test_preserved_intermediates_can_be_read():
    interpreter = load(chain(), **{FLAG: True})
    step(interpreter, X)
    interpreter.set_tensor(0, -X)
    assert interpreter.get_tensor(2).tolist() == [[1, 2, 3]]


def test_an_intermediate_is_recomputed_once_and_then_kept():
    calls = []

    @flatlite.custom_op("MUL", dynamic=True)
    def multiply(a, b):
        calls.append(1)
        return a * b

    interpreter = load(chain(), ops=[multiply])
    for turn in range(3):
        step(interpreter, X + turn)
        assert interpreter.get_tensor(2).tolist() == (X + turn + 1).tolist()
    assert len(calls) == 3 + 1


def test_recomputing_leaves_views_attached_and_edits_in_place():
    interpreter = load(chain())
    x, y = interpreter.tensor(0)(), interpreter.tensor(4)()
    x[...] = X
    interpreter.invoke()
    y[...] = 7
    assert interpreter.get_tensor(2).tolist() == [[1, 2, 3]]
    assert y.tolist() == [[7, 7, 7]]
    x[...] = 0
    interpreter.invoke()
    assert y.tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("through_view", [False, True])
def test_an_intermediate_of_changed_inputs_names_the_flag(through_view):
    interpreter = load(chain())
    view = interpreter.tensor(0)()
    with pytest.raises(ValueError, match=FLAG):
        interpreter.get_tensor(2)
    step(interpreter, X)
    if through_view:
        view[0, 1] = 5
    else:
        interpreter.set_tensor(0, -X)
    with pytest.raises(ValueError, match=FLAG):
        interpreter.get_tensor(2)


def test_an_intermediate_of_a_model_with_state_names_the_flag():
    interpreter = load(accumulator())
    step(interpreter, floats([1, 2]))
    with pytest.raises(ValueError, match=f"state.*{FLAG}"):
        interpreter.get_tensor(2)


@pytest.mark.parametrize("flag", [False, True])
def test_constants_and_folded_tensors_can_be_read(flag):
    builder = ModelBuilder()
    half = builder.constant(np.float16([1.5]))
    full = builder.op("DEQUANTIZE", [half], builder.tensor([1]))
    builder.output(builder.op("ADD", [builder.input("x", [1]), full]))
    interpreter = load(builder, allocate=False, **{FLAG: flag})
    interpreter.get_tensor(half)[...] = 0
    assert interpreter.backends()[0] == "folded"
    assert interpreter.get_tensor(half).tolist() == interpreter.get_tensor(full).tolist() == [1.5]


@both
def test_variable_tensors_last_until_a_reset_or_a_real_resize(api):
    interpreter, x = load(rnn(), api), floats([1, 2])
    step(interpreter, x)
    interpreter.allocate_tensors()
    assert step(interpreter, x).tolist() == [[2, 4]]
    interpreter.reset_all_variables()
    assert step(interpreter, x).tolist() == [[1, 2]]
    for batch in (2, 1):
        interpreter.resize_tensor_input(0, [batch, 2])
    interpreter.allocate_tensors()
    assert step(interpreter, x).tolist() == [[1, 2]]


@both
def test_resource_variables_carry_over(api):
    interpreter = load(accumulator(), api)
    step(interpreter, floats([1, 2]))
    interpreter.allocate_tensors()
    assert step(interpreter, floats([1, 2])).tolist() == [[12, 14]]


def test_a_reset_restores_resource_variables():
    interpreter = load(accumulator())
    step(interpreter, floats([1, 2]))
    interpreter.reset_all_variables()
    assert step(interpreter, floats([1, 2])).tolist() == [[11, 12]]


def test_weights_cannot_be_changed():
    interpreter = load(chain())
    with pytest.raises(ValueError, match="constant"):
        interpreter.set_tensor(1, floats(5))
    with pytest.raises(ValueError, match="read-only"):
        interpreter.tensor(1)()[0] = 5
    with pytest.raises(RuntimeError, match="constant"):
        interpreter.resize_tensor_input(1, [2])


@both
def test_a_runner_resizes_and_shows_it(api):
    interpreter = load(chain(), api, allocate=False)
    runner = interpreter.get_signature_runner()
    assert runner(value=ramp(2, 3))["result"].tolist() == [*Y, [8, 10, 12]]
    assert runner.get_output_details()["result"]["shape"].tolist() == [2, 3]
    assert interpreter.get_input_details()[0]["shape"].tolist() == [2, 3]
    assert runner._subgraph_index == 0


def test_a_runner_and_a_copy_work_beside_invoke():
    interpreter = load(chain())
    runner, twin = interpreter.get_signature_runner(), copy.copy(interpreter)
    runner(value=X)
    twin.invoke()
    assert interpreter.get_tensor(4).tolist() == Y


def test_signatures_share_variables():
    builder = accumulator()
    reader = builder.subgraph("reader")
    handle = reader.op("VAR_HANDLE", [], reader.tensor([], "RESOURCE"), shared_name="total", container="")
    reader.output(total := reader.op("READ_VARIABLE", [handle], reader.tensor([1, 2], name="total")))
    builder.signature("add")
    reader.signature("read")
    interpreter = load(builder, allocate=False)
    interpreter.get_signature_runner("add")(x=floats([1, 2]))
    assert interpreter.get_signature_runner("read")()["total"].tolist() == [[11, 12]]
    assert interpreter.get_tensor(total, reader.index).tolist() == [[11, 12]]


def test_only_builtin_ref_is_numpy_alone():
    by_type = {kind.name: load(chain(), experimental_op_resolver_type=kind).backends() for kind in ours.OpResolverType}
    assert by_type.pop("BUILTIN_REF") == ["numpy", "numpy"]
    assert all(backends == by_type["AUTO"] for backends in by_type.values())


def test_every_kernel_set_gives_the_reference_integers(shared):
    model = (shared / "models" / "mlperf_resnet8_int8.tflite").read_bytes()
    x = np.random.default_rng(0).integers(-128, 128, [1, 32, 32, 3], np.int8)
    want = step(load(model, litert, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF), x)
    for kind in ours.OpResolverType:
        assert step(load(model, experimental_op_resolver_type=kind), x).tolist() == want.tolist()


def test_nothing_is_printed(capfd):
    step(load(chain()), X)
    assert capfd.readouterr() == ("", "")


def test_a_large_file_may_be_truncated_under_a_running_model(tmp_path):
    weights = ramp(3 * 2**20)
    one_op("ADD", weights.shape, weights).save(path := tmp_path / "large.tflite")
    interpreter = flatlite.Interpreter(path)
    interpreter.allocate_tensors()
    os.truncate(path, 0)
    np.testing.assert_array_equal(step(interpreter, weights), 2 * weights)
    with pytest.raises(flatlite.ModelError, match="truncated"):
        interpreter.get_tensor(2)


@pytest.mark.parametrize(("picture", "flip", "scores"), [("person", 0, [-113, 113]), ("no_person", 128, [77, -77])])
def test_the_person_detector_that_litert_refuses_runs(shared, picture, flip, scores):
    from PIL import Image

    pixels = np.asarray(Image.open(shared / "samples" / f"{picture}.bmp").convert("L")) ^ flip
    interpreter = flatlite.Interpreter(shared / "models" / "tflm_person_detect_int8.tflite")
    (result,) = interpreter.run(pixels.view(np.int8)[None, ..., None]).values()
    assert result.tolist() == [scores]


def test_a_string_of_rank_0_is_given_as_an_array():
    builder = flatlite.ModelBuilder()
    word = builder.constant(np.array(b"word", object))
    builder.output(copied := builder.op("RESHAPE", [builder.input("x", [1], object), np.int32([])]), word)
    interpreter = load(builder)
    results = interpreter.run(np.array([b"word"], object)).values()
    for value in (*results, interpreter.get_tensor(word), interpreter.get_tensor(copied)):
        assert (type(value), value.shape, value.dtype, value[()]) == (np.ndarray, (), object, b"word")
