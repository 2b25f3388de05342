"""Small inputs that ask for large results are refused before the memory is taken."""

import tracemalloc

import numpy as np
import pytest

from flatlite import Interpreter, LimitError, Limits, ModelBuilder
from tests.support.flex_layers import add_flex
from tests.support.flex_models import flex_interpreter
from tests.support.tensorflow_oracle import strings

LONG, MANY = "a" * 50_000, strings(*["a"] * 5000)
SHARED = strings(LONG).repeat(5000)  # one object
NGRAMS = {"separator": " ", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": 1}
SPARSE = [np.int64, object, np.int64]


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "attributes"),
    [
        ("StaticRegexReplace", [strings(LONG)], [object], {"pattern": "a", "rewrite": LONG}),
        ("StaticRegexReplace", [strings(LONG)], [object], {"pattern": ".+", "rewrite": r"\0" * 5000}),
        ("StringJoin", [MANY, strings(LONG).reshape(())], [object], {}),
        ("StringJoin", [MANY, MANY], [object], {"separator": LONG}),
        ("ReduceJoin", [MANY, np.int32(0)], [object], {"separator": LONG}),
        ("ReduceJoin", [SHARED, np.int32(0)], [object], {}),
        ("UnsortedSegmentJoin", [MANY, np.zeros(5000, np.int32), np.int32(1)], [object], {"separator": LONG}),
        ("StringNGrams", [MANY, np.int64([0, 5000])], [object, np.int64], {"ngram_widths": [2500] * 9, "pad_width": 0}),
        ("StringNGrams", [MANY[:1], np.int64([0, 1])], [object, np.int64], {"ngram_widths": [10**9], "pad_width": -1}),
        ("StringNGrams", [MANY[:1], np.int64([0, 1])], [object, np.int64], {"ngram_widths": [], "pad_width": 10**9}),
        ("AsString", [np.float32(1)], [object], {"width": 2**31 - 1}),
        ("AsString", [np.float32(1)], [object], {"precision": 2**31 - 1}),
        ("AsString", [MANY], [object], {"width": 50_000}),
        ("StringFormat", [SHARED], [object], {"summarize": -1}),
        ("StringUpper", [SHARED], [object], {}),
        ("EncodeBase64", [SHARED], [object], {}),
        ("Substr", [strings(LONG), np.ones(5000, np.int32), np.full(5000, -1, np.int32)], [object], {}),
        ("StringSplit", [SHARED[:20], strings("").reshape(())], SPARSE, {}),
        ("StringToHashBucketFast", [SHARED], [np.int64], {"num_buckets": 2}),
        ("UnicodeDecode", [SHARED[:20]], [np.int64, np.int32], {"input_encoding": "UTF-8"}),
        ("DecodeRaw", [SHARED], [np.uint8], {}),
        ("DecodePaddedRaw", [MANY, np.int32(10**6)], [np.uint8], {}),
        ("SparseCrossV2", [*[MANY[None]] * 3, strings("").reshape(())], SPARSE, {"N": 0}),
        ("RaggedRange", list(np.int64([0, 10**9, 1])), [np.int64] * 2, {}),
        ("RaggedGather", [np.int64([0, 5000]), MANY, np.zeros(5000, np.int32)], [np.int64, object], {}),
    ],
)
def test_results_stay_within_the_limits(name, inputs, outputs, attributes):
    attributes = NGRAMS | attributes if name == "StringNGrams" else attributes
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="tensor_bytes"):
            flex_interpreter(name, inputs, outputs, **attributes).run(*inputs)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("pattern", "limits"),
    [
        ("a.*b|a", Limits(invoke_seconds=0.01)),  # each of many searches reads to the end
        ("(a?){1000}b", Limits(op_work=10**9)),  # one search cannot be interrupted
    ],
)
def test_a_slow_search_is_stopped(pattern, limits):
    builder = ModelBuilder()
    out = builder.tensor((), object)
    add_flex(builder, "StaticRegexReplace", [builder.input("x", [1], object)], [out], pattern=pattern, rewrite="")
    builder.output(out)
    with pytest.raises(LimitError, match=r"invoke_seconds|op_work"):
        Interpreter(model_content=builder.build(), limits=limits).run(strings(LONG * 20))
