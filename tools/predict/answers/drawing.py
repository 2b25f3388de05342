"""An answer as a picture."""

import colorsys
import io
import unicodedata
from collections.abc import Mapping
from math import ceil, sqrt
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.tools.io.pictures import in_colour
from flatlite.tools.predict.answers.answer import Answer, Entries
from flatlite.tools.predict.answers.poses import LIMBS
from flatlite.tools.predict.labels import BACKGROUND

SMALLEST_SIDE = 200  # a picture with no side this long has no room for words, and is enlarged
MAX_NAME_LENGTH = 32

Colour = tuple[int, ...]


def picture_files(answer: Answer, picture: bytes, suffixes: Mapping[str, str]) -> dict[str, bytes]:
    files = {option: io.BytesIO() for option in suffixes}
    for option, suffix in suffixes.items():
        made = _mask_picture(answer) if option == "--mask" else _drawn(answer, in_colour(picture))
        try:
            made.save(files[option], Image.registered_extensions()[suffix], quality=85)
        except (OSError, ValueError) as error:  # such as a limit on the size
            raise ArgumentError(f"{option}: the picture cannot be a {suffix} file ({error}), so use .png") from None
    return {option: file.getvalue() for option, file in files.items()}


def _mask_picture(answer: Answer) -> Image.Image:
    """Each pixel's value is its class. A palette makes them visible, if there are few enough."""
    if answer.mask is None:
        raise ArgumentError(f"--mask is for a segmenter, and the model's kind is {answer.kind}")
    classes = _enlarged(answer.mask, answer.size)
    if answer.mask.max() > 255:
        return Image.fromarray(classes)
    picture = Image.fromarray(classes.astype(np.uint8))
    picture.putpalette([0, 0, 0, *(part for index in range(1, 256) for part in _colour(index))])
    return picture


def _drawn(answer: Answer, picture: Image.Image) -> Image.Image:
    zoom = 1 if max(picture.size) >= SMALLEST_SIDE else ceil(2 * SMALLEST_SIDE / max(picture.size))
    canvas = Canvas(picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST), zoom)
    if answer.mask is not None:
        canvas.mask(answer.mask, answer.lists["mask"])
    canvas.boxes(answer.lists.get("boxes", []))
    canvas.points(answer.lists.get("points", []))
    canvas.legend(answer.lists.get("classes", []))
    return canvas.picture


class Canvas:
    """Lines and letters grow with the picture."""

    def __init__(self, picture: Image.Image, zoom: int) -> None:
        self.picture, self._zoom, self._pen = picture, zoom, ImageDraw.Draw(picture)
        side = sqrt(picture.width * picture.height)
        self._line, self._letter = max(2, round(side / 150)), max(12, round(side / 28))
        self._font = ImageFont.load_default(self._letter)
        self._tag_height = round(1.35 * self._letter)
        self._tags: list[tuple[float, float, float]] = []  # left, top and right

    def mask(self, mask: Array, entries: Entries) -> None:
        classes = _enlarged(mask, self.picture.size)
        shown = [entry for entry in entries if not _is_background(entry)]
        for entry in shown:
            cover = Image.fromarray((classes == entry["index"]) * np.uint8(140))
            self.picture.paste(_colour(entry["index"]), mask=cover)
        self.legend(shown)

    def boxes(self, entries: Entries) -> None:
        for entry in reversed(entries):
            corners = [entry[side] * self._zoom for side in ("left", "top", "right", "bottom")]
            self._pen.rectangle(corners, outline=_colour(entry["index"]), width=self._line)
        for entry in entries:
            self._tag(entry, entry["left"] * self._zoom, entry["top"] * self._zoom - self._tag_height)

    def points(self, entries: Entries) -> None:
        places = [(entry["x"] * self._zoom, entry["y"] * self._zoom) for entry in entries]
        named = {(entry["object"], entry["label"]): place for entry, place in zip(entries, places, strict=True)}
        for (number, label), place in named.items():
            for end in (end for start, end in LIMBS if start == label and (number, end) in named):
                self._pen.line([place, named[number, end]], _colour(number), self._line)
        for place in places:
            self._pen.circle(place, 1.7 * self._line, "white", "black", max(1, self._line // 3))

    def legend(self, entries: Entries) -> None:
        for row, entry in enumerate(entries[: max(1, self.picture.height // self._tag_height // 2)]):
            self._tag(entry, 0, row * self._tag_height)

    def _tag(self, entry: dict[str, Any], left: float, top: float) -> None:
        """Within the picture, and under any better one that it would hide."""
        text = f"{_name(entry)}: " + (f"{entry['share']:.1%}" if "share" in entry else f"{entry['score']:.2f}")
        width, height = self._font.getlength(text) + self._letter / 2, self._tag_height
        left, top = max(0, min(left, self.picture.width - width)), max(0, top)
        for other_left, other_top, other_right in sorted(self._tags, key=lambda tag: tag[1]):
            if left < other_right and other_left < left + width and abs(top - other_top) < height:
                top = other_top + height
        self._tags.append((left, top, left + width))
        self._pen.rectangle([left, top, left + width, top + height], _colour(entry["index"]))
        self._pen.text((left + width / 2, top + height / 2), text, "black", self._font, anchor="mm")


def _name(entry: dict[str, Any]) -> str:
    """Pillow's own font has only ASCII."""
    name = "".join(c for c in unicodedata.normalize("NFKD", entry["label"] or "") if not unicodedata.combining(c))
    return name[:MAX_NAME_LENGTH] if name and name.isascii() and name.isprintable() else f"class {entry['index']}"


def _is_background(entry: dict[str, Any]) -> bool:
    return bool(BACKGROUND.fullmatch(entry["label"]) if entry["label"] else entry["index"] == 0)


def _colour(index: int) -> Colour:
    """Light enough for black letters. Steps of the golden ratio keep any few hues apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + 0.618034 * index) % 1, 0.65, 1))


def _enlarged(mask: Array, size: tuple[int, int]) -> Array:
    """Each pixel gets the class that is most present around it, so edges are smooth and no class is made up."""
    classes, most = np.zeros(size[::-1], np.uint16), np.zeros(size[::-1], np.uint8)
    for index in np.unique(mask).tolist():
        presence = np.asarray(Image.fromarray((mask == index) * np.uint8(255)).resize(size, Image.Resampling.BILINEAR))
        classes[presence > most] = index
        np.maximum(most, presence, out=most)
    return classes
