"""What a graph says about the range of an input's pixels: by its first ops, and by how it is quantised."""

import math
from collections.abc import Iterator

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError
from flatlite.data.conversion import dequantized
from flatlite.data.pixel_ranges import USUAL_RANGES, WHITE, PixelRange, black_and_white
from flatlite.data.ports import Port, scale_and_zero_point
from flatlite.schema.model import Operator, Subgraph, Tensor

# The ops that move values or change their type, and leave their range as it is.
NEUTRAL_OPS = {
    *("CAST", "DEQUANTIZE", "QUANTIZE"),
    *("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE", "REVERSE_V2", "PAD", "MIRROR_PAD"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
}
ARITHMETIC_OPS = ("ADD", "SUB", "MUL", "DIV")
MAX_FIRST_OPS = 16
MAX_CHANNELS = 4

# A gain between these brings 0..255 to about unit size, and would leave next to nothing of any other range.
SHRINKING_GAINS = (1 / 1000, 1 / 25)
MIDDLE_GREYS = (64, 192)  # where the mean of a set of photographs lies
OPS_TOLERANCE = 0.02  # as a share of a range's span

# How far a quantised range's ends may be from a usual range's, as shares of its span.
MAX_OVERSHOOT = 0.02
MAX_SHORTFALL = 0.1  # the calibration pictures may have had no pure black or white
MAX_IMAGENET_SHORTFALL = 0.03  # less, as other standardised pictures span about as much
GREY_LEVEL_STEPS = (1, 1 / 127.5, 1 / 255)  # one level of grey, in ranges that span 255, 2 and 1


def range_by_first_ops(subgraph: Subgraph, port: Port) -> PixelRange | None:
    """The range of an input that the graph goes on to normalise itself, with constants.

    The ops so far amount to gain × x + offset. After each, we ask which range of x that would be a normalisation of.
    """
    gain = np.ones(1)
    offset = np.zeros(1)
    for op, position in _first_ops(subgraph, port):
        if op.name in NEUTRAL_OPS:
            continue
        constant = _channel_constant(subgraph, op.inputs[1 - position])
        if constant is None or len({1, constant.size, gain.size, offset.size}) > 2:
            return None
        if op.name == "MUL":
            gain, offset = gain * constant, offset * constant
        elif op.name == "ADD":
            offset = offset + constant
        elif op.name == "SUB" and position == 0:
            offset = offset - constant
        elif op.name == "DIV" and position == 0 and constant.all():
            gain, offset = gain / constant, offset / constant
        else:
            return None
        if name := _range_normalised_by(gain, offset):
            return USUAL_RANGES[name].because(f"the graph's first ops {_describe(gain, offset)}")
    return None


def _range_normalised_by(gain: Array, offset: Array) -> str | None:
    """The name of the range that gain × x + offset is meant for, if it is meant for any."""
    if ((SHRINKING_GAINS[0] < gain) & (gain < SHRINKING_GAINS[1])).all():
        return "0..255"
    subtracts_a_mean = ((MIDDLE_GREYS[0] < -offset) & (-offset < MIDDLE_GREYS[1])).all()
    if subtracts_a_mean and np.allclose(gain, 1, rtol=OPS_TOLERANCE):
        return "0..255"
    if gain.size not in (1, 3) or offset.size not in (1, 3):
        return None

    results = {name: usual.apply(black_and_white(3)) for name, usual in USUAL_RANGES.items()}
    for name in "0..1", "-1..1":
        reached = results[name] * gain + offset
        for other_name, other in results.items():
            if other_name != name and np.abs(reached - other).max() <= OPS_TOLERANCE * np.ptp(other):
                return name
    return None


def _describe(gain: Array, offset: Array) -> str:
    """What gain × x + offset does, in words. Channels are averaged."""
    factor = gain.mean()
    shift = offset.mean()
    steps = []
    if not np.allclose(gain, 1):
        steps.append(f"divide by {1 / factor:.4g}" if 0 < factor < 1 else f"multiply by {factor:.4g}")
    if shift:
        steps.append(f"{'add' if shift > 0 else 'subtract'} {abs(shift):.4g}")
    return " and ".join(steps)


def _first_ops(subgraph: Subgraph, port: Port) -> Iterator[tuple[Operator, int]]:
    """The chain of neutral and arithmetic ops that all of an input goes through, each with the operand that it is."""
    index = port.index
    for _ in range(MAX_FIRST_OPS):
        readers = [op for op in subgraph.operators if index in op.inputs and op.name != "SHAPE"]
        if len(readers) != 1 or len(readers[0].outputs) != 1:
            return
        (op,) = readers
        position = op.inputs.index(index)
        is_neutral = op.name in NEUTRAL_OPS and position == 0
        is_arithmetic = op.name in ARITHMETIC_OPS and len(op.inputs) == 2
        if op.is_custom or not (is_neutral or is_arithmetic):
            return
        yield op, position
        index = op.outputs[0]


def _channel_constant(subgraph: Subgraph, index: int) -> Array | None:
    """The real values of a constant that has one, or one for each channel. None for any other tensor."""
    for op in subgraph.operators:
        if op.name == "DEQUANTIZE" and op.outputs == (index,) and op.inputs:  # as a float16 model keeps its constants
            index = op.inputs[0]
            break
    tensor = subgraph.tensors[index]
    if tensor.dtype.kind not in "iuf" or not 1 <= math.prod(tensor.shape) <= MAX_CHANNELS:
        return None
    try:
        stored = tensor.array()
    except ModelError:  # it is computed, or damaged
        return None
    values = dequantized(stored, *scale_and_zero_point(tensor)).astype(float).reshape(-1)
    return values if np.isfinite(values).all() else None


def quantised_input(subgraph: Subgraph, port: Port) -> Tensor | None:
    """The input's tensor if it is quantised with one scale, or else the one that the graph first quantises it to."""
    indices = [port.index]
    for op, _ in _first_ops(subgraph, port):
        if op.name not in NEUTRAL_OPS:
            break
        indices.append(op.outputs[0])
    for index in indices:
        scale, _ = scale_and_zero_point(subgraph.tensors[index])
        if scale is not None:
            return subgraph.tensors[index] if scale.size == 1 else None
    return None


def quantised_ends(tensor: Tensor) -> tuple[float, float]:
    """The real values of a quantised tensor's lowest and highest codes."""
    codes = np.iinfo(tensor.dtype)
    low, high = dequantized(np.array([codes.min, codes.max]), *scale_and_zero_point(tensor))
    return float(low), float(high)


def code_for_each_level(tensor: Tensor) -> PixelRange:
    """The range that gives the 256 levels of grey the 256 codes of a tensor that is quantised to bytes."""
    scale, zero_point = scale_and_zero_point(tensor)
    assert scale is not None
    return PixelRange((zero_point.item() - np.iinfo(tensor.dtype).min,), (1 / scale.item(),))


def range_by_quantisation(tensor: Tensor) -> PixelRange | None:
    """The range that a quantised input was calibrated on, if only one fits.

    A converter spreads the codes from the lowest value that it saw to the highest. A symmetric scheme keeps only the
    larger magnitude, so it cannot tell 0..1 from −1..1.
    """
    low, high = quantised_ends(tensor)
    _, zero_point = scale_and_zero_point(tensor)
    is_centred = tensor.dtype.kind == "i" and zero_point == 0
    has_bytes = tensor.dtype.itemsize == 1

    fitting = []
    for name, usual in USUAL_RANGES.items():
        black, white = usual.ends
        shortfall = MAX_IMAGENET_SHORTFALL if name == "imagenet" else MAX_SHORTFALL
        # In bytes, the two schemes differ by just half a code: −1..1 gives a step of 1/127.5, or else of 1/127.
        may_be_symmetric = is_centred and (not has_bytes or math.isclose(high, white, rel_tol=0.002))
        if _spans(low, high, black, white, shortfall) or (
            may_be_symmetric and _spans(-high, high, -white, white, shortfall)
        ):
            fitting.append(usual)
    if len(fitting) > 1:
        return None

    reason = f"the input is quantised to {low:.4g}..{high:.4g}"
    step = (high - low) / WHITE
    has_a_code_for_each_level = has_bytes and any(math.isclose(step, each, rel_tol=0.005) for each in GREY_LEVEL_STEPS)
    if has_a_code_for_each_level and (fitting or math.isclose(-low, high, rel_tol=0.02)):
        return code_for_each_level(tensor).because(reason)
    return fitting[0].because(reason) if fitting else None


def _spans(low: float, high: float, black: float, white: float, max_shortfall: float) -> bool:
    """Whether `low` and `high` are what calibration could have made of a range from `black` to `white`."""
    span = white - black
    shortfalls = (low - black) / span, (white - high) / span
    return all(-MAX_OVERSHOOT <= shortfall <= max_shortfall for shortfall in shortfalls)
