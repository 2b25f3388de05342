import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

LENGTHS = {"": [7], "2D": [2, 6], "3D": [2, 3, 5]}


@pytest.mark.parametrize("suffix", LENGTHS)
@pytest.mark.parametrize(("real", "paired"), [("float32", "complex64"), ("float64", "complex128")])
def test_transforms(suffix, real, paired):
    x, lengths, tolerance = (
        noise(2, 3, 7, dtype=paired),
        np.int32(LENGTHS[suffix]),
        1e-5 if real == "float32" else 1e-12,
    )
    assert_matches_tensorflow(f"FFT{suffix}", x, tolerance=tolerance)
    assert_matches_tensorflow(f"IFFT{suffix}", x, tolerance=tolerance)
    assert_matches_tensorflow(f"IRFFT{suffix}", x, lengths, Treal=real, tolerance=tolerance)
    backends = assert_matches_tensorflow(f"RFFT{suffix}", x.real, lengths, Tcomplex=paired, tolerance=tolerance)
    assert (backends == ["native"]) == (real == "float32" and suffix != "3D")


def test_lengths_at_the_edges():
    assert_matches_tensorflow("RFFT", noise(12), np.int32([12]))
    assert_matches_tensorflow("RFFT", noise(0, 4), np.int32([4]))
    assert not assert_matches_tensorflow("RFFT", noise(4), np.int32([6]))
    assert not assert_matches_tensorflow("IRFFT", noise(3, dtype=np.complex64), np.int32([6]))
