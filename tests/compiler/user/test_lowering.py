"""Users' ops that bring a kernel."""

import copy
import gc

import numpy as np
import pytest

import flatlite
from flatlite import OpError, Prepared, Spec, custom_op
from flatlite.jit import codegen
from tests.support.compiled import Cases, invoke, load, program_of, seeded
from tests.support.layers import FLOAT


@custom_op("Doubled")
class Doubled:
    @classmethod
    def prepare(cls, x):
        return Prepared(cls(), [Spec(x.shape)])

    def run(self, x):
        return 2 * x

    def kernel(self, k, x, out):
        for position in k.grid(x.shape[:-1]):
            for columns in k.lanes(x.shape[-1]):
                out[*position, columns] = x[*position, columns] * 2


@custom_op("Counter")
class Counter:
    """Adds its input to a running total, and gives that."""

    @classmethod
    def prepare(cls, x, *, start=None):
        return Prepared(cls(), [Spec((1,))], state=[Spec((1,), value=start and np.float32([start]))])

    def run(self, x, *, state):
        state[0] += x
        return state[0].copy()

    def kernel(self, k, x, out, *, state):
        k.require(x[0] >= 0, x[0])
        state[0][0] = out[0] = state[0][0] + x[0]


@custom_op("Mixture")
class Mixture:
    """Uses the rest of the language, on tensors taken as flat."""

    @classmethod
    def prepare(cls, x):
        return Prepared(cls(), [Spec(x.shape)])

    def run(self, x):
        curve = np.where(x > 0, np.log(1 + np.sqrt(np.maximum(x, 0))), np.tanh(np.exp(np.minimum(x, 0))))
        return curve + x[0].sum() + x.max() + np.float32((x > 0).sum())

    def kernel(self, k, x, out):
        positives = k.variable(k.constant(0, "float32"))
        with k.loop(x.size) as i, k.when(x.flat[i] > 0):
            positives.value += 1
        offset = k.sum(x, (0,)) + k.max(x) + positives.value
        for columns in k.lanes(x.size):
            v = x.flat[columns]
            out.flat[columns] = (
                k.select(v > 0, k.log(1 + k.sqrt(k.maximum(v, 0))), k.tanh(k.exp(k.minimum(v, 0)))) + offset
            )


@pytest.mark.parametrize("neighbour", ["none", "slice", "concatenation"])
def test_a_kernel_s_tensors_are_dense_whatever_its_neighbours(neighbour):
    cases = Cases(seeded("dense"))
    x = cases.input((6, 19))
    y = cases.op("Mixture", [cases.slice(x, slice(None), slice(2, 13)) if neighbour == "slice" else x], custom=True)
    if neighbour == "concatenation":
        cases.join([y, x], 1)
    cases.check(ops=[Mixture])


def test_a_kernel_stays_inside_the_one_call():
    cases = Cases(seeded("inside"))
    x = cases.slice(cases.dense(FLOAT, cases.input((6, 4)), 19), slice(None, None, -2))
    cases.transpose(cases.op("Doubled", [x], custom=True), 1, 0)
    assert len(program_of(cases.check(ops=[Doubled])).steps) == 1


def test_a_kernel_can_refuse_its_data():
    cases = Cases(seeded("refuse"))
    cases.op("Counter", [cases.given(np.float32([-7]))], custom=True)
    interpreter = load(cases.build(), ops=[Counter])
    with pytest.raises(OpError, match=r"Counter.*-7"):
        invoke(interpreter, cases.values)
    assert invoke(interpreter, [np.float32([3])]) == [3]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_kernel_with_state_runs_once_among_row_tiles(threads):
    cases = Cases(seeded("once"))
    wide = cases.convolution(FLOAT, cases.input((1, 120, 120, 4)), 32)
    count = cases.op("Counter", [cases.given(np.float32([1]))], (1,), custom=True)
    cases.op("ADD", [cases.depthwise(FLOAT, wide), count])
    cases.check(threads=threads, runs=3, ops=[Counter])


def test_a_kernel_s_state_with_a_first_value_is_reset_and_copied():
    cases = Cases(seeded("first value"))
    cases.op("Counter", [cases.given(np.float32([1]))], custom=True, start=5)
    interpreter = flatlite.Interpreter(model_content=cases.build(), ops=[Counter])
    assert interpreter.backends() == ["native"]
    assert [invoke(interpreter, cases.values) for _ in range(2)] == [[6], [7]]
    assert invoke(copy.deepcopy(interpreter), cases.values) == [8]
    interpreter.reset_all_variables()
    assert invoke(interpreter, cases.values) == [6]


def test_a_kernel_is_cached_by_the_code_that_it_writes(monkeypatch):
    """Its function may depend on anything, here on a variable that changes."""
    gain = [2.0]

    @custom_op("Scaled")
    class Scaled:
        @classmethod
        def prepare(cls, x):
            return Prepared(cls(), [x])

        def run(self, x):
            return x * gain[0]

        def kernel(self, k, x, out):
            for columns in k.lanes(x.size):
                out[columns] = x[columns] * gain[0]

    cases, compiled, generate = Cases(seeded("stored")), [], codegen.generate
    cases.op("Scaled", [cases.input((5,))], custom=True)
    cases.check(ops=[Scaled])  # now the entry function is loaded
    monkeypatch.setattr(codegen, "generate", lambda *arguments: compiled.append(gain[0]) or generate(*arguments))
    for gain[0] in 3.25, 2.0, 4.25, 3.25:
        gc.collect()
        cases.check(ops=[Scaled])
    assert compiled == [3.25, 4.25]
