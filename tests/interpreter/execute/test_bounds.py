"""However many shapes arrive, memory, the disk cache and the work of planning stay bounded."""

import gc
import weakref

import numpy as np
import pytest

import flatlite
from flatlite.base.memo import owner
from flatlite.compiled_model import CompiledModel
from flatlite.interpreter.compilation import context
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.prepare import graph
from tests.support.compiled import ints
from tests.support.oracle import assert_matches_litert

BOUND = 2**22


@pytest.fixture
def live_bytes(monkeypatch):
    """A function that adds up the memory of all the arrays that any program has had, and that are still alive."""
    monkeypatch.setattr(context, "MAX_PROGRAM_BYTES", BOUND)
    monkeypatch.setattr(context, "MAX_PLAN_BYTES", BOUND)
    monkeypatch.setattr("flatlite.interpreter.memory.arena.SPARE_BYTES_PER_BYTE", 1)
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    blocks, initialise = weakref.WeakValueDictionary(), Program.__init__

    def noting_blocks(program, *given):
        initialise(program, *given)
        arrays = [*program.arrays.values(), *(array for step in program.steps for array in step.held_memory() or ())]
        blocks.update((id(block), block) for block in map(owner, arrays))

    def total():
        gc.collect()
        return sum(block.nbytes for block in blocks.values())

    monkeypatch.setattr(Program, "__init__", noting_blocks)
    return total


def causal_mask(builder, x):
    """The [n, n] mask that converters compute from the length of x."""
    shape = builder.op("SHAPE", [x], builder.tensor((-1,), np.int32), out_type="INT32")
    length = builder.op("GATHER", [shape, np.int32(0)], builder.tensor((), np.int32))
    places = builder.op("RANGE", [np.int32(0), length, np.int32(1)], builder.tensor((-1,), np.int32))
    column = builder.op("RESHAPE", [places, ints(-1, 1)], builder.tensor((-1, 1), np.int32))
    is_earlier = builder.op("LESS", [places, column], builder.tensor((-1, -1), bool))
    return builder.op("CAST", [is_earlier], builder.tensor((-1, -1)))


def test_a_compiled_model_s_bindings(live_bytes):
    builder = flatlite.ModelBuilder()
    wide = builder.op("FULLY_CONNECTED", [builder.input("x", (-1, 8)), np.ones((1024, 8), np.float32)])
    builder.output(builder.op("MEAN", [wide, ints(0)]))
    model = CompiledModel.from_buffer(builder.build())
    for rows in range(200, 260):  # each needs an arena of about 1 MiB
        model.resize_input_tensor(0, [rows, 8])
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        inputs[0].write(np.ones((rows, 8), np.float32))
        model.run_by_index(0, inputs, outputs)
        np.testing.assert_allclose(outputs[0].read(1024, np.float32), 8, rtol=1e-5)
    assert live_bytes() < 3 * BOUND


def test_the_programs_after_a_shape_that_depends_on_the_data(live_bytes):
    builder = flatlite.ModelBuilder()
    chosen = builder.op("WHERE", [builder.input("flags", (600,), bool)], builder.tensor((-1, 1), np.int64))
    x = builder.op("CAST", [chosen], builder.tensor((-1, 1)))
    builder.output(builder.op("BATCH_MATMUL", [causal_mask(builder, x), x], builder.tensor((-1, 1), name="y")))
    interpreter = flatlite.Interpreter(model_content=builder.build())
    for count in range(460, 500):  # each has a mask of about 1 MiB
        y = interpreter.run(np.arange(600) < count)["y"]
        assert y[-1, 0] == sum(range(count - 1))
    assert live_bytes() < 3 * BOUND


def on_the_left(builder, x):
    return builder.op("BATCH_MATMUL", [causal_mask(builder, x), x])


def on_the_right(builder, x):
    return builder.op("BATCH_MATMUL", [x, causal_mask(builder, x)], adj_x=True)


def added_to_a_product(builder, x):
    return builder.op("ADD", [builder.op("BATCH_MATMUL", [x, x], adj_y=True), causal_mask(builder, x)])


def as_an_output(builder, x):
    builder.output(causal_mask(builder, x))
    return x


def in_a_branch(builder, x):
    branch = builder.subgraph()
    branch.output(branch.op("BATCH_MATMUL", [branch.input("mask", (-1, -1)), branch.input("x", (-1, 64))]))
    is_positive = builder.op("GREATER", [builder.op("SUM", [x, ints(0, 1)]), np.float32(0)], builder.tensor((), bool))
    indices = {"then_subgraph_index": branch.index, "else_subgraph_index": branch.index}
    return builder.op("IF", [is_positive, causal_mask(builder, x), x], builder.tensor((-1, 64)), **indices)


@pytest.mark.parametrize("use", [on_the_left, on_the_right, added_to_a_product, as_an_output, in_a_branch])
@pytest.mark.slow
def test_a_new_length_writes_neither_its_mask_nor_the_weights_again(tmp_path, monkeypatch, use):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(cache := tmp_path / "cache"))
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    builder, weights = flatlite.ModelBuilder(), np.random.default_rng(0).normal(size=(64, 2048)).astype(np.float32)
    builder.output(use(builder, builder.op("FULLY_CONNECTED", [builder.input("x", (-1, 2048)), weights])))
    builder.save(path := tmp_path / "m.tflite")
    for length in 300, 310, 320:  # as three processes would
        flatlite.Interpreter(path).run(np.ones((length, 2048), np.float32))
        gc.collect()
    large = [entry.stat().st_size for entry in cache.iterdir() if entry.stat().st_size > 2**17]
    assert len(large) == 1
    assert weights.nbytes <= large[0] < weights.nbytes + 2**14


def growing_loop(iterations):
    """Each iteration appends a row that is computed from all the rows so far."""
    builder = flatlite.ModelBuilder()
    condition, body = builder.subgraph(), builder.subgraph()
    count, _ = condition.input("count", (), np.int32), condition.input("rows", (-1, 4))
    condition.output(condition.op("LESS", [count, np.int32(iterations)], condition.tensor((), bool)))
    count, rows = body.input("count", (), np.int32), body.input("rows", (-1, 4))
    row = body.op("COS", [body.op("MEAN", [rows, ints(0)], body.tensor((1, 4)), keep_dims=True)])
    body.output(body.op("ADD", [count, np.int32(1)]), body.op("CONCATENATION", [rows, row], body.tensor((-1, 4))))
    results = [builder.tensor((), np.int32), builder.tensor((-1, 4), name="y")]
    indices = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    builder.op("WHILE", [np.int32(0), builder.input("x", (1, 4))], results, **indices)
    builder.output(results[1])
    return builder


def test_a_loop_that_grows_a_tensor_is_planned_once(monkeypatch):
    x = np.float32([[0, 1, 2, 3]])
    assert_matches_litert(growing_loop(20), [x])
    prepared, prepare_op = [], graph.prepare_op
    monkeypatch.setattr(graph, "prepare_op", lambda *given: prepared.append(given[1].name) or prepare_op(*given))
    interpreter = flatlite.Interpreter(model_content=growing_loop(300).build())
    first = interpreter.run(x)["y"]
    assert first.shape == (301, 4)
    assert sum(name != "MEAN" for name in prepared) < 20
    prepared.clear()
    assert np.array_equal(interpreter.run(x)["y"], first)
    assert prepared == []


def test_a_loop_cannot_grow_a_tensor_past_the_limit():
    limits = flatlite.Limits(tensor_bytes=1000)
    interpreter = flatlite.Interpreter(model_content=growing_loop(300).build(), limits=limits)
    with pytest.raises(flatlite.LimitError, match=r"CONCATENATION.*tensor_bytes"):
        interpreter.run(np.zeros((1, 4), np.float32))
