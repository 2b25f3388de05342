"""`get_variables`, `set_variables` and `save`, on models of the forms that a converter seldom writes."""

import copy
import errno
import io
import os
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from flatlite import (
    ArgumentError,
    ArgumentTypeError,
    Interpreter,
    ModelBuilder,
    ModelError,
    OpResolverType,
    StateError,
)
from flatlite.schema import read_model, source, write_model
from tests.support import stateful
from tests.support.flex_layers import add_flex
from tests.support.litert_schema import dump, pack, sparse_model, unpack
from tests.support.oracle import run

START = np.float32([10, 20])
OTHER = np.float32([-1, 7])
ONES = np.ones(2, np.float32)


@pytest.fixture(params=["AUTO", "BUILTIN_REF"])
def load(request):
    resolver = OpResolverType[request.param]
    return lambda builder: Interpreter(model_content=builder.build(), experimental_op_resolver_type=resolver)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.tflite"


def handle(graph, name, container=""):
    return graph.op("VAR_HANDLE", [], graph.tensor((), "RESOURCE"), shared_name=name, container=container)


def assign(graph, name, value):
    graph.op("ASSIGN_VARIABLE", [handle(graph, name), value], [])


def read(graph, name, like=START, **details):
    return graph.op("READ_VARIABLE", [handle(graph, name)], graph.tensor(like.shape, like.dtype, **details))


def initialiser(graph):
    start = graph.subgraph()
    graph.op("CALL_ONCE", [], [], init_subgraph_index=start.index)
    return start


def accumulate(graph, name="total"):
    """Add the input to a variable, and give the sum."""
    total = graph.op("ADD", [read(graph, name), graph.input("x", [2])])
    assign(graph, name, total)
    graph.output(total)


def accumulator():
    builder = ModelBuilder()
    start = initialiser(builder)
    assign(start, "total", START)
    assign(start, "count", np.int32(3))
    accumulate(builder)
    return builder


def outputs(interpreter, *inputs):
    return [output.tolist() for output in interpreter.run(*inputs).values()]


def litert_outputs(path, *inputs):
    return [output.tolist() for output in run(litert, path.read_bytes(), inputs, "AUTO")]


def listed(interpreter):
    return {name: value.tolist() for name, value in interpreter.get_variables().items()}


# Getting and setting


def test_values_set_before_allocation_outlast_the_initialiser(load):
    interpreter = load(accumulator())
    interpreter.set_variables({"total": OTHER})
    assert outputs(interpreter, ONES) == [[0, 8]]
    assert listed(interpreter) == {"count": 3, "total": [0, 8]}
    interpreter.reset_all_variables()
    assert listed(interpreter) == {"count": 3, "total": [10, 20]}


def test_values_reach_a_program_that_is_compiled(load):
    interpreter = load(accumulator())
    interpreter.run(ONES)
    interpreter.set_variables({"total": OTHER})
    assert outputs(interpreter, ONES) == [[0, 8]]


def test_arrays_are_copied_both_ways(load):
    interpreter = load(accumulator())
    given = OTHER.copy()
    interpreter.set_variables({"total": given})
    taken = interpreter.get_variables()["total"]
    interpreter.run(ONES)
    assert given.tolist() == taken.tolist() == [-1, 7]
    given[:] = taken[:] = 99
    assert listed(interpreter)["total"] == [0, 8]


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ({"totl": OTHER}, r"no variable 'totl': the nearest of the model's 2 are \['total'"),
        ({0: OTHER}, "no variable 0"),
        ({"total": OTHER[None]}, r"variable 'total' expects shape \[2\], but was given \[1, 2\]"),
        ({"total": np.float32(1)}, r"expects shape \[2\], but was given \[\]"),
        ({"total": [1.0, 2.0]}, "variable 'total' expects float32, but was given float64; convert it"),
        ({"total": None}, "expects float32, but was given object"),
        ({"total": [[1], [2, 3]]}, "is not an array"),
    ],
)
def test_a_wrong_value_changes_nothing(wrong, problem):
    interpreter = Interpreter(model_content=accumulator().build())
    with pytest.raises(ArgumentError, match=problem):
        interpreter.set_variables({"count": np.int32(9), **wrong})
    assert listed(interpreter) == {"count": 3, "total": [10, 20]}


def test_any_mapping_and_byte_order_will_do(load, tmp_path):
    interpreter = load(accumulator())
    interpreter.allocate_tensors()
    np.savez(tmp_path / "v.npz", total=OTHER.astype(">f4"), count=np.int32(4))
    with np.load(tmp_path / "v.npz") as arrays:
        interpreter.set_variables(arrays)
    assert outputs(interpreter, ONES) == [[0, 8]]
    with pytest.raises(ArgumentTypeError, match="dict of arrays by name, not list"):
        interpreter.set_variables([OTHER])


def test_each_variable_has_a_name_of_its_own(path):
    builder = ModelBuilder()
    start = initialiser(builder)
    for number, (container, name) in enumerate([("a", "b"), ("", "a/b"), ("", ""), ("", "b")]):
        start.op("ASSIGN_VARIABLE", [handle(start, name, container), np.int32(number)], [])
    interpreter = Interpreter(model_content=builder.build())
    interpreter.save(path)
    assert listed(interpreter) == listed(Interpreter(path)) == {"a/b": 1, "a/b_2": 0, "b": 3, "variable": 2}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda interpreter: pickle.loads(pickle.dumps(interpreter))])
def test_a_copy_has_the_values_that_were_set(duplicate):
    interpreter = Interpreter(model_content=accumulator().build())
    interpreter.set_variables({"total": OTHER})
    assert listed(duplicate(interpreter))["total"] == [-1, 7]
    assert outputs(duplicate(interpreter), ONES) == [[0, 8]]


def test_a_thread_never_sees_half_a_run():
    builder = accumulator()
    assign(builder, "twin", read(builder, "total"))
    interpreter = Interpreter(model_content=builder.build(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.run(ONES)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: [interpreter.run(ONES) for _ in range(2000)])
        while not running.done():
            variables = listed(interpreter)
            assert variables["total"] == variables["twin"]


def test_an_intermediate_tensor_is_not_recomputed_from_other_values():
    builder = ModelBuilder()
    inner = builder.op("ADD", [read(builder, "bias"), builder.input("x", [2])])
    builder.output(builder.op("NEG", [inner]))
    interpreter = Interpreter(model_content=builder.build())
    interpreter.set_variables({"bias": START})
    interpreter.run(ONES)
    interpreter.set_variables({"bias": OTHER})
    with pytest.raises(ArgumentError, match="cannot be recomputed"):
        interpreter.get_tensor(inner)


def test_a_variable_whose_shape_is_unknown_cannot_be_set_yet():
    builder = ModelBuilder()
    add_flex(builder, "AssignAddVariableOp", [handle(builder, "v"), builder.input("x", [2])])
    with pytest.raises(StateError, match="'v' has no value yet"):
        Interpreter(model_content=builder.build()).set_variables({"v": START})


def test_a_tensor_list_is_not_given_out_or_saved(path):
    builder = ModelBuilder()
    start = initialiser(builder)
    items = start.tensor((), "VARIANT")
    add_flex(start, "TensorListFromTensor", [START, np.int32(-1)], [items])
    assign(start, "list", items)
    with pytest.raises(StateError, match="'list' holds a tensor list"):
        Interpreter(model_content=builder.build()).save(path)
    assert not path.exists()


# Forms of initialiser


def test_a_model_with_no_initialiser_gets_one_for_every_signature(load, path):
    builder = ModelBuilder()
    for key, graph in ("first", builder), ("second", builder.subgraph()):
        accumulate(graph)
        graph.signature(key)
    interpreter = load(builder)
    assert interpreter.get_variables() == {}
    with pytest.raises(ArgumentError, match=r"expects shape \[2\]"):
        interpreter.set_variables({"total": np.float32([1, 2, 3])})
    interpreter.set_variables({"total": OTHER})
    interpreter.save(path)
    for saved in litert.Interpreter(str(path)), Interpreter(path):
        sums = [saved.get_signature_runner(key)(x=ONES).popitem()[1].tolist() for key in ("second", "first")]
        assert sums == [[0, 8], [1, 9]]


def test_an_initialiser_that_only_another_signature_calls(load, path):
    builder = ModelBuilder()
    assign(builder, "total", builder.input("x", [2]))
    other = builder.subgraph()
    assign(initialiser(other), "total", START)
    other.output(read(other, "total"))
    other.signature("read")
    allocated = load(builder)
    allocated.allocate_tensors()
    assert listed(allocated) == {"total": [10, 20]}

    interpreter = load(builder)
    interpreter.run(OTHER)
    assert listed(interpreter) == {"total": [-1, 7]}
    interpreter.save(path)
    saved = litert.Interpreter(str(path))
    assert saved.get_signature_runner("read")().popitem()[1].tolist() == [-1, 7]


def test_an_initialiser_that_only_reads_a_variable_does_not_come_to_write_it(path):
    builder = accumulator()
    other = builder.subgraph()
    late = initialiser(other)
    assign(late, "copy", read(late, "total"))
    other.output(read(other, "total"))
    other.signature("read")
    Interpreter(model_content=builder.build()).save(path)
    saved = Interpreter(path)
    saved.run(ONES)
    assert saved.get_signature_runner("read")().popitem()[1].tolist() == [11, 21]


def test_a_variable_that_no_signature_uses_is_saved_too(path):
    builder = accumulator()
    accumulate(builder.subgraph(), "spare")
    interpreter = Interpreter(model_content=builder.build())
    interpreter.set_variables({"spare": OTHER})
    interpreter.save(path)
    assert listed(Interpreter(path))["spare"] == [-1, 7]


def computed(start):
    assign(start, "total", start.op("ADD", [START, ONES]))


def assigned_twice(start):
    assign(start, "total", START)
    assign(start, "total", ONES)


def read_afterwards(start):
    assign(start, "total", START)
    assign(start, "copy", read(start, "total"))


def in_a_branch(start):
    branch = start.subgraph()
    assign(branch, "total", START)
    start.op("IF", [np.bool_(True)], [], then_subgraph_index=branch.index, else_subgraph_index=branch.index)


def forgotten(start):
    assign(start, "other", START)


@pytest.mark.parametrize("fill", [computed, assigned_twice, read_afterwards, in_a_branch, forgotten])
def test_any_initialiser_ends_with_the_saved_values_and_grows_only_once(fill, path):
    builder = ModelBuilder()
    fill(initialiser(builder))
    accumulate(builder)
    builder.save(path)
    sizes = []
    for value in OTHER, 2 * OTHER, 3 * OTHER:
        interpreter = Interpreter(path)
        interpreter.set_variables({"total": value})
        interpreter.save(path)
        sizes.append(path.stat().st_size)
        assert listed(Interpreter(path)) == listed(interpreter)
        assert litert_outputs(path, ONES) == [(value + 1).tolist()]
    assert sizes[0] >= sizes[1] >= sizes[2]


def test_an_update_in_the_initialiser_is_not_applied_twice(path):
    builder = ModelBuilder()
    start = initialiser(builder)
    assign(start, "total", START)
    add_flex(start, "AssignAddVariableOp", [handle(start, "total"), ONES])
    Interpreter(model_content=builder.build()).save(path)
    assert listed(Interpreter(path)) == {"total": [11, 21]}


def test_a_table_beside_the_variables_is_filled_as_before(path):
    builder = ModelBuilder()
    start = initialiser(builder)
    assign(start, "total", START)

    def table(graph):
        return graph.op(
            "HASHTABLE", [], graph.tensor([1], "RESOURCE"), table_id=9, key_dtype="INT64", value_dtype="STRING"
        )

    start.op("HASHTABLE_IMPORT", [table(start), np.int64([7]), np.array([b"seven"], object)], [])
    builder.output(
        read(builder, "total"), builder.op("HASHTABLE_SIZE", [table(builder)], builder.tensor([1], np.int64))
    )
    interpreter = Interpreter(model_content=builder.build())
    interpreter.set_variables({"total": OTHER})
    interpreter.save(path)
    assert litert_outputs(path) == [[-1, 7], [1]]
    assert START.tobytes() not in path.read_bytes()


# What the saved file holds


@pytest.mark.parametrize(
    "value",
    [
        np.array([b"", b"a\0", b"\xff"], object),
        np.array([True, False]),
        np.int64(2**40),
        np.complex64([1 + 2j]),
        np.float32([np.nan, -0.0]),
        np.arange(6.0).reshape(2, 3).T,
        np.zeros((0, 2), np.float32),
    ],
    ids=lambda value: f"{value.dtype}{list(value.shape)}",
)
def test_each_type_is_saved_exactly(value, load, path):
    builder = ModelBuilder()
    assign(initialiser(builder), "v", np.full(value.shape, b"x" if value.dtype == object else 1, value.dtype))
    builder.output(read(builder, "v", value))
    interpreter = load(builder)
    interpreter.allocate_tensors()
    interpreter.set_variables({"v": value})
    interpreter.save(path)
    found = Interpreter(path).get_variables()["v"]
    assert (found.dtype, found.shape, repr(found.tolist())) == (value.dtype, value.shape, repr(value.tolist()))


def test_a_variable_that_has_grown_is_saved_in_its_present_shape(load, path):
    builder = ModelBuilder()
    assign(initialiser(builder), "log", START)
    log = builder.op("CONCATENATION", [read(builder, "log", np.float32(0)), builder.input("x", [2])])
    assign(builder, "log", log)
    builder.output(log)
    interpreter = load(builder)
    interpreter.run(OTHER)
    interpreter.save(path)
    assert outputs(Interpreter(path), ONES) == litert_outputs(path, ONES) == [[10, 20, -1, 7, 1, 1]]


@pytest.mark.parametrize("has_initialiser", [True, False])
def test_a_quantised_variable_keeps_its_scale(has_initialiser, path):
    codes = np.int8([4, -6])
    builder = ModelBuilder()
    if has_initialiser:
        start = initialiser(builder)
        assign(start, "v", start.constant(0 * codes, scale=0.5, zero_point=2))
    builder.output(builder.op("DEQUANTIZE", [read(builder, "v", codes, scale=0.5, zero_point=2)], builder.tensor([2])))
    interpreter = Interpreter(model_content=builder.build())
    interpreter.set_variables({"v": codes})
    interpreter.save(path)
    assert litert_outputs(path) == [[1, -4]]
    (constant,) = (tensor for tensor in unpack(path.read_bytes()).subgraphs[1].tensors if tensor.buffer)
    assert (constant.quantization.scale, constant.quantization.zeroPoint) == ([0.5], [2])


def test_a_sparse_first_value_becomes_dense(path):
    eye = np.eye(4, dtype=np.float32)
    sparse = read_model(pack(sparse_model(eye))).subgraphs[0].tensors[1]
    builder = ModelBuilder()
    start = initialiser(builder)
    assign(start, "v", start.op("DENSIFY", [start.constant(eye)]))
    builder.output(read(builder, "v", eye))
    model = builder.model()
    main, start = model.subgraphs
    start = replace(start, tensors=(sparse, *start.tensors[1:]))
    interpreter = Interpreter(model_content=write_model(replace(model, subgraphs=(main, start))))
    interpreter.set_variables({"v": interpreter.get_variables()["v"] + 1})
    interpreter.save(path)
    assert litert_outputs(path) == [(eye + 1).tolist()]


def test_a_constant_that_shares_a_first_value_s_buffer_keeps_it(path):
    builder = ModelBuilder()
    start = initialiser(builder)
    assign(start, "v", first_value := start.constant(START))
    builder.output(builder.op("SUB", [read(builder, "v"), constant := builder.constant(START)]))
    model = unpack(builder.build())
    model.subgraphs[0].tensors[constant].buffer = model.subgraphs[1].tensors[first_value].buffer
    interpreter = Interpreter(model_content=pack(model))
    interpreter.save(path)
    assert dump(path.read_bytes()) == dump(pack(model))
    interpreter.set_variables({"v": OTHER})
    interpreter.save(path)
    assert litert_outputs(path) == [[-11, -13]]


def test_all_else_in_the_file_stays(path):
    builder = accumulator()
    builder.signature("add")
    builder.metadata("notes", b"kept")
    builder.output(builder.op("LESS", [START, OTHER]))  # declared as float32, which loading corrects
    file = io.BytesIO(builder.build())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    interpreter = Interpreter(model_content=file.getvalue())
    interpreter.set_variables({"count": np.int32(0x01020304)})
    interpreter.save(path)
    three = np.int32(3).tobytes()
    expected = unpack(file.getvalue())
    (changed,) = (buffer for buffer in expected.buffers if buffer.data is not None and buffer.data.tobytes() == three)
    changed.data = np.uint8([4, 3, 2, 1])
    assert dump(path.read_bytes()) == dump(pack(expected))
    with zipfile.ZipFile(path) as archive:
        assert archive.read("labels.txt") == b"cat\ndog"


def test_variable_tensors_are_neither_listed_nor_saved(path):
    interpreter = stateful.counter(stateful.variable_tensor)
    assert stateful.step(interpreter) == 1
    assert interpreter.get_variables() == {}
    with pytest.raises(ArgumentError, match="the model has no resource variables"):
        interpreter.set_variables({"state": ONES})
    interpreter.save(path)
    assert (stateful.step(interpreter), stateful.step(Interpreter(path))) == (2, 1)


# The file


@pytest.fixture
def mapped(path, monkeypatch):
    monkeypatch.setattr(source, "MAX_READ_BYTES", 0)
    accumulator().save(path)
    return Interpreter(path)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not replace a mapped file")
def test_saving_over_the_file_that_is_mapped(mapped, path):
    for total in [11, 21], [12, 22]:
        assert outputs(mapped, ONES) == [total]
        mapped.save(path)
        assert listed(Interpreter(path))["total"] == total
    mapped.reset_all_variables()
    assert listed(mapped)["total"] == [10, 20]


def test_a_file_that_changed_while_in_use_is_not_saved(mapped, path):
    with open(path, "ab") as file:
        file.write(b"more")
    with pytest.raises(ModelError, match="overwritten while in use"):
        mapped.save(path.with_name("other.tflite"))
    assert os.listdir(path.parent) == [path.name]


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ArgumentError, match=r"cannot write .*saved\.tflite: No space"):
        Interpreter(model_content=accumulator().build()).save(path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"old")


@pytest.mark.parametrize("name", ["", ".", "a\0b", "missing/model.tflite"])
def test_a_path_that_cannot_be_written(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    interpreter = Interpreter(model_content=accumulator().build())
    with pytest.raises(ArgumentError, match="cannot write"):
        interpreter.save(name)
    with pytest.raises(ArgumentTypeError, match="must be a str or a Path, not BytesIO"):
        interpreter.save(io.BytesIO())
    assert os.listdir() == []


@pytest.mark.skipif(os.name != "posix", reason="it needs links and permission bits")
def test_a_private_file_behind_a_link_stays_so(path):
    path.touch(0o600)
    link = path.with_name("latest.tflite")
    link.symlink_to(path)
    Interpreter(model_content=accumulator().build()).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert listed(Interpreter(path))["count"] == 3
