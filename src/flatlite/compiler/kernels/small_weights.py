"""A matrix product whose weights have 2 or 4 bits, and are unpacked in registers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flatlite.jit.narrow import summed_pairs
from flatlite.jit.targets import Dot

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, MemRef
    from flatlite.jit.values import Value

SMALL_BITS = {"INT4": 4, "INT2": 2}
BLOCK = 32  # so few products with bytes add up within 16 bits
GROUP = 4


def block_bytes(bits: int, is_scaled: bool) -> int:
    """For each channel."""
    return BLOCK * bits // 8 + 2 * is_scaled


def small_matmul(
    k: Builder, x: MemRef, w: MemRef, starts: MemRef, finish: Epilogue,
    *, bits: int, is_scaled: bool, rows: int, across: int,
) -> None:  # fmt: skip
    """out[r, n] = Σ scale[n, b] × (starts[r, b] + Σ x[r, b, d] × w[n, b, d]), where the weights are not negative.

    Every array starts with the axes [r, n]. Each vector of channels holds each block as [loads, channels, GROUP] bytes,
    whose lowest bits come first, and then its float16 scales if it `is_scaled`.
    """
    (height, channels), blocks, lanes = finish.shape, x.shape[2], k.target.lanes
    size, dtype = lanes * block_bytes(bits, is_scaled), np.dtype(np.float32 if is_scaled else np.int32)
    totals = k.stack_array((rows, across), dtype)  # the registers are needed for a block's sums
    for columns in k.lanes(channels, across):
        places = [k.span(first, lanes) for first in range(0, columns.width, lanes)]
        panels = [w.at(0, columns.start + place.start) for place in places]
        for first, count in k.tiles(height, rows):
            for row in range(count):
                totals[row, k.span(0, columns.width)] = 0
            with k.loop(blocks) as block:
                for line in range(0, size * len(panels), 64):  # of the next tile
                    k.prefetch(w.at(0, columns.start + across).pointer(block * size * len(panels) + line))
                inputs = [x.at(first + row, 0, block) for row in range(count)]
                begun = [starts[first + row, 0, block].spread(lanes) for row in range(count)]
                sums = _block(k, inputs, panels, block * size, begun, bits)
                for number, (place, panel) in enumerate(zip(places, panels, strict=True)):
                    scales = k.span(block * size + size - 2 * lanes, 2 * lanes)
                    scale = panel[scales].view(np.float16).astype(dtype) if is_scaled else 1
                    for row in range(count):
                        totals[row, place] = k.fma(sums[row][number].astype(dtype), scale, totals[row, place])
            results = [[totals[row, place] for place in places] for row in range(count)]
            finish.tile(lambda row: (first + row,), columns, results)  # noqa: B023


def _block(
    k: Builder, inputs: list[MemRef], panels: list[MemRef], start: Index, begun: list[Value], bits: int
) -> list[list[Value]]:
    dot, lanes, fields = k.target.byte_dot, k.target.lanes, 8 // bits
    sums: list[list[Value]] = [[] for _ in inputs]
    for step in range(BLOCK // GROUP):
        packed = [panel[k.span(start + step // fields * lanes * GROUP, lanes * GROUP)] for panel in panels]
        weights = [(each.view(np.uint16) >> step % fields * bits).view(np.uint8) & 2**bits - 1 for each in packed]
        for row, (x, first) in enumerate(zip(inputs, begun, strict=True)):
            spread = x.load(step * GROUP, dtype=np.int32).spread(lanes).view(np.int8)
            if dot:
                sums[row] = [k.dot(dot, sums[row][n] if step else first, w, spread) for n, w in enumerate(weights)]
            else:
                products = [summed_pairs(w, spread) for w in weights]
                sums[row] = [sums[row][n] + each for n, each in enumerate(products)] if step else products
    if dot:
        return sums
    ones = k.constant(1, np.int16, sums[0][0].lanes)
    adding = k.target.word_dot if k.target.machine == "x86_64" else Dot("int16", "int16", "int32", GROUP)
    return [[k.dot(adding, first, each, ones) for each in row] for row, first in zip(sums, begun, strict=True)]
