"""TensorFlow's ops under names without `Flex`. test_tokenizer_models.py has such models from the converter."""

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder, OpError, custom_op
from flatlite.interpreter.prepare import op_finder
from flatlite.ops.user import registration

X = np.float32([0.5, -1])


def model(name, **options):
    builder = ModelBuilder()
    builder.output(builder.custom(name, [builder.input("x", X.shape)], builder.tensor(name="y"), **options))
    return builder.build()


def negation(name):
    return custom_op(name)(lambda x: -x)


def test_a_bare_name_finds_tensorflows_op_and_its_attributes():
    y = Interpreter(model_content=model("LeakyRelu", alpha=0.5, T=0)).run(X)["y"]
    assert y.tolist() == [0.5, -0.5]


def test_a_users_op_of_that_name_comes_first():
    y = Interpreter(model_content=model("Atan"), ops=[negation("Atan")]).run(X)["y"]
    np.testing.assert_array_equal(y, -X)


def test_a_packages_op_of_that_name_comes_first(monkeypatch):
    monkeypatch.setattr(op_finder, "installed_ops", lambda: {"Atan": registration(negation("Atan"))})
    np.testing.assert_array_equal(Interpreter(model_content=model("Atan")).run(X)["y"], -X)


def test_a_users_op_of_the_flex_name_does_not_serve_it():
    y = Interpreter(model_content=model("Atan"), ops=[negation("FlexAtan")]).run(X)["y"]
    np.testing.assert_allclose(y, np.arctan(X), rtol=1e-6)


def test_a_name_that_tensorflow_lacks_is_still_missing():
    with pytest.raises(OpError, match="not registered: 'Atan3'"):
        Interpreter(model_content=model("Atan3")).run(X)


@pytest.mark.parametrize("options", [{"scale": 2.0}, b"\0\0\0@"], ids=["a map", "a struct"])
def test_a_node_with_options_of_its_own_is_not_tensorflows(options):
    with pytest.raises(OpError, match="not registered: 'Atan'"):
        Interpreter(model_content=model("Atan", options=options)).run(X)
