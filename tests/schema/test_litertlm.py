"""Files that LiteRT-LM's builder wrote, whole and damaged."""

import struct
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flatlite import FlatliteError, Interpreter, Limits, ModelError
from flatlite.schema import read_model, source
from flatlite.schema.language_model import LanguageSpec, read_language
from tests.support.language_models import CHAT, litertlm, tokenizer_json
from tests.support.small_models import chain, floats, load, one_op

METADATA, TOKENIZER = 2**14, 2**15  # where the builder puts them


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return litertlm(tmp_path_factory.mktemp("container"), chain().build()).read_bytes()


def language(content):
    return read_language(memoryview(content), Limits())


def test_the_sections_are_what_the_builder_was_given(content):
    expected = LanguageSpec(tokenizer_json().encode(), start="<s>", stops=((2,),), template=CHAT)
    expected = replace(expected, prefers_parts=True, is_litert_lm=True)
    assert language(content) == (expected, {"tf_lite_prefill_decode": "tf_lite_prefill_decode"})
    assert load(content).run(floats([1, 2, 3]))["y"].tolist() == [[4, 6, 8]]


def test_one_of_several_models_is_chosen_by_its_role(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_READ_BYTES", 0)
    path = litertlm(tmp_path, chain().build(), embedder=one_op("NEG", [1, 3]).build())
    with pytest.raises(ModelError, match="holds 2 models: 'tf_lite_prefill_decode', 'tf_lite_embedder'"):
        Interpreter(path)
    assert Interpreter(path / "tf_lite_embedder").run(floats([1, 2, 3]))["y"].tolist() == [[-1, -2, -3]]


@pytest.mark.parametrize(
    ("at", "patch", "problem"),
    [
        (20, None, "cut short: it has only 20 bytes"),
        (60, None, "in the .litertlm header"),
        (TOKENIZER + 9, None, "damaged or cut short: its section 'hf_tokenizer'"),
        (8, b"\2", "has version 2."),
        (METADATA + 1, b"\xff\x7f", "in the container's metadata, a protobuf is damaged"),
        (TOKENIZER, struct.pack("<Q", 9), "does not unpack to its 9 bytes"),
        (TOKENIZER, struct.pack("<Q", 2**40), "metadata_bytes"),
        (TOKENIZER + 99, b"\0\0\0\0", "the container's tokeniser is damaged"),
    ],
)
def test_damage_is_named(at, patch, problem, content):
    with pytest.raises(FlatliteError, match=problem):
        language(content[:at] + patch + content[at + len(patch) :] if patch else content[:at])


@pytest.mark.filterwarnings("error")
@settings(max_examples=30 * settings().max_examples)
@given(st.randoms(use_true_random=False))
def test_any_damage_gives_a_result_or_our_own_error(content, random):
    damaged = bytearray(content)
    for _ in range(random.randint(1, 4)):
        start, size = random.choice([(8, 500), (METADATA, 130), (TOKENIZER, 20)])
        damaged[start + random.randrange(size)] = random.choice([0, 1, 127, 128, 255, random.randrange(256)])
    with suppress(FlatliteError):
        assert isinstance(language(damaged)[0], LanguageSpec)
    with suppress(FlatliteError):
        assert read_model(damaged).subgraphs
