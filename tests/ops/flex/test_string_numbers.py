import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings

REALS = np.float32([0, -0.0, 0.5, -2.675, 1e-7, 123456789, 3e38, np.inf, -np.inf, np.nan])
WHOLE = np.int64([[0, -7], [12345, -(2**63)]])


@pytest.mark.parametrize(
    ("x", "options"),
    [
        *((REALS, {"width": 12, "precision": 0, "fill": fill}) for fill in ("", *" +-0#x")),
        *((WHOLE, {"width": 4, "fill": fill}) for fill in ("", *" +-0#")),
        (REALS, {}),
        (REALS, {"scientific": True}),
        (REALS, {"shortest": True, "precision": 3}),
        (REALS, {"shortest": True, "scientific": True}),
        (REALS[:0], {}),
        (np.float64([1e308, 0.1]), {"precision": 20}),
        (np.float16(0.1), {}),
        (np.complex64([1 - 2.5j]), {"precision": 1, "width": 5}),
        (np.uint64([2**64 - 1, 1]), {"fill": "+"}),
        (np.int8([-128, 65]), {}),
        (WHOLE, {"precision": 2}),
        (WHOLE, {"scientific": True}),
        (np.array([True, False]), {}),
        (np.array([True, False]), {"width": 7}),
        (strings("é", b"\xff", ""), {}),
        (strings("é", b"\xff", ""), {"width": 4}),
    ],
)
def test_writing_numbers(x, options):
    assert_matches_tensorflow("AsString", x, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
def test_reading_numbers(dtype):
    assert assert_matches_tensorflow("StringToNumber", strings(" 12\n", "007", "0")[None], out_type=dtype, tolerance=0)
    assert assert_matches_tensorflow("StringToNumber", strings(), out_type=dtype)


@pytest.mark.parametrize(
    "text",
    [
        *["-1.5e3", "+.5", "5.", "1e99", "-Inf", "NAN", "infinity", "0x1F", "-0x1.8p1", "1e", ".", "1_0", "1,5", "1f"],
        "",
        " ",
        "- 1",
        "1\0",
        b"\xff",
    ],
)
def test_reading_a_float(text):
    assert_matches_tensorflow("StringToNumber", strings(text), tolerance=0)


@pytest.mark.parametrize("digits", [29, 30])
def test_reading_a_long_float(digits):
    assert_matches_tensorflow("StringToNumber", strings("0." + "3" * digits), out_type="float64", tolerance=0)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize(
    "text", ["-2147483648", "2147483648", "4294967296", "+1", "-0", "1.0", "0x1", "", "0" * 40 + "1"]
)
def test_reading_an_integer(text, dtype):
    assert_matches_tensorflow("StringToNumber", strings(text), out_type=dtype)


@pytest.mark.parametrize("little_endian", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float32", "int64", "complex64"])
def test_decoding_bytes(dtype, little_endian):
    x = strings(b"\1\2\3\4\5\6\7\0" * 2, "abcdefghijklmnop")[:, None]
    assert assert_matches_tensorflow("DecodeRaw", x, out_type=dtype, little_endian=little_endian)


@pytest.mark.parametrize("x", [strings(), strings("", ""), strings("abc"), strings("ab", "abcd"), strings("", "ab")])
def test_decoding_odd_lengths(x):
    assert_matches_tensorflow("DecodeRaw", x, out_type="int16")


@pytest.mark.parametrize("little_endian", [True, False])
@pytest.mark.parametrize("length", [4, 3, 0])
def test_decoding_padded_bytes(length, little_endian):
    x = strings("", "ab", "abc", "abcdefg")
    assert_matches_tensorflow("DecodePaddedRaw", x, np.int32(length), out_type="int16", little_endian=little_endian)
