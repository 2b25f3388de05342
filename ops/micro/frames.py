"""The signal library's ops that carry samples from one run to the next: delay, framer, overlap-add and stacker."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.micro.checks import row_length, vector_length, whole_number
from flatlite.ops.numerics.quantization import clip16
from flatlite.ops.registry import foreign_op


def _continue_stream(history: Array, x: Array) -> Array:
    """Join `history` and then `x` along the last axis, and leave the end of that in `history` for the next run."""
    samples = np.concatenate([history, x], axis=-1)
    history[...] = samples[..., x.shape[-1] :]
    return samples


@foreign_op("SignalDelay", types="int16")
def delay(x: Spec, *, delay_length: int) -> Prepared:
    """Delays each row, across runs. Zeros come first.

    x: int16 `[..., size]`
    -> y: int16, in the shape of `x`
    delay_length: In samples
    """
    size = row_length(x)
    length = whole_number("delay_length", delay_length, 0)

    def run(x: Array, *, state: list[Array]) -> Array:
        (history,) = state
        return _continue_stream(history, x)[..., :size]

    return Prepared(Formula(run), [x], state=[Spec((*x.shape[:-1], length), np.int16)])


@foreign_op("SignalFramer", types="int16")
def framer(x: Spec, *, frame_size: int, frame_step: int, prefill: bool) -> Prepared:
    """Cuts consecutive blocks of samples into overlapping frames.

    x: int16 `[..., count × frame_step]`
    -> frames: int16 `[..., count, frame_size]`. One that lacks samples is 0, where a device leaves it unwritten
    -> valid: A bool scalar: whether all the frames are whole
    frame_size: In samples
    frame_step: From the start of one frame to the next
    prefill: Start with zeros, so that the first frame is whole
    """
    size = whole_number("frame_size", frame_size, 1)
    step = whole_number("frame_step", frame_step, 1)
    count, remainder = divmod(row_length(x), step)
    require(not remainder, f"its input {x} is not whole steps of {step}")
    require(size >= step or not prefill, f"it cannot prefill frames of {size} that are {step} apart")
    # How many frames, at the start of the stream, reach back to before its first sample and so are not valid.
    if prefill:
        incomplete_frames = 0
        history_length = size - step
    else:
        incomplete_frames = (size - 1) // step
        history_length = incomplete_frames * step

    def run(x: Array, *, state: list[Array]) -> list[Array]:
        history, incomplete_left = state
        samples = _continue_stream(history, x)
        frames = sliding_window_view(samples, size, axis=-1)[..., ::step, :].copy()
        frames[..., :incomplete_left, :] = 0
        is_valid = np.array(incomplete_left == 0)
        incomplete_left[...] = max(int(incomplete_left) - count, 0)
        return [frames, is_valid]

    outputs = [x.shaped((*x.shape[:-1], count, size)), Spec((), bool)]
    state = [Spec((*x.shape[:-1], history_length), np.int16), Spec((), np.int32, value=np.array(incomplete_frames))]
    return Prepared(Formula(run), outputs, state=state)


@foreign_op("SignalOverlapAdd", types="int16 float32")
def overlap_add(frames: Spec, *, frame_step: int) -> Prepared:
    """Adds overlapping frames into consecutive blocks of samples. In int16, each addition saturates.

    frames: int16 or float32 `[..., count, size]`
    -> y: `[..., count × frame_step]` of the same type
    frame_step: From the start of one frame to the next; at most `size`
    """
    require(frames.ndim >= 2, f"its input is {frames}, expected [..., count, size]")
    *outer, count, size = frames.shape
    step = whole_number("frame_step", frame_step, 1, size)
    is_float = frames.is_float
    finished = count * step  # the samples of a run that no later frame overlaps

    def run(frames: Array, *, state: list[Array]) -> Array:
        (pending,) = state
        sums = np.concatenate([pending, np.zeros((*outer, finished), frames.dtype)], axis=-1)
        for number in range(count if frames.size else 0):
            check_time()
            frame = frames[..., number, :]
            part = sums[..., number * step : number * step + size]
            part[...] = part + frame if is_float else clip16(part.astype(np.int32) + frame)
        pending[...] = sums[..., finished:]
        return sums[..., :finished]

    state = [Spec((*outer, size - step), frames.dtype)]
    return Prepared(Formula(run), [frames.shaped((*outer, finished))], state=state, work=10_000 * count)


class Stacker(NamedTuple):
    """The record of a queue of the last frames, which is copied to the output once in every `step` runs."""

    first_wait: int  # runs before the first stack
    step: int

    def run(self, x: Array, *, state: list[Array]) -> list[Array]:
        recent, stack, runs_until_due = state
        is_first_run = runs_until_due == 0
        if is_first_run:
            recent[...] = x
            runs_until_due[...] = self.first_wait + 1
        recent[:-1] = recent[1:]
        recent[-1] = x

        is_due = np.array(runs_until_due == 1)
        if is_due:
            stack[...] = recent
            runs_until_due[...] = self.step
        else:
            runs_until_due[...] = runs_until_due - 1
        return [stack.flatten(), is_due]


@foreign_op("SignalStacker", types="int16")
def stacker(
    x: Spec, *, num_channels: int, stacker_left_context: int, stacker_right_context: int, stacker_step: int
) -> Prepared:
    """Joins a frame of features with those of the runs before and after it.

    x: int16 `[num_channels]`
    -> stack: int16 `[frames × num_channels]`, oldest first. Between valid runs it stays as it was
    -> valid: A bool scalar: whether this run made a stack
    num_channels: The length of `x`
    stacker_left_context: The frames before. The first one stands in for those that never were
    stacker_right_context: The frames after, which delay the first stack
    stacker_step: The runs from one stack to the next; at most the frames in one
    """
    require(vector_length("input", x, np.int16) == num_channels, f"its input {x} is not its num_channels long")
    right = whole_number("stacker_right_context", stacker_right_context, 0)
    left = whole_number("stacker_left_context", stacker_left_context, 0)
    frames = left + 1 + right
    op = Stacker(first_wait=right, step=whole_number("stacker_step", stacker_step, 1, frames))
    stack = Spec((frames, x.size), np.int16)
    return Prepared(op, [x.shaped((stack.size,)), Spec((), bool)], state=[stack, stack, Spec((), np.int64)])
