"""TensorFlow Text's `ngrams`, where it joins strings."""

from itertools import pairwise

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import require_splits, row_lengths, splits_of
from flatlite.ops.flex.string_arrays import Text, check_text, raw, require_strings, string_vector, text_bytes
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


@foreign_op("FlexTFText>NgramsStringJoin")
def ngrams_string_join(
    x: Spec, *splits: Spec, context: Context, width: int, axis: int, string_separator: Text
) -> Prepared:
    """Each run of `width` neighbours in a row, joined. With `splits` the rows are ragged, and their splits follow."""
    require_strings(x)
    require(axis == -1, f"the axis is {axis}, and only -1 is supported")
    require(width > 0, f"the width {width} must be positive")
    require(x.ndim, "the tokens must have an axis")
    for spec in splits:
        require_splits(spec)
    separator = raw(string_separator)

    def joined(tokens: Array, lengths: Array) -> tuple[Array, Array]:
        """The n-grams of rows of these lengths, and their splits."""
        counts = np.maximum(lengths - min(width, tokens.size + 1) + 1, 0)
        total = int(counts.sum())
        # A token is in no more n-grams than their width.
        check_text(context, total, min(width, total) * text_bytes(tokens) + total * width * len(separator))
        flat = tokens.ravel().tolist()
        grams = []
        for start, stop in pairwise(splits_of(lengths).tolist()):
            for first in range(start, stop - width + 1):
                context.check_time()
                grams.append(separator.join(flat[first : first + width]))
        return string_vector(grams), splits_of(counts)

    def ragged(tokens: Array, *edges: Array) -> list[Array]:
        *outer, innermost = edges
        grams, gram_splits = joined(tokens, row_lengths(innermost, tokens.size))
        return [grams, *outer, gram_splits]

    if splits:
        return Prepared(Formula(ragged), [x.shaped((0,)), *splits], dynamic=True)

    length = x.shape[-1]
    shape = (*x.shape[:-1], max(length - width + 1, 0))

    def dense(tokens: Array) -> Array:
        grams, _ = joined(tokens, np.full(tokens.size // max(length, 1), length))
        return grams.reshape(shape)

    return Prepared(Formula(dense), [x.shaped(shape)])


@foreign_op("tftext:Ngrams", types="string")
def support_ngrams(
    x: Spec, *splits: Spec, context: Context, width: int, axis: int, reduction_type: str, string_separator: str = ""
) -> Prepared:
    """Joins each run of neighbouring tokens in a row into an n-gram.

    x: string. Its rows lie along the last axis, unless there are splits
    splits: int64 vectors that divide `x` into ragged rows, outermost first. There may be none
    -> ngrams: string. Each row is `width - 1` shorter, or empty
    -> splits: int64 vectors, as many as were given
    width: The number of tokens in an n-gram
    axis: Must be -1
    reduction_type: Must be `STRING_JOIN`
    string_separator: Goes between two tokens
    """
    require(reduction_type == "STRING_JOIN", f"the reduction_type is {reduction_type!r}, expected 'STRING_JOIN'")
    return ngrams_string_join(x, *splits, context=context, width=width, axis=axis, string_separator=string_separator)
