"""Strings as code points, and back."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import row_lengths, splits_of
from flatlite.ops.flex.string_arrays import BYTES_PER_STRING, check_text, each_string, string_vector, texts
from flatlite.ops.geometry.indexing import require_integers
from flatlite.ops.graph import Context
from flatlite.ops.resolver import guest
from flatlite.schema.model import Array

CODECS = {
    "UTF8": "utf-8", "UTF16BE": "utf-16-be", "UTF16LE": "utf-16-le", "UTF32BE": "utf-32-be", "UTF32LE": "utf-32-le",
    "ASCII": "ascii", "USASCII": "ascii", "LATIN1": "latin-1", "ISO88591": "latin-1",
}  # fmt: skip
CHUNK = 256  # bytes decoded at once, so that many errors do not take quadratic time

Decoder = Callable[[bytes], Iterator[tuple[str, int]]]


@guest("FlexUnicodeDecode", "FlexUnicodeDecodeWithOffsets", types="string")
def unicode_decode(
    x: Spec,
    *,
    outputs: list[Spec],
    context: Context,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Prepared:
    decode = _decoder(context, input_encoding, errors, replacement_char, replace_control_characters)

    def run(strings: Array) -> list[Array]:
        rows = [list(decode(text)) for text in texts(context, strings, 2 * BYTES_PER_STRING)]
        points = np.fromiter((ord(character) for row in rows for character, _ in row), np.int32)
        offsets = np.fromiter((at for row in rows for at in splits_of([size for _, size in row])[:-1]), np.int64)
        return [splits_of([len(row) for row in rows]), points, offsets][: len(outputs)]

    return Prepared(Formula(run), outputs[:3], dynamic=True)


@guest("FlexUnicodeTranscode", types="string")
def unicode_transcode(
    x: Spec,
    *,
    context: Context,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> Prepared:
    decode = _decoder(context, input_encoding, errors, replacement_char, replace_control_characters)
    codec = _codec(output_encoding)
    return each_string(context, lambda text: "".join(c for c, _ in decode(text)).encode(codec, "replace"), x, growth=12)


@guest("FlexUnicodeEncode", types="int32")
def unicode_encode(
    x: Spec,
    splits: Spec,
    *,
    context: Context,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
) -> Prepared:
    require_integers(splits, "splits", (max(splits.size, 1),))
    require(x.ndim == 1, f"the code points must be a vector, not {x}")
    check_text(context, splits.size, x.nbytes)
    codec, substitute = _codec(output_encoding), _substitute(errors, replacement_char)

    def run(points: Array, edges: Array) -> Array:
        row_lengths(edges, len(points))
        is_bad = (points < 0) | (points > 0x10FFFF) | (points >> 11 == 0xD800 >> 11)
        if substitute != "":  # noncharacters
            is_bad |= (points & 0xFFFE == 0xFFFE) | ((points >= 0xFDD0) & (points <= 0xFDEF))
        require(substitute is not None or not is_bad.any(), f"{points[is_bad][:1]} is no Unicode character")
        characters = [substitute or "" if bad else chr(point) for point, bad in zip(points, is_bad, strict=True)]
        return string_vector("".join(characters[a:b]).encode(codec, "replace") for a, b in pairwise(edges))

    return Prepared(Formula(run), [Spec([splits.size - 1], object)])


def _decoder(context: Context, encoding: str, errors: str, replacement: int, replaces_controls: bool) -> Decoder:
    """Gives each character, and the bytes that it took."""
    codec, substitute = _codec(encoding), _substitute(errors, replacement)

    def decode(text: bytes) -> Iterator[tuple[str, int]]:
        for character, size in _characters(context, text, codec):
            if character and not (replaces_controls and character < " "):
                yield character, size
            elif substitute:
                yield substitute, size
            else:
                require(substitute is not None, f"{text[:40]!r} is not valid {codec} text")

    return decode


def _characters(context: Context, text: bytes, codec: str) -> Iterator[tuple[str, int]]:
    """A malformed sequence comes as no character."""
    at = 0
    while at < len(text):
        context.check_time()
        try:
            found = [(c, len(c.encode(codec))) for c in text[at : at + CHUNK].decode(codec)]
        except UnicodeDecodeError as error:
            valid = text[at : at + error.start].decode(codec)
            found = [(c, len(c.encode(codec))) for c in valid] or [("", error.end)]
        yield from found
        at += sum(size for _, size in found)


def _codec(encoding: str) -> str:
    name = "".join(filter(str.isalnum, encoding)).upper()
    require(name in CODECS, f"the encoding {encoding!r} is not supported, only {', '.join(CODECS)}")
    return CODECS[name]


def _substitute(errors: str, replacement: int) -> str | None:
    """What stands for a bad character, or None if that is an error."""
    require(errors in ("strict", "replace", "ignore"), f"errors is {errors!r}, expected strict, replace or ignore")
    require(0 <= replacement <= 0x10FFFF, f"the replacement {replacement} is no code point")
    return {"replace": chr(replacement), "ignore": ""}.get(errors)
