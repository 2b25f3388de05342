"""Splitting strings into tokens, and joining neighbouring tokens."""

from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import row_lengths, sparse_rows, sparse_specs, splits_of
from flatlite.ops.flex.string_arrays import (
    BYTES_PER_STRING,
    Text,
    check_text,
    only_string,
    raw,
    string_vector,
    text_bytes,
    texts,
)
from flatlite.ops.geometry.indexing import require_integers
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


@foreign_op("FlexStringSplit", types="string")
def string_split(x: Spec, delimiter: Spec, *, context: Context, skip_empty: bool = True) -> Prepared:
    """At any of the delimiter's bytes, or into bytes if it has none."""
    marks = only_string(delimiter, "delimiter")
    to_first = bytes.maketrans(marks, marks[:1] * len(marks))

    def split(text: bytes) -> list[bytes]:
        if not marks or not text:
            return [text[at : at + 1] for at in range(len(text))]
        return [token for token in text.translate(to_first).split(marks[:1]) if token or not skip_empty]

    return _splitting(context, split, x)


@foreign_op("FlexStringSplitV2", types="string")
def string_split_v2(x: Spec, separator: Spec, *, context: Context, maxsplit: int = -1) -> Prepared:
    mark = only_string(separator, "separator")

    def split(text: bytes) -> list[bytes]:
        tokens = text.split(mark or None, maxsplit) if maxsplit else [text]
        return [*tokens, b""] if not mark and len(tokens) == maxsplit > 0 else tokens

    return _splitting(context, split, x)


def _splitting(context: Context, split: Callable[[bytes], list[bytes]], x: Spec) -> Prepared:
    require(x.ndim == 1, f"it splits a vector of strings, not shape {list(x.shape)}")

    def run(strings: Array, _separator: Array) -> tuple[Array, Array, Array]:
        return sparse_rows(list(map(split, texts(context, strings, BYTES_PER_STRING))), object)

    return Prepared(Formula(run), sparse_specs(object), dynamic=True)


@foreign_op("FlexStringNGrams", types="string")
def string_ngrams(
    x: Spec,
    splits: Spec,
    *,
    context: Context,
    separator: Text,
    ngram_widths: tuple[int, ...] | None,
    left_pad: Text,
    right_pad: Text,
    pad_width: int,
    preserve_short_sequences: bool,
) -> Prepared:
    """Each row's n-grams, one width after another. A negative `pad_width` pads as far as an n-gram reaches."""
    require_integers(splits, "splits", (splits.size,))
    widths, gap, left, right = ngram_widths or (), raw(separator), raw(left_pad), raw(right_pad)
    require(all(width > 0 for width in widths), f"the widths {list(widths)} must be positive")

    def windows(length: int) -> list[tuple[int, int, int]]:
        """The width, padding and number of each kind of n-gram."""
        context.check_time()
        pads = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in widths]
        found = [
            (n, pad, count) for n, pad in zip(widths, pads, strict=True) if (count := length + 2 * pad - n + 1) > 0
        ]
        if found or not length or not preserve_short_sequences:
            return found
        require(pad_width >= 0, "it needs a pad_width from 0 up to preserve short sequences")
        return [(length + 2 * pad_width, pad_width, 1)]

    def grams(tokens: list[bytes]) -> Iterator[bytes]:
        for width, pad, count in windows(len(tokens)):
            padded = [left] * pad + tokens + [right] * pad
            for start in range(count):
                context.check_time()
                yield gap.join(padded[start : start + width])

    def run(tokens: Array, edges: Array) -> tuple[Array, Array]:
        if not tokens.size or not edges.size:
            return tokens.ravel()[:0], np.zeros_like(edges)
        row_lengths(edges, tokens.size)
        rows = [tokens.ravel()[start:stop] for start, stop in pairwise(edges)]
        counts, nbytes = [], 0
        for row in rows:
            kinds, size = windows(len(row)), text_bytes(row)
            counts.append(sum(count for _, _, count in kinds))
            for width, pad, count in kinds:  # a token is in no more n-grams than their width
                nbytes += min(width, count) * (size + pad * len(left + right)) + count * width * (len(gap) + 1)
                nbytes += 16 * pad
        check_text(context, sum(counts), nbytes)
        return string_vector(chain.from_iterable(grams(row.tolist()) for row in rows)), splits_of(counts)

    return Prepared(Formula(run), [x, splits], dynamic=True)
