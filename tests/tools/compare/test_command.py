import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from flatlite import ModelBuilder
from flatlite.interpreter.delegates.contract import Delegate, Executable
from flatlite.schema import read_model, write_model
from flatlite.tools.compare.layers import gap


def departure(ended):
    first = json.loads(ended.out)["first_departure"]
    assert ended.code == (3 if first else 0)
    return first and (first["index"], first["name"])


def test_a_faulty_override_is_compared_with_the_builtin(cli, difference):
    Path("wrong.py").write_text("import flatlite\nop = flatlite.custom_op('SUB')(lambda a, b: b - a)")
    assert "No layer departs from numpy" in cli("compare", difference).out
    ended = cli("compare", difference, "[5,7]", "[1,2]", "--ops", "wrong.py")
    assert ended.code == 3
    assert "The first layer that departs from numpy is op 0 (SUB)" in ended.out
    (layer,) = json.loads(cli("compare", difference, "[5,7]", "[1,2]", "--ops", "wrong.py", "--json").out)["layers"]
    assert (layer["max_error"], layer["relative_error"], layer["differing"]) == (10, 2, 2)


def test_custom_ops_serve_both_sides(cli, custom):
    assert departure(cli("compare", custom, "--ops", "ops.py", "--json")) is None


@pytest.mark.parametrize("reference", ["mlperf_resnet8_int8", "mlperf_resnet8_f32"])
def test_a_fault_planted_in_a_real_model_is_found(cli, shared, reference):
    path = shared / "models/mlperf_resnet8_int8.tflite"
    model = read_model(path.read_bytes())
    (graph,) = model.subgraphs
    operators = list(graph.operators)
    operators[5] = replace(operators[5], options={**operators[5].options, "fused_activation_function": "RELU"})
    Path("faulty.tflite").write_bytes(write_model(replace(model, subgraphs=(replace(graph, operators=operators),))))
    flags = shared / "samples/cat.png", "--vs", shared / f"models/{reference}.tflite", "--json", "--delegate", "numpy"
    assert departure(cli("compare", path, *flags)) is None
    assert departure(cli("compare", "faulty.tflite", *flags)) == (5, "CONV_2D")


def test_gap_with_special_values():
    special = np.float32([np.nan, np.inf, 1])
    assert gap(special, special).differing == 0
    assert gap(special, np.float32([0, np.inf, 1])).relative_error == np.inf
    assert gap(np.zeros(2), np.ones(2)).relative_error == np.inf
    assert gap(np.int64([2**62]), np.int64([2**62 + 1])).differing == 1


def plant(op, expression):
    Path("planted.py").write_text(
        f"import flatlite\nimport numpy as np\nop = flatlite.custom_op({op!r})(lambda *x: {expression})"
    )
    return "--ops", "planted.py"


def saved(builder, *outputs, name="model.tflite"):
    for output in outputs:
        builder.output(output)
    builder.save(name)
    return name


def report(ended, code=3):
    assert ended.code == code, ended.err
    return json.loads(ended.out)


def departing_alone(found):
    return [row["index"] for row in found["layers"] if row["own"]["departs"]]


@pytest.mark.parametrize("reference", ["numpy", "litert"])
@pytest.mark.parametrize(("error", "power"), [(2e-5, 40), (1e-6, 400)])
def test_a_small_error_is_blamed_and_not_the_pow_that_amplifies_it(cli, reference, error, power):
    builder = ModelBuilder()
    x = builder.input("x", (1, 4))
    decoy = builder.op("MUL", [builder.op("NEG", [x]), np.float32([1e-9])])  # a larger error, which comes to nothing
    near_one = builder.op("ADD", [builder.op("ABS", [x]), decoy])
    model = saved(builder, builder.op("POW", [near_one, np.float32([power])]))
    Path("planted.py").write_text(
        "import flatlite\n"
        "neg = flatlite.custom_op('NEG')(lambda x: -x * 1.00008)\n"
        f"absolute = flatlite.custom_op('ABS')(lambda x: abs(x) * {1 + error})"
    )
    arguments = "compare", model, "[1,1.01,0.99,1.02]", "--ops", "planted.py", "--vs", reference
    found = report(cli(*arguments, "--json"))
    first, last = found["first_departure"], found["layers"][-1]
    assert (first["index"], first["name"], first["cause"], first["shows_in"]) == (2, "ABS", "amplified", 4)
    assert [row["index"] for row in found["layers"] if row["departs"]] == [2, 4]
    assert first["own"]["relative_error"] == pytest.approx(error, rel=0.1)
    assert last["relative_error"] == pytest.approx(error * power, rel=0.1)
    assert last["own"]["relative_error"] < 1e-5
    assert "is op 2 (ABS) on numpy" in cli(*arguments).out


def test_rounding_that_is_amplified_is_no_departure(cli):
    builder, random = ModelBuilder(), np.random.default_rng(0)
    weights = np.float32(random.random((8, 512)))
    np.save("x.npy", x := np.float32(random.random((1, 512))))
    sums = builder.op("FULLY_CONNECTED", [builder.input("x", x.shape), weights])
    model = saved(builder, builder.op("SUB", [sums, np.float32(x @ weights.T - 0.01)]))
    ended = cli("compare", model, "x.npy", "--vs", "litert", "--json")
    assert report(ended, 0)["outputs"][0]["relative_error"] > 1e-4
    assert "rounding alone grows past the tolerance at op 1" in ended.err
    assert departure(cli("compare", model, "x.npy", "--vs", "litert", "--json", "--tolerance", 1e-4))[0] == 0


@pytest.mark.parametrize("batch", [1, 3])
def test_own_errors_past_several_outputs_folding_and_dynamic_shapes(cli, batch):
    builder = ModelBuilder()
    x = builder.op("ABS", [builder.op("RESHAPE", [builder.input("x", (1, 4)), np.int32([4])])])
    low, high = builder.op("SPLIT", [np.int32(0), x], [builder.tensor((2,)), builder.tensor((2,))], num_splits=2)
    places = builder.op("WHERE", [builder.op("GREATER", [high, builder.op("NEG", [np.float32([-3.5])])])])
    model = saved(builder, builder.op("SUM", [builder.op("GATHER", [low, places]), np.int32([0, 1])]))
    found = report(cli("compare", model, [[1, 2, 3, 4]] * batch, *plant("ABS", "2 * x[0]"), "--json"))
    assert departing_alone(found) == [1]
    assert [row["index"] for row in found["layers"] if row["departs"]] == [1, 2, 2, 4, 5, 6, 7]
    assert departure(cli("compare", model, "[1,2,3,4]", *plant("NEG", "x[0]"), "--json")) == (3, "NEG")


def test_state_starts_afresh_for_the_own_errors(cli, custom):
    found = report(cli("compare", custom, "--ops", "ops.py", *plant("ADD", "x[0] + x[1] + 1"), "--json"))
    assert departing_alone(found) == [0, 2, 4]


def test_own_errors_of_a_quantised_twin(cli):
    def chain(name, dtype, scales):
        builder = ModelBuilder()
        coding = [{"scale": scale, "zero_point": 0} if scale else {} for scale in scales]
        x = builder.input("x", (1, 64), dtype, **coding[0])
        for number, each in enumerate(coding[1:]):
            x = builder.op("ADD", [x, x], builder.tensor((1, 64), dtype, name=f"sum{number}", **each))
        return saved(builder, x, name=name)

    right = chain("float.tflite", np.float32, [None] * 4)
    found = report(cli("compare", chain("a.tflite", np.int8, [1, 2, 4, 8]), "--vs", right, "--json"), 0)
    assert [row["own"]["max_error"] for row in found["layers"]] == [0, 0, 0]
    clipped = chain("b.tflite", np.int8, [1, 0.2, 4, 8])
    found = report(cli("compare", clipped, "--vs", right, "--json"))
    assert (found["first_departure"]["index"], found["first_departure"]["cause"]) == (0, "own")
    assert found["layers"][2]["departs"]
    assert found["layers"][2]["own"]["max_error"] == 0


@pytest.mark.parametrize("spares_kept_tensors", [False, True])
def test_a_fault_of_fusing(cli, monkeypatch, spares_kept_tensors):
    class Fusing(Delegate):
        """Right for one NEG, and wrong for two in a row."""

        name = "fusing"

        def declines(self, node):
            return None if node.name == "NEG" else "not a NEG"

        def compile(self, partition):
            is_wrong = len(partition.nodes) == 2 and not (spares_kept_tensors and len(partition.outputs) == 2)

            def run(arrays):
                value = arrays[partition.inputs[0]]
                for number, node in enumerate(partition.nodes):
                    value = -value + np.float32(number * is_wrong)
                    if node.outputs[0] in partition.outputs:
                        arrays[node.outputs[0]][...] = value

            return Executable(lambda arrays: lambda: run(arrays))

    monkeypatch.setattr("flatlite.interpreter.delegates.find_delegate", lambda name: Fusing())
    builder = ModelBuilder()
    model = saved(builder, builder.op("NEG", [builder.op("NEG", [builder.input("x", (1, 4))])]))
    found = report(cli("compare", model, "--delegate", "fusing", "--json"))
    assert departing_alone(found) == []
    assert found["outputs"][0]["departs"]
    assert (found["first_departure"] or {}).get("cause") == (None if spares_kept_tensors else "fusion")
    assert "fused" in cli("compare", model, "--delegate", "fusing").out


@pytest.mark.parametrize("name", ["captcha_ocr_while_dynamic_int8", "microwakeword_okay_nabu_v2_int8"])
@pytest.mark.slow
def test_loops_and_state_agree_with_litert(cli, shared, name):
    found = report(cli("compare", shared / f"models/{name}.tflite", "--vs", "LiteRT", "--json"), 0)
    assert len(found["layers"]) > 30


def test_litert_with_strings_scalars_and_an_empty_output(cli):
    builder = ModelBuilder()
    word = builder.op("GATHER", [builder.input("words", (2,), object), builder.input("place", (), np.int32)])
    none = builder.op("WHERE", [builder.op("LESS", [builder.input("x", (3,)), np.float32([-1])])])
    found = report(cli("compare", saved(builder, word, none), '["a","bc"]', "--vs", "litert", "--json"), 0)
    assert [(row["size"], row["differing"]) for row in found["outputs"]] == [(1, 0), (0, 0)]


def test_litert_stays_out_of_the_process(cli, difference):
    code = "import sys; from flatlite.tools.cli import exit_code; "
    code += "sys.exit(exit_code(sys.argv[1:]) or 'ai_edge_litert' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "compare", difference, "--vs", "litert"], check=True)


def test_litert_that_cannot_serve(cli, custom, difference, monkeypatch):
    error = cli("compare", custom, "--ops", "ops.py", "--vs", "litert").error
    assert "litert could not run the model" in error
    assert "Atan" in error

    Path("ai_edge_litert").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    Path("ai_edge_litert/__init__.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGTERM)")
    assert "litert could not run the model: it " in cli("compare", difference, "--vs", "litert").error
    Path("ai_edge_litert/__init__.py").write_text("import time; time.sleep(60)")
    assert "did not finish" in cli("compare", difference, "--vs", "litert", "--timeout", 0.5).error

    monkeypatch.setattr("flatlite.tools.compare.foreign.find_spec", lambda name: None)
    assert "pip install ai-edge-litert" in cli("compare", difference, "--vs", "litert").error


def test_where_micro_differs(cli):
    builder = ModelBuilder()
    x = builder.op("ABS", [builder.input("x", (1, 1), np.int8, scale=1.0)])
    weights, out = builder.constant(np.int8([[1]]), scale=0.25), builder.tensor((1, 1), np.int8, scale=1.0)
    model = saved(builder, builder.op("ABS", [builder.op("FULLY_CONNECTED", [x, weights], out)]))
    found = report(cli("compare", model, "[5]", "--vs", "Micro", "--json"))  # 5 / 4 is 2 there
    assert [row["differing"] for row in found["layers"]] == [0, 1, 1]
    assert departing_alone(found) == [1]
    assert "departs from micro is op 1 (FULLY_CONNECTED)" in cli("compare", model, "[5]", "--vs", "micro").out
    for reference, first in ("micro", None), ("numpy", None), (model, None), ("litert", (1, "FULLY_CONNECTED")):
        assert departure(cli("compare", model, "[5]", "--vs", reference, "--numerics", "micro", "--json")) == first


@pytest.mark.parametrize("command", ["run", "inspect", "bench", "compare"])
def test_unknown_numerics(cli, difference, command):
    assert "'tflm' is not litert or micro" in cli(command, difference, "--numerics", "tflm").error


def test_an_override_of_another_runtime_s_op_is_under_test(cli):
    builder = ModelBuilder()
    model = saved(builder, builder.custom("FlexErf", [builder.input("x", (4,))]))
    assert departure(cli("compare", model, *plant("FlexErf", "x[0]"), "--json")) == (0, "FlexErf")


@pytest.mark.parametrize("inputs", [["."], ["[1,2]"] * 3])
def test_only_run_suggests_each(cli, difference, inputs):
    assert "--each" in cli("run", difference, *inputs).error
    for command in "compare", "bench":
        error = cli(command, difference, *inputs).error
        assert "one set of inputs" in error
        assert "--each" not in error
