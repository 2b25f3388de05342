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


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Bär Bör"),
        ("cp1252", "niño árbol perro"),
        ("cp1252", "crème café"),
        ("cp1250", "kočka žába kůň"),
        ("cp1251", "волк кот"),
        ("cp932", "りんご 犬"),
        ("gbk", "苹果 香蕉"),
    ],
)
@pytest.mark.parametrize("ascii_lines", [0, 50_000])
def test_a_few_words_in_a_windows_code_page(encoding, words, ascii_lines):
    text = "1,a\n" * ascii_lines + "".join(f"1,{word}\n" for word in words.split())
    assert decode_text(text.encode(encoding)) == text


def test_very_short_utf_16_needs_no_byte_order_mark():
    assert decode_text("1\n".encode("utf-16-le")) == "1\n"


def test_lines_and_characters_may_span_blocks():
    text = "é猫\n" * 50_000 + "x" * 200_000
    assert decode_text(text.replace("\n", "\r\n").encode()) == text


def test_bytes_that_are_not_text_are_refused_at_their_line_unless_lenient():
    start = TEXT * 20_000  # which settles the encoding
    data = start.encode() + b"B\xf6r\n"
    with pytest.raises(ArgumentError, match=r"line 40001 is not text .* save the file as UTF-8"):
        decode_text(data)
    assert decode_text(data, lenient=True) == start + "B\ufffdr\n"


def test_utf_16_that_is_cut_short_is_refused():
    with pytest.raises(ArgumentError, match="line 3 is not text"):
        list(lines_of(TEXT.encode("utf-16") + b"x"))
