"""Variables of models from TensorFlow's converter. The oracles are Keras's recorded variables, and LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from flatlite import Interpreter, OpResolverType
from flatlite.schema import read_model
from tests.support.tensorflow_graphs import trainable
from tests.support.tensorflow_oracle import noise

X = noise(4, 40)
Y = np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
STEPS = 3

KINDS = {
    "plain": {},
    "slots that share their zeros": {"optimizer": "Adam"},
    "no initialiser": {"is_tracked": False},
    "flex": {"scatters": True},
    "flex with no initialiser": {"scatters": True, "is_tracked": False},
    "float16": {"float16": True},
    "buffers after the flatbuffer": {"offsets": True},
}


def by_name_in_file(keras_variables, model):
    """The converter adds "_1" to the name of a variable that is tracked, and drops those that are not needed."""
    names = {op.options.get("shared_name") for subgraph in read_model(model).subgraphs for op in subgraph.operators}
    return {name: value for path, value in keras_variables.items() for name in (path, f"{path}_1") if name in names}


def infer(interpreter):
    return interpreter.get_signature_runner("infer")(x=X)["output"]


def train(interpreter):
    for _ in range(STEPS):
        interpreter.get_signature_runner("train")(x=X, y=Y)


def assert_variables(interpreter, expected, tolerance):
    found = interpreter.get_variables()
    assert list(found) == sorted(expected)
    for name, value in expected.items():
        assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape)
        np.testing.assert_allclose(found[name], value, rtol=0, atol=tolerance)


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
@pytest.mark.parametrize("kind", KINDS)
def test_training_follows_keras_and_the_saved_file_keeps_it(kind, resolver, tmp_path):
    options = KINDS[kind]
    model, before, after, output = trainable(X, Y, STEPS, **options)
    before, after = by_name_in_file(before, model), by_name_in_file(after, model)
    tolerance = 2e-3 if options.get("float16") else 1e-5
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType[resolver])
    if not options.get("is_tracked", True):
        assert interpreter.get_variables() == {}
        interpreter.set_variables(before)
    assert_variables(interpreter, before, tolerance)
    train(interpreter)
    assert_variables(interpreter, after, tolerance)
    np.testing.assert_allclose(infer(interpreter), output, atol=tolerance)

    path = tmp_path / "trained.tflite"
    interpreter.save(path)
    trained = interpreter.get_variables()
    if not options.get("scatters"):
        np.testing.assert_allclose(infer(litert.Interpreter(str(path))), infer(interpreter), atol=1e-6)
    loaded = Interpreter(path, experimental_op_resolver_type=OpResolverType[resolver])
    assert loaded.get_signature_list() == interpreter.get_signature_list()
    np.testing.assert_array_equal(infer(loaded), infer(interpreter))

    # Training goes on as if there had been no pause, which takes the optimiser's variables too.
    train(loaded)
    train(interpreter)
    assert_variables(loaded, interpreter.get_variables(), tolerance=0)

    size = path.stat().st_size
    loaded.save(path)
    assert path.stat().st_size <= size
    loaded.reset_all_variables()
    assert_variables(loaded, trained, tolerance=0)


def test_the_compressed_first_values_do_not_stay_in_the_file(tmp_path):
    model, *_ = trainable(X, Y, STEPS, float16=True)
    kernel = max((t.data for t in read_model(model).subgraphs[-1].tensors if t.type == "FLOAT16"), key=len)
    Interpreter(model_content=model).save(tmp_path / "m.tflite")
    assert bytes(kernel) not in (tmp_path / "m.tflite").read_bytes()
