"""The signal library's ops that carry samples from one run to the next."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.micro.checks import row_length, vector_length, whole_number
from flatlite.ops.numerics.quantization import clip16
from flatlite.ops.registry import foreign_op


def _after(history: Array, x: Array) -> Array:
    """`history` and then `x`, along the last axis. The end of that is the next history."""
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
    size, length = row_length(x), whole_number("delay_length", delay_length, 0)

    def run(x: Array, *, state: list[Array]) -> Array:
        return _after(state[0], x)[..., :size]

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
    size, step = whole_number("frame_size", frame_size, 1), whole_number("frame_step", frame_step, 1)
    count, rest = divmod(row_length(x), step)
    require(not rest, f"its input {x} is not whole steps of {step}")
    require(size >= step or not prefill, f"it cannot prefill frames of {size} that are {step} apart")
    wanting = 0 if prefill else (size - 1) // step

    def run(x: Array, *, state: list[Array]) -> list[Array]:
        history, lacking = state
        frames = sliding_window_view(_after(history, x), size, axis=-1)[..., ::step, :].copy()
        frames[..., :lacking, :], is_valid = 0, np.array(lacking == 0)
        lacking[...] = max(int(lacking) - count, 0)
        return [frames, is_valid]

    history = Spec((*x.shape[:-1], size - step if prefill else wanting * step), np.int16)
    outputs = [x.shaped((*x.shape[:-1], count, size)), Spec((), bool)]
    return Prepared(Formula(run), outputs, state=[history, Spec((), np.int32, value=np.array(wanting))])


@foreign_op("SignalOverlapAdd", types="int16 float32")
def overlap_add(frames: Spec, *, frame_step: int) -> Prepared:
    """Adds overlapping frames into consecutive blocks of samples. In int16, each addition saturates.

    frames: int16 or float32 `[..., count, size]`
    -> y: `[..., count × frame_step]` of the same type
    frame_step: From the start of one frame to the next; at most `size`
    """
    require(frames.ndim >= 2, f"its input is {frames}, expected [..., count, size]")
    *outer, count, size = frames.shape
    step, is_float = whole_number("frame_step", frame_step, 1, size), frames.is_float

    def run(frames: Array, *, state: list[Array]) -> Array:
        sums = np.concatenate([state[0], np.zeros((*outer, count * step), frames.dtype)], axis=-1)
        for number in range(count if frames.size else 0):
            check_time()
            part, frame = sums[..., number * step : number * step + size], frames[..., number, :]
            part[...] = part + frame if is_float else clip16(part.astype(np.int32) + frame)
        state[0][...] = sums[..., count * step :]
        return sums[..., : count * step]

    pending = Spec((*outer, size - step), frames.dtype)
    return Prepared(Formula(run), [frames.shaped((*outer, count * step))], state=[pending], work=10_000 * count)


class Stacker(NamedTuple):
    first_wait: int  # runs before the first stack
    step: int

    def run(self, x: Array, *, state: list[Array]) -> list[Array]:
        recent, stack, due_in = state  # which is 0 only before the first run
        if not due_in:
            recent[...], due_in[...] = x, self.first_wait + 1
        recent[:-1], recent[-1] = recent[1:], x
        is_due = np.array(due_in == 1)
        if is_due:
            stack[...] = recent
        due_in[...] = self.step if is_due else due_in - 1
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
    frames = whole_number("stacker_left_context", stacker_left_context, 0) + 1 + right
    op, stack = Stacker(right, whole_number("stacker_step", stacker_step, 1, frames)), Spec((frames, x.size), np.int16)
    return Prepared(op, [x.shaped((stack.size,)), Spec((), bool)], state=[stack, stack, Spec((), np.int64)])
