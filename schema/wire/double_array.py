"""A reader of double-array tries in the format of the library Darts-clone, which SentencePiece stores its tables in.

The trie is an array of 32-bit units. Each node has a *base*, and its child for a byte is the unit at `base ^ byte`,
provided that this unit's label is that byte. The root is unit 0.

    a node    bits 0-7: its label. Bit 8: a key ends here. Bits 10-30: its own index ^ its base, times 256 if bit 9
    a value   bits 0-30: the value of the key that ends at the node whose base this is. Bit 31 is set

A trie is checked whole when it is read, so that a search needs no checks, whether it is ours or a library's.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError

MAX_KEY_BYTES = 2048  # SentencePiece's trainer makes pieces of up to 512 characters

_BLOCK = 256  # a node's children lie in one aligned block of this many units
_LABEL = 0xFF
_ENDS_KEY = 1 << 8
_IS_FAR = 1 << 9
_IS_VALUE = 1 << 31


class DoubleArrayTrie:
    """A map from byte strings to numbers, which finds the keys that start at some place in a text."""

    def __init__(self, units: Array) -> None:
        """Raises ModelError unless every search stays within `units`, and ends within MAX_KEY_BYTES steps."""
        if not units.size or units.size % _BLOCK:
            raise ModelError(f"a trie has {units.size} units, which is not a whole number of blocks")
        self._units = units.astype(np.uint32).data  # a memoryview is quicker to index than an array
        self.values, self.most_matches = _survey(units.astype(np.int64))

    def matches(self, text: bytes, start: int) -> Iterator[tuple[int, int]]:
        """For each key that `text` has at `start`, shortest first: where it ends, and its value."""
        units = self._units
        base = _offset(units[0])
        for position in range(start, len(text)):
            byte = text[position]
            index = base ^ byte
            unit = units[index]
            if unit & (_IS_VALUE | _LABEL) != byte:
                return
            base = index ^ _offset(unit)
            if unit & _ENDS_KEY:
                yield position + 1, units[base] & ~_IS_VALUE


def _offset(unit: Any) -> Any:
    """A node's index ^ its base, for one unit or an array of them."""
    return (unit >> 10) << ((unit & _IS_FAR) >> 6)


def _survey(units: Array) -> tuple[Array, int]:
    """The values that a search can find, and the most keys that one search can match.

    This follows all searches at once, a byte at a time. Keys may share their endings, so several paths may lead to one
    base, and only the one with the most matches is kept. A cycle shows as a path that is too long.
    """
    nodes = np.flatnonzero(units < _IS_VALUE)
    parents = nodes ^ (units[nodes] & _LABEL)  # the base from which each node is reached
    bases = nodes ^ _offset(units[nodes])
    ends_key = (units[nodes] & _ENDS_KEY) != 0
    root = _offset(units[0])
    if units[0] >= _IS_VALUE or bases.max() >= units.size:
        raise ModelError("a trie points outside itself")

    is_reached = np.zeros(len(nodes), bool)
    matches = np.full(units.size, -1, np.int16)  # for each base at this depth, and -1 for the others
    matches[root] = 0
    most_matches = 0
    for _ in range(MAX_KEY_BYTES + 1):
        entered = np.flatnonzero(matches[parents] >= 0)
        if not entered.size:
            return units[bases[is_reached & ends_key]] & ~_IS_VALUE, most_matches
        is_reached[entered] = True
        counts = matches[parents[entered]] + ends_key[entered]
        most_matches = max(most_matches, int(counts.max()))
        matches.fill(-1)
        np.maximum.at(matches, bases[entered], counts)
    raise ModelError(f"a trie has a cycle, or a key of more than {MAX_KEY_BYTES} bytes")
