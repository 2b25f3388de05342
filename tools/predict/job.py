"""One run, from what the user gave to the results that they asked for."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.tools.io.conversion import Settings, affine_text, dequantized
from flatlite.tools.io.inputs import Given, Media, to_feeds
from flatlite.tools.loading import Endpoint, Port
from flatlite.tools.predict.answers.answer import Answer, Question
from flatlite.tools.predict.labels import Labels, rank_outputs


class Result(NamedTuple):
    arrays: dict[str, Array]
    rankings: dict[str, Any]
    answer: Answer | None = None
    picture: str = ""  # the one that the answer is about
    files: Mapping[str, bytes] = {}  # those that the question asked for

    def values(self) -> dict[str, Any]:
        return self.arrays | self.rankings

    def without(self, names: Set[str]) -> "Result":
        arrays, rankings = (
            {key: part[key] for key in part if key not in names} for part in (self.arrays, self.rankings)
        )
        return self._replace(arrays=arrays, rankings=rankings)


@dataclass(frozen=True)
class Job:
    endpoint: Endpoint
    settings: Settings
    labels: Labels | None
    top: int | None
    question: Question | None = None

    def __call__(self, given: Mapping[Port, Given], notes: list[str]) -> Result:
        pictures = {
            port: Media(value.kind, value.source.loaded())  # a pipe can be read only once
            for port, (_, value) in given.items()
            if self.question and isinstance(value, Media) and value.kind == "picture"
        }
        given = {port: Given(origin, pictures.get(port, value)) for port, (origin, value) in given.items()}
        feeds = to_feeds(given, self.endpoint, self.settings, notes)
        runs = [self.endpoint(feed) for feed in feeds]
        arrays, scores = {}, {}
        for port in self.endpoint.outputs:
            windows = [run[port] for run in runs]
            if port.scale is not None and not self.settings.raw:
                notes.append(f"{port.name}: dequantised from {port.dtype} ({affine_text(port.scale, port.zero_point)})")
                windows = [dequantized(window, port.scale, port.zero_point) for window in windows]
            if len(windows) == 1:
                arrays[port] = scores[port] = windows[0]
                continue
            arrays[port] = joined(port.name, windows)
            is_score = port.dtype.kind == "f" or port.scale is not None
            scores[port] = np.asarray(np.mean(windows, axis=0, dtype=np.float32)) if is_score else arrays[port]
        result = Result({port.name: array for port, array in arrays.items()}, {})
        if self.question and len(pictures) == len(runs) == 1:
            ((port, picture),) = pictures.items()
            answer, files = self._answered(
                self.question, picture.source.content(), port, feeds[0][port], runs[0], notes
            )
            result = result._replace(answer=answer, picture=given[port].origin, files=files)
        elif self.question and self.question.is_required:
            raise ArgumentError("--draw, --mask, --answers and --kind need one input that is a picture")
        rankings = self._ranked(scores, result.answer)
        if self.question and self.question.threshold is not None and not _uses_threshold(result.answer, rankings):
            notes.append("--threshold is not used: it is for boxes, key points, maps of one class and --timeline")
        if rankings and len(runs) > 1:
            notes.append("the classes are ranked by their mean over the windows")
        return result._replace(rankings={port.name: best for port, best in rankings.items()})

    def _ranked(self, scores: Mapping[Port, Array], answer: Answer | None) -> dict[Port, Any]:
        threshold = self.question.threshold if self.question else None
        try:
            return rank_outputs(scores, self.labels, self.top, threshold) if self.top else {}
        except ArgumentError:
            if answer:  # the labels are for its classes, which are no output's last axis
                return {}
            raise

    def _answered(
        self, question: Question, picture: bytes, port: Port, fed: Array, run: Mapping[Port, Array], notes: list[str]
    ) -> tuple[Answer | None, dict[str, bytes]]:
        from flatlite.tools.io.pictures import size_in, upright_size
        from flatlite.tools.predict.answers.evidence import Evidence
        from flatlite.tools.predict.answers.kinds import find_answer

        numeric = {output: array for output, array in run.items() if array.size and array.dtype.kind in "biuf"}
        real = {o: dequantized(a, o.scale, o.zero_point).astype(np.float32, copy=False) for o, a in numeric.items()}
        sizes = upright_size(picture), size_in(fed, port)
        with np.errstate(all="ignore"):
            answer = find_answer(Evidence(self.endpoint, real, *sizes, self.labels, question, notes))
        if not (answer and question.files):
            return answer, {}
        from flatlite.tools.predict.answers.drawing import picture_files

        return answer, picture_files(answer, picture, question.files)


def _uses_threshold(answer: Answer | None, rankings: Mapping[Port, Any]) -> bool:
    return bool(answer) or any(port.shape[-1:] == (1,) and "share" in best[0] for port, best in rankings.items())


def joined(name: str, parts: Sequence[Array]) -> Array:
    """An output of several runs, on a first axis."""
    if len({part.shape for part in parts}) > 1:
        raise ArgumentError(f"output {name!r} has another shape for each window, so they cannot be joined")
    return np.concatenate(parts) if parts[0].shape[:1] == (1,) else np.stack(parts)
