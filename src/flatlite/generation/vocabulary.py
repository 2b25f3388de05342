"""Between text and tokens, by Hugging Face's tokenisers or SentencePiece."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

from flatlite.base.errors import ModelError
from flatlite.base.text import decode_text
from flatlite.schema.language_model import LanguageSpec

USUAL_ENDS = "</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>"

# GPT-2's letter for each byte: those that are not visible move up to 256 and beyond.
_HIDDEN = [*range(33), *range(127, 161), 173]
_LETTERS = {byte: 256 + number for number, byte in enumerate(_HIDDEN)}
_BYTES = {letter: byte for byte, letter in _LETTERS.items()}


class Vocabulary(Protocol):
    """Special tokens are read from their text, and written as it."""

    def encode(self, text: str, *, with_start: bool = False) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...


def open_vocabulary(language: LanguageSpec) -> Vocabulary:
    is_json = re.match(r'\s*\{\s*["}]', decode_text(language.tokenizer[:256], lenient=True))
    with _in_library():
        return HuggingFace(language) if is_json else SentencePiece(language)


@contextmanager
def _in_library() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, ImportError):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        raise ModelError(
            f"the tokeniser is damaged, or neither a tokenizer.json nor a SentencePiece model: {error}"
        ) from None


class HuggingFace:
    def __init__(self, language: LanguageSpec) -> None:
        from tokenizers import Tokenizer

        # The file may ask for padding and truncation, which would change the prompt.
        tokenizer: Any = Tokenizer.from_str(decode_text(language.tokenizer))
        if hasattr(tokenizer, "compile"):
            self._library = tokenizer.compile()
            self._encode = partial(self._library.encode, padding=None, truncation=None)
        else:  # before version 1.0, as `transformers` installs it
            tokenizer.no_padding()
            tokenizer.no_truncation()
            self._library = tokenizer
            self._encode = tokenizer.encode

    @_in_library()
    def encode(self, text: str, *, with_start: bool = False) -> list[int]:
        return list(self._encode(text, add_special_tokens=with_start).ids)

    @_in_library()
    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._library.decode(tokens, skip_special_tokens=False))


class SentencePiece:
    def __init__(self, language: LanguageSpec) -> None:
        from sentencepiece import SentencePieceProcessor

        self._library = SentencePieceProcessor(model_proto=language.tokenizer)
        self._spells_bytes = language.spells_bytes

    @_in_library()
    def encode(self, text: str, *, with_start: bool = False) -> list[int]:
        library, done = self._library, 0
        tokens = [library.bos_id()] * (with_start and library.bos_id() >= 0)
        # The library never gives a control token for its text, which is how templates ask for one.
        for name in re.finditer(r"<[^<>\s]+>|\[[^\[\]\s]+\]", text):
            if library.is_control(token := library.piece_to_id(name[0])):
                tokens += [*self._plain(text[done : name.start()]), token]
                done = name.end()
        return tokens + self._plain(text[done:])

    def _plain(self, text: str) -> list[int]:
        return list(
            self._library.encode(text.encode().decode("latin-1").translate(_LETTERS) if self._spells_bytes else text)
        )

    @_in_library()
    def decode(self, tokens: Sequence[int]) -> str:
        library = self._library
        known = [token for token in tokens if 0 <= token < library.get_piece_size()]  # a model may have spare rows
        text, done = "", 0
        for at, token in enumerate(known):
            if library.is_control(token):
                text += library.decode(known[done:at]) + library.id_to_piece(token)
                done = at + 1
        text += str(library.decode(known[done:]))
        if self._spells_bytes:
            letters = text.translate(_BYTES)
            return b"".join(c.encode("latin-1" if c <= "\xff" else "utf-8") for c in letters).decode(errors="replace")
        return text
