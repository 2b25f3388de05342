"""Converting between text and tokens, with Hugging Face's tokenisers or SentencePiece."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

from flatlite.base.errors import ModelError
from flatlite.base.text import decode_text
from flatlite.schema.language_model import LanguageSpec

# The stop tokens that count for a model that names none.
USUAL_ENDS = "</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>"

# Byte-level BPE, as in GPT-2, spells each byte as a letter: that of Latin-1, or for a byte that is not visible there,
# one from U+0100 up. These are tables for `str.translate`.
_INVISIBLE_BYTES = [*range(33), *range(127, 161), 173]
_BYTE_TO_LETTER = {byte: 256 + number for number, byte in enumerate(_INVISIBLE_BYTES)}
_LETTER_TO_BYTE = {letter: byte for byte, letter in _BYTE_TO_LETTER.items()}

_CONTROL_TOKEN_NAME = r"<[^<>\s]+>|\[[^\[\]\s]+\]"  # as <s> or [INST]

JSON_START = re.compile(rb'[\xef\xbb\xbf\xff\xfe\0\s]*\{[\0\s]*["}]')  # in any Unicode encoding


class Vocabulary(Protocol):
    """A tokeniser. Special tokens are read from their text, and written as it.

    `with_start` adds what the tokeniser itself puts around a text, which is usually a start (BOS) token.
    """

    def encode(self, text: str, *, with_start: bool = False) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...


def open_vocabulary(language: LanguageSpec) -> Vocabulary:
    """Load the tokeniser with the library for its format, which its first bytes tell."""
    is_json = JSON_START.match(language.tokenizer[:256])
    with _library_errors():
        return HuggingFace(language) if is_json else SentencePiece(language)


@contextmanager
def _library_errors() -> Iterator[None]:
    """Blame whatever a tokeniser library raises on the tokeniser's file."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, ImportError):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        raise ModelError(
            f"the tokeniser is damaged, or neither a tokenizer.json nor a SentencePiece model: {error}"
        ) from None


class HuggingFace:
    """The `Vocabulary` of a tokenizer.json, by the library `tokenizers`."""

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

    @_library_errors()
    def encode(self, text: str, *, with_start: bool = False) -> list[int]:
        return list(self._encode(text, add_special_tokens=with_start).ids)

    @_library_errors()
    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._library.decode(tokens, skip_special_tokens=False))


class SentencePiece:
    """The `Vocabulary` of a SentencePiece model.

    The library never gives a control token for its text, which is how templates ask for one, nor the text for the
    token. So both directions split at the control tokens, and leave the library only what lies between.
    """

    def __init__(self, language: LanguageSpec) -> None:
        from sentencepiece import SentencePieceProcessor

        self._library = SentencePieceProcessor(model_proto=language.tokenizer)
        self._spells_bytes = language.spells_bytes

    @_library_errors()
    def encode(self, text: str, *, with_start: bool = False) -> list[int]:
        """The tokens of a text. A control token's name becomes that token, where the library would spell it out."""
        library = self._library
        tokens = []
        if with_start and library.bos_id() >= 0:
            tokens.append(library.bos_id())
        done = 0
        for name in re.finditer(_CONTROL_TOKEN_NAME, text):
            token = library.piece_to_id(name[0])
            if library.is_control(token):
                tokens += self._encode_plain(text[done : name.start()])
                tokens.append(token)
                done = name.end()
        return tokens + self._encode_plain(text[done:])

    def _encode_plain(self, text: str) -> list[int]:
        if self._spells_bytes:
            text = _spell_bytes(text)
        return list(self._library.encode(text))

    @_library_errors()
    def decode(self, tokens: Sequence[int]) -> str:
        """The text of some tokens. A control token is written by its name, where the library would drop it."""
        library = self._library
        known = [token for token in tokens if 0 <= token < library.get_piece_size()]  # a model may have spare rows
        text = ""
        done = 0
        for position, token in enumerate(known):
            if library.is_control(token):
                text += library.decode(known[done:position]) + library.id_to_piece(token)
                done = position + 1
        text += str(library.decode(known[done:]))
        return _read_spelled_bytes(text) if self._spells_bytes else text


def _spell_bytes(text: str) -> str:
    """A letter for each byte of the text's UTF-8."""
    return text.encode().decode("latin-1").translate(_BYTE_TO_LETTER)


def _read_spelled_bytes(letters: str) -> str:
    """Undo `_spell_bytes`. A letter that stands for no byte stays itself."""
    pieces = []
    for letter in letters.translate(_LETTER_TO_BYTE):
        is_byte = letter <= "\xff"
        pieces.append(letter.encode("latin-1" if is_byte else "utf-8"))
    return b"".join(pieces).decode(errors="replace")
