"""What a labelled data set is to `eval`, and reading one from a folder with a sub-folder for each class.

A "truth" is a sample's label as the data gives it, before `classes.py` matches it to one of the model's classes.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import Numbers
from flatlite.data.sources import CLUTTER, Source, files_in

# What people call the column or the array that holds the labels.
TRUTH_NAME = re.compile(
    r"((true|actual|test|val|valid|validation|train)[ _-]?)?"
    r"(labels?|class(es)?|targets?|category|y|(ground[ _-]?)?truth)"
    r"([ _-]?(id|index|name|true|test|val|valid|validation|train))?",
    re.I,
)
SPLIT_NAME = re.compile(r"(train|test)(ing)?|val(id(ation)?)?", re.I)

Truth = str | int  # as it was written, or the place of the 1 in a one-hot row


class Sample(NamedTuple):
    """One input with its label. One that could not be read carries its error, to be reported in its turn."""

    key: str | int  # a path, or the number of a row
    truth: Truth
    content: Source | dict[int, Numbers] | ArgumentError  # a file, arrays by their input's position, or what is wrong


class Dataset(NamedTuple):
    """Labelled samples that are read on demand. Each call of `samples` starts again at the first."""

    size: int
    truths: Sequence[Truth]  # each once
    samples: Callable[[], Iterator[Sample]]

    def files(self) -> Iterator[str]:
        """The path of each sample, if the samples are files."""
        for sample in self.samples():
            if isinstance(sample.content, Source):
                yield sample.content.name
            elif not isinstance(sample.content, ArgumentError):
                return


def from_folder(folder: str, notes: list[str]) -> Dataset:
    """The files under `folder`, each labelled with the name of the sub-folder that it lies in, however deep."""
    entries = sorted(name for name in os.listdir(folder) if not CLUTTER.fullmatch(name))
    classes = [name for name in entries if os.path.isdir(os.path.join(folder, name))]
    if not classes:
        raise ArgumentError("it has no sub-folder for each class; or name a table of files and labels after it")
    if all(map(SPLIT_NAME.fullmatch, classes)):
        raise ArgumentError(f"its sub-folders are not classes: give one of them, as {os.path.join(folder, classes[0])}")
    loose_files = len(entries) - len(classes)
    if loose_files:
        notes.append(f"left out the files that are in no class's sub-folder: {loose_files:,}")
    paths = files_in(folder)

    def samples() -> Iterator[Sample]:
        known = set(classes)
        for path in paths:
            sub_folder = os.path.relpath(path, folder).partition(os.sep)[0]
            if sub_folder in known:
                yield Sample(path, sub_folder, Source(path))

    return Dataset(sum(1 for _ in samples()), classes, samples)
