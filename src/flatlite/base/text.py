"""The one place where the bytes of a user's file become text.

A file may be in a Unicode encoding, or in a Windows code page, as Excel saves CSV. The chardet library finds which.
Decoding is strict by default, since a replaced character can make two different words equal. `lenient` puts U+FFFD in
place of what is not text, and is for callers to whom such characters cannot matter.
"""

import codecs
import io
import re
from collections.abc import Generator, Iterator

from flatlite.base.errors import ArgumentError
from flatlite.base.integers import ceil_div

REPLACEMENT_CHARACTER = "\ufffd"
BAD_BYTES = re.compile("[\udc80-\udcff]")  # as the error handler "surrogateescape" writes them

UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
CODE_PAGES = (*(f"cp{number}" for number in range(1250, 1258)), "cp874", "cp932", "cp949", "gb18030", "big5hkscs")
# A word or a cell that is not ASCII. No code page has these separators within a character.
TELLING_BYTES = re.compile(rb"[A-Za-z]{0,30}[\x80-\xff][^\n\r\t,;]*")

BLOCK_BYTES = 2**16
MIN_SAMPLE_BYTES = 16  # chardet finds no UTF-16 in less


def decode_text(data: bytes | memoryview, *, lenient: bool = False) -> str:
    """The text of a whole file, with each line end as "\\n"."""
    return "".join(decode_lines(io.BytesIO(data), lenient=lenient))


def decode_lines(stream: io.BufferedIOBase, *, lenient: bool = False) -> Generator[str, None, None]:
    """The lines of a file or a pipe as they arrive, with each line end as "\\n". The stream is closed after them."""
    line_number = 1
    with stream:
        try:
            for line in _lines_of(_decoded_blocks(stream, "replace" if lenient else "surrogateescape")):
                if BAD_BYTES.search(line):
                    raise UnicodeError
                yield line
                line_number += 1
        except UnicodeError:  # also from damaged UTF-16 or UTF-32, whose bytes cannot all be escaped
            problem = f"line {line_number} is not text in the encoding of the rest"
            raise ArgumentError(f"{problem}: save the file as UTF-8") from None


def _decoded_blocks(stream: io.BufferedIOBase, errors: str) -> Iterator[str]:
    """A stream's text, in pieces of any length.

    ASCII is the same in UTF-8 and in every code page, and so says nothing of them. The encoding is therefore chosen
    at the first block that has anything else, however late that comes.
    """
    while (block := stream.read1(BLOCK_BYTES)).isascii() and b"\0" not in block:
        if not block:
            return
        yield block.decode("ascii")

    if stream.seekable():  # a file has more evidence at hand, for which a pipe cannot wait
        block += stream.read(BLOCK_BYTES)
    decoder = codecs.getincrementaldecoder(_encoding_of(block))(errors)
    while block:
        yield decoder.decode(block)
        block = stream.read1(BLOCK_BYTES)
    yield decoder.decode(b"", final=True)


def _encoding_of(sample: bytes) -> str:
    """The likeliest encoding of some bytes. Those that are no text at all are left for UTF-8 to refuse."""
    import chardet

    if b"\0" in sample:  # as in UTF-16, where every byte tells
        evidence = sample * ceil_div(MIN_SAMPLE_BYTES, len(sample))
    else:  # a table's digits would drown its few words
        evidence = b" ".join(dict.fromkeys(TELLING_BYTES.findall(sample)))
    guess = chardet.detect(evidence, include_encodings=UNICODE_ENCODINGS + CODE_PAGES, compat_names=False)
    return guess["encoding"] or "utf-8"


def _lines_of(pieces: Iterator[str]) -> Iterator[str]:
    """Pieces of text, cut again at their line ends: LF, CR LF or CR."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    unfinished: list[str] = []
    for piece in pieces:
        for part in io.StringIO(newlines.decode(piece)):
            unfinished.append(part)
            if part.endswith("\n"):
                yield "".join(unfinished)
                unfinished.clear()
    if last_line := "".join(unfinished) + newlines.decode("", final=True):
        yield last_line
