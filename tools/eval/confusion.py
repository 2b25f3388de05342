"""A confusion matrix as a picture. One that is too large to name each class gets a close-up of its worst ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flatlite.base.integers import ceil_div
from flatlite.tools.terminal import printable

MAX_DETAILED_CLASSES = 40  # up to which each cell has its count and a border
CLOSE_UP_CLASSES = 24
MAX_NAME_LENGTH = 28  # in characters, of a class's name in a caption
LEGEND = "Blue is right and red wrong; darker is a larger share of the row."

# In pixels.
MAX_SIDE = 1000  # of a grid that is not detailed
USUAL_SIDE = 480  # of a detailed one, as far as the bounds of its cells allow
MIN_CELL = 28
MAX_CELL = 120
MIN_DOT = 3  # so that a lone mistake among a thousand classes still shows
LINE = 18  # of text
GAP = 8

RIGHT = (31, 96, 170)
WRONG = (200, 40, 30)
PAPER = (255, 255, 255)
INK = (20, 20, 20)
MAX_STRENGTH_UNDER_INK = 0.65  # on a stronger colour, text is white

Confusion = Mapping[tuple[int, int], int]  # a count for each true class and predicted class


def confusion_picture(matrices: Sequence[tuple[str, Confusion]], names: Sequence[str]) -> Image.Image:
    """Draw a row of panels for each titled matrix, over the classes that occur in any."""
    classes = sorted({index for _, matrix in matrices for pair in matrix for index in pair})
    rows = []
    for title, matrix in matrices:
        row = [_Panel(matrix, classes, names).draw(title)]
        worst = _most_confused_classes(matrix)
        if len(classes) > MAX_DETAILED_CLASSES and worst:
            row.append(_Panel(matrix, worst, names).draw("The classes of the most frequent mistakes"))
        rows.append(row)

    width = max(sum(panel.width for panel in row) for row in rows)
    row_height = max(panel.height for row in rows for panel in row)
    picture = Image.new("RGB", (width, row_height * len(rows)), PAPER)
    for position, row in enumerate(rows):
        left = 0
        for panel in row:
            picture.paste(panel, (left, position * row_height))
            left += panel.width
    return picture


def _most_confused_classes(matrix: Confusion) -> list[int]:
    """The classes on either side of the most frequent mistakes, for the close-up."""
    mistakes = Counter({pair: count for pair, count in matrix.items() if pair[0] != pair[1]})
    classes = dict.fromkeys(index for pair, _ in mistakes.most_common() for index in pair)
    return list(classes)[:CLOSE_UP_CLASSES]


class _Cell(NamedTuple):
    """One cell of the matrix: the samples of a true class (its row) that were given a class (its column)."""

    row: int
    column: int
    samples: int
    share: float  # of all the samples of its true class


def _cells(matrix: Confusion, classes: Sequence[int]) -> list[_Cell]:
    """The entries of the matrix among `classes`, with rows and columns counted in that list."""
    totals: Counter[int] = Counter()
    for (truth, _), count in matrix.items():
        totals[truth] += count
    places = {index: place for place, index in enumerate(classes)}
    return [
        _Cell(places[truth], places[predicted], count, count / totals[truth])
        for (truth, predicted), count in matrix.items()
        if truth in places and predicted in places
    ]


class _Panel:
    """The drawing of one matrix: a square grid, with the true classes to its left and the predicted ones below."""

    def __init__(self, matrix: Confusion, classes: Sequence[int], names: Sequence[str]) -> None:
        self._font = ImageFont.load_default(13)
        self._cells = _cells(matrix, classes)
        self._is_detailed = len(classes) <= MAX_DETAILED_CLASSES
        self._cell_size = MAX_SIDE / len(classes)
        if self._is_detailed:
            count_width = self._font.getlength(str(max(cell.samples for cell in self._cells)))
            self._cell_size = max(MIN_CELL, int(count_width) + GAP, min(MAX_CELL, USUAL_SIDE // len(classes)))
        self._side = round(self._cell_size * len(classes))

        self._classes_per_caption = ceil_div(LINE * len(classes), self._side)  # so that no two captions overlap
        self._captions: dict[int, str] = {}  # by the distance along the grid's side
        for place in range(0, len(classes), self._classes_per_caption):
            self._captions[round((place + 0.5) * self._cell_size)] = _caption(classes[place], names)
        self._caption_width = int(max(map(self._font.getlength, self._captions.values())))

        # The grid's corner.
        self._left = self._caption_width + LINE + 3 * GAP
        self._top = 3 * LINE + GAP

    def draw(self, title: str) -> Image.Image:
        """Draw the matrix with its title, legend and captions, cropped to the height that the captions take."""
        title = printable(title)[-100:]
        title_font = ImageFont.load_default(16)
        heading_width = int(max(title_font.getlength(title), self._font.getlength(LEGEND)))
        width = max(self._left + self._side, GAP + heading_width) + 3 * GAP
        max_height = self._top + self._side + self._left + LINE
        image = Image.new("RGB", (width, max_height), PAPER)

        pen = ImageDraw.Draw(image)
        pen.text((GAP, GAP), title, INK, title_font)
        pen.text((GAP, GAP + LINE + 4), LEGEND, INK, self._font)
        self._draw_cells(pen)
        self._draw_borders(pen)
        captions_bottom = self._draw_captions(image)
        self._draw_axis_titles(image, captions_bottom)
        return image.crop((0, 0, width, captions_bottom + LINE + GAP))

    def _draw_cells(self, pen: ImageDraw.ImageDraw) -> None:
        """Draw the strongest last, since dots may overlap."""
        size = self._cell_size
        dot = max(size, MIN_DOT)
        min_strength = 0.15 if self._is_detailed else 0.4
        for cell in sorted(self._cells, key=lambda cell: cell.share):
            strength = min_strength + (1 - min_strength) * cell.share**0.5
            full_colour = RIGHT if cell.row == cell.column else WRONG
            colour = np.add(PAPER, strength * np.subtract(full_colour, PAPER)).astype(int)
            x = self._left + cell.column * size
            y = self._top + cell.row * size
            pen.rectangle((x, y, x + dot - 1, y + dot - 1), tuple(colour))
            if self._is_detailed:
                text_colour = PAPER if strength > MAX_STRENGTH_UNDER_INK else INK
                pen.text((x + size / 2, y + size / 2), str(cell.samples), text_colour, self._font, "mm")

    def _draw_borders(self, pen: ImageDraw.ImageDraw) -> None:
        """Draw lines around each cell of a detailed grid, or else only around the whole."""
        spacing = int(self._cell_size) if self._is_detailed else self._side
        for offset in range(0, self._side + 1, spacing):
            x = self._left + offset
            y = self._top + offset
            pen.line((self._left, y, self._left + self._side, y), "lightgrey")
            pen.line((x, self._top, x, self._top + self._side), "lightgrey")

    def _draw_captions(self, image: Image.Image) -> int:
        """Name the rows and the columns. Returns the y of the first free line under them.

        The rows' captions are drawn on a strip, which is turned to serve the columns too if they are too narrow.
        """
        strip = Image.new("RGB", (self._caption_width + 2 * GAP, self._side + 2 * LINE), PAPER)
        for offset, caption in self._captions.items():
            ImageDraw.Draw(strip).text((self._caption_width + GAP, LINE + offset), caption, INK, self._font, "rm")
        image.paste(strip.crop((0, LINE - GAP, strip.width, strip.height)), (self._left - strip.width, self._top - GAP))

        grid_bottom = self._top + self._side
        fit_unturned = self._caption_width + GAP <= self._cell_size * self._classes_per_caption
        if fit_unturned:
            for offset, caption in self._captions.items():
                ImageDraw.Draw(image).text((self._left + offset, grid_bottom + GAP), caption, INK, self._font, "ma")
            return grid_bottom + 2 * GAP + LINE
        turned = strip.rotate(90, expand=True)
        image.paste(turned.crop((LINE - GAP, 4, turned.width, turned.height)), (self._left - GAP, grid_bottom + 4))
        return grid_bottom + 2 * GAP + self._caption_width

    def _draw_axis_titles(self, image: Image.Image, captions_bottom: int) -> None:
        middle = self._side / 2
        ImageDraw.Draw(image).text((self._left + middle, captions_bottom), "Predicted class", INK, self._font, "ma")
        strip = Image.new("RGB", (self._side, LINE), PAPER)
        ImageDraw.Draw(strip).text((middle, LINE / 2), "True class", INK, self._font, "mm")
        image.paste(strip.rotate(90, expand=True), (GAP, self._top))


def _caption(index: int, names: Sequence[str]) -> str:
    """A class's name and its number, which tells classes apart where the font lacks their letters."""
    if names[index] == str(index):
        return str(index)
    return f"{printable(names[index])[:MAX_NAME_LENGTH]} ({index})"
