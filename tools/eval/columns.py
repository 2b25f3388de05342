"""Telling which column of a table holds the labels.

Tables come as people saved them, so these are heuristics. Where one cannot tell, it asks for `--column`.
"""

from collections.abc import Callable, Iterable, Sequence
from math import prod

from flatlite.base.errors import ArgumentError
from flatlite.data.numerals import number
from flatlite.data.tables.dialect import Row
from flatlite.tools.eval.classifier import Classifier
from flatlite.tools.eval.samples import TRUTH_NAME

ASK_FOR_COLUMN = "say which of its columns has the labels with --column NAME or --column NUMBER"


def named_label_column(titles: Sequence[str], wanted: str | None, filled: Sequence[int]) -> int | None:
    """The column that `--column` asks for by title or by number, or else the one with a title such as "label".

    `filled` lists the columns that hold anything. Returns None if nothing was asked for and no title tells.
    """
    titled = [column for column in filled if column < len(titles)]
    if wanted is None:
        return _column_titled_as_labels(titles, titled)
    found = [column for column in titled if titles[column].casefold() == wanted.casefold()]
    if not found:
        found = [column for column in filled if str(column + 1) == wanted]
    if len(found) != 1:
        raise ArgumentError(f"--column {wanted} must be one of its columns: {', '.join(titles)[:200]}")
    return found[0]


def _column_titled_as_labels(titles: Sequence[str], columns: Sequence[int]) -> int | None:
    """The one of `columns` whose title says that it holds the labels, or None. Refuses if several do."""
    found = [column for column in columns if TRUTH_NAME.fullmatch(titles[column])]
    if any(title.lower() == "x" for title in titles):  # then y is an axis, unless those two are all there is
        other_than_y = [column for column in found if titles[column].lower() != "y"]
        if other_than_y or len(columns) != 2:
            found = other_than_y
    if len(found) > 1:
        found_titles = [titles[column] for column in found]
        raise ArgumentError(f"{found_titles} could each hold the labels: choose with --column NAME")
    if found:
        return found[0]
    for title in titles:
        if TRUTH_NAME.fullmatch(title) and title.lower() != "y":
            raise ArgumentError(f"its column {title!r} is empty")
    return None


def likely_label_column(
    words: list[int], values: list[int], files: list[int], rows: Callable[[], Iterable[Row]], model: Classifier
) -> int:
    """Guess the column of labels from what the columns hold: words, values (numbers) or the names of files.

    It is the only column of words, or the one at an end that the input has no room for and that could number classes.
    """
    candidates = list(words)
    has_spare_column = bool(files) or len(values) == prod(model.endpoint.inputs[0].shape) + 1
    if has_spare_column:
        ends = {*values[:1], *values[-1:]}
        candidates += [column for column in ends if _could_number_classes(column, rows(), model.class_count)]
    if files and len(words + values) == 1:
        candidates = words + values
    if len(candidates) != 1:
        raise ArgumentError(ASK_FOR_COLUMN)
    return candidates[0]


def _could_number_classes(column: int, rows: Iterable[Row], class_count: int) -> bool:
    """Whether a column holds only whole numbers from -1 to the count of classes, and a fitting variety of them."""
    seen: set[float] = set()
    for row in rows:
        value = number(row.cells[column])
        if value is None or value % 1 != 0 or not -1 <= value <= class_count:
            return False
        seen.add(value)
    return 1 < len(seen) <= class_count
