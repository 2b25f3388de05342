"""Pixels in labelled data: whether its arrays hold them, and which range they show a model to take."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions, Numbers, fitting_shape, real_range
from flatlite.data.pixel_ranges import WHITE, PixelRange
from flatlite.data.ports import Endpoint, Port
from flatlite.predict.layouts import MIN_SIDE
from flatlite.predict.pixel_arrays import are_pixels, channel_axis_of
from flatlite.tools.eval.classifier import Verdict

CLEAR_LEAD = 2  # standard deviations, in a sign test on the samples that only one of two ranges gets right


class Trial(NamedTuple):
    """What a model made of some samples under one range: each one's true class, and its verdict unless it failed."""

    truths: Sequence[int]
    verdicts: Sequence[Verdict | None]

    @property
    def hits(self) -> list[bool]:
        return [verdict is not None and verdict.is_right for verdict in self.verdicts]

    @property
    def merit(self) -> tuple[float, float]:
        """The mean recall over the classes and then, for ties, the mean reciprocal rank of the true class.

        Plain accuracy would reward a wrong range that gives every sample the commonest class.
        """
        sizes = Counter(self.truths)
        found = Counter(truth for truth, hit in zip(self.truths, self.hits, strict=True) if hit)
        recall = sum(found[truth] / size for truth, size in sizes.items()) / len(sizes)
        reciprocal_ranks = [1 / (1 + verdict.rank) for verdict in self.verdicts if verdict]
        return recall, sum(reciprocal_ranks) / len(self.truths)


def best_range(trials: Mapping[PixelRange, Trial], favourite: PixelRange | None) -> PixelRange:
    """The range under which a model did best, with that as its reason. A favourite stays unless clearly beaten."""
    best = max(trials, key=lambda candidate: trials[candidate].merit)
    if favourite and not _clearly_beats(trials[best], trials[favourite]):
        return favourite

    counts = ", ".join(f"{sum(trial.hits)} as {candidate}" for candidate, trial in trials.items())
    figures = f"of {len(trials[best].truths)} samples, it gets right {counts}"
    rivals = [str(each) for each in trials if each != best and not _clearly_beats(trials[best], trials[each])]
    if not rivals:
        return best.because(f"the labelled data shows it ({figures})")
    doubt = f"which does not rule out {' or '.join(rivals)}"
    return best.because(f"no range does better on the labelled data, {doubt} ({figures})")


def _clearly_beats(one: Trial, other: Trial) -> bool:
    """Whether one range is right so much more often than another that chance would not explain it."""
    pairs = list(zip(one.hits, other.hits, strict=True))
    wins = pairs.count((True, False))
    losses = pairs.count((False, True))
    return wins > losses and wins - losses >= CLEAR_LEAD * sqrt(wins + losses)


def hold_pixels(
    samples: Sequence[Numbers], inputs: Sequence[tuple[Endpoint, Port]], settings: ConversionOptions
) -> bool:
    """Whether a data set's arrays hold pixels that are yet to be scaled. `inputs` has each model's first input.

    They do if `run` would take any of the samples for pixels. With labels to check by, flat rows can be pixels too.
    """
    arrays = [numbers.array for numbers in samples]
    if not arrays or any(array.dtype.kind not in "iuf" or array.dtype == np.int8 or not array.size for array in arrays):
        return False
    highest = max(array.max() for array in arrays)
    if not (min(array.min() for array in arrays) >= 0 and highest <= WHITE):
        return False
    brightest = max(samples, key=lambda numbers: float(numbers.array.max()))
    if any(are_pixels(brightest, port, endpoint, settings) for endpoint, port in inputs):
        return True

    if any(array.dtype.kind == "f" for array in arrays):
        return False
    is_bytes = arrays[0].dtype == np.uint8
    for _, port in inputs:
        if is_bytes or len(port.shape) > 2:
            if port.about.mean or port.about.std:
                return True
            if port.scale is not None and highest > 2 * real_range(port)[1]:
                return True
        is_flat_picture = prod(port.shape) >= MIN_SIDE**2 and highest == WHITE
        if is_flat_picture and port.dtype.kind == "f":
            return True
    return False


def scaled(pixels: Numbers, pixel_range: PixelRange, port: Port) -> Numbers:
    """A sample's numbers in a range, as float32."""
    array = pixels.array.reshape(fitting_shape(pixels, port) or pixels.array.shape)
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"its {array.dtype} values cannot be normalised")
    channel_axis = channel_axis_of(port) if array.ndim >= 3 else -1
    return pixels._replace(array=pixel_range.apply(array, channel_axis))
