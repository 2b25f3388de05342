"""Tokenising a conversation so that only the chat template's own markup becomes special tokens.

A template gives one string, which does not say where each character came from. Nor is it enough to search the messages
for markup, since a template may trim them and join them. So the conversation is rendered a second time, *masked*: in
the messages, each character with which a markup token begins or ends is replaced by a stand-in. Whatever markup that
rendering has is the template's own.

- If the messages have no such character, or the real rendering has no other markup, it is tokenised as usual.
- Otherwise the template's markup gets secret names, the stand-ins are put back, and the text goes to a copy of the
  tokeniser that knows its markup only by those names. The text is not cut up, so a tokeniser's rules for the blanks
  around special tokens apply as they always do.
"""

import itertools
import json
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from flatlite.generation.formats import Messages
from flatlite.generation.vocabulary import AddedToken, Vocabulary, any_of
from flatlite.schema.language_model import LanguageSpec

FIRST_STAND_IN = 0x20000  # rare ideographs, which are printable and have no case, so that filters leave them alone

_BRACKETED = re.compile(r"<.+>|\[.+\]")
# Gemma's vocabulary, for one, has tokens for these. They are how it reads a web page, and are no markup.
# <s> is left out, since it usually starts a sequence.
_HTML_TAG = re.compile(
    r"</?(a|b|blockquote|body|br|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|ol|p|pre|span|strong|sub|sup"
    r"|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)

Render = Callable[[Messages, Mapping[str, Any]], str]


class Rendering(NamedTuple):
    """A conversation's prompt, as it is and masked."""

    text: str
    masked: str
    stand_ins: Mapping[str, str]  # for each masked character


class Markup:
    """A model's markup tokens, and the tokeniser that keeps them out of messages.

    `stops` and `thinking` are the markers that end a reply, and that enclose its thinking.
    """

    def __init__(
        self, vocabulary: Vocabulary, language: LanguageSpec, stops: Sequence[str], thinking: Mapping[str, str]
    ) -> None:
        self._vocabulary = vocabulary
        markers = {*stops, *thinking, *thinking.values()}
        affixes = itertools.chain(*language.affixes.values())
        format_text = "\n".join(
            [language.template, language.preamble, *affixes, *map(str, language.variables.values())]
        )
        self._tokens = {
            added.name: added.token for added in vocabulary.added_tokens if _is_markup(added, format_text, markers)
        }
        edges = {name.strip()[0] + name.strip()[-1] for name in self._tokens}
        edges |= {start.strip()[:1] for start in thinking}  # so that a message cannot open the reply's thinking
        self._edges = set(_folded("".join(edges)))

    def render(self, render: Render, messages: Messages, variables: Mapping[str, Any]) -> Rendering:
        """Render the conversation, and render it masked if that could differ.

        Variables are text too, but for those that name a token, as `bos_token` does.
        """
        text = render(messages, variables)
        given = json.dumps([messages, variables], ensure_ascii=False)
        risky = sorted(character for character in set(given) if self._edges.intersection(_folded(character)))
        stand_ins = _stand_ins(risky, taken=set(text))
        table = str.maketrans(stand_ins)
        masked_messages = [
            {"role": _masked(message["role"], table), "content": message["content"].translate(table)}
            for message in messages
        ]
        masked_variables = {
            name: value if name.endswith("_token") else _masked(value, table) for name, value in variables.items()
        }
        if masked_messages == messages and masked_variables == variables:
            return Rendering(text, text, {})
        return Rendering(text, render(masked_messages, masked_variables), stand_ins)

    def encode(self, rendering: Rendering, *, with_start: bool) -> list[int]:
        """The prompt's tokens, in which any markup that came from a message is spelled as ordinary text."""
        if not self._has_foreign_markup(rendering):
            return self._vocabulary.encode(rendering.text, with_start=with_start)
        secret_names, renamed_vocabulary = self._renamed
        text = self._pattern.sub(lambda name: secret_names[name[0]], rendering.masked)
        for character, stand_in in rendering.stand_ins.items():
            text = text.replace(stand_in, character)
            escaped = json.dumps(stand_in)[1:-1]
            if escaped not in rendering.text:  # then it is from the filter `tojson`
                text = text.replace(escaped, json.dumps(character)[1:-1])
        return renamed_vocabulary.encode(text, with_start=with_start)

    def _has_foreign_markup(self, rendering: Rendering) -> bool:
        if rendering.text == rendering.masked:
            return False
        if self._pattern.findall(rendering.text) != self._pattern.findall(rendering.masked):
            return True
        # A tokeniser also finds markup in what it has normalised, such as full-width brackets.
        extra_tokens = Counter(self._vocabulary.encode(rendering.text))
        extra_tokens -= Counter(self._vocabulary.encode(rendering.masked))
        return not extra_tokens.keys().isdisjoint(self._tokens.values())

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return any_of(self._tokens)

    @cached_property
    def _renamed(self) -> tuple[dict[str, str], Vocabulary]:
        """A name for each markup token that no message can guess, and the tokeniser that goes by those names."""
        secret = os.urandom(16).hex()
        names = {name: f"<{secret}{token}>" for name, token in self._tokens.items()}
        return names, self._vocabulary.renamed(names)


def _is_markup(added: AddedToken, format_text: str, markers: set[str]) -> bool:
    """Whether a token is markup. Vocabularies also add tokens for ordinary text, such as words and runs of blanks."""
    name = added.name.replace("\u2581", " ").strip()  # SentencePiece's sign for a blank
    if not name:
        return False
    if added.is_special or added.name in markers:
        return True
    if _BRACKETED.fullmatch(name) and not _HTML_TAG.fullmatch(name):
        return True
    has_letters_and_signs = re.search(r"[^\W_]", name) and re.search(r"[^\w\s]", name)
    return bool(has_letters_and_signs) and added.name in format_text


def _folded(text: str) -> str:
    """The text without the differences that a tokeniser's normaliser may remove."""
    return unicodedata.normalize("NFKD", text).casefold()


def _stand_ins(characters: Iterable[str], taken: set[str]) -> dict[str, str]:
    """A different stand-in for each character, and none that is `taken`."""
    candidates = map(chr, range(FIRST_STAND_IN, sys.maxunicode + 1))
    return dict(zip(characters, itertools.filterfalse(taken.__contains__, candidates), strict=False))


def _masked(value: Any, table: Mapping[int, str]) -> Any:
    """A role or a variable's value, masked. A single word is a setting that the template compares, so it stays."""
    if isinstance(value, str):
        return value if value.isidentifier() else value.translate(table)
    if isinstance(value, list):
        return [_masked(item, table) for item in value]
    if isinstance(value, dict):
        return {_masked(key, table): _masked(item, table) for key, item in value.items()}
    return value
