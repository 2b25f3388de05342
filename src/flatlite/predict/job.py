"""One prediction: convert what the user gave, run the model, and decode its outputs."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, UnknownRangeError
from flatlite.data.conversion import ConversionOptions, affine_text, dequantized
from flatlite.data.pixel_ranges import PixelRange
from flatlite.data.ports import Endpoint, Port
from flatlite.predict.answers.answer import Answer, Question
from flatlite.predict.calibration import calibrated
from flatlite.predict.inputs import (
    Given,
    PortArrays,
    decoded_picture,
    is_picture,
    to_feeds,
    with_arrays_as_pictures,
    with_pictures_decoded,
)
from flatlite.predict.labels import Labels
from flatlite.predict.ranking import rank_outputs

if TYPE_CHECKING:
    from flatlite.data.frames import Moment
    from flatlite.data.pictures import Picture


class Result(NamedTuple):
    """What one prediction gave: the model's outputs, and whatever was decoded from them."""

    arrays: dict[str, Array]  # by the output's name
    rankings: dict[str, Any]  # the best classes of those outputs that were ranked
    answer: Answer | None = None
    picture: str = ""  # the name of the picture that the answer is about
    files: Mapping[str, bytes] = {}  # the encoded pictures that the question asked for, by "--draw" or "--mask"
    moment: "Moment | None" = None  # in a stream, where that picture lies among the frames of its file

    def values(self) -> dict[str, Any]:
        """What to show for each output: its ranking if it has one, or else its array."""
        return self.arrays | self.rankings

    def without(self, names: Set[str]) -> "Result":
        """A copy that lacks the named outputs."""
        arrays = {name: array for name, array in self.arrays.items() if name not in names}
        rankings = {name: ranking for name, ranking in self.rankings.items() if name not in names}
        return self._replace(arrays=arrays, rankings=rankings)


@dataclass(frozen=True)
class Job:
    """A model, with the options that say how to convert its inputs and decode its outputs.

    Call it once for each set of inputs. A clip that is longer than its input is cut into windows, and the model runs
    once for each.
    """

    endpoint: Endpoint
    settings: ConversionOptions
    labels: Labels | None  # the user's, which take the place of the model's own
    top: int | None  # how many classes to rank; None for no ranking
    question: Question | None = None  # None to look for no boxes, masks or key points

    def __call__(self, given: Mapping[Port, Given], notes: list[str]) -> Result:
        """Convert the inputs and run the model, once for each window. Then decode an answer and rank the classes."""
        needs_picture = bool(self.question and self.question.is_required)
        given = with_arrays_as_pictures(given, self.endpoint, self.settings, needs_picture)
        given = with_pictures_decoded(given)
        pictures = {port: decoded_picture(value) for port, (_, value) in given.items() if is_picture(value)}
        try:
            feeds = to_feeds(given, self.endpoint, self.settings, notes)
        except UnknownRangeError as error:
            from flatlite.predict.range_trials import with_trials

            raise with_trials(error, self.endpoint, partial(self._trial, given)) from None
        runs = [self.endpoint(feed) for feed in feeds]
        arrays, scores = self._merge_windows(runs, notes)
        result = Result({port.name: array for port, array in arrays.items()}, {})

        if self.question and len(pictures) == 1 and len(runs) == 1:
            ((port, picture),) = pictures.items()
            answer, files = self._answer(self.question, picture, port, feeds[0][port], runs[0], notes)
            result = result._replace(answer=answer, picture=given[port].origin, files=files)
        elif self.question and self.question.is_required:
            raise ArgumentError("--draw, --mask, --answers and --kind need one input that is a picture")

        rankings = self._rank(scores, result.answer, notes)
        if self.question and self.question.includes_classes and not (result.answer or self.question.kind):
            size = next((picture.image.size for picture in pictures.values()), (0, 0))
            result = result._replace(answer=_best_classes(rankings, self.question, size))
        if self._threshold is not None and not _uses_threshold(result.answer, rankings):
            notes.append("--threshold is not used: it is for boxes, key points, maps of one class and --timeline")
        if rankings and len(runs) > 1:
            notes.append("the classes are ranked by their mean over the windows")
        return result._replace(rankings={port.name: ranking for port, ranking in rankings.items()})

    def _trial(self, given: Mapping[Port, Given], pixel_range: PixelRange) -> str:
        """What the model would give, in one line, if this were the range that it does not tell."""
        from flatlite.predict.range_trials import SHOWN_ENTRIES, in_brief

        settings = self.settings._replace(found_range=pixel_range)
        question = self.question and self.question._replace(files={}, is_required=False)
        result = replace(self, settings=settings, top=SHOWN_ENTRIES, question=question)(given, [])
        return in_brief(result.arrays, result.rankings, result.answer)

    @property
    def _threshold(self) -> float | None:
        return self.question.threshold if self.question else None

    def _merge_windows(self, runs: Sequence[PortArrays], notes: list[str]) -> tuple[PortArrays, PortArrays]:
        """Each output over all windows, dequantised: joined as the user gets it, and averaged for ranking."""
        arrays = {}
        scores = {}
        for port in self.endpoint.outputs:
            windows = [run[port] for run in runs]
            if port.scale is not None and not self.settings.raw:
                notes.append(f"{port.name}: dequantised from {port.dtype} ({affine_text(port.scale, port.zero_point)})")
                windows = [dequantized(window, port.scale, port.zero_point) for window in windows]
            if len(windows) == 1:
                arrays[port] = scores[port] = windows[0]
                continue
            arrays[port] = _joined_windows(port.name, windows)
            if port.dtype.kind == "f" or port.scale is not None:
                scores[port] = np.asarray(np.mean(windows, axis=0, dtype=np.float32))
            else:  # plain integers may be class numbers, whose mean means nothing
                scores[port] = arrays[port]
        return arrays, scores

    def _rank(self, scores: Mapping[Port, Array], answer: Answer | None, notes: list[str]) -> dict[Port, Any]:
        """The best classes of the outputs, if any were asked for."""
        if not self.top:
            return {}
        # Where an output holds class numbers, the scores beside it are those of boxes, and not one for each class.
        if not any(port.about.labels_name_values for port in scores) and not (answer and "boxes" in answer.lists):
            scores = {port: calibrated(array, port, notes) for port, array in scores.items()}
        try:
            rankings = rank_outputs(scores, self.labels, self.top, self._threshold)
        except ArgumentError:
            if answer:  # the labels are for its classes, which are no output's last axis
                return {}
            raise
        for port in rankings:
            if answer and port.name in answer.rankings:
                rankings[port] = answer.rankings[port.name][: self.top]
        return rankings

    def _answer(
        self, question: Question, picture: "Picture", port: Port, fed: Array, outputs: PortArrays, notes: list[str]
    ) -> tuple[Answer | None, dict[str, bytes]]:
        """Decode what the outputs say about a picture, and make the files that the question asks for.

        `fed` is the array that the input `port` was given for it.
        """
        from flatlite.predict.answers.evidence import Evidence
        from flatlite.predict.answers.kinds import find_answer
        from flatlite.predict.fitting import placement
        from flatlite.predict.picture_inputs import size_in
        from flatlite.predict.preprocessing import fit_for

        real_outputs = {}
        for output, array in outputs.items():
            if array.size and array.dtype.kind in "biuf":
                real = dequantized(array, output.scale, output.zero_point)
                real_outputs[output] = real.astype(np.float32, copy=False)
        evidence = Evidence(
            endpoint=self.endpoint,
            outputs=real_outputs,
            picture_size=picture.image.size,
            placement=placement(picture.image.size, size_in(fed, port), fit_for(self.endpoint, port, self.settings)),
            labels=self.labels,
            question=question,
            notes=notes,
        )
        with np.errstate(all="ignore"):
            answer = find_answer(evidence)
        if not (answer and question.files):
            return answer, {}

        from flatlite.predict.answers.drawing import picture_files

        return answer, picture_files(answer, picture, question.files)


def _best_classes(rankings: Mapping[Port, Any], question: Question, size: tuple[int, int]) -> Answer | None:
    """A classifier's answer: the ranking of the first output that is one list of scores."""
    threshold = -np.inf if question.threshold is None else question.threshold
    for port, ranking in rankings.items():
        if ranking and isinstance(ranking[0], dict) and "score" in ranking[0]:
            entries = [entry for entry in ranking if entry["score"] >= threshold]
            return Answer("classes", size, [port.name], {"classes": entries})
    return None


def _uses_threshold(answer: Answer | None, rankings: Mapping[Port, Any]) -> bool:
    """Whether there is anything that --threshold could have affected: an answer, or a map of one class."""
    if answer:
        return True
    return any(port.shape[-1:] == (1,) and "share" in ranking[0] for port, ranking in rankings.items())


def _joined_windows(name: str, parts: Sequence[Array]) -> Array:
    """One output of all windows as one array: joined on its batch axis of 1 if it has one, or else on a new axis."""
    if len({part.shape for part in parts}) > 1:
        raise ArgumentError(f"output {name!r} has another shape for each window, so they cannot be joined")
    if parts[0].shape[:1] == (1,):
        return np.concatenate(parts)
    return np.stack(parts)
