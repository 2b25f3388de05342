"""TensorFlow Text's `WhitespaceTokenizer`.

It has three ops, and each has its own idea of white space.
"""

from collections.abc import Iterator
from itertools import chain, groupby
from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import require_splits, row_lengths, rows_and_columns, splits_of
from flatlite.ops.flex.string_arrays import (
    BYTES_PER_STRING,
    check_text,
    only_string,
    require_strings,
    string_vector,
    texts,
)
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

# The code points with Unicode's property White_Space.
UNICODE_SPACES = [
    *range(0x9, 0xE), 0x20, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000,
]  # fmt: skip
# Those of Plan 9's libutf, which tflite-support is built with.
LIBUTF_SPACES = frozenset(map(chr, [0x9, 0xA, 0x20, 0xA0, *range(0x2000, 0x200C), 0x2028, 0x2029, 0x3000, 0xFEFF]))
CODE_POINTS = 0x110000
SURROGATES = slice(0xD800, 0xE000)


@foreign_op("FlexWhitespaceTokenizeWithOffsets", types="int32")
def whitespace_tokenize(x: Spec, splits: Spec) -> Prepared:
    """The first version, which takes rows of code points.

    It gives the tokens' code points, the splits of those into tokens, where each token starts and ends in its row, and
    the splits of the tokens into rows.
    """
    require_splits(splits)

    def run(points: Array, edges: Array) -> list[Array]:
        points = points.ravel()
        lengths = row_lengths(edges, points.size)
        rows, columns = rows_and_columns(lengths)
        is_space = np.isin(points, UNICODE_SPACES)
        follows_gap = np.roll(is_space, 1) | (columns == 0)
        precedes_gap = np.roll(is_space, -1) | (columns == lengths[rows] - 1)
        firsts = np.flatnonzero(~is_space & follows_gap)
        lasts = np.flatnonzero(~is_space & precedes_gap)
        token_splits = splits_of(lasts + 1 - firsts)
        row_splits = np.searchsorted(firsts, edges)
        return [points[~is_space], token_splits, columns[firsts], columns[lasts] + 1, row_splits]

    offsets = Spec((0,), np.int64)
    return Prepared(Formula(run), [x, splits, offsets, offsets, splits], dynamic=True)


@foreign_op("FlexTFText>WhitespaceTokenizeWithOffsetsV2")
def whitespace_tokenize_v2(x: Spec, config: Spec, *, context: Context) -> Prepared:
    """The tokens, their splits, and the bytes at which each starts and ends. Bytes that are not UTF-8 stay in tokens.

    `config` has a bit for each code point, which is set for white space.
    """
    require_strings(x)
    require(x.ndim == 1, f"it splits a vector of strings, not shape {list(x.shape)}")
    bitmap = np.frombuffer(only_string(config, "config")[: CODE_POINTS // 8], np.uint8)
    is_space = np.unpackbits(bitmap, bitorder="little")
    is_space[SURROGATES] = 0  # they stand for bytes that are not UTF-8 below
    spaces = frozenset(map(chr, np.flatnonzero(is_space).tolist()))

    def run(strings: Array, _config: Array) -> list[Array]:
        tokens = []
        spans = []
        counts = []
        for text in texts(context, strings, 2 * BYTES_PER_STRING):
            found = list(_spans(text, spaces))
            tokens += [text[start:end] for start, end in found]
            spans += found
            counts.append(len(found))
        starts, ends = np.array(spans, np.int32).reshape(-1, 2).T
        return [string_vector(tokens), splits_of(counts), starts, ends]

    specs = [Spec((0,), dtype) for dtype in (object, np.int64, np.int32, np.int32)]
    return Prepared(Formula(run), specs, dynamic=True)


def _spans(text: bytes, spaces: frozenset[str]) -> Iterator[tuple[int, int]]:
    """The bytes at which each token starts and ends.

    TensorFlow Text ends a token one byte before the end of the space that follows it. So a token keeps the first bytes
    of a space that has several, and a model's vocabulary was made from such tokens.
    """
    start = None
    position = 0
    for character in text.decode("utf-8", "surrogateescape"):
        after = position + len(character.encode("utf-8", "surrogateescape"))
        if character not in spaces:
            if start is None:
                start = position
        elif start is not None:
            yield start, after - 1
            start = None
        position = after
    if start is not None:
        yield start, position


@foreign_op("tftext:WhitespaceTokenizer", types="string")
def support_whitespace_tokenizer(x: Spec, *, outputs: list[Spec], context: Context) -> Prepared:
    """Splits strings at white space.

    White space is tab, line feed, space, U+00A0, U+2000 to U+200B, U+2028, U+2029, U+3000 and U+FEFF.
    A string ends at its first U+FFFD, or byte that is not UTF-8.

    x: string, of any shape
    -> tokens: string. As the only output, it has one more axis than `x`, and is padded with empty strings.
        Otherwise it is a vector
    -> splits: int64 vectors that divide the tokens into rows, outermost first: none, or one for each axis of `x`
    """
    require_strings(x)
    require(len(outputs) in (1, 1 + x.ndim), f"it has {len(outputs)} outputs, expected 1, or {1 + x.ndim} if ragged")

    def rows_of(strings: Array) -> list[list[bytes]]:
        rows = []
        for text in texts(context, strings, BYTES_PER_STRING):
            readable, _, _ = text.decode(errors="replace").partition("\ufffd")
            runs = groupby(readable, LIBUTF_SPACES.__contains__)
            rows.append(["".join(characters).encode() for is_space, characters in runs if not is_space])
        return rows

    def padded(strings: Array) -> Array:
        rows = rows_of(strings)
        width = max(map(len, rows), default=0)
        check_text(context, len(rows) * width, 0)
        tokens = chain.from_iterable(row + [b""] * (width - len(row)) for row in rows)
        return string_vector(tokens).reshape(*x.shape, width)

    def ragged(strings: Array) -> list[Array]:
        rows = rows_of(strings)
        outer_splits = []
        for axis in range(1, x.ndim):
            count = prod(x.shape[:axis])
            context.check_size(Spec((count + 1,), np.int64), "its splits")
            outer_splits.append(np.arange(count + 1) * x.shape[axis])
        return [string_vector(chain.from_iterable(rows)), *outer_splits, splits_of([len(row) for row in rows])]

    if len(outputs) == 1:
        return Prepared(Formula(padded), [x.shaped((*x.shape, 0))], dynamic=True)
    return Prepared(Formula(ragged), [x.shaped((0,)), *[Spec((0,), np.int64)] * x.ndim], dynamic=True)
