"""Copies, gathers and resizes."""

import numpy as np
import pytest

from flatlite import OpError
from tests.support.compiled import HOST, Tensor, around, assert_native, ints, invoke, load
from tests.support.layers import choice, sizes
from tests.support.oracle import assert_same, random_array

TYPES = "float32", "int8", "int16", "int64"


def test_rearranging(cases, target):
    rng = cases.rng

    def source(*leading, types=(*TYPES, "bool")):
        return cases.input(
            (*leading, choice(rng, 2, 3, around(rng, target.lanes), around(rng, 64))), choice(rng, *types)
        )

    for step in 2, choice(rng, 3, 4, 5), -1, choice(rng, -2, -4, -7):
        cases.slice(source(3), slice(1, None), slice(None, None, step))
    cases.transpose(source(2, choice(rng, 2, 4, 19)), *choice(rng, (2, 0, 1), (0, 2, 1), (2, 1, 0)))
    cases.op("TILE", [source(2), ints(2, 3)])
    cases.op("REVERSE_V2", [source(3), ints(choice(rng, 0, 1))])
    cases.op("BROADCAST_TO", [cases.input((3, 1), choice(rng, *TYPES)), ints(2, 3, around(rng, target.lanes))])
    cases.op("SPACE_TO_DEPTH", [source(1, 4, 2, types=["float32", "int8"])], block_size=2)
    cases.op("DEPTH_TO_SPACE", [cases.input((1, 2, 3, 4 * choice(rng, 1, 3)), "int8")], block_size=2)
    margins = rng.integers(0, 3, (2, 2), np.int32)
    cases.op("BATCH_TO_SPACE_ND", [source(6, 3, 2, types=["float32", "int8"]), ints(2, 3), margins])
    size = (6 - margins.sum(axis=1)).tolist()
    cases.op("SPACE_TO_BATCH_ND", [source(2, *size, types=["float32", "int8"]), ints(2, 3), margins])
    cases.op("FILL", [ints(3, around(rng, target.lanes)), cases.input((), choice(rng, "float32", "int64"))])
    cases.check(target, tolerance=0)


def test_padding_and_joining(cases, target):
    rng = cases.rng
    x = cases.input((3, around(rng, target.lanes) + 2), choice(rng, *TYPES))
    amounts = [sizes(rng, 2, 0, 2) for _ in x.shape]
    cases.pad(x, amounts)
    cases.pad(x, amounts, "PADV2", [cases.input((1,), x.dtype, x.coding)])
    cases.pad(x, amounts, "MIRROR_PAD", mode=choice(rng, "REFLECT", "SYMMETRIC"))
    cases.join([x, cases.input((3, 0), x.dtype, x.coding), cases.input((3, 1), x.dtype, x.coding)], 1)
    cases.op("PACK", [x, cases.input(x.shape, x.dtype, x.coding)], values_count=2, axis=choice(rng, 0, 1, 2))
    cases.join([cases.input((2, size), "uint8") for size in (3, 256, target.lanes)], 1)  # each with its own scale
    cases.check(target, tolerance=0)


def test_splitting(cases, target):
    x = cases.input((2, 3, 2 * around(cases.rng, target.lanes)))
    for name, inputs, options in ("SPLIT", [ints(2), x.index], {"num_splits": 2}), ("UNPACK", [x.index], {"num": 2}):
        parts = cases.builder.op(name, inputs, [cases.builder.tensor() for _ in range(2)], **options)
        cases.output(*(Tensor(part, (), "float32", {}, name) for part in parts))
    cases.check(target, tolerance=0)


def test_gathers(cases, target):
    rng = cases.rng

    def indices(shape, stop):
        return cases.given(rng.integers(0, stop, shape).astype(choice(rng, "int32", "int64")))

    x = cases.input((3, 5, choice(rng, 2, around(rng, 2 * target.lanes))), choice(rng, *TYPES))
    for axis in range(3):
        cases.op("GATHER", [x, indices(choice(rng, (), (7,), (2, 3)), x.shape[axis])], axis=axis)
    cases.op("GATHER", [x, indices((3, 4), 5)], axis=1, batch_dims=1)
    depth = choice(rng, 1, 2, 3)
    cases.op("GATHER_ND", [x, indices((4, depth), x.shape[:depth])])
    cases.op("SLICE", [x, cases.given(ints(1, 2, 1)), ints(2, 3, x.shape[2] - 1)])
    update = cases.input((2, 1, x.shape[2] - 1), x.dtype, x.coding)
    cases.op("DYNAMIC_UPDATE_SLICE", [x, update, cases.given(ints(*sizes(rng, 3, -2, 6)))])

    ids, width = cases.given(ints(4, 0, 4, 2)), around(rng, target.lanes)
    codes = random_array(rng, (5, width), np.int8)
    tables = codes.astype(np.float32), cases.constant(codes, {"scale": rng.uniform(0.1, 1, choice(rng, 1, 5))})
    for table in tables:
        cases.op("EMBEDDING_LOOKUP", [ids, table], dtype="float32")
    cases.check(target)


INDEXED = {  # the inputs, from a [5, 3] table and the indices; and indices that are right
    "GATHER": (lambda table, indices: [table, indices], [0, 4]),
    "GATHER_ND": (lambda table, indices: [table, indices], [4, 2]),
    "EMBEDDING_LOOKUP": (lambda table, indices: [indices, table], [0, 4]),
    "SLICE": (lambda table, indices: [table, indices, ints(2, 2)], [3, 1]),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "int32") for name in INDEXED), ("GATHER", "int64"), ("GATHER_ND", "int64")]
)
def test_indices_from_data_are_checked(cases, name, dtype):
    (arrange, right), info = INDEXED[name], np.iinfo(dtype)
    cases.op(name, arrange(cases.input((5, 3)), cases.given(np.array(right, dtype))), dtype="float32")
    assert_native(interpreter := load(cases.build()))
    want = invoke(load(cases.build(), None), cases.values)
    for wrong in -1, right[1] + 1, info.min, info.max, info.max // 2 + 1:
        with pytest.raises(OpError, match=rf"{name}.* {wrong} is outside"):
            invoke(interpreter, [cases.values[0], np.array([right[0], wrong], dtype)])
        assert_same(invoke(interpreter, cases.values), want, tolerance=0)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_single_positions_from_data(cases, target, dtype):
    x, expected = cases.input((3, 4, 5, around(cases.rng, target.lanes)), choice(cases.rng, *TYPES)), []
    for index in np.s_[2,], np.s_[:, -1], np.s_[::-2, None, 3, ..., -1], np.s_[1, 0, -5, 0], np.s_[..., 1, ::2]:
        kinds = {"shrink_axis": int, "begin": slice, "end": slice, "new_axis": type(None), "ellipsis": type(...)}
        masks = {f"{name}_mask": sum(2**n for n, e in enumerate(index) if type(e) is kinds[name]) for name in kinds}
        begin = cases.given(np.array([e if type(e) is int else 9 for e in index], dtype))
        steps = np.array([getattr(e, "step", 1) or 1 for e in index], dtype)
        cases.op("STRIDED_SLICE", [x, begin, begin, steps], **masks)
        expected.append(cases.values[0][index])
    assert_same(invoke(cases.check(target, tolerance=0), cases.values), expected, tolerance=0)


@pytest.mark.parametrize("native", [HOST, None])
def test_a_position_from_data_is_clamped_below_and_checked_above(cases, native):
    begin = cases.given(ints(0))
    cases.op("STRIDED_SLICE", [ints(7, 8, 9), begin, begin, ints(1)], shrink_axis_mask=1)
    interpreter = load(cases.build(), native)
    assert [invoke(interpreter, [ints(i)])[0] for i in (-(2**31), -4, -3, -1, 2)] == [7, 7, 7, 9, 9]
    for wrong in 3, 2**31 - 1:
        with pytest.raises(OpError, match=f"{wrong} is outside"):
            invoke(interpreter, [ints(wrong)])


def test_a_split_may_have_an_empty_part(cases):
    parts = [Tensor(cases.builder.tensor(), (2, size), "float32", {}) for size in (3, 0, 2)]
    inputs = [cases.input((2, 5)).index, ints(3, 0, -1), ints(1)]
    cases.builder.op("SPLIT_V", inputs, [part.index for part in parts], num_splits=3)
    cases.output(*parts)
    cases.check(tolerance=0)


def test_resizing(cases, target):
    rng = cases.rng
    for name, dtype in [("RESIZE_NEAREST_NEIGHBOR", choice(rng, "float32", "int8"))] + [
        ("RESIZE_BILINEAR", dtype) for dtype in ("float32", "int8", "uint8", "int16")
    ]:
        x = cases.input((choice(rng, 1, 2), *sizes(rng, 2, 1, 6), choice(rng, 1, 3, around(rng, target.lanes))), dtype)
        size = choice(rng, sizes(rng, 2, 1, 13), [2 * x.shape[1], 3 * x.shape[2]])
        cases.op(name, [x, ints(*size)], **choice(rng, {}, {"align_corners": True}, {"half_pixel_centers": True}))
    cases.check(target)
