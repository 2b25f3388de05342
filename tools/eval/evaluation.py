"""One pass over the data, from the samples to the figures and the files."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.tools.eval.arrays import from_arrays
from flatlite.tools.eval.classes import match_classes, spelled_alike
from flatlite.tools.eval.classifier import Classifier
from flatlite.tools.eval.judge import Judge, Judgement
from flatlite.tools.eval.samples import Dataset, Sample, from_folder
from flatlite.tools.eval.tables import from_table
from flatlite.tools.eval.tally import Differences, Tally, record
from flatlite.tools.io.conversion import Settings
from flatlite.tools.io.sources import Source, about, format_of
from flatlite.tools.io.writing import CsvWriter, to_json, whole_file
from flatlite.tools.terminal import Reporter, report, with_progress

MAX_DIFFERENCES = 1000  # that are kept, unless more are asked for
MAX_FAILURES_AT_START = 1000  # after which the fault is not in the samples


class EvalOptions(NamedTuple):
    settings: Settings
    threshold: float | None
    top: int
    ray: str | None
    output: str | None
    confusion: str | None


def read_data(path: str, truth: str | None, column: str | None, model: Classifier, notes: list[str]) -> Dataset:
    if not (ports := model.endpoint.inputs):
        raise ArgumentError("the model takes no inputs")
    if path == "-" or (os.path.exists(path) and not os.path.isdir(path) and not os.path.isfile(path)):
        raise ArgumentError(f"{path} is not a file or a folder, and the data is read more than once: save it first")
    if os.path.isdir(path):
        with about(truth or path):
            return from_table(truth, path, column, model, notes) if truth else from_folder(path, notes)
    with open(path, "rb") as file:
        is_table = format_of(path, file.read(512)) == "csv"
    if truth or not is_table:
        return from_arrays(path, truth, column, ports, notes)
    with about(path):
        return from_table(path, None, column, model, notes)


def evaluated(models: Sequence[Classifier], data: Dataset, request: EvalOptions, notes: list[str]) -> dict[str, Any]:
    if not data.size:
        raise ArgumentError("the data has no samples")
    classes, names = match_classes(data.truths, _shared_names(models), models[0].class_count, notes)
    judge = Judge(models, classes, request.settings)
    judge.look_at(data, request.threshold, notes)
    tallies = [Tally(names, request.top) for _ in models]
    differences = Differences(names, max(request.top, MAX_DIFFERENCES))
    failures, report_new = 0, Reporter()
    report_new(notes)
    with ExitStack() as stack:
        file = stack.enter_context(whole_file(request.output)) if request.output else None
        picture = stack.enter_context(whole_file(request.confusion, binary=True)) if request.confusion else None
        table = CsvWriter(file) if file and str(request.output).lower().endswith(".csv") else None
        for count, judged in enumerate(_judgements(judge, data, request.ray, stack), 1):
            if judged.error:
                failures += 1
                subject = judged.key if isinstance(judged.key, str) else f"row {judged.key}"
                report(f"error: {subject}: {judged.error.removeprefix(f'{subject}: ')}")
                if failures == count == min(data.size, MAX_FAILURES_AT_START):
                    raise ArgumentError(f"none of the {'first ' * (count < data.size)}{count:,} samples could be run")
                continue
            report_new(judged.notes)
            for tally, verdict in zip(tallies, judged.verdicts, strict=True):
                tally.add(judged, verdict)
            if len(models) > 1:
                differences.add(judged)
            if table:
                table.write(record(judged, names, judged.verdicts))
            elif file:
                print(to_json(record(judged, names, judged.verdicts)), file=file)
        figures = [{"model": model.path} | tally.figures() for model, tally in zip(models, tallies, strict=True)]
        if picture:
            from flatlite.tools.eval.confusion import confusion_picture

            titles = [f"{os.path.basename(f['model'])}: {f['top1']:.1%} of {data.size - failures:,}" for f in figures]
            matrices = [(title, tally.confusion) for title, tally in zip(titles, tallies, strict=True)]
            confusion_picture(matrices, names).save(picture, "PNG")
    if failures:
        report(f"error: {failures:,} of {data.size:,} samples could not be run, and are not in the figures")
    other = {"vs": figures[1], "differences": differences.figures} if len(models) > 1 else {}
    return {"samples": data.size - failures, "failed": failures} | figures[0] | other


def _shared_names(models: Sequence[Classifier]) -> Sequence[str] | None:
    ours, theirs = models[0], models[-1]
    if ours.class_count != theirs.class_count:
        raise ArgumentError(f"{ours.path} has {ours.class_count} classes, but {theirs.path} has {theirs.class_count}")
    if ours.names and theirs.names and not spelled_alike(ours.names, theirs.names):
        raise ArgumentError("the two models name their classes differently; if they are the same, give --labels")
    return ours.names or theirs.names


def _judgements(judge: Judge, data: Dataset, ray: str | None, stack: ExitStack) -> Iterable[Judgement]:
    judgements: Iterable[Judgement] = map(judge, data.samples())
    if ray:
        from flatlite.tools.cluster import map_on_ray

        judgements = stack.enter_context(closing(map_on_ray(judge, map(_portable, data.samples()), data.size, ray)))
    return stack.enter_context(with_progress(judgements, data.size)) if sys.stderr.isatty() else judgements


def _portable(sample: Sample) -> Sample:
    """With its file's content, as another machine may not see the file."""
    with suppress(OSError):  # the judge will report it
        if isinstance(sample.content, Source):
            return sample._replace(content=sample.content.loaded())
    return sample
