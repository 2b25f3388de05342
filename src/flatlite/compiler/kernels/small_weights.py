"""A matrix product of int8 inputs with int4 or int2 weights, which stay packed until they are in registers.

The depth is cut into blocks of `BLOCK` weights, each of which may have its own scale. Weights are stored with an
offset that makes them unsigned, so that a shift and a mask unpack them. `selection/small_weights.py` packs them, and
makes up for the offset.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flatlite.compiler.kernels.matmul import CACHE_LINE
from flatlite.jit.narrow import summed_pairs
from flatlite.jit.targets import Dot

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, MemRef
    from flatlite.jit.values import Value

SMALL_BITS = {"INT4": 4, "INT2": 2}  # by the file's name for the type
BLOCK = 32  # so few products with bytes add up within 16 bits
GROUP = 4  # the neighbours along the depth that share a 32-bit lane
SCALE_BYTES = 2  # a float16


def block_bytes(bits: int, is_scaled: bool) -> int:
    """The packed size of one block of one channel, with its scale if it has one."""
    weight_bytes = BLOCK * bits // 8
    return weight_bytes + SCALE_BYTES if is_scaled else weight_bytes


def small_matmul(
    k: Builder, x: MemRef, w: MemRef, starts: MemRef, finish: Epilogue,
    *, bits: int, is_scaled: bool, rows: int, across: int,
) -> None:  # fmt: skip
    """out[r, n] = Σ scale[n, b] × (starts[r, b] + Σ x[r, b, d] × w[n, b, d]), in tiles of `rows` by `across` channels.

    Every array starts with the axes [r, n]. b counts blocks, and `starts` cancels the weights' offset.

    `w` is bytes, in a panel for each vector of channels. A panel holds each block as [loads, channels, GROUP] bytes,
    and then its float16 scales if it `is_scaled`. Each byte has the weights of 8 / `bits` successive groups, the first
    in its lowest bits. Without scales, the totals are integers.
    """
    height, channels = finish.shape
    blocks = x.shape[2]
    lanes = k.target.lanes
    size = lanes * block_bytes(bits, is_scaled)  # of one block of a panel
    scales_size = lanes * SCALE_BYTES
    dtype = np.dtype(np.float32 if is_scaled else np.int32)
    totals = k.stack_array((rows, across), dtype)  # the registers are needed for a block's sums
    for columns in k.lanes(channels, across):
        places = [k.span(first, lanes) for first in range(0, columns.width, lanes)]
        panels = [w.at(0, columns.start + place.start) for place in places]
        for first, count in k.tiles(height, rows):
            for row in range(count):
                totals[row, k.span(0, columns.width)] = 0
            with k.loop(blocks) as block:
                # Prefetch as many bytes of the next channels' weights as this block reads of its own.
                for line in range(0, size * len(panels), CACHE_LINE):
                    k.prefetch(w.at(0, columns.start + across).pointer(block * size * len(panels) + line))
                inputs = [x.at(first + row, 0, block) for row in range(count)]
                initial = [starts[first + row, 0, block].spread(lanes) for row in range(count)]
                sums = _block_sums(k, inputs, panels, block * size, initial, bits)
                scales = k.span(block * size + size - scales_size, scales_size)
                for number, (place, panel) in enumerate(zip(places, panels, strict=True)):
                    scale = panel[scales].view(np.float16).astype(dtype) if is_scaled else 1
                    for row in range(count):
                        totals[row, place] = k.fma(sums[row][number].astype(dtype), scale, totals[row, place])
            results = [[totals[row, place] for place in places] for row in range(count)]
            finish.tile(lambda row: (first + row,), columns, results)  # noqa: B023


def _block_sums(
    k: Builder, inputs: list[MemRef], panels: list[MemRef], start: Index, initial: list[Value], bits: int
) -> list[list[Value]]:
    """The int32 sums of the block at byte `start`: a vector for each input row and panel, from the row's `initial`.

    A byte dot product gives them directly. Without one, the products add up as int16, and are widened once at the end.
    """
    dot = k.target.byte_dot
    sums = [[first] * len(panels) if dot else [] for first in initial]
    for step in range(BLOCK // GROUP):
        weights = _unpacked(k, panels, start, step, bits)
        for row, x in enumerate(inputs):
            group = x.load(step * GROUP, dtype=np.int32).spread(k.target.lanes).view(np.int8)
            if dot:  # the weights go first, as x86 takes that operand as unsigned
                sums[row] = [k.dot(dot, total, w, group) for total, w in zip(sums[row], weights, strict=True)]
                continue
            products = [summed_pairs(w, group) for w in weights]
            if step == 0:
                sums[row] = products
            else:
                sums[row] = [total + product for total, product in zip(sums[row], products, strict=True)]
    if dot:
        return sums
    # A dot product with ones adds up each channel's int16 lanes.
    ones = k.constant(1, np.int16, sums[0][0].lanes)
    widening = k.target.word_dot if k.target.machine == "x86_64" else Dot("int16", "int16", "int32", GROUP)
    return [[k.dot(widening, first, total, ones) for total in row] for row, first in zip(sums, initial, strict=True)]


def _unpacked(k: Builder, panels: list[MemRef], start: Index, step: int, bits: int) -> list[Value]:
    """For each panel, a vector of bytes with the weights of group number `step` of the block at byte `start`."""
    vector_bytes = k.target.lanes * GROUP
    load, field = divmod(step, 8 // bits)
    packed = [panel[k.span(start + load * vector_bytes, vector_bytes)] for panel in panels]
    mask = 2**bits - 1
    # x86 has no shift of bytes. The mask drops what a 16-bit shift brings in from the next byte.
    return [(vector.view(np.uint16) >> (field * bits)).view(np.uint8) & mask for vector in packed]
