"""A reply's thinking, answer and stops, wherever the tokens cut its text."""

from types import SimpleNamespace

import pytest

from flatlite.generation.streaming import Detokenizer, ReplyText, ThinkingSplitter, without_thinking

THINK = {"<think>": "</think>"}


@pytest.mark.parametrize("size", [1, 2, 3, 5, 99])
@pytest.mark.parametrize(
    ("prompt", "written", "stops", "thinking", "answer"),
    [
        ("", "<think>hm</think>\n\nYes\n", [], "hm", "Yes\n"),
        ("a<think>\n", "hm</think>Yes", [], "hm", "Yes"),
        ("<think>\n\n</think>\n\n", "\nYes <thin", [], "", "\nYes <thin"),
        ("", "<think>cut sho</th", [], "cut sho</th", ""),
        ("", "a<think>b</think>c<think>d</think>e", [], "bd", "ace"),
        ("", "<think>no. </think>Yes. No<think>x", [". "], "no. ", "Yes"),
        ("", "aaab", ["aab", "b"], "", "a"),
        ("", "a\U0001f600b", ["b", "ac"], "", "a\U0001f600"),
        ("", "ab<thi", ["thi"], "", "ab<"),
        ("", "abEND cd", ["bE", "c"], "", "ab"),
        ("", "<think>abEND cd", [], "ab", ""),
    ],
)
def test_a_reply_is_divided_the_same_way_by_tokens_of_any_size(prompt, written, stops, thinking, answer, size):
    data = written.encode()
    parts = [data[start : start + size] for start in range(0, len(data), size)]
    vocabulary = SimpleNamespace(decode=lambda tokens: b"".join(parts[t] for t in tokens).decode(errors="replace"))
    text = ReplyText(Detokenizer(vocabulary, []), ThinkingSplitter(THINK, prompt), ["END"], stops)
    pieces = [piece for token in range(len(parts)) if not text.has_stopped for piece in text.add(token)]
    pieces += text.finish()
    assert "".join(piece.text for piece in pieces if piece.is_thinking) == thinking
    assert "".join(piece.text for piece in pieces if not piece.is_thinking) == answer


def test_only_thinking_that_opens_a_reply_leaves_the_history():
    assert without_thinking("<think>hm</think>\n\nYes", THINK) == "Yes"
    assert without_thinking("\nWrite <think>, then </think>", THINK) == "\nWrite <think>, then </think>"
