"""The result of one run: as a file, as JSON, or in a few lines for people."""

import os
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.tools.io.writing import plain, to_json, whole_file, write_npy, write_npz
from flatlite.tools.predict.job import Result
from flatlite.tools.run.records import Destination, Recorder
from flatlite.tools.terminal import Reporter, say

MAX_SHOWN = 12  # values of an output


def write_result(result: Result, to: Destination, print_json: bool, notes: list[str]) -> int:
    suffix = os.path.splitext(to.path or "")[1].lower()
    if suffix == ".npy" and len(result.arrays) != 1:
        raise ArgumentError(f"-o {to.path}: the model has {len(result.arrays)} outputs, so write an .npz")
    files, result = result.files, result._replace(files={})
    if to.path:
        with whole_file(to.path, binary=suffix in (".npz", ".npy")) as file:
            _write(file, suffix, result, to)
            to.album.save(result.picture, files)
    else:
        to.album.save(result.picture, files)
    Reporter()(notes)
    if print_json:
        print(_as_json(result, to))
    elif to.answers_only and not to.path:
        with to.opened() as recorder:
            recorder.write({}, result)
    elif not to.path or result.rankings:
        _summarize(result)
    return 0


def _write(file: IO[Any], suffix: str, result: Result, to: Destination) -> None:
    if suffix == ".npz":
        write_npz(file, result.arrays)
    elif suffix == ".npy":
        write_npy(file, *result.arrays.values())
    elif suffix == ".json":
        print(_as_json(result, to), file=file)
    else:
        Recorder(file, to).write({}, result)


def _as_json(result: Result, to: Destination) -> str:
    fields, key = {} if to.answers_only else result.values(), "answer"
    while key in fields:  # an output keeps its name
        key += "_"
    return to_json(fields | ({key: result.answer.fields()} if result.answer else {}))


def _summarize(result: Result) -> None:
    answer = result.answer
    for name, array in result.arrays.items():
        if answer and name in answer.outputs:
            continue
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
    for title, entries in answer.lists.items() if answer else ():
        say(f"{title}:" if entries else f"{title}: none; a lower --threshold lets more through")
        _show(entries, "  ", numbered=any(entry.get("object") for entry in entries))


def _show(entries: Iterable[dict[str, Any]], indent: str, numbered: bool = False) -> None:
    for entry in entries:
        amount = (
            f"{entry['share']:8.1%}  " if "share" in entry else f"{entry['score']:8.4g}  " if "score" in entry else ""
        )
        name = f"{entry['label']} ({entry['index']})" if entry["label"] else f"class {entry['index']}"
        place = [f"{key} {entry[key]:.0f}" for key in ("left", "top", "right", "bottom", "x", "y") if key in entry]
        place += [f"object {entry['object']}"] if numbered else []
        say(f"{indent}{amount}{name}{'  ' * bool(place)}{', '.join(place)}")


def _described(array: Array) -> str:
    values = array.reshape(-1)
    text = " ".join(f"{v:.6g}" if isinstance(v, float) else repr(v) for v in plain(values[:MAX_SHOWN]))
    text = f"[{text}{' ...' * (values.size > MAX_SHOWN)}]"
    if array.dtype.kind not in "iuf" or values.size < 2:
        return text
    place = list(map(int, np.unravel_index(values.argmax(), array.shape)))
    with np.errstate(all="ignore"):
        return f"{text}  min {values.min():.6g}, mean {values.mean(dtype=float):.6g}, max {values.max():.6g} at {place}"
