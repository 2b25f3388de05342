"""Samples and their labels in arrays, which are read a row at a time."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_text
from flatlite.tools.eval.samples import TRUTH, Dataset, Sample, Truth
from flatlite.tools.eval.tables import listed_truths
from flatlite.tools.io.conversion import Numbers
from flatlite.tools.io.sources import Source, about, format_of, matched, read_arrays, reading_numpy
from flatlite.tools.io.text import parse_json
from flatlite.tools.loading import Port


class Stack(NamedTuple):
    """An array whose first axis counts the samples."""

    shape: Shape
    rows: Callable[[], Iterable[Array]]
    is_text: bool = False

    @classmethod
    def of(cls, array: Array, is_text: bool = False) -> "Stack":
        return cls(array.shape, lambda: array, is_text)


def from_arrays(
    path: str, truth_path: str | None, column: str | None, ports: Sequence[Port], notes: list[str]
) -> Dataset:
    with about(path):
        stacks = _stacks(path, ports, notes)
        if not truth_path:
            answers = stacks.pop(key := _truth_key(stacks, column, prod(ports[0].shape)))
            notes.append(f"the labels are the array {key!r}")
        fitting = [key for key, stack in stacks.items() if prod(stack.shape[1:]) == prod(ports[0].shape)]
        keys = matched(fitting if len(ports) == len(fitting) == 1 else list(stacks), ports)
        inputs = {ports.index(port): stacks[key] for port, key in keys.items()}
    counts = [stack.shape[0] for stack in inputs.values()]
    with about(truth_path or path):
        if truth_path:
            answers = _truth_file(truth_path, column, counts[0], notes)
        if set(counts) != {answers.shape[0]}:
            raise ArgumentError(f"there are {answers.shape[0]:,} labels for {' and '.join(map(str, counts))} samples")
        truths = {truth for row in answers.rows() if (truth := _truth(row)) != ""}

    def samples() -> Iterator[Sample]:
        with about(path):
            all_rows = zip(answers.rows(), *(stack.rows() for stack in inputs.values()), strict=True)
            for number, (answer, *rows) in enumerate(all_rows):
                content = {
                    at: Numbers(np.asarray(row), inputs[at].is_text) for at, row in zip(inputs, rows, strict=True)
                }
                truth = _truth(answer)
                yield Sample(number, truth, ArgumentError("its label marks no one class") if truth == "" else content)

    return Dataset(counts[0], sorted(truths), samples)


def _truth(row: Array) -> Truth:
    if (row := np.asarray(row)).size == 1:
        return (row.item().decode(errors="backslashreplace") if row.dtype.kind == "S" else str(row.item())).strip()
    if row.dtype.kind not in "biuf" or row.size != max(row.shape) or not row.size or row.max() > 1:
        raise ArgumentError(f"a label is a class's number or name, or a one-hot row, not {row.dtype}{list(row.shape)}")
    return int(row.argmax()) if np.count_nonzero(row == row.max()) == 1 else ""


def _truth_key(stacks: Mapping[str, Stack], wanted: str | None, input_size: int = 0) -> str:
    if len(stacks) == 1:
        raise ArgumentError("it has no labels: name a file of them after it")
    named = [key for key in stacks if (key.lower() == wanted.lower() if wanted else TRUTH.fullmatch(key))]
    if len(named) > 1:  # one may list the classes
        named = [key for key in named if stacks[key].shape[0] == max(stack.shape[0] for stack in stacks.values())]
    if not named and not wanted and len(stacks) == 2:
        sizes = {key: prod(stack.shape[1:]) for key, stack in stacks.items()}
        named = [key for key in sizes if sizes[key] != input_size]
        named = [key for key in named if sizes[key] == min(map(sizes.__getitem__, named))]
    if len(named) != 1:
        raise ArgumentError(f"it holds {list(stacks)}: say which has the labels with --column NAME")
    return named[0]


def _truth_file(path: str, column: str | None, count: int, notes: list[str]) -> Stack:
    if (kind := format_of(path)) in ("npy", "npz"):
        stacks = _stacks(path, (), notes)
        return next(iter(stacks.values())) if len(stacks) == 1 else stacks[_truth_key(stacks, column)]
    text = decode_text(Source(path).content())
    if kind not in ("json", "jsonl"):
        return Stack.of(listed_truths(text, column, count))
    values = np.array(parse_json(text, lines=kind == "jsonl"), object)
    if values.ndim not in (1, 2) or not all(isinstance(value, str | int | float) for value in values.flat):
        raise ArgumentError("labels in JSON are a list, with a class's number or name for each sample")
    return Stack.of(np.array(values.tolist()))


def _stacks(path: str, ports: Sequence[Port], notes: list[str]) -> dict[str, Stack]:
    kind, source = Source(path).identified()
    if kind in ("picture", "sound"):
        raise ArgumentError("it is one sample: give a folder with a sub-folder for each class")
    if kind == "npy":
        stacks = {"": _stored(source.opened)}
    elif kind == "npz":
        file = source.opened()  # it is read to the program's end
        with reading_numpy():
            archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        if held_out := next(filter(None, (_of_split(names, split) for split in ("test", "val"))), None):
            names = held_out
            notes.append(f"read only {', '.join(name[:-4] for name in names)}")
        stacks = {name[:-4]: _stored(partial(archive.open, name)) for name in names}
    else:
        stacks = {p.name: Stack.of(*found) for p, found in read_arrays(kind, source, ports[0], ports, notes).items()}
    if not (stacks := {key: stack for key, stack in stacks.items() if stack.shape}):
        raise ArgumentError("it holds no array with a row for each sample")
    return stacks


def _of_split(names: Sequence[str], split: str) -> list[str]:
    found = [name for name in names if re.search(rf"(\b|_){split}(id(ation)?)?(\b|_)", name, re.I)]
    return found if 1 < len(found) < len(names) else []


def _stored(opened: Callable[[], IO[bytes]]) -> Stack:
    """Not mapped, since a map's pages stay in memory, and a compressed member cannot be."""

    def header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
        return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)

    def rows() -> Iterator[Array]:
        with reading_numpy(), opened() as file:
            if is_fortran or dtype.hasobject:
                yield from npy.read_array(file, allow_pickle=False)
                return
            header(file)
            size = prod(shape[1:]) * dtype.itemsize
            for number in range(shape[0]):
                if len(data := file.read(size)) < size or not size:
                    raise ValueError(f"it ends after {number:,} of {shape[0]:,} rows")
                yield np.frombuffer(data, dtype).reshape(shape[1:])

    with reading_numpy(), opened() as file:
        shape, is_fortran, dtype = header(file)
    return Stack(shape, rows)
