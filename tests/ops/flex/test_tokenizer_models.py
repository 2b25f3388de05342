"""Models that TensorFlow's converter made of TensorFlow Text's tokenisers, with Flex ops and with custom ones."""

import pickle

import numpy as np
import pytest

from flatlite import Interpreter
from flatlite.schema import read_model
from tests.support.tensorflow_oracle import _answer
from tests.support.text_tokenizers import TEXTS, proto

WORDS = "text.WhitespaceTokenizer().tokenize(x)"
ROWS = "t.tokenize(x).merge_dims(0, -2)"
FUNCTIONS = {
    "words": f"lambda x: {WORDS}.to_tensor()",
    "word offsets": "lambda x: text.WhitespaceTokenizer().tokenize_with_offsets(x)[2].to_tensor()",
    "ngrams": f"lambda x: text.ngrams({WORDS}, 2, reduction_type=text.Reduction.STRING_JOIN).to_tensor()",
    "string ngrams": f"lambda x: tf.strings.ngrams({WORDS}, [1, 2], pad_values=(b'\\xff', '>')).to_tensor()",
    "lookup": "lambda x: tf.raw_ops.LookupTableFindV2(keys=x, default_value=tf.constant(7.0), table_handle="
    "tf.raw_ops.MutableHashTableV2(key_dtype=tf.string, value_dtype=tf.float32, shared_name='table'))",
    "ids": "lambda x: text.SentencepieceTokenizer(proto, add_eos=True).tokenize(x).to_tensor()",
    "round trip": f"lambda x: (t := text.SentencepieceTokenizer(proto)).detokenize({ROWS})",
    "fast ids": "lambda x: text.FastSentencepieceTokenizer(proto, add_bos=True).tokenize(x).to_tensor()",
    "fast round trip": f"lambda x: (t := text.FastSentencepieceTokenizer(proto)).detokenize({ROWS})",
}


def converted(name, x, as_flex):
    return _answer("text", [], {"source": FUNCTIONS[name], "proto": proto(), "x": x, "as_flex": as_flex})


@pytest.mark.parametrize("as_flex", [True, False], ids=["flex", "custom"])
@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_converted_model_gives_tensorflows_results(name, rank, as_flex):
    x = TEXTS.reshape(3, 3) if rank == 2 else TEXTS
    model, expected = converted(name, x, as_flex)
    names = {op.name for op in read_model(model).subgraphs[0].operators}
    assert as_flex == any(name.startswith("Flex") for name in names)
    (y,) = Interpreter(model_content=model).run(x).values()
    np.testing.assert_array_equal(y, expected, strict=True)


def test_a_tokenizer_outlasts_a_reset_and_a_pickle():
    model, expected = converted("ids", TEXTS, True)
    interpreter = Interpreter(model_content=model)
    interpreter.run(TEXTS[:2])
    interpreter.reset_all_variables()
    for each in interpreter, pickle.loads(pickle.dumps(interpreter)):
        (y,) = each.run(TEXTS).values()
        np.testing.assert_array_equal(y, expected)
