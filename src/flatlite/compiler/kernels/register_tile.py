"""A register tile: the sums that a matrix product keeps in registers, and the feeding of its dot instruction.

A tile is a few rows high, and a few vectors of output channels wide. Each *step* along the depth takes one group of
inputs from each row, and one vector of weights for each column, and does a multiply-add for each sum. So every load is
used several times. Dot instructions differ in three ways, which this module hides from the kernels:

- Some can take their input from a lane of a register. One load of a row then serves a *run* of several steps.
- A paired dot takes two steps at once, as it widens only the sum of their products.
- A matrix dot takes a *band* of two rows at once, and keeps their sums interleaved.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from flatlite.jit.language import Builder, Local
    from flatlite.jit.memref import MemRef, Position
    from flatlite.jit.targets import Dot
    from flatlite.jit.values import Value

    MultiplyAdd = Callable[[Value, Sequence[Value], Sequence[Value]], Value]


class RegisterTile:
    """The variables that hold a tile's sums. `starts[row][vector]` is the first value of each.

    `multiply_add(total, inputs, weights)` may be given to stand in for `k.dots`.
    """

    def __init__(
        self, k: Builder, dot: Dot, starts: Sequence[Sequence[Value]], multiply_add: MultiplyAdd | None = None
    ) -> None:
        self.k = k
        self.dot = dot
        self._height = len(starts)
        self._multiply_add = multiply_add or (lambda total, inputs, weights: k.dots(dot, total, inputs, weights))
        self._bands = _bands(self._height, dot.rows)
        self.totals: list[list[Local]] = []  # for each band and each vector
        for band in self._bands:
            columns = zip(*(starts[row] for row in band), strict=True)
            self.totals.append([k.variable(_interleaved(rows)) for rows in columns])

    def add(self, inputs: Sequence[MemRef], first: Position, count: int, weights: Callable[[int, int], Value]) -> None:
        """Add the products of `count` steps, from step `first` of each row of `inputs`.

        `weights(offset, vector)` loads one vector of weights, for the step that is `offset` after the first.
        """
        stride = inputs[0].strides[-1]
        is_contiguous = isinstance(stride, int) and stride == 1
        max_run = self.k.target.steps_per_load(self.dot) if is_contiguous else 1
        done = 0
        while done < count:
            length = 1 << (min(max_run, count - done).bit_length() - 1)  # a load's size is a power of two
            self._add_run(inputs, first, range(done, done + length), weights)
            done += length

    def sums(self) -> list[list[Value]]:
        """The present sums, by row and vector."""
        rows = []
        for band_totals in self.totals:
            columns = [_deinterleaved(total.value, self.dot.rows) for total in band_totals]
            rows += [list(row) for row in zip(*columns, strict=True)]
        return rows[: self._height]

    def _add_run(
        self, inputs: Sequence[MemRef], first: Position, offsets: range, weights: Callable[[int, int], Value]
    ) -> None:
        """Add the steps that one load of each row serves."""
        runs: dict[int, Value] = {}  # by row. Each is loaded just before its first use, to spare registers

        def run_of(row: int) -> Value:
            if row not in runs:
                runs[row] = load_groups(self.dot, inputs[row], first + offsets.start, len(offsets))
            return runs[row]

        vectors = range(len(self.totals[0]))
        for start in range(0, len(offsets), self.dot.steps):
            steps = range(len(offsets))[start : start + self.dot.steps]
            step_weights = [[weights(offsets[step], vector) for step in steps] for vector in vectors]
            for band, band_totals in zip(self._bands, self.totals, strict=True):
                band_runs = [run_of(row) for row in band]
                step_inputs = [input_operand(self.dot, band_runs, step) for step in steps]
                for total, own_weights in zip(band_totals, step_weights, strict=True):
                    total.value = self._multiply_add(total.value, step_inputs, own_weights)


def load_groups(dot: Dot, row: MemRef, first: Position, count: int) -> Value:
    """The inputs of `count` steps from step `first`, with each step's group as one number. One step gives a scalar."""
    group_type = row.dtype if dot.group == 1 else np.dtype(f"i{dot.group * row.dtype.itemsize}")
    if count == 1:
        return row.load(first * dot.group, dtype=group_type)
    k: Builder = row.k  # type: ignore[assignment]
    elements = count * dot.group
    return row[k.span(first * dot.group, elements)._replace(width=elements)].view(group_type)


def input_operand(dot: Dot, runs: Sequence[Value], step: int) -> Value:
    """One step's inputs as the dot takes them, from the `load_groups` of each row of a band.

    A matrix dot takes the rows' groups end to end. Any other takes its row's group in every lane.
    """
    k = runs[0].k
    if dot.rows == 1:
        [run] = runs
        operand = run.pick([step] * k.target.lanes) if run.lanes else run.spread(k.target.lanes)
    else:
        upper, lower = runs
        operand = upper.pick([step, upper.lanes + step], lower) if upper.lanes else k.vector(runs, dot.rows)
    return operand if dot.group == 1 else operand.view(dot.x)


def _bands(height: int, rows: int) -> list[list[int]]:
    """The rows that go through the dot together. A band that lacks a row takes its last one twice."""
    return [[min(first + row, height - 1) for row in range(rows)] for first in range(0, height, rows)]


def _interleaved(rows: Sequence[Value]) -> Value:
    """A band's vectors of sums as one, in a matrix dot's order: two channels of each row, then the next two."""
    if len(rows) == 1:
        return rows[0]
    upper, lower = rows
    lanes = upper.lanes
    order = [row * lanes + pair + member for pair in range(0, lanes, 2) for row in range(2) for member in range(2)]
    return upper.pick(order, lower)


def _deinterleaved(total: Value, rows: int) -> list[Value]:
    """The inverse of `_interleaved`."""
    if rows == 1:
        return [total]
    return [total.pick([lane for lane in range(total.lanes) if lane // 2 % 2 == row]) for row in range(2)]
