"""The FFT, against NumPy's. Both are in float64, so they agree to the rounding of their float32 results."""

import numpy as np
import pytest

from flatlite.compiler.kernels.fourier import MAX_POINTS
from tests.support.compiled import HOST, around, assert_native, ints, invoke, load, low_thresholds
from tests.support.layers import choice

TOLERANCE = 2e-7  # of the largest bin


def transform(cases, x, height, width):
    return cases.op("RFFT2D", [x, ints(height, width)], dtype="complex64")


def native_outputs(cases, target):
    interpreter = load(cases.build(), target)
    assert_native(interpreter)
    return invoke(interpreter, cases.values)


def test_powers_of_two_with_padding_and_cropping(cases, target):
    rng = cases.rng
    for length in 1, 2, 4, choice(rng, 8, 16), choice(rng, 32, 64), choice(rng, 256, 512):
        samples = max(length + choice(rng, -length // 2, -3, 0, 2), 1)
        transform(cases, cases.input((choice(rng, 1, 3), 1, samples)), 1, length)
    cases.check(target, tolerance=TOLERANCE)


def test_mixed_radices_and_odd_lengths(cases, target):
    for length in 2 * target.lanes - 2, 2 * target.lanes + 2, 45, 400:
        transform(cases, cases.input((2, 1, length - choice(cases.rng, 0, 1))), 1, length)
    cases.check(target, tolerance=TOLERANCE)


def test_planes(cases, target):
    x = cases.input((2, 5, 9))
    for height, width in (1, 8), (4, 16), (target.lanes + 1, 7), (16, 2):
        transform(cases, x, height, width)
    cases.check(target, tolerance=TOLERANCE)


def test_the_longest_transform_and_the_largest_radix(cases):
    for length in 2 * MAX_POINTS, 2 * 31:
        transform(cases, cases.input((1, length)), 1, length)
    cases.check(tolerance=TOLERANCE)


@pytest.mark.parametrize(("length", "reason"), [(4 * MAX_POINTS, "too long"), (2 * 37, "large prime factor")])
def test_other_lengths_are_left_to_numpy(cases, length, reason):
    transform(cases, cases.input((1, 8)), 1, length)
    [refusal] = load(cases.build()).refusals()
    assert reason in str(refusal)


def test_quiet_bins_survive_beside_a_loud_tone(cases, target):
    tones = np.float32([[np.sin(np.arange(1024) * pitch) * np.hanning(1024)] for pitch in (0.05, 0.31)])
    transform(cases, cases.given(tones), 1, 1024)
    [spectra] = native_outputs(cases, target)
    want = np.abs(np.fft.rfft(tones.astype(np.float64)))
    assert want.min() < 1e-8 * want.max()
    np.testing.assert_allclose(np.abs(spectra), want, rtol=1e-4)


def test_a_sample_that_is_not_finite_spoils_only_its_own_frame(cases, target):
    frames = cases.rng.standard_normal((5, 1, 34)).astype(np.float32)
    frames[0, 0, 5] = np.nan
    frames[2, 0, 8] = np.inf
    frames[3, 0, 13] = -np.inf
    frames[4, 0, 32] = np.nan  # it is cropped
    transform(cases, cases.given(frames), 1, 32)
    [spectra] = native_outputs(cases, target)
    with np.errstate(invalid="ignore"):
        want = np.fft.rfft(frames.astype(np.float64), 32)
    np.testing.assert_array_equal(np.isfinite(spectra), np.isfinite(want))
    np.testing.assert_allclose(spectra[[1, 4]], want[[1, 4]], atol=1e-5)
    for part in np.real, np.imag:  # the first and the last bin are plain sums
        np.testing.assert_allclose(part(spectra[..., ::16]), part(want[..., ::16]), atol=1e-5)


def test_a_frame_has_the_same_bits_among_others(cases):
    frames = cases.rng.standard_normal((9, 1, 128)).astype(np.float32)
    transform(cases, cases.given(frames), 1, 128)
    transform(cases, cases.given(frames[4:5]), 1, 128)
    together, alone = native_outputs(cases, HOST)
    assert together[4:5].tobytes() == alone.tobytes()


def test_inputs_that_are_views(cases):
    column = cases.input((3, 1, 1))
    transform(cases, cases.op("BROADCAST_TO", [column, ints(3, 1, 11)]), 1, 16)
    transform(cases, cases.op("TRANSPOSE", [cases.input((12, 1, 3)), ints(2, 1, 0)]), 1, 16)
    repeated = cases.op("BROADCAST_TO", [cases.input((1, 2)), ints(30, 2)])
    cases.op("AudioSpectrogram", [repeated], custom=True, window_size=11, stride=5)
    cases.check(tolerance=TOLERANCE)


def test_spectrograms_with_fused_steps(cases, target):
    rng = cases.rng
    audio = cases.input((300, choice(rng, 1, 2, 5)))
    options = {"window_size": around(rng, 2 * target.lanes), "stride": 40}
    magnitudes = cases.op("AudioSpectrogram", [audio], custom=True, **options)
    cases.op("LOG", [cases.op("ADD", [magnitudes, np.float32(1)])])
    powers = cases.op("AudioSpectrogram", [audio], custom=True, window_size=25, stride=40, magnitude_squared=True)
    cases.op("QUANTIZE", [powers], dtype="int8", coding={"scale": 0.25, "zero_point": -128})
    cases.check(target)


def test_threads_and_row_tiles(cases):
    cases.op("COMPLEX_ABS", [transform(cases, cases.input((37, 1, 60)), 1, 64)], dtype="float32")
    transform(cases, cases.input((5, 16, 16)), 16, 16)
    transform(cases, cases.input((1, 64)), 1, 64)
    audio = cases.op("NEG", [cases.input((3000, 1))])
    cases.op("AudioSpectrogram", [audio], custom=True, window_size=50, stride=20)
    with low_thresholds():
        cases.check(threads=2, tolerance=1e-6)
