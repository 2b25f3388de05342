"""Random ops, and the counter-based generators Philox and Threefry that they draw from.

Both are from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". Such a generator scrambles a counter with a
key, which gives one *block* of 32-bit words. Philox's counter has 128 bits: a *position* that advances by one for each
block, and a fixed *stream*.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import integer, sizes
from flatlite.ops.registry import built_in

LOW_HALF = 2**32 - 1  # the mask of a uint64's low word

PHILOX_WORDS = 4  # in a block
PHILOX_ROUNDS = 10
PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)  # added to the key's low and high word after each round

THREEFRY_WORDS = 2  # in a block
THREEFRY_KEY_PARITY = 0x1BD11BDA
THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))  # groups of four rounds alternate between these


def philox(key: int, position: int, stream: int, blocks: int) -> Array:
    """Philox4x32-10: four uint32 words for each of `blocks` counters from `position` on.

    The key, the position and the stream each hold 64 bits.
    """
    return philox_at(key, np.arange(blocks, dtype=np.uint64) + position, stream)


def philox_at(key: int, counters: Array, stream: int) -> Array:
    """Philox4x32-10: four uint32 words for each of the uint64 positions in `counters`, as one vector."""
    streams: Array = np.full(len(counters), stream, np.uint64)
    # The four words are held as uint64, so that a product of two keeps its high half.
    a, b, c, d = counters & LOW_HALF, counters >> 32, streams & LOW_HALF, streams >> 32
    for round_number in range(PHILOX_ROUNDS):
        low_key = (key + round_number * PHILOX_KEY_STEPS[0]) & LOW_HALF
        high_key = ((key >> 32) + round_number * PHILOX_KEY_STEPS[1]) & LOW_HALF
        a_product = a * PHILOX_MULTIPLIERS[0]
        c_product = c * PHILOX_MULTIPLIERS[1]
        a = (c_product >> 32) ^ b ^ low_key
        b = c_product & LOW_HALF
        c = (a_product >> 32) ^ d ^ high_key
        d = a_product & LOW_HALF
    return np.stack([a, b, c, d], axis=1).astype(np.uint32).reshape(-1)


def threefry(key: int, position: int, blocks: int) -> Array:
    """Threefry2x32-20: two uint32 words for each of `blocks` counters from `position` on.

    Its 20 rounds of add, rotate and xor come in five groups, and the key is injected after each group.
    """
    low_key = key & LOW_HALF
    high_key = key >> 32
    keys = [low_key, high_key, (low_key ^ high_key ^ THREEFRY_KEY_PARITY) & LOW_HALF]
    counters: Array = np.arange(blocks, dtype=np.uint64) + position
    a: Array = counters.astype(np.uint32) + keys[0]
    b: Array = (counters >> 32).astype(np.uint32) + keys[1]
    for group in range(5):
        for bits in THREEFRY_ROTATIONS[group % 2]:
            a = a + b
            b = ((b << bits) | (b >> (32 - bits))) ^ a
        injection = group + 1
        a = a + keys[injection % 3]
        b = b + keys[(injection + 1) % 3] + injection
    return np.stack([a, b], axis=1).reshape(-1)


def with_generator(prepared: Prepared, seed: int, seed2: int) -> Prepared:
    """Give an op its state: Philox's key, position and stream. Two zero seeds ask for unpredictable draws."""
    generator = Spec([3], np.uint64, value=np.array([seed % 2**64, 0, seed2 % 2**64], np.uint64))
    if seed or seed2:
        return prepared._replace(state=[generator])
    op: Any = prepared.op

    def run(*inputs: Array, state: list[Array]) -> Any:
        # A new key and stream for each run, since any stored one would repeat after a reset, resize, copy or fork.
        state[0][[0, 2]] = np.frombuffer(os.urandom(16), np.uint64)
        return op.run(*inputs, state=state)

    return prepared._replace(op=Formula(run), state=[generator])


def _with_litert_generator(prepared: Prepared, seed: int, seed2: int) -> Prepared:
    """As `with_generator`, with the seeds cut to the signed 32 bits that LiteRT keeps of each."""
    seed, seed2 = np.array([seed, seed2]).astype(np.int32).tolist()
    return with_generator(prepared, seed, seed2)


def draw(generator: Array, words: int, blocks_to_skip: int | None = None) -> Array:
    """Draw at least that many words from a Philox state, [key, position, stream], and advance it in place.

    It advances by the blocks that were drawn, or by `blocks_to_skip`. What is left of the last block is never used.
    """
    blocks = ceil_div(words, PHILOX_WORDS)
    key, position, stream = generator.tolist()
    advance = blocks if blocks_to_skip is None else blocks_to_skip
    generator[1] = (position + advance) % 2**64
    return philox(key, position, stream, blocks)


def uniform(words: Array, bits: int = 23) -> Array:
    """Turn random words into fractions in [0, 1), from the low `bits` bits of each.

    They are float32, except that a fraction of 52 bits is a float64, and takes two words.
    """
    if bits == 52:
        high_bits = words[0::2].astype(np.uint64) & (2**20 - 1)
        mantissas = (high_bits << 32) | words[1::2]
        return np.asarray(mantissas * 2.0**-52)
    return np.asarray(words & (2**bits - 1), np.float32) * np.float32(2**-bits)


def normal(fractions: Array) -> Array:
    """Turn each pair of uniform fractions into two standard normal numbers, by the Box–Muller transform."""
    radius = np.sqrt(-2 * np.log(np.maximum(fractions[0::2], 1e-7)))
    angle = (2 * np.pi * fractions[1::2].astype(np.float64)).astype(fractions.dtype)
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).reshape(-1)


def _sample(distribution: Callable[[Array], Array], dims: Spec, seed: int, seed2: int) -> Prepared:
    """Prepare an op that fills a float32 tensor of shape `dims`. `distribution` makes a number of each word."""
    out = Spec(sizes(dims, "shape"))

    def run(_dims: Array, *, state: list[Array]) -> Array:
        words = draw(state[0], out.size)
        return distribution(words)[: out.size].reshape(out.shape)

    return _with_litert_generator(Prepared(Formula(run), [out]), seed, seed2)


@built_in("RANDOM_UNIFORM", version=1, types="int32 int64")
def random_uniform(dims: Spec, *, seed: int, seed2: int) -> Prepared:
    """A tensor of the given shape, drawn uniformly from [0, 1)."""
    return _sample(uniform, dims, seed, seed2)


@built_in("RANDOM_STANDARD_NORMAL", version=1, types="int32 int64")
def random_standard_normal(dims: Spec, *, seed: int, seed2: int) -> Prepared:
    """A tensor of the given shape, drawn from the normal distribution of mean 0 and variance 1."""
    return _sample(lambda words: normal(uniform(words)), dims, seed, seed2)


@built_in("MULTINOMIAL", version=1, types="float32")
def multinomial(logits: Spec, count: Spec, *, out: Spec, seed: int, seed2: int) -> Prepared:
    """Draw `count` classes from the softmax of each row of logits, by inverting its cumulative distribution.

    A logit that is not finite is never drawn.
    """
    require(logits.ndim == 2 and logits.shape[1], f"the logits {logits} must be a matrix with at least one class")
    require(out.dtype in (np.int32, np.int64), f"the output must be int32 or int64, not {out.dtype}")
    batch, classes = logits.shape
    samples = integer(count, "number of samples")
    reserved_blocks = batch * ceil_div(samples, 4) * 4 * 512  # TensorFlow sets this many aside, so LiteRT skips them

    def run(logits: Array, _count: Array, *, state: list[Array]) -> Array:
        finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
        largest = finite.max(axis=1, keepdims=True, initial=-1e300)  # finite, even if no logit of the row is
        cumulative = np.exp(finite - largest).cumsum(axis=1)

        word_count = 2 * batch * samples
        words = draw(state[0], word_count, reserved_blocks)[:word_count]
        fractions = uniform(words, bits=52).reshape(batch, samples)
        thresholds = fractions * cumulative[:, -1:]

        # Complex numbers sort by their real part first, so with the row's number there, one search serves every row.
        rows = np.arange(batch)[:, None]
        found = np.searchsorted((rows + 1j * cumulative).ravel(), rows + 1j * thresholds, side="right")
        return np.asarray(found - rows * classes, out.dtype)

    return _with_litert_generator(Prepared(Formula(run), [out.shaped((batch, samples))]), seed, seed2)


@built_in("STABLEHLO_RNG_BIT_GENERATOR", version=1, types="uint64")
def rng_bit_generator(generator: Spec, *, outputs: Sequence[Spec], algorithm: str) -> Prepared:
    """Fill a tensor with random bits from a generator that is an input, and give that back advanced.

    The generator is a key, a position and maybe a stream. Philox without a stream uses the key as one.
    """
    require(algorithm in ("DEFAULT", "PHILOX", "THREEFRY"), f"the algorithm {algorithm} is not supported")
    shapes = [(2,)] if algorithm == "THREEFRY" else [(2,), (3,)]
    require(generator.shape in shapes, f"{generator} is not a state of the algorithm {algorithm}")
    require(len(outputs) == 2, f"it makes 2 outputs, but the model gives it {len(outputs)}")
    bits = outputs[1]
    holds_words = bits.dtype.kind in "iu" and bits.dtype.itemsize >= 4
    require(holds_words, f"the output {bits} must be of 32- or 64-bit integers")
    word_count = bits.nbytes // 4

    def run(generator: Array) -> tuple[Array, Array]:
        key, position, *stream = generator.tolist()
        if algorithm == "THREEFRY":
            blocks = ceil_div(word_count, THREEFRY_WORDS)
            words = threefry(key, position, blocks)
        else:
            blocks = ceil_div(word_count, PHILOX_WORDS)
            words = philox(key, position, stream[0] if stream else key, blocks)
        advanced = np.array([key, (position + blocks) % 2**64, *stream], np.uint64)
        return advanced, words[:word_count].view(bits.dtype).reshape(bits.shape)

    return Prepared(Formula(run), [generator, bits])
