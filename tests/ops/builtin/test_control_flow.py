import numpy as np
import pytest

import flatlite
from flatlite.base.errors import LimitError, OpError
from flatlite.base.limits import Limits
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.schema import ModelBuilder
from tests.support.oracle import assert_matches_litert, assert_same, run

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def prepared(builder):
    return LoadedModel(builder.model(), {}, (), Limits()).prepare(0, {})


def loop(step, increment=1):
    """x = step(body, x, weights), as many times as the input `iterations` says."""
    b = ModelBuilder()
    cond, body = b.subgraph(), b.subgraph()
    kinds = [((), np.int32), ((), np.int32), (X.shape, np.float32), ((3,), np.float32)]
    count, iterations, _, _ = (cond.input(f"c{n}", *kind) for n, kind in enumerate(kinds))
    cond.output(cond.op("LESS", [count, iterations], cond.tensor((), bool)))
    count, iterations, x, weights = (body.input(f"b{n}", *kind) for n, kind in enumerate(kinds))
    body.output(body.op("ADD", [count, np.int32(increment)]), iterations, step(body, x, weights), weights)
    inputs = [np.int32(0), b.input("iterations", (), np.int32), b.input("x", X.shape), np.float32([1, 2, 3])]
    outputs = [b.tensor(*kind) for kind in kinds]
    b.op("WHILE", inputs, outputs, cond_subgraph_index=cond.index, body_subgraph_index=body.index)
    b.output(outputs[0], outputs[2])
    return b


def scale(body, x, weights):
    return body.op("MUL", [x, weights])


def double(body, x, weights=None):
    return body.op("CONCATENATION", [x, x], axis=0)


def negate(body, x):
    return body.op("NEG", [x])


def square(body, x):
    return body.op("MUL", [x, x])


@pytest.mark.parametrize("step", [scale, double])
@pytest.mark.parametrize("iterations", [0, 1, 4])
def test_while(step, iterations):
    assert_matches_litert(loop(step), [np.int32(iterations), X], runs=2)


def test_a_loop_that_keeps_its_shapes_is_static_and_keeps_only_unchanged_constants():
    (node,) = prepared(loop(scale)).nodes
    assert not node.dynamic
    assert [spec.value is not None for spec in node.op.body.graph.inputs] == [False, False, False, True]
    assert prepared(loop(double)).nodes[0].dynamic


def test_a_loop_copies_in_only_the_arrays_that_are_new():
    (node,) = prepared(loop(scale)).nodes
    count, x, held = np.array(0, np.int32), X.copy(), {}

    def iterate(x, held):
        return node.op.body(count, count, x, X[1], held=held)[2]

    first = iterate(x, held)
    x += 1  # which no loop does, and so it shows whether x is copied
    assert_same([iterate(x, held), iterate(x, {})], [first, x * np.float32([1, 2, 3])])
    assert_same([iterate(X, held)], [first])
    for rows in range(3, 9):  # a loop that grows a tensor must not keep each size of it
        iterate(np.ones((rows, 3), np.float32), held)
    assert [array.shape for array in held.values() if array.ndim == 2] == [X.shape]


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
def test_what_a_loop_passes_on_is_read_anew_in_each_run(resolver):
    kind = flatlite.OpResolverType[resolver]
    interpreter = flatlite.Interpreter(model_content=loop(scale).build(), experimental_op_resolver_type=kind)
    for iterations in 2, 0, 3:
        assert_same(
            list(interpreter.run(np.int32(iterations), X).values()),
            [np.int32(iterations), X * np.float32([1, 2, 3]) ** iterations],
        )


def test_an_endless_loop_stops_at_the_time_limit():
    with pytest.raises(LimitError, match="invoke_seconds"):
        run(flatlite, loop(scale, increment=0).build(), [np.int32(1), X], limits=Limits(invoke_seconds=0.05))


def test_a_body_must_keep_its_types():
    with pytest.raises(OpError, match=r"WHILE.*a subgraph gives"):
        prepared(loop(lambda body, x, _: body.op("CAST", [x], body.tensor((), np.int32))))


def branch(b, step, shape=X.shape):
    subgraph = b.subgraph()
    subgraph.output(step(subgraph, subgraph.input("x", shape)))
    return subgraph.index


def choice(then, otherwise, condition=None, shape=X.shape):
    b = ModelBuilder()
    inputs = [b.input("condition", (1,), bool) if condition is None else np.array(condition), b.input("x", X.shape)]
    branches = {"then_subgraph_index": branch(b, then, shape), "else_subgraph_index": branch(b, otherwise, shape)}
    b.output(b.op("IF", inputs, b.tensor(X.shape), **branches))
    return b


@pytest.mark.parametrize("otherwise", [square, double])
@pytest.mark.parametrize("condition", [False, True])
def test_if(otherwise, condition):
    assert_matches_litert(choice(negate, otherwise), [np.array([condition]), X])
    assert_matches_litert(choice(negate, otherwise, condition), [X])
    assert prepared(choice(negate, otherwise)).nodes[0].dynamic == (otherwise is double)


def test_a_branch_that_refuses_the_shapes_fails_only_when_taken():
    model = choice(negate, lambda body, x: body.op("ADD", [x, np.ones(5, np.float32)]), shape=(5,)).build()
    assert_same(run(flatlite, model, [np.array([True]), X]), [-X])
    with pytest.raises(OpError, match=r"IF.*ADD"):
        run(flatlite, model, [np.array([False]), X])


def test_a_missing_op_in_a_branch_is_found_at_allocation():
    with pytest.raises(OpError, match="Unknown"):
        prepared(choice(negate, lambda body, x: body.custom("Unknown", [x]), shape=(5,)))


@pytest.mark.parametrize(("index", "want"), [(0, -X), (1, X * X), (2, np.vstack([X, X])), (-1, np.vstack([X, X]))])
def test_case(index, want):
    b = ModelBuilder()
    inputs = [b.input("index", (), np.int32), b.input("x", X.shape)]
    branches = [branch(b, step) for step in (negate, square, double)]
    b.output(b.op("STABLEHLO_CASE", inputs, b.tensor(), branch_subgraph_indices=branches))
    assert_same(run(flatlite, b.build(), [np.int32(index), X]), [want])


@pytest.mark.parametrize("is_constant", [False, True])
def test_composite(is_constant):
    b = ModelBuilder()
    x = b.constant(X) if is_constant else b.input("x", X.shape)
    b.output(b.op("STABLEHLO_COMPOSITE", [x], name="test.square", decomposition_subgraph_index=branch(b, square)))
    assert_same(run(flatlite, b.build(), [] if is_constant else [X]), [X * X])
    assert prepared(b).nodes[0].is_folded == is_constant
