"""Rounding that reorders near ties is no departure, and hides no real fault."""

import json
from pathlib import Path

import numpy as np
import pytest

from flatlite import ModelBuilder

SCORES = json.dumps([1.0, 0.5, 0.25, 0.5, 1.0, 0.25])  # with ties, which the first index wins
TABLE = np.float32([1, -20, 300, 40, -500, 6])
# ABS, but with the error `e` on the last three scores.
ABS = "a = flatlite.custom_op('ABS')(lambda x: np.abs(x) * np.float32([1, 1, 1, 1 + {e}, 1 + {e}, 1 - {e}]))"


def save_model(op):
    """ABS, the op that chooses, a look-up by its choice, and NEG."""
    b = ModelBuilder()
    scores = b.op("ABS", [b.input("x", (6,))])
    if op == "TOPK_V2":
        choice = b.tensor((3,), np.int32)
        b.op(op, [scores, np.int32(3)], [b.tensor((3,)), choice])
    else:
        choice = b.op(op, [scores, np.int32(0)], b.tensor((), np.int32), output_type="INT32")
    shape = (3,) if op == "TOPK_V2" else ()
    b.output(choice, b.op("NEG", [b.op("GATHER", [TABLE, choice], b.tensor(shape))], b.tensor(shape)))
    b.save("m.tflite")


def blamed(cli, *definitions, flags=()):
    Path("ops.py").write_text("\n".join(["import flatlite, numpy as np", *definitions]))
    ended = cli("compare", "m.tflite", SCORES, "--ops", "ops.py", "--json", *flags)
    first = json.loads(ended.out)["first_departure"]
    assert ended.code == (3 if first else 0)
    return (first and first["name"]), ended.err


@pytest.mark.parametrize("op", ["TOPK_V2", "ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize(("error", "flags"), [(2e-7, ()), (2e-5, ()), (2e-3, ("--tolerance", 0.01))])
def test_reordered_near_ties_are_no_departure(cli, op, error, flags):
    save_model(op)
    culprit, notes = blamed(cli, ABS.format(e=error), flags=flags)
    assert culprit is None
    assert f"near ties in op 1 ({op})" in notes


@pytest.mark.parametrize("op", ["TOPK_V2", "ARG_MAX"])
def test_faults_before_and_after_the_tie_are_blamed(cli, op):
    save_model(op)
    assert blamed(cli, ABS.format(e=0.01))[0] == "ABS"
    assert blamed(cli, ABS.format(e=2e-7), "n = flatlite.custom_op('NEG')(lambda x: x * np.float32(-1.01))")[0] == "NEG"


def test_a_wrong_choice_is_blamed(cli):
    save_model("ARG_MAX")
    wrong = "m = flatlite.custom_op('ARG_MAX')(lambda x, axis, **_: np.int32(np.argmin(x)))"
    assert blamed(cli, ABS.format(e=2e-7), wrong)[0] == "ARG_MAX"


def test_ties_that_quantisation_makes_are_no_departure(cli):
    for name, dtype, quantization in ("float", np.float32, {}), ("int8", np.int8, {"scale": 0.1, "zero_point": 0}):
        b = ModelBuilder()
        weighted = b.op("MUL", [b.input("x", (4,)), np.float32([1, 1.001, 1.002, 1.003])])
        scores = b.tensor((4,), dtype, name="scores", **quantization)
        source = b.op("QUANTIZE", [weighted], b.tensor((4,), dtype, **quantization)) if quantization else weighted
        b.op("RESHAPE", [source, np.int32([4])], scores)
        b.output(b.op("ARG_MAX", [scores, np.int32(0)], b.tensor((), np.int32), output_type="INT32"))
        b.save(f"{name}.tflite")
    ended = cli("compare", "int8.tflite", "[1,1,1,1]", "--vs", "float.tflite")
    assert ended.code == 0
    assert "near ties" in ended.err
