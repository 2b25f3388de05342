"""The ops of `windows.py` and `indexed_windows.py`, and the bodies that both take."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatlite.schema.builder import ModelBuilder
from tests.support.moving import (
    COMMON,
    Fed,
    assert_refused,
    check,
    compute,
    indices,
    ints,
    one_of,
    shapes,
    tensors,
    zeros,
)


def with_body(op, dtype, **options):
    """A model whose subgraph 1 applies `op` to two scalars, or returns the second."""
    builder = ModelBuilder()
    body = builder.subgraph()
    old, new = body.input("old", (), dtype), body.input("new", (), dtype)
    body.output(body.op(op, [old, new], **options) if op else new)
    return builder


def numbers(data, count, low, high):
    return data.draw(indices(count, low, high)).tolist()


def subset(data, items):
    return [item for item in items if data.draw(st.booleans())]


@given(tensors(shapes(1, shortest=3)), st.data())
def test_pad_and_dilate(x, data):
    fill = data.draw(tensors((), x.dtype))
    low, high, gaps = numbers(data, x.ndim, -1, 3), numbers(data, x.ndim, -1, 3), numbers(data, x.ndim, 0, 3)
    check(
        "STABLEHLO_PAD", [Fed(x), fill], [x.dtype], edge_padding_low=low, edge_padding_high=high, interior_padding=gaps
    )
    check("DILATE", [Fed(x), ints(*gaps) + 1, fill], [x.dtype])


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(-3, 0, [0, 3]), (4, -6, [0, 0, 0]), (-7, 4, [0, 0]), (-9, 0, [])]
)
def test_pad_crops_deeply(low, high, expected):
    options = {"edge_padding_low": [low], "edge_padding_high": [high], "interior_padding": [1]}
    assert compute("STABLEHLO_PAD", [Fed(ints(1, 2, 3)), np.int32(0)], ["int32"], **options)[0].tolist() == expected


@given(shapes(1, 3, 5, 7), one_of("ADD MUL MAXIMUM MINIMUM LOGICAL_AND LOGICAL_OR"), st.data())
def test_stablehlo_reduce_window(shape, op, data):
    x = data.draw(tensors(shape, "bool" if "LOGICAL" in op else "float32 int32 int64"))
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    options = {name: numbers(data, x.ndim, 1, 3) for name in names} | {"padding": numbers(data, 2 * x.ndim, -1, 3)}
    inputs = [Fed(x), data.draw(tensors((), x.dtype))]
    builder = with_body(op, x.dtype)
    check("STABLEHLO_REDUCE_WINDOW", inputs, [x.dtype], builder=builder, body_subgraph_index=1, **options)


@given(shapes(1, 3, 3, 7), one_of("ADD MUL MAXIMUM MINIMUM ALL ANY"), st.data())
def test_reduce_window(shape, function, data):
    x = data.draw(tensors(shape, "bool" if function in ("ALL", "ANY") else f"{COMMON} float64"))
    geometry = [data.draw(indices(x.ndim, 1, 3, "int64")) for _ in range(3)]
    check("REDUCE_WINDOW", [Fed(x), data.draw(tensors((), x.dtype)), *geometry], [x.dtype], reduce_function=function)


def draw_windows(data, x, batch):
    """Index vectors for windows of `x`, and the ways in which gather and scatter lay them out."""
    addressed = data.draw(st.permutations(range(x.ndim)))[: data.draw(st.integers(1, x.ndim))]
    vector_axis = data.draw(st.integers(0, len(batch)))
    shape = (*batch[:vector_axis], len(addressed), *batch[vector_axis:])
    dropped = subset(data, range(x.ndim))
    sizes = [1 if axis in dropped else data.draw(st.integers(1, n)) for axis, n in enumerate(x.shape)]
    rank = len(batch) + x.ndim - len(dropped)
    window_axes = sorted(data.draw(st.permutations(range(rank)))[len(batch) :])
    window, outer = iter(n for axis, n in enumerate(sizes) if axis not in dropped), iter(batch)
    stacked = [next(window if axis in window_axes else outer) for axis in range(rank)]
    return data.draw(indices(shape, -1, 5, "int32 int64")), addressed, vector_axis, dropped, sizes, window_axes, stacked


@given(tensors(shapes(1, 3)), shapes(1, 2), st.data())
def test_stablehlo_gather(x, batch, data):
    starts, addressed, vector_axis, dropped, sizes, window_axes, stacked = draw_windows(data, x, batch)
    check(
        "STABLEHLO_GATHER",
        [Fed(x), Fed(starts)],
        [{"dtype": x.dtype, "shape": stacked}],
        offset_dims=window_axes,
        collapsed_slice_dims=dropped,
        start_index_map=addressed,
        index_vector_dim=vector_axis,
        slice_sizes=sizes,
    )


@given(
    tensors(shapes(1, 3), "float32 int32"), shapes(1, 2), one_of("ADD MULTIPLY MAXIMUM MINIMUM") | st.none(), st.data()
)
def test_stablehlo_scatter(x, batch, op, data):
    starts, addressed, vector_axis, dropped, _, window_axes, stacked = draw_windows(data, x, batch)
    check(
        "STABLEHLO_SCATTER",
        [Fed(x), Fed(starts), Fed(data.draw(tensors(stacked, x.dtype)))],
        [x.dtype],
        builder=with_body(op and f"STABLEHLO_{op}", x.dtype),
        update_window_dims=window_axes,
        inserted_window_dims=dropped,
        scatter_dims_to_operand_dims=addressed,
        index_vector_dim=vector_axis,
        update_computation_subgraph_index=1,
    )


def test_index_vectors_of_one_entry_need_no_axis():
    options = {"collapsed_slice_dims": [0], "start_index_map": [0], "index_vector_dim": 1, "slice_sizes": [1]}
    (picked,) = compute("STABLEHLO_GATHER", [Fed(ints(5, 6, 7)), Fed(ints(2, -1, 9, 1))], ["int32"], **options)
    assert picked.tolist() == [7, 5, 7, 6]


@pytest.mark.parametrize(("op", "options"), [("SUB", {}), ("ADD", {"fused_activation_function": "RELU"}), (None, {})])
def test_a_body_that_is_no_plain_reduction_is_refused(op, options):
    details = {"builder": with_body(op, "float32", **options), "body_subgraph_index": 1, "window_dimensions": [1]}
    assert_refused("its body", "STABLEHLO_REDUCE_WINDOW", [zeros(2), zeros()], **details)


def test_refusals():
    assert_refused("apart", "DILATE", [zeros(2), ints(0), zeros()])
    assert_refused("one entry per axis", "STABLEHLO_PAD", [zeros(2), zeros()], edge_padding_low=[1])
    assert_refused("positive", "REDUCE_WINDOW", [zeros(2), zeros(), ints(1), ints(0), ints(1)], reduce_function="ADD")
    assert_refused("do not fit", "STABLEHLO_GATHER", [zeros(2), ints(0)], start_index_map=[0], slice_sizes=[3])
