"""Giving a sample to each model, with the same real values for a float model and its quantised twin."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, FlatliteError
from flatlite.tools.eval.classifier import Classifier, Verdict
from flatlite.tools.eval.samples import Dataset, Sample, Truth
from flatlite.tools.io.conversion import Numbers, Settings, dequantized, real_range
from flatlite.tools.io.inputs import Given, gather
from flatlite.tools.io.sources import Source, find_port
from flatlite.tools.loading import Port
from flatlite.tools.terminal import describe

FIRST = 32  # samples, which show whether arrays hold pixels and whether a lone score is a logit
FAILURES = (FlatliteError, OSError, MemoryError)


class Judgement(NamedTuple):
    key: str | int
    truth: int
    verdicts: list[Verdict]  # of each model
    notes: list[str]
    error: str | None = None


class PixelScale(NamedTuple):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    origin: str


class Judge:
    """All that it takes to judge a sample, here or in another process."""

    def __init__(self, models: Sequence[Classifier], classes: Mapping[Truth, int], settings: Settings) -> None:
        self._models, self._classes, self._settings = models, classes, settings
        self._ports = [_in_order(model.endpoint.inputs, models[0].endpoint.inputs) for model in models]
        firsts = [(model.path, ports[0]) for model, ports in zip(models, self._ports, strict=True)]
        self._scales = [_pixel_scale(port, firsts) for _, port in firsts]
        self._are_pixels = False

    def look_at(self, data: Dataset, threshold: float | None, notes: list[str]) -> None:
        """Settle what the first samples tell, so that all are treated alike."""
        first = []
        for sample in islice(data.samples(), FIRST):
            with suppress(*FAILURES):
                first.append(self._read(sample, []))
        arrays = [given[0].value.array for given in first if 0 in given and isinstance(given[0].value, Numbers)]
        self._are_pixels = _are_pixels(arrays, [ports[0] for ports in self._ports])
        for position, model in enumerate(self._models):
            if model.size == 1:
                scores = []
                for given in first:
                    with suppress(*FAILURES):
                        scores.append(self._scores(position, given, []))
                model.settle_threshold(scores, threshold, notes)

    def __call__(self, sample: Sample) -> Judgement:
        notes: list[str] = []
        try:
            given, truth = self._read(sample, notes), self._classes[sample.truth]
            verdicts = [model.verdict(self._scores(i, given, notes), truth) for i, model in enumerate(self._models)]
            return Judgement(sample.key, truth, verdicts, notes)
        except FAILURES as error:
            return Judgement(sample.key, -1, [], [], describe(error))

    def _read(self, sample: Sample, notes: list[str]) -> dict[int, Given]:
        if isinstance(sample.content, ArgumentError):
            raise sample.content
        if isinstance(sample.content, Source):
            found = gather([(None, sample.content)], self._ports[0], notes)
            return {self._ports[0].index(port): given for port, given in found.items()}
        return {position: Given(f"row {sample.key}", numbers) for position, numbers in sample.content.items()}

    def _scores(self, model: int, given: Mapping[int, Given], notes: list[str]) -> Array:
        settings, scale, own = self._settings, self._scales[model], {}
        is_told = bool(settings.mean or settings.std)
        for position, (origin, value) in given.items():
            port = self._ports[model][position]
            if not isinstance(value, Numbers):
                if value.kind == "picture" and scale and not is_told and len(self._models) > 1:
                    settings = settings._replace(mean=scale.mean, std=scale.std)
                    whose = "both models get" if len(set(self._scales)) == 1 else f"{self._models[model].path} gets"
                    notes.append(f"{whose} pixels scaled {scale.origin}; if that is wrong, give --mean and --std")
            elif position == 0 and is_told:
                value = _normalized(value, settings.mean or (0,), settings.std or (1,), port)
                settings = settings._replace(mean=(), std=())
            elif position == 0 and scale and self._are_pixels:
                value = _normalized(value, scale.mean, scale.std, port)
                notes.append(f"the arrays are taken for pixels, scaled {scale.origin}; if not, give --mean and --std")
            else:
                value = _real(value, port, [ports[position] for ports in self._ports], notes)
            own[port] = Given(origin, value)
        return self._models[model].scores(own, settings, notes)


def _in_order(ports: Sequence[Port], wanted: Sequence[Port]) -> list[Port]:
    if len(ports) != len(wanted):
        raise ArgumentError(f"the model has {len(wanted)} inputs, but that of --vs has {len(ports)}")
    named = [twin for port in wanted if (twin := find_port(port.name, ports))]
    return named if len(set(named)) == len(ports) else list(ports)


def _pixel_scale(port: Port, inputs: Sequence[tuple[str, Port]]) -> PixelScale | None:
    """By metadata, or else so that black and white are the ends of an 8-bit input's range. A port's own come first."""
    if port.dtype.kind != "f" and port.scale is None:
        return None
    ordered = sorted((pair for pair in inputs if pair[1].shape == port.shape), key=lambda pair: pair[1] is not port)
    for path, twin in ordered:
        if (twin.about.mean or twin.about.std) and 0 not in twin.about.std:
            return PixelScale(twin.about.mean or (0,), twin.about.std or (1,), f"by the metadata of {path}")
    for path, twin in ordered:
        if twin.scale is not None and twin.scale.size == twin.dtype.itemsize == 1:
            black = twin.zero_point.item() - np.iinfo(twin.dtype).min
            low, high = real_range(twin)
            span = f"to {low:.4g}..{high:.4g}, the range of {path}'s quantised input"
            return PixelScale((black,), (1 / twin.scale.item(),), span)
    return None


def _are_pixels(arrays: Sequence[Array], ports: Sequence[Port]) -> bool:
    """Bytes, or whole numbers up to 255 in a picture's shape, that the model would not take for real values."""
    if not arrays or any(array.dtype.kind not in "iu" or array.dtype == np.int8 or not array.size for array in arrays):
        return False
    low, high = min(array.min() for array in arrays), max(array.max() for array in arrays)
    is_like_a_picture = arrays[0].dtype == np.uint8 or (len(ports[0].shape) > 2 and low >= 0 and high <= 255)
    return is_like_a_picture and any(
        port.about.mean or port.about.std or (port.scale is not None and high > 2 * real_range(port)[1])
        for port in ports
    )


def _normalized(pixels: Numbers, mean: Sequence[float], std: Sequence[float], port: Port) -> Numbers:
    array = (
        pixels.array.reshape(port.shape) if pixels.is_text and pixels.array.size == prod(port.shape) else pixels.array
    )
    count = max(len(mean), len(std))
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"its {array.dtype} values cannot be normalised")
    if not {len(mean), len(std)} <= {1, count} or count not in (1, *array.shape[-1:], *array.shape[-3:-2]):
        raise ArgumentError(f"the mean and std have {len(mean)} and {len(std)} values, for {list(array.shape)}")
    shape = (-1, 1, 1) if count not in (1, *array.shape[-1:]) else (-1,)  # channels may come first
    shift, divisor = (np.array(values, np.float32).reshape(shape) for values in (mean, std))
    return pixels._replace(array=(array.astype(np.float32) - shift) / divisor)


def _real(numbers: Numbers, port: Port, twins: Iterable[Port], notes: list[str]) -> Numbers:
    """An array of one model's own codes, as the values that they stand for."""
    if not numbers.is_text and numbers.array.dtype != port.dtype:
        for twin in twins:
            if twin.scale is not None and numbers.array.dtype == twin.dtype:
                notes.append(f"{port.name}: given the real values of the other model's {twin.dtype} codes")
                return Numbers(dequantized(numbers.array, twin.scale, twin.zero_point))
        if numbers.array.dtype == np.uint8:
            notes.append(f"{port.name}: the bytes are taken for real values; to scale them, give --mean and --std")
    return numbers
