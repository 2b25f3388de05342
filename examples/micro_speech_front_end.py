"""Build the front end of TFLite Micro's micro speech model: 30 ms of sound at 16 kHz in, 40 features out.

python examples/micro_speech_front_end.py front_end.tflite
flatlite run micro_speech.tflite yes.wav --front-end front_end.tflite
"""

import sys

import numpy as np

from flatlite import ModelBuilder

RATE = 16000
SAMPLES = 480
FFT_LENGTH = 512
CHANNELS = 40
LOWEST_HERTZ = 125
HIGHEST_HERTZ = 7500

# The ops work in fixed point. These are the fractional bits of each kind of number.
WEIGHT_BITS = 12  # the window's and the filter bank's weights
SHARE_BITS = 14  # the shares in `noise_options`
NOISE_BITS = 10
GAIN_BITS = 21
SNR_BITS = 12
# The transform divides by its length, and the root of the filter bank's sums keeps half of their fractional bits.
LOST_BITS = int(np.log2(FFT_LENGTH)) - WEIGHT_BITS // 2
INT16 = 7  # the schema's number for the type


def hann_window() -> np.ndarray:
    """The Hann window, in fixed point."""
    window = np.sin(np.pi * (np.arange(SAMPLES) + 0.5) / SAMPLES) ** 2
    return np.round(window * 2**WEIGHT_BITS).astype(np.int16)


def to_mels(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


def mel_bands() -> tuple[list[np.ndarray], int, int]:
    """The filter bank's tables, and its range of bins. The triangles' corners are evenly spaced in mels."""
    hertz = np.arange(FFT_LENGTH // 2 + 1) * RATE / FFT_LENGTH
    mels = to_mels(hertz)
    low = to_mels(LOWEST_HERTZ)
    high = to_mels(HIGHEST_HERTZ)
    bins = np.flatnonzero((hertz > LOWEST_HERTZ) & (hertz <= HIGHEST_HERTZ))
    places = (mels[bins] - low) / (high - low) * (CHANNELS + 1)
    bands = np.ceil(places).astype(int) - 1
    rising = places - bands  # how far each bin lies from one corner to the next
    widths = np.bincount(bands)
    starts = np.cumsum(widths) - widths
    tables = (1 - rising) * 2**WEIGHT_BITS, rising * 2**WEIGHT_BITS, bins[0] + starts, starts, widths
    return [table.astype(np.int16) for table in tables], int(bins[0]), int(bins[-1]) + 1


def gain_table(strength: float = 0.95, offset: float = 80) -> np.ndarray:
    """The lookup table for per-channel amplitude normalisation (PCAN).

    It holds (noise + offset)^−strength, as a parabola through the ends and the middle of each octave.
    """

    def gain(noise: np.ndarray) -> np.ndarray:
        return np.minimum(np.round(2**GAIN_BITS * (noise / 2 ** (NOISE_BITS - LOST_BITS) + offset) ** -strength), 32767)

    first, middle, last = gain(np.outer([1, 1.5, 2], 2.0 ** np.arange(1, 32)))
    slope = 4 * (middle - first) - (last - first)
    parabolas = np.stack([first, slope, last - first - slope, 0 * first], axis=1)
    return np.append(gain(np.arange(2)), parabolas)[:125].astype(np.int16)


def noise_options(even: float = 0.025, odd: float = 0.06, min_remaining: float = 0.05) -> dict[str, int]:
    """The options of spectral subtraction. `even` and `odd` smooth the noise estimates of alternate channels."""
    one = 2**SHARE_BITS
    return {
        "smoothing": int(even * one),
        "one_minus_smoothing": one - int(even * one),
        "alternate_smoothing": int(odd * one),
        "alternate_one_minus_smoothing": one - int(odd * one),
        "min_signal_remaining": int(min_remaining * one),
        "spectral_subtraction_bits": SHARE_BITS,
        "smoothing_bits": NOISE_BITS,
        "clamping": False,
        "num_channels": CHANNELS,
    }


def build_model() -> ModelBuilder:
    """The model: a window, an FFT, a mel filter bank, noise reduction, a logarithm, and quantisation to int8."""
    builder = ModelBuilder()
    bins = FFT_LENGTH // 2 + 1
    tables, start, end = mel_bands()

    def channels(dtype: type) -> int:
        return builder.tensor([CHANNELS], dtype)

    audio = builder.input("audio", [SAMPLES], np.int16)
    x = builder.custom("SignalWindow", [audio, hann_window()], shift=WEIGHT_BITS)
    x, shift = builder.custom(
        "SignalFftAutoScale", [x], [builder.tensor([SAMPLES], np.int16), builder.tensor([], np.int32)]
    )
    x = builder.custom("SignalRfft", [x], builder.tensor([2 * bins], np.int16), T=INT16, fft_length=FFT_LENGTH)
    x = builder.custom("SignalEnergy", [x], builder.tensor([bins], np.uint32), start_index=start, end_index=end)
    x = builder.custom("SignalFilterBank", [x, *tables], channels(np.uint64), num_channels=CHANNELS)
    x = builder.custom("SignalFilterBankSquareRoot", [x, shift], channels(np.uint32))
    outputs = [channels(np.uint32), channels(np.uint32)]
    x, noise = builder.custom("SignalFilterBankSpectralSubtraction", [x], outputs, options=noise_options())
    x = builder.custom("SignalPCAN", [x, noise, gain_table()], snr_shift=GAIN_BITS - LOST_BITS - SNR_BITS)
    x = builder.custom("SignalFilterBankLog", [x], channels(np.int16), input_correction_bits=LOST_BITS, output_scale=64)

    # The model was trained on the logarithms divided by 25.6, and quantised for 0..26.
    # So a feature is min(round(256 × x / span) − 128, 127), here in integers.
    span = round(25.6 * 26)
    x = builder.op("CAST", [x], channels(np.int32))
    for name, operand in ("MUL", 256), ("ADD", span // 2), ("DIV", span), ("ADD", -128), ("MINIMUM", 127):
        x = builder.op(name, [x, np.array(operand, np.int32)], channels(np.int32))
    builder.output(builder.op("CAST", [x], builder.tensor([CHANNELS], np.int8, name="features")))
    return builder


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "front_end.tflite"
    build_model().save(path)
    print(f"Wrote {path}")
