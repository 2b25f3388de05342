"""Models from TensorFlow's converter, with TensorFlow's results. tests/support/text_models.py records them."""

import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest

from flatlite import Interpreter, LimitError, Limits, OpResolverType

RECORDS = json.loads(lzma.decompress(Path(__file__).with_suffix(".json.xz").read_bytes()))


def load(name, **options):
    return Interpreter(model_content=RECORDS[name][0].encode("latin-1"), **options)


def run(interpreter, x):
    dtype = interpreter.get_input_details()[0]["dtype"]
    (y,) = interpreter.get_signature_runner()(x=np.array(x, None if dtype == np.bytes_ else dtype)).values()
    return y


@pytest.mark.parametrize("resolver", [OpResolverType.AUTO, OpResolverType.BUILTIN_REF])
@pytest.mark.parametrize("name", RECORDS)
def test_a_converted_model_gives_tensorflows_results(name, resolver):
    _, x, results = RECORDS[name]
    interpreter = load(name, experimental_op_resolver_type=resolver)
    for expected in results:
        y = run(interpreter, x)
        if y.dtype.kind == "f":
            np.testing.assert_allclose(y, expected, rtol=1e-5)
        else:
            np.testing.assert_array_equal(y, np.char.encode(expected) if y.dtype == object else expected)


def test_a_mutable_table_is_pickled_and_reset():
    interpreter = load("counter")
    run(interpreter, ["a"])
    assert run(pickle.loads(pickle.dumps(interpreter)), ["a", "b"]).tolist() == [2, 1]
    interpreter.reset_all_variables()
    assert run(interpreter, ["a"]).tolist() == [1]


def test_a_static_table_is_filled_again_after_a_reset():
    interpreter, (_, x, results) = load("integer lookup"), RECORDS["integer lookup"]
    run(interpreter, x)
    interpreter.reset_all_variables()
    assert run(interpreter, x).tolist() == results[0]


def test_a_mutable_table_cannot_outgrow_the_limits():
    interpreter = load("counter", limits=Limits(tensor_bytes=2000))
    for _ in range(20):
        run(interpreter, ["a" * 1000])
    with pytest.raises(LimitError, match="the table"):
        run(interpreter, ["b" * 1000])
