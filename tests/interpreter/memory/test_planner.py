from itertools import combinations
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flatlite.interpreter.memory import planner
from flatlite.interpreter.memory.planner import Lifetime, plan
from flatlite.jit.memory import ALIGNMENT

lifetimes = st.builds(
    lambda size, first, length: Lifetime(size, first, first + length),
    st.integers(0, 5000),
    st.integers(0, 12),
    st.integers(0, 6),
)


@settings(max_examples=200)
@given(st.lists(lifetimes, max_size=25), st.sampled_from([0, 2, 128]))
def test_buffers_alive_together_never_overlap(buffers, pairs_per_buffer):
    with mock.patch.multiple(planner, MAX_PAIRS_PER_BUFFER=pairs_per_buffer, MAX_UNJOINED_BUFFERS=2):
        placed = plan(buffers)
    spans = [range(offset, offset + b.size) for offset, b in zip(placed.offsets, buffers, strict=True)]
    assert all(span.start % ALIGNMENT == 0 and span.stop <= placed.size for span in spans)
    for (a, at), (b, bt) in combinations(zip(buffers, spans, strict=True), 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(at.start, bt.start) >= min(at.stop, bt.stop)


@given(st.lists(lifetimes, max_size=25))
def test_the_size_lies_between_the_peak_and_the_total(buffers):
    placed = plan(buffers)
    peak = max(sum(b.size for b in placed.lifetimes if b.first <= time <= b.last) for time in range(19))
    assert placed.peak == peak <= placed.size <= sum(b.size for b in placed.lifetimes)


@given(st.integers(2, 40))
def test_a_chain_of_equal_tensors_needs_two(length):
    assert plan([Lifetime(640, time, time + 1) for time in range(length)]).size == 2 * 640


@pytest.mark.parametrize("style", ["inputs", "outputs", "nested", "sliding"])
def test_thousands_of_buffers_alive_together_waste_little(style):
    count = 2000
    spans = {
        "inputs": lambda n: (0, n),
        "outputs": lambda n: (n, count),
        "nested": lambda n: (n, 2 * count - n),
        "sliding": lambda n: (n, n + count // 4),
    }[style]
    sizes = np.random.default_rng(0).integers(1, 5000, count).tolist()
    placed = plan([Lifetime(size, *spans(number)) for number, size in enumerate(sizes)])
    assert placed.size <= 1.25 * placed.peak
