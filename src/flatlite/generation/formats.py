"""The formats of a conversation for a model that has no chat template: that of its type, or its roles' affixes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from flatlite.base.errors import ArgumentError, ModelError
from flatlite.schema.language_model import LanguageSpec, Phrase

Messages = Sequence[Mapping[str, str]]

GEMMA_TURN = "<start_of_turn>"
GEMMA_TURN_TOKEN = 105  # from Gemma 3 on

# The types for which LiteRT-LM takes the affixes, or else the bare text. It refuses any other that has no format.
_PLAIN_TYPES = "", "generic_model", "qwen3", "qwen2p5", "gemma4", "fast_vlm"


def with_model_type(language: LanguageSpec, to_text: Callable[[Phrase], str]) -> LanguageSpec:
    """The settings, with the type that LiteRT-LM infers if its container names none: it knows Gemma by one token."""
    if language.is_litert_lm and not language.model_type and to_text((GEMMA_TURN_TOKEN,)) == GEMMA_TURN:
        return replace(language, model_type="gemma3")
    return language


def render_without_template(language: LanguageSpec, messages: Messages) -> str:
    """The prompt for these messages. As in LiteRT-LM, the format of the model's type comes before any affixes."""
    if language.model_type in _BUILT_IN:
        return _BUILT_IN[language.model_type](messages)
    if language.affixes:
        return _between_affixes(language, messages)
    if language.model_type not in _PLAIN_TYPES:
        raise ModelError(
            f"the container has no chat template, and no format is built in for its llm_model_type, "
            f"{language.model_type}: write the prompt's markup yourself, with --raw (in Python, raw=True)"
        )
    return "\n".join(message["content"] for message in messages)


def _between_affixes(language: LanguageSpec, messages: Messages) -> str:
    """Put each message between its role's prefix and suffix."""
    text = language.preamble
    for message in messages:
        prefix, suffix = language.affixes.get(message["role"], ("", "\n"))
        text += prefix + message["content"] + suffix
    answer_prefix, _ = language.affixes.get("assistant", ("", ""))
    return text + answer_prefix


def _gemma3(messages: Messages) -> str:
    """Gemma 3n's format, in which the roles must also alternate."""
    turns = messages[1:] if messages[0]["role"] == "system" else messages
    for position, message in enumerate(turns):
        if (message["role"] == "user") != (position % 2 == 0):
            raise ArgumentError("Gemma 3's format refuses these messages: the user must have every other turn")
    return _gemma3n(messages)


def _gemma3n(messages: Messages) -> str:
    """Gemma's turns. It has none for the system, whose text opens the first turn."""
    turns = [_role_and_text(message) for message in messages]
    if messages[0]["role"] == "system":
        if len(messages) == 1:
            raise ArgumentError("Gemma's format puts the system's text in the user's first turn, and there is none")
        first_role, first_text = turns[1]
        turns[:2] = [(first_role, f"{messages[0]['content']}\n\n{first_text}")]
    return _gemma_turns(turns)


def _function_gemma(messages: Messages) -> str:
    """Gemma's turns, with an opening system message as the developer's."""
    turns = [_role_and_text(message) for message in messages]
    first_role, first_text = turns[0]
    if first_role == "system":
        turns[0] = "developer", first_text
    return _gemma_turns(turns)


def _role_and_text(message: Mapping[str, str]) -> tuple[str, str]:
    """Gemma's name for a message's role, and its text with no white space around it."""
    role = message["role"]
    if role == "tool":
        raise ArgumentError("the role 'tool' needs a chat template, and the container has none")
    return "model" if role == "assistant" else role, message["content"].strip()


def _gemma_turns(turns: Sequence[tuple[str, str]]) -> str:
    history = "".join(f"{GEMMA_TURN}{role}\n{text}<end_of_turn>\n" for role, text in turns)
    return f"{history}{GEMMA_TURN}model\n"


_BUILT_IN = {"gemma3": _gemma3, "gemma3n": _gemma3n, "function_gemma": _function_gemma}
