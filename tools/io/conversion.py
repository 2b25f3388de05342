"""Fitting a user's numbers to an input. Each change is noted, and one that would lose data is refused."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.ops.numerics.quantization import round_half_away, saturate
from flatlite.tools.loading import Port


class Numbers(NamedTuple):
    array: Array
    is_text: bool = False  # its dtype and shape are only how someone wrote it down


class Settings(NamedTuple):
    raw: bool = False
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    rate: int | None = None
    front_end: Callable[..., Iterator[Any]] | None = None  # makes a clip's excerpts of features, not of samples

    @classmethod
    def parse(cls, raw: bool, mean: str | None, std: str | None, rate: int | None) -> "Settings":
        settings = cls(raw, _floats("--mean", mean), _floats("--std", std), rate)
        if 0 in settings.std:
            raise ArgumentError("--std cannot be 0, as pixels are divided by it")
        return settings


def _floats(option: str, text: str | None) -> tuple[float, ...]:
    if text is None:
        return ()
    try:
        values = tuple(map(float, text.strip(" []()").replace(",", " ").split()))
    except ValueError:
        values = ()
    if not values or not np.isfinite(values).all():
        raise ArgumentError(f"{option} takes numbers with commas between them, such as 127.5 or 1,2,3, not {text!r}")
    return values


def fit(numbers: Numbers, port: Port, raw: bool, notes: list[str]) -> Array:
    array = numbers.array
    shape = next((shape for shape in _readings(numbers, port) if _takes(port, shape)), None)
    if shape is None:
        columns = [f"; {note}" for note in notes if numbers.is_text and note.startswith("read ")]  # of a table
        raise ArgumentError(f"input {port} was given the shape {list(array.shape)}{''.join(columns[-1:])}")
    if shape != array.shape:
        notes.append(f"{port.name}: reshaped {list(array.shape)} to {list(shape)}")
    return convert(numbers._replace(array=array.reshape(shape)), port, raw, notes)


def _takes(port: Port, shape: Shape) -> bool:
    pattern = (-1, *port.pattern[1:]) if port.pattern[:1] == (1,) and shape[:1] != (0,) else port.pattern  # a batch
    return len(shape) == len(pattern) and all(want in (-1, size) for want, size in zip(pattern, shape, strict=True))


def _readings(numbers: Numbers, port: Port) -> Iterator[Shape]:
    """The shapes that the numbers could be meant to have. None of them could mix up two axes."""
    shape, one_sample = numbers.array.shape, port.shape[1:]

    def long_axes(sizes: Shape) -> Shape:
        return tuple(size for size in sizes if size != 1)

    def is_same(given: Shape, wanted: Shape) -> bool:
        is_flat = numbers.is_text and min(len(long_axes(given)), len(long_axes(wanted))) <= 1
        return long_axes(given) == long_axes(wanted) or (is_flat and prod(given) == prod(wanted))

    yield shape
    if is_same(shape, port.shape):
        yield port.shape
    yield (1, *shape)
    if shape and is_same(shape[1:], one_sample):
        yield (shape[0], *one_sample)
    yield from ((1, *shape, 1), long_axes(shape))


def convert(numbers: Numbers, port: Port, raw: bool, notes: list[str]) -> Array:
    """An array of the input's own type goes in as it is. Any other numbers are real values."""
    array = numbers.array
    if port.dtype == object and array.dtype.kind in "SUO":
        return np.asarray(np.char.encode(array) if array.dtype.kind == "U" else array).astype(object)
    if port.dtype == object or array.dtype.kind not in ("biufc" if port.dtype.kind == "c" else "biuf"):
        given = "text" if array.dtype.kind in "SU" else array.dtype
        raise ArgumentError(f"input {port} was given {given}, which cannot be converted to that")
    if array.dtype.newbyteorder("=") == port.dtype and not numbers.is_text:
        return np.asarray(array, port.dtype)
    if port.scale is not None and not raw:
        return _quantized(array, port, port.scale, notes)

    with np.errstate(all="ignore"):
        cast = array.astype(port.dtype)
        if port.dtype.kind in "fc" and (numbers.is_text or array.dtype.kind in "fc"):
            lost = np.isfinite(array) & ~np.isfinite(cast)  # rounding to the nearest float is what anyone expects
        else:
            lost = (cast != array) | (cast.real.astype(array.dtype) != array)
    if lost.any():
        raise ArgumentError(f"input {port} cannot hold {_first(array, lost)} without losing data")
    if not numbers.is_text:
        notes.append(f"{port.name}: converted {array.dtype} to {port.dtype}")
    return cast


def _quantized(real: Array, port: Port, scale: Array, notes: list[str]) -> Array:
    if not (finite := np.isfinite(real)).all():
        raise ArgumentError(f"input {port} is quantised, so it cannot hold {_first(real, ~finite)}")
    with np.errstate(all="ignore"):
        steps = round_half_away(real.astype(np.float32) / scale).astype(np.float64) + port.zero_point
    codes = saturate(steps, port.dtype)
    note = f"{port.name}: quantised to {port.dtype} ({affine_text(scale, port.zero_point)})"
    if clipped := np.count_nonzero(np.abs(steps - codes) > 1):
        note += "; clipped {} of {} values to {:.4g}..{:.4g}".format(clipped, real.size, *real_range(port))
    notes.append(note)
    return codes


def real_range(port: Port) -> tuple[float, float]:
    low, high = (dequantized(np.array(end), port.scale, port.zero_point) for end in _range(port))
    return low.min(), high.max()


def _range(port: Port) -> tuple[int, int]:
    info = np.iinfo(port.dtype)
    return info.min, info.max


def _first(array: Array, where: Array) -> str:
    place = np.argwhere(where)[0].tolist()
    return f"{array[tuple(place)]} (at {place})"


def dequantized(codes: Array, scale: Array | None, zero_point: Array) -> Array:
    return codes if scale is None else np.asarray((codes.astype(np.int64) - zero_point).astype(np.float32) * scale)


def affine_text(scale: Array, zero_point: Array) -> str:
    return f"scale {scale.item():.6g}, zero point {zero_point.item()}" if scale.size == 1 else f"{scale.size} scales"


def made_up(port: Port) -> Array:
    """Seeded noise for a signal. Other integers may be indices or sizes, for which 1 is the safest."""
    random = np.random.default_rng(port.index)
    if port.dtype.kind in "fc":
        return np.asarray(random.random(port.shape), port.dtype)
    if port.scale is not None or port.dtype == np.uint8:
        return np.asarray(random.integers(*_range(port), port.shape, port.dtype, endpoint=True))
    return np.full(port.shape, b"" if port.dtype == object else 1, port.dtype)
