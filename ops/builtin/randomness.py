"""Random numbers from the counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import integer, sizes
from flatlite.ops.registry import built_in

LOW_HALF = 2**32 - 1


def philox(key: int, position: int, stream: int, blocks: int) -> Array:
    """Philox4x32-10: four uint32 words for each of `blocks` counters. Each argument holds 64 bits."""
    return philox_at(key, np.arange(blocks, dtype=np.uint64) + position, stream)


def philox_at(key: int, counters: Array, stream: int) -> Array:
    streams: Array = np.full(len(counters), stream, np.uint64)
    a, b, c, d = counters & LOW_HALF, counters >> 32, streams & LOW_HALF, streams >> 32
    for turn in range(10):
        low_key, high_key = (key + turn * 0x9E3779B9) & LOW_HALF, ((key >> 32) + turn * 0xBB67AE85) & LOW_HALF
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ low_key, q & LOW_HALF, (p >> 32) ^ d ^ high_key, p & LOW_HALF
    return np.stack([a, b, c, d], axis=1).astype(np.uint32).reshape(-1)


def threefry(key: int, position: int, blocks: int) -> Array:
    """Threefry2x32-20: two uint32 words for each of `blocks` counters."""
    keys = [key & LOW_HALF, key >> 32, (key ^ (key >> 32) ^ 0x1BD11BDA) & LOW_HALF]
    counters: Array = np.arange(blocks, dtype=np.uint64) + position
    a: Array = counters.astype(np.uint32) + keys[0]
    b: Array = (counters >> 32).astype(np.uint32) + keys[1]
    for turn in range(1, 6):
        for bits in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            a = a + b
            b = ((b << bits) | (b >> (32 - bits))) ^ a
        a, b = a + keys[turn % 3], b + keys[(turn + 1) % 3] + turn
    return np.stack([a, b], axis=1).reshape(-1)


def with_generator(prepared: Prepared, seed: int, seed2: int) -> Prepared:
    """Give an op its state: Philox's key, position and stream. Two zero seeds ask for unpredictable draws."""
    generator = Spec([3], np.uint64, value=np.array([seed % 2**64, 0, seed2 % 2**64], np.uint64))
    if seed or seed2:
        return prepared._replace(state=[generator])
    op: Any = prepared.op

    def run(*inputs: Array, state: list[Array]) -> Any:
        # A new key for each run, since any stored one would repeat after a reset, a resize, a copy or a fork.
        state[0][[0, 2]] = np.frombuffer(os.urandom(16), np.uint64)
        return op.run(*inputs, state=state)

    return prepared._replace(op=Formula(run), state=[generator])


def _with_litert_generator(prepared: Prepared, seed: int, seed2: int) -> Prepared:
    return with_generator(prepared, *np.array([seed, seed2]).astype(np.int32).tolist())  # LiteRT keeps 32 bits of each


def draw(generator: Array, words: int, blocks_to_skip: int | None = None) -> Array:
    """At least that many words. What is left of the last block is never used."""
    blocks = ceil_div(words, 4)
    key, position, stream = generator.tolist()
    generator[1] = (position + (blocks if blocks_to_skip is None else blocks_to_skip)) % 2**64
    return philox(key, position, stream, blocks)


def uniform(words: Array, bits: int = 23) -> Array:
    """Fractions of that many bits. One of 52 is a float64, and takes two words."""
    if bits == 52:
        return np.asarray(((words[0::2].astype(np.uint64) & (2**20 - 1)) << 32 | words[1::2]) * 2.0**-52)
    return np.asarray(words & (2**bits - 1), np.float32) * np.float32(2**-bits)


def normal(fractions: Array) -> Array:
    """The Box–Muller transform of each pair."""
    radius = np.sqrt(-2 * np.log(np.maximum(fractions[0::2], 1e-7)))
    angle = (2 * np.pi * fractions[1::2].astype(np.float64)).astype(fractions.dtype)
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).reshape(-1)


def _sample(distribution: Callable[[Array], Array], dims: Spec, seed: int, seed2: int) -> Prepared:
    out = Spec(sizes(dims, "shape"))

    def run(_dims: Array, *, state: list[Array]) -> Array:
        return distribution(draw(state[0], out.size))[: out.size].reshape(out.shape)

    return _with_litert_generator(Prepared(Formula(run), [out]), seed, seed2)


@built_in("RANDOM_UNIFORM", version=1, types="int32 int64")
def random_uniform(dims: Spec, *, seed: int, seed2: int) -> Prepared:
    return _sample(uniform, dims, seed, seed2)


@built_in("RANDOM_STANDARD_NORMAL", version=1, types="int32 int64")
def random_standard_normal(dims: Spec, *, seed: int, seed2: int) -> Prepared:
    return _sample(lambda words: normal(uniform(words)), dims, seed, seed2)


@built_in("MULTINOMIAL", version=1, types="float32")
def multinomial(logits: Spec, count: Spec, *, out: Spec, seed: int, seed2: int) -> Prepared:
    """Classes drawn from the softmax of each row. A logit that is not finite is never drawn."""
    require(logits.ndim == 2 and logits.shape[1], f"the logits {logits} must be a matrix with at least one class")
    require(out.dtype in (np.int32, np.int64), f"the output must be int32 or int64, not {out.dtype}")
    (batch, classes), samples = logits.shape, integer(count, "number of samples")
    reserved_blocks = batch * ceil_div(samples, 4) * 4 * 512  # TensorFlow sets this many aside, so LiteRT skips them

    def run(logits: Array, _count: Array, *, state: list[Array]) -> Array:
        finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
        cumulative = np.exp(finite - finite.max(axis=1, keepdims=True, initial=-1e300)).cumsum(axis=1)
        words = draw(state[0], 2 * batch * samples, reserved_blocks)[: 2 * batch * samples]
        fractions = uniform(words, 52).reshape(batch, samples)
        # Complex numbers sort by their real part first, so one search serves every row.
        rows = np.arange(batch)[:, None]
        found = np.searchsorted((rows + 1j * cumulative).ravel(), rows + 1j * (fractions * cumulative[:, -1:]), "right")
        return np.asarray(found - rows * classes, out.dtype)

    return _with_litert_generator(Prepared(Formula(run), [out.shaped((batch, samples))]), seed, seed2)


@built_in("STABLEHLO_RNG_BIT_GENERATOR", version=1, types="uint64")
def rng_bit_generator(generator: Spec, *, outputs: Sequence[Spec], algorithm: str) -> Prepared:
    """The generator is a key, a position and maybe a stream. It is given back advanced, with the bits."""
    require(algorithm in ("DEFAULT", "PHILOX", "THREEFRY"), f"the algorithm {algorithm} is not supported")
    shapes = [(2,)] if algorithm == "THREEFRY" else [(2,), (3,)]
    require(generator.shape in shapes, f"{generator} is not a state of the algorithm {algorithm}")
    require(len(outputs) == 2, f"it makes 2 outputs, but the model gives it {len(outputs)}")
    bits = outputs[1]
    require(
        bits.dtype.kind in "iu" and bits.dtype.itemsize >= 4, f"the output {bits} must be of 32- or 64-bit integers"
    )
    count = bits.nbytes // 4

    def run(generator: Array) -> tuple[Array, Array]:
        key, position, *stream = generator.tolist()
        if algorithm == "THREEFRY":
            blocks = ceil_div(count, 2)
            words = threefry(key, position, blocks)
        else:
            blocks = ceil_div(count, 4)
            words = philox(key, position, stream[0] if stream else key, blocks)
        advanced = np.array([key, (position + blocks) % 2**64, *stream], np.uint64)
        return advanced, words[:count].view(bits.dtype).reshape(bits.shape)

    return Prepared(Formula(run), [generator, bits])
