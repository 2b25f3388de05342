"""Fitting a user's numbers to an input's shape and type.

Each change is noted, and one that would lose data is refused.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, Literal, NamedTuple, cast, get_args

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.data.pixel_ranges import USUAL_RANGES, PixelRange
from flatlite.data.ports import Port
from flatlite.ops.numerics.quantization import round_half_away, saturate

FitMethod = Literal["stretch", "crop", "pad"]

# A value counts as lost if it is beyond a quantised range by more than this share of the range's span.
CLIPPING_MARGIN = 1 / 8
MIN_SPARSE_SIZE = 64  # from so many values on, zeros are a background that says nothing about the range


class Numbers(NamedTuple):
    """An array as the user gave it, before it is fitted to an input."""

    array: Array
    is_text: bool = False  # from CSV or JSON, so its dtype and shape are only how someone wrote it down


class ConversionOptions(NamedTuple):
    """The command-line options that say how inputs are converted."""

    raw: bool = False  # numbers are a quantised tensor's own codes, and not real values
    mean: tuple[float, ...] = ()  # of pixels: one value, or one for each channel
    std: tuple[float, ...] = ()
    rate: int | None = None  # the sample rate that the model expects, in Hz
    front_end: Callable[..., Iterator[Any]] | None = None  # makes a clip's windows of features, not of samples
    pixels: str | None = None  # the range that the model takes pixels in: a key of USUAL_RANGES
    fit: FitMethod | None = None  # how a picture takes the input's aspect ratio

    # These are set by commands, and not by their users.
    found_range: PixelRange | None = None  # for an input whose file does not tell its range
    may_assume: bool = False  # the outputs' meaning does not matter, so any range and any sample rate will do
    numbers_are_real: bool = False  # no array holds pixels that are yet to be scaled

    @property
    def gives_range(self) -> bool:
        """Whether the user has said how pixels are scaled."""
        return bool(self.pixels or self.mean or self.std)

    @classmethod
    def parse(
        cls,
        raw: bool,
        mean: str | None,
        std: str | None,
        rate: int | None,
        pixels: str | None = None,
        fit: str | None = None,
    ) -> "ConversionOptions":
        """The settings for the options of these names, as they were typed."""
        settings = cls(
            raw=raw,
            mean=_parse_floats("--mean", mean),
            std=_parse_floats("--std", std),
            rate=rate,
            pixels=_parse_choice("--pixels", pixels, tuple(USUAL_RANGES)),
            fit=cast(FitMethod | None, _parse_choice("--fit", fit, get_args(FitMethod))),
        )
        if 0 in settings.std:
            raise ArgumentError("--std cannot be 0, as pixels are divided by it")
        if settings.pixels and (settings.mean or settings.std):
            raise ArgumentError("--pixels is short for a --mean and a --std, so give either it or them")
        return settings


def _parse_choice(option: str, text: str | None, choices: tuple[str, ...]) -> str | None:
    """The choice that an option's value names, in any case."""
    if text is None:
        return None
    choice = str(text).strip().lower().replace("\N{MINUS SIGN}", "-")
    if choice not in choices:
        raise ArgumentError(f"{option} takes {', '.join(choices[:-1])} or {choices[-1]}, not {str(text).strip()!r}")
    return choice


def _parse_floats(option: str, text: str | None) -> tuple[float, ...]:
    """The numbers in an option's value, which may have brackets around them, and commas or blanks between them."""
    if text is None:
        return ()
    words = text.strip(" []()").replace(",", " ").split()
    try:
        values = tuple(map(float, words))
    except ValueError:
        values = ()
    if not values or not np.isfinite(values).all():
        raise ArgumentError(f"{option} takes numbers with commas between them, such as 127.5 or 1,2,3, not {text!r}")
    return values


def fit_to_port(numbers: Numbers, port: Port, raw: bool, notes: list[str]) -> Array:
    """The numbers in a shape that the input takes, and in its type."""
    return convert(in_shape_of(numbers, port, notes), port, raw, notes)


def fitting_shape(numbers: Numbers, port: Port) -> Shape | None:
    """The shape that the input would take the numbers in, if there is one."""
    return next((shape for shape in _candidate_shapes(numbers, port) if _takes_shape(port, shape)), None)


def in_shape_of(numbers: Numbers, port: Port, notes: list[str]) -> Numbers:
    """The numbers in a shape that the input takes."""
    array = numbers.array
    shape = fitting_shape(numbers, port)
    if shape is None:
        message = f"input {port} was given the shape {list(array.shape)}"
        # A table may have the wrong shape because some columns were left out, so say which ones were read.
        column_notes = [note for note in notes if note.startswith("read ")]
        if numbers.is_text and column_notes:
            message += f"; {column_notes[-1]}"
        raise ArgumentError(message)
    if shape != array.shape:
        notes.append(f"{port.name}: reshaped {list(array.shape)} to {list(shape)}")
    return numbers._replace(array=array.reshape(shape))


def _takes_shape(port: Port, shape: Shape) -> bool:
    """Whether an input can be given this shape. A first axis of 1 is taken for a batch, which may be larger."""
    pattern = port.pattern
    if pattern[:1] == (1,) and shape[:1] != (0,):
        pattern = (-1, *pattern[1:])
    if len(shape) != len(pattern):
        return False
    return all(wanted in (-1, size) for wanted, size in zip(pattern, shape, strict=True))


def _candidate_shapes(numbers: Numbers, port: Port) -> Iterator[Shape]:
    """The shapes that the numbers could be meant to have, the likeliest first. None of them could mix up two axes."""
    shape = numbers.array.shape
    sample_shape = port.shape[1:]
    yield shape
    if _can_reshape(shape, port.shape, numbers.is_text):
        yield port.shape
    yield (1, *shape)  # one sample, without its batch axis
    if shape and _can_reshape(shape[1:], sample_shape, numbers.is_text):
        yield (shape[0], *sample_shape)  # a batch
    yield (1, *shape, 1)  # one sample, without its single channel either
    yield squeezed(shape)


def _can_reshape(given: Shape, wanted: Shape, is_text: bool) -> bool:
    """Whether two shapes differ only in axes of 1. For text, one may also be the other's values in a flat list."""
    if squeezed(given) == squeezed(wanted):
        return True
    either_is_flat = len(squeezed(given)) <= 1 or len(squeezed(wanted)) <= 1
    return is_text and either_is_flat and prod(given) == prod(wanted)


def squeezed(shape: Shape) -> Shape:
    """The shape without its axes of size 1."""
    return tuple(size for size in shape if size != 1)


def convert(numbers: Numbers, port: Port, raw: bool, notes: list[str]) -> Array:
    """The numbers in the input's type.

    An array of the input's own type goes in as it is. Any other numbers are real values, which are quantised for a
    quantised input, unless `raw` says that they are its codes.
    """
    array = numbers.array
    takes_strings = port.dtype == object
    if takes_strings and array.dtype.kind in "SUO":
        encoded = np.char.encode(array) if array.dtype.kind == "U" else array
        return np.asarray(encoded).astype(object)

    convertible_kinds = "biufc" if port.dtype.kind == "c" else "biuf"
    if takes_strings or array.dtype.kind not in convertible_kinds:
        given = "text" if array.dtype.kind in "SU" else array.dtype
        raise ArgumentError(f"input {port} was given {given}, which cannot be converted to that")

    if array.dtype.newbyteorder("=") == port.dtype and not numbers.is_text:
        return np.asarray(array, port.dtype)
    if port.scale is not None and not raw:
        return _quantized(array, port, port.scale, notes)
    return _cast(numbers, port, notes)


def _cast(numbers: Numbers, port: Port, notes: list[str]) -> Array:
    """The same values in the input's type. Refuses any that would change."""
    array = numbers.array
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype)
        if port.dtype.kind in "fc" and (numbers.is_text or array.dtype.kind in "fc"):
            # Rounding to the nearest float is what anyone expects, so only overflow counts.
            lost = np.isfinite(array) & ~np.isfinite(converted)
        else:
            # Comparing may itself round a large integer to a float, so the values must also survive the way back.
            round_trip = converted.real.astype(array.dtype)
            lost = (converted != array) | (round_trip != array)
    if lost.any():
        raise ArgumentError(f"input {port} cannot hold {_describe_first(array, lost)} without losing data")
    if not numbers.is_text:
        notes.append(f"{port.name}: converted {array.dtype} to {port.dtype}")
    return converted


def _quantized(real: Array, port: Port, scale: Array, notes: list[str]) -> Array:
    """Real values as a quantised input's codes. A few may be out of its range, and saturate."""
    is_finite = np.isfinite(real)
    if not is_finite.all():
        raise ArgumentError(f"input {port} is quantised, so it cannot hold {_describe_first(real, ~is_finite)}")
    with np.errstate(all="ignore"):
        unclipped = round_half_away(real.astype(np.float32) / scale).astype(np.float64) + port.zero_point
    codes = saturate(unclipped, port.dtype)

    note = f"{port.name}: quantised to {port.dtype} ({affine_text(scale, port.zero_point)})"
    clipped_count = np.count_nonzero(np.abs(unclipped - codes) > 1)  # one step past the end is not worth a note
    if clipped_count:
        _refuse_if_mostly_clipped(real, port)
        low, high = real_range(port)
        note += f"; clipped {clipped_count} of {real.size} values to {low:.4g}..{high:.4g}"
    notes.append(note)
    return codes


def _refuse_if_mostly_clipped(real: Array, port: Port) -> None:
    """Refuse real values of which over half lie well outside a quantised input's range."""
    low, high = real_range(port)
    margin = CLIPPING_MARGIN * (high - low)
    lost_count = np.count_nonzero((real < low - margin) | (real > high + margin))
    telling_count = np.count_nonzero(real) if real.size >= MIN_SPARSE_SIZE else real.size
    if 2 * lost_count > telling_count:
        raise ArgumentError(
            f"input {port} holds the range {low:.4g}..{high:.4g}, and its values run from {float(real.min()):.4g} to "
            f"{float(real.max()):.4g}, so most would be clipped: scale them to that range (for pixels, with the right "
            "--pixels), or give --raw if they are its quantised codes"
        )


def real_range(port: Port) -> tuple[float, float]:
    """The lowest and the highest real value that a tensor of integers can stand for, in any of its channels."""
    codes = np.iinfo(port.dtype)
    low = dequantized(np.array(codes.min), port.scale, port.zero_point)
    high = dequantized(np.array(codes.max), port.scale, port.zero_point)
    return low.min(), high.max()


def _describe_first(array: Array, where: Array) -> str:
    """The first value that `where` marks, with its position, for a message."""
    position = np.argwhere(where)[0].tolist()
    return f"{array[tuple(position)]} (at {position})"


def dequantized(codes: Array, scale: Array | None, zero_point: Array) -> Array:
    """The real values that quantised codes stand for. With no scale, the array is returned as it is."""
    if scale is None:
        return codes
    steps = codes.astype(np.int64) - zero_point
    return np.asarray(steps.astype(np.float32) * scale)


def affine_text(scale: Array, zero_point: Array) -> str:
    """Quantisation parameters in words: a single scale and zero point, or else how many scales there are."""
    if scale.size == 1:
        return f"scale {scale.item():.6g}, zero point {zero_point.item()}"
    return f"{scale.size} scales"


def made_up(port: Port) -> Array:
    """An array for an input that the user gave nothing for.

    A signal gets seeded noise. Other integers may be indices or sizes, for which 1 is the safest.
    """
    random = np.random.default_rng(port.index)
    if port.dtype.kind in "fc":
        return np.asarray(random.random(port.shape), port.dtype)
    if port.scale is not None or port.dtype == np.uint8:
        codes = np.iinfo(port.dtype)
        return np.asarray(random.integers(codes.min, codes.max, port.shape, port.dtype, endpoint=True))
    filler = b"" if port.dtype == object else 1
    return np.full(port.shape, filler, port.dtype)
