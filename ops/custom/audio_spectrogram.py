"""TensorFlow's AudioSpectrogram, worked out in float64."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in


class AudioSpectrogram(NamedTuple):
    """From [samples, channels] to [channels, frames, bins], through a periodic Hann window."""

    window_size: int
    stride: int
    fft_length: int
    squared: bool

    def run(self, audio: Array) -> Array:
        if len(audio) < self.window_size:
            return np.empty((audio.shape[1], 0, self.fft_length // 2 + 1), np.float32)
        frames = np.lib.stride_tricks.sliding_window_view(audio.T, self.window_size, axis=1)[:, :: self.stride]
        spectrum = np.fft.rfft(frames * np.hanning(self.window_size + 1)[:-1], self.fft_length)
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
    window_size, stride = int(window_size), int(stride)
    require(audio.ndim == 2, f"its input is {audio}, expected [samples, channels]")
    require(window_size >= 2 and stride >= 1, f"it cannot slide a window of {window_size} samples by {stride}")
    fft_length = 1 << (window_size - 1).bit_length()
    frames = max((audio.shape[0] - window_size) // stride + 1, 0)
    op = AudioSpectrogram(window_size, stride, fft_length, bool(magnitude_squared))
    return Prepared(op, [Spec((audio.shape[1], frames, fft_length // 2 + 1))])
