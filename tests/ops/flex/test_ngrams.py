"""TensorFlow Text's n-grams."""

import numpy as np
import pytest

from flatlite import Interpreter, LimitError, Limits, ModelBuilder, OpError
from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings

WORDS = strings("a", "", "🙂", b"\xff\0", "e", "f")
OPTIONS = {"width": 2, "axis": -1, "string_separator": "|"}


@pytest.mark.parametrize("width", [1, 2, 3, 7])
@pytest.mark.parametrize(
    ("shape", "splits"), [((6,), []), ((2, 1, 3), []), ((6,), [[0, 1, 1, 6]]), ((6,), [[0, 2, 3], [0, 3, 4, 6]])]
)
def test_ngrams(shape, splits, width):
    inputs = WORDS.reshape(shape), list(map(np.int64, splits))
    assert assert_matches_tensorflow("TFText>NgramsStringJoin", *inputs, **OPTIONS | {"width": width})


def support_ngrams(x, **options):
    builder = ModelBuilder()
    options = OPTIONS | {"reduction_type": "STRING_JOIN"} | options
    tokens = builder.input("x", x.shape, object)
    builder.output(builder.custom("tftext:Ngrams", [tokens], builder.tensor((), object), **options))
    (y,) = Interpreter(model_content=builder.build(), limits=Limits(tensor_bytes=2**20)).run(x).values()
    return y.tolist()


def test_the_name_of_tflite_support():
    assert support_ngrams(strings(*"abcdef").reshape(2, 3)) == [[b"a|b", b"b|c"], [b"d|e", b"e|f"]]
    assert support_ngrams(WORDS[:0].reshape(2, 0)) == [[], []]


@pytest.mark.parametrize("option", [{"width": 0}, {"axis": 0}, {"reduction_type": "SUM"}])
def test_bad_options_are_refused(option):
    with pytest.raises(OpError, match=f"the {next(iter(option))}"):
        support_ngrams(WORDS, **option)


def test_ngrams_cannot_outgrow_the_limits():
    with pytest.raises(LimitError, match="its text"):
        support_ngrams(strings(*["word"] * 2000), width=1000)
