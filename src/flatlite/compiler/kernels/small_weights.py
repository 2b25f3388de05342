"""A matrix product of int8 inputs with int4 or int2 weights, which stay packed until they are in registers.

The depth is cut into *blocks*, each with its own scale. Weights with no such scales are one block. The kernel takes a
block in *chunks* of `CHUNK` weights. Weights are stored with an offset that makes them unsigned, so that a shift and a
mask unpack them. `selection/small_weights.py` packs them, and makes up for the offset.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from flatlite.compiler.kernels.matmul import CACHE_LINE
from flatlite.compiler.kernels.register_tile import RegisterTile, input_operand, load_groups
from flatlite.compiler.kernels.streams import streamed_panels
from flatlite.jit.dots import add_int16_sums
from flatlite.jit.narrow import bit_field, summed_pairs
from flatlite.jit.targets import Dot, Target

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder, Local
    from flatlite.jit.memref import Index, Lanes, MemRef
    from flatlite.jit.values import Value

SMALL_BITS = {"INT4": 4, "INT2": 2}  # by the file's name for the type
CHUNK = 32  # so few products with bytes add up within 16 bits
SCALE_BYTES = 2  # a float16
MAX_UNPACKED_PANELS = 4  # at a time, as each needs registers for its weights and its int16 sums

_SUMMED_IN_16_BITS = Dot("int8", "int8", "int32", 4)


def block_bytes(block_size: int, bits: int, is_scaled: bool) -> int:
    """The packed size of one block of one channel, with its scale if it has one."""
    weight_bytes = block_size * bits // 8
    return weight_bytes + SCALE_BYTES if is_scaled else weight_bytes


def small_matmul(
    k: Builder, x: MemRef, w: MemRef, starts: MemRef, finish: Epilogue,
    *, bits: int, is_scaled: bool, rows: int, vectors: int, ahead: int,
) -> None:  # fmt: skip
    """out[r, n] = Σ scale[n, b] × (starts[r, b] + Σ x[r, b, d] × w[n, b, d]), in tiles of `rows` by `vectors`.

    Every array starts with the axes [r, n]. b counts blocks, and `starts` cancels the weights' offset.

    `w` is bytes, in a panel for each vector of channels. A panel holds each block as [loads, channels, group] bytes,
    and then its float16 scales if it `is_scaled`. Each byte has the weights of 8 / `bits` successive groups, the first
    in its lowest bits. Without scales, the totals are integers.

    A tile of one row reads its panels as streams (`streams.py`), and prefetches each `ahead` bytes early.
    """
    height, channels = finish.shape
    _, _, blocks, block_size = x.shape
    lanes = k.target.lanes
    dot = dot_for_small_weights(k.target)
    add_chunk = _add_chunk if dot.intrinsic else _add_chunk_in_16_bits
    chunk_bytes = lanes * CHUNK * bits // 8  # of a panel, as are the next two
    scale_bytes = lanes * SCALE_BYTES if is_scaled else 0
    block_stride = lanes * block_bytes(block_size, bits, is_scaled)

    def multiply_add(total: Value, inputs: Sequence[Value], weights: Sequence[Value]) -> Value:
        if dot.x == "uint8":  # the inputs are signed, so the weights must be the unsigned operand
            return k.dots(dot, total, weights, inputs)
        return k.dots(dot, total, inputs, weights)

    def prefetch(panels: list[MemRef], start: Index) -> None:
        """Ask for as many bytes as the chunk at byte `start` of the panels takes."""
        if rows == 1:
            for panel in panels:
                for line in range(0, chunk_bytes + scale_bytes, CACHE_LINE):
                    k.prefetch(panel.pointer(start + ahead + line))
            return
        # A taller tile reads the same panels again for the next rows, and has time to fetch the panels that follow.
        following = start * len(panels) + len(panels) * blocks * block_stride
        for line in range(0, (chunk_bytes + scale_bytes) * len(panels), CACHE_LINE):
            k.prefetch(panels[0].pointer(following + line))

    def block_sums(first: Index, count: int, panels: list[MemRef], block: Index | int) -> list[list[Value]]:
        """The int32 sums of one block: a vector for each of `count` rows from `first`, and each panel."""
        with k.scope():
            initial = [starts[first + row, 0, block].spread(lanes) for row in range(count)]
            parts = []  # of the tile, each with its panels
            for number in range(0, len(panels), MAX_UNPACKED_PANELS):
                some = panels[number : number + MAX_UNPACKED_PANELS]
                first_values = [[start] * len(some) for start in initial]
                parts.append((RegisterTile(k, dot, first_values, multiply_add), some))
            with k.loop(block_size // CHUNK) as chunk:
                start = chunk * chunk_bytes + block * block_stride
                inputs = [x.at(first + row, 0, block).part([chunk * CHUNK], (CHUNK,)) for row in range(count)]
                for part, some in parts:
                    prefetch(some, start)
                    add_chunk(part, inputs, some, start, bits)
            sums = [part.sums() for part, _ in parts]
            return [[total for part in sums for total in part[row]] for row in range(count)]

    def tile(first: Index, count: int, columns: list[Lanes]) -> list[list[Value]]:
        """The totals of `count` rows from `first`, with a vector for each of the `columns`."""
        panels = [w.at(0, vector.start) for vector in columns]
        if not is_scaled:
            return block_sums(first, count, panels, 0)
        places = [k.span(number * lanes, lanes) for number in range(len(panels))]
        # The registers are needed for a block's sums.
        totals = k.stack_array((count, len(panels) * lanes), np.dtype(np.float32))
        for row in range(count):
            totals[row, k.span(0, len(panels) * lanes)] = 0
        with k.loop(blocks) as block:
            sums = block_sums(first, count, panels, block)
            scales = k.span((block + 1) * block_stride - scale_bytes, scale_bytes)
            for number, (place, panel) in enumerate(zip(places, panels, strict=True)):
                scale = panel[scales].view(np.float16).astype(np.float32)
                for row in range(count):
                    totals[row, place] = k.fma(sums[row][number].astype(np.float32), scale, totals[row, place])
        return [[totals[row, place] for place in places] for row in range(count)]

    if rows == 1:
        for streams in streamed_panels(k, channels, lanes, vectors):
            with k.loop(height) as row:
                [results] = tile(row, 1, streams)
                finish.scattered((row,), streams, results)
        return
    for columns in k.lanes(channels, vectors * lanes):
        parts = [columns.part(start, lanes) for start in range(0, columns.width, lanes)]
        for first, count in k.tiles(height, rows):
            finish.tile(lambda row: (first + row,), columns, tile(first, count, parts))  # noqa: B023


def dot_for_small_weights(target: Target) -> Dot:
    """The dot that takes the unpacked weights. If it has no instruction, it gives only the types and the group."""
    return target.matrix_dot or target.byte_dot or _SUMMED_IN_16_BITS


def _add_chunk(tile: RegisterTile, inputs: list[MemRef], panels: list[MemRef], start: Index, bits: int) -> None:
    """Add to a tile the products of the chunk at byte `start`, by the dot's own instruction."""
    dot = tile.dot

    def weights(step: int, number: int) -> Value:
        return _unpacked(tile.k, dot, panels[number], start, step, bits)

    tile.add(inputs, 0, CHUNK // dot.group, weights)


def _add_chunk_in_16_bits(
    tile: RegisterTile, inputs: list[MemRef], panels: list[MemRef], start: Index, bits: int
) -> None:
    """`_add_chunk` for a target with no byte dot. The products add up as int16, and are widened once at the end."""
    dot = tile.dot
    narrow_sums: dict[Local, Value] = {}
    for step in range(CHUNK // dot.group):
        weights = [_unpacked(tile.k, dot, panel, start, step, bits) for panel in panels]
        for row, row_totals in zip(inputs, tile.totals, strict=True):
            x = input_operand(dot, [load_groups(dot, row, step, 1)], 0)
            for total, w in zip(row_totals, weights, strict=True):
                products = summed_pairs(w, x)
                narrow_sums[total] = narrow_sums[total] + products if step else products
    for total, narrow in narrow_sums.items():
        total.value = add_int16_sums(total.value, narrow)


def _unpacked(k: Builder, dot: Dot, panel: MemRef, start: Index, step: int, bits: int) -> Value:
    """A vector of bytes with a panel's weights for one step of the chunk at byte `start`."""
    vector_bytes = k.target.lanes * dot.group
    load, field = divmod(step, 8 // bits)
    return bit_field(panel[k.span(start + load * vector_bytes, vector_bytes)], field * bits, bits)
