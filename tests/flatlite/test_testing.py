import numpy as np
import pytest

import flatlite
from flatlite.interpreter.delegates import Delegate, Executable
from flatlite.testing import Operand, compare_backends, run_op
from tests.support.small_models import chain, floats, load, ramp


class Multiplier(Delegate):
    name = "multiplier"

    def __init__(self, error):
        self.error = error

    def declines(self, node):
        return None if node.name == "MUL" else "it only multiplies"

    def compile(self, partition):
        (node,) = partition.nodes
        x, factor, out = node.inputs[0], node.inputs[1].value + self.error, node.outputs[0]
        return Executable(lambda arrays: lambda: np.multiply(arrays[x], factor, out=arrays[out]))


@pytest.mark.parametrize(
    ("name", "arrays", "options", "expected"),
    [
        ("ADD", [floats(1, -5), floats(2)], {"fused_activation_function": "RELU"}, floats(3, 0)),
        ("LESS", [floats(1, 5), floats(2)], {}, np.array([True, False])),
        ("RESHAPE", [ramp(4), np.int32([2, 2])], {}, ramp(2, 2)),
        ("SPLIT", [np.int32(0), ramp(6)], {"num_splits": 6}, ramp(6, 1)),
        ("CAST", [floats(1.5)], {"outputs": [np.int32]}, np.int32([1])),
        ("QUANTIZE", [floats(1)], {"outputs": [Operand(np.int8, 0.25, 1)]}, np.int8([5])),
        ("DEQUANTIZE", [Operand(np.int8([5]), 0.25, 1)], {}, floats(1)),
    ],
)
def test_a_builtin_runs_by_name(name, arrays, options, expected):
    np.testing.assert_array_equal(run_op(name, *arrays, **options), expected, strict=True)


def test_a_function_s_outputs_are_inferred():
    @flatlite.custom_op("Above")
    def above(x, *, level):
        return x[x > level], x > level

    values, mask = run_op(above, floats(1, 5), level=2)
    assert (values.tolist(), mask.tolist(), mask.dtype) == ([5], [False, True], bool)


def test_a_prepare_step_gets_the_keywords_that_it_gets_in_a_model():
    @flatlite.custom_op("Negate")
    class Negate:
        run = staticmethod(np.negative)

        @classmethod
        def prepare(cls, x, *, out, outputs, all_options, raw_options, sparse_inputs):
            return flatlite.Prepared(cls(), [x])

    assert run_op(Negate, np.float32([1, -2])).tolist() == [-1, 2]


def test_mistakes_are_our_errors():
    with pytest.raises(flatlite.OpError, match="not registered"):
        run_op("Unknown", floats(1))
    with pytest.raises(flatlite.OpError, match="ADD"):
        run_op("ADD", floats(1, 2), floats(1, 2, 3))
    with pytest.raises(flatlite.ArgumentError, match="colour"):
        run_op("ADD", floats(1), floats(1), colour=1)


def test_agreeing_back_ends_are_listed(tmp_path):
    chain().save(tmp_path / "chain.tflite")
    for model in (chain(), chain().build(), tmp_path / "chain.tflite", str(tmp_path / "chain.tflite")):
        assert compare_backends(model, x=ramp(1, 3), delegates=[Multiplier(0)])[1] == "multiplier"
    two = Operand(floats(2), constant=True)
    assert compare_backends("MUL", floats(1, np.nan), two, delegates=[Multiplier(0)]) == ["multiplier"]


def test_a_difference_is_traced_to_its_op():
    with pytest.raises(
        AssertionError, match=r"(?s)'y': 3 of 3 .* at \[0, 0\] it is 3.0, expected 2.0.*op 1 \(MUL\) on mul"
    ):
        compare_backends(chain(), ramp(1, 3), delegates=[Multiplier(1)])


def test_refusals_give_each_delegate_s_reason():
    interpreter = load(chain(), allocate=False, experimental_delegates=[Multiplier(0)])
    assert [reasons.get("multiplier") for reasons in interpreter.refusals()] == ["it only multiplies", None]
