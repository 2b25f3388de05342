"""Build the front end of TFLite Micro's micro speech model: 30 ms of sound at 16 kHz in, 40 features out.

python examples/micro_speech_front_end.py front_end.tflite
flatlite run micro_speech.tflite yes.wav --front-end front_end.tflite
"""

import sys

import numpy as np

from flatlite import ModelBuilder

RATE, SAMPLES, FFT_LENGTH = 16000, 480, 512
CHANNELS, LOWEST_HERTZ, HIGHEST_HERTZ = 40, 125, 7500
WEIGHT_BITS, SHARE_BITS, NOISE_BITS, GAIN_BITS, SNR_BITS = 12, 14, 10, 21, 12
# The transform divides by its length, and the root of the filter bank's sums keeps half of their fractional bits.
LOST_BITS = int(np.log2(FFT_LENGTH)) - WEIGHT_BITS // 2
INT16 = 7  # the schema's number for the type


def hann_window() -> np.ndarray:
    return np.round(np.sin(np.pi * (np.arange(SAMPLES) + 0.5) / SAMPLES) ** 2 * 2**WEIGHT_BITS).astype(np.int16)


def mel_bands() -> tuple[list[np.ndarray], int, int]:
    """The filter bank's tables, and its range of bins. The triangles' corners are evenly spaced in mels."""
    hertz = np.arange(FFT_LENGTH // 2 + 1) * RATE / FFT_LENGTH
    mels, low, high = (1127 * np.log1p(np.asarray(f) / 700) for f in (hertz, LOWEST_HERTZ, HIGHEST_HERTZ))
    bins = np.flatnonzero((hertz > LOWEST_HERTZ) & (hertz <= HIGHEST_HERTZ))
    places = (mels[bins] - low) / (high - low) * (CHANNELS + 1)
    bands = np.ceil(places).astype(int) - 1
    rising, widths = places - bands, np.bincount(bands)
    starts = np.cumsum(widths) - widths
    tables = (1 - rising) * 2**WEIGHT_BITS, rising * 2**WEIGHT_BITS, bins[0] + starts, starts, widths
    return [table.astype(np.int16) for table in tables], int(bins[0]), int(bins[-1]) + 1


def gain_table(strength: float = 0.95, offset: float = 80) -> np.ndarray:
    """(noise + offset)^−strength, as a parabola through the ends and the middle of each octave."""

    def gain(noise: np.ndarray) -> np.ndarray:
        return np.minimum(np.round(2**GAIN_BITS * (noise / 2 ** (NOISE_BITS - LOST_BITS) + offset) ** -strength), 32767)

    first, middle, last = gain(np.outer([1, 1.5, 2], 2.0 ** np.arange(1, 32)))
    slope = 4 * (middle - first) - (last - first)
    parabolas = np.stack([first, slope, last - first - slope, 0 * first], axis=1)
    return np.append(gain(np.arange(2)), parabolas)[:125].astype(np.int16)


def noise_options(even: float = 0.025, odd: float = 0.06, least_left: float = 0.05) -> dict[str, int]:
    one = 2**SHARE_BITS
    return {
        "smoothing": int(even * one),
        "one_minus_smoothing": one - int(even * one),
        "alternate_smoothing": int(odd * one),
        "alternate_one_minus_smoothing": one - int(odd * one),
        "min_signal_remaining": int(least_left * one),
        "spectral_subtraction_bits": SHARE_BITS,
        "smoothing_bits": NOISE_BITS,
        "clamping": False,
        "num_channels": CHANNELS,
    }


def build_model() -> ModelBuilder:
    b, bins, (tables, start, end) = ModelBuilder(), FFT_LENGTH // 2 + 1, mel_bands()

    def channels(dtype: type) -> int:
        return b.tensor([CHANNELS], dtype)

    x = b.custom("SignalWindow", [b.input("audio", [SAMPLES], np.int16), hann_window()], shift=WEIGHT_BITS)
    x, shift = b.custom("SignalFftAutoScale", [x], [b.tensor([SAMPLES], np.int16), b.tensor([], np.int32)])
    x = b.custom("SignalRfft", [x], b.tensor([2 * bins], np.int16), T=INT16, fft_length=FFT_LENGTH)
    x = b.custom("SignalEnergy", [x], b.tensor([bins], np.uint32), start_index=start, end_index=end)
    x = b.custom("SignalFilterBank", [x, *tables], channels(np.uint64), num_channels=CHANNELS)
    x = b.custom("SignalFilterBankSquareRoot", [x, shift], channels(np.uint32))
    outputs = [channels(np.uint32), channels(np.uint32)]
    x, noise = b.custom("SignalFilterBankSpectralSubtraction", [x], outputs, options=noise_options())
    x = b.custom("SignalPCAN", [x, noise, gain_table()], snr_shift=GAIN_BITS - LOST_BITS - SNR_BITS)
    x = b.custom("SignalFilterBankLog", [x], channels(np.int16), input_correction_bits=LOST_BITS, output_scale=64)

    # The model was trained on the logarithms divided by 25.6, and quantised for 0..26.
    x, span = b.op("CAST", [x], channels(np.int32)), round(25.6 * 26)
    for name, operand in ("MUL", 256), ("ADD", span // 2), ("DIV", span), ("ADD", -128), ("MINIMUM", 127):
        x = b.op(name, [x, np.array(operand, np.int32)], channels(np.int32))
    b.output(b.op("CAST", [x], b.tensor([CHANNELS], np.int8, name="features")))
    return b


if __name__ == "__main__":
    build_model().save(path := sys.argv[1] if len(sys.argv) > 1 else "front_end.tflite")
    print(f"Wrote {path}")
