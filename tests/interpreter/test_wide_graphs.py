"""Allocation takes work in proportion to a graph's size, however many readers, inputs or outputs it has."""

import sys
from collections import Counter

import pytest

from flatlite.compiler import pipeline
from flatlite.compiler.tuning import tuning_for
from flatlite.interpreter.memory import planner
from tests.support.compiled import HOST, TESTED_TARGETS, load
from tests.support.wide_graphs import WIDE_GRAPHS, integer_layers, wide_model

COUNT = 40


@pytest.fixture(autouse=True)
def low_bounds(monkeypatch):
    """Work may grow faster up to each of these bounds, so they must lie well under COUNT."""
    fusion_bounds = {"max_fused_steps": 12, "max_redirected_readers": 4}
    monkeypatch.setattr(pipeline, "tuning_for", lambda target: tuning_for(target)._replace(**fusion_bounds))
    monkeypatch.setattr(planner, "MAX_PAIRS_PER_BUFFER", 2)
    monkeypatch.setattr(planner, "MAX_UNJOINED_BUFFERS", 1)
    monkeypatch.setattr(pipeline.Compiler, "observer", pipeline.Observer())  # the tests' own verifier does not count


def lines_run(model, target):
    """For each function, how many lines of it an allocation runs."""
    lines = Counter()

    def trace(frame, event, _):
        lines[frame.f_code] += 1
        return trace

    interpreter = load(model, target, allocate=False)
    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        interpreter.allocate_tensors()
    finally:
        sys.settrace(previous)
    return lines


@pytest.mark.parametrize("graph", WIDE_GRAPHS, ids=lambda graph: graph.__name__)
@pytest.mark.slow
def test_no_function_s_work_grows_as_the_square(graph):
    target = TESTED_TARGETS.get("avx2-vnni", HOST) if graph is integer_layers else HOST
    models = [wide_model(graph, count) for count in (COUNT, 2 * COUNT)]
    compiled = [load(model, target) for model in models]  # so that neither run counts the writing of kernels
    few, many = (lines_run(model, target) for model in models)
    quadratic = {code: (few[code], lines) for code, lines in many.items() if lines > max(3 * few[code], COUNT**2)}
    assert compiled
    assert not quadratic
