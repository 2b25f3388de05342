import numpy as np
import pytest

from tests.support.tensorflow_graphs import Steps
from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise, strings

OUTER, INNER, VALUES = np.int64([0, 2, 2, 3]), np.int64([0, 3, 3, 5]), noise(5, 2)
ROWS, WORDS = np.int64([0, 0, 0, 2, 2]), strings("a", "", b"\xff", "d", "e")
BY_IDS = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]


@pytest.mark.parametrize(
    ("shape", "values", "default", "partitions", "kinds"),
    [
        (-1, WORDS, WORDS[0, ...], [INNER], ["ROW_SPLITS"]),
        ([2, 2], WORDS, WORDS[0, ...], [INNER], ["ROW_SPLITS"]),
        ([4, 5], WORDS, WORDS[0, ...], [np.int64(3), ROWS], BY_IDS),
        ([-1, -1, 2], VALUES, np.float32([8, 9]), [np.int64(4), ROWS], BY_IDS),
        ([2, 2, -1], VALUES, np.float32([8]), [np.int64(3), ROWS], BY_IDS),
        (-1, VALUES, np.float32(9), [OUTER, INNER], ["ROW_SPLITS"] * 2),
        ([5, 1, 2, 2], VALUES, np.float32(9), [OUTER, INNER], ["ROW_SPLITS"] * 2),
        (-1, VALUES, np.float32(9), [np.int64(2), np.int64([0, 1, 1]), ROWS], [*BY_IDS, "VALUE_ROWIDS"]),
        (-1, VALUES[:0], np.float32(9), [np.int64([0, 0])], ["ROW_SPLITS"]),
        ([-1, 2, 2], VALUES[:0], np.float32(9), [np.int64(2), ROWS[:0]], BY_IDS),
        (-1, VALUES[:0], np.float32(9), [np.int64([0])], ["ROW_SPLITS"]),
        ([3, 3, 3], VALUES, np.float32(9), [INNER], ["ROW_SPLITS"]),
        ([3], VALUES, np.float32(9), [INNER], ["ROW_SPLITS"]),
        (-1, VALUES, np.float32([1, 2, 3]), [INNER], ["ROW_SPLITS"]),
    ],
)
def test_padding(shape, values, default, partitions, kinds):
    assert_matches_tensorflow(
        "RaggedTensorToTensor", np.int64(shape), values, default, partitions, row_partition_types=kinds
    )


RAGGED = [
    ([INNER], WORDS),
    ([OUTER, INNER], VALUES),
    ([np.int32(INNER)], VALUES),
    ([np.int64([0, 0, 0, 0])], WORDS[:0]),
]


@pytest.mark.parametrize(("splits", "values"), [*RAGGED, ([np.int64([1, 5])], WORDS), ([INNER], WORDS[:4])])
def test_to_sparse(splits, values):
    assert_matches_tensorflow("RaggedTensorToSparse", splits, values)


@pytest.mark.parametrize("indices", [[2, 0, 1, 0], [[2, 1], [0, 0]], [], [3], [-1]])
@pytest.mark.parametrize(("splits", "values"), RAGGED)
def test_gathering(splits, values, indices):
    indices = np.int32(indices)
    assert_matches_tensorflow(
        "RaggedGather", splits, values, indices, OUTPUT_RAGGED_RANK=len(splits) + indices.ndim - 1
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
@pytest.mark.parametrize(
    "bounds",
    [
        ([0, 5, 3, 9], [4, 5, 0, 1.5], [1.5, 1, 1, -3]),
        (1, [3, 6], 2),
        (0, 3, 1),
        ([], [], 1),
        (0, 3, 0),
        ([0], [1, 2], 1),
    ],
)
def test_ranges(bounds, dtype):
    assert_matches_tensorflow("RaggedRange", *(np.array(bound).astype(dtype) for bound in bounds))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("splits", "values", "weights"),
    [
        (INNER, [1, 1, 9, 0, 3], np.float32([])),
        (INNER, [1, 1, 9, 0, 3], np.int64([2, -2, 4, 0, 6])),
        ([0, 0], [], np.float64([])),
        (INNER, [1, 1, -1, 0, 3], np.int32([])),
        (INNER, [1, 1], np.int32([])),
    ],
)
def test_counting(splits, values, weights, binary):
    inputs = np.int64(splits), np.int32(values), np.int32(4), weights
    assert_matches_tensorflow("RaggedBincount", *inputs, binary_output=binary)


@pytest.mark.parametrize("is_batched", [True, False])
@pytest.mark.parametrize(("splits", "values"), [*RAGGED, ([np.int64([0, 3]), OUTER, INNER], WORDS)])
def test_variants_give_back_what_they_hold(splits, values, is_batched):
    tf = Steps()
    variants = tf.RaggedTensorToVariant([tf.Identity(x) for x in splits], values, batched_input=is_batched)
    dtypes = {"Tvalues": "string" if values.dtype == object else "float32", "Tsplits": splits[0].dtype.name}
    if is_batched:
        variants = tf.GatherV2(variants, [[0, -1 % (len(splits[0]) - 1)], [0, 0]], 0)
    rank = len(splits) + is_batched
    first = tf.RaggedTensorFromVariant(variants, input_ragged_rank=-1, output_ragged_rank=rank, **dtypes)
    tf.check(*(first._replace(number=n) for n in range(rank + 1)))
