import numpy as np
import pytest

from flatlite import ModelBuilder, Spec
from flatlite.compiler.ir.control import Block, Jump
from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.verifier import verify
from flatlite.compiler.ir.view import constant, whole
from tests.support.compiled import load

X, INNER, OUT = (Spec([4]) for _ in range(3))


def reversed_steps():
    task = assign(OUT, X)
    task.steps.reverse()
    return task


BROKEN = {
    "read before it is written": [assign(whole(INNER).cut(0, 0, 3), whole(X).cut(0, 0, 3)), assign(OUT, INNER)],
    "written twice": [assign(INNER, X), assign(OUT, INNER), assign(INNER, X)],
    "constant .* is written": [assign(constant(np.zeros(4, np.float32)), X)],
    "leaves its buffer": [assign(OUT, whole(X).cut(0, 1, 4))],
    "one element many times": [assign(whole(OUT).strided([4], [0]), X)],
    "has no results": [assign(OUT, result())],
    "comes before its inputs": [reversed_steps()],
    "is empty": [assign(whole(OUT).cut(0, 0, 0), whole(X).cut(0, 0, 0))],
    "jump has no label": [Task(Block([Jump(constant(False), "nowhere")]), (1,))],
    "nothing writes all of the outputs": [assign(INNER, X)],
}


@pytest.mark.parametrize("problem", BROKEN)
def test_broken_tasks_are_refused(problem):
    with pytest.raises(AssertionError, match=problem):
        verify(BROKEN[problem], [X], [OUT])


def test_every_compilation_in_the_tests_is_verified_after_each_pass(monkeypatch):
    monkeypatch.setattr("flatlite.compiler.pipeline.drop_unused", lambda tasks, _: [])
    builder = ModelBuilder()
    builder.output(builder.op("NEG", [builder.input("x", [4])]))
    with pytest.raises(AssertionError, match="after dead_code: nothing writes"):
        load(builder)
