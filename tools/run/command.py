"""`flatlite run`: what does the model say about my data?"""

import math
import os
import sys
from functools import partial
from typing import Annotated

from typer import Option

from flatlite.base.errors import ArgumentError
from flatlite.tools import options
from flatlite.tools.io.conversion import Settings
from flatlite.tools.io.inputs import read_arguments, split_name
from flatlite.tools.loading import Endpoint, open_interpreter
from flatlite.tools.predict.answers.album import Album
from flatlite.tools.predict.answers.answer import KINDS, Question, settle_multipose_size
from flatlite.tools.predict.job import Job
from flatlite.tools.predict.labels import DEFAULT_TOP, read_labels
from flatlite.tools.run.records import Destination
from flatlite.tools.run.single import write_result

SUFFIXES = {
    None: (".npz", ".npy", ".json", ".csv"),
    "--each": (".jsonl", ".csv"),
    "--timeline": (".jsonl", ".csv"),
    "--stream": (".jsonl", ".csv", ".npz", ".npy"),
}
ARRAY_SUFFIXES = (".npz", ".npy")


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
        str | None, Option(metavar="FILE", help="Paint the answer on the picture. For many runs, name a folder.")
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
    threads: options.Threads = 1,
    timeout: options.Timeout = None,
) -> int:
    """Run a model on arrays, tables, pictures or sound.

    Inputs go by position, or as NAME=INPUT. Each conversion is reported on standard error.

    \b
    Examples:
      flatlite run model.tflite x.npy -o out.npz
      flatlite run model.tflite ids=[1,2,3] mask=mask.csv --json
      flatlite run model.tflite photo.jpg --labels labels.txt --top 3
      flatlite run model.tflite photo.jpg --draw found.png
      flatlite run model.tflite photos/ --each --top 1 -o results.csv
      flatlite run model.tflite recording.wav --timeline
      flatlite run model.tflite yes.wav --front-end features.tflite
      sensor | flatlite run model.tflite - --stream --json
    """
    mode = _mode(each, stream, timeline, bool(ray), bool(carry))
    suffix, arguments, notes = _suffix(output, mode, answers), inputs or [], list[str]()
    if hop and not front_end:
        raise ArgumentError("--hop spaces the frames of --front-end, so add that")
    load = partial(open_interpreter, ops=ops, delegates=delegate, threads=threads, timeout=timeout, numerics=numerics)
    endpoint = Endpoint(load(model), signature, notes)
    endpoint.graph.require_ops()
    settle_multipose_size(endpoint)

    paths = (split_name(argument, endpoint.inputs)[1] for argument in arguments)
    album = Album({"--draw": draw, "--mask": mask}, paths, is_many=bool(mode))
    to = Destination(output, suffix == ".jsonl" if output else json, answers, album)
    question = _question(kind, threshold, top, answers, album)
    if timeline and question.is_required:
        raise ArgumentError("--timeline is for sound, and --draw, --mask, --answers and --kind are for pictures")
    is_summary = not (json or output or mode)
    is_named = labels or (is_summary and any(port.about.labels for port in endpoint.outputs))
    top = top or _default_top(timeline, threshold, bool(is_named))
    names = None if labels is None else read_labels(labels)
    settings = Settings.parse(raw, mean, std, rate)
    if front_end:
        from flatlite.tools.io.front_end import FrontEnd

        settings = settings._replace(front_end=FrontEnd(Endpoint(load(front_end), None, notes), endpoint, hop))
    job = Job(endpoint, settings, names, top, None if timeline else question)

    if each:
        from flatlite.tools.run.each import run_each

        return run_each(job, arguments, to, ray, notes)
    if mode:
        from flatlite.tools.run.stream import all_steps, run_steps, write_records
        from flatlite.tools.run.timeline import write_timeline

        steps = run_steps(job, arguments, carry or [], stream, notes)
        if timeline:
            return write_timeline(steps, threshold, to, stream, notes)
        if suffix in ARRAY_SUFFIXES:
            return write_result(all_steps(steps, to), to, json, notes)
        return write_records(steps, to, notes)
    result = job(read_arguments(arguments, endpoint.inputs, notes), notes)
    if top and not (result.rankings or result.answer or is_summary):
        notes.append("no output is a list of scores, so none is ranked")
    return write_result(result, to, json, notes)


def _mode(each: bool, stream: bool, timeline: bool, on_ray: bool, carries: bool) -> str | None:
    if on_ray and not each:
        raise ArgumentError("--ray shares out the runs of --each, so add that")
    if each and (stream or timeline):
        raise ArgumentError("--each starts every run afresh, so it cannot go with --stream or --timeline")
    if carries and not (stream or timeline):
        raise ArgumentError("--carry joins the steps of --stream, so add that")
    return "--each" if each else "--timeline" if timeline else "--stream" if stream else None


def _suffix(output: str | None, mode: str | None, answers: bool) -> str:
    suffix = os.path.splitext(output or "")[1].lower()
    allowed = [known for known in SUFFIXES[mode] if not (answers and known in ARRAY_SUFFIXES)]
    if output is not None and suffix not in allowed:
        reason = "with --answers, " if answers else f"with {mode}, " if mode else ""
        raise ArgumentError(f"-o {output}: {reason}the name must end in one of {', '.join(allowed)}")
    return suffix


def _default_top(timeline: bool, threshold: float | None, is_named: bool) -> int | None:
    if timeline:
        return 1 if threshold is None else sys.maxsize
    return DEFAULT_TOP if is_named else None


def _question(kind: str | None, threshold: float | None, top: int | None, answers: bool, album: Album) -> Question:
    kind = kind and kind.lower()
    if kind not in (None, "none", *KINDS):
        raise ArgumentError(f"--kind takes {', '.join(KINDS)} or none, not {kind!r}")
    if threshold is not None and math.isnan(threshold):
        raise ArgumentError("--threshold takes a number")
    return Question(kind, threshold, top, bool(answers or album.suffixes or kind in KINDS), album.suffixes)
