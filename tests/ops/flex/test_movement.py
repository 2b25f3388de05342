"""The renamed ops too."""

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder, OpError
from tests.support.flex_layers import add_flex, run_flex
from tests.support.tensorflow_oracle import assert_matches_tensorflow, for_each_op, noise, strings

i, wide = np.int32, np.int64


def moves(x):
    """Each with its inputs and attributes. `x` makes a tensor of a shape."""
    return [
        ("Identity", [x(2)], {}),
        ("IdentityN", [[x(2), x()]], {}),
        ("EnsureShape", [x(2, 3)], {"shape": [None, 3]}),
        ("Reshape", [x(2, 3), wide([-1, 1, 2])], {}),
        ("ExpandDims", [x(2, 3), wide(-2)], {}),
        ("Squeeze", [x(1, 2, 1)], {"axis": [-1]}),
        ("BroadcastTo", [x(2, 1), wide([2, 2, 3])], {}),
        ("Tile", [x(2, 2), wide([2, 1])], {}),
        ("Transpose", [x(2, 1, 2, 1, 1, 3, 2), wide([6, 0, 5, 1, 2, 4, 3])], {}),
        ("ConjugateTranspose", [x(2, 3), i([1, 0])], {}),
        ("ConcatV2", [[x(2, 1), x(2, 0), x(2, 2)], wide(-1)], {}),
        ("Pack", [[x(2), x(2)[::-1]]], {"axis": -1}),
        ("Unpack", [x(3, 2)], {"num": 2, "axis": -1}),
        ("SplitV", [x(2, 4), wide([1, -1, 1]), i(-1)], {"num_split": 3}),
        ("Slice", [x(3, 4), wide([1, 2]), wide([-1, 1])], {}),
        ("StridedSlice", [x(3, 4), *wide([[-1, 9], [0, -9], [1, -2]])], {"shrink_axis_mask": 1, "begin_mask": 1}),
        ("StridedSlice", [x(2, 2, 3), *i([[0, 0, 1], [0, 0, 0], [1, 1, 1]])], MASKS),
        ("ReverseV2", [x(2, 2, 3), wide([-1, 0])], {}),
        ("Reverse", [x(2, 3), np.array([False, True])], {}),
        ("Roll", [x(3, 4), wide([1, -6, 1]), wide([0, -1, 0])], {}),
        ("Pad", [x(1, 2), wide([[1, 0], [0, 2]])], {}),
        ("PadV2", [x(2), i([[1, 2]]), x()], {}),
        ("MirrorPad", [x(2, 3), i([[1, 0], [2, 2]])], {"mode": "REFLECT"}),
        ("MirrorPad", [x(2), wide([[2, 1]])], {"mode": "SYMMETRIC"}),
        ("DepthToSpace", [x(1, 1, 2, 8)], {"block_size": 2}),
        ("SpaceToDepth", [x(1, 2, 4, 2)], {"block_size": 2}),
        ("SpaceToBatchND", [x(1, 3, 2, 2), i([2]), i([[1, 0]])], {}),
        ("BatchToSpaceND", [x(4, 2, 2), wide([2, 2]), wide([[0, 1], [1, 0]])], {}),
        ("Gather", [x(3, 2), wide([[2], [0]])], {}),
        ("GatherV2", [x(2, 2, 3), i([[2, 0], [1, 1]]), i(-1)], {"batch_dims": 1}),
        ("GatherNd", [x(2, 3, 2), wide([[1, 2], [0, 0]])], {}),
    ]


def others(x):
    return [
        *((name, [x(2)], {}) for name in ("StopGradient", "PreventGradient", "Snapshot", "DeepCopy")),
        *((name, [x(2, 3)], {}) for name in ("Rank", "Shape", "Size", "ZerosLike", "OnesLike")),
        ("Shape", [x(0, 3)], {"out_type": wide}),
        ("ShapeN", [[x(2, 3), x()]], {"out_type": wide}),
        ("Squeeze", [x(1, 2, 1)], {}),
        ("Reshape", [x(1), i([])], {}),
        ("Reshape", [x(0, 3), i([-1, 1])], {}),
        ("Tile", [x(2), i([0])], {}),
        ("Concat", [i(0), [x(1, 2), x(2, 2)]], {}),
        ("Split", [i(-1), x(2, 4)], {"num_split": 2}),
        ("Fill", [wide([2, 1]), x()], {}),
        ("GatherV2", [x(2, 3), i(2), wide(1)], {}),
        ("GatherV2", [x(2, 3), np.int16([[2], [0]]), i(1)], {"batch_dims": -1}),
        ("GatherNd", [x(2), np.zeros((2, 0), i)], {}),
        ("Roll", [x(0, 2), i(1), i(0)], {}),
        ("ReverseSequence", [x(3, 2), wide([3, 0])], {"seq_dim": 0, "batch_dim": 1}),
        ("OneHot", [wide([[0, -1], [2, 3]]), i(3), x(), x(2)[1]], {"axis": 1}),
        ("OneHot", [np.uint8([1]), i(2), x(), x(2)[1]], {}),
        ("TensorStridedSliceUpdate", [x(3, 4), *wide([[-1, 9], [0, 0], [1, -2]]), x(2)], {"shrink_axis_mask": 1}),
        ("TensorStridedSliceUpdate", [x(2, 2, 3), *i([[0, 0, 1], [0, 0, 0], [1, 1, 1]]), x(2, 1)], MASKS),
    ]


MASKS = {"new_axis_mask": 1, "ellipsis_mask": 2, "end_mask": 4}


def of_type(dtype):
    def make(*shape):
        numbers = noise(*shape, low=0, high=100, dtype=np.int32)
        return np.array(numbers.astype(bytes), object) if dtype is object else numbers.astype(dtype)

    return make


@for_each_op(moves(noise))
def test_a_move_is_native(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, **attributes) == ["native"]


@for_each_op([case for cases in (moves, others) for case in cases(of_type(np.float64))])
def test_float64(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is not None


@for_each_op([case for case in moves(of_type(object)) if "Space" not in case[0]])
def test_strings(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is not None


@for_each_op(
    [
        ("ConjugateTranspose", [noise(2, 3, dtype=np.complex64), i([1, 0])], {}),
        ("Bitcast", [np.float64([1.5])], {"type": np.uint16}),
        ("Bitcast", [np.uint8([[1, 2]])], {"type": np.int16}),
        ("BroadcastArgs", [wide([2, 1]), wide([3, 1, 4])], {}),
        ("CheckNumerics", [noise(2)], {"message": "loss"}),
        ("Empty", [i([2, 1])], {"dtype": np.float64, "init": True}),
        ("Range", [*np.float64([1, 0, -0.3])], {}),
        ("Range", [*np.float32([0, 1, 0.1])], {}),
        ("Range", [*wide([2**60, 2**60 + 7, 3])], {}),
        ("Range", [*i([3, 3, -1])], {}),
        ("LinSpace", [np.float32(1), np.float32(-2), i(7)], {}),
        ("LinSpace", [np.float64(1), np.float64(2), wide(1)], {}),
        *(("ConcatOffset", [i(axis), [i([2, n, 5]) for n in (3, 0, 4)]], {}) for axis in (1, -2)),
    ]
)
def test_other_forms(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is not None


def test_blocks_with_channels_first():
    x = noise(1, 8, 2, 4, dtype=np.float64)
    for name in "DepthToSpace", "SpaceToDepth":
        expected = np.moveaxis(run_flex(name, np.moveaxis(x, 1, -1), block_size=2), -1, 1)
        np.testing.assert_array_equal(run_flex(name, x, block_size=2, data_format="NCHW"), expected)
    with pytest.raises(OpError, match="NCHW_VECT_C is not supported"):
        run_flex("DepthToSpace", x, block_size=2, data_format="NCHW_VECT_C")


X = noise(2, 3, dtype=np.float64)


@for_each_op(
    [
        ("EnsureShape", [X], {"shape": [None, 2]}),
        ("CheckNumerics", [np.float32([1, np.inf])], {"message": "loss"}),
        ("Reshape", [X, i([4, -1])], {}),
        ("Squeeze", [X], {"axis": [0]}),
        ("Transpose", [X, i([0, 0])], {}),
        ("ConcatV2", [[X, X.T], i(0)], {}),
        ("ConcatOffset", [i(0), [i([2, 3]), i([2, 4])]], {}),
        ("Split", [i(1), X], {"num_split": 2}),
        ("Slice", [X, i([1, 0]), i([2, 1])], {}),
        ("StridedSlice", [X, *i([[2], [3], [1]])], {"shrink_axis_mask": 1}),
        ("StridedSlice", [X, *i([[0], [1], [0]])], {}),
        ("TensorStridedSliceUpdate", [X, *i([[0], [1], [1]]), X], {}),
        ("TensorStridedSliceUpdate", [X, *i([[2], [3], [1]]), X[0]], {"shrink_axis_mask": 1}),
        ("GatherV2", [X, i([-1]), i(0)], {}),
        ("GatherNd", [X, i([[0, 3]])], {}),
        ("Pad", [X, i([[0, -1], [0, 0]])], {}),
        ("MirrorPad", [X, i([[2, 0], [0, 0]])], {"mode": "REFLECT"}),
        ("Roll", [X, i(1), i(2)], {}),
        ("ReverseSequence", [X, i([4, 0])], {"seq_dim": 1}),
        ("Fill", [i([-1]), X[0, 0]], {}),
        ("Range", [*i([0, 3, -1])], {}),
        ("Range", [*np.float32([0, 3, 0])], {}),
    ]
)
def test_refusals(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is None


def test_a_model_prints_nothing(capfd):
    builder = ModelBuilder()
    add_flex(builder, "NoOp", [])
    add_flex(builder, "PrintV2", [strings("text")])
    add_flex(builder, "Print", [x := builder.input("x", [2]), x], [y := builder.tensor(name="y")], message="text")
    builder.output(y)
    assert Interpreter(model_content=builder.build()).run(np.float32([1, 2]))["y"].tolist() == [1, 2]
    assert capfd.readouterr() == ("", "")
