"""Hybrid dense layers whose int4 or int2 weights stay packed in memory, and are unpacked in registers.

Their kernel (`kernels/small_weights.py`) needs a depth, and any blocks of scales, of a multiple of 32, and blocks'
scales that float16 holds. Other layers take a byte for each weight.
"""

import hashlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import round_up
from flatlite.compiler.ir.kinds import SmallMatMul
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import LazyConstant, View, constant, temporary, whole
from flatlite.compiler.kernels.small_weights import CHUNK, SMALL_BITS, block_bytes, dot_for_small_weights
from flatlite.compiler.lowering.common import literal, operate
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.selection.formats import HybridFormat
from flatlite.compiler.tuning import Tuning
from flatlite.compiler.weights import WeightStore
from flatlite.ops.numerics.arithmetic import Arithmetic, HybridArithmetic


def suits(arithmetic: Arithmetic, weights: View) -> bool:
    """Whether the kernel for small weights can serve a dense layer."""
    if not isinstance(arithmetic, HybridArithmetic) or weights.buffer.stored_type not in SMALL_BITS:
        return False
    if arithmetic.block_size:
        scales = arithmetic.weight_scales
        with np.errstate(over="ignore"):
            if not np.array_equal(np.float16(scales), scales):
                return False
    return len(weights.shape) == 2 and weights.shape[1] % CHUNK == 0 and arithmetic.block_size % CHUNK == 0


def product(form: HybridFormat, x: View, weights: View, out: View) -> Iterator[Task]:
    """The tasks that multiply a staged input by small weights.

    The weights are stored unsigned, as w − min_weight. So each block of each row has a start of min_weight × Σ x, which
    a first task finds.
    """
    rows, channels = out.shape
    bits = SMALL_BITS[weights.buffer.stored_type]
    block_size = form.arithmetic.block_size or weights.shape[1]
    x_blocks = x.reshape(rows, -1, block_size)
    weight_blocks = weights.reshape(channels, -1, block_size)

    starts = temporary(x_blocks.shape[:2], np.int32)
    min_weight = literal(-(2 ** (bits - 1)), np.int32)
    yield reduction("sum", x_blocks, (2,), starts, operate("mul", result(), min_weight), np.int32)

    block_scales = None
    if form.arithmetic.block_size:
        # The kernel applies these scales itself, so the format must take its sums as scaled already.
        block_scales = form.weight_scales
        sum_type = np.int16 if block_size * 2 ** (bits - 1) <= 2**15 else np.int32  # the narrower is quicker
        block_sums = np.einsum("cbd->cb", weight_blocks.array(), dtype=sum_type)
        scaled_sums = block_sums * block_scales.astype(np.float64)
        form.weight_sums = constant(scaled_sums.sum(axis=1), np.float32)
        form.weight_scales = np.ones(1, np.float32)
    else:
        form.start(weight_blocks.array(), 2)  # only for its `weight_sums`: signed inputs need no start of their own
    sources = [x_blocks.insert(1, channels), weight_blocks.insert(0, rows), starts.insert(1, channels)]
    yield Task(SmallMatMul(bits, block_scales), out.shape, {out: form.finish(result())}, sources=sources)


def pack(tuning: Tuning, store: WeightStore, kind: SmallMatMul, weights: View) -> View:
    """From weights [rows, channels, blocks, block size] to a view [rows, channels, bytes] of a packed constant."""
    lanes = tuning.target.lanes
    group = dot_for_small_weights(tuning.target).group
    rows, channels, blocks, block_size = weights.shape
    plain = weights.at(0, 0)
    channel_bytes = blocks * block_bytes(block_size, kind.bits, kind.scales is not None)
    scales_digest = None if kind.scales is None else hashlib.sha256(kind.scales.tobytes()).hexdigest()
    key = store.key_of(plain, None, kind.bits, lanes, group, block_size, scales_digest)
    size = round_up(channels, lanes) * channel_bytes
    packed = LazyConstant(size, np.uint8, partial(_write_packed, kind, plain, lanes, group), key)
    return whole(packed).strided((rows, channels, channel_bytes), (0, channel_bytes, 1))


def _write_packed(kind: SmallMatMul, plain: View, lanes: int, group: int, packed: Array) -> None:
    """Write weights [channels, blocks, block size] in the kernel's layout.

    For each vector of channels and each block, that is [loads, lanes] words of `group` bytes, and then any scales, as
    [lanes] float16. Each word holds several groups of weights: the first in the lowest bits of its bytes, and so on.
    """
    channels, blocks, _ = plain.shape
    fields_per_byte = 8 // kind.bits
    unsigned = np.add(plain.array(), np.int8(2 ** (kind.bits - 1)), order="C")
    groups = unsigned.view(f"u{group}").reshape(channels, blocks, -1, fields_per_byte)
    words = groups[..., 0]
    for field in range(1, fields_per_byte):
        words = words + (groups[..., field] << (field * kind.bits))

    pieces = [_by_vector(words, lanes)]
    if kind.scales is not None:
        pieces.append(_by_vector(kind.scales.astype(np.float16), lanes))
    by_block = (len(pieces[0]), blocks, -1)
    np.concatenate([piece.view(np.uint8).reshape(by_block) for piece in pieces], axis=2, out=packed.reshape(by_block))


def _by_vector(array: Array, lanes: int) -> Array:
    """From [channels, ...] to [vectors, ..., lanes], with the last vector filled up with zeros."""
    missing_channels = -len(array) % lanes
    filled = np.pad(array, [(0, missing_channels)] + [(0, 0)] * (array.ndim - 1))
    return np.ascontiguousarray(np.moveaxis(filled.reshape(-1, lanes, *array.shape[1:]), 1, -1))
