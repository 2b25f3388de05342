"""Byte-level BPE vocabularies, as in GPT-2, that are stored as SentencePiece models.

Such a vocabulary's tokens are runs of bytes, which need not be whole characters. Its own files spell each byte as a
letter. A SentencePiece model of it either keeps that spelling for every piece, or mixes it with text (`MixedPieces`).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any

from flatlite.base.text import REPLACEMENT_CHARACTER

# A byte's letter is that of Latin-1, or for a byte that is not visible there, one from U+0100 up.
_INVISIBLE_BYTES = [*range(33), *range(127, 161), 173]
_LETTERS = [chr(256 + _INVISIBLE_BYTES.index(byte) if byte in _INVISIBLE_BYTES else byte) for byte in range(256)]
_BYTE_OF_LETTER = {letter: bytes([byte]) for byte, letter in enumerate(_LETTERS)}
_CONTINUATION_BYTES = range(0x80, 0xC0)

# What can be cut out of UTF-8: the end of a character, whole characters, and the start of one.
_UTF8_FRAGMENT = re.compile(
    rb"[\x80-\xbf]{0,3}"
    rb"(?:[\0-\x7f]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})*"
    rb"(?:[\xc2-\xf4][\x80-\xbf]{0,2})?"
)


def spell(data: bytes) -> str:
    """A letter for each byte."""
    return "".join(_LETTERS[byte] for byte in data)


def read_spelling(letters: str) -> bytes:
    """Undo `spell`. A letter that stands for no byte stays itself."""
    return b"".join(_BYTE_OF_LETTER.get(letter) or letter.encode() for letter in letters)


def find_piece(library: Any, piece: str) -> int | None:
    """The token of a piece in a SentencePiece processor, or None. The library itself would give the unknown token."""
    token: int = library.piece_to_id(piece)
    return token if library.id_to_piece(token) == piece else None


def has_byte_letters(library: Any) -> bool:
    """Whether a SentencePiece processor has pieces for the letters of most of UTF-8's continuation bytes."""
    found = [byte for byte in _CONTINUATION_BYTES if find_piece(library, _LETTERS[byte]) is not None]
    return len(found) > len(_CONTINUATION_BYTES) // 2


class MixedPieces:
    """The bytes of each token, in a SentencePiece model that `litert-torch` made of a byte-level vocabulary.

    The converter names each piece by its token's text, with U+FFFD for a part of a character. If that name is taken,
    by an earlier piece or by any token's spelling, the piece keeps its spelling. So there are three kinds of piece:

    - Text, such as " the".
    - A spelling, such as that of the first two bytes of an emoji. It is told from text by its name being taken.
    - A lossy name, which has U+FFFD. Only the first token of each such name has it. `_lost_bytes` recovers these.

    The pieces of `added`, the tokens outside BPE, are known to be text, and those of `spelled` to be spellings.
    """

    def __init__(self, library: Any, added: Collection[int], spelled: Collection[int]) -> None:
        self._library = library
        self._added = added
        self._spelled = spelled
        # The tokens of single bytes, such as the blank, lie together before those that BPE merged.
        later_tokens = range(library.piece_to_id(" "), library.get_piece_size())
        merged = (token for token in later_tokens if len(library.id_to_piece(token)) > 1)
        self._first_merged = next(merged, later_tokens.stop)

    def bytes_of(self, token: int) -> bytes:
        piece = self._library.id_to_piece(token)
        if REPLACEMENT_CHARACTER in piece and token in self._lost_bytes:
            return self._lost_bytes[token]
        return self._stored_bytes(token, piece)

    def encode(self, text: str, library: Any) -> list[int]:
        """The library's tokens, but with those of the right bytes where it knows no piece, or mistakes a spelling."""
        tokens = []
        for token, covered in zip(library.encode(text), library.encode(text, out_type=str), strict=True):
            is_right = token in self._added or self.bytes_of(token) == covered.encode()
            if is_right and not library.is_unknown(token):
                tokens.append(token)
            else:
                for character in covered:
                    tokens += self._longest_tokens(character.encode())
        return tokens

    def _longest_tokens(self, data: bytes) -> list[int]:
        """Tokens for a few bytes, each as long as it can be. A byte with no token is left out, as by the original."""
        for end in range(len(data), 0, -1):
            for piece in spell(data[:end]), _lossy_text(data[:end]):
                token = find_piece(self._library, piece)
                if token is not None and self.bytes_of(token) == data[:end]:
                    return [token, *self._longest_tokens(data[end:])]
        return self._longest_tokens(data[1:]) if data else []

    def _stored_bytes(self, token: int, piece: str) -> bytes:
        is_spelling = token in self._spelled or (token not in self._added and self._is_spelling(token, piece))
        return read_spelling(piece) if is_spelling else piece.encode()

    def _is_spelling(self, token: int, piece: str) -> bool:
        if piece.isascii() or not set(piece) <= _BYTE_OF_LETTER.keys():
            return False
        if len(piece) == 1:
            # A vocabulary may lack a rare byte, whose letter is then free to name a later token's text.
            return token < self._first_merged or find_piece(self._library, spell(piece.encode())) is not None
        if piece.startswith(spell(b" ")):
            return True
        data = read_spelling(piece)
        if not _UTF8_FRAGMENT.fullmatch(data):
            return False
        name = _lossy_text(data)
        holder = find_piece(self._library, name)
        if REPLACEMENT_CHARACTER in name:
            return holder is not None and holder < token
        return holder is not None or name in _BYTE_OF_LETTER

    @cached_property
    def _lost_bytes(self) -> dict[int, bytes]:
        """The bytes of the tokens with lossy names, as far as the rest of the vocabulary tells them.

        In BPE, each token of several bytes joins two earlier ones. A token that has no such halves among the known
        tokens must have a lost one as a half, so it votes for each half that would have a lossy piece's name.
        """
        pieces = self._library.id_to_piece(list(range(self._library.get_piece_size())))
        lossy = {piece: token for token, piece in enumerate(pieces) if REPLACEMENT_CHARACTER in piece}
        known = {self._stored_bytes(token, piece): token for token, piece in enumerate(pieces) if piece not in lossy}

        lost = {}
        unnamed_bytes = [bytes([byte]) for byte in _CONTINUATION_BYTES if bytes([byte]) not in known]
        if unnamed_bytes and REPLACEMENT_CHARACTER in lossy:
            token = lossy.pop(REPLACEMENT_CHARACTER)
            lost[token] = unnamed_bytes[0]
            known[unnamed_bytes[0]] = token

        votes: defaultdict[int, Counter[bytes]] = defaultdict(Counter)
        for data, token in known.items():
            if data.isascii() or token in self._added:
                continue
            halves = [(data[:cut], data[cut:]) for cut in range(1, len(data))]
            if any(known.get(left, token) < token and known.get(right, token) < token for left, right in halves):
                continue
            for left, right in halves:
                for half, other in (left, right), (right, left):
                    candidate = lossy.get(_lossy_text(half), token)
                    if candidate < token and half not in known and known.get(other, token) < token:
                        votes[candidate][half] += 1
        return lost | {token: counts.most_common(1)[0][0] for token, counts in votes.items()}


def _lossy_text(data: bytes) -> str:
    return data.decode(errors="replace")
