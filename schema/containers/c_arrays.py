"""Arrays of bytes in C or C++ source, which is how microcontroller projects keep their models."""

import codecs
import re
from collections.abc import Iterator
from functools import cache, partial

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.base.text import decode_text
from flatlite.schema.containers.member import Member

MAX_BYTES = 2**28  # of source, which holds a model of about 40 MB

_HEAD_BYTES = 8  # enough to tell a model

# The possessive quantifiers (*+ and ++) in these patterns never backtrack, which matters in so large a text.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_NOISE = re.compile(
    rf"({_STRING})"  # a string, which is kept, since it may hold what looks like a comment
    r"|//[^\n]*"
    r"|/\*.*?(?:\*/|\Z)"
    r"|^[ \t]*#[^\n]*",  # a line for the preprocessor
    re.S | re.M,
)
_ARRAY = re.compile(
    r"\b(\w++)\s*+\[[^][;]*+\]"  # its name, and its size in brackets
    r"[^][=;{}]*+(?:=\s*+)?"  # any attributes, and the equals sign
    r"(?:\{([^{};\"]*+)(\}?)"  # either numbers, and their closing brace if it is there
    rf"|\{{?\s*+((?:{_STRING}\s*+)++))"  # or string literals
)
_NUMBER = re.compile(
    r"(?:\([\w: ]+\)\s*)?"  # a cast
    r"([+-]?)"
    r"(?:0(x[0-9a-f]{1,8}|b[01]{1,8})"  # hexadecimal or binary
    r"|0([0-7]{1,3})"  # octal
    r"|(0|[1-9]\d{0,2}))"  # decimal
    r"u?",
    re.I,
)
# The inside of a string literal whose escapes Python reads too.
_SHARED_ESCAPES = re.compile(r"""(?:[^\\]|\\[abfnrtv\\'"]|\\x[0-9a-fA-F]{2}|\\(?![4-7][0-7]{2})[0-7])*+""")


def members(data: memoryview, limits: Limits) -> Iterator[Member]:
    """Each array that the source defines, under its variable's name. A list of numbers is parsed only when read."""
    if len(data) > MAX_BYTES:
        raise ModelError(f"it is not a .tflite model, and C source of over {MAX_BYTES:,} bytes is not read")
    source = decode_text(data, lenient=True)  # comments may be in any encoding
    code = _NOISE.sub(lambda noise: noise[1] or " ", source)
    for name, numbers, closing, strings in _ARRAY.findall(code):
        if strings:
            content = memoryview(_unescaped(strings))
            yield name, bytes(content[:_HEAD_BYTES]), content.toreadonly
        else:
            first_items = numbers.split(",", _HEAD_BYTES)[:_HEAD_BYTES]
            head = bytes(_byte(item) or 0 for item in first_items)
            yield name, head, partial(_bytes, name, numbers, closing)


def _bytes(name: str, numbers: str, closing: str) -> memoryview:
    """Parse an array's comma-separated `numbers`. `closing` is its closing brace, or empty if that is missing."""
    if not closing:
        raise ModelError(f"the array {name!r} has no closing brace: the file may be cut short")
    items = numbers.rstrip().removesuffix(",").split(",")
    values = list(map(cache(_byte), items))
    if None in values:
        place = values.index(None)
        raise ModelError(f"item {place:,} of the array {name!r} is {items[place].strip()[:20]!r}, which is not a byte")
    return memoryview(bytes(values))  # type: ignore[arg-type]


def _byte(item: str) -> int | None:
    """The byte that an integer literal stands for, signed or not. None if it is no literal, or does not fit."""
    match = _NUMBER.fullmatch(item.strip())
    if not match:
        return None
    sign, prefixed, octal, decimal = match.groups()
    if prefixed:
        python_literal = f"0{prefixed}"
    elif octal:
        python_literal = f"0o{octal}"
    else:
        python_literal = decimal
    value = int(sign + python_literal, 0)
    return value % 256 if -128 <= value < 256 else None


def _unescaped(strings: str) -> bytes:
    """Neighbouring string literals as bytes, joined. Empty if they hold an escape that Python and C do not share."""
    pieces = [literal[1:-1] for literal in re.findall(_STRING, strings, re.S)]
    if not all(_SHARED_ESCAPES.fullmatch(piece) for piece in pieces):
        return b""
    return b"".join(codecs.decode(piece.encode(), "unicode_escape").encode("latin-1") for piece in pieces)
