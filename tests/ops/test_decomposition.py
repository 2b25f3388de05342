"""Ops that are written as builtin ones, in whole models and under each tool."""

import json
import pickle

import numpy as np
import pytest

import flatlite
from flatlite import Interpreter, ModelBuilder, OpError
from flatlite.interpreter.compilation.context import BuildContext
from flatlite.interpreter.delegates.onnxruntime import OnnxRuntime
from flatlite.tools.cli import exit_code
from tests.support.flex_layers import add_flex, run_flex
from tests.support.tensorflow_oracle import noise, strings

WEIGHTS = noise(6, 4)


def flex(builder, name, *inputs, dtype=np.float32, **attributes):
    add_flex(builder, name, inputs, [out := builder.tensor((), dtype, name=name)], **attributes)
    return out


def flattening():
    """softsign(x.reshape(len(x) * 2, 6) @ WEIGHTS), with the shape worked out by Flex ops."""
    builder, i = ModelBuilder(), np.int32
    x = builder.input("x", [-1, 4, 3])
    shape = flex(builder, "Shape", x, dtype=i)
    batch = flex(builder, "StridedSlice", shape, *i([[0], [1], [1]]), dtype=i, shrink_axis_mask=1)
    rows = flex(builder, "Mul", batch, i(2), dtype=i)
    six = flex(builder, "Sub", flex(builder, "Prod", i([2, 4]), i([0]), dtype=i), i(2), dtype=i)
    target = flex(builder, "Cast", flex(builder, "Pack", rows, six, dtype=i), dtype=np.int64)
    product = flex(builder, "Einsum", flex(builder, "Reshape", x, target), WEIGHTS, equation="ij,jk->ik")
    builder.output(builder.op("RELU", [flex(builder, "Softsign", product)], builder.tensor([-1, 4], name="y")))
    return builder


def check(interpreter, batch=1):
    x = noise(batch, 4, 3)
    product = x.reshape(-1, 6) @ WEIGHTS
    np.testing.assert_allclose(interpreter.run(x)["y"], np.maximum(product / (1 + abs(product)), 0), atol=1e-6)


def test_shape_arithmetic_folds_and_is_planned_once_for_varying_sizes(monkeypatch):
    interpreter = Interpreter(model_content=flattening().build())
    for batch in 1, 9:
        check(interpreter, batch)
        assert interpreter.backends() == ["folded"] * 7 + ["native"] * 4
    monkeypatch.delattr(BuildContext, "prepare")
    check(interpreter, 11)


def test_an_interpreter_is_pickled():
    check(interpreter := Interpreter(model_content=flattening().build()))
    check(pickle.loads(pickle.dumps(interpreter)))


def test_a_delegate_takes_the_builtin_ops_among_them():
    check(interpreter := Interpreter(model_content=flattening().build(), experimental_delegates=[OnnxRuntime()]))
    assert interpreter.backends()[-4:] == ["native"] * 3 + ["onnxruntime"]


def test_the_commands(tmp_path, capsys):
    flattening().save(path := tmp_path / "model.tflite")
    assert exit_code(["inspect", str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["multiply_adds"] == 2 * 6 * 4
    assert exit_code(["compare", str(path)]) == 0


def test_outputs_that_no_part_writes():
    builder = ModelBuilder()
    x, outputs = builder.input("x", [2]), [builder.tensor(name=name) for name in "abc"]
    add_flex(builder, "IdentityN", [x, np.float32([7]), x], outputs)
    builder.output(*outputs)
    interpreter = Interpreter(model_content=builder.build())
    assert [y.tolist() for y in interpreter.run(np.float32([1, 2])).values()] == [[1, 2], [7], [1, 2]]
    assert interpreter.backends() == ["native"]


def test_a_user_s_op_overrides_ours_and_gets_the_attributes():
    @flatlite.custom_op("FlexEinsum")
    def einsum(a, b, *, equation):
        return np.full((2, 4), len(equation), np.float32)

    interpreter = Interpreter(model_content=flattening().build(), ops=[einsum])
    np.testing.assert_allclose(interpreter.run(noise(1, 4, 3))["y"], np.full((2, 4), 0.9), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("Unheard", [noise(2)], {}, r"not registered: 'FlexUnheard'.*custom_op\('FlexUnheard'\)"),
        ("Erf", [np.int32([1])], {}, r"\(FlexErf\): type int32 is not supported, only float32, float64"),
        ("Sum", [strings("a"), np.int32(0)], {}, "type string is not supported"),
        ("Einsum", [noise(2)], {}, r"needs \['equation'\]"),
        ("Einsum", [noise(2)], {"equation": "i->j"}, "a label that no input has"),
        ("MirrorPad", [noise(2), np.int32([[1, 1]])], {"mode": "WRAP"}, "WRAP"),
        ("DivNoNan", [noise(2)], {}, "it has 1 inputs, expected 2"),
    ],
)
def test_what_cannot_run_is_named(name, inputs, attributes, message):
    with pytest.raises(OpError, match=message):
        run_flex(name, *inputs, **attributes)
