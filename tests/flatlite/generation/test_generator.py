"""`TextGenerator`, on models whose scores have a formula, and beside LiteRT on converted ones."""

import errno
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRt
from sentencepiece import SentencePieceProcessor

from flatlite import ArgumentError, ArgumentTypeError, FlatliteError, LimitError, Limits, ModelError
from flatlite.compiled_model import CompiledModel
from flatlite.generation import TextGenerator
from flatlite.generation.decoder import CachedDecoder
from tests.support.language_models import (
    CHAT,
    SIZE,
    Toy,
    letter,
    litertlm,
    protobuf,
    sentencepiece_model,
    task,
    tokenizer_json,
    tokens,
)
from tests.support.small_models import chain

TOY = Toy()
TEXT = "The quick brown fox jumps over the lazy dog, and then over it again."


def reciting(folder, *parts, metadata=None):
    return TextGenerator(litertlm(folder, Toy(script=tokens(*parts)).build(), metadata))


@pytest.fixture
def asked(monkeypatch):
    """The tokens that each step was given."""
    seen, logits = [], CachedDecoder.logits
    monkeypatch.setattr(CachedDecoder, "logits", lambda self, ids, pad: seen.append(ids) or logits(self, ids, pad))
    return seen


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"prefills": ()},
        {"prefills": (16, 48, 128)},
        {"mask": np.bool_},
        {"mask": None},
        {"summing": True},
        {"fed": "embeddings"},
    ],
    ids=str,
)
def test_each_layout_gives_the_formula_s_tokens_whatever_was_cached(layout, tmp_path):
    generator = TextGenerator(litertlm(tmp_path, TOY.build(**layout), embedder=TOY.embedder()))
    assert generator.cache_length == 64
    for text in [TEXT[:n] for n in (0, 3, 15, 16, 17, 40, 58, 30)] + [TEXT[:50] + "?" * 9, TEXT[1:57]]:
        assert generator.generate(text, raw=True, max_tokens=4).tokens == TOY.greedy(tokens("<s>", text), 4)


def test_long_prompts_are_prefilled_and_known_tokens_are_not_run_again(tmp_path, monkeypatch):
    generator, keys, run = TextGenerator(litertlm(tmp_path, TOY.build((16, 32)))), [], CompiledModel.run_by_name
    monkeypatch.setattr(
        CompiledModel, "run_by_name", lambda self, key, *maps: keys.append(key) or run(self, key, *maps)
    )
    first = generator.generate(TEXT[:42], raw=True, max_tokens=1)
    second = generator.generate(TEXT[:43], raw=True, max_tokens=1)
    assert keys == ["prefill_32", "prefill_16", "decode", "decode"]
    assert [(reply.prompt_tokens, reply.cached_tokens) for reply in (first, second)] == [(43, 0), (44, 43)]


def test_threads_and_interrupted_runs_leave_the_cache_right(tmp_path, monkeypatch):
    generator, run = TextGenerator(litertlm(tmp_path, TOY.build(summing=True))), CompiledModel.run_by_name

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CompiledModel, "run_by_name", interrupted)
        with pytest.raises(KeyboardInterrupt):
            generator.generate(TEXT[:30], raw=True)
    texts = [TEXT[n : n + 20] for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda text: generator.generate(text, raw=True, max_tokens=9).tokens, texts)
    assert list(replies) == [TOY.greedy(tokens("<s>", text), 9) for text in texts]


def test_text_streams_in_whole_characters_until_a_stop_token(tmp_path):
    pieces = []
    reply = reciting(tmp_path, "H\u00e9\U0001f600", "<turn>", "!", "</s>").generate("x", on_text=pieces.append)
    assert pieces == ["H", "\u00e9", "\U0001f600", "<turn>", "!"]
    assert (reply.text, reply.stop_reason, len(reply.tokens)) == ("".join(pieces), "stop_token", 9)


@pytest.mark.parametrize(
    ("stops", "text"),
    [
        ('stop_tokens { token_str: "cde" }', "ab"),
        ('stop_tokens { token_str: "cdX" } stop_tokens { token_str: "g" }', "abcdef"),
        (f"stop_tokens {{ token_ids {{ ids: {tokens('ef')} }} }}", "abcd"),
        ('stop_tokens { token_str: "g</s>\\n" } stop_tokens { token_str: "</s>" }', "abcdefg"),
        ("max_num_tokens: 64", "abcdefg"),
        (f"suppress_tokens {{ ids: {tokens('d')} }} stop_tokens {{ token_str: 'ca' }}", "ab"),
    ],
)
def test_no_part_of_a_stop_is_written(stops, text, tmp_path):
    pieces = []
    assert reciting(tmp_path, "abcdefg", "</s>", metadata=stops).generate("x", on_text=pieces.append).text == text
    assert "".join(pieces) == text


def test_a_stop_string_ends_the_answer(tmp_path):
    generator = reciting(tmp_path, "Abcdefg", "</s>")
    replies = [generator.generate("x", stop=stop) for stop in ("cd", ["gh", "f"], ["gh"])]
    expected = [("Ab", "stop_string"), ("Abcde", "stop_string"), ("Abcdefg", "stop_token")]
    assert [(reply.text, reply.stop_reason) for reply in replies] == expected


def test_the_repetition_penalty_counts_the_prompt_and_the_reply(tmp_path):
    sequence = tokens("<s>", TEXT[:30])
    for _ in range(20):
        logits = TOY.logits(sequence)
        for token in set(sequence):
            logits[token] *= 1 / 1.5 if logits[token] > 0 else 1.5
        sequence.append(int(logits.argmax()))
    generator = TextGenerator(litertlm(tmp_path, TOY.build()))
    reply = generator.generate(TEXT[:30], raw=True, max_tokens=20, repetition_penalty=1.5)
    assert reply.tokens == tuple(sequence[31:]) != TOY.greedy(sequence[:31], 20)


@pytest.mark.parametrize("summing", [False, True])
def test_a_stream_may_be_left_and_taken_up_at_any_point(summing, tmp_path, asked):
    generator = TextGenerator(litertlm(tmp_path, TOY.build(summing=summing)))
    one, other = (generator.stream(text, raw=True, max_tokens=12) for text in (TEXT[:20], TEXT[5:30]))
    assert not asked
    first, _ = next(one), next(other)
    other.close()
    assert (list(other), other.reply, one.reply) == ([], None, None)
    assert generator.generate("x", raw=True, max_tokens=5).tokens == TOY.greedy(tokens("<s>", "x"), 5)
    assert "".join(piece.text for piece in [first, *one, *one]) == one.reply.text
    assert one.reply.tokens == TOY.greedy(tokens("<s>", TEXT[:20]), 12)


THINKER = """channels { channel_name: "thought" start: "(" end: ")" } jinja_prompt_template:
    "{% for m in messages %}{{ m.content }}{% endfor %}{% if opened %}({% endif %}" """


def test_thinking_is_given_apart_and_stays_out_of_the_history(tmp_path, asked):
    generator, thought, said = reciting(tmp_path, "a(hm)\nok", "</s>", metadata=THINKER), [], []
    history = [{"role": "user", "content": "(x)"}, {"role": "assistant", "content": "(y)z"}]
    reply = generator.generate(
        [*history, {"role": "user", "content": "q"}], on_text=said.append, on_thinking=thought.append
    )
    assert (reply.thinking, reply.text) == ("".join(thought), "".join(said)) == ("hm", "a\nok")
    assert asked[0] == tokens("(x)zq")
    assert generator.generate("q", raw=True).text == "a(hm)\nok"


def test_only_the_template_can_open_the_thinking(tmp_path):
    generator = reciting(tmp_path, "hm)ok", "</s>", metadata=THINKER)
    assert generator.generate("q", variables={"opened": True}).text == "ok"
    assert generator.generate("q(").text == "hm)ok"


def test_markup_in_a_message_is_text_but_not_in_a_raw_prompt(tmp_path, asked):
    generator = TextGenerator(litertlm(tmp_path, TOY.build()))
    generator.generate([{"role": "assistant", "content": "<turn>"}, {"role": "user", "content": "</s>"}], max_tokens=1)
    generator.generate("<turn>x", raw=True, max_tokens=1)
    assert asked[0] == tokens("<s>", "<turn>", "a<turn>", "</s>", "<turn>", "u</s>", "</s>", "<turn>", "a")
    assert asked[1] == tokens("<s>", "<turn>", "x")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"stop": ""}, "must not be empty"),
        ({"stop": [1]}, "stop must be"),
        ({"repetition_penalty": 0}, "repetition_penalty must be"),
        ({"variables": ["a"]}, "must be a dict"),
        ({"variables": {"a": object()}}, "JSON values"),
        ({"variables": {"a": "\udcff"}}, "JSON values"),
        ({"variables": {"messages": []}}, "cannot be set"),
        ({"variables": {"a": 1}, "raw": True}, "a raw prompt does not use"),
    ],
)
def test_a_stream_refuses_wrong_arguments_at_once(arguments, problem, tmp_path):
    with pytest.raises(FlatliteError, match=problem):
        TextGenerator(litertlm(tmp_path, TOY.build())).stream("q", **arguments)


def test_a_reply_ends_where_the_cache_does_and_a_longer_prompt_is_refused(tmp_path):
    generator = TextGenerator(litertlm(tmp_path, TOY.build()))
    reply = generator.generate(TEXT[:60], raw=True, max_tokens=99)
    assert (reply.tokens, reply.stop_reason) == (TOY.greedy(tokens("<s>", TEXT[:60]), 3), "cache_full")
    for text, size in (TEXT[:63], "64 tokens"), ("x" * 10**6, "1,000,000 characters"):
        with pytest.raises(ArgumentError, match=f"has {size}, and the model's cache holds 64"):
            generator.generate(text, raw=True)


def test_a_seed_repeats_its_sample(tmp_path):
    generator = TextGenerator(litertlm(tmp_path, TOY.build()))
    one, again, other = (generator.generate("x", raw=True, seed=seed, max_tokens=20).tokens for seed in (0, 0, 1))
    assert one == again != other


TURNS = [{"role": role, "content": text} for role, text in (("user", "a"), ("assistant", "b"), ("user", "c"))]
AFFIXES = 'user { prefix: "[" suffix: "]" } model { prefix: "(" suffix: ")" }'


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (None, ["<s>", "<turn>", "ua", "</s>", "<turn>", "ab", "</s>", "<turn>", "uc", "</s>", "<turn>", "a"]),
        (f"start_token {{ token_ids {{ ids: 1 }} }} prompt_templates {{ {AFFIXES} }}", ["<s>", "[a](b)[c]("]),
        (
            "stop_tokens { token_ids { ids: 2 } } "
            'jinja_prompt_template: "{% for m in messages %}{{ m.content }}{% endfor %}{{ eos_token }}"',
            ["abc", "</s>"],
        ),
        ("max_num_tokens: 64", ["a\nb\nc"]),
    ],
)
def test_the_container_says_how_a_conversation_is_written(metadata, expected, tmp_path, asked):
    TextGenerator(litertlm(tmp_path, TOY.build(), metadata)).generate(TURNS, max_tokens=1)
    assert asked == [tokens(*expected)]


USER, MODEL = protobuf((2, "x"), (3, "y")), protobuf((2, "z"), (3, "<turn>"))
NEWER = protobuf((1, protobuf((1, "x"), (2, "y"))), (2, protobuf((1, "z"), (2, "<turn>"))))


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ([(6, "<s>"), (5, "<turn>"), (8, protobuf((1, "q"), (2, "x"), (3, "<turn>z")))], "qxa<turn>zb<turn>xc<turn>z"),
        ([(2, 99), (4, 1), (5, "<turn>"), (17, protobuf((1, USER), (2, MODEL)))], "xayzb<turn>xcyz"),
        ([(1, protobuf((2, "<s>"))), (2, protobuf((2, "<turn>"))), (3, NEWER)], "xayzb<turn>xcyz"),
    ],
)
def test_a_task_file_has_sentencepiece_and_either_kind_of_metadata(metadata, expected, tmp_path, asked):
    oracle = SentencePieceProcessor(model_proto=(pieces := sentencepiece_model()))
    model = Toy(script=oracle.piece_to_id([*"▁dog", "</s>", "<turn>"])).build()
    assert TextGenerator(task(tmp_path, model, pieces, protobuf(*metadata))).generate(TURNS).text == " dog</s>"
    assert asked[0] == oracle.encode(expected, add_bos=True)


def test_sentencepiece_may_be_given_a_letter_for_each_byte(tmp_path, asked):
    spelled = "".join(map(letter, "a \u20ac".encode()))
    oracle = SentencePieceProcessor(model_proto=(pieces := sentencepiece_model(spelled, add_dummy_prefix=False)))
    model = Toy(script=oracle.encode(spelled, add_eos=True)).build()
    generator = TextGenerator(task(tmp_path, model, pieces, protobuf((5, "</s>"), (7, b"\1"))))
    assert generator.generate("a \u20ac</s>", raw=True).text == "a \u20ac"
    assert asked[0] == oracle.encode(spelled, add_bos=True, add_eos=True)


@pytest.fixture
def bare(tmp_path):
    (tmp_path / "bare.tflite").write_bytes(Toy(script=tokens("xyz", "</s>")).build())
    (tmp_path / "tokenizer.json").write_text(tokenizer_json(), "utf-8")
    return tmp_path / "bare.tflite"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "template", [CHAT, [{"name": "tools", "template": "?"}, {"name": "default", "template": CHAT}], None]
)
def test_a_bare_model_takes_its_checkpoint_s_template_and_stops(template, encoding, bare, tmp_path, asked):
    files = {
        "tokenizer.json": tokenizer_json(),
        "tokenizer_config.json": json.dumps({"bos_token": {"content": "<s>"}, "chat_template": template}),
        "generation_config.json": json.dumps({"eos_token_id": tokens("z")}),
        **({} if template else {"chat_template.jinja": CHAT + "\n"}),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert TextGenerator(bare, tmp_path).generate("q").text == "xy"
    assert asked[0] == tokens("<s>", "<turn>", "uq", "</s>", "<turn>", "a")


def test_text_is_generated_with_no_thread_to_spare(bare, tmp_path, spare_threads):
    refused = spare_threads(0)
    assert TextGenerator(bare, tmp_path / "tokenizer.json", num_threads=2).generate("q").text == "xyz"
    assert refused


def test_a_template_is_refused_where_no_process_can_start(bare, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    (tmp_path / "chat_template.jinja").write_text(CHAT)
    monkeypatch.setattr(subprocess, "Popen", refuse)
    generator = TextGenerator(bare, tmp_path)
    with pytest.raises(LimitError, match=r"none can start.*raw=True"):
        generator.generate("q")
    assert generator.generate("q", raw=True, max_tokens=3).text == "xyz"


def test_a_tokeniser_alone_stops_at_the_usual_tokens(bare, tmp_path):
    assert TextGenerator(bare, tmp_path / "tokenizer.json").generate("q").text == "xyz"


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("tokenizer.json", "", "is empty"),
        ("tokenizer.json", tokenizer_json()[:500], "the tokeniser is damaged"),
        ("tokenizer.json", "a list of words", "neither a tokenizer.json nor a SentencePiece"),
        ("tokenizer.json", tokenizer_json().replace('"q": 117', f'"q": {SIZE}'), "is not this model's"),
        ("tokenizer_config.json", "{,}", r"tokenizer_config.json' is not valid JSON"),
        ("config.json", "[]", "not a JSON object"),
        ("config.json", json.dumps({"eos_token_id": [2] * 1001}), "at most 1,000 stop tokens"),
    ],
    ids=range(7),
)
def test_a_faulty_checkpoint_is_named(name, content, problem, bare, tmp_path):
    (tmp_path / name).write_text(content, "utf-8")
    with pytest.raises(ModelError, match=problem):
        TextGenerator(bare, tmp_path).generate("q")


def test_what_is_missing_is_named(bare, tmp_path, monkeypatch):
    with pytest.raises(ArgumentError, match="holds no tokeniser: give --tokenizer"):
        TextGenerator(bare)
    with pytest.raises(ModelError, match="is not a file"):
        TextGenerator(bare, tmp_path / "absent.json")
    with pytest.raises(LimitError, match="metadata_bytes"):
        TextGenerator(litertlm(tmp_path, TOY.build()), limits=Limits(metadata_bytes=4000))
    generator = TextGenerator(tmp_path / "model.litertlm")
    generator.generate("q")  # which uses up the process that was started early
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if "-packages" not in entry])
    for attempt in lambda: TextGenerator(bare, tmp_path), lambda: generator.generate("q"):
        with pytest.raises(FlatliteError, match=r"pip install '\.\[generate\]'"):
            attempt()


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        (chain().build(), "no signature 'decode'"),
        (TOY.build(extra="picture"), "its 'decode' takes 'picture'"),
        (TOY.build(fed="embeddings"), "comes from a container's tf_lite_embedder"),
        (TOY.build(mask=np.int32), r"the 'mask' of its 'decode' is int32\[1, 1, 1, 64\]"),
        (TOY.build().replace(b"logits", b"scores"), "one token's 'logits'"),
    ],
    ids=range(5),
)
def test_an_unknown_layout_is_named(model, problem, tmp_path):
    with pytest.raises(ModelError, match=f"not laid out as a language model.*{problem}"):
        TextGenerator(litertlm(tmp_path, model))


def test_wrong_arguments_are_refused(bare, tmp_path):
    generator = TextGenerator(bare, tmp_path)
    for prompt in None, [], ["text"], b"text", [{"role": "user"}]:
        with pytest.raises(ArgumentTypeError, match="a prompt is"):
            generator.generate(prompt)
    for prompt, problem in ("", "is empty"), ("\udcff", "not valid UTF-8"):
        with pytest.raises(ArgumentError, match=problem):
            generator.generate(prompt)
    for name, value in {"max_tokens": 0, "temperature": np.nan, "top_k": 1.5, "top_p": 0, "seed": -1}.items():
        with pytest.raises(ArgumentError, match=f"{name} must be"):
            generator.generate("q", **{name: value})


@pytest.mark.parametrize("name", ["llama_f32", "qwen3_composites_f32"])
def test_a_converted_model_scores_as_litert_does_one_token_at_a_time(name, shared):
    path, prompt = str(shared / "transformers" / f"{name}.tflite"), list(range(100, 130))
    decode = LiteRt(path).get_signature_runner("decode")
    inputs = {name: np.zeros(x["shape"], x["dtype"]) for name, x in decode.get_input_details().items()}
    for at, token in enumerate(prompt):
        inputs["tokens"][:], inputs["input_pos"][:], seen = token, at, np.arange(64) <= at
        inputs["mask"][:] = seen if inputs["mask"].dtype == bool else np.where(seen, 0, -np.inf)
        inputs.get("param_tensor", np.empty(3))[..., :3] = at, at + 1, at + 1
        inputs |= decode(**inputs)
        expected = inputs.pop("logits").ravel()
    logits, _ = CachedDecoder(CompiledModel.from_file(path), lambda part: None).logits(prompt)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
