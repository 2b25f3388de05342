"""Running one sample on each model, with the same real values for a float model and its quantised twin."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, FlatliteError
from flatlite.data.conversion import ConversionOptions, Numbers, dequantized
from flatlite.data.ports import Port
from flatlite.data.sources import Source, find_port
from flatlite.predict.inputs import Given, as_documents, assign_sources, kind_of
from flatlite.tools.eval.classifier import Classifier, Verdict
from flatlite.tools.eval.pixels import are_pixels, normalized, pixel_scale
from flatlite.tools.eval.samples import Dataset, Sample, Truth
from flatlite.tools.terminal import describe_error

PREVIEW_SAMPLES = 32  # which show whether arrays hold pixels and whether a lone score is a logit
SAMPLE_FAILURES = (FlatliteError, OSError, MemoryError)  # those that cost one sample, and not the whole evaluation


class Judgement(NamedTuple):
    """What the models made of one sample, or the error that kept it from being run."""

    key: str | int  # as in `Sample`
    truth: int  # the index of its class
    verdicts: list[Verdict]  # of each model
    notes: list[str]
    error: str | None = None


class Judge:
    """A function from a `Sample` to its `Judgement`. It pickles with its models, so it can run in another process.

    Inputs go by their positions in the first model. `classes` has the index of each label's class.
    """

    def __init__(self, models: Sequence[Classifier], classes: Mapping[Truth, int], settings: ConversionOptions) -> None:
        self._models = models
        self._classes = classes
        self._settings = settings
        self._inputs = [_in_order_of(models[0].endpoint.inputs, model.endpoint.inputs) for model in models]
        first_inputs = [(model.path, ports[0]) for model, ports in zip(models, self._inputs, strict=True)]
        self._pixel_scales = [pixel_scale(port, first_inputs) for _, port in first_inputs]
        self._arrays_are_pixels = False

    def preview(self, data: Dataset, threshold: float | None, notes: list[str]) -> None:
        """Decide once, from the first samples, whether arrays hold pixels and what a lone score means."""
        previewed = []
        for sample in islice(data.samples(), PREVIEW_SAMPLES):
            with suppress(*SAMPLE_FAILURES):
                previewed.append(self._read(sample, []))
        first_values = [given[0].value for given in previewed if 0 in given]
        arrays = [value.array for value in first_values if isinstance(value, Numbers)]
        self._arrays_are_pixels = are_pixels(arrays, [ports[0] for ports in self._inputs])

        for model_number, model in enumerate(self._models):
            if model.score_count == 1:
                scores = []
                for given in previewed:
                    with suppress(*SAMPLE_FAILURES):
                        scores.append(self._scores(model_number, given, []))
                model.settle_threshold(scores, threshold, notes)

    def __call__(self, sample: Sample) -> Judgement:
        """Run each model on a sample, and judge its scores. A sample that fails gives a judgement with an error."""
        notes: list[str] = []
        try:
            given = self._read(sample, notes)
            truth = self._classes[sample.truth]
            verdicts = []
            for model_number, model in enumerate(self._models):
                verdicts.append(model.verdict(self._scores(model_number, given, notes), truth))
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

        A picture is scaled as it is decoded, by the settings. An array is scaled here, and only for the first input.
        """
        model = self._models[model_number]
        scale = self._pixel_scales[model_number]
        settings = self._settings
        user_gave_scale = bool(settings.mean or settings.std)
        by_port = {}
        for position, (origin, value) in given.items():
            port = self._inputs[model_number][position]
            if not isinstance(value, Numbers):
                if kind_of(value) == "picture" and scale and not user_gave_scale and len(self._models) > 1:
                    settings = settings._replace(mean=scale.mean, std=scale.std)
                    who_gets = "both models get" if len(set(self._pixel_scales)) == 1 else f"{model.path} gets"
                    notes.append(f"{who_gets} pixels scaled {scale.origin}; if that is wrong, give --mean and --std")
            elif position == 0 and user_gave_scale:
                value = normalized(value, settings.mean or (0,), settings.std or (1,), port)
                settings = settings._replace(mean=(), std=())
            elif position == 0 and scale and self._arrays_are_pixels:
                value = normalized(value, scale.mean, scale.std, port)
                notes.append(f"the arrays are taken for pixels, scaled {scale.origin}; if not, give --mean and --std")
            else:
                twins = [ports[position] for ports in self._inputs]
                value = _real_values(value, port, twins, notes)
            by_port[port] = Given(origin, value)
        return model.scores(by_port, settings, notes)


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
