"""`flatlite run`: what does the model say about my data?"""

import os
import sys
from typing import IO, Annotated, Any

import numpy as np
from typer import Option

from flatlite.schema.errors import ArgumentError
from flatlite.schema.model import Array
from flatlite.tools import options
from flatlite.tools.io.conversion import Settings
from flatlite.tools.io.inputs import read_arguments
from flatlite.tools.io.writing import CsvWriter, plain, to_json, whole_file, write_npy, write_npz
from flatlite.tools.loading import Endpoint, open_interpreter
from flatlite.tools.run.job import Job, Result
from flatlite.tools.run.labels import read_labels
from flatlite.tools.terminal import Reporter, say

DEFAULT_TOP = 5
SUFFIXES = {
    None: (".npz", ".npy", ".json", ".csv"),
    "--each": (".jsonl", ".csv"),
    "--timeline": (".jsonl", ".csv"),
    "--stream": (".jsonl", ".csv", ".npz", ".npy"),
}
MOST_SHOWN = 12  # values of an output


def run(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write .npz, .npy, .json or .csv; for many runs, .jsonl too."),
    ] = None,
    json: options.Json = False,
    top: Annotated[int | None, Option(metavar="K", callback=options.positive, help="Give the K best classes.")] = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="Class names, one a line. By default, from the model's metadata.")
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
    threshold: Annotated[float | None, Option(metavar="SCORE", help="Leave out what scores less.")] = None,
    raw: options.Raw = False,
    mean: options.PixelMean = None,
    std: options.Std = None,
    rate: options.Rate = None,
    signature: options.SignatureKey = None,
    ops: options.Ops = None,
    delegate: options.Delegates = None,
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
      flatlite run model.tflite photos/ --each --top 1 -o results.csv
      flatlite run model.tflite recording.wav --timeline
      sensor | flatlite run model.tflite - --stream --json
    """
    if ray and not each:
        raise ArgumentError("--ray shares out the runs of --each, so add that")
    if each and (stream or timeline):
        raise ArgumentError("--each starts every run afresh, so it cannot go with --stream or --timeline")
    if carry and not (stream or timeline):
        raise ArgumentError("--carry joins the steps of --stream, so add that")
    if threshold is not None and not timeline:
        raise ArgumentError("--threshold is for --timeline")
    mode = "--each" if each else "--timeline" if timeline else "--stream" if stream else None
    suffix = os.path.splitext(output or "")[1].lower()
    if output is not None and suffix not in SUFFIXES[mode]:
        allowed = ", ".join(SUFFIXES[mode])
        raise ArgumentError(f"-o {output}: {f'with {mode}, ' if mode else ''}the name must end in one of {allowed}")
    as_lines = suffix == ".jsonl" if output else json

    notes: list[str] = []
    endpoint = Endpoint(open_interpreter(model, ops, delegate, threads, timeout), signature, notes)
    endpoint.session.loaded.ops.require_all(endpoint.session.subgraph)
    is_summary = not (json or output or mode)
    if top is None and timeline:
        top = 1 if threshold is None else sys.maxsize
    if top is None and (labels or (is_summary and any(port.about.labels for port in endpoint.outputs))):
        top = DEFAULT_TOP
    job = Job(endpoint, Settings.parse(raw, mean, std, rate), None if labels is None else read_labels(labels), top)
    if each:
        from flatlite.tools.run.each import run_each

        return run_each(job, inputs or [], output, as_lines, ray, notes)
    if mode:
        from flatlite.tools.run.stream import all_steps, run_steps, write_records

        steps = run_steps(job, inputs or [], carry or [], stream, notes)
        if timeline:
            from flatlite.tools.run.timeline import write_timeline

            return write_timeline(steps, threshold, output, as_lines, stream, notes)
        if suffix not in (".npz", ".npy"):
            return write_records((at | {"outputs": result.values()} for at, result in steps), output, as_lines, notes)
        result = all_steps(result for _, result in steps)
    else:
        result = job(read_arguments(inputs or [], endpoint.inputs, notes), notes)
    if suffix == ".npy" and len(result.arrays) != 1:
        raise ArgumentError(f"-o {output}: the model has {len(result.arrays)} outputs, so write an .npz")
    if output:
        with whole_file(output, binary=suffix in (".npz", ".npy")) as file:
            _write(file, suffix, result)
    if top and not result.rankings and not (is_summary or mode):
        notes.append("no output is a list of scores, so none is ranked")
    Reporter()(notes)
    if json:
        print(to_json(result.values()))
    elif not output or result.rankings:
        _summarize(result)
    return 0


def _write(file: IO[Any], suffix: str, result: Result) -> None:
    if suffix == ".npz":
        write_npz(file, result.arrays)
    elif suffix == ".npy":
        write_npy(file, *result.arrays.values())
    elif suffix == ".json":
        print(to_json(result.values()), file=file)
    else:
        CsvWriter(file).write(result.values())


def _summarize(result: Result) -> None:
    for name, array in result.arrays.items():
        say(f"{name}: {'string' if array.dtype == object else array.dtype}{list(array.shape)}")
        ranking = result.rankings.get(name)
        if ranking is None:
            say(f"  {_described(array)}")
        elif isinstance(ranking[0], dict):
            _show(ranking, "  ")
        else:
            for sample, entries in enumerate(ranking):
                say(f"  sample {sample}")
                _show(entries, "    ")


def _show(ranking: list[dict[str, Any]], indent: str) -> None:
    for entry in ranking:
        amount = (
            f"{entry['share']:8.1%}  " if "share" in entry else f"{entry['score']:8.4g}  " if "score" in entry else ""
        )
        name = f"{entry['label']} ({entry['index']})" if entry["label"] else f"class {entry['index']}"
        say(f"{indent}{amount}{name}")


def _described(array: Array) -> str:
    values = array.reshape(-1)
    text = " ".join(f"{v:.6g}" if isinstance(v, float) else repr(v) for v in plain(values[:MOST_SHOWN]))
    text = f"[{text}{' ...' * (values.size > MOST_SHOWN)}]"
    if array.dtype.kind not in "iuf" or values.size < 2:
        return text
    place = list(map(int, np.unravel_index(values.argmax(), array.shape)))
    with np.errstate(all="ignore"):
        return f"{text}  min {values.min():.6g}, mean {values.mean(dtype=float):.6g}, max {values.max():.6g} at {place}"
