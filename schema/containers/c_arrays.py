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

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_NOISE = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)|^[ \t]*#[^\n]*", re.S | re.M)
# Attributes may stand between the brackets and the value.
_ARRAY = re.compile(
    rf"\b(\w++)\s*+\[[^][;]*+\][^][=;{{}}]*+(?:=\s*+)?(?:\{{([^{{}};\"]*+)(\}}?)|\{{?\s*+((?:{_STRING}\s*+)++))"
)
_NUMBER = re.compile(
    r"(?:\([\w: ]+\)\s*)?([+-]?)(?:0(x[0-9a-f]{1,8}|b[01]{1,8})|0([0-7]{1,3})|(0|[1-9]\d{0,2}))u?", re.I
)


def members(data: memoryview, limits: Limits) -> Iterator[Member]:
    if len(data) > MAX_BYTES:
        raise ModelError(f"it is not a .tflite model, and C source of over {MAX_BYTES:,} bytes is not read")
    source = decode_text(data, lenient=True)  # comments may be in any encoding
    for name, numbers, closing, strings in _ARRAY.findall(_NOISE.sub(lambda noise: noise[1] or " ", source)):
        if strings:
            content = memoryview(_unescaped(strings))
            yield name, bytes(content[:8]), content.toreadonly
        else:
            head = [_byte(item) for item in numbers.split(",", 8)[:8]]
            yield name, bytes(byte or 0 for byte in head), partial(_bytes, name, numbers, closing)


def _bytes(name: str, numbers: str, closing: str) -> memoryview:
    if not closing:
        raise ModelError(f"the array {name!r} has no closing brace: the file may be cut short")
    items = numbers.rstrip().removesuffix(",").split(",")
    values = list(map(cache(_byte), items))
    if None in values:
        place = values.index(None)
        raise ModelError(f"item {place:,} of the array {name!r} is {items[place].strip()[:20]!r}, which is not a byte")
    return memoryview(bytes(values))  # type: ignore[arg-type]


def _byte(item: str) -> int | None:
    if not (match := _NUMBER.fullmatch(item.strip())):
        return None
    sign, prefixed, octal, decimal = match.groups()
    value = int(sign + (f"0{prefixed}" if prefixed else f"0o{octal}" if octal else decimal), 0)
    return value % 256 if -128 <= value < 256 else None


def _unescaped(strings: str) -> bytes:
    """Neighbouring literals, joined. Nothing, if they hold an escape that Python and C do not share."""
    pieces = [piece[1:-1] for piece in re.findall(_STRING, strings, re.S)]
    if not all(
        re.fullmatch(r"""(?:[^\\]|\\[abfnrtv\\'"]|\\x[0-9a-fA-F]{2}|\\(?![4-7][0-7]{2})[0-7])*+""", p) for p in pieces
    ):
        return b""
    return b"".join(codecs.decode(piece.encode(), "unicode_escape").encode("latin-1") for piece in pieces)
