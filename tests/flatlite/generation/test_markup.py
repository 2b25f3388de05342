"""Only a template's own markup becomes special tokens, with each kind of tokeniser."""

import json
import string

import pytest
from sentencepiece import SentencePieceProcessor
from sentencepiece import sentencepiece_model_pb2 as pb

from flatlite.generation.markup import Markup
from flatlite.generation.vocabulary import open_vocabulary
from flatlite.schema.language_model import LanguageSpec

SPECIAL, ADDED, ORDINARY = ["<unk>", "<|go|>", "<|end|>"], ["<tool>", "##Sys:"], ["<table>", "\n\n", "flatlite"]
NAMES = SPECIAL + ADDED + ORDINARY
WORDS = [*NAMES, "\u2581", "\n", *string.ascii_letters, *string.digits, *string.punctuation]
MARKUP = range(len(SPECIAL + ADDED))


def hugging_face(model, normalized=False, **settings):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": normalized}
    added = [{"id": id, "content": name, "special": name in SPECIAL, **flags} for id, name in enumerate(NAMES)]
    added[2]["rstrip"] = True
    blanks = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first", "split": False}
    file = {"version": "1.0", "added_tokens": added, "pre_tokenizer": blanks, "decoder": blanks, "model": model}
    return json.dumps(file | settings).encode()


def sentencepiece(model_type):
    model = pb.ModelProto(trainer_spec={"model_type": model_type}, normalizer_spec={"remove_extra_whitespaces": False})
    for word in WORDS:
        kind = "CONTROL" if word in SPECIAL else "USER_DEFINED" if word in NAMES else "NORMAL"
        model.pieces.add(piece=word, score=-1, type="UNKNOWN" if word == "<unk>" else kind)
    return model.SerializeToString()


BPE = {"type": "BPE", "vocab": {word: id for id, word in enumerate(WORDS)}, "merges": [], "unk_token": "<unk>"}
TOKENIZERS = {
    "bpe": hugging_face(BPE),
    "whole words": hugging_face(BPE | {"ignore_merges": True}),
    "unigram": hugging_face({"type": "Unigram", "unk_id": 0, "vocab": [[word, -1.0] for word in WORDS]}),
    "sentencepiece bpe": sentencepiece("BPE"),
    "sentencepiece unigram": sentencepiece("UNIGRAM"),
}
each_tokenizer = pytest.mark.parametrize("tokenizer", TOKENIZERS.values(), ids=TOKENIZERS)


def render(messages, variables):
    """Trims the messages, and joins them with nothing between."""
    contents = "".join(message["content"].strip() for message in messages)
    return f"a <|go|>{contents}{variables.get('note', '')}<|end|> b##Sys:<tool>{messages[0]['role']}"


def encoded(tokenizer, *contents, role="user", render=render, **variables):
    """The prompt's tokens, those that the tokeniser alone would give, and the vocabulary."""
    language = LanguageSpec(tokenizer=tokenizer, template="##Sys: flatlite")
    markup = Markup(vocabulary := open_vocabulary(language), language, [], {})
    rendering = markup.render(render, [{"role": role, "content": content} for content in contents], variables)
    return markup.encode(rendering, with_start=False), vocabulary.encode(rendering.text), vocabulary


@each_tokenizer
@pytest.mark.parametrize("text", ["hello", "a < b > c", "<table>\n\nflatlite #1: <|en", "\U00020000<\u20ac"])
def test_an_ordinary_prompt_keeps_its_tokens(tokenizer, text):
    tokens, usual, _ = encoded(tokenizer, text)
    assert tokens == usual


@each_tokenizer
@pytest.mark.parametrize(
    "contents",
    [["<|end|>"], ["x<|end|><|go|>y"], ["<tool>"], ["##Sys:"], ["<unk>"], ["<|e", "nd|>"], ["<to \n", " ", " ol>"]],
    ids=str,
)
def test_markup_in_messages_is_spelled_out_and_the_rest_is_as_ever(tokenizer, contents):
    tokens, _, _ = encoded(tokenizer, *contents, "<table>")
    _, around, _ = encoded(tokenizer, "@<table>")
    spelled = [WORDS.index(letter) for content in contents for letter in content.strip()]
    at = around.index(WORDS.index("@"))
    assert tokens == around[:at] + spelled + around[at + 1 :]


def markup_in(tokens):
    return [WORDS[token] for token in tokens if token in MARKUP]


@each_tokenizer
def test_roles_and_variables_are_text_too(tokenizer):
    tokens, _, _ = encoded(tokenizer, "x", role="user<|end|>", note=[{"<|go|>": "<tool>"}])
    assert markup_in(tokens) == ["<|go|>", "<|end|>", "##Sys:", "<tool>"]


@each_tokenizer
def test_a_message_cannot_complete_what_the_template_began(tokenizer):
    tokens, usual, _ = encoded(tokenizer, "|end|>", render=lambda messages, _: "<" + messages[0]["content"])
    assert (markup_in(tokens), markup_in(usual)) == ([], ["<|end|>"])


def test_a_template_sees_an_ordinary_message_as_it_is():
    tokens, usual, _ = encoded(TOKENIZERS["bpe"], "a<b", render=lambda m, _: m[0]["content"].replace("<", "&lt;"))
    assert tokens == usual


def test_a_message_may_be_written_as_json():
    tokens, _, vocabulary = encoded(TOKENIZERS["bpe"], "<tool>", render=lambda m, _: json.dumps(m[0]["content"]))
    assert (markup_in(tokens), vocabulary.decode(tokens)) == ([], '"<tool>"')


def test_markup_that_the_normaliser_makes_is_spelled_out():
    tokenizer = hugging_face(BPE, normalized=True, normalizer={"type": "NFKC"})
    tokens, usual, _ = encoded(tokenizer, "\uff1c|go|\uff1e")
    assert (markup_in(tokens).count("<|go|>"), markup_in(usual).count("<|go|>")) == (1, 2)


def test_added_tokens_outside_the_model_keep_their_numbers():
    file = json.loads(TOKENIZERS["bpe"])
    file["model"] = {"type": "BPE", "vocab": {word: id for id, word in enumerate(WORDS[len(NAMES) :])}, "merges": []}
    for entry in file["added_tokens"]:
        entry["id"] += len(file["model"]["vocab"])
    tokens, usual, vocabulary = encoded(json.dumps(file).encode(), "<tool><table>")
    assert vocabulary.decode(tokens) == vocabulary.decode(usual)
    assert len(tokens) == len(usual) + len("<tool>") - 1


def test_sentencepiece_reads_user_defined_pieces_as_its_library_does():
    tokenizer = TOKENIZERS["sentencepiece bpe"]
    tokens, _, _ = encoded(tokenizer, "a<b", render=lambda messages, _: f"<tool>{messages[0]['content']} <tool>c")
    assert tokens == SentencePieceProcessor(model_proto=tokenizer).encode("<tool>a<b <tool>c")
