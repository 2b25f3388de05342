"""TensorFlow's AudioSpectrogram: a short-time Fourier transform, worked out in float64."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in


class AudioSpectrogram(NamedTuple):
    """The record of a spectrogram: `|rfft(hann × frame, fft_length)|`, or its square, for each whole frame.

    It takes [samples, channels] to [channels, frames, bins]. The Hann window is periodic.
    """

    window_size: int
    stride: int
    fft_length: int
    squared: bool

    def run(self, audio: Array) -> Array:
        samples, channels = audio.shape
        if samples < self.window_size:
            return np.empty((channels, 0, self.fft_length // 2 + 1), np.float32)
        frames = np.lib.stride_tricks.sliding_window_view(audio.T, self.window_size, axis=1)[:, :: self.stride]
        periodic_hann = np.hanning(self.window_size + 1)[:-1]
        spectrum = np.fft.rfft(frames * periodic_hann, self.fft_length)
        power: Array = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
        return power if self.squared else np.sqrt(power)


@built_in("AudioSpectrogram", types="float32")
def audio_spectrogram(audio: Spec, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Prepared:
    """TensorFlow's spectrogram of sound.

    `spectrogram[c, f] = |rfft(hann × audio[f × stride :][:window_size, c], n)|`, where the Hann window is periodic,
    and `n` is `window_size` rounded up to a power of two. Only whole windows give a frame.

    audio: float32 `[samples, channels]`
    -> spectrogram: float32 `[channels, frames, n / 2 + 1]`
    window_size: Samples in a frame, 2 or more
    stride: Samples from one frame to the next
    magnitude_squared: Give the squares, which `Mfcc` takes
    """
    window_size = int(window_size)
    stride = int(stride)
    require(audio.ndim == 2, f"its input is {audio}, expected [samples, channels]")
    require(window_size >= 2 and stride >= 1, f"it cannot slide a window of {window_size} samples by {stride}")
    samples, channels = audio.shape
    fft_length = 1 << (window_size - 1).bit_length()
    frames = max((samples - window_size) // stride + 1, 0)
    op = AudioSpectrogram(window_size, stride, fft_length, bool(magnitude_squared))
    return Prepared(op, [Spec((channels, frames, fft_length // 2 + 1))])
