"""Small files that ask for a great deal."""

import time
import tracemalloc

import numpy as np
import pytest

import flatlite
from flatlite import LimitError, Limits, ModelBuilder
from flatlite.interpreter.prepare import budget
from tests.support.small_models import chain, countdown, floats, load, one_op

REF = flatlite.OpResolverType.BUILTIN_REF
STRIDES = {"stride_w": 1, "stride_h": 1}


def of_inputs(op, *shapes, **options):
    builder = ModelBuilder()
    builder.output(builder.op(op, [builder.input(f"x{n}", shape) for n, shape in enumerate(shapes)], **options))
    return builder


def filled(builder, *shape):
    return builder.op("FILL", [np.int32(shape), np.float32(1)], builder.tensor())


def call(caller, callee, x):
    return caller.op("STABLEHLO_COMPOSITE", [x], decomposition_subgraph_index=callee.index, name="part")


def test_calls_that_fan_out_are_refused_at_load():
    graphs = [root := ModelBuilder(), *(root.subgraph() for _ in range(30))]
    for graph, callee in zip(graphs, [*graphs[1:], None], strict=True):
        x = graph.input("x", [1])
        graph.output(call(graph, callee, call(graph, callee, x)) if callee else x)
    with pytest.raises(LimitError, match="ops=200,000"):
        load(root, allocate=False)


def test_branches_that_are_prepared_twice_count_twice():
    """Each refuses the shape that it is given after preparing the next, and is then prepared as the file has it."""
    graphs = [root := ModelBuilder(), *(root.subgraph() for _ in range(30))]
    for graph, callee in zip(graphs, [*graphs[1:], None], strict=True):
        x, index = graph.input("x", [2]), graph.input("index", [], np.int32)
        if callee:
            graph.op(
                "STABLEHLO_CASE",
                [index, floats(1, 2, 3), index],
                graph.tensor(),
                branch_subgraph_indices=[callee.index],
            )
        graph.output(graph.op("ADD", [x, floats(1, 2)]))
    with pytest.raises(LimitError, match="ops=500"):
        load(root, limits=Limits(ops=500))


def test_called_subgraphs_share_the_limit_on_folding():
    root = ModelBuilder()
    callee = root.subgraph()
    callee.output(callee.op("ADD", [callee.input("x", [100]), filled(callee, 100)]))
    root.output(call(root, callee, call(root, callee, root.input("x", [100]))))
    load(root, limits=Limits(expanded_bytes=800), experimental_op_resolver_type=REF)
    with pytest.raises(LimitError, match="expanded_bytes"):
        load(root, limits=Limits(expanded_bytes=799))


def test_state_is_limited():
    builder = ModelBuilder()
    builder.output(*(builder.variable([1000]) for _ in range(3)))
    with pytest.raises(LimitError, match="arena_bytes"):
        load(builder, limits=Limits(arena_bytes=10_000))


@pytest.mark.parametrize(
    "model",
    [
        of_inputs("CONV_2D", [1, 4096, 4096, 1], [1, 4096, 4096, 1], **STRIDES),
        of_inputs("DEPTHWISE_CONV_2D", [1, 4096, 4096, 1], [1, 4096, 4096, 1], **STRIDES),
        of_inputs("CONV_3D", [1, 256, 256, 256, 1], [256, 256, 256, 1, 1], stride_d=1, **STRIDES),
        of_inputs("FULLY_CONNECTED", [2**15, 2**14], [2**15, 2**14]),
        of_inputs("BATCH_MATMUL", [2**15, 2**14], [2**14, 2**15]),
        of_inputs("MAX_POOL_2D", [1, 4096, 4096, 1], filter_width=4096, filter_height=4096, **STRIDES),
        of_inputs("LOCAL_RESPONSE_NORMALIZATION", [1, 1, 1, 2**24], radius=2**24),
    ],
)
def test_hours_of_work_in_one_op_are_refused(model):
    with pytest.raises(LimitError, match="op_work"):
        load(model)


def folded_convolution():
    builder = ModelBuilder()
    builder.output(builder.op("CONV_2D", [filled(builder, 1, 999, 999, 1)] * 2, **STRIDES))
    return builder


def long_sequence():
    builder, one = ModelBuilder(), floats([1])
    inputs = [builder.input("x", [1, 2**22, 1]), one, one, floats(0), builder.variable([1, 1])]
    builder.output(builder.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs))
    return builder


@pytest.mark.parametrize(
    "model",
    [
        of_inputs("CONV_2D", [1, 999, 999, 1], [1, 999, 999, 1], **STRIDES),
        of_inputs("MAX_POOL_2D", [1, 2**19, 1, 1], filter_width=1, filter_height=2**19, **STRIDES),
        folded_convolution(),
        long_sequence(),
    ],
)
def test_the_time_limit_reaches_inside_an_op(model):
    start = time.process_time()
    with pytest.raises(LimitError, match="invoke_seconds"):
        load(model, limits=Limits(invoke_seconds=0.05), experimental_op_resolver_type=REF).invoke()
    assert time.process_time() - start < 3


def test_a_time_limit_ends_with_its_run():
    with pytest.raises(LimitError):
        load(countdown(), limits=Limits(invoke_seconds=0.01)).run(floats(0.5))
    pool = one_op("MAX_POOL_2D", [1, 1, 1, 1], filter_width=1, filter_height=1, **STRIDES)
    assert load(pool, experimental_op_resolver_type=REF).run(floats([[[2]]]))["y"] == 2


def test_a_pool_gives_the_same_in_parts(monkeypatch):
    model = one_op("AVERAGE_POOL_2D", [2, 9, 7, 3], filter_width=3, filter_height=4, stride_w=2, stride_h=1)
    interpreter, x = load(model, experimental_op_resolver_type=REF), np.random.default_rng(0).random((2, 9, 7, 3), "f")
    whole = interpreter.run(x)["y"]
    monkeypatch.setattr("flatlite.ops.geometry.window.MAX_POOLED_CELLS", 200)
    np.testing.assert_array_equal(interpreter.run(x)["y"], whole)


@pytest.mark.parametrize("wrong", ["5", -1, float("nan"), True, [1], 1j])
@pytest.mark.parametrize("name", ["ops", "arena_bytes", "invoke_seconds"])
def test_a_limit_must_be_a_number(name, wrong):
    with pytest.raises(flatlite.ArgumentError, match=f"limit {name} must be a number"):
        flatlite.Limits(**{name: wrong})


@pytest.mark.parametrize("most", [None, float("inf"), 1e9, np.int64(2**40)])
def test_any_limit_can_be_lifted(most):
    limits = flatlite.Limits(**dict.fromkeys(vars(flatlite.Limits()), most))
    assert load(chain(), limits=limits).run(floats([1, 2, 3]))["y"].tolist() == [[4, 6, 8]]


def folding(count, size, *, are_summed=False):
    """The file does not say how large the constants are, and half of each comes from an earlier one."""
    builder = flatlite.ModelBuilder()
    x = builder.input("x", (1,))
    for number in range(count):
        half = builder.op("FILL", [builder.op("ABS", [np.int32([size // 2])]), np.float32(number)], builder.tensor())
        total = builder.op("ADD", [builder.op("CONCATENATION", [half, half]), x])
        builder.output(builder.op("REDUCE_MAX", [total, np.int32([0])]) if are_summed else total)
    return builder


@pytest.mark.parametrize(("limit", "most"), [("expanded_bytes", 2**33), ("arena_bytes", 2**31)])
def test_constants_past_a_limit_are_refused_before_they_are_made(limit, most):
    model = folding(9 if limit == "expanded_bytes" else 3, 2**28).build()
    tracemalloc.start()
    with pytest.raises(LimitError, match=limit):
        load(model, limits=Limits(**{limit: most}))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**27


def test_constants_that_were_counted_first_are_still_folded(monkeypatch):
    monkeypatch.setattr(budget, "MAX_SURVEY_BYTES", 1000)
    interpreter = load(folding(3, 400, are_summed=True))
    assert list(interpreter.run(floats(0.5)).values()) == [0.5, 1.5, 2.5]
    assert interpreter.backends()[-5:] == ["folded"] * 3 + ["native"] * 2
