import numpy as np

from tests.support.flex_models import flex_interpreter
from tests.support.tensorflow_oracle import assert_matches_tensorflow, for_each_op, noise, strings

i = np.int32
TIED = np.float32([[1, 3, 3, 0], [2, 2, -1, 2]])


def test_top_k_is_native():
    assert assert_matches_tensorflow("TopKV2", TIED, i(3)) == ["native"]


@for_each_op(
    [
        ("TopKV2", [np.float64(TIED), i(0)], {}),
        ("TopKV2", [np.uint64([5, 2**63, 0]), i(3)], {"index_type": np.int64}),
        ("TopKV2", [np.int16([-32768, 4, 4]), np.int64(3)], {"index_type": np.int16}),
        ("InTopK", [TIED, i([2, 2])], {"k": 1}),
        ("InTopKV2", [np.float32([[1, 2], [np.inf, 0], [1, 0], [1, 0]]), np.int64([0, 0, 2, -1]), np.int64(2)], {}),
        ("NthElement", [TIED, i(1)], {}),
        ("NthElement", [np.int64(TIED), i(0)], {"reverse": True}),
        ("LowerBound", [np.sort(TIED), np.float32([[3, -5], [2, 9]])], {}),
        ("UpperBound", [np.sort(i(TIED)), i([[3, -5], [2, 9]])], {"out_type": np.int64}),
        ("Bucketize", [np.float64([-1, 0, 0.5, 1, 7])], {"boundaries": [0, 1, 1, 5]}),
        ("Bucketize", [np.int64([1, 2])], {"boundaries": []}),
        ("Where", [np.float64(TIED)], {}),
        ("Where", [np.array([False])], {}),
        ("Unique", [strings("b", "a", "b", "")], {"out_idx": np.int64}),
        ("Unique", [np.float64([np.nan, 0, -0.0, np.nan, 1])], {}),
        ("UniqueV2", [i([[1, 0, 1], [2, 2, 2]]), np.int64([-1])], {}),
        ("UniqueWithCounts", [np.int64([4, 1, 4, 4])], {}),
        ("UniqueWithCounts", [noise(0)], {}),
        ("UniqueWithCountsV2", [strings("b", "a", "b"), i([])], {"out_idx": np.int64}),
        ("ListDiff", [i([5, 1, 5, 2]), i([1, 9])], {}),
        ("ListDiff", [strings("a"), strings("a")], {"out_idx": np.int64}),
        ("UnravelIndex", [i([5, 0]), i([2, 3])], {}),
        ("UnravelIndex", [np.int64(4), np.int64([2, 1, 3])], {}),
    ]
)
def test_op(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is not None


@for_each_op(
    [
        ("TopKV2", [TIED, i(5)], {}),
        ("NthElement", [TIED, i(4)], {}),
        ("LowerBound", [TIED, TIED[:1]], {}),
        ("Bucketize", [TIED], {"boundaries": [1, 0]}),
        ("UniqueWithCounts", [TIED], {}),
        ("ListDiff", [TIED, TIED], {}),
        ("UnravelIndex", [i([6]), i([2, 3])], {}),
    ]
)
def test_refusals(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is None


def test_the_first_form_of_top_k():
    """TensorFlow 2 no longer builds it."""
    values, places = flex_interpreter("TopK", [TIED], [np.float32, i], k=2).run(TIED).values()
    assert (values.tolist(), places.tolist()) == ([[3, 3], [2, 2]], [[1, 2], [0, 1]])
