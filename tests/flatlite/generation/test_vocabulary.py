"""Hugging Face's tokenisers, whose interface changed at version 1.0. `make test-lowest` runs this on an older one."""

import json

from flatlite.generation.vocabulary import open_vocabulary
from flatlite.schema.language_model import LanguageSpec
from tests.support.language_models import tokenizer_json, tokens


def vocabulary_with(**settings):
    return open_vocabulary(LanguageSpec(tokenizer=json.dumps(json.loads(tokenizer_json()) | settings).encode()))


def test_special_tokens_are_read_from_their_text_and_written_as_it():
    vocabulary = vocabulary_with()
    assert vocabulary.encode("<turn>hi</s>") == tokens("<turn>", "hi", "</s>")
    assert vocabulary.decode(tokens("<turn>", "hi", "</s>")) == "<turn>hi</s>"


def test_a_prompt_is_neither_padded_nor_truncated_whatever_the_file_asks():
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 16}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<pad>"}
    assert vocabulary_with(truncation=truncation, padding=padding).encode("hello") == tokens("hello")
