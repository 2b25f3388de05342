"""Packing the rows of a narrow register tile side by side, so that a long epilogue works on full vectors.

A layer with one or two output channels, such as a mask's last, leaves most lanes of each row's vector empty. Its
activation would cost as much for those as for real results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes
    from flatlite.jit.values import Value


class PackedRows(NamedTuple):
    """Some rows of a tile that share one vector, each in an equal part of its lanes."""

    rows: list[int]
    columns: Lanes  # of each row, as wide as its part

    def vector(self, k: Builder, results: Sequence[Sequence[Value]]) -> Value:
        """The shared vector, from each row's own in the tile's `results`."""
        return k.joined([results[row][0].pick(range(self.columns.width)) for row in self.rows])


def packed_rows(height: int, columns: Lanes, lanes: int) -> list[PackedRows]:
    """A tile's rows in groups that fill a vector of `lanes`. There are none if no two rows fit one vector.

    The last group repeats the last row to fill its vector, so that row is finished more than once, to the same result.
    """
    if not isinstance(columns.count, int):
        return []
    group_size = min(lanes // _next_power_of_two(columns.count), _next_power_of_two(height))
    if group_size < 2:
        return []
    part = columns._replace(width=lanes // group_size)
    groups = []
    for first in range(0, height, group_size):
        rows = [min(row, height - 1) for row in range(first, first + group_size)]
        groups.append(PackedRows(rows, part))
    return groups


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
