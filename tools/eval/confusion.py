"""A confusion matrix as a picture. One that is too large to name each class gets a close-up of its worst ones."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flatlite.tools.terminal import printable

MAX_NAMED = 40  # classes
CLOSE_UP = 24
MAX_SIDE = 1000  # pixels
RIGHT, WRONG, EMPTY, INK = (31, 96, 170), (200, 40, 30), (255, 255, 255), (20, 20, 20)
LINE, GAP = 18, 8  # pixels

Confusion = Mapping[tuple[int, int], int]


def confusion_picture(matrices: Sequence[tuple[str, Confusion]], names: Sequence[str]) -> Image.Image:
    """A row of panels for each titled matrix, over the classes that occur in any."""
    classes = sorted({index for _, matrix in matrices for pair in matrix for index in pair})
    rows = []
    for title, matrix in matrices:
        rows.append([_panel(title, matrix, classes, names)])
        mistakes = Counter({pair: count for pair, count in matrix.items() if pair[0] != pair[1]})
        if len(classes) > MAX_NAMED and mistakes:
            worst = list(dict.fromkeys(index for pair, _ in mistakes.most_common() for index in pair))[:CLOSE_UP]
            rows[-1].append(_panel("The classes of the most frequent mistakes", matrix, worst, names))
    width, height = max(sum(panel.width for panel in row) for row in rows), max(p.height for row in rows for p in row)
    picture = Image.new("RGB", (width, height * len(rows)), EMPTY)
    for position, row in enumerate(rows):
        for panel, left in zip(row, (0, row[0].width), strict=False):
            picture.paste(panel, (left, position * height))
    return picture


def _panel(title: str, matrix: Confusion, classes: Sequence[int], names: Sequence[str]) -> Image.Image:
    font, large = ImageFont.load_default(13), ImageFont.load_default(16)
    places, totals = {index: place for place, index in enumerate(classes)}, Counter[int]()
    for (truth, _), count in matrix.items():
        totals[truth] += count
    shown = {(places[t], places[p]): (n, n / totals[t]) for (t, p), n in matrix.items() if t in places and p in places}
    is_named = len(classes) <= MAX_NAMED
    widest = font.getlength(str(max(count for count, _ in shown.values())))
    cell = max(28, int(widest) + GAP, min(120, 480 // len(classes))) if is_named else MAX_SIDE / len(classes)
    side = round(cell * len(classes))

    step = -(-LINE * len(classes) // side)
    # The number tells classes apart where the font lacks their letters.
    captions = {
        round((place + 0.5) * cell): str(index)
        if names[index] == str(index)
        else f"{printable(names[index])[:28]} ({index})"
        for place, index in list(enumerate(classes))[::step]
    }
    longest = int(max(map(font.getlength, captions.values())))
    margin, top = longest + LINE + 3 * GAP, 3 * LINE + GAP
    title, legend = printable(title)[-100:], "Blue is right and red wrong; darker is a larger share of the row."
    width = max(margin + side, GAP + int(max(large.getlength(title), font.getlength(legend)))) + 3 * GAP
    panel = Image.new("RGB", (width, top + side + margin + LINE), EMPTY)
    draw = ImageDraw.Draw(panel)
    draw.text((GAP, GAP), title, INK, large)
    draw.text((GAP, GAP + LINE + 4), legend, INK, font)

    dot = max(cell, 3)  # a lone mistake among a thousand classes still shows
    for (row, column), (count, share) in sorted(shown.items(), key=lambda item: item[1][1]):
        faintest = 0.15 if is_named else 0.4
        strength = faintest + (1 - faintest) * share**0.5
        colour = np.add(EMPTY, strength * np.subtract(RIGHT if row == column else WRONG, EMPTY)).astype(int)
        x, y = margin + column * cell, top + row * cell
        draw.rectangle((x, y, x + dot - 1, y + dot - 1), tuple(colour))
        if is_named:
            draw.text((x + cell / 2, y + cell / 2), str(count), EMPTY if strength > 0.65 else INK, font, "mm")
    for at in range(0, side + 1, int(cell) if is_named else side):
        draw.line((margin, top + at, margin + side, top + at), "lightgrey")
        draw.line((margin + at, top, margin + at, top + side), "lightgrey")

    strip = Image.new("RGB", (longest + 2 * GAP, side + 2 * LINE), EMPTY)
    is_level = longest + GAP <= cell * step
    for at, caption in captions.items():
        ImageDraw.Draw(strip).text((longest + GAP, LINE + at), caption, INK, font, "rm")
    panel.paste(strip.crop((0, LINE - GAP, strip.width, strip.height)), (margin - strip.width, top - GAP))
    if is_level:
        for at, caption in captions.items():
            draw.text((margin + at, top + side + GAP), caption, INK, font, "ma")
    else:
        turned = strip.rotate(90, expand=True)
        panel.paste(turned.crop((LINE - GAP, 4, turned.width, turned.height)), (margin - GAP, top + side + 4))
    below = top + side + 2 * GAP + (LINE if is_level else longest)
    draw.text((margin + side / 2, below), "Predicted class", INK, font, "ma")
    heading = Image.new("RGB", (side, LINE), EMPTY)
    ImageDraw.Draw(heading).text((side / 2, LINE / 2), "True class", INK, font, "mm")
    panel.paste(heading.rotate(90, expand=True), (GAP, top))
    return panel.crop((0, 0, width, below + LINE + GAP))
