"""The work of `eval`: one pass over the data, from the samples to the figures and the files."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import IO, Any, NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.base.files import atomic_output
from flatlite.data.conversion import ConversionOptions
from flatlite.data.sources import Source, errors_about, format_of
from flatlite.tools.eval.arrays import from_arrays
from flatlite.tools.eval.classes import match_classes, spelled_alike
from flatlite.tools.eval.classifier import Classifier
from flatlite.tools.eval.judge import Judge, Judgement
from flatlite.tools.eval.samples import Dataset, Sample, from_folder
from flatlite.tools.eval.tables import from_table
from flatlite.tools.eval.tally import Differences, Tally, record
from flatlite.tools.stopping import growing_output
from flatlite.tools.terminal import Reporter, report, with_progress
from flatlite.tools.writing import CsvWriter, to_json

MAX_DIFFERENCES = 1000  # that are kept, unless more are asked for
MAX_FAILURES_AT_START = 1000  # after which the fault is not in the samples


class EvalOptions(NamedTuple):
    """The options of the command line that bear on the pass. `output` and `confusion` are files to write."""

    settings: ConversionOptions
    threshold: float | None
    top: int
    ray: str | None
    output: str | None
    confusion: str | None


def read_data(path: str, truth: str | None, column: str | None, model: Classifier, notes: list[str]) -> Dataset:
    """Open the command's DATA (`path`) and TRUTH with the reader for their kind: a folder, a table or arrays."""
    ports = model.endpoint.inputs
    if not ports:
        raise ArgumentError("the model takes no inputs")
    is_pipe_or_device = os.path.exists(path) and not os.path.isdir(path) and not os.path.isfile(path)
    if path == "-" or is_pipe_or_device:
        raise ArgumentError(f"{path} is not a file or a folder, and the data is read more than once: save it first")
    if os.path.isdir(path):
        with errors_about(truth or path):
            return from_table(truth, path, column, model, notes) if truth else from_folder(path, notes)
    with open(path, "rb") as file:
        is_table = format_of(path, file.read(512)) == "csv"
    if truth or not is_table:
        return from_arrays(path, truth, column, ports, notes)
    with errors_about(path):
        return from_table(path, None, column, model, notes)


def evaluate_all(models: Sequence[Classifier], data: Dataset, options: EvalOptions, notes: list[str]) -> dict[str, Any]:
    """Run every sample on the one or two models, write the files that were asked for, and return the figures."""
    if not data.size:
        raise ArgumentError("the data has no samples")
    classes, names = match_classes(data.truths, _shared_names(models), models[0].class_count, notes)
    judge = Judge(models, classes, options.settings)
    judge.preview(data, options.threshold, notes)
    tallies = [Tally(names, options.top) for _ in models]
    differences = Differences(names, max(options.top, MAX_DIFFERENCES))
    report_new = Reporter()
    report_new(notes)

    failures = 0
    with ExitStack() as stack:
        # Both files are opened first, so that a path that cannot be written does not waste the pass.
        write_record = _open_records(options.output, stack) if options.output else None
        picture_file = stack.enter_context(atomic_output(options.confusion, binary=True)) if options.confusion else None
        for count, judgement in enumerate(_judgements(judge, data, options.ray, stack), 1):
            if judgement.refusal:
                raise judgement.refusal
            if judgement.error:
                failures += 1
                _report_failure(judgement.key, judgement.error)
                if failures == count == min(data.size, MAX_FAILURES_AT_START):
                    which = "the first" if count < data.size else "the"
                    raise ArgumentError(f"none of {which} {count:,} samples could be run")
                continue
            report_new(judgement.notes)
            for tally, verdict in zip(tallies, judgement.verdicts, strict=True):
                tally.add(judgement, verdict)
            if len(models) > 1:
                differences.add(judgement)
            if write_record:
                write_record(record(judgement, names, judgement.verdicts))

        sample_count = data.size - failures
        by_model = [{"model": model.path} | tally.figures() for model, tally in zip(models, tallies, strict=True)]
        for described, pixel_range in zip(by_model, judge.pixel_ranges, strict=True):
            if pixel_range:
                described |= {"pixels": str(pixel_range), "pixels_reason": pixel_range.reason}
        if picture_file:
            _draw_confusion(picture_file, by_model, tallies, names, sample_count)

    if failures:
        report(f"error: {failures:,} of {data.size:,} samples could not be run, and are not in the figures")
    figures: dict[str, Any] = {"samples": sample_count, "failed": failures} | by_model[0]
    if len(models) > 1:
        figures |= {"vs": by_model[1], "differences": differences.figures}
    return figures


def _shared_names(models: Sequence[Classifier]) -> Sequence[str] | None:
    """The names of the classes, from whichever model has them. Raises if two models disagree on their classes."""
    ours = models[0]
    theirs = models[-1]
    if ours.class_count != theirs.class_count:
        raise ArgumentError(f"{ours.path} has {ours.class_count} classes, but {theirs.path} has {theirs.class_count}")
    if ours.names and theirs.names and not spelled_alike(ours.names, theirs.names):
        raise ArgumentError("the two models name their classes differently; if they are the same, give --labels")
    return ours.names or theirs.names


def _open_records(path: str, stack: ExitStack) -> Callable[[dict[str, Any]], None]:
    """Open the file of `-o` on `stack`, and return a function that writes a sample's record as CSV or JSON Lines."""
    growing = stack.enter_context(growing_output(path))
    table = CsvWriter(growing.file)

    def write(fields: dict[str, Any]) -> None:
        if path.lower().endswith(".csv"):
            table.write(fields)
        else:
            print(to_json(fields), file=growing.file)
        growing.end_record()

    return write


def _judgements(judge: Judge, data: Dataset, ray_address: str | None, stack: ExitStack) -> Iterable[Judgement]:
    """Each sample's judgement, in order: made here or on Ray, and with a progress bar on a terminal."""
    judgements: Iterable[Judgement]
    if ray_address:
        from flatlite.tools.cluster import map_on_ray

        samples = map(_with_file_content, data.samples())
        judgements = stack.enter_context(closing(map_on_ray(judge, samples, data.size, ray_address)))
    else:
        judgements = map(judge, data.samples())
    if sys.stderr.isatty():
        return stack.enter_context(with_progress(judgements, data.size))
    return judgements


def _with_file_content(sample: Sample) -> Sample:
    """The sample with its file read into memory, as another machine may not see the file."""
    with suppress(OSError):  # the judge will report it
        if isinstance(sample.content, Source):
            return sample._replace(content=sample.content.loaded())
    return sample


def _report_failure(key: str | int, error: str) -> None:
    """Report a sample that could not be run, naming it once even if the error does so too."""
    subject = key if isinstance(key, str) else f"row {key}"
    report(f"error: {subject}: {error.removeprefix(f'{subject}: ')}")


def _draw_confusion(
    file: IO[bytes], by_model: Sequence[dict[str, Any]], tallies: Sequence[Tally], names: Sequence[str], samples: int
) -> None:
    """Write a PNG of each model's confusion matrix, titled with its top-1 accuracy."""
    from flatlite.tools.eval.confusion import confusion_picture

    matrices = []
    for figures, tally in zip(by_model, tallies, strict=True):
        title = f"{os.path.basename(figures['model'])}: {figures['top1']:.1%} of {samples:,}"
        matrices.append((title, tally.confusion))
    confusion_picture(matrices, names).save(file, "PNG")
