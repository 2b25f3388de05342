"""Rules for ops that only move elements. Each becomes copies between strided views, most of which the passes remove."""

from collections.abc import Iterator, Sequence

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Expression, Task, apply, need
from flatlite.compiler.ir.view import View, temporary, whole
from flatlite.compiler.kernels.quantized import rescale_byte
from flatlite.compiler.lowering.common import Margins, bounded, inputs, literal, pad_into
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.builtin.blocks import BatchToSpace, SpaceToBatch
from flatlite.ops.builtin.joining import Concatenate
from flatlite.ops.builtin.padding import padded_shape
from flatlite.ops.contract import Spec
from flatlite.ops.geometry.rearrange import Rearrange, dense_strides
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import probably_varying, statically_equal, varying_like

REARRANGING = """RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SPLIT SPLIT_V UNPACK REVERSE_V2 BROADCAST_TO
    DEPTH_TO_SPACE SPACE_TO_DEPTH DENSIFY"""

MAX_MIRRORED_PIECES = 3**4  # four axes, each with a middle and two margins


def elements(spec: Spec) -> View:
    """A view of a tensor for moving its elements. Unlike in `whole`, a complex number is one element, an int64."""
    dtype = np.dtype(np.int64) if spec.dtype.kind == "c" else spec.dtype
    return View(spec, dtype, 0, spec.shape, dense_strides(spec.shape))


@rule(*REARRANGING.split(), only_moves=True)
def rearrange(node: Node) -> Iterator[Task]:
    """Lower an op whose outputs are strided walks over an input to a copy for each. Declines any other record."""
    need(isinstance(node.op, Rearrange), "its pattern is not a fixed one")
    source = inputs(node, node.op.source + 1)[-1]
    return _copy_walks(node.op, elements(source), [elements(out) for out in node.outputs])


@rule("TILE", only_moves=True)
def tile(node: Node) -> Iterator[Task]:
    """Lower TILE as `rearrange` does, but let the repeats vary where the output's extents do.

    Its walk has two axes for each of the output's: the repeats, and then the input's own.
    """
    need(isinstance(node.op, Rearrange), "its pattern is not a fixed one")
    (walk,) = node.op.walks
    out = elements(node.outputs[0])
    shape = list(walk.shape)
    shape[::2] = map(probably_varying, shape[::2], out.shape)
    varying = node.op._replace(walks=(walk._replace(shape=tuple(shape)),))
    return _copy_walks(varying, elements(inputs(node, 1)[0]), [out])


def _copy_walks(op: Rearrange, source: View, outputs: Sequence[View]) -> Iterator[Task]:
    """For each output that is not empty, the task that copies its walk over `source` into it."""
    for walk, out in zip(op.walks, outputs, strict=True):
        if not out.size:
            continue
        shape = walk.shape
        if len(shape) == len(out.shape) and all(map(statically_equal, shape, out.shape)):
            # A shape that was read from a tensor's values does not show which extents vary, and the output's does.
            shape = tuple(map(varying_like, shape, out.shape))
        yield assign(out.reshape(*shape), source.strided(shape, walk.strides, walk.offset))


@rule("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", only_moves=True)
def blocks(node: Node) -> Iterator[Task]:
    """Lower SPACE_TO_BATCH_ND to a pad and a copy that reorders, and BATCH_TO_SPACE_ND to such a copy and a crop.

    An op whose record is a plain `Rearrange` needs only the one copy. Declines to pad complex numbers.
    """
    op = node.op
    x = elements(inputs(node, 1)[0])
    out = elements(node.outputs[0])
    if isinstance(op, SpaceToBatch):
        need(node.outputs[0].dtype.kind != "c", "it pads complex numbers")
        margins = op.pad.amounts
        padded = temporary(out.shape, out.dtype)
        yield from pad_into(padded.reshape(*padded_shape(x.shape, margins)), x, literal(op.pad.fill, x.dtype), margins)
        yield from _copy_walks(op.order, padded, [out])
    elif isinstance(op, BatchToSpace):
        uncropped = temporary(x.shape, x.dtype)
        yield from _copy_walks(op.order, x, [uncropped])
        yield from _copy_walks(op.crop, uncropped, [out])
    else:
        yield from _copy_walks(op, x, [out])


@rule("CONCATENATION", "PACK", only_moves=True)
def join(node: Node) -> Iterator[Task]:
    """Lower a join to a copy of each input into its part of the output, with any rescaling and fused activation."""
    op = node.op
    out = elements(node.outputs[0])
    start = 0
    for number, spec in enumerate(inputs(node, len(node.inputs))):
        part = elements(spec)
        if len(part.shape) < len(out.shape):  # PACK joins along a new axis
            part = part.insert(op.axis)
        value: Expression = part
        if isinstance(op, Concatenate):
            rescale = op.rescales[number]
            if rescale:
                value = apply(rescale_byte, value, **rescale._asdict())
            value = bounded(value, op.bounds, out.dtype)
        yield assign(out.cut(op.axis, start, part.shape[op.axis]), value)
        start += part.shape[op.axis]


def _margins(node: Node) -> Margins:
    """A padding op's margins, as SymInts where they may be why the output's extent varies."""
    axes = zip(node.op.amounts, node.outputs[0].shape, strict=True)
    return [(probably_varying(before, extent), probably_varying(after, extent)) for (before, after), extent in axes]


@rule("PAD", "PADV2", only_moves=True)
def pad(node: Node) -> Iterator[Task]:
    """Lower padding to a fill of each margin and a copy of the input. Declines complex numbers."""
    x, _, fill_input = inputs(node, 3)
    out = whole(node.outputs[0])
    need(x.dtype.kind != "c", "it pads complex numbers")
    fill = whole(fill_input).reshape() if node.op.fill is None else literal(node.op.fill, x.dtype)
    return pad_into(out, x, fill, _margins(node))


@rule("MIRROR_PAD", only_moves=True)
def mirror_pad(node: Node) -> Iterator[Task]:
    """Lower MIRROR_PAD to a copy of the middle, and of each edge and corner, which runs backwards along some axes.

    Each padded axis can triple the number of copies, so it declines to pad many.
    """
    x = elements(inputs(node, 1)[0])
    pieces = [(elements(node.outputs[0]), x)]  # each is a target and its source
    skipped = 0 if node.op.repeats_edge else 1
    for axis, (before, after) in enumerate(_margins(node)):
        length = x.shape[axis]
        runs = (
            # The start in the output, the start in the input, the count, and the direction in the input.
            (0, before - 1 + skipped, before, -1),
            (before, 0, length, 1),
            (before + length, length - 1 - skipped, after, -1),
        )
        smaller_pieces = []
        for target, source in pieces:
            for target_start, source_start, count, direction in runs:
                if count:
                    smaller_target = target.cut(axis, target_start, count)
                    smaller_source = source.cut(axis, source_start, count, direction)
                    smaller_pieces.append((smaller_target, smaller_source))
        pieces = smaller_pieces
        need(len(pieces) <= MAX_MIRRORED_PIECES, "it pads too many axes")
    return (assign(target, source) for target, source in pieces)


@rule("FILL", only_moves=True)
def fill(node: Node) -> Iterator[Task]:
    """Lower FILL to a copy that broadcasts its one value."""
    _, value = inputs(node, 2)
    yield assign(elements(node.outputs[0]), elements(value).reshape())


@rule("BITCAST", only_moves=True)
def bitcast(node: Node) -> Iterator[Task]:
    """Lower BITCAST to a copy that reads the input's buffer in the output's type and shape."""
    out = elements(node.outputs[0])
    yield assign(out, out._replace(buffer=inputs(node, 1)[0]))
