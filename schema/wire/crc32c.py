"""The CRC-32C (Castagnoli) checksum, which Python's library lacks.

A loop over bytes would take a second for every ten megabytes. So the data is cut into lanes of equal length, and NumPy
advances all their registers together, a word at a time. A CRC is linear, which lets the lanes be joined afterwards:
the register after two lanes is the first one's, advanced over a lane of zeros, XOR the second one's.
"""

from functools import cache

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time

_POLYNOMIAL = 0x82F63B78  # with its bits reversed
_ALL_ONES = 0xFFFFFFFF
_LANE_BYTES = 256
_MIN_LANES = 32  # with fewer, the plain loop is quicker
_MAX_LANES = 4096  # at a time, so that they stay in cache


def crc32c(data: bytes | memoryview) -> int:
    """The checksum of `data`."""
    register = _ALL_ONES
    rest = memoryview(data)
    while len(rest) >= _MIN_LANES * _LANE_BYTES:
        check_time()
        size = min(len(rest) // _LANE_BYTES, _MAX_LANES) * _LANE_BYTES
        register = _advance_by_lanes(register, rest[:size])
        rest = rest[size:]
    table = _byte_table()
    for byte in rest:
        register = table[(register ^ byte) & 0xFF] ^ (register >> 8)
    return register ^ _ALL_ONES


def _advance_by_lanes(register: int, data: memoryview) -> int:
    """The register after `data`, which is a whole number of lanes."""
    words = np.frombuffer(data, "<u4").reshape(-1, _LANE_BYTES // 4)
    over_word = _zeros_tables(4)
    lanes = np.zeros(len(words), "<u4")
    lane_bytes = lanes.view(np.uint8).reshape(-1, 4)
    for column in words.T:
        lanes ^= column
        parts = [table.take(byte) for table, byte in zip(over_word, lane_bytes.T, strict=True)]
        lanes[:] = parts[0] ^ parts[1] ^ parts[2] ^ parts[3]

    first, second, third, fourth = _zeros_tables(_LANE_BYTES).tolist()
    for lane in lanes.tolist():
        low_half = first[register & 0xFF] ^ second[register >> 8 & 0xFF]
        high_half = third[register >> 16 & 0xFF] ^ fourth[register >> 24]
        register = low_half ^ high_half ^ lane
    return register


@cache
def _byte_table() -> list[int]:
    """What each value of the register's lowest byte becomes, as that byte is shifted out."""
    table = []
    for register in range(256):
        for _ in range(8):
            register = (register >> 1) ^ (_POLYNOMIAL if register & 1 else 0)
        table.append(register)
    return table


@cache
def _zeros_tables(count: int) -> Array:
    """For each of the register's four bytes, what each of its values becomes after `count` zero bytes."""
    table = np.array(_byte_table(), np.uint32)
    registers: Array = np.arange(256, dtype=np.uint32) << np.array([[0], [8], [16], [24]], np.uint32)
    for _ in range(count):
        registers = table[registers & 0xFF] ^ (registers >> 8)
    return registers
