import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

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
