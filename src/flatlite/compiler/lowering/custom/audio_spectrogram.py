"""The rule for AudioSpectrogram."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, apply
from flatlite.compiler.ir.view import constant, temporary, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import converted, inputs, operate
from flatlite.compiler.lowering.fourier import transform_rows
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("AudioSpectrogram")
def audio_spectrogram(node: Node) -> Iterator[Task]:
    """Lower to a short-time Fourier transform of Hann-windowed frames, and a task that takes each bin's magnitude.

    Declines the lengths that `transform_rows` does.
    """
    op = node.op
    audio = whole(inputs(node, 1)[0])  # [samples, channels]
    out = whole(node.outputs[0])
    channels, frame_count = out.shape[:2]
    shape = channels, frame_count, op.window_size
    frames = audio.strided(shape, (1, op.stride * channels, channels))
    periodic_hann = constant(np.hanning(op.window_size + 1)[:-1])
    windowed = operate("mul", converted(frames, np.float64), periodic_hann)

    spectrum = temporary(out.shape, np.complex64)
    yield from transform_rows(windowed, shape, op.fft_length, spectrum.buffer)
    magnitude = apply(formulas.magnitude, spectrum.at(-1, 0), spectrum.at(-1, 1))
    yield assign(out, apply(formulas.square, magnitude) if op.squared else magnitude)
