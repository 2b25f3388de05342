"""The SentencePiece ops that hold a FlatBuffer, against TensorFlow Text."""

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder, OpError
from tests.support.tensorflow_oracle import assert_matches_tensorflow, strings
from tests.support.text_tokenizers import TEXTS, configs, jumbled

MODELS = "unigram", "bpe", "bare"  # TensorFlow Text makes no config of a model with pieces for bytes


def settings(*flags):
    return [np.int32(0), np.float32(1), *map(np.array, flags or (False, False, False))]


@pytest.mark.parametrize("model", MODELS)
def test_tokenize(model):
    encoder, _, _ = configs(model)
    x = np.concatenate([TEXTS, jumbled(200)])
    assert assert_matches_tensorflow("TFText>FastSentencepieceTokenize", encoder, x, *settings())


@pytest.mark.parametrize("flags", [(True, False, False), (False, True, False), (True, True, True)])
@pytest.mark.parametrize("x", [TEXTS, TEXTS[:0], TEXTS.reshape(3, 3)], ids=["vector", "empty", "matrix"])
def test_marks_and_reversal(x, flags):
    encoder, _, _ = configs()
    assert assert_matches_tensorflow("TFText>FastSentencepieceTokenize", encoder, x, *settings(*flags))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("model", MODELS)
def test_detokenize(model, dtype):
    _, decoder, _ = configs(model)
    ids = np.random.RandomState(0).randint(0, 40, 200).astype(np.int32)
    splits = np.array([0, *range(0, 201, 4)], dtype)
    assert assert_matches_tensorflow("TFText>FastSentencepieceDetokenize", decoder, ids, splits)


def test_the_names_of_tflite_support():
    encoder, decoder, _ = configs()
    builder = ModelBuilder()
    ragged = [builder.tensor((), np.int32), builder.tensor((), np.int32)]
    builder.custom("TFSentencepieceTokenizeOp", [encoder, builder.input("x", [2], object), *settings()], ragged)
    builder.output(builder.custom("TFSentencepieceDetokenizeOp", [decoder, *ragged], builder.tensor((), object)))
    (y,) = Interpreter(model_content=builder.build()).run(strings("The  quick fox ", "")).values()
    assert y.tolist() == [b"the quick fox", b""]


@pytest.mark.parametrize(
    ("ids", "splits", "refusal"),
    [([900], [0, 1], "piece 900 is outside"), ([-1], [0, 1], "piece -1 is outside"), ([1], [0, 2], "splits end at 2")],
)
def test_bad_rows_are_refused(ids, splits, refusal):
    _, decoder, _ = configs()
    builder = ModelBuilder()
    inputs = [decoder, builder.input("ids", [1], np.int32), np.int32(splits)]
    builder.output(builder.custom("TFSentencepieceDetokenizeOp", inputs, builder.tensor((), object)))
    with pytest.raises(OpError, match=refusal):
        Interpreter(model_content=builder.build()).run(np.int32(ids))
