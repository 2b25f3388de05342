"""TensorFlow Text's `SentencepieceTokenizer`, by the `sentencepiece` library.

`SentencepieceOp` holds the model as an attribute, and gives the other ops a handle to it.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import FlatliteError, ModelError, OpError
from flatlite.ops.builtin.resources import handle_to, resource_of
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import require_splits, row_lengths, splits_of
from flatlite.ops.flex.string_arrays import (
    Text,
    check_text,
    raw,
    require_flags,
    require_strings,
    string_vector,
    text_bytes,
    texts,
)
from flatlite.ops.geometry.indexing import check_indices, integer, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op
from flatlite.schema.sentencepiece import Growth, blaming_the_model, check_proto
from flatlite.schema.wire.protobuf import Protobuf

MAX_NBEST = 1024  # the library gives no more segmentations than this
BYTES_PER_TOKEN = 128  # about what a `Token` takes

# Field numbers in the library's results.
_SEGMENTATIONS = 1  # of NBestSentencePieceText
_DECODED_TEXT, _TOKENS = 1, 2  # of SentencePieceText
_PIECE, _ID, _START, _END = 1, 2, 4, 5  # of a token


class Token(NamedTuple):
    """A piece of a string, with the bytes of the string that it stands for."""

    piece: bytes
    id: int
    start: int = 0
    end: int = 0


class Tokenizer:
    """A SentencePiece model, as a resource that all the subgraphs share. Nothing in it changes once it is loaded."""

    def __init__(self) -> None:
        self.proto = b""
        self.library: Any = None
        self.growth = Growth(0, 0)

    def load(self, proto: bytes) -> None:
        try:
            from sentencepiece import SentencePieceProcessor
        except ImportError as error:
            raise OpError(f"SentencePiece needs pip install '.[text]' in a clone of flatlite ({error})") from None
        self.growth = check_proto(proto)
        with blaming_the_model(), _library_errors(ModelError):
            self.library = SentencePieceProcessor(model_proto=proto)
        self.proto = proto

    def segmentations(self, text: bytes, nbest: int, alpha: float, gives_all: bool) -> list[list[Token]]:
        """The `nbest` best ways to cut a string if `gives_all`, or else one way, which may be drawn from those."""
        with _library_errors(OpError):
            if gives_all:
                result = self.library.nbest_encode(text, nbest_size=nbest, out_type="serialized_proto")
                found = Protobuf(result).messages(_SEGMENTATIONS)
            else:
                found = [Protobuf(self.library.encode(text, out_type="serialized_proto", **_sampling(nbest, alpha)))]
        require(found, "the library gave no segmentation; return_nbest needs a unigram model")
        return [list(map(_token, segmentation.messages(_TOKENS))) for segmentation in found]

    def ids(self, text: bytes, nbest: int, alpha: float) -> list[int]:
        """The ids of one segmentation. This is many times quicker than `segmentations`."""
        with _library_errors(OpError):
            return list(self.library.encode(text, out_type=int, **_sampling(nbest, alpha)))

    def marks(self, adds_start: bool, adds_end: bool) -> tuple[list[Token], list[Token]]:
        """The tokens that go before and after each string's own."""
        before = [self._mark(self.library.bos_id(), "add_bos")] if adds_start else []
        after = [self._mark(self.library.eos_id(), "add_eos")] if adds_end else []
        return before, after

    def piece(self, id: int) -> bytes:
        try:
            return raw(self.library.id_to_piece(id))
        except UnicodeDecodeError as error:  # the library gives pieces only as `str`
            return bytes(error.object)

    def _mark(self, id: int, option: str) -> Token:
        require(id >= 0, f"{option} is set, but the SentencePiece model has no such piece")
        return Token(self.piece(id), id)

    def reset(self) -> None:
        """There is no state to reset."""

    def save(self) -> dict[str, Any]:
        """Nothing, since the model's file has it all."""
        return {}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """There is no state to restore."""


@foreign_op("FlexSentencepieceOp")
def sentencepiece_model(*, out: Spec, context: Context, model: Text = b"") -> Prepared:
    """The handle to a model. Early converters declare it as int32, and it is then the model's number."""
    proto = raw(model)
    require(proto, "it has no SentencePiece model")
    number = int.from_bytes(hashlib.sha256(proto).digest()[:4], "little", signed=True)
    tokenizer = _numbered(context, number)
    if not tokenizer.proto:
        tokenizer.load(proto)
    require(tokenizer.proto == proto, "two different SentencePiece models have the same hash")
    if out.stored_type == "INT32":
        return Prepared(None, [out.shaped((), np.array(number, np.int32))])
    return handle_to(out, tokenizer, ())


@foreign_op("FlexSentencepieceTokenizeOp", "FlexSentencepieceTokenizeWithOffsetsOp")
def sentencepiece_tokenize(
    handle: Spec,
    x: Spec,
    nbest: Spec,
    alpha: Spec,
    add_bos: Spec,
    add_eos: Spec,
    reverse: Spec,
    *,
    outputs: list[Spec],
    context: Context,
    return_nbest: bool = False,
) -> Prepared:
    """The tokens as ids or as pieces, their splits, and perhaps where each starts and ends, in bytes.

    With `return_nbest`, each string gives up to `nbest` rows. Otherwise an `nbest` other than 0 or 1 asks for a random
    segmentation, and `alpha` says how strongly the likelier ones are preferred.
    """
    tokenizer = _tokenizer(context, handle)
    require_strings(x)
    require_flags(add_bos, add_eos, reverse)
    require_integers(nbest, "nbest_size")
    require(alpha.dtype == np.float32, f"alpha must be float32, not {alpha}")
    for spec in nbest, alpha:
        require(spec.shape in ((), (x.size,)), f"{spec} is neither a scalar nor a value for each of {x.size} strings")
    require(len(outputs) in (2, 4), f"it has {len(outputs)} outputs, expected 2, or 4 with offsets")
    gives_pieces = outputs[0].stored_type == "STRING"
    gives_offsets = len(outputs) == 4
    needs_only_ids = not (gives_pieces or gives_offsets or return_nbest)

    def run(_handle: Array, strings: Array, sizes: Array, alphas: Array, *flags: Array) -> list[Array]:
        adds_start, adds_end, reverses = map(bool, flags)
        require(not return_nbest or (sizes.ndim == 0 and sizes >= 1), "return_nbest needs one nbest_size, from 1 up")
        require(np.isfinite(alphas).all(), "alpha must be a finite number")
        before, after = tokenizer.marks(adds_start, adds_end)

        rows = []
        held = 0  # rows and tokens so far
        settings = zip(np.broadcast_to(sizes, x.size).tolist(), np.broadcast_to(alphas, x.size).tolist(), strict=True)
        for text, (size, sharpness) in zip(texts(context, strings), settings, strict=True):
            most_tokens = (len(text) * tokenizer.growth.of_byte + 1) * min(max(size, 1), MAX_NBEST)
            check_text(context, 0, (held + most_tokens) * BYTES_PER_TOKEN)
            if needs_only_ids:
                found = [[Token(b"", id) for id in tokenizer.ids(text, size, sharpness)]]
            else:
                found = tokenizer.segmentations(text, size, sharpness, return_nbest)
            for segmentation in found:
                row = before + segmentation + after
                rows.append(row[::-1] if reverses else row)
                held += 1 + len(row)

        tokens = list(chain.from_iterable(rows))
        if gives_pieces:
            values = string_vector(token.piece for token in tokens)
        else:
            values = np.array([token.id for token in tokens], np.int32)
        results = [values, splits_of([len(row) for row in rows])]
        if gives_offsets:
            results.append(np.array([token.start for token in tokens], np.int64))
            results.append(np.array([token.end for token in tokens], np.int64))
        return results

    require_integers(outputs[1], "splits")
    specs = [Spec((0,), object if gives_pieces else np.int32), outputs[1]]
    if gives_offsets:
        specs += [Spec((0,), np.int64)] * 2
    return Prepared(Formula(run), specs, dynamic=True)


@foreign_op("FlexSentencepieceDetokenizeOp", types="int32 string", typed=1)
def sentencepiece_detokenize(
    handle: Spec, x: Spec, splits: Spec, add_bos: Spec, add_eos: Spec, reverse: Spec, *, context: Context
) -> Prepared:
    """A string for each row of ids or pieces. The marks of the start and the end have no text."""
    tokenizer = _tokenizer(context, handle)
    require_splits(splits)
    require_flags(add_bos, add_eos, reverse)
    takes_pieces = x.dtype == object
    if takes_pieces:
        require_strings(x)

    def decoded(row: list[Any]) -> bytes:
        context.check_time()
        if not row:
            return b""
        if takes_pieces:
            with suppress(UnicodeDecodeError):
                row = [piece.decode() for piece in row]  # release 0.2.1 of the library takes no bytes
        with _library_errors(OpError):
            result = tokenizer.library.decode(row, out_type="serialized_proto")
        return Protobuf(result).message(_DECODED_TEXT).content

    def run(_handle: Array, tokens: Array, edges: Array, *flags: Array) -> Array:
        adds_start, adds_end, reverses = map(bool, flags)
        tokenizer.marks(adds_start, adds_end)  # which must exist
        row_lengths(edges, tokens.size)
        nbytes = tokens.size * (tokenizer.growth.of_token + BYTES_PER_TOKEN)
        if takes_pieces:
            nbytes += text_bytes(tokens) * tokenizer.growth.of_token  # one that the model lacks is its own text
        else:
            check_indices(tokens, tokenizer.library.vocab_size(), "id")
        check_text(context, edges.size, nbytes)
        flat = tokens.ravel().tolist()
        step = -1 if reverses else 1
        return string_vector(decoded(flat[start:stop][::step]) for start, stop in pairwise(edges))

    return Prepared(Formula(run), [Spec((splits.size - 1,), object)])


@foreign_op("FlexSentencepieceVocabSizeOp")
def sentencepiece_vocabulary_size(handle: Spec, *, context: Context) -> Prepared:
    size = _tokenizer(context, handle).library.vocab_size()
    return Prepared(None, [Spec((), np.int32, value=np.array(size, np.int32))])


@foreign_op("FlexSentencepieceIdToStringOp", types="int32", typed=1)
def sentencepiece_id_to_string(handle: Spec, x: Spec, *, context: Context) -> Prepared:
    tokenizer = _tokenizer(context, handle)
    check_text(context, x.size, x.size * tokenizer.growth.of_token)

    def run(_handle: Array, ids: Array) -> Array:
        check_indices(ids, tokenizer.library.vocab_size(), "id")
        return string_vector(map(tokenizer.piece, ids.ravel().tolist())).reshape(x.shape)

    return Prepared(Formula(run), [Spec(x.shape, object)])


@foreign_op("FlexSentencepieceStringToIdOp")
def sentencepiece_string_to_id(handle: Spec, x: Spec, *, context: Context) -> Prepared:
    """A string that is no piece gets the id of the unknown piece."""
    tokenizer = _tokenizer(context, handle)
    require_strings(x)

    def run(_handle: Array, pieces: Array) -> Array:
        return np.fromiter(map(tokenizer.library.piece_to_id, texts(context, pieces)), np.int32).reshape(x.shape)

    return Prepared(Formula(run), [Spec(x.shape, np.int32)])


def _numbered(context: Context, number: int) -> Tokenizer:
    return context.resource(("sentencepiece", number), Tokenizer())


def _tokenizer(context: Context, handle: Spec) -> Tokenizer:
    """The model that a handle of either type stands for."""
    if handle.stored_type != "INT32":
        return resource_of(handle, Tokenizer)
    tokenizer = _numbered(context, integer(handle, "handle"))
    require(tokenizer.proto, "its first input is not the handle of a tokenizer")
    return tokenizer


def _sampling(nbest: int, alpha: float) -> dict[str, Any]:
    """The library's keywords for a random segmentation, if `nbest` asks for one."""
    if nbest in (0, 1):
        return {}
    return {"enable_sampling": True, "nbest_size": nbest, "alpha": alpha}


def _token(message: Protobuf) -> Token:
    fields = dict(message.fields())
    numbers = [next(Protobuf(fields.get(field, b"")).integers(), 0) for field in (_ID, _START, _END)]
    return Token(fields.get(_PIECE, b""), *numbers)


@contextmanager
def _library_errors(kind: type[FlatliteError]) -> Iterator[None]:
    """Turn the library's refusals into our own. Their classes differ between its releases."""
    try:
        yield
    except (RuntimeError, ValueError, IndexError, OSError, SyntaxError) as error:
        raise kind(f"the sentencepiece library says: {error}") from None
