"""Strings as code points, and back."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import require_splits, row_lengths, splits_of
from flatlite.ops.flex.string_arrays import BYTES_PER_STRING, check_text, each_string, string_vector, texts
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

CODECS = {
    "UTF8": "utf-8", "UTF16BE": "utf-16-be", "UTF16LE": "utf-16-le", "UTF32BE": "utf-32-be", "UTF32LE": "utf-32-le",
    "ASCII": "ascii", "USASCII": "ascii", "LATIN1": "latin-1", "ISO88591": "latin-1",
}  # fmt: skip
CHUNK = 256  # bytes decoded at once, so that many errors do not take quadratic time

CharacterReader = Callable[[bytes], Iterator[tuple[str, int]]]


@foreign_op("FlexUnicodeDecode", "FlexUnicodeDecodeWithOffsets", types="string")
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
        offsets = np.fromiter((at for row in rows for _, at in row), np.int64)
        return [splits_of([len(row) for row in rows]), points, offsets][: len(outputs)]

    return Prepared(Formula(run), outputs[:3], dynamic=True)


@foreign_op("FlexUnicodeTranscode", types="string")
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

    def transcoded(text: bytes) -> bytes:
        if errors == "strict" and replace_control_characters:
            characters = _characters(context, text, _codec(input_encoding))
            require(all(c >= " " for c, _ in characters), f"{text[:40]!r} is malformed, or has a control character")
        return "".join(character for character, _ in decode(text)).encode(codec, "replace")

    return each_string(context, transcoded, x, growth=12)


@foreign_op("FlexUnicodeEncode", types="int32")
def unicode_encode(
    x: Spec,
    splits: Spec,
    *,
    context: Context,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
) -> Prepared:
    require_splits(splits)
    require(x.ndim == 1, f"the code points must be a vector, not {x}")
    check_text(context, splits.size + x.size, 0)
    codec, substitute = _codec(output_encoding), _substitute(errors, replacement_char)

    def run(points: Array, edges: Array) -> Array:
        row_lengths(edges, len(points))
        is_bad, is_surrogate = (points < 0) | (points > 0x10FFFF), points >> 11 == 0xD800 >> 11
        if errors != "ignore":  # which keeps surrogates, as U+FFFD, and noncharacters
            is_bad |= is_surrogate | (points & 0xFFFE == 0xFFFE) | ((points >= 0xFDD0) & (points <= 0xFDEF))
        require(errors != "strict" or not is_bad.any(), f"{points[is_bad][:1]} is no Unicode character")
        pairs = zip(np.where(is_surrogate, 0xFFFD, points), is_bad, strict=True)
        characters = [substitute if bad else chr(point) for point, bad in pairs]
        return string_vector("".join(characters[a:b]).encode(codec, "replace") for a, b in pairwise(edges))

    return Prepared(Formula(run), [Spec([splits.size - 1], object)])


def _decoder(
    context: Context, encoding: str, errors: str, replacement: int, replaces_controls: bool
) -> CharacterReader:
    """Gives each character, and the byte at which it starts."""
    codec, substitute = _codec(encoding), _substitute(errors, replacement)

    def decode(text: bytes) -> Iterator[tuple[str, int]]:
        for character, at in _characters(context, text, codec):
            if not character and errors == "strict":
                raise OpError(f"{text[:40]!r} is not valid {codec} text, at byte {at}")
            if character and not (replaces_controls and character < " "):
                yield character, at
            elif substitute:
                yield substitute, at

    return decode


def _characters(context: Context, text: bytes, codec: str) -> Iterator[tuple[str, int]]:
    """A malformed sequence comes as no character."""
    at = 0
    while at < len(text):
        context.check_time()
        try:
            valid = text[at : at + CHUNK].decode(codec)
        except UnicodeDecodeError as error:
            if not (valid := text[at : at + error.start].decode(codec)):
                yield "", at
                at += error.end
        for character in valid:
            yield character, at
            at += len(character.encode(codec))


def _codec(encoding: str) -> str:
    name = "".join(filter(str.isalnum, encoding)).upper()
    require(name in CODECS, f"the encoding {encoding!r} is not supported, only {', '.join(CODECS)}")
    return CODECS[name]


def _substitute(errors: str, replacement: int) -> str:
    """What stands for a bad character."""
    require(errors in ("strict", "replace", "ignore"), f"errors is {errors!r}, expected strict, replace or ignore")
    require(0 <= replacement <= 0x10FFFF, f"the replacement {replacement} is no code point")
    return "" if errors == "ignore" else chr(replacement)
