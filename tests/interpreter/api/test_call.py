import numpy as np
import pytest

import flatlite
from flatlite import ModelBuilder
from tests.support.small_models import accumulator, chain, floats, load, one_op, ramp, reshape, rnn

X = ramp(1, 3)


def difference():
    builder = ModelBuilder()
    a, b = builder.input("a", [1, 2]), builder.input("self", [1, 2])
    builder.output(builder.op("SUB", [a, b], builder.tensor([1, 2], name="y")))
    return builder


def test_tensor_names_and_signature_names_both_work():
    interpreter = load(chain(), allocate=False)
    for results in (interpreter.run(X), interpreter.run(x=X), interpreter.run(value=X)):
        assert list(results) == ["y"]
        assert results["result"].tolist() == [[2, 4, 6]]
    with pytest.raises(KeyError, match="only"):
        results["other"]


def test_outputs_with_the_same_name_or_none_are_all_returned():
    builder = ModelBuilder()
    x = builder.input("x", [1])
    builder.output(*(builder.op("NEG", [x], builder.tensor([1], name=name)) for name in ("y", "y", "")))
    assert list(load(builder).run(floats(1))) == ["y", "y_1", "output_2"]


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ((), {}, "no array was given for"),
        ((X, X), {}, "2 arrays"),
        ((), {"z": X}, "no input 'z'.*'value' or 'x'"),
        ((X,), {"value": X}, "twice"),
        ((X.astype(float),), {}, "float64"),
        ((ramp(1, 4),), {}, r"expects shape \[1, 3\], but was given \[1, 4\]"),
        ((ramp(3),), {}, "batch axis"),
    ],
)
def test_wrong_inputs_are_explained(arrays, named, message):
    with pytest.raises(flatlite.ArgumentError, match=message):
        load(chain()).run(*arrays, **named)


def test_free_sizes_follow_the_input_and_fixed_ones_an_explicit_resize():
    interpreter = load(chain([1, -1]))
    assert [interpreter.run(ramp(1, size))["y"].shape for size in (5, 0, 2)] == [(1, 5), (1, 0), (1, 2)]
    interpreter = load(chain())
    interpreter.resize_tensor_input(0, [1, 5])
    assert [interpreter.run(ramp(*shape))["y"].shape for shape in ([1, 5], [2, 5], [1, 3])] == [(1, 5), (2, 5), (1, 3)]


def test_samples_of_a_batch_1_model_never_mix():
    interpreter = load(one_op("SUM", [1, 3], np.int32([0, 1]), out=[]))
    assert interpreter.run(ramp(2, 3))["y"].tolist() == [3, 12]


def test_an_unbatched_input_is_shared_and_unequal_batches_are_refused():
    interpreter = load(difference())
    assert interpreter.run(ramp(2, 2), self=floats([1, 1]))["y"].tolist() == [[-1, 0], [1, 2]]
    with pytest.raises(ValueError, match="different numbers of samples"):
        interpreter.run(ramp(2, 2), ramp(3, 2))


def test_a_graph_that_cannot_be_resized_runs_sample_by_sample():
    builder = reshape([-1, 4], [2, 2], [2, 2])
    builder.signature()
    interpreter = load(builder)
    assert interpreter.run(ramp(3, 4))["y"].tolist() == ramp(3, 2, 2).tolist()
    assert interpreter.get_signature_runner()(x=ramp(3, 4))["y"].tolist() == ramp(3, 2, 2).tolist()


def test_results_that_cannot_be_joined_are_refused():
    interpreter = load(one_op("WHERE", [1, 2], dtype=bool, out=[1, 2], out_dtype=np.int64))
    with pytest.raises(ValueError, match="one at a time"):
        interpreter.run(np.array([[True, True], [True, False]]))


def test_state_does_not_leak_between_samples():
    interpreter, batch = load(rnn()), floats([1, 2], [3, 4])
    assert interpreter.run(batch)["y"].tolist() == batch.tolist()
    assert interpreter.run(batch)["y"].tolist() == (2 * batch).tolist()


def test_a_batch_cannot_share_a_resource_variable():
    with pytest.raises(ValueError, match="state for one sample"):
        load(accumulator()).run(ramp(2, 2))


def test_state_carries_from_run_to_run():
    interpreter = load(accumulator(), allocate=False)
    assert [next(iter(interpreter.run(floats([1, 2])).values())).tolist() for _ in "12"] == [[[11, 12]], [[12, 14]]]


def test_a_refused_shape_changes_nothing():
    interpreter = load(one_op("ADD", [1, -1], floats(1, 2)))
    interpreter.run(ramp(1, 2))
    with pytest.raises(ValueError, match=r"cannot take 'x' as \[1, 3\].*ADD"):
        interpreter.run(ramp(1, 3))
    interpreter.invoke()
    assert interpreter.get_tensor(1).tolist() == [[1, 3]]
