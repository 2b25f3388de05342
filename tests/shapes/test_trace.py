"""A replay gives what the same arithmetic gives on plain numbers, or refuses."""

import operator
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flatlite.shapes.sizes import distinct, sym_max, sym_min
from flatlite.shapes.trace import GraphBreak, Symbol, Trace

OPERATIONS = [
    operator.add, operator.sub, operator.mul, sym_min, sym_max, min,
    lambda a, b: a // (abs(b) + 1), lambda a, b: a % (abs(b) + 1), lambda a, b: a if a == b else 7,
]  # fmt: skip
SIZES = st.lists(st.integers(1, 12), min_size=2, max_size=2)
STEPS = st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 99), st.integers(0, 99)), max_size=8)
READERS = [
    int, float, range, round, np.empty, lambda n: np.float32(2) * n, lambda n: "abc"[n],
    lambda n: n**2, lambda n: n & 1, lambda n: n >> 1, lambda n: n.bit_length(), lambda n: 1 // (5 // n), "{:,}".format,
]  # fmt: skip


def worked_out(steps, sizes):
    def step(values, choice):
        operation, a, b = choice
        return [*values, operation(values[a % len(values)], values[b % len(values)])]

    return reduce(step, steps, [*sizes, 0, 1, 5])


@settings(derandomize=True, max_examples=400, deadline=None)
@given(STEPS, SIZES, SIZES)
def test_a_replay_is_right_or_refuses(steps, traced, others):
    trace = Trace(traced)
    results = worked_out(steps, trace.sizes)
    assert trace.replay(traced)
    for sizes in traced, others:
        if values := trace.replay(sizes):
            assert [values[x.slot] if type(x) is Symbol else x for x in results] == worked_out(steps, sizes)


def test_only_a_comparison_narrows_a_trace():
    trace = Trace([6])
    (n,) = trace.sizes
    slot = sym_min(3 * n, 20).slot
    assert [trace.replay([size])[slot] for size in (2, 9)] == [6, 20]
    assert n < 8
    assert trace.replay([7])
    assert not trace.replay([8])


@pytest.mark.parametrize("use", READERS)
def test_a_value_cannot_leave_unrecorded(use):
    with pytest.raises(GraphBreak):
        use(Trace([2]).sizes[0])


def test_distinct_compares_a_symbol_with_a_number_and_guards_the_answer():
    trace = Trace([4])
    (n,) = trace.sizes
    assert len(distinct([(n,), (4,)])) == 1
    assert trace.replay([4])
    assert not trace.replay([5])
