"""The hash functions that define LSH_PROJECTION and TensorFlow's hashing ops: FarmHash, MurmurHash and SipHash.

Each hashes many keys of one length at once, and gives one uint64 for each row of a uint8 matrix. All arithmetic wraps
at 64 bits. The constants and the short names of the state's words are the published algorithms' own.
"""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time

K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
MURMUR = 0xC6A4A7935BD1E995
MASK = 2**64 - 1

Pair = tuple[Array, Array]


def fingerprint64(keys: Array) -> Array:
    """FarmHash's Fingerprint64, by Geoff Pike at Google. It has a formula for each range of lengths."""
    length = keys.shape[1]
    if length == 0:
        return np.full(len(keys), K2, np.uint64)
    if length < 4:
        first, middle, last = (_read(keys, at, 1) for at in (0, length // 2, -1))
        return _spread(((first + (middle << 8)) * K2) ^ ((length + (last << 2)) * K0)) * K2
    if length > 64:
        return _long(keys)

    factor = K2 + 2 * length
    if length < 8:
        return _mix(length + (_read(keys, 0, 4) << 3), _read(keys, -4, 4), factor)
    first = _read(keys, 0)
    last = _read(keys, -8)
    if length <= 16:
        first += K2
        return _mix(_rotate(last, 37) * factor + first, (_rotate(first, 25) + last) * factor, factor)

    # The first and the last 16 bytes.
    first *= K1 if length <= 32 else K2
    head, tail = _fold(first, _read(keys, 8), last * factor, _read(keys, -16) * K2, K2)
    digest = _mix(head, tail, factor)
    if length <= 32:
        return digest

    # The next 16 from each end.
    head, tail = _fold(
        _read(keys, 16) * factor,
        _read(keys, 24),
        (head + _read(keys, -32)) * factor,
        (digest + _read(keys, -24)) * factor,
        first,
    )
    return _mix(head, tail, factor)


def join_fingerprints(first: Array, second: Array) -> Array:
    """One fingerprint made of two, in order: TensorFlow's FingerprintCat64."""
    return _murmur_finish(_murmur_step(first ^ MURMUR, second))


def murmur64(keys: Array, seed: int) -> Array:
    """MurmurHash64A, by Austin Appleby."""
    length = keys.shape[1]
    *words, rest = _words(keys)
    digest = np.full(len(keys), (seed ^ length * MURMUR) & MASK, np.uint64)
    for word in words:
        check_time()
        digest = _murmur_step(digest, word)
    if length % 8:
        digest = (digest ^ rest) * MURMUR
    return _murmur_finish(digest)


def _murmur_step(digest: Array, word: Array) -> Array:
    """Take one more word into a MurmurHash."""
    return np.asarray((digest ^ (_spread(word * MURMUR) * MURMUR)) * MURMUR)


def _murmur_finish(digest: Array) -> Array:
    """MurmurHash's last mixing."""
    return _spread(_spread(digest) * MURMUR)


def siphash(keys: Array, secret: tuple[int, ...]) -> Array:
    """SipHash-2-4, by Aumasson and Bernstein, under a secret of two words."""

    def rounds(count: int, a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array, Array, Array]:
        """SipRound, `count` times. Its left rotations by n are written as right rotations by 64 − n."""
        for _ in range(count):
            a = a + b
            c = c + d
            b = _rotate(b, 51) ^ a
            d = _rotate(d, 48) ^ c
            a = _rotate(a, 32) + d
            c = c + b
            b = _rotate(b, 47) ^ c
            d = _rotate(d, 43) ^ a
            c = _rotate(c, 32)
        return a, b, c, d

    start = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8") ^ np.array(secret * 2, np.int64).view(np.uint64)
    a, b, c, d = (np.full(len(keys), word, np.uint64) for word in start)
    *words, rest = _words(keys)
    last_word = rest | np.uint64((keys.shape[1] << 56) & MASK)  # with the length in its top byte
    for word in *words, last_word:
        check_time()
        a, b, c, d = rounds(2, a, b, c, d ^ word)
        a = a ^ word
    return np.asarray(np.bitwise_xor.reduce(rounds(4, a, b, c ^ 0xFF, d)))


def _words(keys: Array) -> Array:
    """The keys as little-endian 64-bit words: a row for each whole word, and one for the rest, padded with zeros."""
    return np.pad(keys, [(0, 0), (0, 8 - keys.shape[1] % 8)]).view("<u8").T


def _long(keys: Array) -> Array:
    """Fingerprint64 of keys of over 64 bytes.

    Blocks of 64 bytes stir seven words of state: x, y, z and the pairs v and w. The last block ends with the key, so it
    may overlap the one before it.
    """
    length = keys.shape[1]
    zero = np.zeros(len(keys), np.uint64)
    x = _read(keys, 0) + (81 * K2 & MASK)
    y = zero + ((81 * K1 + 113) & MASK)
    z = _spread(y * K2 + 113) * K2
    v = w = (zero, zero)
    factor = zero + K1
    weight = 1
    for start in range(0, length, 64):
        check_time()
        if start + 64 >= length:
            start = length - 64
            factor = K1 + ((z & 0xFF) << 1)
            weight = 9
            extra = w[0] + (length - 1) % 64
            v = (v[0] + extra, v[1])
            w = (v[0] + extra, w[1])
        words = keys[:, start : start + 64].copy().view("<u8").T
        x = (_rotate(x + y + v[0] + words[1], 37) * factor) ^ (w[1] * weight)
        y = _rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * factor
        v = _absorb(words[:4], v[1] * factor, x + w[0])
        w = _absorb(words[4:], z + w[1], y + words[2])
        x, z = z, x
    return _mix(_mix(v[0], w[0], factor) + _spread(y) * K0 + z, _mix(v[1], w[1], factor) + x, factor)


def _read(keys: Array, start: int, size: int = 8) -> Array:
    """The little-endian number of `size` bytes at `start` in each key. A negative start counts from the end."""
    return keys[:, start:][:, :size].copy().view(f"<u{size}")[:, 0].astype(np.uint64)


def _rotate(x: Array, bits: int) -> Array:
    """Rotate right."""
    return (x >> bits) | (x << (64 - bits))


def _spread(x: Array) -> Array:
    """Mix the high bits into the low ones: FarmHash's ShiftMix."""
    return np.asarray(x ^ (x >> 47))


def _mix(u: Array, v: Array, factor: Array | int) -> Array:
    """Hash two words into one: FarmHash's HashLen16."""
    return np.asarray(_spread((v ^ _spread((u ^ v) * factor)) * factor) * factor)


def _fold(a: Array, b: Array, c: Array, d: Array, salt: Array | int) -> Pair:
    """Fold four words into two, for keys of 17 to 64 bytes."""
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + salt, 18) + c


def _absorb(words: Array, a: Array, b: Array) -> Pair:
    """Hash four words under the seeds a and b, into two: FarmHash's WeakHashLen32WithSeeds."""
    a = a + words[0]
    total = a + words[1] + words[2]
    return total + words[3], _rotate(a + b + words[3], 21) + _rotate(total, 44) + a
