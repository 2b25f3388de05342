import numpy as np
import pytest

import flatlite
from flatlite.base.errors import OpError
from flatlite.ops.builtin.resources import Variable
from flatlite.ops.contract import Spec
from flatlite.schema import ModelBuilder
from tests.support.oracle import assert_matches_litert, assert_same, run

X = np.float32([1, 2])


def handle(b):
    return b.op("VAR_HANDLE", [], b.tensor((), "RESOURCE"), shared_name="total")


def accumulator(step="ADD", declared=(2,), initialised=True):
    b = ModelBuilder()
    if initialised:
        start = b.subgraph()
        start.op("ASSIGN_VARIABLE", [handle(start), np.float32([10, 20])], [])
        b.op("CALL_ONCE", [], [], init_subgraph_index=start.index)
    x, variable = b.input("x", (2,)), handle(b)
    before = b.op("READ_VARIABLE", [variable], b.tensor(declared))
    b.op("ASSIGN_VARIABLE", [variable, b.op(step, [before, x])], [])
    b.output(before, b.op("READ_VARIABLE", [variable], b.tensor(declared)))
    return b


def test_a_variable_lasts_between_runs():
    assert_matches_litert(accumulator(), [X], runs=3)


def test_a_variable_of_unknown_shape_may_grow():
    assert_matches_litert(accumulator("CONCATENATION", declared=()), [X], runs=3)


def test_a_handle_passes_through_a_loop():
    b = ModelBuilder()
    cond, body = b.subgraph(), b.subgraph()
    total, _ = cond.input("total"), cond.input("handle", (), "RESOURCE")
    cond.output(cond.op("LESS", [total, np.float32(100)], cond.tensor((), bool)))
    total, variable = body.input("total"), body.input("handle", (), "RESOURCE")
    total = body.op("ADD", [total, body.op("READ_VARIABLE", [variable], body.tensor())])
    body.op("ASSIGN_VARIABLE", [variable, total], [])
    body.output(total, variable)
    x, variable = b.input("x"), handle(b)
    b.op("ASSIGN_VARIABLE", [variable, x], [])
    outputs = [b.tensor(), b.tensor((), "RESOURCE")]
    b.op("WHILE", [x, variable], outputs, cond_subgraph_index=cond.index, body_subgraph_index=body.index)
    b.output(outputs[0], b.op("READ_VARIABLE", [outputs[1]], b.tensor()))
    assert [result.item() for result in run(flatlite, b.build(), [np.float32(3)], runs=2)] == [192] * 4


def test_only_a_reset_restores_a_variable():
    interpreter = flatlite.Interpreter(model_content=accumulator().build())

    def value_before_a_run():
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, X)
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist()

    assert value_before_a_run() == [10, 20]
    interpreter.resize_tensor_input(0, [1])
    interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, [2])
    assert value_before_a_run() == [11, 22]
    interpreter.reset_all_variables()
    assert value_before_a_run() == [10, 20]


def test_reading_before_assigning_is_an_error():
    with pytest.raises(OpError, match="'total' is read before it is assigned"):
        run(flatlite, accumulator(initialised=False).build(), [X])


def test_a_pinned_variable_stays_where_it_is():
    variable = Variable("v")
    variable.assign(X)
    array = variable.pin(Spec([2]))
    assert array.tolist() == [1, 2]
    variable.reset()
    variable.assign(X * 2)
    assert variable.read() is array
    assert array.tolist() == [2, 4]
    assert variable.pin(Spec([3])) is None
    with pytest.raises(OpError, match=r"compiled as float32\[2\]"):
        variable.assign(np.zeros(3, np.float32))


WORDS, NUMBERS = np.array([b"a", b"bc", b"a", b""], object), np.int64([1, 2, 3, 1])


def table(b, keys, values):
    key_type, value_type = ("STRING" if array.dtype == object else "INT64" for array in (keys, values))
    return b.op("HASHTABLE", [], b.tensor((1,), "RESOURCE"), table_id=7, key_dtype=key_type, value_dtype=value_type)


@pytest.mark.parametrize(
    ("keys", "values", "asked", "default"),
    [
        (WORDS, NUMBERS, np.array([[b"a", b"?"], [b"", b"bc"]], object), np.int64([-1])),
        (NUMBERS, WORDS, np.int64([3, 9, 1]), np.array([b"none"], object)),
    ],
)
def test_a_table_keeps_its_first_import_and_the_first_of_equal_keys(keys, values, asked, default):
    b = ModelBuilder()
    resource = table(b, keys, values)
    b.op("HASHTABLE_IMPORT", [resource, keys, values], [])
    b.op("HASHTABLE_IMPORT", [resource, keys[:1], values[1:2]], [])
    b.output(b.op("HASHTABLE_FIND", [resource, asked, default], b.tensor((), values.dtype)))
    b.output(b.op("HASHTABLE_SIZE", [resource], b.tensor((), np.int64)))
    entries = dict(zip(keys[::-1], values[::-1], strict=True))
    want = np.array([entries.get(key, default[0]) for key in asked.flat], values.dtype).reshape(asked.shape)
    found, size = run(flatlite, b.build(), [])
    assert_same([found.astype(values.dtype), size], [want, np.int64([3])])


@pytest.mark.parametrize(("asked", "problem"), [(WORDS, "before it is filled"), (NUMBERS, "maps STRING to INT64")])
def test_a_table_refuses_misuse(asked, problem):
    b = ModelBuilder()
    b.output(b.op("HASHTABLE_FIND", [table(b, WORDS, NUMBERS), asked, np.int64(0)], b.tensor((), np.int64)))
    with pytest.raises(OpError, match=problem):
        run(flatlite, b.build(), [])


def test_a_table_is_not_a_variable():
    b = ModelBuilder()
    b.output(b.op("READ_VARIABLE", [table(b, WORDS, NUMBERS)], b.tensor()))
    with pytest.raises(OpError, match="not the handle of a variable"):
        run(flatlite, b.build(), [])


def test_a_variable_tensor_is_not_a_handle():
    b = ModelBuilder()
    b.op("ASSIGN_VARIABLE", [b.op("VAR_HANDLE", [], b.variable((), "RESOURCE")), X], [])
    with pytest.raises(OpError, match=r"ASSIGN_VARIABLE.*input 0 cannot be a variable tensor"):
        run(flatlite, b.build(), [])


@pytest.mark.parametrize("resolver", [flatlite.OpResolverType.AUTO, flatlite.OpResolverType.BUILTIN_REF])
def test_a_variable_with_no_first_value_cannot_be_read_until_it_is_assigned(resolver):
    builder = flatlite.ModelBuilder()
    for key in "get", "set":
        graph = builder if key == "get" else builder.subgraph()
        x = graph.input("x", [2])
        handle = graph.op("VAR_HANDLE", [], graph.tensor((), "RESOURCE"), shared_name="w{0}")
        if key == "set":
            graph.op("ASSIGN_VARIABLE", [handle, x], [])
        graph.output(
            graph.op("ADD", [graph.op("READ_VARIABLE", [handle], graph.tensor([2])), x], graph.tensor([2], name="y"))
        )
        graph.signature(key)
    interpreter = flatlite.Interpreter(model_content=builder.build(), experimental_op_resolver_type=resolver)
    get, assign = map(interpreter.get_signature_runner, ("get", "set"))
    x = np.float32([1, 2])
    for _after_reset in False, True:
        with pytest.raises(OpError, match=r"'w\{0\}' is read before it is assigned"):
            get(x=x)
        assign(x=0 * x)
        assert get(x=x)["y"].tolist() == [1, 2]
        assert list(interpreter.get_variables()) == ["w{0}"]
        interpreter.reset_all_variables()
