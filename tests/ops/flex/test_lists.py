"""Tensor lists and tensor arrays, against TensorFlow."""

import numpy as np
import pytest

from flatlite import Interpreter, LimitError, Limits, ModelBuilder
from flatlite.ops.flex.lists import TensorList
from tests.support.flex_layers import add_flex
from tests.support.tensorflow_graphs import Steps
from tests.support.tensorflow_oracle import noise, strings

FLOATS = {"element_dtype": "float32"}
X, ITEM = noise(4, 2), noise(2)
ROWS = [X, noise(4, dtype=np.int64), noise(4, 1, 2, dtype=bool), noise(4, 0), strings("a", "", "bc", "d")]


def longs(*values):
    return np.array(values, np.int64)


@pytest.fixture
def t():
    return Steps()


def full(t, x=X, shape=-1):
    return t.TensorListFromTensor(x, shape)


def blank(t, shape=-1, count=3):
    return t.TensorListReserve(shape, count, **FLOATS)


def stack(t, items, shape=-1, **attributes):
    return t.TensorListStack(items, shape, **FLOATS | attributes)


def get(t, items, index, shape=-1):
    return t.TensorListGetItem(items, index, shape, **FLOATS)


@pytest.mark.parametrize("x", ROWS)
def test_lists_of_each_type(t, x):
    typed = {"element_dtype": "string" if x.dtype == object else x.dtype.name}
    items = t.TensorListFromTensor(x, list(x.shape[1:]))
    changed = t.TensorListPushBack(t.TensorListSetItem(items, 1, x[3, ...]), x[0, ...])
    shorter = t.TensorListPopBack(changed, -1, **typed)
    t.check(
        *(t.TensorListStack(each, -1, **typed) for each in (items, changed, shorter, t.TensorListResize(items, 6))),
        shorter.second,
        t.TensorListLength(changed),
        t.TensorListGetItem(changed, 1, -1, **typed),
        t.TensorListGather(changed, [4, 1, 1], -1, **typed),
        t.TensorListGather(changed, [], -1, **typed),
    )


def test_an_item_that_is_not_set_is_zeros_of_whatever_shape_is_known(t):
    one_set = t.TensorListSetItem(blank(t), 1, ITEM)
    t.check(
        *(get(t, blank(t, [2]), 0), get(t, blank(t, [-1, 2]), 0, [3, -1]), get(t, one_set, 2)),
        *(stack(t, blank(t, [2]), num_elements=3), stack(t, blank(t), [2]), stack(t, one_set)),
        stack(t, blank(t, [2], 0)),
        t.TensorListGather(one_set, [1, 0], -1, **FLOATS),
        t.TensorListPopBack(blank(t), [2], **FLOATS).second,
    )


def test_items_may_differ_in_shape(t):
    items = t.TensorListPushBack(t.TensorListPushBack(t.EmptyTensorList(-1, 2, **FLOATS), X), ITEM)
    t.check(get(t, items, 0), get(t, items, 1), stack(t, t.TensorListResize(items, 1)))


def test_the_element_shape(t):
    lists = blank(t), blank(t, [-1, 2]), blank(t, []), full(t, X, [-1]), full(t, X, longs(2))
    t.check(*(t.TensorListElementShape(items, shape_type=type) for items in lists for type in ("int32", "int64")))


def test_scattering(t):
    lists = [
        t.TensorListScatter(X, [5, 0, 2, 0], [2]),
        *(t.TensorListScatterV2(X, [3, 0, 2, 1], -1, count) for count in (-1, 4, 6)),
        t.TensorListScatterIntoExistingList(full(t), noise(2, 2), [4, 1]),
        t.TensorListSetItem(full(t), 5, ITEM, resize_if_index_out_of_bounds=True),
    ]
    t.check(*(stack(t, items) for items in lists))


def test_splitting_and_concatenating(t):
    pieces = t.TensorListSplit(X, [-1, 2], longs(1, 0, 3))
    holed = t.TensorListSetItem(blank(t, [-1, 2]), 1, X)
    joined = [
        t.TensorListConcat(pieces, **FLOATS),
        t.TensorListConcatV2(blank(t), [1, 2], longs(), **FLOATS),
        t.TensorListConcatV2(holed, -1, longs(1), **FLOATS),
        t.TensorListConcat(blank(t, count=0), element_shape=[None, 2], **FLOATS),
        t.TensorListConcatV2(holed, -1, longs(1, 4, 2), **FLOATS),
        t.TensorListConcatV2(blank(t, [-1, 2], 0), -1, longs(), **FLOATS),
    ]
    t.check(get(t, pieces, 1), get(t, pieces, 2), *joined, *(each.second for each in joined))


def test_a_vector_of_lists(t):
    both = t.Pack([full(t), full(t, noise(1, 2))])
    longer = t.TensorListConcatLists(t.TensorListPushBackBatch(both, noise(2, 2)), both, **FLOATS)
    first = t.Unpack(longer, num=2)
    t.check(stack(t, first), stack(t, first.second))


def test_the_sums_and_zeros_of_gradients(t):
    holed = t.TensorListSetItem(blank(t, [2], 4), 2, ITEM)
    t.check(stack(t, t.AddN([holed, full(t), holed])), stack(t, t.ZerosLike(full(t))))


def test_a_list_of_lists(t):
    outer = t.TensorListPushBack(t.EmptyTensorList(-1, -1, element_dtype="variant"), full(t))
    twice = t.AddN([outer, outer, t.ZerosLike(outer)])
    t.check(stack(t, t.TensorListPopBack(twice, -1, element_dtype="variant").second))


def array(t, size=4, **attributes):
    return t.TensorArrayV3(size, dtype="float32", **attributes)


def written(t, **attributes):
    handle = array(t, **attributes)
    return handle, t.TensorArrayScatterV3(handle, [2, 0, 3, 1], X, handle.second)


def read(t, handle, flow, index):
    return t.TensorArrayReadV3(handle, index, flow, dtype="float32")


def test_writing_and_reading_an_array(t):
    handle, flow = written(t, dynamic_size=True, clear_after_read=False, identical_element_shapes=True)
    flow = t.TensorArrayWriteV3(handle, 5, ITEM, flow)
    results = [read(t, handle, flow, index) for index in (0, 0, 4, 5)]
    results += [t.TensorArraySizeV3(handle, flow), t.TensorArrayGatherV3(handle, [5, 1], flow, dtype="float32")]
    t.TensorArrayCloseV3(handle)
    t.check(*results)


def test_splitting_and_concatenating_an_array(t):
    handle, empty = array(t, 3), array(t, 0)
    joined = t.TensorArrayConcatV3(handle, t.TensorArraySplitV3(handle, X, longs(3, 0, 1), ITEM[0]), dtype="float32")
    t.check(
        *(joined, joined.second),
        t.TensorArrayConcatV3(empty, empty.second, dtype="float32", element_shape_except0=[2]),
        t.TensorArrayGatherV3(empty, [], empty.second, dtype="float32", element_shape=[2]),
    )


def test_an_array_s_gradient_sums_what_is_written(t):
    handle, flow = written(t)
    for source in "aab":
        t.TensorArrayWriteV3(t.TensorArrayGradV3(handle, flow, source=source), 1, ITEM, flow)
    gradients = [t.TensorArrayGradV3(handle, flow, source=source) for source in "ab"]
    gradients.append(t.TensorArrayGradWithShape(handle, flow, [3], source="c"))
    t.check(*(t.TensorArrayGatherV3(each, [0, 1], flow, dtype="float32") for each in gradients))


def read_twice(t):
    handle, flow = written(t)
    return [read(t, handle, flow, 1) for _ in range(2)][-1]


def write(t, index, item, handle, flow=ITEM[0]):
    return t.TensorArrayWriteV3(handle, index, item, flow)


REFUSED = [
    ("cannot have -1 items", lambda t: blank(t, count=-1)),
    ("list of sizes", lambda t: blank(t, [-2])),
    ("outside a list of 4", lambda t: get(t, full(t), 4)),
    ("outside a list of 4", lambda t: t.TensorListSetItem(full(t), 4, ITEM)),
    ("outside a list of 4", lambda t: t.TensorListGather(full(t), [0, 4], -1, **FLOATS)),
    ("outside a list of 3", lambda t: t.TensorListScatterV2(X, [0, 1, 2, 3], -1, 3)),
    ("outside a list", lambda t: t.TensorListScatter(X, [0, 1, 2, -1], -1)),
    ("do not match the rows", lambda t: t.TensorListScatter(X, [0, 1], -1)),
    ("does not fit", lambda t: t.TensorListSetItem(blank(t, [3]), 0, ITEM)),
    ("does not fit", lambda t: full(t, X, [3])),
    ("does not fit", lambda t: stack(t, t.TensorListPushBack(full(t), X))),
    ("does not fit", lambda t: t.TensorListConcat(t.TensorListPushBack(full(t), X), **FLOATS)),
    ("no rows", lambda t: full(t, ITEM[0])),
    ("shape is unknown", lambda t: stack(t, blank(t))),
    ("shape is unknown", lambda t: get(t, blank(t, [-1]), 0)),
    ("not set is unknown", lambda t: t.TensorListConcat(blank(t, [-1, 2]), **FLOATS)),
    ("scalars cannot", lambda t: t.TensorListConcat(full(t, ITEM), **FLOATS)),
    ("expected 3", lambda t: stack(t, full(t), num_elements=3)),
    ("is full", lambda t: t.TensorListPushBack(t.EmptyTensorList(-1, 0, **FLOATS), X)),
    ("is empty", lambda t: t.TensorListPopBack(blank(t, [2], 0), -1, **FLOATS)),
    ("do not split", lambda t: t.TensorListSplit(X, -1, longs(1, 1))),
    ("cannot be added", lambda t: t.AddN([full(t), blank(t)])),
    ("read twice", read_twice),
    ("written twice", lambda t: write(t, 1, ITEM, *written(t))),
    ("outside a list of 4", lambda t: write(t, 4, ITEM, array(t))),
    ("does not fit", lambda t: write(t, 0, ITEM, array(t, element_shape=[3]))),
    ("does not fit", lambda t: write(t, 4, X, *written(t, dynamic_size=True, identical_element_shapes=True))),
    ("shape is unknown", lambda t: read(t, array(t), ITEM[0], 0)),
    ("has 4 items", lambda t: t.TensorArraySplitV3(array(t), X, longs(2, 2), ITEM[0])),
]


@pytest.mark.parametrize(("problem", "fault"), REFUSED)
def test_what_tensorflow_refuses(t, problem, fault):
    fault(t)
    t.check(t.TensorListLength(full(t)), refusal=problem)


def test_a_list_is_like_python_s_and_never_changes():
    rng, history = np.random.default_rng(0), [(TensorList(Limits(), length=70_000), {})]
    for number in range(50):
        items, expected = history[rng.integers(len(history))]
        index = int(rng.choice([0, 255, 256, 65_535, 65_536, 69_999]))
        history.append((items.replaced(index, np.int64(number)), expected | {index: number}))
    for items, expected in history:
        assert dict(items.entries()) == {index: items[index] for index in expected} == expected


def test_setting_an_item_shares_the_others():
    items = TensorList(Limits(), length=2).replaced(0, X)
    assert items.replaced(1, X)[0] is items[0] is not X


@pytest.mark.parametrize(("shape", "count"), [([1], 2**31 - 1), ([2**20, 2**20], 1)])
def test_a_list_keeps_to_the_limits(shape, count):
    builder = ModelBuilder()
    items, out = builder.tensor((), "VARIANT"), builder.tensor()
    add_flex(builder, "TensorListReserve", [np.int32(shape), builder.input("count", (), np.int32)], [items])
    add_flex(builder, "TensorListStack", [items, np.int32(-1)], [out])
    builder.output(out)
    with pytest.raises(LimitError, match="tensor_bytes"):
        Interpreter(model_content=builder.build()).run(np.int32(count))
