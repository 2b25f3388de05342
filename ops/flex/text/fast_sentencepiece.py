"""TFLite's SentencePiece ops, of TensorFlow Text's `FastSentencepieceTokenizer` and of tflite-support.

They hold their model as a FlatBuffer, which the `sentencepiece` library cannot read. Nor do they always give what that
library would: they work on bytes and not on characters, and they normalise in another order.
"""

import re
from itertools import chain, pairwise

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import require_splits, row_lengths, splits_of
from flatlite.ops.flex.string_arrays import check_text, require_flags, require_strings, string_vector, texts
from flatlite.ops.geometry.indexing import check_indices, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op
from flatlite.schema.sentencepiece import EncoderConfig, Rules, read_decoder, read_encoder

SPACE = re.compile(rb"[ \t\r\n]")
SPACES = re.compile(rb"[ \t\r\n]{2,}")
ESCAPED_SPACE = "▁".encode()
BYTES_PER_POSITION = 128  # of the search for the best segmentation


@foreign_op("FlexTFText>FastSentencepieceTokenize", "FlexTFSentencepieceTokenizeOp", types="uint8")
def fast_sentencepiece_tokenize(
    config: Spec,
    x: Spec,
    _nbest: Spec,
    _alpha: Spec,
    add_bos: Spec,
    add_eos: Spec,
    reverse: Spec,
    *,
    outputs: list[Spec],
    context: Context,
) -> Prepared:
    """The ids of each string's likeliest segmentation, and their splits. It never samples."""
    require_strings(x)
    require_flags(add_bos, add_eos, reverse)
    require(len(outputs) == 2, f"it has {len(outputs)} outputs, expected 2")
    require_integers(outputs[1], "splits")
    encoder = read_encoder(config.constant().tobytes())
    growth = len(ESCAPED_SPACE) * (encoder.rules.growth if encoder.rules else 1)

    def run(_config: Array, strings: Array, _nbest: Array, _alpha: Array, *flags: Array) -> tuple[Array, Array]:
        adds_start, adds_end, reverses = map(bool, flags)
        rows = []
        count = 0
        for text in texts(context, strings, growth):
            normalized = _normalized(context, encoder, text)
            check_text(context, count, len(normalized) * BYTES_PER_POSITION)
            ids = _best_segmentation(context, encoder, normalized)
            if adds_start:
                ids.insert(0, encoder.start_id)
            if adds_end:
                ids.append(encoder.end_id)
            rows.append(ids[::-1] if reverses else ids)
            count += len(ids)
        return np.fromiter(chain.from_iterable(rows), np.int32), splits_of([len(row) for row in rows])

    return Prepared(Formula(run), [Spec((0,), np.int32), outputs[1]], dynamic=True)


@foreign_op("FlexTFText>FastSentencepieceDetokenize", "FlexTFSentencepieceDetokenizeOp", types="uint8")
def fast_sentencepiece_detokenize(config: Spec, x: Spec, splits: Spec, *, context: Context) -> Prepared:
    """A string for each row of ids."""
    require_integers(x, "ids")
    require_splits(splits)
    decoder = read_decoder(config.constant().tobytes())
    check_text(context, splits.size, x.size * max(map(len, decoder.pieces), default=0))

    def decoded(indices: list[int]) -> bytes:
        context.check_time()
        pieces = [decoder.pieces[index] for index in indices]
        if pieces and decoder.drops_leading_space:
            pieces[0] = pieces[0].removeprefix(b" ")
        return b"".join(pieces)

    def run(_config: Array, ids: Array, edges: Array) -> Array:
        row_lengths(edges, ids.size)
        indices = ids.ravel().astype(np.int64) - decoder.id_offset
        check_indices(indices, len(decoder.pieces), "piece")
        return string_vector(decoded(indices[start:stop].tolist()) for start, stop in pairwise(edges))

    return Prepared(Formula(run), [Spec((splits.size - 1,), object)])


def _normalized(context: Context, encoder: EncoderConfig, text: bytes) -> bytes:
    """A string in the form in which the pieces are spelled."""
    if not text:
        return text
    if encoder.adds_leading_space:
        text = b" " + text
    if encoder.rules:
        text = _replaced(context, encoder.rules, text)
    if encoder.collapses_spaces:
        text = SPACES.sub(b" ", text)
        if SPACE.fullmatch(text[-1:]):
            text = text[:-1]
    if encoder.escapes_spaces:
        text = SPACE.sub(ESCAPED_SPACE, text)
    return text


def _replaced(context: Context, rules: Rules, text: bytes) -> bytes:
    """A string with the longest rule that matches applied at each place, from left to right."""
    result = bytearray()
    position = 0
    while position < len(text):
        context.check_time()
        if matches := list(rules.trie.matches(text, position)):
            position, offset = matches[-1]
            result += rules.replacement(offset)
        else:
            result.append(text[position])
            position += 1
    return bytes(result)


def _best_segmentation(context: Context, encoder: EncoderConfig, text: bytes) -> list[int]:
    """The ids of the pieces that spell `text` with the greatest sum of scores, or none if no pieces spell it.

    This is the Viterbi algorithm. Going from left to right, it keeps the best way to reach each byte, and extends that
    by each piece that starts there. Any one byte can also be the unknown piece, and a run of those is one token.
    Sums are rounded to float32, and the first of two equal ways stays, since both decide ties as TFLite does.
    """
    # For each place that can be reached: the best sum, the last piece of that way, and where that piece starts.
    best = {0: (np.float32(0), -1, 0)}

    def offer(end: int, score: np.float32, piece: int, start: int) -> None:
        if end not in best or best[end][0] < score:
            best[end] = score, piece, start

    unknown = encoder.unknown_id
    unknown_score = np.float32(encoder.unknown_score)
    for position in range(len(text)):
        context.check_time()
        if position not in best:
            continue
        score, last_piece, last_start = best[position]
        if unknown >= 0:
            offer(position + 1, score + unknown_score, unknown, last_start if last_piece == unknown else position)
        for end, piece in encoder.pieces.matches(text, position):
            offer(end, score + encoder.scores[piece], piece, position)

    ids = []
    position = len(text) if len(text) in best else 0
    while position:
        _, piece, position = best[position]
        ids.append(piece if piece == unknown else piece + encoder.id_offset)
    return ids[::-1]
