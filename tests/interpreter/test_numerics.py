"""The choice of `numerics` reaches every way of running a model."""

import pickle
from functools import partial

import numpy as np
import pytest

import flatlite
from flatlite import Interpreter, ModelBuilder, OpResolverType
from flatlite.interpreter.delegates import Delegate, Executable

X = np.int8([[5]])
QUARTER = {"litert": 1, "micro": 2}  # of 5: Micro rounds 2.5 up to 3, and then 1.5 up to 2


def quarter(builder, x):
    weights = builder.constant(np.int8([[1]]), scale=0.25)
    return builder.op("FULLY_CONNECTED", [x, weights], builder.tensor((1, 1), np.int8, name="y", scale=1.0))


def model():
    builder = ModelBuilder()
    builder.output(quarter(builder, builder.input("x", (1, 1), np.int8, scale=1.0)))
    return builder


def answer(interpreter, x=X):
    return interpreter.run(x)["y"].ravel().tolist()


@pytest.mark.parametrize("resolver", [OpResolverType.AUTO, OpResolverType.BUILTIN_REF])
def test_it_holds_for_other_shapes_and_for_constants(resolver):
    builder = model()
    builder.output(builder.op("ABS", [quarter(builder, builder.constant(X, scale=1.0))]))
    interpreter = Interpreter(model_content=builder.build(), experimental_op_resolver_type=resolver, numerics="micro")
    for rows in 1, 2, 3:
        assert {code for y in interpreter.run(X.repeat(rows, 0)).values() for code in y.flat} == {QUARTER["micro"]}


def test_it_is_part_of_the_cache_s_key(tmp_path, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    model().save(path := tmp_path / "model.tflite")
    for numerics in "litert", "micro":
        assert answer(Interpreter(path, numerics=numerics)) == [QUARTER[numerics]]
    monkeypatch.delattr("flatlite.interpreter.compilation.context.BuildContext.prepare")  # both are in the cache
    for numerics in "litert", "micro":
        assert answer(Interpreter(path, numerics=numerics)) == [QUARTER[numerics]]


@pytest.mark.parametrize("numerics", QUARTER)
def test_it_survives_pickling(numerics):
    interpreter = Interpreter(model_content=model().build(), numerics=numerics)
    assert answer(pickle.loads(pickle.dumps(interpreter))) == [QUARTER[numerics]]


def test_a_pickle_without_it_gets_the_default():
    interpreter = Interpreter(model_content=model().build())
    del interpreter._arguments["numerics"]
    assert answer(pickle.loads(pickle.dumps(interpreter))) == [QUARTER["litert"]]


@pytest.mark.parametrize("wrong", ["tflm", "Micro", None, True, ["micro"], np.array(["micro", "litert"])])
def test_a_wrong_value_is_explained(wrong):
    with pytest.raises(flatlite.ArgumentError, match="numerics must be 'litert' or 'micro', not"):
        Interpreter(model_content=model().build(), numerics=wrong)


def test_a_user_s_op_comes_first():
    op = flatlite.custom_op("FULLY_CONNECTED")(lambda x, weights: -x)
    assert answer(Interpreter(model_content=model().build(), ops=[op], numerics="micro")) == [-5]


class Copying(Delegate):
    """Takes every op, and hands its first input on."""

    name = "copying"

    def declines(self, node):
        return None

    def compile(self, partition):
        def bind(arrays):
            return lambda: [np.copyto(arrays[node.outputs[0]], arrays[node.inputs[0]]) for node in partition.nodes]

        return Executable(bind)


def test_other_delegates_get_no_quantised_op():
    builder = model()
    builder.output(builder.op("ABS", [builder.input("real", (1,))]))
    opened = partial(Interpreter, model_content=builder.build(), experimental_delegates=[Copying()])
    assert opened().backends() == ["copying", "copying"]
    interpreter = opened(numerics="micro")
    assert interpreter.backends() == ["native", "copying"]
    assert 'numerics="micro"' in interpreter.refusals()[0]["copying"]
    assert [y.item() for y in interpreter.run(X, np.float32([-3])).values()] == [QUARTER["micro"], -3]
