"""Dense layers whose weights have 2 or 4 bits, and stay so."""

import hashlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import round_up
from flatlite.compiler.ir.kinds import SmallMatMul
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import LazyConstant, View, constant, temporary, whole
from flatlite.compiler.kernels.small_weights import BLOCK, GROUP, SMALL_BITS, block_bytes
from flatlite.compiler.lowering.common import literal, operate
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.selection.formats import HybridFormat
from flatlite.compiler.tuning import Tuning
from flatlite.compiler.weights import WeightStore
from flatlite.ops.numerics.arithmetic import Arithmetic, HybridArithmetic


def suits(arithmetic: Arithmetic, weights: View) -> bool:
    if not isinstance(arithmetic, HybridArithmetic) or weights.buffer.stored_type not in SMALL_BITS:
        return False
    scales, size = arithmetic.weight_scales, arithmetic.block_size
    with np.errstate(over="ignore"):
        scales_fit = not size or np.array_equal(np.float16(scales), scales)
    return scales_fit and len(weights.shape) == 2 and weights.shape[1] % BLOCK == size % BLOCK == 0


def product(form: HybridFormat, x: View, weights: View, out: View) -> Iterator[Task]:
    """The weights are stored with the least one as 0, which a start for each block of each row makes up for."""
    (rows, channels), size, bits = out.shape, form.arithmetic.block_size, SMALL_BITS[weights.buffer.stored_type]
    x, weights, scales = x.reshape(rows, -1, BLOCK), weights.reshape(channels, -1, BLOCK), None
    starts, least = temporary(x.shape[:2], np.int32), literal(-(2 ** (bits - 1)), np.int32)
    yield reduction("sum", x, (2,), starts, operate("mul", result(), least), np.int32)
    if size:
        scales = form.weight_scales.repeat(size // BLOCK, axis=1)
        sums = np.einsum("cbd->cb", weights.array(), dtype=np.int16) * scales.astype(np.float64)
        form.weight_sums, form.weight_scales = constant(sums.sum(axis=1), np.float32), np.ones(1, np.float32)
    else:
        form.start(weights.array(), 2)
    sources = x.insert(1, channels), weights.insert(0, rows), starts.insert(1, channels)
    yield Task(SmallMatMul(bits, scales), out.shape, {out: form.finish(result())}, sources=sources)


def pack(tuning: Tuning, store: WeightStore, kind: SmallMatMul, weights: View) -> View:
    lanes, plain, (_, channels, blocks, _) = tuning.target.lanes, weights.at(0, 0), weights.shape
    size = blocks * block_bytes(kind.bits, kind.scales is not None)
    scales = kind.scales is not None and hashlib.sha256(kind.scales.tobytes()).hexdigest()
    key = store.key_of(plain, None, kind.bits, lanes, scales)
    packed = LazyConstant(round_up(channels, lanes) * size, np.uint8, partial(_write, kind, plain, lanes), key)
    return whole(packed).strided((*weights.shape[:2], size), (0, size, 1))


def _write(kind: SmallMatMul, plain: View, lanes: int, packed: Array) -> None:
    (channels, blocks, _), fields = plain.shape, 8 // kind.bits

    def by_vector(array: Array) -> Array:
        """From [channels, ...] to [vectors, ..., lanes]."""
        filled = np.pad(array, [(0, -channels % lanes)] + [(0, 0)] * (array.ndim - 1))
        return np.ascontiguousarray(np.moveaxis(filled.reshape(-1, lanes, *array.shape[1:]), 1, -1))

    raised = np.add(plain.array(), np.int8(2 ** (kind.bits - 1)), order="C")
    groups = raised.view(f"u{GROUP}").reshape(channels, blocks, -1, fields)
    words = by_vector(sum(groups[..., field] << field * kind.bits for field in range(fields)))  # type: ignore[arg-type]
    pieces = [words] if kind.scales is None else [words, by_vector(kind.scales.astype(np.float16))]
    parts = [piece.view(np.uint8).reshape(len(words), blocks, -1) for piece in pieces]
    np.concatenate(parts, axis=2, out=packed.reshape(len(words), blocks, -1))
