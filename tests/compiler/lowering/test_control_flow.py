"""Loops, branches and variables inside the one foreign call."""

import signal

import numpy as np
import pytest

from flatlite import LimitError, Limits
from flatlite.compiler.ir.control import Block, tasks_in
from flatlite.compiler.ir.kinds import Update
from tests.support.compiled import Cases, Tensor, assert_native, compiled_tasks, invoke, load, program_of, seeded
from tests.support.layers import FLOAT
from tests.support.small_models import accumulator, countdown, floats


@pytest.fixture
def cases(request):
    return Cases(seeded(request.node.name))


def subgraph(cases, operands, function):
    inner = Cases(cases.rng, cases.builder.subgraph())
    results = function(inner, *(inner.input(x.shape, x.dtype) for x in operands))
    inner.builder.output(*(result.index for result in results))
    return inner.builder.index


def call(cases, name, inputs, like, **options):
    outputs = [x._replace(index=cases.builder.tensor(x.shape, x.dtype), origin=name) for x in like]
    cases.builder.op(name, [x.index for x in inputs], [out.index for out in outputs], **options)
    return outputs


def loop(cases, turns, operands, body):
    carried = [turns, *operands]

    def goes_on(inner, count, *_):
        return [inner.op("GREATER", [count, np.int32(0)], dtype="bool")]

    def turn(inner, count, *others):
        return [inner.op("SUB", [count, np.int32(1)]), *body(inner, *others)]

    graphs = {"cond_subgraph_index": subgraph(cases, carried, goes_on)}
    return call(cases, "WHILE", carried, carried, body_subgraph_index=subgraph(cases, carried, turn), **graphs)[1:]


def branch(cases, condition, operands, then, otherwise):
    graphs = {"then_subgraph_index": subgraph(cases, operands, then)}
    graphs["else_subgraph_index"] = subgraph(cases, operands, otherwise)
    return call(cases, "IF", [condition, *operands], operands, **graphs)


def is_positive(cases, x):
    return cases.op("GREATER", [cases.slice(x, slice(1), slice(1)), np.float32(0)], (1, 1), "bool")


BODIES = {
    "swap": lambda c, a, b: [b, a],
    "same twice": lambda c, a, b: [c.op("ADD", [a, b])] * 2,
    "fibonacci": lambda c, a, b: [b, c.op("ADD", [a, b])],
    "old after new": lambda c, a, b: [c.op("NEG", [a]), c.op("ADD", [c.transpose(a, 1, 0), b])],
    "transpose": lambda c, a, b: [c.transpose(a, 1, 0), b],
    "shift": lambda c, a, b: [c.join([c.slice(b, slice(1)), c.slice(a, slice(-1))], 0), c.op("TANH", [b])],
    "dense": lambda c, a, b: [c.dense(FLOAT, a, a.shape[1]), c.op("BATCH_MATMUL", [c.op("TANH", [a]), b])],
    "constant": lambda c, a, b: [c.constant(np.ones(a.shape, np.float32)), c.op("ADD", [a, b])],
    "nested": lambda c, a, b: loop(c, c.constant(np.int32(2)), [a, b], BODIES["fibonacci"]),
    "branching": lambda c, a, b: branch(c, is_positive(c, a), [a, b], BODIES["old after new"], BODIES["swap"]),
}


@pytest.mark.parametrize("body", BODIES)
def test_loops_and_branches(cases, body):
    a, b = (cases.op("TANH", [cases.input((40, 40))]) for _ in "ab")
    results = [loop(cases, cases.given(np.int32(turns)), [a, b], BODIES[body]) for turns in (0, 3)]
    for condition in False, True:
        results.append(branch(cases, cases.given([condition]), [a, b], BODIES[body], BODIES["swap"]))
    for first, second in results:
        cases.output(second, cases.op("SUB", [first, a]))  # `a` must outlive the loop
    assert len(program_of(cases.check(threads=2, runs=2)).steps) == 1


def updated(c, x, source, row=1):
    return c.op("DYNAMIC_UPDATE_SLICE", [x, c.slice(source, slice(2)), np.int32([row, 0])])


def added_twice(c, x, total):
    return loop(c, c.constant(np.int32(2)), [x, total], lambda c, x, total: [x, c.op("ADD", [x, total])])[1]


UPDATES = {  # whether each is in place, and the body
    "once": (True, lambda c, a, b: [updated(c, a, b), b]),
    "twice": (True, lambda c, a, b: [updated(c, updated(c, a, b), b, 2), b]),
    "then read": (True, lambda c, a, b: [new := updated(c, a, b), c.op("ADD", [b, new])]),
    "then replaced": (True, lambda c, a, b: [c.op("NEG", [updated(c, a, b)]), b]),
    "from itself": (False, lambda c, a, b: [updated(c, a, a), b]),
    "old value read later": (False, lambda c, a, b: [updated(c, a, b), c.op("ADD", [a, b])]),
    "old value passed on": (False, lambda c, a, b: [updated(c, a, b), a]),
    "passed to another": (False, lambda c, a, b: [c.op("NEG", [b]), updated(c, a, b)]),
    "read by a loop": (False, lambda c, a, b: [new := updated(c, a, b), added_twice(c, new, b)]),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_loop_s_variable_is_updated_in_place_where_that_is_right(cases, name):
    is_in_place, body = UPDATES[name]
    cases.output(*loop(cases, cases.given(np.int32(3)), [cases.input((5, 5)) for _ in "ab"], body))
    with compiled_tasks() as tasks:
        cases.check(tolerance=0)
    inner = [inner for task in tasks if isinstance(task.kind, Block) for inner in tasks_in(task.kind.parts)]
    updates = [task.operands for task in inner if isinstance(task.kind, Update)]
    assert {old.view == new.view for old, *_, new in updates} == {is_in_place}


def test_updates_among_other_ops_in_any_order(cases):
    rng = cases.rng
    steps = [
        *[lambda c, a, b: updated(c, a, b, rng.integers(4))] * 4,
        lambda c, a, b: c.op("TANH", [c.op("ADD", [a, b])]),
        lambda c, a, b: c.transpose(a, 1, 0),
        lambda c, a, b: c.op("TANH", [c.op("BATCH_MATMUL", [a, b])]),
        lambda c, a, b: branch(c, is_positive(c, a), [a, b], UPDATES["once"][1], BODIES["swap"])[0],
    ]

    def body(c, *values):
        for step in rng.choice(steps, rng.integers(1, 6)):
            values += (step(c, *(values[n] for n in rng.integers(len(values), size=2))),)
        return [values[-min(n, len(values))] for n in rng.geometric(0.5, 2)]

    a, b = (cases.input((5, 5)) for _ in "ab")
    for _ in range(12):
        cases.output(*loop(cases, cases.given(np.int32(3)), [a, b], body))
    cases.check(tolerance=1e-3)


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 3])
def test_case(cases, index):
    operands = [cases.input((3, 3)) for _ in "ab"]
    graphs = [subgraph(cases, operands, BODIES[name]) for name in ("swap", "fibonacci", "transpose")]
    inputs = [cases.given(np.int32(index)), *operands]
    cases.output(*call(cases, "STABLEHLO_CASE", inputs, operands, branch_subgraph_indices=graphs))
    cases.check()


def test_a_loop_changes_a_resource_variable_between_two_reads(cases):
    def handle(c):
        return c.builder.op("VAR_HANDLE", [], c.builder.tensor((), "RESOURCE"), shared_name="total")

    def read(c):
        return Tensor(c.builder.op("READ_VARIABLE", [handle(c)], c.builder.tensor((9,))), (9,), "float32", {})

    def add(c, x):
        c.builder.op("ASSIGN_VARIABLE", [handle(c), c.op("ADD", [read(c), x]).index], [])
        return [x]

    x = cases.input((9,))
    cases.builder.op("ASSIGN_VARIABLE", [handle(cases), x.index], [])
    before, early = read(cases), cases.op("EXP", [x])
    loop(cases, cases.given(np.int32(3)), [x], add)
    cases.op("MUL", [early, read(cases)])
    cases.op("SUB", [read(cases), before])
    cases.check(runs=2)


def test_native_variables_last_until_a_reset():
    interpreter, x = load(accumulator()), [floats([1, 2])]
    assert interpreter.backends()[-3:] == ["native"] * 3
    assert [invoke(interpreter, x)[0].tolist() for _ in range(2)] == [[[11, 12]], [[12, 14]]]
    interpreter.reset_all_variables()
    assert invoke(interpreter, x)[0].tolist() == [[11, 12]]


def test_the_time_limit_stops_an_endless_loop():
    assert_native(interpreter := load(countdown(), limits=Limits(invoke_seconds=0.05)))
    with pytest.raises(LimitError, match="invoke_seconds"):
        invoke(interpreter, [floats(0.5)])
    assert invoke(interpreter, [floats(5)]) == [0]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no timer to stand in for the keyboard")
def test_ctrl_c_stops_an_endless_loop():
    assert_native(interpreter := load(countdown()))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            invoke(interpreter, [floats(0.5)])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert invoke(interpreter, [floats(5)]) == [0]
