import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from tests.support.moving import (
    COMMON,
    Fed,
    assert_refused,
    build,
    check,
    compute,
    indices,
    ints,
    one_of,
    shapes,
    tensors,
    zeros,
)
from tests.support.oracle import assert_matches_litert

TYPES = f"{COMMON} bool float16"


@given(tensors(shapes(1, 5), f"{TYPES} string"), one_of("int32 int64"), st.booleans(), st.data())
def test_slice(x, index_type, is_fed, data):
    begin = data.draw(indices(x.ndim, 0, x.shape, index_type))
    size = data.draw(indices(x.ndim, data.draw(st.sampled_from([-1, 1])), x.shape - begin + 1, index_type))
    size[size == 0] = -1 if is_fed else 0  # LiteRT cannot read back an empty tensor that it sized at run time
    check("SLICE", [Fed(x), Fed(begin) if is_fed else begin, size], [x.dtype])


@given(tensors(shapes(1, 4), f"{TYPES} string"), st.booleans(), st.data())
def test_strided_slice(x, has_ellipsis, data):
    kinds = data.draw(st.lists(one_of("range range shrink_axis"), min_size=1, max_size=x.ndim))
    has_ellipsis &= len(kinds) < x.ndim  # LiteRT gives every ellipsis at least one axis
    for extra in ["ellipsis"] * has_ellipsis + ["new_axis"] * data.draw(st.integers(0, 1)):
        kinds.insert(data.draw(st.integers(0, len(kinds))), extra)
    count = len(kinds)
    begin, end = (data.draw(indices(count, -6, 6)) for _ in range(2))
    strides = ints(*(data.draw(st.sampled_from([1, 1, 2, 3, -1, -2])) for _ in kinds))
    for place, kind in enumerate(kinds):
        if kind == "shrink_axis":
            begin[place], strides[place] = begin[place] % (2 * min(x.shape)) - min(x.shape), 1
    masks = {
        f"{name}_mask": sum(1 << place for place, kind in enumerate(kinds) if kind == name)
        for name in ("shrink_axis", "ellipsis", "new_axis")
    }
    masks |= {f"{name}_mask": data.draw(st.integers(0, 2**count - 1)) for name in ("begin", "end")}
    check("STRIDED_SLICE", [Fed(x), begin, end, strides], [x.dtype], **masks)


@given(tensors([4, 3]), st.integers(-4, 3))
def test_a_row_chosen_at_run_time_has_a_static_shape(x, row):
    inputs = [Fed(x), Fed(ints(row, 0)), Fed(ints(row + 1, 0)), ints(1, 1)]
    builder, values = build("STRIDED_SLICE", inputs, [x.dtype], shrink_axis_mask=1, begin_mask=2, end_mask=2)
    assert_matches_litert(builder, values)
    interpreter = flatlite.Interpreter(model_content=builder.build())
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [3]


@pytest.mark.parametrize(("begin", "length", "stride"), [(1, 4, 1), (-5, 3, 2), (6, -4, -2)])
def test_strided_slice_with_offset(begin, length, stride):
    inputs = [Fed(np.arange(8, dtype=np.int32)), Fed(ints(begin)), ints(length), ints(stride)]
    check("STRIDED_SLICE", inputs, ["int32"], offset=True)


@given(shapes(1), st.integers(1, 3), st.data())
def test_split(shape, count, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = data.draw(tensors([n * count if i == axis % len(shape) else n for i, n in enumerate(shape)]))
    check("SPLIT", [np.int32(axis), Fed(x)], [x.dtype] * count, num_splits=count)


@given(tensors(shapes(1, longest=6)), one_of("int32 int64"), st.data())
def test_split_v(x, size_type, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    cuts = sorted(data.draw(st.lists(st.integers(0, x.shape[axis]), max_size=3)))
    sizes = np.diff([0, *cuts, x.shape[axis]]).astype(size_type)
    if data.draw(st.booleans()):
        sizes[len(sizes) // 2] = -1
    check("SPLIT_V", [Fed(x), sizes, np.int32(axis)], [x.dtype] * len(sizes), num_splits=len(sizes))


@given(tensors(shapes(1), "float32 float16 int8 uint8 int16 int32 bool"), st.data())
def test_unpack(x, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    check("UNPACK", [Fed(x)], [x.dtype] * x.shape[axis], num=x.shape[axis], axis=axis)


@given(tensors(shapes(1), TYPES), st.data())
def test_dynamic_update_slice(x, data):
    update = data.draw(tensors([data.draw(st.integers(1, n)) for n in x.shape], x.dtype))
    start = data.draw(indices(x.ndim, -2, 6, "int32 int64"))
    check("DYNAMIC_UPDATE_SLICE", [Fed(x), Fed(update), Fed(start)], [x.dtype])


def test_an_ellipsis_may_stand_for_no_axis():
    inputs = [Fed(ints(5, 6, 7)), ints(0, 1), ints(0, 3), ints(1, 1)]
    assert compute("STRIDED_SLICE", inputs, ["int32"], ellipsis_mask=1)[0].tolist() == [6, 7]


def test_a_backward_stride_can_pick_one_element():
    inputs = [Fed(ints(5, 6, 7)), ints(1), ints(0), ints(-1)]
    assert compute("STRIDED_SLICE", inputs, ["int32"], shrink_axis_mask=1)[0].tolist() == 6


@pytest.mark.parametrize(
    ("problem", "op", "inputs", "options"),
    [
        ("does not fit", "SLICE", [zeros(4), ints(-1), ints(1)], {}),
        ("does not fit", "SLICE", [zeros(4), ints(5), ints(-1)], {}),
        ("does not fit", "SLICE", [zeros(4), Fed(ints(3)), ints(2)], {}),
        ("does not fit", "SLICE", [zeros(4), Fed(ints(0)), ints(-2)], {}),
        ("stride is zero", "STRIDED_SLICE", [zeros(4), ints(0), ints(1), ints(0)], {}),
        ("outside", "STRIDED_SLICE", [zeros(4), ints(4), ints(5), ints(1)], {"shrink_axis_mask": 1}),
        ("ellipsis", "STRIDED_SLICE", [zeros(4), ints(0, 0), ints(1, 1), ints(1, 1)], {"ellipsis_mask": 3}),
        ("num_splits", "SPLIT", [np.int32(0), zeros(4)], {"num_splits": 0}),
        ("add up", "SPLIT_V", [zeros(4), ints(3), np.int32(0)], {"num_splits": 1}),
        ("outputs", "UNPACK", [zeros(4)], {"num": 4}),
        ("does not fit", "DYNAMIC_UPDATE_SLICE", [zeros(4), zeros(5), ints(0)], {}),
    ],
)
def test_refusals(problem, op, inputs, options):
    assert_refused(problem, op, inputs, **options)
