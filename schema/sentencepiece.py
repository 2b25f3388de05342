"""The two forms in which a .tflite file holds a SentencePiece model.

TensorFlow's ops hold SentencePiece's own protobuf, which its library reads. That library trusts what it is given, so
`check_proto` looks first. TFLite's ops hold a FlatBuffer for each direction, which `sentencepiece.fbs` describes.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError
from flatlite.schema.wire.decoder import FlatBufferDecoder
from flatlite.schema.wire.double_array import MAX_KEY_BYTES, DoubleArrayTrie
from flatlite.schema.wire.layout import Layout, Record
from flatlite.schema.wire.protobuf import Protobuf

_LAYOUT = Layout("sentencepiece.fbs")
_MAX_ID = 2**31 - 1

# Field numbers in SentencePiece's messages.
_PIECES, _TRAINER, _NORMALIZER, _DENORMALIZER = 1, 2, 3, 5  # of ModelProto
_TEXT, _SCORE, _TYPE = 1, 2, 3  # of a piece
_UNKNOWN_TEXT = 44  # of TrainerSpec
_RULES = 2  # of NormalizerSpec
_MAX_FIELD = 2**29 - 1
_USER_DEFINED = 4  # a piece's type

# The library collects the matches of a search in arrays of these sizes, and reads past them if there are more.
_MAX_RULE_MATCHES = 32
_MAX_USER_PIECE_MATCHES = 64


class Rules(NamedTuple):
    """The rules of normalisation, such as Unicode's NFKC: what to replace, and with what."""

    trie: DoubleArrayTrie  # its values are offsets in `replacements`
    replacements: bytes  # each ends with a zero byte

    @property
    def growth(self) -> int:
        """The most bytes that one byte of text can become."""
        return max(1, *map(len, self.replacements.split(b"\0")))

    def replacement(self, offset: int) -> bytes:
        return self.replacements[offset : self.replacements.index(0, offset)]


class EncoderConfig(NamedTuple):
    """What TFLite's tokeniser knows of a unigram model."""

    pieces: DoubleArrayTrie  # its values are indices of `scores`
    scores: Array  # float32 log probabilities
    id_offset: int  # is added to a piece's index, but not to the next three
    start_id: int
    end_id: int
    unknown_id: int  # negative if there is none
    unknown_score: float  # for each byte
    rules: Rules | None
    adds_leading_space: bool
    collapses_spaces: bool
    escapes_spaces: bool


class DecoderConfig(NamedTuple):
    """What TFLite's detokeniser knows of a model."""

    pieces: list[bytes]  # as they are to appear in the text
    id_offset: int
    drops_leading_space: bool


class Growth(NamedTuple):
    """Bounds on the size of a model's results, in bytes."""

    of_byte: int  # normalised text, for each byte of a string
    of_token: int  # decoded text, for each token


@contextmanager
def blaming_the_model() -> Iterator[None]:
    """Say of a ModelError that it is the SentencePiece model's, and what to do."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"its SentencePiece model is damaged, so convert the model again: {error}") from None


def read_encoder(content: bytes) -> EncoderConfig:
    """Read and check the config of TFLite's tokeniser."""
    with blaming_the_model():
        record = _config("Encoder", content)
        pieces = DoubleArrayTrie(_units(record.get("pieces", {})))
        scores = record.get("scores", np.zeros(0, np.float32))
        if pieces.values.max(initial=-1) >= len(scores):
            raise ModelError(f"piece {pieces.values.max()} is not one of the {len(scores)} that have a score")
        id_offset = record.get("id_offset", 0)
        if id_offset + len(scores) > _MAX_ID:
            raise ModelError(f"ids from {id_offset} up do not fit int32")
        rule_units = _units(record.get("rules", {}))
        has_rules = rule_units.size and "replacements" in record
        return EncoderConfig(
            pieces,
            scores,
            id_offset,
            start_id=record.get("start_id", 0),
            end_id=record.get("end_id", 0),
            unknown_id=record.get("unknown_id", -1),
            unknown_score=record.get("unknown_score", 0.0),
            rules=_rules(rule_units, bytes(record["replacements"])) if has_rules else None,
            adds_leading_space=record.get("adds_leading_space", False),
            collapses_spaces=record.get("collapses_spaces", False),
            escapes_spaces=record.get("escapes_spaces", False),
        )


def read_decoder(content: bytes) -> DecoderConfig:
    """Read the config of TFLite's detokeniser. A piece ends at its first zero byte, as it does there."""
    with blaming_the_model():
        record = _config("Decoder", content)
    pieces = [piece.partition(b"\0")[0] for piece in record.get("pieces", ())]
    return DecoderConfig(pieces, record.get("id_offset", 0), record.get("drops_leading_space", False))


def check_proto(content: bytes) -> Growth:
    """Refuse a ModelProto that could make the library read outside its memory, or search without end."""
    with blaming_the_model():
        model = _unambiguous(Protobuf(content))
        longest_piece = _check_pieces(model.messages(_PIECES))
        unknown_text = model.message(_TRAINER).message(_UNKNOWN_TEXT).content
        normalizing = _check_rules(model.message(_NORMALIZER))
        denormalizing = _check_rules(model.message(_DENORMALIZER))
    return Growth(normalizing, max(longest_piece, len(unknown_text)) * denormalizing)


def _config(table: str, content: bytes) -> Record:
    record = FlatBufferDecoder(_LAYOUT, memoryview(content)).root(table)
    if record.get("version", 0):
        raise ModelError(f"its version is {record['version']}, and only 0 exists")
    return record


def _units(trie: Record) -> Any:
    return trie.get("units", np.zeros(0, np.uint32))


def _rules(units: Array, replacements: bytes) -> Rules:
    trie = DoubleArrayTrie(units)
    if trie.values.max(initial=-1) > replacements.rfind(0):
        raise ModelError("a rule of normalisation points past the replacements")
    return Rules(trie, replacements)


def _unambiguous(message: Protobuf) -> Protobuf:
    """Refuse a field number that is too large. The library might cut it down to that of a field that we check."""
    if any(number > _MAX_FIELD for number, _ in message.fields()):
        raise ModelError("a field's number is too large")
    return message


def _check_pieces(pieces: list[Protobuf]) -> int:
    """Check a ModelProto's pieces, and return the length of the longest."""
    longest = 0
    user_pieces = set()
    for piece in pieces:
        fields = list(piece.fields())
        if len(dict(fields)) < len(fields) or any(number > _MAX_FIELD for number, _ in fields):
            raise ModelError("a piece has a field twice, or one whose number is too large")
        values = dict(fields)
        text = values.get(_TEXT, b"")
        if not 0 < len(text) <= MAX_KEY_BYTES or 0 in text:
            raise ModelError(f"the piece {text[:40]!r} is empty, has a zero byte, or is over {MAX_KEY_BYTES} bytes")
        score = values.get(_SCORE, bytes(4))
        if len(score) != 4 or not math.isfinite(struct.unpack("<f", score)[0]):
            raise ModelError(f"the score of the piece {text[:40]!r} is not a finite number")
        # The library takes only the low 32 bits of a type.
        if _TYPE in values and any(kind % 2**32 == _USER_DEFINED for kind in piece.numbers(_TYPE)):
            user_pieces.add(text)
        longest = max(longest, len(text))

    for text in user_pieces:
        matches = sum(text[:end] in user_pieces for end in range(1, len(text) + 1))
        if matches > _MAX_USER_PIECE_MATCHES:
            raise ModelError(f"more than {_MAX_USER_PIECE_MATCHES} user-defined pieces start {text[:40]!r}")
    return longest


def _check_rules(normalizer: Protobuf) -> int:
    """Check a NormalizerSpec's rules, and return their growth.

    They are stored as the trie's size in bytes, the trie, and the replacements.
    """
    stored = _unambiguous(normalizer).messages(_RULES)
    content = stored[-1].content if stored else b""
    if not content:
        return 1
    trie_bytes = int.from_bytes(content[:4], "little")
    if trie_bytes % 4 or 4 + trie_bytes > len(content):
        raise ModelError("the rules of normalisation are cut short")
    rules = _rules(np.frombuffer(content, "<u4", trie_bytes // 4, offset=4), content[4 + trie_bytes :])
    if rules.trie.most_matches > _MAX_RULE_MATCHES:
        raise ModelError(f"more than {_MAX_RULE_MATCHES} rules of normalisation match in one place")
    return rules.growth
