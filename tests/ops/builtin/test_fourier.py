import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.operands import RNGS, Constant, assert_refused, check, random_shape
from tests.support.oracle import random_array


@given(RNGS, st.integers(0, 4), st.integers(1, 5), st.booleans())
def test_rfft2d(rng, log_height, log_width, is_constant):
    lengths = np.int32([2**log_height, 2**log_width])
    x = random_array(rng, random_shape(rng, 2, 4), np.float32)
    check("RFFT2D", [x, Constant(lengths) if is_constant else lengths], np.complex64)


def test_lengths_must_be_positive():
    assert_refused("positive", "RFFT2D", [np.ones((2, 2), np.float32), np.int32([0, 2])], np.complex64)
