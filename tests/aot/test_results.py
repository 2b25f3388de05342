"""A compiled library gives the interpreter's bytes, in a process that has only NumPy."""

from pathlib import Path

import numpy as np
import pytest

import flatlite
from flatlite.tools.loading import load_ops
from tests.support import stateful
from tests.support.oracle import random_array

ROOT = Path(__file__).parents[2]
SHARED_MODELS = ROOT.parent / "shared" / "models"
TINY_SUITE = """mlperf_ad01_f32 mlperf_ad01_int8 mlperf_kws_int8 mlperf_resnet8_f32 mlperf_resnet8_int8 mlperf_vww_f32
    mlperf_vww_int8 mlperf_streaming_wakeword_int8""".split()  # noqa: SIM905

OPS = """
import flatlite, numpy as np

@flatlite.custom_op("Peak")
class Peak:
    @classmethod
    def prepare(cls, x):
        return flatlite.Prepared(cls(), [flatlite.Spec(x.shape)], state=[flatlite.Spec(x.shape)])

    def run(self, x, *, state):
        state[0][...] = np.maximum(x, state[0])
        return state[0]

    def kernel(self, k, x, out, *, state):
        for columns in k.lanes(x.size):
            peak = k.maximum(x.flat[columns], state[0].flat[columns])
            state[0].flat[columns] = peak
            out.flat[columns] = peak
"""


def random_calls(interpreter, keys=(None,)):
    """Three rounds of a call of each signature, or of the main graph."""
    rng = np.random.default_rng(0)
    calls = []
    for key in list(keys) * 3:
        if key is None:
            inputs = {details["name"]: details for details in interpreter.get_input_details()}
        else:
            inputs = interpreter.get_signature_runner(key).get_input_details()
        calls.append((key, {name: random_array(rng, tuple(d["shape"]), d["dtype"]) for name, d in inputs.items()}))
    return calls


def assert_same_bytes(results, interpreter, calls):
    def described(outputs):
        return {name: (value.shape, value.dtype, value.tobytes()) for name, value in outputs.items()}

    for got, (key, inputs) in zip(results, calls, strict=True):
        run = interpreter.run if key is None else interpreter.get_signature_runner(key)
        assert described(got) == described(run(**inputs))


@pytest.mark.slow
@pytest.mark.skipif(not SHARED_MODELS.is_dir(), reason="it needs real models")
@pytest.mark.parametrize("name", [*TINY_SUITE, "microwakeword_okay_nabu_v2_int8", "litert_nested_while_f32"])
def test_real_models(name, compiled, with_only_numpy):
    path = SHARED_MODELS / f"{name}.tflite"
    compiled(path)
    interpreter = flatlite.Interpreter(path)
    calls = random_calls(interpreter)
    assert_same_bytes(with_only_numpy(calls), interpreter, calls)


@pytest.mark.parametrize("kind", [stateful.variable_tensor, stateful.resource_variable])
def test_state_lasts_until_a_reset_and_belongs_to_its_instance(kind, compiled, with_only_numpy):
    builder = flatlite.ModelBuilder()
    builder.output(kind(builder, builder.input("x", (1, 1))))
    module = compiled(builder)
    results = with_only_numpy([(None, {"x": stateful.ONE})] * 3)
    assert [value.item() for outputs in results for value in outputs.values()] == [1, 2, 3]

    first, second = module.Interpreter(), module.Interpreter()
    assert [stateful.step(each) for each in (first, first, second, first)] == [1, 2, 1, 3]
    first.reset_all_variables()
    assert [stateful.step(first), stateful.step(second)] == [1, 2]
    with pytest.raises(ValueError, match="keeps state for one sample"):
        first.run(np.ones((2, 1), np.float32))


def two_signatures():
    """ "add" adds to a variable that starts at 5, and "read" multiplies its input by that."""
    builder = flatlite.ModelBuilder()
    start, reader = builder.subgraph(), builder.subgraph()

    def handle(graph):
        return graph.op("VAR_HANDLE", [], graph.tensor((), "RESOURCE"), shared_name="total")

    def value(graph):
        graph.op("CALL_ONCE", [], [], init_subgraph_index=start.index)
        return graph.op("READ_VARIABLE", [handle(graph)], graph.tensor((3,)))

    start.op("ASSIGN_VARIABLE", [handle(start), np.full(3, 5, np.float32)], [])
    x = builder.input("x", (3,))
    total = builder.op("ADD", [value(builder), x], builder.tensor((3,), name="sum"))
    builder.op("ASSIGN_VARIABLE", [handle(builder), total], [])
    builder.output(total)
    builder.signature("add", inputs={"amount": x}, outputs={"total": total})
    reader.output(reader.op("MUL", [value(reader), reader.input("by", (2, 3))], reader.tensor((2, 3), name="y")))
    reader.signature("read")
    return builder


def test_two_signatures_share_a_variable(compiled, with_only_numpy):
    builder = two_signatures()
    module = compiled(builder)
    interpreter = flatlite.Interpreter(model_content=builder.build())
    calls = random_calls(interpreter, ["read", "add", None])
    assert_same_bytes(with_only_numpy(calls), interpreter, calls)

    ours = module.Interpreter()
    assert ours.get_signature_list() == interpreter.get_signature_list()
    assert ours.run(amount=np.ones(3, np.float32))["total"].tolist() == [6, 6, 6]
    ours.reset_all_variables()
    assert ours.get_signature_runner("read")(by=np.ones((2, 3), np.float32))["y"].tolist() == [[5, 5, 5]] * 2


def test_a_chosen_signature_is_the_main_graph(compiled):
    interpreter = compiled(two_signatures(), "--signature", "read").Interpreter()
    assert list(interpreter.get_signature_list()) == ["read"]
    assert interpreter.run(np.full((2, 3), 2, np.float32))["y"].tolist() == [[10, 10, 10]] * 2


@pytest.mark.parametrize("threads", [1, 3])
def test_the_sparse_op_and_a_user_s_kernel(threads, compiled, with_only_numpy, tmp_path):
    rng = np.random.default_rng(0)
    builder = flatlite.ModelBuilder()
    weights = builder.constant(random_array(rng, (20_000, 64), np.int8), scale=0.01)
    inputs = [builder.input("x", (32, 64)), builder.input("rows", (32, 50), np.int32), weights]
    scores = builder.custom("SPARSE_OUTPUT_FULLY_CONNECTED", inputs, builder.tensor((32, 50)))
    builder.output(builder.custom("Peak", [scores], builder.tensor((32, 50), name="peaks")))
    (tmp_path / "ops.py").write_text(OPS)
    module = compiled(builder, "--ops", "ops.py", "--threads", threads)

    interpreter = flatlite.Interpreter(model_content=builder.build(), ops=load_ops("ops.py"))
    calls = random_calls(interpreter)
    for _, feed in calls:
        feed["rows"] = rng.integers(0, 20_000, (32, 50), np.int32)
    assert_same_bytes(with_only_numpy(calls), interpreter, calls)

    _, feed = calls[0]
    feed["rows"][20, 7] = -123_456
    with pytest.raises(flatlite.OpError) as expected:
        interpreter.run(**feed)
    ours = module.Interpreter()
    with pytest.raises(RuntimeError, match="-123456") as raised:
        ours.run(**feed)
    assert str(raised.value) == str(expected.value)
    assert ours.run(**calls[1][1])["peaks"].shape == (32, 50)


def test_a_loop_on_threads_at_a_given_shape(compiled, with_only_numpy):
    builder = flatlite.ModelBuilder()
    condition, body = builder.subgraph(), builder.subgraph()
    count, _ = condition.input("count", (), np.int32), condition.input("x", (-1, 64))
    condition.output(condition.op("LESS", [count, np.int32(5)], condition.tensor((), bool)))
    count, x = body.input("count", (), np.int32), body.input("x", (-1, 64))
    weights = random_array(np.random.default_rng(0), (64, 64), np.float32) / 8
    body.output(body.op("ADD", [count, np.int32(1)]), body.op("TANH", [body.op("FULLY_CONNECTED", [x, weights])]))
    outputs = [builder.tensor((), np.int32, name="count"), builder.tensor((-1, 64), name="y")]
    indices = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    builder.op("WHILE", [np.int32(0), builder.input("x", (-1, 64))], outputs, **indices)
    builder.output(*outputs)
    compiled(builder, "--shape", "x=300x64", "--threads", 2)

    interpreter = flatlite.Interpreter(model_content=builder.build())
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], (300, 64))
    calls = random_calls(interpreter)
    assert_same_bytes(with_only_numpy(calls), interpreter, calls)


def test_a_model_with_nothing_to_run(compiled):
    builder = flatlite.ModelBuilder()
    constant = builder.op("ADD", [np.int64([1, 2]), np.int64(3)], builder.tensor((2,), np.int64, name="sum"))
    builder.output(builder.input("x", (), np.complex64), builder.input("none", (0, 2), bool), constant)
    results = compiled(builder).Interpreter().run(np.complex64(1j), np.zeros((0, 2), bool))
    assert (results["x"], results["none"].shape, results["sum"].tolist()) == (1j, (0, 2), [4, 5])
