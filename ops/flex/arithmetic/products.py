"""Products of matrices and of tensors, and the bands of matrices."""

import re
from collections.abc import Sequence
from itertools import chain
from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.flex.renamed import NUMBERS
from flatlite.ops.geometry.indexing import integer, require_same_type
from flatlite.ops.graph import Context
from flatlite.ops.numerics.elementwise import broadcast_shape
from flatlite.ops.registry import foreign_op

Subscripts = list[int]  # one for each axis


@foreign_op("FlexMatMul", types=NUMBERS)
def matmul(
    a: Spec, b: Spec, *, out: Spec, context: Context, transpose_a: bool = False, transpose_b: bool = False
) -> Prepared:
    require(a.ndim == b.ndim == 2, f"its inputs are {a} and {b}, expected matrices")
    return _product(a, b, out, context, (transpose_a, transpose_b), conjugates=False)


@foreign_op("FlexBatchMatMul", "FlexBatchMatMulV2", "FlexBatchMatMulV3", types=NUMBERS)
def batch_matmul(
    a: Spec, b: Spec, *, out: Spec, context: Context, adj_x: bool = False, adj_y: bool = False
) -> Prepared:
    return _product(a, b, out, context, (adj_x, adj_y), conjugates=True)


def _product(a: Spec, b: Spec, out: Spec, context: Context, turns: tuple[bool, bool], *, conjugates: bool) -> Prepared:
    if a.dtype == b.dtype == np.float32:
        s = DecompositionBuilder(context, a, b)
        return s.finish(s.op("BATCH_MATMUL", a, b, adj_x=turns[0], adj_y=turns[1]))
    require(min(a.ndim, b.ndim) >= 2, f"its inputs are {a} and {b}, expected rank 2 or more")
    (rows, depth), (other, columns) = (x.shape[-2:][:: -1 if t else 1] for x, t in zip((a, b), turns, strict=True))
    require(depth == other, f"its inputs {a} and {b} do not fit: one has depth {depth}, the other {other}")
    result = out.shaped((*broadcast_shape(a.shaped(a.shape[:-2]), b.shaped(b.shape[:-2])), rows, columns))

    def factor(x: Array, is_turned: bool) -> Array:
        x = x.astype(out.dtype, copy=False)
        return (x.conj() if conjugates else x).swapaxes(-1, -2) if is_turned else x

    return Prepared(Formula(lambda *both: np.matmul(*map(factor, both, turns))), [result], work=result.size * depth)


@foreign_op("FlexEinsum", types=NUMBERS)
def einsum(*inputs: Spec, context: Context, equation: str) -> Prepared:
    require_same_type(*inputs)
    terms, wanted, extents = _parsed(equation, inputs)
    if inputs[0].dtype == np.float32 and all(len({*labels}) == len(labels) for labels in (*terms, wanted)):
        s = DecompositionBuilder(context, *inputs)
        result, labels = _summed(s, inputs[0], terms[0], list(chain(wanted, *terms[1:])))
        if len(inputs) == 2:
            result, labels = _contracted(s, (result, labels), _summed(s, inputs[1], terms[1], wanted + labels), wanted)
        return s.finish(_ordered(s, result, labels, wanted))
    shape, distinct = [extents[label] for label in wanted], list(dict.fromkeys(wanted))

    def run(*arrays: Array) -> Array:
        operands = [part for pair in zip(arrays, terms, strict=True) for part in pair]
        values = np.einsum(*operands, distinct, optimize=True)
        if distinct == wanted:
            return np.asarray(values).astype(arrays[0].dtype, copy=False)
        result = np.zeros(shape, arrays[0].dtype)
        np.einsum(result, wanted, distinct)[...] = values  # a label that the result repeats is a diagonal
        return result

    return Prepared(Formula(run), [inputs[0].shaped(shape)], work=prod(extents.values()))


def _parsed(equation: str, inputs: Sequence[Spec]) -> tuple[list[Subscripts], Subscripts, dict[int, int]]:
    """Each input's labels, the result's, and their extents. The axes of an ellipsis get the lowest numbers."""
    term = r"[^.,>-]{0,32}(?:\.\.\.[^.,>-]{0,32})?"
    found = re.fullmatch(f"({term})(?:,({term}))?->({term})", equation.replace(" ", ""))
    *given, result = [text for text in found.groups() if text is not None] if found else [""]
    require(len(given) == len(inputs), f"the equation {equation[:80]!r} is not one for {len(inputs)} inputs")
    spans = [x.ndim - len(text) + 3 if "." in text else 0 for text, x in zip(given, inputs, strict=True)]
    letters, most = sorted({*"".join(given)} - {"."}), max(spans)
    require({*result} <= {*letters, "."}, f"the result of {equation!r} has a label that no input has")
    require("." in result or most <= 0, f"the result of {equation!r} needs an ellipsis")

    def labels(text: str, span: int) -> Subscripts:
        before, after = ([most + letters.index(letter) for letter in part] for part in text.partition("...")[::2])
        return [*before, *range(most - span, most), *after]

    terms = list(map(labels, given, spans))
    extents: dict[int, int] = {}
    for x, each, span in zip(inputs, terms, spans, strict=True):
        require(len(each) == x.ndim and span >= 0, f"the equation {equation!r} does not fit the rank of {x}")
        for label, extent in zip(each, x.shape, strict=True):
            known = extents.setdefault(label, extent)
            if known != extent:
                require(label < most and 1 in (known, extent), f"the sizes of {list(inputs)} do not fit {equation!r}")
                extents[label] = known * extent
    return terms, labels(result, most), extents


def _summed(s: DecompositionBuilder, x: Spec, labels: Subscripts, needed: Subscripts) -> tuple[Spec, Subscripts]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return s.op("SUM", x, axes) if axes else x, [label for label in labels if label in needed]


def _contracted(
    s: DecompositionBuilder, a: tuple[Spec, Subscripts], b: tuple[Spec, Subscripts], wanted: Subscripts
) -> tuple[Spec, Subscripts]:
    batch = [label for label in wanted if label in a[1] and label in b[1]]
    depth = [label for label in a[1] if label not in wanted]
    rows, columns = ([label for label in wanted if label in own and label not in batch] for _, own in (a, b))

    def matrices(x: Spec, labels: Subscripts, *groups: Subscripts) -> Spec:
        extents = [prod(x.shape[labels.index(label)] for label in group) for group in (*zip(batch), *groups)]
        return s.op("RESHAPE", _ordered(s, x, labels, batch + groups[0] + groups[1]), tuple(extents))

    product = s.op("BATCH_MATMUL", matrices(*a, rows, depth), matrices(*b, depth, columns))
    extent = dict(zip(a[1] + b[1], a[0].shape + b[0].shape, strict=True))
    shape = (*product.shape[:-2], *(extent[label] for label in rows + columns))
    return s.op("RESHAPE", product, shape), batch + rows + columns


def _ordered(s: DecompositionBuilder, x: Spec, labels: Subscripts, wanted: Subscripts) -> Spec:
    return x if labels == wanted else s.op("TRANSPOSE", x, tuple(map(labels.index, wanted)))


@foreign_op("FlexMatrixBandPart")
def band_part(x: Spec, lower: Spec, upper: Spec, *, context: Context) -> Prepared:
    require(x.ndim >= 2 and x.dtype != object, f"its input {x} must be matrices of numbers")
    (rows, columns), below, above = x.shape[-2:], integer(lower, "lower band"), integer(upper, "upper band")
    require(below <= rows and above <= columns, f"the bands {below} and {above} are wider than {x}")
    s = DecompositionBuilder(context, x, lower, upper)
    if not x.size:
        return s.finish(x)
    row, column = (s.op("RANGE", np.int32(0), (count,), np.int32(1)) for count in (rows, columns))
    row = s.op("RESHAPE", row, (rows, 1))
    from_first = s.op("GREATER_EQUAL", column, s.op("SUB", row, (rows if below < 0 else below,)))
    to_last = s.op("GREATER_EQUAL", row, s.op("SUB", column, (columns if above < 0 else above,)))
    inside = s.op("LOGICAL_AND", from_first, to_last)
    (band,) = s.of_any_type("SELECT_V2", inside, x, np.zeros((), x.dtype), dtypes=[x.dtype])
    return s.finish(s.op("RESHAPE", band, x.shape))
