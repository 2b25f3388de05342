import io
import wave

import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise


def wav(width=2):
    with wave.open(contents := io.BytesIO(), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(bytes(range(100, 160)))
    return contents.getvalue()


@pytest.mark.parametrize("squared", [False, True])
def test_spectrogram(squared):
    options = {"window_size": 12, "stride": 5, "magnitude_squared": squared}
    assert assert_matches_tensorflow("AudioSpectrogram", noise(30, 2), **options) == ["native"]


@pytest.mark.parametrize("options", [{}, {"lower_frequency_limit": 125.75, "upper_frequency_limit": 7600.5}])
def test_mfcc(options):
    assert assert_matches_tensorflow("Mfcc", noise(1, 2, 257, low=0), np.int32(16000), **options) == ["native"]


@pytest.mark.parametrize(("samples", "channels"), [(-1, -1), (4, 1), (20, 3), (-1, 1)])
def test_decode_wav(samples, channels):
    assert_matches_tensorflow("DecodeWav", np.array(wav(), object), desired_samples=samples, desired_channels=channels)


@pytest.mark.parametrize("contents", [wav(1), wav()[:30], b"a sound"], ids=["8 bits", "cut", "text"])
def test_bad_wav(contents):
    assert not assert_matches_tensorflow("DecodeWav", np.array(contents, object))


def test_encode_wav():
    assert_matches_tensorflow("EncodeWav", np.vstack([noise(9, 2), np.float32([2**-16, -(2**-16)])]), np.int32(44100))
