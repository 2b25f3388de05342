"""The optimizers too."""

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder, OpError
from tests.support.flex_layers import add_flex
from tests.support.tensorflow_graphs import Steps
from tests.support.tensorflow_oracle import noise

START = noise(4, 2)


def variable(tf, value, name="v"):
    handle = tf.VarHandleOp(dtype=value.dtype.name, shape=value.shape, shared_name=name)
    tf.AssignVariableOp(handle, value)
    return handle


def check_update(name, *inputs, refusal=None, **attributes):
    """A read from before the update keeps its value."""
    tf = Steps()
    handle = variable(tf, START)
    before = tf.ReadVariableOp(handle, dtype="float32")
    getattr(tf, name)(handle, *inputs, **attributes)
    tf.check(before, tf.ReadVariableOp(handle, dtype="float32"), refusal=refusal, tolerance=1e-6)


@pytest.mark.parametrize("way", ["Update", "Add", "Sub", "Min", "Max", "Mul", "Div"])
def test_scatter(way):
    check_update(f"ResourceScatter{way}", np.int64([[3, 0, 3]]), noise(1, 3, 2, low=1))
    check_update(f"ResourceScatter{way}", [1], np.float32(0.5))
    check_update(f"ResourceScatter{way}", [4], noise(1, 2), refusal="outside 0..3")
    if way not in ("Mul", "Div"):
        check_update(f"ResourceScatterNd{way}", [[3, 1], [0, 0]], noise(2))


def test_other_updates():
    check_update("AssignAddVariableOp", noise(4, 2, seed=1))
    check_update("AssignSubVariableOp", noise(4, 2, seed=1))
    check_update("AssignAddVariableOp", noise(2), refusal="its variable has shape")
    check_update("ResourceScatterAdd", [0, 1], noise(3, 1), refusal="its updates have the shape")
    check_update("ResourceStridedSliceAssign", [0, -1], [0, 0], [-2, 1], noise(2), begin_mask=1, shrink_axis_mask=2)


def test_gather():
    tf = Steps()
    handle = variable(tf, START)
    tf.check(
        tf.ResourceGather(handle, [[3], [0]], dtype="float32"),
        tf.ResourceGather(handle, [[1], [0], [0], [1]], dtype="float32", batch_dims=1),
        tf.ResourceGatherNd(handle, [[3, 1]], dtype="float32"),
        tf.VariableShape(handle),
    )


@pytest.mark.parametrize(
    ("name", "slots", "before", "after", "attributes"),
    [
        *((name, 1, 1, 1, {"use_nesterov": flag}) for name in ("Momentum", "KerasMomentum") for flag in (False, True)),
        ("Adagrad", 1, 1, 0, {"update_slots": False}),
        ("AdagradV2", 1, 2, 0, {}),
        ("Adadelta", 2, 3, 0, {}),
        ("RMSProp", 2, 4, 0, {}),
        ("CenteredRMSProp", 3, 4, 0, {}),
        ("GradientDescent", 0, 1, 0, {}),
        *(("Adam", 2, 6, 0, {"use_nesterov": flag}) for flag in (False, True)),
        ("AdaMax", 2, 5, 0, {}),
        ("AdamWithAmsgrad", 3, 6, 0, {}),
    ],
)
def test_optimizer(name, slots, before, after, attributes):
    """`before` and `after` count the rates on each side of the gradient."""
    tf, rates = Steps(), np.float32([0.1, 0.9, 0.8, 0.7, 0.6, 0.05])
    handles = [variable(tf, noise(4, 2, low=2 * n, high=2 * n + 1), f"v{n}") for n in range(1 + slots)]
    inputs, last = [*handles, *rates[:before]], rates[1 : 1 + after]
    getattr(tf, f"ResourceApply{name}")(*inputs, noise(4, 2), *last, **attributes)
    for rows in [] if name.startswith(("GradientDescent", "AdaMax", "Adam")) else [[2, 0], [1, 1]]:
        getattr(tf, f"ResourceSparseApply{name}")(*inputs, noise(2, 2), rows, *last, **attributes)
    tf.check(*(tf.ReadVariableOp(handle, dtype="float32") for handle in handles), tolerance=1e-5)


@pytest.mark.parametrize("scales_linear", [False, True])
@pytest.mark.parametrize(
    ("name", "rates"),
    [("Ftrl", [0.1, 3, 0.2, -0.5]), ("Ftrl", [0.1, 0, 0, -0.3]), ("FtrlV2", [0.1, 3, 0.2, 0.3, -0.5])],
)
def test_ftrl(name, rates, scales_linear):
    tf, rates = Steps(), np.float32(rates)
    handles = [variable(tf, x, f"v{n}") for n, x in enumerate([START, abs(START) + 1, noise(4, 2, seed=1)])]
    getattr(tf, f"ResourceApply{name}")(*handles, noise(4, 2, seed=2), *rates, multiply_linear_by_lr=scales_linear)
    getattr(tf, f"ResourceSparseApply{name}")(
        *handles, noise(2, 2), [2, 0], *rates, multiply_linear_by_lr=scales_linear
    )
    tf.check(*(tf.ReadVariableOp(handle, dtype="float32") for handle in handles), tolerance=1e-5)


@pytest.mark.parametrize(
    ("gradient", "rows", "refusal"), [(noise(1, 2), [4], "outside 0..3"), (noise(1, 3), [0], "do not fit its gradient")]
)
def test_an_optimizer_s_refusals(gradient, rows, refusal):
    tf = Steps()
    handle = variable(tf, START)
    tf.ResourceSparseApplyAdagrad(handle, variable(tf, abs(START), "squares"), np.float32(0.1), gradient, rows)
    tf.check(tf.ReadVariableOp(handle, dtype="float32"), refusal=refusal)


def counter():
    builder = ModelBuilder()
    first = builder.subgraph()

    def handle(graph):
        add_flex(graph, "VarHandleOp", [], [out := graph.tensor((), "RESOURCE")], shared_name="counts")
        return out

    add_flex(first, "AssignVariableOp", [handle(first), np.zeros(3, np.float32)])
    builder.op("CALL_ONCE", [], [], init_subgraph_index=first.index)
    add_flex(builder, "ReadVariableOp", [handle(builder)], [before := builder.tensor([3], name="before")])
    add_flex(builder, "ResourceScatterAdd", [handle(builder), builder.input("row", [1], np.int32), np.float32(1)])
    builder.output(before, builder.op("READ_VARIABLE", [handle(builder)], builder.tensor([3], name="after")))
    return Interpreter(model_content=builder.build())


def test_the_builtin_ops_share_a_variable_until_it_is_reset():
    interpreter = counter()
    interpreter.run(np.int32([2]))
    assert [x.tolist() for x in interpreter.run(np.int32([0])).values()] == [[0, 0, 1], [1, 0, 1]]
    assert interpreter.backends()[2::2] == ["native", "numpy", "native"]
    interpreter.reset_all_variables()
    assert interpreter.run(np.int32([1]))["after"].tolist() == [0, 1, 0]


def test_a_tensor_is_no_handle():
    builder = ModelBuilder()
    add_flex(builder, "AssignAddVariableOp", [x := builder.input("x", [1]), x])
    with pytest.raises(OpError, match="not the handle of a variable"):
        Interpreter(model_content=builder.build()).allocate_tensors()
