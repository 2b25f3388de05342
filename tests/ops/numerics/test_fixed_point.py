"""Closeness to the real functions. The ops' tests hold the last bits against LiteRT."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from flatlite.ops.numerics import fixed_point


def spread(low_bits, high_bits):
    return np.exp2(np.linspace(low_bits, high_bits, 2001)).astype(np.int64)


@pytest.mark.parametrize("integer_bits", [0, 3, 5, 6])
def test_exp(integer_bits):
    x = 1 - spread(0, 31)
    assert_allclose(
        fixed_point.exp_of_negative(x, integer_bits) / 2**31, np.exp(x / 2 ** (31 - integer_bits)), atol=5e-7
    )


def test_reciprocal():
    x = spread(0, 45)
    mantissa, shift = fixed_point.reciprocal(x, 12)
    assert_allclose(np.ldexp(mantissa, -31 - shift), 2**19 / x, rtol=1e-8)


def test_inverse_sqrt():
    x = spread(0, 45)
    mantissa, shift = fixed_point.inverse_sqrt(x)
    assert_allclose(np.ldexp(mantissa, shift - 31), x**-0.5, rtol=1e-5)


def test_log():
    x = spread(19, 45)
    assert_allclose(fixed_point.log(x, 12, 5) / 2**26, np.log(x / 2**19), atol=1e-6)
