"""Running one sample on each model, with the same real values for a float model and its quantised twin."""

import random
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, FlatliteError, MissingSettingError
from flatlite.data.conversion import ConversionOptions, Numbers, dequantized
from flatlite.data.pixel_ranges import USUAL_RANGES, PixelRange
from flatlite.data.ports import Port
from flatlite.data.sources import Source, find_port
from flatlite.predict.inputs import Given, as_documents, assign_sources, kind_of
from flatlite.predict.layouts import is_shaped_for_pictures
from flatlite.predict.preprocessing import can_hold, candidate_ranges, range_for, takes_real_values
from flatlite.tools.eval.classifier import Classifier, Verdict
from flatlite.tools.eval.pixels import Trial, best_range, hold_pixels, scaled
from flatlite.tools.eval.samples import Dataset, Sample, Truth
from flatlite.tools.terminal import describe_error

PREVIEW_SAMPLES = 32  # which show whether arrays hold pixels and whether a lone score is a logit
TRIAL_SAMPLES = 200  # on which each usual range is tried, for a model that does not tell its own
SAMPLE_FAILURES = (FlatliteError, OSError, MemoryError)  # those that cost one sample, and not the whole evaluation


class Judgement(NamedTuple):
    """What the models made of one sample, or the error that kept it from being run."""

    key: str | int  # as in `Sample`
    truth: int  # the index of its class
    verdicts: list[Verdict]  # of each model
    notes: list[str]
    error: str | None = None
    refusal: MissingSettingError | None = None  # which holds for every sample, and so ends the evaluation


class Judge:
    """A function from a `Sample` to its `Judgement`. It pickles with its models, so it can run in another process.

    Inputs go by their positions in the first model. `classes` has the index of each label's class.
    """

    def __init__(self, models: Sequence[Classifier], classes: Mapping[Truth, int], settings: ConversionOptions) -> None:
        self._models = models
        self._classes = classes
        self._settings = settings
        self._inputs = [_in_order_of(models[0].endpoint.inputs, model.endpoint.inputs) for model in models]
        self.pixel_ranges: list[PixelRange | None] = [None] * len(models)  # of each model, if the data has pixels
        self._arrays_are_pixels = False

    def preview(self, data: Dataset, threshold: float | None, notes: list[str]) -> None:
        """Decide once whether arrays hold pixels, what range each model takes, and what a lone score means."""
        previewed = []
        for sample in islice(data.samples(), PREVIEW_SAMPLES):
            with suppress(*SAMPLE_FAILURES):
                previewed.append(self._read(sample, []))
        first_values = [given[0].value for given in previewed if 0 in given]
        arrays = [value for value in first_values if isinstance(value, Numbers)]
        first_inputs = [(model.endpoint, ports[0]) for model, ports in zip(self._models, self._inputs, strict=True)]
        self._arrays_are_pixels = hold_pixels(arrays, first_inputs, self._settings)

        picture_positions = [
            position for given in previewed for position, each in given.items() if kind_of(each.value) == "picture"
        ]
        if self._arrays_are_pixels or picture_positions:
            position = 0 if self._arrays_are_pixels else min(picture_positions)
            self._settle_ranges(position, data, previewed, threshold, notes)
        for model_number in range(len(self._models)):
            self._settle_threshold(model_number, previewed, threshold, notes)

    def _settle_threshold(
        self, model_number: int, previewed: Sequence[Mapping[int, Given]], threshold: float | None, notes: list[str]
    ) -> None:
        """Decide what a model's score means, if it has only one."""
        model = self._models[model_number]
        if model.score_count == 1:
            scores = []
            for given in previewed:
                with suppress(*SAMPLE_FAILURES):
                    scores.append(self._scores(model_number, given, []))
            model.settle_threshold(scores, threshold, notes)

    def _settle_ranges(
        self,
        position: int,
        data: Dataset,
        previewed: Sequence[Mapping[int, Given]],
        threshold: float | None,
        notes: list[str],
    ) -> None:
        """Decide each model's range for its input at `position`: as `run` does, or else by trying each on the data."""
        ports = [inputs[position] for inputs in self._inputs]
        for number, (model, port) in enumerate(zip(self._models, ports, strict=True)):
            self.pixel_ranges[number] = range_for(model.endpoint, port, self._settings)

        unknown = [number for number, known in enumerate(self.pixel_ranges) if known is None]
        unknown.sort(key=lambda number: ports[number].scale is None)  # a float model can follow its quantised twin
        samples = _spread_over(data, TRIAL_SAMPLES) if unknown else []
        if not samples:
            return
        truths = [self._classes[sample.truth] for sample in samples]
        for number in unknown:
            favourite = self._favourite_range(number, ports)
            others = [each for each in candidate_ranges(ports[number]) if str(each) != str(favourite)]
            trials = {}
            for candidate in filter(None, [favourite, *others]):
                self.pixel_ranges[number] = candidate
                self._settle_threshold(number, previewed, threshold, [])
                trials[candidate] = Trial(truths, [self._verdict_or_none(number, sample) for sample in samples])
            found = self.pixel_ranges[number] = best_range(trials, favourite)
            notes.append(f"{self._models[number].path} does not tell its range of pixels, so it gets {found.flags}")

    def _favourite_range(self, model_number: int, ports: Sequence[Port]) -> PixelRange | None:
        """The range to keep for a model unless the data speaks against it, if there is one.

        That is its twin's. Or, for arrays that may be no pictures at all, it is the one that leaves them as they are.
        """
        port = ports[model_number]
        for model, twin, known in zip(self._models, ports, self.pixel_ranges, strict=True):
            if known and twin.shape == port.shape and takes_real_values(twin, self._settings) and can_hold(port, known):
                return known.because(f"{model.path} takes that, and the labelled data shows no better range")
        if not self._arrays_are_pixels or is_shaped_for_pictures(port):
            return None
        unchanged = USUAL_RANGES["0..255"] if port.scale is None else candidate_ranges(port)[0]
        return unchanged.because("the labelled data shows no better range")

    def _verdict_or_none(self, model_number: int, sample: Sample) -> Verdict | None:
        """One model's verdict on a sample, or None if that fails."""
        with suppress(*SAMPLE_FAILURES):
            scores = self._scores(model_number, self._read(sample, []), [])
            return self._models[model_number].verdict(scores, self._classes[sample.truth])
        return None

    def __call__(self, sample: Sample) -> Judgement:
        """Run each model on a sample, and judge its scores. A sample that fails gives a judgement with an error."""
        notes: list[str] = []
        try:
            given = self._read(sample, notes)
            truth = self._classes[sample.truth]
            verdicts = []
            for model_number, model in enumerate(self._models):
                verdicts.append(model.verdict(self._scores(model_number, given, notes), truth))
        except MissingSettingError as refusal:
            return Judgement(sample.key, truth=-1, verdicts=[], notes=[], refusal=refusal)
        except SAMPLE_FAILURES as error:
            return Judgement(sample.key, truth=-1, verdicts=[], notes=[], error=describe_error(error))
        return Judgement(sample.key, truth, verdicts, notes)

    def _read(self, sample: Sample, notes: list[str]) -> dict[int, Given]:
        """What a sample gives each input, by the input's position."""
        if isinstance(sample.content, ArgumentError):
            raise sample.content
        if isinstance(sample.content, Source):
            ports = self._inputs[0]
            by_port = as_documents(assign_sources([(None, sample.content)], ports, notes))
            return {ports.index(port): given for port, given in by_port.items()}
        return {position: Given(f"row {sample.key}", numbers) for position, numbers in sample.content.items()}

    def _scores(self, model_number: int, given: Mapping[int, Given], notes: list[str]) -> Array:
        """Run one model on a sample, after scaling its pixels or turning its quantised codes into real values.

        A picture is scaled as it is decoded. An array is scaled here, and only for the first input.
        """
        model = self._models[model_number]
        pixel_range = self.pixel_ranges[model_number]
        settings = self._settings._replace(found_range=pixel_range, numbers_are_real=True)
        by_port = {}
        for position, (origin, value) in given.items():
            port = self._inputs[model_number][position]
            if not isinstance(value, Numbers):
                by_port[port] = Given(origin, value)
                continue
            if position == 0 and pixel_range and self._arrays_are_pixels:
                value = scaled(value, pixel_range, port)
                settings = settings._replace(pixels=None, mean=(), std=())
                notes.append(f"{port.name}: arrays of pixels as {pixel_range}, because {pixel_range.reason}")
            elif position == 0 and (settings.mean or settings.std):  # which can standardise any features
                value = scaled(value, PixelRange(settings.mean or (0,), settings.std or (1,)), port)
                settings = settings._replace(mean=(), std=())
            else:
                twins = [ports[position] for ports in self._inputs]
                value = _real_values(value, port, twins, notes)
            by_port[port] = Given(origin, value)
        return model.scores(by_port, settings, notes)


def _spread_over(data: Dataset, count: int) -> list[Sample]:
    """Up to `count` samples drawn at random, as a data set may be sorted by class or cycle through them."""
    chosen = set(random.Random(0).sample(range(data.size), min(count, data.size)))
    samples = [sample for number, sample in enumerate(data.samples()) if number in chosen]
    return [sample for sample in samples if not isinstance(sample.content, ArgumentError)]


def _in_order_of(wanted: Sequence[Port], ports: Sequence[Port]) -> list[Port]:
    """A model's inputs `ports`, in the order of the first model's if the names match, or else as they are."""
    if len(ports) != len(wanted):
        raise ArgumentError(f"the model has {len(wanted)} inputs, but that of --vs has {len(ports)}")
    namesakes = [find_port(port.name, ports) for port in wanted]
    found = [port for port in namesakes if port]
    return found if len(set(found)) == len(ports) else list(ports)


def _real_values(numbers: Numbers, port: Port, twins: Iterable[Port], notes: list[str]) -> Numbers:
    """Dequantise an array that has the quantised type of the other model's input. Any other array stays as it is."""
    if numbers.is_text or numbers.array.dtype == port.dtype:
        return numbers
    for twin in twins:
        if twin.scale is not None and numbers.array.dtype == twin.dtype:
            notes.append(f"{port.name}: given the real values of the other model's {twin.dtype} codes")
            return Numbers(dequantized(numbers.array, twin.scale, twin.zero_point))
    if numbers.array.dtype == np.uint8:
        notes.append(f"{port.name}: the bytes are taken for real values; to scale them, give --mean and --std")
    return numbers
