"""From a prompt to a reply."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from flatlite.base.errors import ArgumentError, ArgumentTypeError, FlatliteError, ModelError
from flatlite.base.limits import Limits
from flatlite.compiled_model import CompiledModel
from flatlite.generation.checkpoint import read_checkpoint
from flatlite.generation.decoder import CachedDecoder
from flatlite.generation.sampling import Sampler, check_count
from flatlite.generation.streaming import TextStream
from flatlite.generation.template import Messages, render
from flatlite.generation.vocabulary import USUAL_ENDS, open_vocabulary
from flatlite.options import CpuOptions, Options
from flatlite.schema.language_model import Phrase, read_language
from flatlite.schema.source import open_file, split_path

MAX_STOPS, MAX_STOP_LENGTH = 1000, 256
MAX_TOKEN_LENGTH = 256  # characters; a longer prompt than this allows is refused unread

T = TypeVar("T")


class PromptTooLongError(ArgumentError):
    """The cache has no room for the prompt."""


class MissingExtraError(FlatliteError, ImportError):
    """A library for tokenisers or templates is not installed."""


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: tuple[int, ...]  # without a last one that only says to stop
    stop_reason: Literal["stop_token", "max_tokens", "cache_full"]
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

        def load(name: str | None) -> CompiledModel:
            options = Options(cpu_options=CpuOptions(num_threads or 1))
            return CompiledModel.from_file(os.path.join(file, name) if name else file, options=options, limits=limits)

        if tokenizer is not None:
            given = read_checkpoint(Path(tokenizer), limits)
            language = replace(language, tokenizer=given.tokenizer) if any(language.stops) else given
        # A tokeniser takes as long to load as a model, and releases the GIL.
        with _in_background(lambda: open_vocabulary(language)) as vocabulary:
            self._decoder = CachedDecoder(load(member), lambda part: load(models[part]) if part in models else None)
        if not language.tokenizer:
            raise ArgumentError(
                f"{file!r} holds no tokeniser: give --tokenizer (in Python, tokenizer=) "
                "the checkpoint's folder, its tokenizer.json or its SentencePiece model"
            )
        with _needing_extra():
            self._vocabulary = vocabulary()
        self._start = self._tokens(language.start)
        self._end_tokens, self._end_texts = self._stops([stop for stop in language.stops if stop])
        # Of stops, those given as tokens are the checkpoint's own ends.
        end = min(language.stops, key=lambda stop: isinstance(stop, str), default="")
        variables = {"bos_token": self._text(language.start), "eos_token": self._text(end), **language.variables}
        self._language = replace(language, variables=variables)
        self._padding = next((t for t in self._tokens(language.padding) if 0 <= t < self._decoder.choices), 0)
        self._suppressed = [token for token in language.suppressed if 0 <= token < self._decoder.choices]

    @property
    def cache_length(self) -> int:
        """The most tokens of a prompt and its reply together."""
        return self._decoder.capacity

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
        choose = Sampler(temperature, top_k, top_p, seed)
        asked = self._prompt_tokens(prompt, raw)
        stream = TextStream(self._vocabulary, asked, self._end_texts)
        tokens, pieces, steps = list[int](), list[str](), list[tuple[float, int]]()

        def write(piece: str) -> None:
            pieces.append(piece)
            if piece and on_text:
                on_text(piece)

        reason: Literal["stop_token", "max_tokens", "cache_full"] = "stop_token"
        while not stream.has_stopped:
            if len(tokens) == max_tokens or len(asked) + len(tokens) == self.cache_length:
                reason = "max_tokens" if len(tokens) == max_tokens else "cache_full"
                break
            logits, cached = self._decoder.logits(asked + tokens, self._padding)
            logits[self._suppressed] = -np.inf
            token = choose(logits)
            steps.append((time.perf_counter(), cached))
            if token in self._end_tokens:
                break
            tokens.append(token)
            write(stream.add(token))
        write(stream.rest())
        (first, cached), (last, _) = steps[0], steps[-1]
        rate = (len(steps) - 1) / (last - first) if last > first else None
        return Reply("".join(pieces), tuple(tokens), reason, len(asked), cached, first - began, rate)

    def _prompt_tokens(self, prompt: str | Messages, raw: bool) -> list[int]:
        if raw and not isinstance(prompt, str):
            raise ArgumentTypeError("with raw=True the prompt is a str, as no template joins messages")
        messages, language = _messages(prompt), self._language
        with (
            _needing_extra(),
            _in_background(lambda: messages[0]["content"] if raw else render(language, messages)) as rendered,
        ):
            self._decoder.prepare()  # while the template's process starts
            text = rendered()
        if len(text) > MAX_TOKEN_LENGTH * self.cache_length:
            raise self._too_long(f"{len(text):,} characters")
        # A template writes the tokeniser's start token itself, if the model wants it.
        tokens = self._vocabulary.encode(text, with_start=not self._start and (raw or not language.template))
        if tokens[: len(self._start)] != self._start:
            tokens = self._start + tokens
        if not tokens:
            raise ArgumentError("the prompt is empty")
        if len(tokens) >= self.cache_length:
            raise self._too_long(f"{len(tokens):,} tokens")
        if strange := [token for token in tokens if not 0 <= token < self._decoder.choices]:
            raise ModelError(
                f"the tokeniser is not this model's: it gave token {strange[0]:,}, "
                f"and the model has {self._decoder.choices:,}"
            )
        return tokens

    def _too_long(self, size: str) -> PromptTooLongError:
        return PromptTooLongError(
            f"the prompt has {size}, and the model's cache holds {self.cache_length:,} tokens, with the reply: "
            "shorten it, or convert the model with a longer cache"
        )

    def _stops(self, stops: Sequence[Phrase]) -> tuple[set[int], list[str]]:
        """The tokens that end a reply, and the texts of several tokens that do."""
        if len(stops) > MAX_STOPS or any(len(stop) > MAX_STOP_LENGTH for stop in stops):
            raise ModelError(f"at most {MAX_STOPS:,} stop tokens are read, of up to {MAX_STOP_LENGTH} characters")
        spelled = [(self._tokens(stop), self._text(stop)) for stop in stops or USUAL_ENDS]
        # An unknown word is one token too, but has another text.
        singles = {tokens[0] for tokens, text in spelled if len(tokens) == 1 and self._text(tuple(tokens)) == text}
        return singles, [text for _, text in spelled if text and stops]

    def _tokens(self, phrase: Phrase) -> list[int]:
        return self._vocabulary.encode(phrase) if isinstance(phrase, str) else list(phrase)

    def _text(self, phrase: Phrase) -> str:
        return phrase if isinstance(phrase, str) else self._vocabulary.decode([t for t in phrase if 0 <= t < 2**31])


def _messages(prompt: Any) -> list[dict[str, str]]:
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
def _in_background(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start `work` on a thread, and give a function that waits for its result, or does the work if none can start."""
    with ThreadPoolExecutor(1) as executor:
        result: Callable[[], T]
        try:
            result = executor.submit(work).result
        except RuntimeError:
            result = work
        yield result


@contextmanager
def _needing_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"generating text needs pip install '.[generate]' in a clone of flatlite ({error})"
        ) from None
