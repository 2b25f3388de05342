"""`TextGenerator`: from a prompt to a reply, by way of the chat template, the tokeniser, the decoder and a sampler."""

import json
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from flatlite.base.background import in_background
from flatlite.base.errors import ArgumentError, ArgumentTypeError, FlatliteError, ModelError
from flatlite.base.limits import Limits
from flatlite.generation.checkpoint import read_checkpoint
from flatlite.generation.formats import Messages, with_model_type
from flatlite.generation.markup import Markup, Rendering
from flatlite.generation.sampling import RepetitionPenalty, Sampler, check_count
from flatlite.generation.sandbox_process import Sandbox
from flatlite.generation.streaming import Detokenizer, Piece, ReplyText, ThinkingSplitter, without_thinking
from flatlite.generation.template import render
from flatlite.generation.vocabulary import USUAL_ENDS, open_vocabulary
from flatlite.schema.language_model import LanguageSpec, Phrase, read_language
from flatlite.schema.source import open_file, split_path

if TYPE_CHECKING:
    from flatlite.generation.decoder import CachedDecoder

MAX_STOPS = 1000
MAX_STOP_LENGTH = 256  # characters, or tokens
MAX_TOKEN_LENGTH = 256  # characters; a longer prompt than this allows is refused unread
MAX_TOKEN_ID = 2**31 - 1  # that a tokeniser library is given; a file may name any number

# The markers of thinking that count for a model that names none, if its template or its tokeniser has them.
USUAL_THINKING = {"<think>": "</think>", "[THINK]": "[/THINK]", "<|channel>thought": "<channel|>"}

StopReason = Literal["stop_token", "stop_string", "max_tokens", "cache_full"]


class PromptTooLongError(ArgumentError):
    """The KV cache has no room for the prompt."""


class MissingExtraError(FlatliteError, ImportError):
    """A library for tokenisers or templates is not installed."""


@dataclass(frozen=True)
class Reply:
    """What `TextGenerator.generate` wrote, why it stopped, and how fast it was."""

    text: str  # the answer
    tokens: tuple[int, ...]  # with those of the thinking, and without a last one that only says to stop
    stop_reason: StopReason
    prompt_tokens: int
    cached_tokens: int  # those of the prompt that an earlier call had left in the cache
    first_token_seconds: float
    tokens_per_second: float | None  # after the first
    thinking: str = ""


class ReplyStream:
    """An iterator over the pieces of a reply. `reply` is None until it is exhausted.

    The model runs only while a piece is asked for, and nothing is locked in between, so it may be dropped at any point.
    """

    def __init__(self, pieces: Generator[Piece, None, Reply]) -> None:
        self._pieces = pieces
        self.reply: Reply | None = None

    def __iter__(self) -> "ReplyStream":
        return self

    def __next__(self) -> Piece:
        try:
            return next(self._pieces)
        except StopIteration as end:
            self.reply = self.reply or end.value
            raise StopIteration from None

    def close(self) -> None:
        """Give no more pieces."""
        self._pieces.close()


class TextGenerator:
    """Writes text with a .litertlm or .task file, or with a bare model and the path of its tokeniser."""

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        tokenizer: str | os.PathLike[str] | None = None,
        *,
        num_threads: int | None = None,
        limits: Limits = Limits(),
        precision: str = "float32",
    ) -> None:
        if not isinstance(model_path, str | os.PathLike) or not isinstance(tokenizer, str | os.PathLike | None):
            raise ArgumentTypeError("a model and a tokeniser are given by their paths, as a str or a Path")
        if not isinstance(limits, Limits):
            raise ArgumentTypeError(f"limits must be a flatlite.Limits, not {type(limits).__name__}")
        check_count("num_threads", num_threads, 1)
        file, member = split_path(os.fspath(model_path))
        language, models = read_language(open_file(file).data, limits)
        member = member or models.get("tf_lite_prefill_decode", "")

        max_tokens = language.max_tokens
        if tokenizer is not None:
            given = read_checkpoint(Path(tokenizer), limits)
            has_own_settings = any(language.stops)
            language = replace(language, tokenizer=given.tokenizer) if has_own_settings else given
        self._sandbox = Sandbox()
        # A tokeniser takes longer to load than all the rest, and releases the GIL, so the rest is done meanwhile.
        with in_background(lambda: open_vocabulary(language)) as await_vocabulary:
            if language.template:
                self._sandbox.start_early()
            self._decoder = _load_decoder(file, member, models, num_threads or 1, limits, precision, max_tokens)
            if language.tokenizer:
                self._decoder.prepare()
        if not language.tokenizer:
            raise ArgumentError(
                f"{file!r} holds no tokeniser: give --tokenizer (in Python, tokenizer=) "
                "the checkpoint's folder, its tokenizer.json or its SentencePiece model"
            )
        with _needing_extra():
            self._vocabulary = await_vocabulary()

        language = with_model_type(language, self._to_text)
        self._start_tokens = self._to_tokens(language.start)
        self._stop_tokens, self._stop_texts = self._split_stops([stop for stop in language.stops if stop])
        self._language = replace(language, variables=self._template_variables(language))
        padding_tokens = [token for token in self._to_tokens(language.padding) if self._is_known(token)]
        self._padding = padding_tokens[0] if padding_tokens else 0
        self._suppressed = [token for token in language.suppressed if self._is_known(token)]
        self._thinking = self._thinking_markers(language)
        self._markup = Markup(self._vocabulary, self._language, self._stop_texts, self._thinking)

    @property
    def cache_length(self) -> int:
        """The most tokens of a prompt and its reply together."""
        return self._decoder.max_tokens

    def generate(
        self,
        prompt: str | Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        raw: bool = False,
        on_text: Callable[[str], object] | None = None,
        variables: Mapping[str, Any] | None = None,
        stop: str | Sequence[str] | None = None,
        repetition_penalty: float | None = None,
        on_thinking: Callable[[str], object] | None = None,
    ) -> Reply:
        """Answer a user's text, or a list of {"role": ..., "content": ...}. With `raw`, continue the text as it is.

        `on_text` is called with each piece of the answer as it is written, and `on_thinking` likewise.
        """
        pieces = self.stream(
            prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            raw=raw,
            variables=variables,
            stop=stop,
            repetition_penalty=repetition_penalty,
        )
        for piece in pieces:
            callback = on_thinking if piece.is_thinking else on_text
            if callback:
                callback(piece.text)
        assert pieces.reply is not None
        return pieces.reply

    def stream(
        self,
        prompt: str | Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        raw: bool = False,
        variables: Mapping[str, Any] | None = None,
        stop: str | Sequence[str] | None = None,
        repetition_penalty: float | None = None,
    ) -> ReplyStream:
        """What `generate` would write, as an iterator over its pieces. The arguments are checked at once."""
        began = time.perf_counter()
        check_count("max_tokens", max_tokens, 1)
        sampler = Sampler(temperature, top_k, top_p, seed)
        penalty = RepetitionPenalty(repetition_penalty)
        stop_strings = _checked_stop_strings(stop)
        rendering = self._render(prompt, raw, _checked_variables(variables))
        prompt_tokens = self._prompt_tokens(rendering, raw)
        splitter = ThinkingSplitter({} if raw else self._thinking, rendering.masked)
        text = ReplyText(Detokenizer(self._vocabulary, prompt_tokens), splitter, self._stop_texts, stop_strings)
        prompt_seconds = time.perf_counter() - began
        return ReplyStream(self._write(prompt_tokens, text, sampler, penalty, max_tokens, prompt_seconds))

    def _write(
        self,
        prompt_tokens: list[int],
        text: ReplyText,
        sampler: Sampler,
        penalty: RepetitionPenalty,
        max_tokens: int | None,
        prompt_seconds: float,
    ) -> Generator[Piece, None, Reply]:
        """The decoding loop. It yields the reply's pieces, and returns the whole."""
        tokens: list[int] = []
        pieces: list[Piece] = []
        step_seconds: list[float] = []  # without the caller's own time between pieces
        cached_prompt_tokens = 0

        stop_reason: StopReason = "stop_token"
        while not text.has_stopped:
            if len(tokens) == max_tokens:
                stop_reason = "max_tokens"
                break
            if len(prompt_tokens) + len(tokens) == self.cache_length:
                stop_reason = "cache_full"
                break
            began = time.perf_counter()
            sequence = prompt_tokens + tokens
            logits, cached_tokens = self._decoder.logits(sequence, self._padding)
            if not tokens:
                cached_prompt_tokens = cached_tokens
            penalty.apply(logits, sequence)
            logits[self._suppressed] = -np.inf
            token = sampler(logits)
            is_end = token in self._stop_tokens
            new_pieces = [] if is_end else text.add(token)
            step_seconds.append(time.perf_counter() - began)
            if is_end:
                break
            tokens.append(token)
            pieces += new_pieces
            yield from new_pieces
        last_pieces = text.finish()
        pieces += last_pieces
        yield from last_pieces

        decode_seconds = sum(step_seconds[1:])
        return Reply(
            text="".join(piece.text for piece in pieces if not piece.is_thinking),
            tokens=tuple(tokens),
            stop_reason="stop_string" if text.has_stop_string else stop_reason,
            prompt_tokens=len(prompt_tokens),
            cached_tokens=cached_prompt_tokens,
            first_token_seconds=prompt_seconds + step_seconds[0],
            tokens_per_second=(len(step_seconds) - 1) / decode_seconds if decode_seconds > 0 else None,
            thinking="".join(piece.text for piece in pieces if piece.is_thinking),
        )

    def _render(self, prompt: str | Messages, raw: bool, variables: Mapping[str, Any]) -> Rendering:
        """The prompt after the chat template, or as it is if `raw`."""
        if raw and not isinstance(prompt, str):
            raise ArgumentTypeError("with raw=True the prompt is a str, as no template joins messages")
        if variables and raw:
            raise ArgumentError("variables are for the chat template, which a raw prompt does not use")
        messages = _checked_messages(prompt)
        for message in messages:
            if message["role"] in ("assistant", "model"):
                message["content"] = without_thinking(message["content"], self._thinking)

        if raw:
            return Rendering(messages[0]["content"], messages[0]["content"], {})
        with _needing_extra():
            return self._markup.render(partial(render, self._language, sandbox=self._sandbox), messages, variables)

    def _prompt_tokens(self, rendering: Rendering, raw: bool) -> list[int]:
        """The tokens of the prompt, which are checked to be the model's and to leave room for a reply."""
        text = rendering.text
        if len(text) > MAX_TOKEN_LENGTH * self.cache_length:
            raise self._too_long(f"{len(text):,} characters")

        # A template writes the tokeniser's start token itself, if the model wants it.
        is_templated = bool(self._language.template) and not raw
        is_start_given = bool(self._start_tokens) or self._language.is_litert_lm  # which may say that there is none
        tokens = self._markup.encode(rendering, with_start=not is_start_given and not is_templated)
        if tokens[: len(self._start_tokens)] != self._start_tokens:
            tokens = self._start_tokens + tokens

        if not tokens:
            raise ArgumentError("the prompt is empty")
        if len(tokens) >= self.cache_length:
            raise self._too_long(f"{len(tokens):,} tokens")
        for token in tokens:
            if not self._is_known(token):
                raise ModelError(
                    f"the tokeniser is not this model's: it gave token {token:,}, "
                    f"and the model has {self._decoder.vocabulary_size:,}"
                )
        return tokens

    def _too_long(self, size: str) -> PromptTooLongError:
        return PromptTooLongError(
            f"the prompt has {size}, and the model's cache holds {self.cache_length:,} tokens, with the reply: "
            "shorten it, or convert the model with a longer cache"
        )

    def _split_stops(self, stops: Sequence[Phrase]) -> tuple[set[int], list[str]]:
        """The single tokens that end a reply, and the texts that do, however many tokens spell them.

        For a model that names no stops, the usual ones count, but only where they are single tokens.
        """
        if len(stops) > MAX_STOPS or any(len(stop) > MAX_STOP_LENGTH for stop in stops):
            raise ModelError(f"at most {MAX_STOPS:,} stop tokens are read, of up to {MAX_STOP_LENGTH} characters")
        stop_tokens = set()
        stop_texts = []
        for stop in stops or USUAL_ENDS:
            tokens = self._to_tokens(stop)
            text = self._to_text(stop)
            # An unknown word is one token too, but has another text.
            if len(tokens) == 1 and self._to_text(tuple(tokens)) == text:
                stop_tokens.add(tokens[0])
            if stops and text:
                stop_texts.append(text)
        return stop_tokens, stop_texts

    def _thinking_markers(self, language: LanguageSpec) -> Mapping[str, str]:
        """The marker that ends the model's thinking, for each that starts it."""
        markers = [*language.thinking, *language.thinking.values()]
        if len(markers) > MAX_STOPS or any(len(marker) > MAX_STOP_LENGTH for marker in markers):
            raise ModelError(f"at most {MAX_STOPS:,} channel markers are read, of up to {MAX_STOP_LENGTH} characters")
        names = {added.name for added in self._vocabulary.added_tokens}
        return language.thinking or {
            start: end
            for start, end in USUAL_THINKING.items()
            if end in names or start in language.template or end in language.template
        }

    def _template_variables(self, language: LanguageSpec) -> dict[str, str]:
        """The variables for the chat template, with a `bos_token` and an `eos_token` even if none was named."""
        # Of stops, those given as tokens are the checkpoint's own ends, so the first of those is preferred.
        end = min(language.stops, key=lambda stop: isinstance(stop, str), default="")
        return {"bos_token": self._to_text(language.start), "eos_token": self._to_text(end), **language.variables}

    def _is_known(self, token: int) -> bool:
        """Whether the model has a logit for this token."""
        return 0 <= token < self._decoder.vocabulary_size

    def _to_tokens(self, phrase: Phrase) -> list[int]:
        return self._vocabulary.encode(phrase) if isinstance(phrase, str) else list(phrase)

    def _to_text(self, phrase: Phrase) -> str:
        if isinstance(phrase, str):
            return phrase
        return self._vocabulary.decode([token for token in phrase if 0 <= token <= MAX_TOKEN_ID])


def _load_decoder(
    file: str,
    member: str,
    models: Mapping[str, str],
    threads: int,
    limits: Limits,
    precision: str,
    max_tokens: int | None,
) -> "CachedDecoder":
    """Load the model `member` of a file, with those of its other `models` that it needs.

    The runtime is imported only here, so that the tokeniser can begin to load before it.
    """
    from flatlite.compiled_model import CompiledModel, CpuOptions, Options
    from flatlite.generation.decoder import CachedDecoder

    def load(name: str) -> CompiledModel:
        options = Options(cpu_options=CpuOptions(threads))
        path = os.path.join(file, name) if name else file
        return CompiledModel.from_file(path, options=options, limits=limits, precision=precision)

    def load_part(name: str) -> CompiledModel | None:
        return load(models[name]) if name in models else None

    return CachedDecoder(load(member), load_part, max_tokens)


def _checked_messages(prompt: Any) -> list[dict[str, str]]:
    """The prompt as a list of messages that have only a role and a content. A plain text is the user's."""
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not (isinstance(messages, Sequence) and messages and all(map(_is_message, messages))):
        raise ArgumentTypeError('a prompt is a str, or a list of {"role": str, "content": str}')
    try:
        "".join(message["role"] + message["content"] for message in messages).encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"the prompt is not valid UTF-8 text: it has {error.object[error.start]!r}") from None
    return [{"role": message["role"], "content": message["content"]} for message in messages]


def _is_message(message: Any) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))


def _checked_stop_strings(stop: Any) -> list[str]:
    stops = [] if stop is None else [stop] if isinstance(stop, str) else stop
    if not (isinstance(stops, Sequence) and all(isinstance(text, str) for text in stops)):
        raise ArgumentTypeError("stop must be a str, or a list of them")
    if not all(stops):
        raise ArgumentError("a stop string must not be empty")
    return list(stops)


def _checked_variables(variables: Any) -> dict[str, Any]:
    """A template's variables as plain JSON values, which is how they reach its process."""
    if variables is None:
        return {}
    if not (isinstance(variables, Mapping) and all(isinstance(name, str) for name in variables)):
        raise ArgumentTypeError("variables must be a dict of values by their names")
    if "messages" in variables:
        raise ArgumentError("the variable 'messages' is the prompt, and cannot be set")
    try:
        return dict(json.loads(json.dumps(dict(variables), ensure_ascii=False, allow_nan=False).encode()))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"variables must be JSON values: {error}") from None


@contextmanager
def _needing_extra() -> Iterator[None]:
    """Turn a failed import into the advice to install the extra `generate`."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"generating text needs pip install '.[generate]' in a clone of flatlite ({error})"
        ) from None
