"""The SentencePiece ops that hold a protobuf, against TensorFlow Text."""

import numpy as np
import pytest

from tests.support.tensorflow_graphs import Output, Steps
from tests.support.tensorflow_oracle import strings
from tests.support.text_tokenizers import TEXTS, TRAINING, jumbled, proto

NO, YES = np.array(False), np.array(True)
FLAGS = [(YES, NO, NO), (NO, YES, NO), (NO, NO, YES), (YES, YES, YES)]


@pytest.fixture
def tf():
    return Steps()


def tokenized(tf, x, model="unigram", flags=(NO, NO, NO), nbest=0, offsets=True, **attributes):
    """All the outputs of a tokenising op."""
    op = tf.SentencepieceTokenizeWithOffsetsOp if offsets else tf.SentencepieceTokenizeOp
    values = op(tf.SentencepieceOp(model=proto(model)), x, nbest, np.float32(1), *flags, **attributes)
    return [Output(values.step, number) for number in range(4 if offsets else 2)]


@pytest.mark.parametrize("out_type", ["int32", "string"])
@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize("model", TRAINING)
def test_tokenize(tf, model, offsets, out_type):
    tf.check(*tokenized(tf, np.concatenate([TEXTS, jumbled(40)]), model, offsets=offsets, out_type=out_type))


@pytest.mark.parametrize(("offsets", "out_type"), [(False, "int32"), (True, "string")])
@pytest.mark.parametrize("flags", FLAGS)
def test_marks_and_reversal(tf, flags, offsets, out_type):
    tf.check(*tokenized(tf, TEXTS, flags=flags, offsets=offsets, out_type=out_type, Tsplits="int32"))


def test_no_strings(tf):
    tf.check(*tokenized(tf, TEXTS[:0]))


def test_a_mark_that_the_model_lacks_is_refused(tf):
    tf.check(*tokenized(tf, TEXTS, "bare", (YES, NO, NO)), refusal="no such piece")


@pytest.mark.parametrize("nbest", [1, 3])
def test_the_best_few(tf, nbest):
    x = strings("the other things", "", "there 🦊")
    tf.check(*tokenized(tf, x, flags=(YES, NO, NO), nbest=nbest, return_nbest=True))


@pytest.mark.parametrize(("model", "nbest", "refusal"), [("unigram", 0, "from 1 up"), ("bpe", 2, "library")])
def test_the_best_few_may_be_refused(tf, model, nbest, refusal):
    tf.check(*tokenized(tf, TEXTS, model, nbest=nbest, return_nbest=True), refusal=refusal)


@pytest.mark.parametrize("model", ["unigram", "bpe"])
def test_a_random_segmentation_spells_the_same_text(tf, model):
    handle = tf.SentencepieceOp(model=proto(model))
    x = strings("the other things", "over there", "the dog")
    ids = tf.SentencepieceTokenizeOp(handle, x, [-1, 4, 0], np.float32([0.1, 0.5, 1]), NO, NO, NO)
    tf.check(tf.SentencepieceDetokenizeOp(handle, ids, ids.second, NO, NO, NO))


@pytest.mark.parametrize("out_type", ["int32", "string"])
@pytest.mark.parametrize("model", TRAINING)
def test_detokenize(tf, model, out_type):
    values, splits = tokenized(tf, np.concatenate([TEXTS, jumbled(40)]), model, offsets=False, out_type=out_type)
    tf.check(tf.SentencepieceDetokenizeOp(tf.SentencepieceOp(model=proto(model)), values, splits, NO, NO, NO))


@pytest.mark.parametrize("flags", [(NO, NO, NO), *FLAGS])
@pytest.mark.parametrize("model", ["unigram", "bytes"])
def test_detokenize_any_ids(tf, model, flags):
    ids = np.random.RandomState(0).randint(0, 300 if model == "bytes" else 12, 240).astype(np.int32)
    splits = np.arange(0, 241, 4, dtype=np.int32)
    tf.check(tf.SentencepieceDetokenizeOp(tf.SentencepieceOp(model=proto(model)), ids, splits, *flags))


def test_an_id_outside_the_vocabulary_is_refused(tf):
    text = tf.SentencepieceDetokenizeOp(tf.SentencepieceOp(model=proto()), [3, 900], [0, 2], NO, NO, NO)
    tf.check(text, refusal="id 900 is outside")


@pytest.mark.parametrize("model", ["unigram", "bytes"])
def test_the_vocabulary(tf, model):
    handle = tf.SentencepieceOp(model=proto(model))
    pieces = tf.SentencepieceIdToStringOp(handle, np.arange(40, dtype=np.int32))
    others = tf.SentencepieceStringToIdOp(handle, TEXTS)
    tf.check(tf.SentencepieceVocabSizeOp(handle), pieces, tf.SentencepieceStringToIdOp(handle, pieces), others)
