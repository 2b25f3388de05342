import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema import ModelBuilder
from tests.support.operands import RNGS
from tests.support.oracle import assert_matches_litert, random_array, run


def spectrogram(shape, **options):
    b = ModelBuilder()
    b.output(b.custom("AudioSpectrogram", [b.input("audio", shape)], **options))
    return b


@given(RNGS, st.integers(2, 70), st.integers(1, 90), st.booleans())
def test_spectrogram(rng, window_size, stride, squared):
    audio = random_array(rng, (rng.integers(window_size, 300), rng.integers(1, 4)), np.float32)
    builder = spectrogram(audio.shape, window_size=window_size, stride=stride, magnitude_squared=squared)
    assert_matches_litert(builder, [audio])


def test_audio_shorter_than_the_window_has_no_frames():
    (result,) = run(flatlite, spectrogram((3, 2), window_size=8, stride=1).build(), [np.ones((3, 2), np.float32)])
    assert result.shape == (2, 0, 5)


def mfcc(shape, rate, low=20, high=4000, bands=40, coefficients=13):
    b = ModelBuilder()
    limits = {"lower_frequency_limit": low, "upper_frequency_limit": high}
    counts = {"filterbank_channel_count": bands, "dct_coefficient_count": coefficients}
    b.output(b.custom("Mfcc", [b.input("power", shape), np.int32([rate])], **limits, **counts))
    return b


@given(RNGS, st.sampled_from([8000, 16000, 22050]), st.integers(0, 300), st.integers(1000, 4000), st.integers(1, 40))
def test_mfcc(rng, rate, low, high, bands):
    power = rng.random((2, 3, rng.choice([33, 129, 257])), np.float32)
    assert_matches_litert(mfcc(power.shape, rate, low, high, bands, int(rng.integers(bands)) + 1), [power])


@pytest.mark.parametrize(("options", "problem"), [({"high": 9000}, "half the sample rate"), ({"bands": 5}, "5 bands")])
def test_mfcc_refuses_bands_that_it_cannot_fill(options, problem):
    with pytest.raises(OpError, match=problem):
        run(flatlite, mfcc((1, 1, 257), 16000, **options).build(), [np.ones((1, 1, 257), np.float32)])


def test_mfcc_keeps_the_fractions_of_its_limits():
    """LiteRT drops them. Over one hertz, the coefficients are nearly linear in a limit."""
    power = [np.random.default_rng(0).random((1, 2, 257), np.float32)]
    below, between, above = (run(flatlite, mfcc((1, 2, 257), 16000, low).build(), power)[0] for low in (20, 20.5, 21))
    assert np.abs(above - below).max() > 1e-3
    np.testing.assert_allclose(between, (below + above) / 2, atol=np.abs(above - below).max() / 10)
