import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import flatlite
from tests.support import stateful
from tests.support.stateful import KINDS, STORED_BY_RELEASES, counter, step

PICKLES = Path(__file__).parents[1] / "pickles"
PUBLIC_MODULES = {"flatlite", "flatlite.interpreter"}


def through_a_pickle(original):
    """A copy, whose pickle names no internal module."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert module in PUBLIC_MODULES or not module.startswith("flatlite"), f"{module}.{name}"
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(pickle.dumps(original))).load()


@pytest.mark.parametrize("duplicate", [through_a_pickle, copy.deepcopy])
@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_has_every_kind_of_state(kind, resolver, duplicate):
    original = counter(kind, experimental_op_resolver_type=flatlite.OpResolverType[resolver])
    assert [step(original), step(original)] == [1, 2]
    twin = duplicate(duplicate(original))  # the second is made before any op has claimed its state
    assert twin.get_tensor(twin.get_output_details()[0]["index"]).item() == 2
    assert [step(twin), step(twin), step(original)] == [3, 4, 3]
    for interpreter in twin, duplicate(original):
        interpreter.reset_all_variables()
        assert step(interpreter) == 1


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "variable" not in kind.__name__])
def test_a_custom_op_keeps_its_state_from_shape_to_shape(kind):
    interpreter = counter(kind)
    counts = [step(interpreter, np.ones((1, length), np.float32)) for length in (1, 5, 1, 9, 5)]
    interpreter.resize_tensor_input(0, (1, 2))
    counts.append(step(through_a_pickle(interpreter), np.ones((1, 2), np.float32)))
    assert counts == [1, 2, 3, 4, 5, 6]


def test_a_tensor_list_is_stored_as_plain_data():
    builder = flatlite.ModelBuilder()
    inputs = [builder.input("x", (2, 1)), np.int32(-1)]
    builder.output(builder.custom("FlexTensorListFromTensor", inputs, builder.tensor((), "VARIANT")))
    interpreter = flatlite.Interpreter(model_content=builder.build())
    interpreter.run(np.float32([[3], [4]]))
    twin = through_a_pickle(interpreter)
    items = twin.get_tensor(twin.get_output_details()[0]["index"]).item()
    assert [item.tolist() for item in items] == [[3], [4]]


def test_results_and_runners_name_only_public_classes():
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("NEG", [builder.input("x", (1,))], builder.tensor(name="y")))
    builder.signature()
    interpreter = flatlite.Interpreter(model_content=builder.build())
    assert through_a_pickle(interpreter.run(np.float32([2])))["y"] == -2
    assert through_a_pickle(interpreter.get_signature_runner())(x=np.float32([3]))["y"] == -3


def test_a_later_format_is_refused():
    saved = counter(stateful.custom_op).__getstate__()
    with pytest.raises(flatlite.ModelError, match=r"format 99.*upgrade flatlite"):
        object.__new__(flatlite.Interpreter).__setstate__(saved | {"format": 99})


@pytest.mark.parametrize("kind", STORED_BY_RELEASES)
@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_pickles_of_each_format_go_on_counting(version, kind):
    interpreter = pickle.loads((PICKLES / f"format_{version}" / f"{kind.__name__}.pickle").read_bytes())
    assert [step(through_a_pickle(interpreter)), step(interpreter), step(interpreter)] == [3, 3, 4]
    interpreter.reset_all_variables()
    assert step(interpreter) == 1


@pytest.mark.parametrize(("version", "shape"), [(1, (3, 1, 4)), (2, (3, 1, 4)), (3, (1, 3, 4))])
def test_a_stored_batch_keeps_the_meaning_that_it_had(version, shape):
    interpreter, results, timings = pickle.loads((PICKLES / f"format_{version}" / "folded_batch.pickle").read_bytes())
    assert results["y"].shape == shape
    assert np.array_equal(interpreter.run(np.ones((3, 4), np.float32))["y"], results["y"])
    assert "CUMSUM" in timings[-1].names
