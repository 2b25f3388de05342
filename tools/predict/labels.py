"""Label files, and the best classes of an output."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_text
from flatlite.tools.io.conversion import dequantized
from flatlite.tools.io.sources import Source, about
from flatlite.tools.io.text import number, parse_json, split_rows
from flatlite.tools.loading import Port

BACKGROUND = re.compile(r"\W*_*(background|dummy)_*\W*|\?\?\?", re.I)
HEADER = re.compile(r"((class|display|label|category)[ _]?)?(labels?|names?|class(es)?|category|categories):?", re.I)
NUMBERED = re.compile(r"(\d{1,6})(\s*[:,;|=]\s*|[.)]?\s+)(\S.*)", re.A)
DEFAULT_TOP = 5
ONE_CLASS_THRESHOLD = 0.5

Ranking = list[dict[str, Any]]


class Labels(NamedTuple):
    lines: Sequence[str]  # an empty one may be a class with no name, or only an empty line
    origin: str = "the model's metadata"

    def for_classes(self, count: int) -> Sequence[str] | None:
        """The one way of reading the list that gives `count` names."""
        for names in self._readings():
            if len(names) == count + 1 and BACKGROUND.fullmatch(names[0]):
                return names[1:]
            if len(names) == count:
                return names
        return None

    def misfit(self, sizes: str) -> ArgumentError:
        filled = [line for line in self.lines if line]
        return ArgumentError(
            f"{self.origin} has {len(filled)} labels, starting with {filled[0][:40]!r}, but the model has {sizes} "
            "classes: give one a line, with no title"
        )

    def _readings(self) -> Iterator[Sequence[str]]:
        filled = [line for line in self.lines if line]
        plain = [line for line in filled if not line.startswith("#")]
        headers = [position for position, line in enumerate(plain[:5]) if HEADER.fullmatch(line)]
        yield from (filled, plain)
        if headers:
            yield plain[headers[0] + 1 :]
        if len(plain) == 1:
            yield [name.strip() for name in re.split(r"[,;\t|]", plain[0])]
        # Doubled line ends, or a gap under a title, must not pass for classes with no names.
        if len(self.lines) < 2 * len(filled) - 1 and all(self.lines[:2]):
            yield self.lines


def read_labels(path: str) -> Labels:
    with about(path):
        text, suffix = decode_text(Source(path).content()), os.path.splitext(path)[1].lower()
        if suffix == ".json":
            lines = _from_json(parse_json(text))
        elif suffix in (".csv", ".tsv"):
            lines = _from_table(text)
        else:
            lines = _by_number([line.strip() for line in re.split(r"\r\n|\r|\n", text.rstrip())])
        if not any(lines):
            raise ArgumentError("it has no labels")
        return Labels(lines, path)


def _from_json(value: Any) -> list[str]:
    if isinstance(value, dict) and len(value) == 1 and isinstance(inner := next(iter(value.values())), list | dict):
        value = inner
    if isinstance(value, dict) and all(re.fullmatch(r"[0-9]{1,6}", key) for key in value):
        value = _placed([(int(key), name) for key, name in value.items()])
    if not isinstance(value, list) or not all(isinstance(name, str | int) for name in value):
        raise ArgumentError('labels in JSON are a list of names, or names by number, as in {"0": "cat"}')
    return [str(name).strip() for name in value]


def _from_table(text: str) -> list[str]:
    """The column of names, placed by a column of numbers if there is one."""
    readings = [[row.cells for row in split_rows(text, mark)] for mark in "\t;|,"]
    rows = next((r for r in readings if 2 * sum(len(cells) > 1 for cells in r) > len(r)), readings[0])
    if len(rows) <= 1:
        return [cell for row in rows for cell in row if cell]
    columns = [[" ".join(cell.split()) for cell in column] for column in zip_longest(*rows, fillvalue="")]
    texts = [column for column in columns if column[-1] and number(column[-1]) is None]
    headed = [column for column in texts if any(map(HEADER.fullmatch, column[:5]))]
    if len(found := headed or texts) != 1:
        problem = f"{len(found)} columns could hold the names" if found else "its last row has no name"
        raise ArgumentError(f'{problem}: keep one column of names, or put "label" above just one')
    (names,) = found
    indices = next((column for column in columns if column[-1].isdecimal()), None)
    numbered = [f"{index}:{name or index}" for index, name in zip(indices or (), names, strict=False)]
    placed = _by_number(numbered)
    return names if placed is numbered else placed


def _by_number(lines: list[str]) -> list[str]:
    """Lines such as "0 person", under any heading, go where their numbers say. Other lists stay as they are."""
    matches = [NUMBERED.fullmatch(line) for line in lines if line and not line.startswith("#")]
    start = next((position for position, match in enumerate(matches) if match), len(matches))
    pairs = [(int(match[1]), match[3]) for match in matches if match]
    if not all(matches[start:]) or len(pairs) < max(2, start):
        return lines
    if sorted(index for index, _ in pairs) == list(range(1, len(pairs) + 1)):
        return _placed(pairs)[1:]
    return _placed(pairs) if min(pairs)[0] == 0 else lines


def _placed(pairs: Sequence[tuple[int, Any]]) -> list[Any]:
    names: dict[int, Any] = {}
    for index, name in pairs:
        if index in names:
            raise ArgumentError(f"two labels have the number {index}")
        names[index] = name
    return [names.get(index, str(index)) for index in range(max(names, default=-1) + 1)]


def rank_outputs(
    outputs: Mapping[Port, Array], labels: Labels | None, top: int, threshold: float | None = None
) -> dict[Port, Any]:
    """The best classes of the outputs that the labels fit. With no labels at all, of those that look like scores."""
    numeric = {
        port: array for port, array in outputs.items() if array.dtype.kind in "iuf" and array.ndim and array.size
    }
    ranked: dict[Port, Any] = {}
    for port, array in numeric.items():
        known = labels or Labels(port.about.labels)
        if port.about.labels_name_values:
            ranked[port] = _named(array, known.for_classes(len(port.about.labels)) or known.lines, top)
        elif (names := known.for_classes(array.shape[-1])) is not None:
            ranked[port] = _share_of_one(array, port, names, threshold) or _best(array, names, top)
    if labels and not ranked:
        for port, array in numeric.items():
            if port.dtype in (np.int32, np.int64) and port.scale is None:  # what ARG_MAX gives
                ranked[port] = _named(array, labels.lines, top)
    if labels and not ranked:
        raise labels.misfit(" or ".join(sorted({str(array.shape[-1]) for array in numeric.values()})) or "no")
    return ranked or {port: _best(array, (), top) for port, array in numeric.items() if not _is_map(array.shape[:-1])}


def _is_map(shape: Sequence[int]) -> bool:
    return prod(shape[1:]) > 1


def _best(scores: Array, names: Sequence[str], top: int) -> Ranking | list[Ranking]:
    """A ranking, or one for each sample of a batch."""
    if _is_map(scores.shape[:-1]):
        return shares(scores.argmax(axis=-1), names, top)
    rankings = [best_of(row, names, top) for row in scores.reshape(-1, scores.shape[-1])]
    return rankings[0] if len(rankings) == 1 else rankings


def best_of(scores: Array, names: Sequence[str], top: int) -> Ranking:
    return [
        class_entry(i, names) | {"score": scores[i]} for i in np.argsort(-scores.astype(float), kind="stable")[:top]
    ]


def _share_of_one(scores: Array, port: Port, names: Sequence[str], threshold: float | None) -> Ranking:
    """For a map of one class, which would win everywhere: how much of it reaches the threshold."""
    if len(names) > 1 or not _is_map(scores.shape[:-1]):
        return []
    real = scores if scores.dtype.kind == "f" else dequantized(scores, port.scale, port.zero_point)
    return [
        class_entry(0, names) | {"share": covered(real, ONE_CLASS_THRESHOLD if threshold is None else threshold).mean()}
    ]


def covered(scores: Array, threshold: float) -> Array:
    """Where a class's probability reaches the threshold. Scores that cannot be probabilities are logits."""
    return (scores if are_probabilities(scores) else (1 + np.tanh(scores / 2)) / 2) >= threshold


def are_probabilities(values: Array) -> bool:
    """Quantisation may take them a little past either end."""
    return bool(np.all((values > -0.02) & (values < 1.02)))


def as_classes(values: Array) -> Array:
    return np.asarray(np.rint(np.nan_to_num(values.astype(float))).clip(-1, 2**31 - 1), np.int64)


def _named(values: Array, names: Sequence[str], top: int) -> Ranking:
    classes = as_classes(values)
    return (
        shares(classes, names, top) if classes.ndim > 2 else [class_entry(i, names) for i in classes.reshape(-1)[:top]]
    )


def shares(classes: Array, names: Sequence[str], top: int) -> Ranking:
    """For a map of classes, such as a segmentation: how much of it each one covers."""
    found, counts = np.unique(classes, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:top]
    return [class_entry(found[i], names) | {"share": counts[i] / classes.size} for i in order]


def class_entry(index: Any, names: Sequence[str]) -> dict[str, Any]:
    return {"index": int(index), "label": names[index] if 0 <= index < len(names) else None}
