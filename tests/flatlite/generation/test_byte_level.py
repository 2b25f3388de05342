"""Byte-level vocabularies in SentencePiece's format, with their pieces named as `litert-torch` names them."""

import pytest
from sentencepiece import sentencepiece_model_pb2 as pb

from flatlite.generation.streaming import Detokenizer
from flatlite.generation.vocabulary import open_vocabulary
from flatlite.schema.language_model import LanguageSpec
from tests.support.language_models import letter

BYTES = sorted((bytes([byte]) for byte in range(256) if byte != 0xFC), key=lambda data: letter(data[0]))
MERGED = [b"\xe2\x80", b" \xe2\x80", b"\xf0\x9f", b"\xf0\x9f\x98", b"\x82\xac", b"\x80\xf0", b"\x9f\x98"]
WORDS = [" \u2014", "\u00e9", "\u00e9t", "\u00e4", "\u00e4\u00e4", "\u010d", "\u0142", "\u20ac", " a", "\u00fc"]
TOKENS = [b"<|end|>", *BYTES, *MERGED, b"\xe2\x82", *(word.encode() for word in WORDS)]


@pytest.fixture(params=["text where it is free", "spellings"])
def vocabulary(request):
    settings = {"add_dummy_prefix": False, "remove_extra_whitespaces": False, "escape_whitespaces": False}
    model = pb.ModelProto(trainer_spec={"model_type": "BPE"}, normalizer_spec=settings)
    spellings = ["".join(map(letter, data)) for data in TOKENS]
    taken = set(spellings)
    for token, data in enumerate(TOKENS):
        text = data.decode(errors="replace")
        piece = spellings[token] if text in taken or request.param == "spellings" else text
        taken.add(piece)
        model.pieces.add(piece=piece, score=-token, type="NORMAL" if token else "UNKNOWN")
    return open_vocabulary(LanguageSpec(tokenizer=model.SerializeToString()))


def ids(*parts):
    return [TOKENS.index(part) for part in parts]


@pytest.mark.parametrize(
    "parts",
    [
        [b"\xf0\x9f\x98", b"\x80"],
        [b"\xf0\x9f", b"\x98", b"\xa1"],  # the first lone byte, whose piece is U+FFFD
        [b" \xe2\x80", b"\x9c"],  # a lossy name that only the token for a dash explains
        [b"\xf0", *[b"\x9f\x98", b"\x80\xf0"] * 20, b"\x9f\x98", b"\x80"],  # no token ends a character
        [word.encode() for word in WORDS],
        [b"a", b"<|end|>", b"\n", b" "],
    ],
    ids=range(6),
)
def test_characters_that_span_tokens_come_out_whole(vocabulary, parts):
    detokenizer = Detokenizer(vocabulary, ids(b"x"))
    streamed = "".join(map(detokenizer.add, ids(*parts)))
    assert streamed == vocabulary.decode(ids(*parts)) == b"".join(parts).decode()


def test_a_prompt_s_tokens_have_its_bytes(vocabulary):
    text = "\u00e9t\u00e9 \u00f1\u0142\u010d \U0001f621\u4e2d a\n\0"
    assert b"".join(TOKENS[token] for token in vocabulary.encode(text)) == text.encode()


def test_the_special_token_that_stands_in_as_the_unknown_one_is_read_from_its_name(vocabulary):
    assert vocabulary.encode("a<|end|>") == ids(b"a", b"<|end|>")
