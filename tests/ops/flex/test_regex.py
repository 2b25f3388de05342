import sys

import numpy as np
import pytest

from flatlite import OpError
from tests.support.flex_layers import run_flex
from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings

TEXT = strings("It's 12, <b>Éa</b>\nbaa", "", "aaa", "é😀", b"a\xff\xc3a\xe2\x82\xe0\x80\x80\0", "a\n").reshape(3, 2)


def scalar(text):
    return strings(text).reshape(())


@pytest.mark.parametrize("pattern", ["a+", ".*", "(?s).*", "", r"\pL\p{So}", r"\C*", "a$", "(", r"(a)\1", "(?=a)"])
def test_matching(pattern):
    assert_matches_tensorflow("StaticRegexFullMatch", TEXT, pattern=pattern)
    assert_matches_tensorflow("RegexFullMatch", TEXT, scalar(pattern))


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [
        (r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']""", ""),
        ("<[^>]*>|[[:digit:]]", " "),
        ("", "-"),
        ("a*", r"<\0>"),
        ("a*?", "-"),
        (r"^|\b|$", "|"),
        ("(?i)(é)|(a)", r"\2\\\1"),
        ("(a)", r"\2"),
        ("a", r"x\ny"),
        ("a", "x\\"),
        (".", b"\xfe\n"),
        (b"\xff", ""),
        ("a{1001}", ""),
    ],
)
def test_replacing(pattern, rewrite):
    assert_matches_tensorflow("StaticRegexReplace", TEXT, pattern=pattern, rewrite=rewrite)
    assert_matches_tensorflow("RegexReplace", TEXT, scalar(pattern), scalar(rewrite), replace_global=False)


def test_no_strings():
    assert_matches_tensorflow("StaticRegexReplace", TEXT[:0], pattern="a", rewrite="b")
    assert_matches_tensorflow("StaticRegexFullMatch", TEXT[:0], pattern="a")


@pytest.mark.parametrize("pattern", ["^(a+)+$", "(a|aa)*b", "(.*a){30}b"])
def test_a_pattern_that_would_backtrack_for_years_ends(pattern):
    x = strings("a" * 10_000 + "!")
    np.testing.assert_array_equal(run_flex("StaticRegexReplace", x, pattern=pattern, rewrite=r"\1"), x)


def test_without_re2_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(OpError, match="pip install google-re2"):
        run_flex("StaticRegexReplace", TEXT, pattern="a", rewrite="")
