"""The three tokenisers that a model's metadata can describe. They follow TensorFlow Lite Support and MediaPipe."""

import string
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Protocol

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.metadata import TokenizerMetadata

MAX_WORD_BYTES = 100  # WordPiece takes a longer word for unknown
# BERT makes a word of each Chinese character.
IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)


class Tokenizer(Protocol):
    """Turns UTF-8 text into the ids of a vocabulary."""

    unknown: int  # the id of whatever the vocabulary lacks

    def ids(self, text: bytes) -> Iterator[int]:
        """The id of each token of a text, with no special tokens around them."""

    def find(self, token: bytes) -> int | None:
        """The id of a token, if the vocabulary has it."""


@lru_cache(maxsize=4)
def load_tokenizer(about: TokenizerMetadata) -> Tokenizer:
    """The tokeniser that the metadata describes. Its vocabulary is read once for all runs."""
    if not about.vocabulary:
        raise ModelError("the model's metadata names a tokeniser, but its vocabulary is not attached: give token ids")
    if about.kind == "regex":
        return RegexTokenizer(about.vocabulary, about.delimiter)
    if about.kind == "WordPiece":
        return WordPieceTokenizer(about.vocabulary)
    return SentencePieceTokenizer(about.vocabulary)


def required_id(tokenizer: Tokenizer, token: bytes) -> int:
    """The id of a special token that the vocabulary must have."""
    found = tokenizer.find(token)
    if found is None:
        raise ModelError(f"the model's vocabulary has no {token.decode()}, so it cannot take text: give token ids")
    return found


class RegexTokenizer:
    """Splits text at a regular expression, and looks up each word. A line of `vocabulary` is a word and its id."""

    def __init__(self, vocabulary: bytes, delimiter: bytes) -> None:
        from flatlite.ops.flex.text.regex import compile_pattern

        if not delimiter:
            raise ModelError("the model's tokeniser has no pattern to split text at: give token ids")
        self._delimiter = compile_pattern(delimiter, captures=False)
        self._ids = {}
        for line in _lines(vocabulary):
            word, _, rest = line.partition(b" ")
            try:
                self._ids[word] = int(rest.partition(b" ")[0])
            except ValueError:
                raise ModelError(f"the model's vocabulary has a line that is no word and id: {line[:80]!r}") from None
        if not all(0 <= number < 2**31 for number in self._ids.values()):
            raise ModelError("the model's vocabulary has an id that is negative or too large")
        self.unknown = required_id(self, b"<UNKNOWN>")

    def find(self, token: bytes) -> int | None:
        return self._ids.get(token)

    def ids(self, text: bytes) -> Iterator[int]:
        from flatlite.ops.flex.text.regex import search_work

        Limits().check("op_work", search_work(self._delimiter, text), "splitting the text")
        start = 0
        for match in self._delimiter.finditer(text):
            if match.start() > start:
                yield self._ids.get(text[start : match.start()], self.unknown)
            start = match.end()
        if start < len(text):
            yield self._ids.get(text[start:], self.unknown)


class WordPieceTokenizer:
    """BERT's tokeniser: words and punctuation, each cut into the longest known pieces. A line is a piece."""

    def __init__(self, vocabulary: bytes) -> None:
        self._ids = {piece: number for number, piece in enumerate(_lines(vocabulary))}
        self.unknown = required_id(self, b"[UNK]")

    def find(self, token: bytes) -> int | None:
        return self._ids.get(token)

    def ids(self, text: bytes) -> Iterator[int]:
        spaced = "".join(f" {character} " if _stands_alone(character) else character for character in text.decode())
        for word in spaced.encode().split():
            yield from self._pieces(word)

    def _pieces(self, word: bytes) -> list[int]:
        """The ids of a word's pieces, of which all but the first start with ##. If any is unknown, the word is."""
        if len(word) > MAX_WORD_BYTES:
            return [self.unknown]
        pieces = []
        start = 0
        while start < len(word):
            prefix = b"##" if start else b""
            end = next((end for end in range(len(word), start, -1) if prefix + word[start:end] in self._ids), None)
            if end is None:
                return [self.unknown]
            pieces.append(self._ids[prefix + word[start:end]])
            start = end
        return pieces


class SentencePieceTokenizer:
    """A SentencePiece model, as in ALBERT. It is checked and loaded as the one in a graph would be."""

    def __init__(self, proto: bytes) -> None:
        from flatlite.ops.flex.text import sentencepiece

        self._model = sentencepiece.Tokenizer()
        self._model.load(proto)
        self.unknown: int = self._model.library.unk_id()

    def find(self, token: bytes) -> int | None:
        found: int = self._model.library.piece_to_id(token.decode())
        return None if found == self.unknown else found

    def ids(self, text: bytes) -> Iterator[int]:
        from flatlite.ops.flex.text.sentencepiece import BYTES_PER_TOKEN

        most_tokens = len(text) * self._model.growth.of_byte  # its normaliser may lengthen the text
        Limits().check("tensor_bytes", most_tokens * BYTES_PER_TOKEN, "tokenising the text")
        yield from self._model.library.encode(text)


def _lines(vocabulary: bytes) -> Iterator[bytes]:
    """The lines of a vocabulary. An empty one does not count."""
    return filter(None, vocabulary.replace(b"\r\n", b"\n").split(b"\n"))


def _stands_alone(character: str) -> bool:
    """Whether BERT makes a word of this character, wherever it is."""
    if character.isascii():
        return character in string.punctuation
    return unicodedata.category(character)[0] == "P" or any(low <= ord(character) <= high for low, high in IDEOGRAPHS)
