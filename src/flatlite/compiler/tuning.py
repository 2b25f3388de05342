"""The numbers behind every choice of algorithm, tile and packing, and the cost model of a matrix product's tile.

None of them changes an integer result. A limit on which correctness depends is not here, but beside the code that
needs it.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from flatlite.base.integers import ceil_div, round_up
from flatlite.jit.targets import Dot, Target
from flatlite.shapes.sizes import statically_equal, varies

KB = 1024
CACHE_LINE_BYTES = 64
TYPICAL_EXTENT = 840  # stands in for an extent that varies. It has many divisors, so it favours no size of tile.


class Tuning(NamedTuple):
    """The thresholds, tile sizes and cost weights for one target. `tuning_for` makes it.

    A tile's *rows* are pixels, or the rows of a matrix, and its *vectors* run along the output channels.
    """

    target: Target

    # These follow the target's lanes or registers, so `tuning_for` gives their values.
    min_byte_lanes: int  # fewer bytes than these cannot be loaded, widened or stored as a vector
    narrow_channels: int  # with fewer output channels, neighbouring pixels count as the channels of one
    min_winograd_width: float  # of depth × channels / (depth + channels), as its transforms cost by the sum
    few_rows: int  # a product with no more rows would rather transpose them than the matrix that they meet
    sliding_totals: int  # enough independent sums to hide the latency of a depthwise convolution or a pool
    max_shallow_depth: int  # the epilogue of an integer product with no more terms is worth unrolling
    attended_keys: int  # how many keys attention takes at a time, so that their scores stay in the L1 cache
    max_narrow_queries: int  # so many leave half of the lanes empty, and attention's vectors then run another way
    max_attention_vectors: int  # of queries in a tile of attention
    weight_streams: int  # how many runs of its weights a product with one row reads at once
    max_stream_totals: int  # the registers for the sums of all those runs
    small_weight_vectors: int  # in a tile of several rows, in a product with 2- or 4-bit weights
    min_sparse_pixels: int  # the vectors of a sparse product run along its pixels
    sparse_vectors: int  # of pixels, in its block

    # Choosing an algorithm.
    min_winograd_tiles: int = 16  # with fewer, reading its larger weights costs more than is saved
    min_winograd_tiles_if_large: int = 32  # the same, for weights that are not small
    max_small_winograd_weights: int = 128 * 128  # for each tap
    min_winograd_tiles_across: int = 2  # whole tiles along each axis of the output
    min_narrow_float_work: int = 2**17  # floats join pixels only when large, as they need a second path for NaNs
    joined_pixel_counts: tuple[int, ...] = (1, 2, 4, 8, 16, 32)  # the numbers of pixels that may be joined into one
    joined_sample_pixels: int = 24  # those choices are compared on a product of so many pixels
    min_joined_copy_taps: int = 10  # the copy that may follow costs as one tap of the filter, or as one of so many
    max_interleaved_rows: int = 8  # of a depthwise filter whose rows of bytes share a dot product
    max_interleaved_columns: int = 9  # likewise
    max_transposed_stride: int = 32  # a transposed convolution with a longer one is declined
    min_float_scale_outputs: int = 512  # requantising fewer in floats does not repay a change of the rounding mode
    min_swapped_columns_per_row: int = 2  # a product swaps its factors only if its result is so much wider than tall
    sparse_weight_cost: float = 2  # in a sparse product, each weight that is not zero costs as so many of a dense one
    sparse_transpose_cost: float = 6  # and so does each input and each output of a pixel

    # Bounds on fusion, which keep the code small and the compiler's work in proportion to the graph.
    max_fused_steps: int = 256  # in one task
    max_epilogue_copies: int = 16  # of one epilogue, for a buffer that is written in pieces
    max_redirected_readers: int = 32  # that are moved to a copy; each further copy would move them all again

    # The register tile of a matrix product.
    max_tile_rows: int = 12  # each may need an address register
    max_tile_vectors: int = 5
    max_flat_tile_vectors: int = 8  # for a product with few pixels, whose tile has registers to spare
    max_flat_tile_pixels: int = 5  # so few
    max_overlap: float = 0.025  # the share of pixels that may be done twice, to save the code for a shorter last tile
    max_row_by_row_slowdown: float = 1.04  # tiles that stay within an image's row are preferred up to this cost

    # The weights of a matrix product.
    min_widened_rows: int = 8  # with fewer rows, a product waits for memory, so its weights stay as narrow as they can
    max_widened_bytes: int = 64 * KB  # larger ones stay so too, as they may be a language model's
    cached_weight_bytes: int = 160 * KB  # weights up to this size stay in the L2 cache while the pixels go by
    nearest_weight_bytes: int = 24 * KB  # and up to this, in the L1 cache
    prefetch_bytes: int = 2 * KB  # how far ahead larger ones are asked for
    stream_prefetch_bytes: int = 1 * KB  # the same for each of several streams, which share the L1 cache
    cached_graph_bytes: int = 2048 * KB  # of all a graph's constants, which then stay in cache from run to run

    # The tiles of other kernels.
    small_weight_rows: int = 4  # in a product with 2- or 4-bit weights
    sparse_slice: int = 96  # of the depth of a sparse product, so that a block's inputs stay in the L1 cache
    sparse_panel: int = 192  # of its channels, whose sums wait on the stack
    attention_rows: int = 8  # keys, or columns of the values; more would evict each other, where they lie 4 KB apart
    widest_attention_rows: int = 6  # with `max_attention_vectors`, the full number would leave no register free
    narrow_attention_rows: int = 4  # queries in a tile of narrow attention
    narrow_attended_keys: int = 512  # as `attended_keys`; long runs of a transposed cache are quicker to read
    byte_depthwise_pixels: int = 8  # in a tile of a depthwise convolution on bytes, which is slow to compile
    min_sliding_percent: int = 67  # a tile that divides the pixels evenly must use over this much of the totals
    sliding_vectors_of_one_pixel: int = 4  # where there is only one pixel, as in a global pool
    sliding_vectors_of_few_pixels: int = 2  # where the pixels leave totals enough for so many
    max_byte_pool_pixels: int = 2  # in a tile of a reduction whose totals are bytes

    # Elementwise loops. A vector has `target.lanes` elements, of whatever type.
    copied_bytes_per_lane: int = 8  # in each iteration of a plain copy
    byte_vectors: int = 4  # in each iteration of a task that touches bytes: so many fill one register's store
    unrolled_vectors: int = 2  # in each iteration of a task that touches 16-bit numbers, or is short
    max_unrolled_steps: int = 15  # so short
    max_unrolled_row_steps: int = 100  # a longer task takes a whole row at once, if its vectors have so many in all
    min_fill_piece_bytes: int = 16  # a fill is made of equal pieces, if they can be this long
    max_fill_piece_bytes: int = 64
    max_short_row: int = 63  # elements; a longer row wastes few lanes
    whole_row_multiple: int = 16  # nor does a row of a multiple of so many
    max_repeated: int = 1024  # elements of a per-channel constant, where short rows are joined

    # Groups of tasks that run in row tiles.
    row_tile_bytes: int = 256 * KB  # of activations, in each row tile
    min_tiled_bytes: int = 384 * KB  # a smaller tensor stays in cache anyway
    min_tiled_dynamic_bytes: int = 65_536 * KB  # tiles need real sizes, so each shape is then planned in full
    max_row_tiles: int = 128
    slide_bytes: int = 128  # a tensor's window moves in pieces of this size
    max_group_tasks: int = 32
    max_group_kernels: int = 4  # besides light ones, such as elementwise tasks
    max_group_weight_bytes: int = 288 * KB  # all are read again for each row tile
    group_weight_penalty: int = 2  # so each of their bytes counts against the group as so many of activations

    # Threads and pauses.
    fork_cost: int = 6_000  # in cycles; cheaper work is not worth sharing
    other_axis_penalty: float = 1.15  # a task is cut along its preferred axis, unless another is so much more even
    weight_heavy_ratio: int = 4  # threads prefer to divide the channels, if weights are so many times the input
    max_stage_overrun: int = 2  # a traced plan serves sizes at which a stage takes so many times its due
    jump_cost: int = 100  # in cycles, which count towards the next pause


def tuning_for(target: Target) -> Tuning:
    """The tuning for a target.

    It was measured on x86-64, and simulated for Arm. A number that should differ between targets follows their lanes,
    their registers or their primitives.
    """
    has_wide_vectors = target.vector_bytes > 16
    return Tuning(
        target,
        min_byte_lanes=max(target.lanes, 8),
        narrow_channels=2 * target.lanes,
        min_winograd_width=0.9 * target.lanes,
        few_rows=2 * target.lanes,
        sliding_totals=target.registers // 2 + 1,
        max_shallow_depth=_max_shallow_depth(target),
        attended_keys=1536 // target.lanes,
        max_narrow_queries=target.lanes // 2,
        max_attention_vectors=target.registers // 8,
        weight_streams=8 if has_wide_vectors else 4,
        max_stream_totals=target.registers - 4 if has_wide_vectors else target.registers // 2,  # LLVM spills more
        small_weight_vectors=target.registers // 8,
        min_sparse_pixels=3 * target.lanes,
        sparse_vectors=min(64 // target.lanes, 5),
    )


def _max_shallow_depth(target: Target) -> int:
    """Up to which depth an integer product's epilogue is unrolled, at the price of more code to compile.

    The alternative is a trip through the stack. Where copies are not free, stores take an arithmetic unit too.
    """
    if not target.best_byte_dot:
        return 0
    return 64 if target.copies_for_free or not target.byte_dot else 1024


def tuning_for_constants(tuning: Tuning, constant_bytes: int) -> Tuning:
    """The tuning for a graph with so many bytes of constants. From the cache, one stream of weights is the quickest."""
    if constant_bytes <= tuning.cached_graph_bytes:
        return tuning._replace(max_stream_totals=0)
    return tuning


def typical_extent(extent: int) -> int:
    """The extent to tune for: its own, unless it varies, as its kernel should then not depend on the present value."""
    if varies(extent) and not statically_equal(extent, 1):
        return TYPICAL_EXTENT
    return int(extent)


# The cost model of the GEMM microkernel, for one step along the depth.
MULTIPLIES_PER_CYCLE = 2
LOADS_PER_CYCLE = 2
MULTIPLY_ADD_LATENCY = 4  # cycles before a total can be added to again
ADD_LATENCY = 1  # the same, where the addition is an instruction of its own
LOOP_CYCLES = 0.2
CYCLES_PER_ROW = 0.08  # a little for each load of an input
WEIGHT_LANES_PER_CYCLE = 64  # weights come from further away than inputs


class Tile(NamedTuple):
    """The register tile of a matrix product, with its cost. Tiles compare by their cost first."""

    cycles: float  # for each step of depth, over all pixels and channels
    rows: int
    vectors: int


@cache
def best_tile(tuning: Tuning, dot: Dot, pixels: int, channels: int, widths: tuple[int, ...] = ()) -> Tile:
    """The quickest tile of a matrix product that fits the registers.

    If any `widths` are given, the tile has one of those numbers of vectors.
    """
    target = tuning.target
    needed_vectors = ceil_div(channels, target.lanes)
    if not widths:
        is_flat = pixels <= tuning.max_flat_tile_pixels
        max_vectors = tuning.max_flat_tile_vectors if is_flat else tuning.max_tile_vectors
        widths = tuple(range(1, min(needed_vectors, max_vectors) + 1))
        if dot.total == "int32" and needed_vectors > 1:  # its results may be bytes
            widths = tuple(vectors for vectors in widths if vectors * target.lanes % tuning.min_byte_lanes == 0)

    candidates = []
    for vectors in widths:
        for rows in range(1, min(pixels, tuning.max_tile_rows) + 1):
            if _fits_registers(target, dot, rows, vectors):
                costs = [
                    times_down * times_across * _step_cycles(target, dot, height, width)
                    for times_down, height in _pieces(pixels, rows)
                    for times_across, width in _pieces(needed_vectors, vectors)
                ]
                candidates.append(Tile(sum(costs), rows, vectors))
    return min(candidates)


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """How tiles of `size` cover an extent, as pairs of how many and how long: the whole tiles, then the remainder."""
    whole_tiles, remainder = divmod(extent, size)
    pieces = []
    if whole_tiles:
        pieces.append((whole_tiles, size))
    if remainder:
        pieces.append((1, remainder))
    return pieces


def _adds_separately(dot: Dot) -> bool:
    """Whether the dot's instruction only multiplies, so that its products need a register and an addition."""
    return dot.group > 1 and not dot.accumulates


def _fits_registers(target: Target, dot: Dot, rows: int, vectors: int) -> bool:
    """Whether a tile's totals and operands all stay in registers. The smallest tiles are always allowed."""
    totals = rows * vectors
    if totals <= 2:
        return True
    weights = vectors if rows > 1 else 1  # a single row uses each vector of weights once, and need not keep it
    inputs = rows if target.multiplies_by_lane else 1  # a run of each row, or one broadcast at a time
    live_vectors = round_up(rows, dot.rows) * vectors + weights * dot.rows * dot.steps + inputs
    if _adds_separately(dot):
        live_vectors += 2 * dot.steps - 1  # for the products, and the broadcasts of a paired dot
    # A lane is 4 bytes, so a vector of float64 takes two registers.
    return live_vectors * np.dtype(dot.total).itemsize <= 4 * target.registers


def _step_cycles(target: Target, dot: Dot, rows: int, vectors: int) -> float:
    """The cycles of one step of a tile: those of its multiplies, its loads or its latency, and then its overheads."""
    multiplies = round_up(rows, dot.rows) * vectors / MULTIPLIES_PER_CYCLE
    loads = (rows / target.steps_per_load(dot) + vectors * dot.rows) / LOADS_PER_CYCLE
    latency = ADD_LATENCY if _adds_separately(dot) else MULTIPLY_ADD_LATENCY
    fetching_weights = vectors * dot.rows * target.lanes / WEIGHT_LANES_PER_CYCLE
    return max(multiplies, loads, latency) + LOOP_CYCLES + CYCLES_PER_ROW * rows + fetching_weights
