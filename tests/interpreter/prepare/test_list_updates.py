import numpy as np
import pytest

import flatlite
from flatlite import ModelBuilder
from tests.support.oracle import assert_same, litert, run
from tests.support.small_models import load, ramp


def ints(*values):
    return np.array(values, np.int32)


def set_item(shape=(4, 2, 3), axis=0, length=1, *, gap=None, index_shape=(), shift=0, shows_head=False, **options):
    """concatenate(x[:i], item, x[i + gap:]), where i is the last input plus `shift`."""
    builder, rank = ModelBuilder(), len(shape)
    x = builder.input("x", shape)
    item = builder.input("item", [length if a == axis else n for a, n in enumerate(shape)])
    given = builder.input("i", index_shape, np.int32)
    index = builder.op("ADD", [given, np.int32(shift)]) if shift else given
    after = builder.op("ADD", [np.int32(shift + (length if gap is None else gap)), given], builder.tensor([], np.int32))

    def vector(number, fill):
        one = builder.op("RESHAPE", [number, ints(1)], builder.tensor([1], np.int32))
        parts = [one if a == axis else ints(fill) for a in range(rank)]
        return builder.op("CONCATENATION", parts, builder.tensor([rank], np.int32))

    head = builder.op("SLICE", [x, ints(*[0] * rank), vector(index, -1)], builder.tensor([-1] * rank, name="head"))
    tail = builder.op("SLICE", [x, vector(after, 0), ints(*[-1] * rank)], builder.tensor([-1] * rank))
    builder.output(builder.op("CONCATENATION", [head, item, tail], axis=axis, **options), *[head] * shows_head)
    return builder


def inputs_of(interpreter, index):
    x, item, number = (detail["shape"] for detail in interpreter.get_input_details())
    return [ramp(*x) - 3, -ramp(*item), np.full(number, index, np.int32)]


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
@pytest.mark.parametrize(
    ("arguments", "is_static"),
    [
        ({}, True),
        ({"shape": (4,)}, True),
        ({"shape": (2, 5, 3), "axis": 1, "length": 2}, True),
        ({"index_shape": (1,)}, True),
        ({"shape": (5, 2), "shift": 1}, True),
        ({"gap": 0}, False),
        ({"shows_head": True, "shift": 1}, False),
    ],
)
def test_only_a_true_replacement_gets_fixed_shapes(arguments, is_static, resolver):
    model = set_item(**arguments).build()
    interpreter = load(model)
    assert ("numpy" not in interpreter.backends()) == is_static
    for index in range(3):
        inputs = inputs_of(interpreter, index)
        assert_same(run(flatlite, model, inputs, resolver), run(litert, model, inputs))


def test_a_fused_activation_is_kept():
    interpreter = load(set_item(fused_activation_function="RELU"))
    assert min(y.min() for y in interpreter.run(*inputs_of(interpreter, 1)).values()) == 0


def test_the_ops_that_it_replaces_count_as_folded():
    assert load(set_item()).backends() == ["folded"] * 3 + ["native"] + ["folded"] * 3 + ["native"]


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
@pytest.mark.parametrize("index", [-2, -1, 4, 2**31 - 1])
def test_an_index_outside_the_list_is_an_error(index, resolver):
    interpreter = load(set_item(), experimental_op_resolver_type=flatlite.OpResolverType[resolver])
    with pytest.raises(flatlite.OpError, match=f"index {index} is outside 0..3"):
        interpreter.run(*inputs_of(interpreter, index))


@pytest.mark.parametrize("preserve", [False, True])
def test_the_slices_can_still_be_read(preserve):
    interpreter = load(set_item(), experimental_preserve_all_tensors=preserve)
    inputs = inputs_of(interpreter, 2)
    for index, value in enumerate(inputs):
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    head = next(detail["index"] for detail in interpreter.get_tensor_details() if detail["name"] == "head")
    np.testing.assert_array_equal(interpreter.get_tensor(head), inputs[0][:2])


def test_a_converted_keras_rnn_is_native(shared):
    assert "numpy" not in flatlite.Interpreter(shared / "models/captcha_ocr_while_dynamic_int8.tflite").backends()
