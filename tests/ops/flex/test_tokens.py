import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings

TEXT = strings(" a  b\tc\x1cd\n", "", "  ", ",a,,é<>b<><>", b"\xff,\0", "a b", "a ")
WORDS = strings("a", "bb", "", "é", b"\xff")


def scalar(text):
    return strings(text).reshape(())


@pytest.mark.parametrize("skip_empty", [True, False])
@pytest.mark.parametrize("marks", ["", ",", " ,<", "é"])
def test_splitting_at_bytes(marks, skip_empty):
    assert_matches_tensorflow("StringSplit", TEXT, scalar(marks), skip_empty=skip_empty)


@pytest.mark.parametrize("maxsplit", [-1, 0, 1, 2])
@pytest.mark.parametrize("separator", ["", ",", "<>"])
def test_splitting_at_a_separator(separator, maxsplit):
    assert_matches_tensorflow("StringSplitV2", TEXT, scalar(separator), maxsplit=maxsplit)


@pytest.mark.parametrize("name", ["StringSplit", "StringSplitV2"])
def test_splitting_takes_any_vector(name):
    assert assert_matches_tensorflow(name, TEXT[:0], scalar(""))
    assert not assert_matches_tensorflow(name, TEXT[None], scalar(""))
    assert not assert_matches_tensorflow(name, TEXT, strings("a", "b"))


def assert_ngrams_match(words, splits, widths, pad_width=0, preserves=False):
    options = {"separator": "|", "left_pad": "<", "right_pad": ">>", "preserve_short_sequences": preserves}
    return assert_matches_tensorflow("StringNGrams", words, splits, ngram_widths=widths, pad_width=pad_width, **options)


@pytest.mark.parametrize("preserves", [False, True])
@pytest.mark.parametrize("pad_width", [-1, 0, 1, 3])
@pytest.mark.parametrize("widths", [[2, 1], [4], [9], []])
def test_ngrams(widths, pad_width, preserves):
    assert_ngrams_match(WORDS, np.int64([0, 1, 1, 5]), widths, pad_width, preserves)


def test_ngrams_of_nothing():
    assert_ngrams_match(WORDS[:0], np.int32([0, 0]), [2], pad_width=1)


@pytest.mark.parametrize(("splits", "width"), [([1, 5], 1), ([0, 4], 1), ([0, 6], 1), ([0, 3, 2, 5], 1), ([0, 5], 0)])
def test_bad_ngrams_are_refused(splits, width):
    assert not assert_ngrams_match(WORDS, np.int32(splits), [width])
