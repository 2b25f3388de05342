"""Ops that only move elements. Each becomes copies, most of which the passes remove."""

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
from flatlite.shapes.sizes import statically_equal, suspected, varying_like

REARRANGING = """RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SPLIT SPLIT_V UNPACK REVERSE_V2 BROADCAST_TO
    DEPTH_TO_SPACE SPACE_TO_DEPTH DENSIFY"""


def elements(spec: Spec) -> View:
    """A tensor with each complex number as one element."""
    return View(
        spec, np.dtype(np.int64) if spec.dtype.kind == "c" else spec.dtype, 0, spec.shape, dense_strides(spec.shape)
    )


@rule(*REARRANGING.split(), only_moves=True)
def rearrange(node: Node) -> Iterator[Task]:
    need(isinstance(node.op, Rearrange), "its pattern is not a fixed one")
    return _walked(node.op, elements(inputs(node, node.op.source + 1)[-1]), list(map(elements, node.outputs)))


@rule("TILE", only_moves=True)
def tile(node: Node) -> Iterator[Task]:
    """Its walk has two axes for each of the output's: the repeats, and the input's own."""
    need(isinstance(node.op, Rearrange), "its pattern is not a fixed one")
    (walk,), out = node.op.walks, elements(node.outputs[0])
    shape = list(walk.shape)
    shape[::2] = map(suspected, shape[::2], out.shape)
    return _walked(node.op._replace(walks=(walk._replace(shape=tuple(shape)),)), elements(inputs(node, 1)[0]), [out])


def _walked(op: Rearrange, source: View, outputs: Sequence[View]) -> Iterator[Task]:
    for walk, out in zip(op.walks, outputs, strict=True):
        if out.size:
            # A shape that was read from a tensor's values does not show which extents vary, and the output's does.
            is_same = len(walk.shape) == len(out.shape) and all(map(statically_equal, walk.shape, out.shape))
            shape = tuple(map(varying_like, walk.shape, out.shape)) if is_same else walk.shape
            yield assign(out.reshape(*shape), source.strided(shape, walk.strides, walk.offset))


@rule("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", only_moves=True)
def blocks(node: Node) -> Iterator[Task]:
    op, x, out = node.op, elements(inputs(node, 1)[0]), elements(node.outputs[0])
    if isinstance(op, SpaceToBatch):
        need(node.outputs[0].dtype.kind != "c", "it pads complex numbers")
        wider = temporary(out.shape, out.dtype)
        yield from pad_into(
            wider.reshape(*padded_shape(x.shape, op.pad.amounts)), x, literal(op.pad.fill, x.dtype), op.pad.amounts
        )
        op, x = op.order, wider
    elif isinstance(op, BatchToSpace):
        yield from _walked(op.order, x, [wider := temporary(x.shape, x.dtype)])
        op, x = op.crop, wider
    yield from _walked(op, x, [out])


@rule("CONCATENATION", "PACK", only_moves=True)
def join(node: Node) -> Iterator[Task]:
    out, axis, start = elements(node.outputs[0]), node.op.axis, 0
    for number, spec in enumerate(inputs(node, len(node.inputs))):
        part = elements(spec)
        part = part.insert(axis) if len(part.shape) < len(out.shape) else part
        value: Expression = part
        if isinstance(node.op, Concatenate):
            rescale = node.op.rescales[number]
            value = bounded(
                apply(rescale_byte, part, **rescale._asdict()) if rescale else part, node.op.bounds, out.dtype
            )
        yield assign(out.cut(axis, start, part.shape[axis]), value)
        start += part.shape[axis]


def _margins(node: Node) -> Margins:
    axes = zip(node.op.amounts, node.outputs[0].shape, strict=True)
    return [(suspected(before, extent), suspected(after, extent)) for (before, after), extent in axes]


@rule("PAD", "PADV2", only_moves=True)
def pad(node: Node) -> Iterator[Task]:
    (x, _, given), out = inputs(node, 3), whole(node.outputs[0])
    need(x.dtype.kind != "c", "it pads complex numbers")
    fill = whole(given).reshape() if node.op.fill is None else literal(node.op.fill, x.dtype)
    return pad_into(out, x, fill, _margins(node))


@rule("MIRROR_PAD", only_moves=True)
def mirror_pad(node: Node) -> Iterator[Task]:
    """The middle, and each edge and corner as a copy that runs backwards along some axes."""
    pieces = [(elements(node.outputs[0]), elements(inputs(node, 1)[0]))]
    skipped = 0 if node.op.repeats_edge else 1
    for axis, (before, after) in enumerate(_margins(node)):
        length = pieces[0][1].shape[axis]
        runs = (
            (0, before - 1 + skipped, before, -1),
            (before, 0, length, 1),
            (before + length, length - 1 - skipped, after, -1),
        )
        pieces = [
            (out.cut(axis, place, count), x.cut(axis, start, count, step))
            for out, x in pieces
            for place, start, count, step in runs
            if count
        ]
        need(len(pieces) <= 81, "it pads too many axes")
    return (assign(out, x) for out, x in pieces)


@rule("FILL", only_moves=True)
def fill(node: Node) -> Iterator[Task]:
    yield assign(elements(node.outputs[0]), elements(inputs(node, 2)[1]).reshape())


@rule("BITCAST", only_moves=True)
def bitcast(node: Node) -> Iterator[Task]:
    out = elements(node.outputs[0])
    yield assign(out, out._replace(buffer=inputs(node, 1)[0]))
