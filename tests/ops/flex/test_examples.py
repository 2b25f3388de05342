import numpy as np
import pytest

from tests.support.flex_layers import _field, _varint
from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings


def example(**features):
    def feature(values):
        if values.dtype == object:
            return _field(1, b"".join(_field(1, value) for value in values))
        if values.dtype == np.float32:
            return _field(2, _field(1, values.tobytes()))
        return _field(3, _field(1, b"".join(map(_varint, values.tolist()))))

    entries = (_field(1, key.encode()) + _field(2, b"" if x is None else feature(x)) for key, x in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


FULL = example(words=strings("a", b"\xff\0"), ids=np.int64([-1, 2**40, 3, 4]), reals=np.float32([0.5, 2]))
PARTLY = example(ids=np.int64([7, 8]), reals=None, other=strings("x"))
BATCHES = [
    strings(FULL, PARTLY, ""),
    strings(FULL).reshape(()),
    strings(),
    strings(PARTLY + FULL),
    strings(FULL[:-3]),
    strings(example(words=np.int64([1]), ids=strings("a"), reals=np.int64([1, 2]))),
]


def assert_parses(x, sparse=None, dense=None, ragged=None):
    sparse, dense, ragged = sparse or {}, dense or {}, ragged or {}
    return assert_matches_tensorflow(
        "ParseExampleV2",
        x,
        strings(),
        *(strings(*keys) for keys in (sparse, dense, ragged)),
        [default for _, default in dense.values()],
        num_sparse=len(sparse),
        sparse_types=list(sparse.values()),
        ragged_value_types=list(ragged.values()),
        ragged_split_types=["int32"] * len(ragged),
        dense_shapes=[shape for shape, _ in dense.values()],
    )


@pytest.mark.parametrize("x", BATCHES)
def test_kinds_of_feature(x):
    assert_parses(x, sparse={"words": "string", "reals": "float32"}, ragged={"ids": "int64", "absent": "string"})
    assert_parses(
        x, {"ids": "int64"}, {"reals": ([2, 1], np.float32([[8], [9]])), "words": ([None], strings("?")[0, ...])}
    )


@pytest.mark.parametrize(
    ("shape", "default"), [([None, 2], 9), ([None, 3], 9), ([4], []), ([2], [0, 0]), ([], 0), ([4], [0]), ([None], [])]
)
@pytest.mark.parametrize("x", [BATCHES[0], strings(FULL)])
def test_dense_shapes(x, shape, default):
    assert_parses(x, dense={"ids": (shape, np.int64(default))})
