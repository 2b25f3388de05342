import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import flatlite
from flatlite.interpreter.delegates.onnxruntime import OnnxRuntime, session
from flatlite.testing import Operand, compare_backends
from tests.support.guides import run_guide
from tests.support.oracle import assert_same

X = np.float32([[-1, 0, 0.5, 2]])
NUMPY = flatlite.OpResolverType.BUILTIN_REF


@flatlite.custom_op("Atan")
def atan(x):
    return np.arctan(x)


@pytest.fixture(autouse=True)
def private_bridges(monkeypatch):
    monkeypatch.setattr(OnnxRuntime.bridges, "_bridges", dict(OnnxRuntime.bridges))


def chain(*names, text="x"):
    b = flatlite.ModelBuilder(text)
    x = b.input(text, (-1, 4))
    for number, name in enumerate(names):
        x = (b.op if name.isupper() else b.custom)(name, [x], b.tensor((-1, 4), name=f"{text}{number}"))
    b.output(x)
    return b.build()


def load(model, delegate=None, **keywords):
    delegates = [delegate or OnnxRuntime()]
    return flatlite.Interpreter(None, model, delegates, experimental_op_resolver_type=NUMPY, **keywords)


def test_a_model_splits_around_a_python_op():
    interpreter = load(chain("EXP", "NEG", "Atan", "ABS"), ops=[atan])
    assert interpreter.backends() == ["onnxruntime", "onnxruntime", "numpy", "onnxruntime"]
    for x in X, 2 * X, np.concatenate([X, -X]):
        assert_same(interpreter.run(x).values(), [np.arctan(np.exp(x))])


def test_a_declined_node_goes_to_the_next_delegate():
    class Picky(OnnxRuntime):
        name = "picky"

        def declines(self, node):
            return "too hard" if node.name == "EXP" else None

    interpreter = flatlite.Interpreter(None, chain("NEG", "EXP"), [Picky(), OnnxRuntime()])
    assert (interpreter.backends(), interpreter.refusals()) == (["picky", "onnxruntime"], [{}, {"picky": "too hard"}])


@pytest.mark.parametrize("name", ["EXP", "SIGN"])
def test_a_replaced_stock_op_is_declined_whoever_bridged_it(name):
    OnnxRuntime.bridges.register("SIGN")(lambda g, node: g.add("Sign", *node.inputs))
    interpreter = load(chain(name), ops=[flatlite.custom_op(name)(lambda x: x + 1)])
    assert "replaces" in interpreter.refusals()[0]["onnxruntime"]
    assert_same(interpreter.run(X).values(), [X + 1])


def test_a_bridge_cannot_be_registered_twice():
    with pytest.raises(flatlite.ArgumentError, match="CONV_2D already has a bridge"):
        OnnxRuntime.bridges.register("CONV_2D")(print)


def test_a_bridge_that_needs_a_constant_declines():
    OnnxRuntime.bridges.register("Atan")(lambda g, node: g.add("Atan", node.inputs[0].constant()))
    assert load(chain("Atan"), ops=[atan]).refusals() == [{"onnxruntime": "its float32[1, 4] input is not a constant"}]


@pytest.mark.parametrize(
    ("bridge", "message"),
    [
        (lambda g, node: None, "its bridge returned None"),
        (lambda g, node: g.add("NoSuchOp", *node.inputs), "could not compile.*NoSuchOp"),
        (lambda g, node: g.add("ReduceSum", *node.inputs), r"gave shape \[1, 1\] for float32\[1, 4\]"),
    ],
)
def test_a_faulty_bridge_is_an_error(bridge, message, capfd):
    OnnxRuntime.bridges.register("Atan")(bridge)
    with pytest.raises(flatlite.FlatliteError, match=message):
        load(chain("Atan"), ops=[atan]).run(X)
    assert capfd.readouterr() == ("", "")


def test_every_tensor_can_be_kept():
    interpreter = load(chain("NEG", "EXP"), experimental_preserve_all_tensors=True)
    interpreter.run(X)
    assert_same([interpreter.get_tensor(1)], [-X])


def test_a_partition_that_nobody_reads():
    b = flatlite.ModelBuilder()
    x = b.input("x", (1, 4))
    b.output(b.custom("Atan", [x]))
    b.op("EXP", [x])
    assert_same(load(b.build(), ops=[atan]).run(X).values(), [np.arctan(X)])


def test_it_pickles():
    interpreter = load(chain("NEG"), OnnxRuntime(threads=2))
    interpreter.run(X)
    twin = pickle.loads(pickle.dumps(interpreter))
    assert twin.backends() == ["onnxruntime"]
    assert_same(twin.run(2 * X).values(), [-2 * X])


@pytest.fixture
def sessions(monkeypatch):
    """Pretends that the build has CUDA, and that it fails to start as it does without a driver: by being left out."""
    real, asked = session.onnxruntime.InferenceSession, []

    def start(model, settings, providers, **keywords):
        asked.append((model, providers, keywords))
        return real(model, settings, ["CPUExecutionProvider"], **keywords)

    present = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(session.onnxruntime, "get_available_providers", lambda: present)
    monkeypatch.setattr(session.onnxruntime, "InferenceSession", start)
    return asked


def test_a_provider_that_does_not_start_is_an_error(sessions):
    with pytest.raises(flatlite.DelegateError, match="could not start CUDAExecutionProvider"):
        load(chain("NEG"), OnnxRuntime("cuda", options={"device_id": 1})).run(X)
    ((_, providers, keywords),) = sessions
    assert providers == [("CUDAExecutionProvider", {"use_tf32": "0", "device_id": 1})]
    assert keywords == {"enable_fallback": False}


def test_work_left_to_the_cpu_is_a_warning():
    if "AzureExecutionProvider" not in session.onnxruntime.get_available_providers():
        pytest.skip("this build lacks the provider that takes no standard operator")
    with pytest.warns(UserWarning, match="leaves all of a partition to the CPU: .*Neg"):
        load(chain("NEG"), OnnxRuntime("azure")).allocate_tensors()


def test_no_text_from_the_model_reaches_the_graph(sessions):
    load(chain("NEG", "EXP", text="secret")).allocate_tensors()
    load(chain("NEG", "EXP", text="other")).allocate_tensors()
    assert sessions[0][0] == sessions[1][0]


def test_telemetry_is_off_before_onnx_runtime_loads():
    code = """
import os, sys
class Spy:
    def find_spec(name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Spy)
import flatlite.interpreter.delegates.onnxruntime
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1\n"


@pytest.mark.parametrize("keywords", [{"provider": 0}, {"options": "fast"}, {"threads": 0}, {"threads": "2"}])
def test_bad_arguments(keywords):
    with pytest.raises(flatlite.FlatliteError, match=next(iter(keywords))):
        OnnxRuntime(**keywords)


def test_hybrid_ops_are_declined():
    weights = Operand(np.ones((2, 4), np.int8), scale=0.5, constant=True)
    assert compare_backends("FULLY_CONNECTED", X, weights, delegates=[OnnxRuntime()]) != ["onnxruntime"]


def test_the_guide():
    guide = run_guide("delegates.md")
    assert_same(guide.outputs.values(), [-np.exp(guide.x) / (1 + np.exp(guide.x))])


@pytest.mark.parametrize(
    "name",
    [
        "mobilenet_v2_f32",
        "mediapipe_face_landmark_attention_f16",
        "torchaudio_conformer_f32",
        "toy_transformer_kv_cache_multi_signature_f32",
    ],
)
def test_a_real_model_is_one_partition(shared, name):
    model, rng = (shared / "models" / f"{name}.tflite").read_bytes(), np.random.default_rng(0)
    interpreter = load(model)
    inputs = [(2 * rng.random(d["shape"])).astype(d["dtype"]) for d in interpreter.get_input_details()]
    want = flatlite.Interpreter(None, model, experimental_op_resolver_type=NUMPY).run(*inputs)
    assert_same(interpreter.run(*inputs).values(), want.values(), tolerance=1e-4)
    assert set(interpreter.backends()) - {"folded"} == {"onnxruntime"}
