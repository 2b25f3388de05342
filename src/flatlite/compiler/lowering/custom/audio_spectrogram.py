"""AudioSpectrogram."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, apply
from flatlite.compiler.ir.view import constant, temporary, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import converted, inputs, operate
from flatlite.compiler.lowering.fourier import transform
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("AudioSpectrogram")
def audio_spectrogram(node: Node) -> Iterator[Task]:
    op, audio, out = node.op, whole(inputs(node, 1)[0]), whole(node.outputs[0])
    shape, channels = (*out.shape[:2], op.window_size), out.shape[0]
    frames = converted(audio.strided(shape, (1, op.stride * channels, channels)), np.float64)
    spectrum = temporary(out.shape, np.complex64)
    windowed = operate("mul", frames, constant(np.hanning(op.window_size + 1)[:-1]))
    yield from transform(windowed, shape, op.fft_length, spectrum.buffer)
    magnitude = apply(formulas.magnitude, spectrum.at(-1, 0), spectrum.at(-1, 1))
    yield assign(out, apply(formulas.square, magnitude) if op.squared else magnitude)
