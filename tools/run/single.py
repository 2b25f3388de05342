"""The result of one run: as a file, as JSON, or in a few lines for people."""

import os
from functools import partial
from typing import IO, Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.files import atomic_output
from flatlite.predict.answers.answer import BOX_SIDES, Answer
from flatlite.predict.job import Result
from flatlite.predict.ranking import Entry, Ranking
from flatlite.tools.run.records import ARRAY_SUFFIXES, Destination, Recorder
from flatlite.tools.terminal import Reporter, say
from flatlite.tools.writing import to_json, to_plain, write_npy, write_numpy_file

MAX_SHOWN = 12  # values of an output


def write_result(result: Result, destination: Destination, print_json: bool, notes: list[str]) -> int:
    """Write a result's files, report the notes, and print what the options ask for. Returns the exit code."""
    path = destination.path
    suffix = os.path.splitext(path or "")[1].lower()
    require_fitting_format(path, result)

    # The pictures are saved here, so a recorder must not save them again.
    with_pictures = result
    result = result._replace(files={})
    if path:
        with atomic_output(path, binary=suffix in ARRAY_SUFFIXES) as file:
            _write_file(file, suffix, result, destination)
            destination.album.save(with_pictures)  # within the block: if this fails, no file is left
    else:
        destination.album.save(with_pictures)

    Reporter()(notes)
    if print_json:
        print(_as_json(result, destination))
    elif destination.answers_only and not path:
        with destination.opened() as recorder:
            recorder.write({}, result)
    elif not path or result.rankings:
        _print_summary(result)
    return 0


def require_fitting_format(path: str | None, result: Result) -> None:
    """Refuse an .npy file for several outputs."""
    if path and path.lower().endswith(".npy") and len(result.arrays) != 1:
        raise ArgumentError(f"-o {path}: the model has {len(result.arrays)} outputs, so write an .npz")


def _write_file(file: IO[Any], suffix: str, result: Result, destination: Destination) -> None:
    """Write a run's result in the format that the file's suffix names."""
    if suffix in ARRAY_SUFFIXES:
        arrays = {name: partial(write_npy, array=array) for name, array in result.arrays.items()}
        write_numpy_file(file, arrays, is_archive=suffix == ".npz")
    elif suffix == ".json":
        print(_as_json(result, destination), file=file)
    else:
        Recorder(file, destination).write({}, result)


def _as_json(result: Result, destination: Destination) -> str:
    """One JSON object, with each output under its name and any answer under "answer"."""
    fields = {} if destination.answers_only else result.values()
    if result.answer:
        key = "answer"
        while key in fields:  # an output keeps its name
            key += "_"
        fields[key] = result.answer.fields()
    return to_json(fields)


def _print_summary(result: Result) -> None:
    """Print a few lines for each output, and then the answer, which stands in for the outputs that it was read from."""
    answer = result.answer
    for name, array in result.arrays.items():
        if not (answer and name in answer.outputs):
            _print_output(name, array, result.rankings.get(name))
    if answer:
        _print_answer(answer)


def _print_output(name: str, array: Array, ranking: Any) -> None:
    """Print an output's type, then its values or its ranking. For a batch, `ranking` is a list of rankings."""
    type_name = "string" if array.dtype == object else array.dtype
    say(f"{name}: {type_name}{list(array.shape)}")
    if ranking is None:
        say(f"  {_describe_array(array)}")
    elif isinstance(ranking[0], dict):
        _print_entries(ranking, indent="  ")
    else:
        for sample, entries in enumerate(ranking):
            say(f"  sample {sample}")
            _print_entries(entries, indent="    ")


def _print_answer(answer: Answer) -> None:
    for title, entries in answer.lists.items():
        say(f"{title}:" if entries else f"{title}: none; a lower --threshold lets more through")
        has_later_objects = any(entry.get("object") for entry in entries)  # the first is number 0
        _print_entries(entries, indent="  ", show_object=has_later_objects)


def _print_entries(entries: Ranking, indent: str, show_object: bool = False) -> None:
    for entry in entries:
        say(indent + _describe_entry(entry, show_object))


def _describe_entry(entry: Entry, show_object: bool) -> str:
    """A class, a box or a point in one line: its share or score, its name, and its position, as far as it has them."""
    parts = []
    if "share" in entry:
        parts.append(f"{entry['share']:8.1%}")
    elif entry.get("score") is not None:
        parts.append(f"{entry['score']:8.4g}")

    if entry["label"]:
        parts.append(f"{entry['label']} ({entry['index']})")
    else:
        parts.append(f"class {entry['index']}")

    position = [f"{key} {entry[key]:.0f}" for key in (*BOX_SIDES, "x", "y") if key in entry]
    if show_object:
        position.append(f"object {entry['object']}")
    if position:
        parts.append(", ".join(position))
    return "  ".join(parts)


def _describe_array(array: Array) -> str:
    """An array's first values and, if it has several numbers, their minimum, mean and maximum."""
    values = array.reshape(-1)
    words = [f"{value:.6g}" if isinstance(value, float) else repr(value) for value in to_plain(values[:MAX_SHOWN])]
    if values.size > MAX_SHOWN:
        words.append("...")
    shown = f"[{' '.join(words)}]"
    if array.dtype.kind not in "iuf" or values.size < 2:
        return shown

    max_position = [int(index) for index in np.unravel_index(values.argmax(), array.shape)]
    with np.errstate(all="ignore"):
        statistics = f"min {values.min():.6g}, mean {values.mean(dtype=float):.6g}, max {values.max():.6g}"
    return f"{shown}  {statistics} at {max_position}"
