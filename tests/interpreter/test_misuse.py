"""Each mistake raises the class that LiteRT raises, and ours is also a FlatliteError."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import flatlite
from flatlite import interpreter as ours
from tests.support.small_models import chain, floats, load, one_op, ramp, reshape, rnn, step

X = ramp(1, 3)


def resized(api, model, shape, **arguments):
    interpreter = load(model, api)
    interpreter.resize_tensor_input(0, shape, **arguments)
    return interpreter


def gather(api, index):
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("GATHER", [floats(1, 2), builder.input("i", [1], np.int32)], builder.tensor([1])))
    return step(load(builder, api), np.array([index], np.int32))


def two_signatures():
    builder = chain()
    builder.signature("other")
    return builder


MISTAKES = {
    ValueError: {
        "missing file": lambda api: api.Interpreter("no such model.tflite"),
        "directory": lambda api: api.Interpreter("."),
        "not a model": lambda api: load(b"these bytes are no model", api),
        "truncated": lambda api: load(chain().build()[:40], api),
        "no model": lambda api: api.Interpreter(),
        "path and content": lambda api: api.Interpreter("model.tflite", chain().build()),
        "empty content": lambda api: load(b"", api),
        "no threads": lambda api: load(chain(), api, num_threads=0),
        "threads -1": lambda api: load(chain(), api, num_threads=-1),
        "NumPy threads": lambda api: load(chain(), api, num_threads=np.int64(2)),
        "resolver number": lambda api: load(chain(), api, experimental_op_resolver_type=2),
        "float64": lambda api: load(chain(), api).set_tensor(0, X.astype(float)),
        "Python floats": lambda api: load(chain(), api).set_tensor(0, [[1.0, 2.0, 3.0]]),
        "Python int": lambda api: load(one_op("NEG", [], dtype=np.int32), api).set_tensor(0, 1),
        "rank": lambda api: load(chain(), api).set_tensor(0, X[0]),
        "dimension": lambda api: load(chain(), api).set_tensor(0, ramp(1, 1)),
        "set negative index": lambda api: load(chain(), api).set_tensor(-5, X),
        "set large index": lambda api: load(chain(), api).set_tensor(99, X),
        "get negative index": lambda api: load(chain(), api).get_tensor(-1),
        "get large index": lambda api: load(chain(), api).get_tensor(99),
        "view large index": lambda api: load(chain(), api).tensor(99)(),
        "large subgraph": lambda api: load(chain(), api).get_tensor(0, 1),
        "negative subgraph": lambda api: load(chain(), api).get_tensor_details(-1),
        "set unallocated": lambda api: load(chain(), api, allocate=False).set_tensor(0, X),
        "get unallocated": lambda api: load(chain(), api, allocate=False).get_tensor(0),
        "set after resize": lambda api: resized(api, chain(), [2, 3]).set_tensor(0, ramp(2, 3)),
        "shape of rank 2": lambda api: resized(api, chain(), [[2, 3]]),
        "unknown key": lambda api: load(chain(), api).get_signature_runner("other"),
        "no signature": lambda api: load(rnn(), api).get_signature_runner(),
        "several signatures": lambda api: load(two_signatures(), api).get_signature_runner(),
        "runner name": lambda api: load(chain(), api).get_signature_runner()(wrong=X),
        "runner count": lambda api: load(chain(), api).get_signature_runner()(),
        "runner dtype": lambda api: load(chain(), api).get_signature_runner()(value=X.astype(int)),
        "runner alone": lambda api: api.SignatureRunner(),
    },
    RuntimeError: {
        "invoke unallocated": lambda api: load(chain(), api, allocate=False).invoke(),
        "invoke after resize": lambda api: resized(api, chain(), [2, 3]).invoke(),
        "strict rank": lambda api: resized(api, chain([-1, 3]), [3], strict=True),
        "strict fixed size": lambda api: resized(api, chain([-1, 3]), [1, 4], strict=True),
        "resize bad index": lambda api: load(chain(), api).resize_tensor_input(99, [1]),
        "op rejects shape": lambda api: resized(api, reshape([1, 4], [2, 2], [2, 2]), [1, 5]).allocate_tensors(),
        "negative size": lambda api: resized(api, chain(), [-2, 3]).allocate_tensors(),
        "gather negative": lambda api: gather(api, -1),
        "gather too large": lambda api: gather(api, 2),
        "reset unallocated": lambda api: load(rnn(), api, allocate=False).reset_all_variables(),
        "missing op": lambda api: load(one_op("Unknown", [1]), api),
    },
    TypeError: {
        "set float index": lambda api: load(chain(), api).set_tensor(0.0, X),
        "get float index": lambda api: load(chain(), api).get_tensor(0.0),
        "str index": lambda api: load(chain(), api).get_tensor("0"),
        "runner by position": lambda api: load(chain(), api).get_signature_runner()(X),
    },
    OSError: {"missing library": lambda api: api.load_delegate("libno_such_delegate.so.1")},
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from LiteRT's half-made objects
@pytest.mark.parametrize(
    ("error", "mistake"),
    [pytest.param(error, mistake, id=name) for error, named in MISTAKES.items() for name, mistake in named.items()],
)
def test_raises_what_litert_raises(error, mistake):
    with pytest.raises(error):
        mistake(litert)
    with pytest.raises(error) as raised:
        mistake(ours)
    assert isinstance(raised.value, flatlite.FlatliteError)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (X.astype(float), "'x' expects float32, but was given float64"),
        (X[0], r"'x' expects shape \[1, 3\], but was given \[3\]; add the batch axis"),
        ([[1], [1, 2]], "not an array"),
    ],
)
def test_a_wrong_value_is_explained(value, message):
    with pytest.raises(flatlite.ArgumentError, match=message):
        load(chain()).set_tensor(0, value)


def test_floats_for_a_quantised_input_get_the_formula():
    builder = flatlite.ModelBuilder()
    builder.output(builder.input("x", [1], np.int8, scale=0.5, zero_point=3))
    with pytest.raises(ValueError, match=r"round\(value / 0.5\) \+ 3"):
        load(builder).set_tensor(0, floats(1))


def test_a_model_with_missing_ops_can_be_inspected_and_all_are_named():
    builder = flatlite.ModelBuilder()
    broken = builder.op("ADD", [builder.input("x", [2]), floats(1, 2, 3)])
    builder.output(builder.custom("Second", [builder.custom("First", [broken])]))
    interpreter = load(builder, allocate=False)
    assert [op["op_name"] for op in interpreter._get_ops_details()] == ["ADD", "First", "Second"]
    with pytest.raises(flatlite.OpError, match=r"'First', 'Second'.*custom_op\('First'\)"):
        interpreter.allocate_tensors()


def test_a_live_view_refuses_nothing_and_keeps_its_memory():
    interpreter = load(chain())
    view = interpreter.tensor(0)()[0]
    view[:] = 1
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert interpreter.get_tensor(4).tolist() == [[4, 4, 4]]
    interpreter.resize_tensor_input(0, [500, 3])
    interpreter.allocate_tensors()
    del interpreter
    assert view.tolist() == [1, 1, 1]


def test_numpy_integers_are_indices():
    interpreter = load(chain())
    interpreter.set_tensor(np.int32(0), X)
    assert interpreter.get_tensor(np.uint8(0), np.int64(0)).tolist() == X.tolist()


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_content_may_be_any_buffer(kind):
    content = bytearray(chain().build())
    interpreter = flatlite.Interpreter(model_content=kind(content) if kind is memoryview else content)
    content[:] = bytes(len(content))
    assert interpreter.run(X)["y"].tolist() == [[2, 4, 6]]


def test_a_runner_judges_a_list_by_its_dtype():
    runner = load(chain()).get_signature_runner()
    assert runner(value=list(X))["result"].tolist() == [[2, 4, 6]]
    with pytest.raises(ValueError, match="float64"):
        runner(value=X.tolist())


def test_what_needs_native_code_says_so(tmp_path):
    library = tmp_path / "libedgetpu.so"
    library.touch()
    with pytest.raises(ValueError, match=r"Failed to load delegate.*C\+\+"):
        ours.load_delegate(library, {"device": "usb"})
    with pytest.raises(ValueError, match="custom_op"):
        ours.InterpreterWithCustomOps(["Register"], model_content=chain().build())
    with pytest.raises(flatlite.DelegateError, match="not an instance"):
        load(chain(), experimental_delegates=[object()])
    interpreter = ours.InterpreterWithCustomOps(model_content=chain().build())
    with pytest.raises(flatlite.DelegateError, match=r"C\+\+"):
        interpreter._native_handle()
    assert not hasattr(interpreter, "_interpreter")


def test_bytes_given_as_the_path_get_the_fix():
    with pytest.raises(ValueError, match="model_content"):
        flatlite.Interpreter(chain().build())
