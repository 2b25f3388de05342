"""Decoding users' text files, which may be UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

Decoding is strict by default, since a replaced character can make two different words equal. `lenient` puts U+FFFD in
place of what is not text, and is for callers to whom such characters cannot matter.
"""

import io
import json
import re
from collections.abc import Iterator

from flatlite.base.errors import ArgumentError

REPLACEMENT_CHARACTER = "\ufffd"


def decode_text(data: bytes | memoryview, *, lenient: bool = False) -> str:
    """The text of a whole file."""
    try:
        return str(data, _encoding_of(data), "replace" if lenient else "strict")
    except UnicodeDecodeError as error:
        raise _not_text(bytes(data[: error.start]).count(b"\n") + 1) from None


def decode_lines(stream: io.BufferedReader, *, lenient: bool = False) -> Iterator[str]:
    """The lines of a file or a pipe as they arrive, with each line end as "\\n". The stream is closed after them."""
    # The wrapper decodes a block ahead. With bad bytes escaped, the lines before them still come, and can be counted.
    errors = "replace" if lenient else "surrogateescape"
    escaped_byte = re.compile("[\udc80-\udcff]")
    line_number = 0
    with io.TextIOWrapper(stream, _encoding_of(stream.peek(4)), errors) as lines:
        try:
            for line_number, line in enumerate(lines, 1):
                if escaped_byte.search(line):
                    raise _not_text(line_number)
                yield line
        except UnicodeDecodeError:  # damaged UTF-16 or UTF-32, whose bytes cannot all be escaped
            raise _not_text(line_number + 1) from None


def _encoding_of(data: bytes | memoryview) -> str:
    """Tell the encoding from a byte order mark, or else from the zeros among the first four bytes, as JSON does."""
    return json.detect_encoding(bytes(data[:4]))


def _not_text(line_number: int) -> ArgumentError:
    return ArgumentError(f"line {line_number} is not UTF-8 text: save the file as UTF-8")
