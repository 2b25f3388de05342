"""Reading the names of a model's classes from a label file: plain text, CSV or JSON."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_text
from flatlite.data.sources import Source, errors_about
from flatlite.data.text import number, parse_json, split_rows

# The name of a class that stands for "nothing". Label files often start with one that the model does not score.
BACKGROUND = re.compile(r"\W*_*(background|dummy)_*\W*|\?\?\?", re.I)
# The heading of a list of names, such as "Label" or "display_name".
HEADER = re.compile(r"((class|display|label|category)[ _]?)?(labels?|names?|class(es)?|category|categories):?", re.I)
HEADER_SEARCH_LINES = 5
# A line such as "0 person", "1: cat" or "2. dog".
NUMBERED = re.compile(r"(?P<index>\d{1,6})(\s*[:,;|=]\s*|[.)]?\s+)(?P<name>\S.*)", re.A)


class Labels(NamedTuple):
    """The lines of a list of class names, and where they came from.

    The lines may include a heading, comments or empty lines. Which of them are names is decided only once the number
    of classes is known, by `for_classes`.
    """

    lines: Sequence[str]  # an empty one may be a class with no name, or only an empty line
    origin: str = "the model's metadata"

    def for_classes(self, count: int) -> Sequence[str] | None:
        """The names of `count` classes, or None if no way of reading the list gives that many."""
        for names in self._interpretations():
            if len(names) == count + 1 and BACKGROUND.fullmatch(names[0]):
                return names[1:]
            if len(names) == count:
                return names
        return None

    def misfit(self, sizes: str) -> ArgumentError:
        """The error for a list that fits no output. `sizes` is the model's number of classes, such as "10 or 3"."""
        filled = [line for line in self.lines if line]
        return ArgumentError(
            f"{self.origin} has {len(filled)} labels, starting with {filled[0][:40]!r}, but the model has {sizes} "
            "classes: give one a line, with no title"
        )

    def _interpretations(self) -> Iterator[Sequence[str]]:
        """Each list of names that the lines could stand for, the likeliest first."""
        filled = [line for line in self.lines if line]
        yield filled

        uncommented = [line for line in filled if not line.startswith("#")]
        yield uncommented

        for position, line in enumerate(uncommented[:HEADER_SEARCH_LINES]):
            if HEADER.fullmatch(line):
                yield uncommented[position + 1 :]
                break

        if len(uncommented) == 1:
            yield [name.strip() for name in re.split(r"[,;\t|]", uncommented[0])]

        # Doubled line ends, or a gap under a title, must not pass for classes with no names.
        is_double_spaced = len(self.lines) >= 2 * len(filled) - 1
        if not is_double_spaced and all(self.lines[:2]):
            yield self.lines


def read_labels(path: str) -> Labels:
    """Read a label file, in the format that its suffix names."""
    with errors_about(path):
        text = decode_text(Source(path).content())
        suffix = os.path.splitext(path)[1].lower()
        if suffix == ".json":
            lines = _from_json(parse_json(text))
        elif suffix in (".csv", ".tsv"):
            lines = _from_table(text)
        else:
            lines = _from_lines(text)
        if not any(lines):
            raise ArgumentError("it has no labels")
        return Labels(lines, path)


def _from_lines(text: str) -> list[str]:
    """The names in plain text, which has one on each line, with or without its number."""
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text.rstrip())]
    return _from_numbered_lines(lines) or lines


def _from_json(value: Any) -> list[str]:
    """The names in a JSON list, or in an object keyed by class number. Either may be wrapped: {"id2label": ...}."""
    if isinstance(value, dict) and len(value) == 1:
        (inner,) = value.values()
        if isinstance(inner, list | dict):
            value = inner
    if isinstance(value, dict) and all(re.fullmatch(r"[0-9]{1,6}", key) for key in value):
        value = _in_index_order([(int(key), name) for key, name in value.items()])
    if not isinstance(value, list) or not all(isinstance(name, str | int) for name in value):
        raise ArgumentError('labels in JSON are a list of names, or names by number, as in {"0": "cat"}')
    return [str(name).strip() for name in value]


def _from_table(text: str) -> list[str]:
    """The names in a table's column of names, ordered by its column of class numbers if it has one."""
    rows = _table_rows(text)
    if len(rows) <= 1:
        return [cell for row in rows for cell in row if cell]

    columns = []
    for column in zip_longest(*rows, fillvalue=""):
        columns.append([" ".join(cell.split()) for cell in column])  # a quoted cell may span lines
    names = _column_of_names(columns)

    indices = next((column for column in columns if column[-1].isdecimal()), None)
    if indices is None:
        return names
    numbered = [f"{index}:{name or index}" for index, name in zip(indices, names, strict=True)]
    return _from_numbered_lines(numbered) or names


def _table_rows(text: str) -> list[list[str]]:
    """The cells of each row, under the first separator that splits most rows, or else under tabs."""
    candidates = []
    for separator in "\t;|,":
        candidates.append([row.cells for row in split_rows(text, separator)])
    for rows in candidates:
        split_count = sum(len(cells) > 1 for cells in rows)
        if 2 * split_count > len(rows):
            return rows
    return candidates[0]


def _column_of_names(columns: Sequence[list[str]]) -> list[str]:
    """The only column of text that has a heading such as "label", or else the only column of text."""
    of_text = [column for column in columns if column[-1] and number(column[-1]) is None]
    headed = [column for column in of_text if any(map(HEADER.fullmatch, column[:HEADER_SEARCH_LINES]))]
    candidates = headed or of_text
    if len(candidates) != 1:
        problem = f"{len(candidates)} columns could hold the names" if candidates else "its last row has no name"
        raise ArgumentError(f'{problem}: keep one column of names, or put "label" above just one')
    return candidates[0]


def _from_numbered_lines(lines: list[str]) -> list[str] | None:
    """The names in lines such as "0 person", each where its number says. None if this is not a numbered list.

    A numbered list may have a heading. Its numbers start at 0, and may have gaps, or run from 1 with none.
    """
    heading_lines = 0
    pairs: list[tuple[int, str]] = []
    for line in lines:
        if not line or line.startswith("#"):
            continue
        if match := NUMBERED.fullmatch(line):
            pairs.append((int(match["index"]), match["name"]))
        elif pairs:
            return None
        else:
            heading_lines += 1
    if len(pairs) < max(2, heading_lines):
        return None

    indices = sorted(index for index, _ in pairs)
    if indices == list(range(1, len(pairs) + 1)):
        return _in_index_order(pairs)[1:]
    if indices[0] == 0:
        return _in_index_order(pairs)
    return None


def _in_index_order(pairs: Sequence[tuple[int, Any]]) -> list[Any]:
    """A list with each name at its index. A class that was left out is named by its number."""
    names: dict[int, Any] = {}
    for index, name in pairs:
        if index in names:
            raise ArgumentError(f"two labels have the number {index}")
        names[index] = name
    count = max(names, default=-1) + 1
    return [names.get(index, str(index)) for index in range(count)]
