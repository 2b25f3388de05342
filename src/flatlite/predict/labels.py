"""Reading the names of a model's classes from a label file: plain text, CSV or JSON."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_text
from flatlite.data.json_text import parse_json
from flatlite.data.numerals import number
from flatlite.data.sources import Source, errors_about
from flatlite.data.tables.dialect import SEPARATORS
from flatlite.data.tables.table import Expected, Table

# The name of a class that stands for "nothing". Label files often start with one that the model does not score.
BACKGROUND = re.compile(r"\W*_*(background|dummy)_*\W*|\?\?\?", re.I)
# The heading of a list of names, such as "Label" or "display_name".
HEADER = re.compile(r"((class|display|label|category)[ _]?)?(labels?|names?|class(es)?|category|categories):?", re.I)
HEADER_SEARCH_LINES = 5
INDEX = re.compile(r"[0-9]{1,6}")
# A line such as "0 person", "1: cat" or "2. dog".
NUMBERED = re.compile(r"(?P<index>\d{1,6})(?P<separator>\s*[:,;|=]\s*|[.)]?\s+)(?P<name>\S.*)", re.A)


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
        source = Source(path).loaded()
        suffix = os.path.splitext(path)[1].lower()
        if suffix == ".json":
            lines = _from_json(parse_json(decode_text(source.content())))
        elif suffix in (".csv", ".tsv"):
            lines = _from_table(source)
        else:
            lines = _from_lines(decode_text(source.content()))
        if not any(lines):
            raise ArgumentError("it has no labels")
        return Labels(lines, path)


def _from_lines(text: str) -> list[str]:
    """The names in plain text, which has one on each line, with or without its number."""
    lines = [line.strip() for line in text.rstrip().split("\n")]
    return _from_numbered_lines(lines) or lines


def _from_json(value: Any) -> list[str]:
    """The names in a JSON list, or in an object that maps numbers to names, or names to numbers.

    Any of those may be wrapped in an object, of one key or with the key "id2label".
    """
    if isinstance(value, dict) and (len(value) == 1 or "id2label" in value):
        inner = value.get("id2label", next(iter(value.values())))
        if isinstance(inner, list | dict):
            value = inner
    if isinstance(value, dict) and all(re.fullmatch(r"[0-9]{1,6}", key) for key in value):
        value = _in_index_order([(int(key), name) for key, name in value.items()])
    elif isinstance(value, dict) and all(type(index) is int and 0 <= index < len(value) for index in value.values()):
        value = _in_index_order([(index, name) for name, index in value.items()])
    if not isinstance(value, list) or not all(isinstance(name, str | int) for name in value):
        raise ArgumentError('labels in JSON are a list of names, or names by number, as in {"0": "cat"}')
    return [str(name).strip() for name in value]


def _from_table(source: Source) -> list[str]:
    """The names in a table's column of names, ordered by its column of class numbers if it has one."""
    table = Table(source.opener(), Expected(SEPARATORS, words=True, is_title=HEADER.fullmatch))
    rows = list(table.rows())
    if len(rows) <= 1 and not table.header:
        return [cell for row in rows for cell in row.cells if cell]
    if table.width == 1:  # only the number of classes tells whether "name" is a heading or a class
        for row in rows:
            table.check_width(row)
        return table.header + [" ".join(row.cells[0].split()) for row in rows]

    columns = []
    for column in range(table.width):
        columns.append([" ".join(row.cells[column].split()) for row in rows])  # a quoted cell may span lines
    indices = next((cells for cells in columns if cells and all(map(INDEX.fullmatch, cells))), None)
    if not table.header and not indices and len({row.extent for row in rows}) > 1:
        return [row.text.strip() for row in rows]  # they are names with commas of their own, such as "dog, hound"

    for row in rows:
        table.check_width(row)
    names = _column_of_names(table.titles, columns)
    if indices is None or indices is names:
        return names
    pairs = [(int(index), name or index) for index, name in zip(indices, names, strict=True)]
    return _by_number(pairs) or names


def _column_of_names(titles: Sequence[str], columns: Sequence[list[str]]) -> list[str]:
    """The only column of text that has a heading such as "label", or else the only one that is either."""
    of_text = [cells for cells in columns if any(cell and number(cell) is None for cell in cells)]
    headed = [cells for title, cells in zip(titles, columns, strict=True) if HEADER.fullmatch(title)]
    candidates = [cells for cells in headed if cells in of_text] or of_text or headed
    if len(candidates) != 1:
        problem = f"{len(candidates)} columns could hold the names"
        raise ArgumentError(f'{problem}: keep one column of names, or put "label" above just one')
    return candidates[0]


def _from_numbered_lines(lines: list[str]) -> list[str] | None:
    """The names in lines such as "0 person", each where its number says. None if this is not a numbered list.

    A numbered list may have a heading.
    """
    heading_lines = 0
    matches: list[re.Match[str]] = []
    for line in lines:
        if not line or line.startswith("#"):
            continue
        if match := NUMBERED.fullmatch(line):
            matches.append(match)
        elif matches:
            return None
        else:
            heading_lines += 1
    if len(matches) < max(2, heading_lines) or _are_quantities(matches):
        return None

    # After a mere blank, a list from 1 reads just as "1 day, 2 weeks, 3 months" does, so it keeps its numbers.
    keeps_numbers = all(match["separator"] == " " and int(match["index"]) > 0 for match in matches)
    return _by_number([(int(match["index"]), match[0] if keeps_numbers else match["name"]) for match in matches])


def _are_quantities(matches: Sequence[re.Match[str]]) -> bool:
    """Whether the numbers that start some lines are part of their names, and do not number them.

    They are if they go on, as in "1,5 l" or "1:2", or if they count one thing, as in "0 stars, 1 star, 2 stars".
    They also are if they leave most numbers out, as in "0 to 9, 10 to 19".
    """
    if all(match["separator"] in ",:" and match["name"][0].isdigit() for match in matches):
        return True
    if any(match["separator"] != " " for match in matches):
        return False
    indices = [int(match["index"]) for match in matches]
    units = Counter(re.sub(r"(es|en|e|s)$", "", match["name"].casefold()) for match in matches)
    counts_one_thing = 2 * max(units.values()) > len(matches)
    return counts_one_thing or max(indices) >= 2 * len(indices)


def _by_number(pairs: Sequence[tuple[int, str]]) -> list[str] | None:
    """Names in the order of their numbers, if those start at 0 and may have gaps, or run from 1 with none."""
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
