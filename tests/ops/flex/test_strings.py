import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings

TEXT = strings("Hello, World", "", " \t\n\v\f\r\x1c both\0 \0", "Éß İǅ ΟΔΟΣ ŉ 😀", "\xa0x\x85", "a").reshape(2, 3)
BROKEN = strings(b"A\xff\xc3b", b"\xe2\x82", b"\x80\x80a\xf0\x9f\x98", b"\xed\xa0\x80\xc0\xaf")
NOTHING, ONE = strings().reshape(0, 2), np.array(b"Scalar ", object)
CUBE = strings(*"abcdefghijk", "").reshape(2, 3, 2)


@pytest.mark.parametrize("x", [TEXT, BROKEN, NOTHING, ONE])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("StringLower", {}),
        ("StringLower", {"encoding": "utf-8"}),
        ("StringUpper", {}),
        ("StringUpper", {"encoding": "utf-8"}),
        ("StringStrip", {}),
        ("StringLength", {}),
        ("StringLength", {"unit": "UTF8_CHAR"}),
        ("EncodeBase64", {}),
        ("EncodeBase64", {"pad": True}),
    ],
)
def test_each_string(name, options, x):
    assert_matches_tensorflow(name, x, **options)


def test_an_unknown_encoding_is_refused():
    assert not assert_matches_tensorflow("StringLower", TEXT, encoding="latin-1")


@pytest.mark.parametrize(
    "text", ["", "YQ", "YQ==", "YQ=", "YWI=", "YR", "-_8A", "+/8A", "Y", "Y===", "YQ==YQ==", "Y Q"]
)
def test_decoding_base64(text):
    assert_matches_tensorflow("DecodeBase64", strings(text))


@pytest.mark.parametrize("unit", ["BYTE", "UTF8_CHAR"])
@pytest.mark.parametrize(
    ("x", "starts", "lengths"),
    [
        *((strings("aé😀z"), *pair) for pair in [(1, 2), (-2, 9), (4, 1), (5, 1), (8, 1), (9, 0), (-4, 1), (-9, 1)]),
        (strings("aé😀z"), 1, -1),
        (strings("aé😀z"), -2, -2),
        (strings(""), 0, 3),
        (BROKEN, 0, 1),
        (BROKEN, -1, 1),
        (BROKEN, 1, 1),
        (NOTHING, 1, 1),
        (strings("one", "twö"), [[0], [1]], [[2], [5]]),
        (strings("one", "twö"), [0, 1, 2], [1, 1, 1]),
        (strings("one", "twö"), [0, 1], [1]),
    ],
)
def test_substrings(x, starts, lengths, unit):
    assert_matches_tensorflow("Substr", x, np.int64(starts), np.int64(lengths), unit=unit)


@pytest.mark.parametrize("parts", [[TEXT], [ONE, TEXT, ONE, TEXT], [ONE, ONE], [NOTHING, ONE], [TEXT, BROKEN]])
def test_joining_tensors(parts):
    assert_matches_tensorflow("StringJoin", parts)
    assert_matches_tensorflow("StringJoin", parts, separator=b"\xff\0")


@pytest.mark.parametrize(
    ("x", "axes"), [*((CUBE, axes) for axes in (1, [], [0, 2], [-1, 0], [1, 1], 3)), (NOTHING, 0), (NOTHING, 1)]
)
def test_joining_along_axes(x, axes):
    assert_matches_tensorflow("ReduceJoin", x, np.int32(axes))
    assert_matches_tensorflow("ReduceJoin", x, np.int32(axes), keep_dims=True, separator="é")


@pytest.mark.parametrize(
    ("x", "ids"),
    [
        (CUBE, [2, 2]),
        (CUBE, [[2, 0, 2], [0, 0, 2]]),
        (strings("", "a", "", "b"), [1, 1, 1, 1]),
        (NOTHING, []),
        (CUBE, [0, 3]),
        (CUBE, [0, -1]),
        (CUBE, [0]),
    ],
)
def test_joining_segments(x, ids):
    assert_matches_tensorflow("UnsortedSegmentJoin", x, np.int32(ids), np.int32(3), separator="-")
