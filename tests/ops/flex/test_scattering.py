import numpy as np
import pytest

from tests.support.flex_models import flex_interpreter
from tests.support.tensorflow_oracle import assert_matches_tensorflow, for_each_op, noise, strings

i = np.int32
ROWS = noise(5, 2, dtype=np.float64)


@pytest.mark.parametrize("way", ["Update", "Add", "Sub", "Max", "Min"])
def test_tensor_scatter(way):
    name = f"TensorScatter{way}"
    assert_matches_tensorflow(name, noise(3, 2), i([[2], [0], [2]]), noise(3, 2, seed=1))
    assert_matches_tensorflow(name, noise(2, 3, dtype=i), np.int64([[[1, 2]], [[0, 0]]]), i([[5], [-5]]))
    assert_matches_tensorflow(name, ROWS, np.zeros((0, 1), i), ROWS[:0])
    assert assert_matches_tensorflow(name, ROWS, i([[5]]), ROWS[:1]) is None


@pytest.mark.parametrize("way", ["Sum", "Prod", "Max", "Min", "Mean"])
@pytest.mark.parametrize("dtype", [np.float64, np.int16])
def test_segments(way, dtype):
    x, ids = noise(5, 2, low=-9, high=9, dtype=dtype), np.int64([1, 1, 1, 3, 3])
    assert_matches_tensorflow(f"Segment{way}", x, ids)
    assert_matches_tensorflow(f"Segment{way}", x[:0], ids[:0])
    if way != "Mean":
        assert_matches_tensorflow(f"UnsortedSegment{way}", x, np.int64([2, -1, 0, 2, 0]), np.int64(4))
        assert_matches_tensorflow(f"UnsortedSegment{way}", x[:2], i([[0, 1], [1, 1]]), i(2))


@pytest.mark.parametrize(
    ("way", "expected"), [("Sum", [0, 5, 0]), ("Prod", [1, 6, 1]), ("Max", [-128, 3, -128]), ("Min", [127, 2, 127])]
)
def test_a_given_number_of_sorted_segments(way, expected):
    """TensorFlow has these only for XLA. The values are by its documentation."""
    inputs = np.int8([2, 3]), i([1, 1]), i(3)
    assert flex_interpreter(f"Segment{way}V2", inputs, [np.int8]).run(*inputs)["y0"].tolist() == expected


@for_each_op(
    [
        ("TensorScatterUpdate", [strings("a", "b"), i([[1]]), strings("c")], {}),
        *((f"Inplace{way}", [noise(3, 2), i([2, 0]), noise(2, 2)], {}) for way in ("Update", "Add", "Sub")),
        ("SegmentMean", [np.uint64([2**63, 3]), i([0, 0])], {}),
        ("ScatterNd", [np.int64([[1], [1], [3]]), ROWS[:3], np.int64([4, 2])], {}),
        ("Bincount", [i([[1, 1], [3, 9]]), i(4), noise(0, dtype=i)], {}),
        ("Bincount", [i([1, 1, 3]), i(5), noise(3)], {}),
        ("DenseBincount", [np.int64([[1, 1], [0, 7]]), np.int64(3), noise(2, 2, dtype=np.float64)], {}),
        ("DenseBincount", [i([[1, 1], [0, 2]]), i(3), noise(0)], {"binary_output": True}),
        ("DenseBincount", [i([]), i(2), noise(0)], {}),
        ("HistogramFixedWidth", [np.float32([-9, 0, 0.99, 1, 2.5, 5, np.inf]), np.float32([0, 5]), i(5)], {}),
        ("HistogramFixedWidth", [i([[0, 3], [4, 9]]), i([0, 10]), i(3)], {"dtype": np.int64}),
        ("DynamicPartition", [ROWS, i([2, 0, 2, 0, 0])], {"num_partitions": 3}),
        ("DynamicPartition", [strings("a", "b"), i(1)], {"num_partitions": 2}),
        ("DynamicStitch", [[i([[0], [2]]), i(1), i([2])], [ROWS[:2, None], ROWS[2], ROWS[3:4]]], {}),
        ("ParallelDynamicStitch", [[i([1]), i([]), i([0])], [strings("a"), strings(), strings("b")]], {}),
        ("InvertPermutation", [np.int64([2, 0, 1])], {}),
    ]
)
def test_other_forms(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is not None


@for_each_op(
    [
        ("TensorScatterAdd", [ROWS, i([[0]]), ROWS[:2]], {}),
        ("TensorScatterUpdate", [ROWS, i([[-1]]), ROWS[:1]], {}),
        ("ScatterNd", [i([[4]]), ROWS[:1], i([4, 2])], {}),
        ("SegmentSum", [ROWS, i([1, 0, 1, 1, 1])], {}),
        ("SegmentMax", [ROWS, i([-1, 0, 1, 1, 1])], {}),
        ("UnsortedSegmentSum", [ROWS, i([0, 0, 0, 0, 2]), i(2)], {}),
        ("Bincount", [i([-1]), i(2), noise(0)], {}),
        ("HistogramFixedWidth", [noise(2), np.float32([1, 1]), i(2)], {}),
        ("DynamicPartition", [ROWS, i([0, 0, 0, 0, 2])], {"num_partitions": 2}),
        ("DynamicStitch", [[i([0, 1])], [ROWS]], {}),
        ("InvertPermutation", [i([0, 0])], {}),
    ]
)
def test_refusals(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is None
