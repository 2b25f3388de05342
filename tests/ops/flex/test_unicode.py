import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings

GOOD = strings("aé€😀", "", "\0\x1f\x7f\ufeff\ufffd\uffff", "x" + "€" * 100)
BROKEN = strings(b"a\xff\xc3b\xe2\x82", b"\x80\xf0\x9f\x98z", b"\xed\xa0\x80\xc0\xaf\xf4\x90\x80\x80")
POLICIES = [
    {},
    {"errors": "strict"},
    {"errors": "ignore"},
    {"replacement_char": 63, "replace_control_characters": True},
    {"errors": "ignore", "replace_control_characters": True},
    {"errors": "strict", "replace_control_characters": True},
]


@pytest.mark.parametrize("options", POLICIES)
@pytest.mark.parametrize("x", [GOOD.reshape(2, 2), BROKEN, GOOD[:0]])
def test_decoding_utf8(x, options):
    assert_matches_tensorflow("UnicodeDecodeWithOffsets", x, input_encoding="UTF-8", **options)
    assert_matches_tensorflow("UnicodeTranscode", x, input_encoding="utf8", output_encoding="UTF-16-BE", **options)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("UTF-16-BE", "a😀".encode("utf-16-be") + b"\xd8\0\0a\xdc\0\0"),
        ("UTF-16LE", "\ufeffa😀".encode("utf-16-le")),
        ("UTF-32-BE", "a😀".encode("utf-32-be") + b"\0\x11\0\0\0\0"),
        ("UTF-32-LE", "a😀".encode("utf-32-le")),
        ("US-ASCII", b"a\xe9"),
        ("ISO-8859-1", b"a\xe9\x80"),
        ("no such", b"a"),
    ],
)
def test_other_encodings(encoding, text):
    assert_matches_tensorflow("UnicodeDecode", strings(text), input_encoding=encoding, Tsplits="int32")
    assert_matches_tensorflow("UnicodeTranscode", strings(text), input_encoding=encoding, output_encoding="UTF-8")


@pytest.mark.parametrize("options", [*POLICIES[:3], {"replacement_char": 63}])
@pytest.mark.parametrize("point", [0x1F600, 0, -1, 0xD800, 0xFDD0, 0x1FFFF, 0x110000])
def test_encoding(point, options):
    points = np.int32([97, point, 0x20AC])
    assert_matches_tensorflow("UnicodeEncode", points, np.int64([0, 2, 2, 3]), output_encoding="UTF-8", **options)


@pytest.mark.parametrize("encoding", ["UTF-16-BE", "UTF-32-BE"])
@pytest.mark.parametrize("splits", [[0, 2], [0, 1], [1, 2], [0, 3, 2], []])
def test_encoding_rows(splits, encoding):
    assert_matches_tensorflow("UnicodeEncode", np.int32([97, 0x1F600]), np.int32(splits), output_encoding=encoding)
