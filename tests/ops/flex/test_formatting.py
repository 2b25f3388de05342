import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings

TEXT = strings("a\"'\\\n\0", "é1", b"\xff\x7f1")


@pytest.mark.parametrize(
    "x",
    [
        np.float32([0.1, 1 / 3, 1e10, -np.inf, np.nan, 2]),
        np.float64([0.1, 1 / 3]),
        np.float16([0.1, 3]),
        np.array([True, False]),
        np.int8([-3, 65]),
        np.uint64(2**64 - 1),
        np.zeros((0, 2)),
        TEXT,
        TEXT[0, ...],
    ],
)
def test_elements(x):
    assert assert_matches_tensorflow("StringFormat", [x])


@pytest.mark.parametrize("summarize", [-1, 0, 1, 2])
def test_long_axes_are_cut(summarize):
    tensors = [np.arange(60).reshape(3, 4, 5), np.arange(7)]
    assert_matches_tensorflow("StringFormat", tensors, template="{} é {}!", placeholder="{}", summarize=summarize)
