"""The options of `flatlite run`, the checks on them, and the choice of its mode."""

import os
import sys
from functools import partial
from typing import Annotated

from typer import Option

from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint
from flatlite.predict.answers.answer import KINDS, Question, settle_multipose_size
from flatlite.predict.inputs import read_arguments, split_name
from flatlite.predict.job import Job
from flatlite.predict.labels import read_labels
from flatlite.predict.ranking import DEFAULT_TOP
from flatlite.tools import options
from flatlite.tools.loading import open_interpreter, precision_notes
from flatlite.tools.overwriting import refuse_overwriting
from flatlite.tools.run.album import Album
from flatlite.tools.run.records import ARRAY_SUFFIXES, Destination
from flatlite.tools.run.single import write_result

# What -o can write, in each mode.
OUTPUT_SUFFIXES = {
    None: (".npz", ".npy", ".json", ".csv"),
    "--each": (".jsonl", ".csv"),
    "--timeline": (".jsonl", ".csv"),
    "--stream": (".jsonl", ".csv", ".npz", ".npy"),
}


def run(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write .npz, .npy, .json or .csv; for many runs, .jsonl too."),
    ] = None,
    json: options.Json = False,
    top: Annotated[
        int | None, Option(metavar="K", callback=options.positive, help="Give the K best classes or boxes.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="Class names, one a line. By default, from the model's metadata.")
    ] = None,
    draw: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Paint the answer on the picture. For many runs, name a folder, or with --stream an .mp4.",
        ),
    ] = None,
    mask: Annotated[
        str | None, Option(metavar="FILE", help="Write each pixel's class as a .png. For many runs, name a folder.")
    ] = None,
    answers: Annotated[
        bool, Option("--answers", help="Give boxes, points or classes without the outputs: in CSV, a row for each.")
    ] = False,
    kind: Annotated[
        str | None, Option("--kind", metavar="KIND", help=f"Read the outputs as {', '.join(KINDS)} or none.")
    ] = None,
    each: Annotated[
        bool, Option("--each", help="Run once for each file of a folder or glob, or each row of an array.")
    ] = False,
    ray: Annotated[
        str | None, Option(metavar="[ADDRESS]", help="Run --each on Ray: on this machine, or on that cluster.")
    ] = None,
    stream: Annotated[
        bool,
        Option("--stream", help="Run on each row, window or frame as it arrives, carrying state on."),
    ] = False,
    carry: Annotated[
        list[str] | None, Option(metavar="INPUT=OUTPUT", help="Feed that output to that input at the next step.")
    ] = None,
    timeline: Annotated[bool, Option("--timeline", help="List what is heard when in a recording.")] = False,
    threshold: Annotated[
        float | None, Option(metavar="SCORE", help="Leave out boxes, points, pixels or sounds that score less.")
    ] = None,
    raw: options.Raw = False,
    pixels: options.Pixels = None,
    fit: options.Fit = None,
    mean: options.PixelMean = None,
    std: options.Std = None,
    rate: options.Rate = None,
    front_end: Annotated[
        str | None, Option(metavar="MODEL", help="Turn each frame of sound into features with this model first.")
    ] = None,
    hop: Annotated[
        float | None,
        Option(metavar="MS", callback=options.positive, help="Milliseconds between the front end's frames."),
    ] = None,
    signature: options.SignatureKey = None,
    ops: options.Ops = None,
    delegate: options.Delegates = None,
    numerics: options.Numerics = "litert",
    precision: options.Precision = "float32",
    threads: options.Threads = 1,
    timeout: options.Timeout = None,
) -> int:
    """Run a model on arrays, tables, pictures, video or sound.

    Inputs go by position, or as NAME=INPUT. Each conversion is reported on standard error.

    \b
    Examples:
      flatlite run model.tflite x.npy -o out.npz
      flatlite run model.tflite ids=[1,2,3] mask=mask.csv --json
      flatlite run model.tflite photo.jpg --labels labels.txt --top 3
      flatlite run model.tflite photo.jpg --draw found.png
      flatlite run model.tflite clip.mp4 --stream --answers --draw found.mp4
      flatlite run model.tflite photos/ --each --top 1 -o results.csv
      flatlite run model.tflite recording.wav --timeline
      flatlite run model.tflite yes.wav --front-end features.tflite
      sensor | flatlite run model.tflite - --stream --json
    """
    mode = _mode(each, stream, timeline, on_ray=bool(ray), carries=bool(carry))
    suffix = _output_suffix(output, mode, answers)
    if hop and not front_end:
        raise ArgumentError("--hop spaces the frames of --front-end, so add that")
    arguments = inputs or []
    notes = precision_notes(precision, delegate)

    load = partial(
        open_interpreter,
        ops=ops,
        delegates=delegate,
        threads=threads,
        timeout=timeout,
        numerics=numerics,
        precision=precision,
    )
    endpoint = Endpoint(load(model), signature, notes)
    endpoint.graph.require_ops()
    settle_multipose_size(endpoint)

    unnamed_inputs = [split_name(argument, endpoint.inputs)[1] for argument in arguments]
    album = Album({"--draw": draw, "--mask": mask}, unnamed_inputs, is_many=mode is not None, is_stream=stream)
    refuse_overwriting([("-o", output), *album.targets()], [model, labels, front_end, *(ops or ()), *unnamed_inputs])
    records_as_json = suffix == ".jsonl" if output else json
    destination = Destination(output, records_as_json, answers, album, is_live=stream)
    question = _question(kind, threshold, top, answers, album)
    if timeline and question.is_required:
        raise ArgumentError("--timeline is for sound, and --draw, --mask, --answers and --kind are for pictures")

    # The model's own labels are reason enough to rank its outputs only in a summary for people.
    is_summary = not (json or output or mode)
    model_has_labels = any(port.about.labels for port in endpoint.outputs)
    top = top or _default_top(timeline, threshold, uses_labels=bool(labels) or (is_summary and model_has_labels))
    class_names = None if labels is None else read_labels(labels)
    settings = ConversionOptions.parse(raw, mean, std, rate, pixels, fit)
    if front_end:
        from flatlite.predict.front_end import FrontEnd

        feature_model = Endpoint(load(front_end), None, notes)
        settings = settings._replace(front_end=FrontEnd(feature_model, endpoint, hop))
    job = Job(endpoint, settings, class_names, top, None if timeline else question)

    if each:
        from flatlite.tools.run.each import run_each

        return run_each(job, arguments, destination, ray, notes)
    if stream or timeline:
        from flatlite.tools.run.stream import run_steps, write_arrays, write_records
        from flatlite.tools.run.timeline import write_timeline

        steps = run_steps(job, arguments, carry or [], is_live=stream, notes=notes)
        if timeline:
            return write_timeline(steps, threshold, destination, notes)
        with album.filming():
            if suffix in ARRAY_SUFFIXES:
                return write_arrays(steps, destination, json, notes)
            return write_records(steps, destination, notes)

    result = job(read_arguments(arguments, endpoint.inputs, notes), notes)
    if top and not (result.rankings or result.answer or is_summary):
        notes.append("no output is a list of scores, so none is ranked")
    return write_result(result, destination, json, notes)


def _mode(each: bool, stream: bool, timeline: bool, on_ray: bool, carries: bool) -> str | None:
    """The option that asks for many runs, or None for a single one. Refuses options that do not go together."""
    if on_ray and not each:
        raise ArgumentError("--ray shares out the runs of --each, so add that")
    if each and (stream or timeline):
        raise ArgumentError("--each starts every run afresh, so it cannot go with --stream or --timeline")
    if carries and not (stream or timeline):
        raise ArgumentError("--carry joins the steps of --stream, so add that")
    if each:
        return "--each"
    if timeline:
        return "--timeline"
    if stream:
        return "--stream"
    return None


def _output_suffix(output: str | None, mode: str | None, answers: bool) -> str:
    """The suffix of the file that -o names, or "" without -o. Refuses a format that cannot hold the results."""
    if output is None:
        return ""
    suffix = os.path.splitext(output)[1].lower()
    allowed = list(OUTPUT_SUFFIXES[mode])
    reason = f"with {mode}, " if mode else ""
    if answers:
        allowed = [known for known in allowed if known not in ARRAY_SUFFIXES]
        reason = "with --answers, "
    if suffix not in allowed:
        raise ArgumentError(f"-o {output}: {reason}the name must end in one of {', '.join(allowed)}")
    return suffix


def _default_top(timeline: bool, threshold: float | None, uses_labels: bool) -> int | None:
    """How many classes to rank without --top, or None to rank none.

    A timeline has the best class of each frame or, with --threshold, all that reach it.
    """
    if timeline:
        return 1 if threshold is None else sys.maxsize
    return DEFAULT_TOP if uses_labels else None


def _question(kind: str | None, threshold: float | None, top: int | None, answers: bool, album: Album) -> Question:
    """Check and collect the options that are about a picture's answer."""
    question = Question.parse(kind, threshold, top)
    is_required = question.is_required or answers or bool(album.suffixes)
    return question._replace(is_required=is_required, files=album.suffixes)
