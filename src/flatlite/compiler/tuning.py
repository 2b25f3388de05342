"""The numbers behind every choice of algorithm, tile and packing. None changes an integer result."""

from functools import cache
from typing import NamedTuple

import numpy as np

from flatlite.base.integers import ceil_div
from flatlite.jit.targets import Dot, Target
from flatlite.shapes.sizes import statically_equal, varies

KB = 1024
MANY = 840  # it has many divisors


class Tuning(NamedTuple):
    target: Target

    # Choosing an algorithm.
    narrow_channels: int  # with fewer, neighbouring pixels count as the channels of one
    winograd_least_width: float  # of depth × channels / (depth + channels), as its transforms cost by the sum
    winograd_least_tiles: int  # with fewer, reading its larger weights costs more than is saved
    winograd_small_weights: int  # with more for each tap, it needs twice as many tiles
    narrow_float_least_work: int  # floats join pixels only when large, as their kernel needs a second path for NaNs
    float_scale_least_outputs: int  # fewer do not repay a change of the rounding mode

    # Tiles and packing.
    most_tile_rows: int  # each may need an address register
    most_overlap: float  # the share of pixels that may be done twice, to save the code for a shorter last tile
    sliding_totals: int  # enough independent sums to hide the latency of a depthwise convolution or a pool
    interleaved_totals: int  # the same for one on bytes, whose code is slow to compile
    shallow_depth: int  # the epilogue of an integer product with no more terms is worth unrolling
    widened_at_rows: int  # with fewer rows, a product waits for memory, so its weights stay as narrow as they can
    widened_bytes: int  # larger ones stay so too, as they may be a language model's
    cached_weight_bytes: int  # weights up to this size stay in the L2 cache while the pixels go by
    nearest_weight_bytes: int  # and up to this, in the L1 cache
    prefetch_bytes: int  # how far ahead larger ones are asked for
    few_rows: int  # of a product that would rather transpose them than the matrix that they meet
    attended_keys: int  # at a time, so that their scores stay in the L1 cache
    short_row: int  # a longer row of an elementwise task wastes few lanes
    most_repeated: int  # elements of a per-channel constant, where short rows are joined

    # Tasks that take turns on row tiles.
    row_tile_bytes: int  # of activations, in each turn
    wide_bytes: int  # a smaller tensor stays in cache anyway
    untraced_bytes: int  # tiles need real sizes, so each shape is planned in full; only larger tensors repay that
    group_weight_bytes: int  # all are read again in each turn
    group_kernels: int  # besides light ones, such as elementwise tasks

    # Threads.
    fork_cost: int  # in cycles; cheaper work is not worth sharing


def tuning_for(target: Target) -> Tuning:
    """Measured on x86-64. A number that should differ between targets follows their lanes or their registers."""
    return Tuning(
        target,
        narrow_channels=2 * target.lanes,
        winograd_least_width=0.9 * target.lanes,
        winograd_least_tiles=16,
        winograd_small_weights=128 * 128,
        narrow_float_least_work=2**17,
        float_scale_least_outputs=512,
        most_tile_rows=12,
        most_overlap=0.025,
        sliding_totals=target.registers // 2 + 1,
        interleaved_totals=8,
        shallow_depth=64 if target.byte_dot else 0,
        widened_at_rows=8,
        widened_bytes=64 * KB,
        cached_weight_bytes=160 * KB,
        nearest_weight_bytes=24 * KB,
        prefetch_bytes=2 * KB,
        few_rows=2 * target.lanes,
        attended_keys=1536 // target.lanes,
        short_row=64,
        most_repeated=1024,
        row_tile_bytes=256 * KB,
        wide_bytes=384 * KB,
        untraced_bytes=65_536 * KB,
        group_weight_bytes=288 * KB,
        group_kernels=4,
        fork_cost=6_000,
    )


def typical(extent: int) -> int:
    """What to tune for: a kernel for an extent that varies should not depend on its present value."""
    return MANY if varies(extent) and not statically_equal(extent, 1) else int(extent)


class Tile(NamedTuple):
    cycles: float  # for each step of depth, over all pixels and channels
    rows: int
    vectors: int


@cache
def best_tile(tuning: Tuning, dot: Dot, pixels: int, channels: int, vectors: tuple[int, ...] = ()) -> Tile:
    """The quickest tile of a matrix product that fits the registers, and is one of `vectors` wide if any are given."""
    target = tuning.target
    needed = ceil_div(channels, target.lanes)
    is_split = dot.group > 1 and not dot.accumulates  # the products need a register of their own
    latency = 1 if is_split else 4

    def cycles(rows: int, across: int) -> float:
        # Two multiplies and two loads a cycle, with a little for the loop and for each load; weights come from further.
        return max(rows * across / 2, (rows + across) / 2, latency) + 0.2 + 0.08 * rows + across * target.lanes / 64

    def pieces(extent: int, size: int) -> list[tuple[int, int]]:
        return [(times, piece) for times, piece in ((extent // size, size), (1, extent % size)) if times and piece]

    return min(
        Tile(
            sum(m * n * cycles(r, v) for m, r in pieces(pixels, rows) for n, v in pieces(needed, across)), rows, across
        )
        for across in vectors or range(1, min(needed, 8 if pixels < 6 else 5) + 1)
        for rows in range(1, min(pixels, tuning.most_tile_rows) + 1)
        if (rows * across + (across if rows > 1 else 1) + 1 + is_split) * np.dtype(dot.total).itemsize
        <= 4 * target.registers
        or rows * across <= 2
    )
