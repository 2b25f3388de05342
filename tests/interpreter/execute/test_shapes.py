"""A new shape compiles and packs nothing, and gives the bytes that a fresh interpreter would."""

import gc
import os
import weakref
from functools import partial

import numpy as np
import pytest

import flatlite
from flatlite.compiler import pipeline as compiler_pipeline
from flatlite.compiler.selection import packing
from flatlite.interpreter.compilation import context
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.jit import codegen
from flatlite.shapes.sizes import is_symbolic, varies
from flatlite.shapes.symint import SymInt
from tests.support.compiled import TESTED_TARGETS, Cases, assert_native, ints, load, program_of, seeded
from tests.support.layers import FLOAT, HYBRID, INT8, UINT8
from tests.support.oracle import random_array
from tests.support.resizing import run_at


@pytest.fixture
def cases(request, monkeypatch):
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    return Cases(seeded(request.node.name))


def counter(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **keywords: calls.append(args) or function(*args, **keywords))
    return calls


def attention(cases):
    x = cases.input((1, 9, 64))
    q, k, v = (cases.transpose(cases.reshape(cases.dense(HYBRID[1], x, 64), 1, -1, 4, 16), 0, 2, 1, 3) for _ in "qkv")
    weights = cases.op("SOFTMAX", [cases.op("BATCH_MATMUL", [q, k], adj_y=True)], beta=0.25)
    mixed = cases.reshape(cases.transpose(cases.op("BATCH_MATMUL", [weights, v]), 0, 2, 1, 3), 1, -1, 64)
    cases.op("MEAN", [cases.op("GELU", [cases.op("ADD", [mixed, x])]), ints(1)])
    cases.op("ARG_MAX", [mixed, ints(1)], dtype="int32", output_type="INT32")
    return [(1, tokens, 64) for tokens in (21, 5, 33, 17, 38, 2, 1)]


def network(cases, format):
    x = cases.convolution(format, cases.input((1, 9, 9, 3), format.x), 40, (3, 3), strides=(2, 2), activation="RELU")
    x = cases.convolution(format, cases.depthwise(format, x), 24)
    cases.pool("MAX_POOL_2D", x, (2, 2), strides=(2, 2))
    return [(1, 15, 19, 3), (1, 23, 11, 3), (1, 27, 35, 3), (2, 8, 30, 3), (3, 1, 5, 3)]


MODELS = {"attention": attention, **{str(format): partial(network, format=format) for format in (FLOAT, INT8[1])}}


@pytest.mark.parametrize("target", TESTED_TARGETS.values(), ids=TESTED_TARGETS)
@pytest.mark.parametrize("model", MODELS)
def test_the_bytes_do_not_depend_on_the_shapes_that_came_before(cases, monkeypatch, model, target):
    monkeypatch.setenv("FLATLITE_GUARD", "1")
    shapes, threads = MODELS[model](cases), int(cases.rng.integers(1, 4))
    seasoned = load(cases.build(), target, threads)
    for shape in shapes[0], *cases.rng.permutation(shapes[1:])[:2]:
        x = random_array(cases.rng, tuple(shape), cases.values[0].dtype)
        assert run_at(seasoned, [x]) == run_at(load(cases.build(), target, threads, allocate=False), [x])
        assert_native(seasoned)


@pytest.mark.parametrize("model", MODELS)
def test_once_an_axis_has_varied_a_new_size_compiles_nothing(cases, monkeypatch, model):
    first, *others = MODELS[model](cases)[:3]
    interpreter, dtype = load(cases.build()), cases.values[0].dtype
    run_at(interpreter, [np.zeros(first, dtype)])
    compilations = counter(monkeypatch, codegen, "generate")
    monkeypatch.setenv("FLATLITE_CACHE_DIR", os.devnull)
    for shape in others:
        run_at(interpreter, [np.zeros(shape, dtype)])
    assert not compilations


def computed_shapes(cases):
    """As TensorFlow writes a dense layer over tokens, and then their mean."""
    x, number = cases.input((1, 9, 24)), partial(cases.op, dtype="int32")
    shape = number("SHAPE", [x], out_type="INT32")
    leading = number("GATHER", [shape, ints(0, 1)])
    rows = number("PACK", [number("REDUCE_PROD", [leading, ints(0)]), np.int32(24)], values_count=2)
    y = cases.dense(FLOAT, cases.op("RESHAPE", [x, rows]), 16)
    tokens = number("STRIDED_SLICE", [shape, ints(1), ints(2), ints(1)])
    target = number("CONCATENATION", [ints(1), number("MUL", [tokens, ints(2)]), ints(8)], axis=0)
    cases.op("MEAN", [cases.op("RESHAPE", [y, target]), ints(1)])
    return [(1, tokens, 24) for tokens in (21, 18, 33)]


@pytest.mark.parametrize("model", [*MODELS.values(), computed_shapes], ids=[*MODELS, "computed shapes"])
def test_a_new_size_is_not_planned_again(cases, monkeypatch, model):
    first, *others = (random_array(cases.rng, shape, cases.values[0].dtype) for shape in model(cases)[:3])
    expected = [run_at(load(cases.build(), allocate=False), [x]) for x in others]
    run_at(interpreter := load(cases.build()), [first])
    preparations = counter(monkeypatch, LoadedModel, "prepare")
    assert [run_at(interpreter, [x]) for x in others] == expected
    assert not preparations


@pytest.mark.parametrize("format", [FLOAT, INT8[1], UINT8, HYBRID[1]], ids=str)
@pytest.mark.parametrize("batches", [(1, 50, 7, 2), (50, 1, 3)])
def test_weights_are_packed_once_for_all_shapes(cases, monkeypatch, format, batches):
    cases.dense(format, cases.input((batches[0], 130), format.x), 200)
    packings, interpreter = counter(monkeypatch, packing, "_pack"), load(cases.build(), allocate=False)
    inputs = [random_array(cases.rng, (batch, 130), format.x) for batch in batches]
    results = [run_at(interpreter, [x]) for x in inputs]
    # With a byte dot product, uint8 weights come with one more row, for their zero point. That is too small to share.
    assert [channels for _, (_, channels, *_), *_ in packings if channels > 1] == [200]
    assert results == [run_at(load(cases.build(), allocate=False), [x]) for x in inputs]


def test_signatures_and_tied_layers_share_their_weights(cases, monkeypatch):
    builder, weights = flatlite.ModelBuilder(), random_array(cases.rng, (96, 96), "float32")
    for graph, rows in (builder, 1), (builder.subgraph(), 40):
        hidden = graph.op("FULLY_CONNECTED", [graph.input("x", (rows, 96)), weights])
        graph.output(graph.op("FULLY_CONNECTED", [hidden, weights.copy()]))
        graph.signature(f"rows{rows}")
    packings, interpreter = counter(monkeypatch, packing, "_pack"), flatlite.Interpreter(model_content=builder.build())
    for rows in 1, 40:
        x = random_array(cases.rng, (rows, 96), "float32")
        (got,) = interpreter.get_signature_runner(f"rows{rows}")(x=x).values()
        np.testing.assert_allclose(got, x @ weights.T @ weights.T, atol=2e-3)
    assert len(packings) == 1


def two_inputs():
    builder = flatlite.ModelBuilder()
    total = builder.op("ADD", [builder.input("x", (-1, 8)), builder.input("shift", (8,))])
    builder.output(builder.op("TANH", [total], builder.tensor(name="y")))
    return flatlite.Interpreter(model_content=builder.build())


def visit(interpreter, rows):
    interpreter.resize_tensor_input(0, (rows, 8))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.full((rows, 8), rows / 256, np.float32))
    interpreter.invoke()
    return interpreter.get_output_details()[0]["index"]


def test_hundreds_of_shapes_stay_at_hand_in_one_arena(cases, monkeypatch):
    interpreter, shift = two_inputs(), np.arange(8, dtype=np.float32) / 8
    interpreter.allocate_tensors()
    interpreter.set_tensor(1, shift)
    for rows in range(2, 202):
        visit(interpreter, rows)
    preparations, blocks = counter(monkeypatch, LoadedModel, "prepare"), set()
    for rows in range(2, 202):
        got = interpreter.get_tensor(output := visit(interpreter, rows))
        np.testing.assert_allclose(got, np.tanh(np.full((rows, 8), rows / 256) + shift), atol=1e-6)
        blocks.add(program_of(interpreter).array(output).ctypes.data)
    assert (preparations, len(blocks)) == ([], 1)


def test_the_plans_are_bounded_in_memory(cases, monkeypatch):
    monkeypatch.setattr(context, "MAX_PROGRAM_BYTES", 2**20)
    interpreter, programs = two_inputs(), []
    for rows in range(5000, 4940, -1):
        visit(interpreter, rows)
        programs.append(weakref.ref(program_of(interpreter)))
    gc.collect()
    assert 2 <= sum(program() is not None for program in programs) <= 2**20 // (4940 * 32)


def test_a_view_that_a_resize_leaves_behind_keeps_its_values(cases):
    interpreter = two_inputs()
    for rows in 1, 9, 5:
        output = visit(interpreter, rows)
    view, before = interpreter.tensor(output)(), interpreter.get_tensor(output)
    for rows in 9, 7:
        visit(interpreter, rows)
    assert np.array_equal(view, before)


def test_a_specialised_size_follows_arithmetic_and_numpy_takes_it_for_a_plain_int():
    n = SymInt.of(6)
    assert all(map(varies, (n + 1, 1 + n, n - 1, 7 - n, 2 * n, n // 2, 12 // n, -n)))
    assert not any(map(varies, (n * 0, n % 4, n / 2)))
    for x in np.float32(1), np.ones(2, np.float32), np.ones(2, np.int8), np.uint8(1):
        assert ((x * n).dtype, (n + x).dtype, (x / n).dtype) == ((x * 6).dtype, (6 + x).dtype, (x / 6).dtype)


def free_tanh():
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("TANH", [builder.input("x", (-1, 4))]))
    return flatlite.Interpreter(model_content=builder.build())


def test_a_fault_in_a_pass_under_a_trace_is_not_swallowed(monkeypatch):
    def careless(tasks, shared):
        if any(is_symbolic(extent) for task in tasks for extent in task.grid):
            raise TypeError("careless")
        return tasks

    monkeypatch.setattr(compiler_pipeline, "drop_unused", careless)
    with pytest.raises(TypeError, match="careless"):
        free_tanh().run(np.zeros((13, 4), np.float32))


def test_an_op_that_fails_only_under_a_trace_warns_and_still_runs(monkeypatch):
    lower = compiler_pipeline.lower

    def careless(node):
        if any(map(is_symbolic, node.outputs[0].shape)):
            raise TypeError("careless")
        return lower(node)

    monkeypatch.setattr(compiler_pipeline, "lower", careless)
    x = np.linspace(-1, 1, 56, dtype=np.float32).reshape(14, 4)
    with pytest.warns(RuntimeWarning, match=r"planned in full.*op 0 \(TANH\).*careless"):
        (y,) = free_tanh().run(x).values()
    np.testing.assert_allclose(y, np.tanh(x), atol=1e-6)


def test_each_instance_of_a_template_has_its_own_sizes_in_a_fault():
    builder = flatlite.ModelBuilder()
    table, ids = builder.input("table", (-1, 4)), builder.input("ids", (1,), np.int32)
    builder.output(builder.op("GATHER", [table, ids]))
    interpreter = flatlite.Interpreter(model_content=builder.build())
    for rows in 5, 7, 11:
        with pytest.raises(flatlite.OpError, match=rf"index 20 is outside 0\.\.{rows - 1}$"):
            interpreter.run(np.zeros((rows, 4), np.float32), ints(20))


def test_an_output_that_is_a_shape_keeps_its_type():
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("SHAPE", [builder.input("x", [-1, 2])], builder.tensor((), np.int32), out_type="INT32"))
    interpreter = flatlite.Interpreter(model_content=builder.build())
    for rows in 3, 5, 4:
        (shape,) = interpreter.run(np.zeros((rows, 2), np.float32)).values()
        assert (shape.dtype, shape.tolist()) == (np.int32, [rows, 2])


@pytest.mark.parametrize(
    ("op", "shape", "note"),
    [
        ("TANH", (-1, 4), None),
        ("TANH", (3, 4), None),
        ("Twice", (-1, 4), "an op from a user"),
        ("RESIZE_BILINEAR", (1, -1, 4, 1), "op 0 (RESIZE_BILINEAR) needs the value of a size"),
        ("UNIQUE", (-1,), "op 0 (UNIQUE) runs on NumPy"),
    ],
)
def test_a_session_says_why_it_is_planned_for_each_shape(op, shape, note):
    builder = flatlite.ModelBuilder()
    x = builder.input("x", shape)
    if op == "UNIQUE":
        outputs = [builder.tensor((-1,)), builder.tensor((-1,), np.int32)]
        builder.output(*builder.op(op, [x], outputs, idx_out_type="INT32"))
    elif op == "RESIZE_BILINEAR":
        builder.output(builder.op(op, [x, ints(8, 8)]))
    else:
        builder.output(builder.op(op, [x]) if op.isupper() else builder.custom(op, [x]))
    ops = [flatlite.custom_op("Twice")(lambda x: 2 * x)]
    found = flatlite.Interpreter(model_content=builder.build(), ops=ops)._main.dynamic_planning_note()
    assert found is None if note is None else note in found
