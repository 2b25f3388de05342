"""Reading samples and their labels from arrays, such as those of .npy and .npz files, a row at a time."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import IO, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_lines
from flatlite.data.arrays import read_arrays
from flatlite.data.conversion import Numbers
from flatlite.data.json_text import json_texts, parse_json
from flatlite.data.numpy_files import npy_rows, read_npy_header, reading_numpy
from flatlite.data.ports import Port
from flatlite.data.sources import MEDIA_FORMATS, Source, errors_about, format_of, match_keys
from flatlite.tools.eval.samples import TRUTH_NAME, Dataset, Sample, Truth
from flatlite.tools.eval.tables import listed_truths

NO_CLASS = ""  # the label of a sample whose own is blank, or marks several classes alike


class Stack(NamedTuple):
    """An array whose first axis counts the samples. It need not be in memory: each call of `rows` reads it afresh."""

    shape: Shape
    rows: Callable[[], Iterable[Array]]
    is_text: bool = False  # as in `Numbers`

    @classmethod
    def of(cls, array: Array, is_text: bool = False) -> "Stack":
        return cls(array.shape, lambda: array, is_text)

    @property
    def row_size(self) -> int:
        return prod(self.shape[1:])


def from_arrays(
    path: str, truth_path: str | None, column: str | None, ports: Sequence[Port], notes: list[str]
) -> Dataset:
    """The samples in the arrays at `path`. Their labels are at `truth_path`, or else in one more of those arrays."""
    with errors_about(path):
        stacks = _read_stacks(path, ports, notes)
        if not truth_path:
            labels_key = _key_of_labels(stacks, column, prod(ports[0].shape))
            labels = stacks.pop(labels_key)
            notes.append(f"the labels are the array {labels_key!r}")
        inputs = _stacks_for_inputs(stacks, ports)
    counts = [stack.shape[0] for stack in inputs.values()]
    with errors_about(truth_path or path):
        if truth_path:
            labels = _read_labels(truth_path, column, counts[0], notes)
        if set(counts) != {labels.shape[0]}:
            raise ArgumentError(f"there are {labels.shape[0]:,} labels for {' and '.join(map(str, counts))} samples")
        truths = set(map(_truth_of, labels.rows())) - {NO_CLASS}

    def samples() -> Iterator[Sample]:
        with errors_about(path):
            all_rows = zip(labels.rows(), *(stack.rows() for stack in inputs.values()), strict=True)
            for row_number, (label, *input_rows) in enumerate(all_rows):
                truth = _truth_of(label)
                if truth == NO_CLASS:
                    yield Sample(row_number, truth, ArgumentError("its label marks no one class"))
                    continue
                content = {}
                for (position, stack), row in zip(inputs.items(), input_rows, strict=True):
                    content[position] = Numbers(np.asarray(row), stack.is_text)
                yield Sample(row_number, truth, content)

    return Dataset(counts[0], sorted(truths), samples)


def _stacks_for_inputs(stacks: Mapping[str, Stack], ports: Sequence[Port]) -> dict[int, Stack]:
    """The stack for each input, by the input's position. A lone input takes the only stack that fits it, if any."""
    fitting = [key for key, stack in stacks.items() if stack.row_size == prod(ports[0].shape)]
    candidates = fitting if len(ports) == len(fitting) == 1 else list(stacks)
    return {ports.index(port): stacks[key] for port, key in match_keys(candidates, ports).items()}


def _truth_of(label: Array) -> Truth:
    """One row of the labels as a truth: the text of a lone value, or the place of a one-hot row's maximum."""
    label = np.asarray(label)
    if label.size == 1:
        if label.dtype.kind == "S":  # escapes keep apart the labels that are not UTF-8
            return bytes(label.item()).decode(errors="backslashreplace").strip()
        return str(label.item()).strip()
    is_vector = label.size > 0 and label.size == max(label.shape)
    if label.dtype.kind not in "biuf" or not is_vector or label.max() > 1:
        raise ArgumentError(
            f"a label is a class's number or name, or a one-hot row, not {label.dtype}{list(label.shape)}"
        )
    has_one_maximum = np.count_nonzero(label == label.max()) == 1
    return int(label.argmax()) if has_one_maximum else NO_CLASS


def _key_of_labels(stacks: Mapping[str, Stack], wanted: str | None, input_size: int = 0) -> str:
    """Which of a file's arrays holds the labels: the one that `--column` names, or one with a name such as "y".

    Failing that, of two arrays it is the one with the smaller rows, leaving out any whose rows fit the input.
    """
    if len(stacks) == 1:
        raise ArgumentError("it has no labels: name a file of them after it")
    if wanted:
        candidates = [key for key in stacks if key.lower() == wanted.lower()]
    else:
        candidates = [key for key in stacks if TRUTH_NAME.fullmatch(key)]
    if len(candidates) > 1:  # one may list the classes
        sample_count = max(stack.shape[0] for stack in stacks.values())
        candidates = [key for key in candidates if stacks[key].shape[0] == sample_count]
    if not candidates and not wanted and len(stacks) == 2:
        row_sizes = {key: stack.row_size for key, stack in stacks.items() if stack.row_size != input_size}
        candidates = [key for key, size in row_sizes.items() if size == min(row_sizes.values())]
    if len(candidates) != 1:
        raise ArgumentError(f"it holds {list(stacks)}: say which has the labels with --column NAME")
    return candidates[0]


def _read_labels(path: str, column: str | None, count: int, notes: list[str]) -> Stack:
    """The labels of `count` samples, from a file of their own: arrays, a JSON list or a table."""
    kind = format_of(path)
    if kind in ("npy", "npz"):
        stacks = _read_stacks(path, (), notes)
        return next(iter(stacks.values())) if len(stacks) == 1 else stacks[_key_of_labels(stacks, column)]
    file = Source(path).opener()
    if kind not in ("json", "jsonl"):
        return Stack.of(listed_truths(file, column, count))
    parsed = [parse_json(text, line) for line, text in json_texts(decode_lines(file.open()))]
    is_one_list = len(parsed) == 1 and isinstance(parsed[0], list) and (kind == "json" or count > 1)
    values = np.array(parsed[0] if is_one_list else parsed, object)
    if values.ndim not in (1, 2) or not all(isinstance(value, str | int | float) for value in values.flat):
        raise ArgumentError("labels in JSON are a list, with a class's number or name for each sample")
    return Stack.of(np.array(values.tolist()))


def _read_stacks(path: str, ports: Sequence[Port], notes: list[str]) -> dict[str, Stack]:
    """The arrays of a file by name, but for scalars. Only those of .npy and .npz files stay on disk."""
    kind, source = Source(path).identified()
    if kind in MEDIA_FORMATS:
        raise ArgumentError("it is one sample: give a folder with a sub-folder for each class")
    if kind == "npy":
        stacks = {"": _npy_stack(source.opened)}
    elif kind == "npz":
        stacks = _npz_stacks(source, notes)
    else:
        arrays = read_arrays(kind, source, ports[0], ports, notes)
        stacks = {port.name: Stack.of(numbers.array, numbers.is_text) for port, numbers in arrays.items()}
    stacks = {key: stack for key, stack in stacks.items() if stack.shape}
    if not stacks:
        raise ArgumentError("it holds no array with a row for each sample")
    return stacks


def _npz_stacks(source: Source, notes: list[str]) -> dict[str, Stack]:
    """The arrays of an archive. If it has a test set, or else a validation set, only that is read."""
    file = source.opened()  # it is read to the program's end
    with reading_numpy():
        archive = zipfile.ZipFile(file)
    members = [member for member in archive.namelist() if member.endswith(".npy")]
    held_out = _members_of_split(members, "test") or _members_of_split(members, "val")
    by_key = {member.removesuffix(".npy"): member for member in held_out or members}
    if held_out:
        notes.append(f"read only {', '.join(by_key)}")
    return {key: _npy_stack(partial(archive.open, member)) for key, member in by_key.items()}


def _members_of_split(members: Sequence[str], split: str) -> list[str]:
    """Those named for one split of the data, as x_test and y_test are; or none, unless they are several but not all."""
    found = [member for member in members if re.search(rf"(\b|_){split}(id(ation)?)?(\b|_)", member, re.I)]
    return found if 1 < len(found) < len(members) else []


def _npy_stack(open_file: Callable[[], IO[bytes]]) -> Stack:
    """An array in the .npy format, whose rows are read one by one."""
    with reading_numpy(), open_file() as file:
        shape = read_npy_header(file).shape

    def rows() -> Iterator[Array]:
        with reading_numpy(), open_file() as file:
            yield from npy_rows(file)

    return Stack(shape, rows)
