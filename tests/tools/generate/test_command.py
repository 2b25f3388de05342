import json
import re
import sys
from contextlib import ExitStack

import pytest

from tests.support.language_models import Toy, litertlm, tokenizer_json, tokens

TOY = Toy()


@pytest.fixture
def typed(monkeypatch, tmp_path):
    """Puts bytes on standard input."""

    def pipe(data):
        (tmp_path / "typed").write_bytes(data)
        monkeypatch.setattr(sys, "stdin", files.enter_context(open(tmp_path / "typed")))  # noqa: SIM115

    with ExitStack() as files:
        yield pipe


def test_the_reply_is_printed_as_text_and_its_speed_apart(cli, tmp_path):
    path = litertlm(tmp_path, Toy(script=tokens("Hi\n\t\x1b[2J\r\x9b\u202e", "</s>")).build())
    code, out, err = cli("generate", path, "Hello")
    assert (code, out) == (0, "Hi\n\t\\x1b[2J\\r\\x9b\\u202e\n")
    assert re.fullmatch(r"prompt: 11 new tokens in .*s; reply: 14 tokens, [\d.]+ a second\n", err)
    assert cli("generate", path, "Hello", "--max-tokens", 1).err.endswith("1 token; cut short by --max-tokens\n")
    assert cli("generate", path, "Hello", "--json").json["text"] == "Hi\n\t\x1b[2J\r\x9b\u202e"


def test_a_prompt_arrives_as_it_was_written(cli, tmp_path, typed):
    (tmp_path / "bare.tflite").write_bytes(TOY.build())
    (tmp_path / "tokenizer.json").write_text(tokenizer_json(), "utf-8")
    typed("-1 +\r\né\r\n".encode("utf-16"))
    for prompt in "-1 +\né", "-":
        reply = cli("generate", "bare.tflite", prompt, "--tokenizer", ".", "--raw", "--max-tokens", 5, "--json").json
        assert (*reply["tokens"], reply["stop_reason"]) == (*TOY.greedy(tokens("-1 +\né"), 5), "max_tokens")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_conversation_keeps_its_turns_until_the_cache_is_full(encoding, cli, tmp_path, typed):
    typed("first\r\n\r\nnext!\r\nthird one here\r\nlast!".encode(encoding))
    code, out, err = cli(
        "generate", litertlm(tmp_path, Toy(script=tokens("ok", "</s>")).build()), "--system", "S", "--json"
    )
    replies = [(r["text"], r["prompt_tokens"], r["cached_tokens"]) for r in map(json.loads, out.splitlines())]
    assert (code, replies) == (0, [("ok", 15, 0), ("ok", 28, 17), ("ok", 50, 30), ("o", 63, 52)])
    typed(b"first\nnext!\n" + b"x" * 32 + b"\n" + b"y" * 60)
    code, out, err = cli("generate", tmp_path / "model.litertlm")
    assert (code, out) == (1, "ok\n" * 3)
    assert err.splitlines()[2] == "the oldest 2 messages are left out, as the model's cache is full"
    assert "error: the prompt has 66 tokens, and the model's cache holds 64" in err


def test_thinking_goes_to_standard_error_and_not_into_the_next_turn(cli, tmp_path, typed):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}{% if think %}({% endif %}"
    metadata = f'channels {{ start: "(" end: ")" }} jinja_prompt_template: "{template}"'
    path = litertlm(tmp_path, Toy(script=tokens("hm)ok!", "</s>")).build(), metadata)
    code, out, err = cli("generate", path, "q", "--set", "think=true", "--stop", "!", "--stop", "?")
    assert (code, out, err.splitlines()[0]) == (0, "ok\n", "hm")
    for value in "false", "False", "0", "[]", "":
        assert cli("generate", path, "q", "--set", f"think={value}", "--repetition-penalty", 1.1).out == "hm)ok!\n"
    typed(b"q\nr\n")
    replies = map(json.loads, cli("generate", path, "--set", "think=yes", "--json").out.splitlines())
    assert [(reply["thinking"], reply["prompt_tokens"]) for reply in replies] == [("hm", 2), ("hm", len("qok!r("))]
    assert "NAME=VALUE" in cli("generate", path, "q", "--set", "think").error


def test_a_stop_string_may_be_a_negative_number(cli, tmp_path):
    path = litertlm(tmp_path, Toy(script=tokens("x=-1;", "</s>")).build())
    assert cli("generate", path, "q", "--stop", "-1").out == "x=\n"


def test_failures_name_their_cause(cli, tmp_path, difference):
    path = litertlm(tmp_path, TOY.build())
    (tmp_path / "cut.litertlm").write_bytes(path.read_bytes()[:-99])
    assert "damaged or cut short" in cli("generate", "cut.litertlm", "x").error
    assert "no signature 'decode'" in cli("generate", difference, "x").error
    assert "could not open" in cli("generate", "absent.litertlm", "x").error
    assert "give a PROMPT" in cli("generate", path, "--raw").error
    for option, value in ("--max-tokens", 0), ("--top-p", 2), ("--temperature", "nan"), ("--seed", -1):
        assert option[2:] in cli("generate", path, "x", option, value).error


def test_the_other_commands_open_the_container(cli, tmp_path):
    path = litertlm(tmp_path, TOY.build())
    assert "prefill_16" in cli("inspect", path).out
    assert "DYNAMIC_UPDATE_SLICE" in cli("compare", path, "--signature", "decode").out
    assert len(cli("bench", path, "--vs", "litert", "--seconds", "0.01", "--json").json["runtimes"]) == 2
