"""Rendering an answer: painted over the picture for --draw, or as a picture of class numbers for --mask."""

import colorsys
import io
import unicodedata
from collections.abc import Mapping
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.pictures import Picture, in_colour
from flatlite.predict.answers.answer import BOX_SIDES, Answer, Entries
from flatlite.predict.answers.masks import is_background, resized_mask
from flatlite.predict.answers.poses import LIMBS
from flatlite.predict.ranking import Entry

MIN_SIDE = 200  # a picture with no side this long has no room for words, and is enlarged
MAX_NAME_LENGTH = 32
MASK_OPACITY = 140  # out of 255
PALETTE_SIZE = 256
GOLDEN_RATIO = 0.618034

Colour = tuple[int, ...]


def picture_files(answer: Answer, picture: Picture, suffixes: Mapping[str, str]) -> dict[str, bytes]:
    """The content of the file for each of "--draw" and "--mask" that `suffixes` gives a format for."""
    files = {}
    for option, suffix in suffixes.items():
        rendered = _mask_picture(answer) if option == "--mask" else annotated(answer, in_colour(picture))
        file = io.BytesIO()
        try:
            rendered.save(file, Image.registered_extensions()[suffix], quality=85)
        except (OSError, ValueError) as error:  # such as a limit on the size
            raise ArgumentError(f"{option}: the picture cannot be a {suffix} file ({error}), so use .png") from None
        files[option] = file.getvalue()
    return files


def _mask_picture(answer: Answer) -> Image.Image:
    """A picture in which each pixel's value is its class. A palette makes them visible, if there are few enough."""
    if answer.mask is None:
        raise ArgumentError(f"--mask is for a segmenter, and the model's kind is {answer.kind}")
    classes = resized_mask(answer.mask, answer.size)
    if answer.mask.max() >= PALETTE_SIZE:
        return Image.fromarray(classes)
    palette = [0, 0, 0]  # class 0 is black
    for index in range(1, PALETTE_SIZE):
        palette.extend(_colour(index))
    picture = Image.fromarray(classes.astype(np.uint8))
    picture.putpalette(palette)
    return picture


def annotated(answer: Answer, picture: Image.Image) -> Image.Image:
    """A copy of the picture with the answer painted on it."""
    longer_side = max(picture.size)
    zoom = 1 if longer_side >= MIN_SIDE else ceil(2 * MIN_SIDE / longer_side)
    enlarged = picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)
    canvas = Canvas(enlarged, zoom)
    if answer.mask is not None:
        canvas.draw_mask(answer.mask, answer.lists["mask"])
    canvas.draw_boxes(answer.lists.get("boxes", []))
    canvas.draw_points(answer.lists.get("points", []))
    canvas.draw_legend(answer.lists.get("classes", []))
    return canvas.picture


class _Caption(NamedTuple):
    """Where a caption has been drawn. All have the same height."""

    left: float
    top: float
    right: float


class Canvas:
    """Paints an answer's entries on a picture, in place. Lines and letters grow with the picture.

    The picture is `zoom` times as large as the one that the entries' positions refer to.
    """

    def __init__(self, picture: Image.Image, zoom: int) -> None:
        self.picture = picture
        self._zoom = zoom
        self._pen = ImageDraw.Draw(picture)
        mean_side = sqrt(picture.width * picture.height)
        self._line_width = max(2, round(mean_side / 150))
        self._font_size = max(12, round(mean_side / 28))
        self._font = ImageFont.load_default(self._font_size)
        self._caption_height = round(1.35 * self._font_size)
        self._captions: list[_Caption] = []

    def draw_mask(self, mask: Array, entries: Entries) -> None:
        """Tint the pixels of each class but the background, and list those classes."""
        classes = resized_mask(mask, self.picture.size)
        shown = [entry for entry in entries if not is_background(entry)]
        for entry in shown:
            opacity = np.where(classes == entry["index"], np.uint8(MASK_OPACITY), np.uint8(0))
            self.picture.paste(_colour(entry["index"]), mask=Image.fromarray(opacity))
        self.draw_legend(shown)

    def draw_boxes(self, entries: Entries) -> None:
        """Outline each box, and put its caption above it."""
        for entry in reversed(entries):  # so that the best lies on top
            corners = [entry[side] * self._zoom for side in BOX_SIDES]
            self._pen.rectangle(corners, outline=_colour(entry["index"]), width=self._line_width)
        for entry in entries:
            self._draw_caption(entry, entry["left"] * self._zoom, entry["top"] * self._zoom - self._caption_height)

    def draw_points(self, entries: Entries) -> None:
        """Mark each key point, and join those of a person into a skeleton, in a colour for each person."""
        positions = [(entry["x"] * self._zoom, entry["y"] * self._zoom) for entry in entries]
        joints = {}
        for entry, position in zip(entries, positions, strict=True):
            joint = (entry["label"] or "").replace("_", " ")  # Ultralytics writes "left_eye"
            joints[entry["object"], joint] = position
        for (person, joint), position in joints.items():
            for start, end in LIMBS:
                if start == joint and (person, end) in joints:
                    self._pen.line([position, joints[person, end]], _colour(person), self._line_width)

        radius = 1.7 * self._line_width
        outline_width = max(1, self._line_width // 3)
        for position in positions:
            self._pen.circle(position, radius, fill="white", outline="black", width=outline_width)

    def draw_legend(self, entries: Entries) -> None:
        """List entries down the left edge, as many as fit in the upper half."""
        max_rows = max(1, self.picture.height // self._caption_height // 2)
        for row, entry in enumerate(entries[:max_rows]):
            self._draw_caption(entry, 0, row * self._caption_height)

    def _draw_caption(self, entry: Entry, left: float, top: float) -> None:
        """Write an entry's name and score, moved into the picture, and below any earlier caption that it would hide."""
        amount = f"{entry['share']:.1%}" if "share" in entry else f"{entry['score']:.2f}"
        text = f"{_drawable_name(entry)}: {amount}"
        width = self._font.getlength(text) + self._font_size / 2
        height = self._caption_height
        left = max(0, min(left, self.picture.width - width))
        right = left + width
        top = max(0, top)
        for other in sorted(self._captions, key=lambda caption: caption.top):
            overlaps_across = left < other.right and other.left < right
            if overlaps_across and abs(top - other.top) < height:
                top = other.top + height
        self._captions.append(_Caption(left, top, right))
        self._pen.rectangle([left, top, right, top + height], _colour(entry["index"]))
        self._pen.text((left + width / 2, top + height / 2), text, "black", self._font, anchor="mm")


def _drawable_name(entry: Entry) -> str:
    """An entry's label without its accents, or else its class number: Pillow's own font has only ASCII."""
    decomposed = unicodedata.normalize("NFKD", entry["label"] or "")
    name = "".join(character for character in decomposed if not unicodedata.combining(character))
    if name and name.isascii() and name.isprintable():
        return name[:MAX_NAME_LENGTH]
    return f"class {entry['index']}"


def _colour(index: int) -> Colour:
    """The RGB colour for a number, light enough for black letters. Steps of the golden ratio keep a few hues apart."""
    hue = (0.3 + GOLDEN_RATIO * index) % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.65, 1))
