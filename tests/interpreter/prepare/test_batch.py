"""What a RESHAPE with a constant shape means once the model's input has been resized."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRt

import flatlite
from tests.support.compiled import ints


def resized_results(interpreter, *arrays):
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]).tolist() for detail in interpreter.get_output_details()]


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def running_sum(target, declared):
    builder = flatlite.ModelBuilder()
    reshaped = builder.op("RESHAPE", [builder.input("x", (1, 4)), ints(*target)], builder.tensor(declared))
    builder.output(builder.op("CUMSUM", [reshaped, np.int32(1)], builder.tensor(declared, name="y")))
    return builder.build()


@pytest.mark.parametrize(
    ("target", "declared"), [((1, -1, 4), (1, 1, 4)), ((1, -1), (1, 4)), ((1, 2, -1), (1, 2, 2)), ((-1, 2), (2, 2))]
)
def test_a_reshape_that_is_valid_means_what_it_does_in_litert(target, declared):
    model = running_sum(target, declared)
    ours, theirs = flatlite.Interpreter(model_content=model), LiteRt(model_content=model)
    for frames in 3, 2, 5, 1:
        assert resized_results(ours, ramp(frames, 4)) == resized_results(theirs, ramp(frames, 4))


def test_a_batch_is_carried_where_litert_fails():
    model, x = running_sum((1, 2, 2), (1, 2, 2)), ramp(3, 4)
    with pytest.raises(RuntimeError):
        resized_results(LiteRt(model_content=model), x)
    assert resized_results(flatlite.Interpreter(model_content=model), x) == [x.reshape(3, 2, 2).cumsum(1).tolist()]


def test_run_keeps_the_samples_of_a_model_with_state_apart():
    builder, one = flatlite.ModelBuilder(), np.ones((1, 1), np.float32)
    sequence = builder.op("RESHAPE", [builder.input("x", (1, 1)), ints(1, -1, 1)], builder.tensor((1, 1, 1)))
    inputs = [sequence, one, one, np.zeros(1, np.float32), builder.variable((1, 1))]
    builder.output(builder.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, builder.tensor((1, 1, 1), name="y")))
    interpreter, x = flatlite.Interpreter(model_content=builder.build()), np.float32([[1], [2], [3]])
    assert [interpreter.run(x)["y"].ravel().tolist() for _ in range(2)] == [[1, 2, 3], [2, 4, 6]]


@pytest.mark.parametrize("target", [(1, -1, 2), (1, 12, 2)])
def test_no_result_depends_on_earlier_batch_sizes(target):
    builder = flatlite.ModelBuilder()
    for name in "xy":
        reshaped = builder.op("RESHAPE", [builder.input(name, (1, 6, 4)), ints(*target)], builder.tensor((1, 12, 2)))
        builder.output(reshaped)

    def outcome(interpreter, sizes):
        try:
            return resized_results(interpreter, *(ramp(size, 6, 4) for size in sizes))
        except flatlite.OpError as error:
            return str(error)

    used = flatlite.Interpreter(model_content=builder.build())
    for sizes in (2, 2), (2, 3), (3, 4), (4, 4), (5, 4), (3, 3), (1, 3), (1, 1):
        assert outcome(used, sizes) == outcome(flatlite.Interpreter(model_content=builder.build()), sizes)
