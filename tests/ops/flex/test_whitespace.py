"""The whitespace tokenisers, against TensorFlow Text. The cases for that of tflite-support follow its source."""

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder, OpError
from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings
from tests.support.text_tokenizers import TEXTS, configs, jumbled

EVERY_CHARACTER = "".join(f"a{chr(point)}" for point in [*range(0x3100), 0xFEFF])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("x", [TEXTS, jumbled(50), strings(EVERY_CHARACTER)], ids=range(3))
def test_code_points(x, dtype):
    rows = [text.decode(errors="replace") for text in x]
    points = np.int32([ord(character) for row in rows for character in row])
    splits = np.cumsum([0, *map(len, rows)]).astype(dtype)
    assert assert_matches_tensorflow("WhitespaceTokenizeWithOffsets", points, splits)


@pytest.mark.parametrize(("points", "splits"), [([], [0]), ([], [0, 0, 0]), ([32, 9], [0, 0, 2])])
def test_no_tokens(points, splits):
    """TensorFlow Text crashes if there are none."""
    builder = ModelBuilder()
    outputs = [builder.tensor((), dtype, name=f"y{n}") for n, dtype in enumerate([np.int32] + [np.int64] * 4)]
    builder.custom(
        "FlexWhitespaceTokenizeWithOffsets", [builder.input("x", [len(points)], np.int32), np.int64(splits)], outputs
    )
    builder.output(*outputs)
    results = Interpreter(model_content=builder.build()).run(np.int32(points))
    assert [y.tolist() for y in results.values()] == [[], [0], [], [], [0] * len(splits)]


@pytest.mark.parametrize("x", [TEXTS, TEXTS[:0], jumbled(200), strings(EVERY_CHARACTER)], ids=range(4))
def test_strings(x):
    _, _, spaces = configs()
    assert assert_matches_tensorflow("TFText>WhitespaceTokenizeWithOffsetsV2", x, spaces)


@pytest.mark.parametrize("config", [b"", bytes(12) + b"\2", b"\xff" * 8200], ids=["nothing", "the letter a", "most"])
def test_the_config_says_what_white_space_is(config):
    assert assert_matches_tensorflow("TFText>WhitespaceTokenizeWithOffsetsV2", TEXTS, np.array(config, object))


def support_tokenizer(x, splits=0):
    builder = ModelBuilder()
    outputs = [builder.tensor((), dtype, name=f"y{n}") for n, dtype in enumerate([object] + [np.int64] * splits)]
    builder.custom("tftext:WhitespaceTokenizer", [builder.input("x", x.shape, object)], outputs)
    builder.output(*outputs)
    return [y.tolist() for y in Interpreter(model_content=builder.build()).run(x).values()]


def test_tflite_support_pads_a_single_output():
    x = strings(" a\tb\u3000c ", "", "🙂\ufeffd\re", b"f g\xff h").reshape(2, 2)
    expected = [[b"a", b"b", b"c"], [b"", b"", b""]], [["🙂".encode(), b"d\re", b""], [b"f", b"g", b""]]
    assert support_tokenizer(x) == [list(expected)]
    assert support_tokenizer(np.array(b"a b", object)) == [[b"a", b"b"]]
    assert support_tokenizer(strings("", " ")) == [[[], []]]


def test_tflite_support_gives_splits_for_each_axis():
    x = strings("a b", "", "c", "d", "e f", " ")
    tokens = [b"a", b"b", b"c", b"d", b"e", b"f"]
    assert support_tokenizer(x, 1) == [tokens, [0, 2, 2, 3, 4, 6, 6]]
    assert support_tokenizer(x.reshape(2, 1, 3), 3) == [tokens, [0, 1, 2], [0, 3, 6], [0, 2, 2, 3, 4, 6, 6]]
    with pytest.raises(OpError, match="expected 1, or 2 if ragged"):
        support_tokenizer(x, 2)
