import io

import pytest

from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_lines, decode_text

TEXT = "cat\nBär\n"


def lines_of(data, **options):
    return decode_lines(io.BufferedReader(io.BytesIO(data)), **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_the_encoding_is_detected(encoding):
    data = TEXT.encode(encoding)
    assert decode_text(memoryview(data)) == "".join(lines_of(data)) == TEXT


def test_another_encoding_is_refused_at_its_line_unless_lenient():
    data = TEXT.encode("cp1252")
    with pytest.raises(ArgumentError, match="line 2 is not UTF-8 text: save the file as UTF-8"):
        decode_text(data)
    lines = lines_of(data)
    assert next(lines) == "cat\n"
    with pytest.raises(ArgumentError, match="line 2 is not UTF-8"):
        next(lines)
    assert decode_text(data, lenient=True) == "".join(lines_of(data, lenient=True)) == "cat\nB\ufffdr\n"


def test_utf_16_that_is_cut_short_is_refused():
    with pytest.raises(ArgumentError, match="line 3 is not UTF-8"):
        list(lines_of(TEXT.encode("utf-16") + b"x"))
