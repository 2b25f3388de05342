"""The rule for AudioSpectrogram."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.task import Task, apply, result
from flatlite.compiler.ir.view import constant, whole
from flatlite.compiler.kernels import formulas, fourier
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.fourier import transform_real_rows
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("AudioSpectrogram")
def audio_spectrogram(node: Node) -> Iterator[Task]:
    """Lower to one FFT of Hann-windowed frames, whose epilogue takes each bin's magnitude.

    Declines a window that is too long for the FFT's kernel.
    """
    op = node.op
    audio = whole(inputs(node, 1)[0])  # [samples, channels]
    out = whole(node.outputs[0])
    channels, frame_count = out.shape[:2]
    shape = channels, frame_count, op.window_size
    frames = audio.strided(shape, (1, op.stride * channels, channels))
    periodic_hann = constant(np.hanning(op.window_size + 1)[:-1])
    power = apply(fourier.power, result(0), result(1))
    value = power if op.squared else apply(formulas.standard, power, name="sqrt")
    yield transform_real_rows(frames, op.fft_length, {out: value}, periodic_hann)
