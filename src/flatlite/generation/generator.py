"""`TextGenerator`: from a prompt to a reply, by way of the chat template, the tokeniser, the decoder and a sampler."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from flatlite.base.background import in_background
from flatlite.base.errors import ArgumentError, ArgumentTypeError, FlatliteError, ModelError
from flatlite.base.limits import Limits
from flatlite.generation.checkpoint import read_checkpoint
from flatlite.generation.formats import Messages, with_model_type
from flatlite.generation.sampling import Sampler, check_count
from flatlite.generation.sandbox_process import Sandbox
from flatlite.generation.streaming import TextStream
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

StopReason = Literal["stop_token", "max_tokens", "cache_full"]


class PromptTooLongError(ArgumentError):
    """The KV cache has no room for the prompt."""


class MissingExtraError(FlatliteError, ImportError):
    """A library for tokenisers or templates is not installed."""


@dataclass(frozen=True)
class Reply:
    """What `TextGenerator.generate` wrote, why it stopped, and how fast it was."""

    text: str
    tokens: tuple[int, ...]  # without a last one that only says to stop
    stop_reason: StopReason
    prompt_tokens: int
    cached_tokens: int  # those of the prompt that an earlier call had left in the cache
    first_token_seconds: float
    tokens_per_second: float | None  # after the first


class TextGenerator:
    """Writes text with a .litertlm or .task file, or with a bare model and the path of its tokeniser."""

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        tokenizer: str | os.PathLike[str] | None = None,
        *,
        num_threads: int | None = None,
        limits: Limits = Limits(),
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
            self._decoder = _load_decoder(file, member, models, num_threads or 1, limits, max_tokens)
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
    ) -> Reply:
        """Answer a user's text, or a list of {"role": ..., "content": ...}. With `raw`, continue the text as it is.

        `on_text` is called with each piece of the reply as it is written.
        """
        began = time.perf_counter()
        check_count("max_tokens", max_tokens, 1)
        sampler = Sampler(temperature, top_k, top_p, seed)
        prompt_tokens = self._prompt_tokens(prompt, raw)
        stream = TextStream(self._vocabulary, prompt_tokens, self._stop_texts)
        tokens: list[int] = []
        pieces: list[str] = []
        step_times: list[float] = []  # when each token was chosen
        cached_prompt_tokens = 0

        def write(piece: str) -> None:
            pieces.append(piece)
            if piece and on_text:
                on_text(piece)

        stop_reason: StopReason = "stop_token"
        while not stream.has_stopped:
            if len(tokens) == max_tokens:
                stop_reason = "max_tokens"
                break
            if len(prompt_tokens) + len(tokens) == self.cache_length:
                stop_reason = "cache_full"
                break
            logits, cached_tokens = self._decoder.logits(prompt_tokens + tokens, self._padding)
            if not tokens:
                cached_prompt_tokens = cached_tokens
            logits[self._suppressed] = -np.inf
            token = sampler(logits)
            step_times.append(time.perf_counter())
            if token in self._stop_tokens:
                break
            tokens.append(token)
            write(stream.add(token))
        write(stream.rest())

        decode_seconds = step_times[-1] - step_times[0]
        return Reply(
            text="".join(pieces),
            tokens=tuple(tokens),
            stop_reason=stop_reason,
            prompt_tokens=len(prompt_tokens),
            cached_tokens=cached_prompt_tokens,
            first_token_seconds=step_times[0] - began,
            tokens_per_second=(len(step_times) - 1) / decode_seconds if decode_seconds > 0 else None,
        )

    def _prompt_text(self, prompt: str | Messages, raw: bool) -> str:
        """The prompt after the chat template, or as it is if `raw`."""
        if raw and not isinstance(prompt, str):
            raise ArgumentTypeError("with raw=True the prompt is a str, as no template joins messages")
        messages = _checked_messages(prompt)

        def text() -> str:
            return messages[0]["content"] if raw else render(self._language, messages, sandbox=self._sandbox)

        with _needing_extra():
            return text()

    def _prompt_tokens(self, prompt: str | Messages, raw: bool) -> list[int]:
        """The tokens of the prompt, which are checked to be the model's and to leave room for a reply."""
        text = self._prompt_text(prompt, raw)
        if len(text) > MAX_TOKEN_LENGTH * self.cache_length:
            raise self._too_long(f"{len(text):,} characters")

        # A template writes the tokeniser's start token itself, if the model wants it.
        is_templated = bool(self._language.template) and not raw
        is_start_given = bool(self._start_tokens) or self._language.is_litert_lm  # which may say that there is none
        tokens = self._vocabulary.encode(text, with_start=not is_start_given and not is_templated)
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
    file: str, member: str, models: Mapping[str, str], threads: int, limits: Limits, max_tokens: int | None
) -> "CachedDecoder":
    """Load the model `member` of a file, with those of its other `models` that it needs.

    The runtime is imported only here, so that the tokeniser can begin to load before it.
    """
    from flatlite.compiled_model import CompiledModel, CpuOptions, Options
    from flatlite.generation.decoder import CachedDecoder

    def load(name: str) -> CompiledModel:
        options = Options(cpu_options=CpuOptions(threads))
        return CompiledModel.from_file(os.path.join(file, name) if name else file, options=options, limits=limits)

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


@contextmanager
def _needing_extra() -> Iterator[None]:
    """Turn a failed import into the advice to install the extra `generate`."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"generating text needs pip install '.[generate]' in a clone of flatlite ({error})"
        ) from None
