"""Which layers depart, and which op is the cause."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from flatlite.interpreter.introspection import GraphView
from flatlite.tools.compare.isolation import Isolated
from flatlite.tools.compare.layers import Gap, Layer, Values, gap, values_of
from flatlite.tools.loading import BUILT_IN

ROUNDING = 1e-4  # what the order of a float sum can explain
QUANTIZING = 0.5  # what eight bits can, deep in a model
OUR_NOISE = 1e-5  # the own error that rounding gives a stock op on NumPy or native code, over a long sum
OTHER_NOISE = 5e-7  # any other op gets only a few last bits
SLACK = 4  # how far rounding grows is partly chance


class Tolerance(NamedTuple):
    relative_error: float
    is_exact: bool = False  # integers must be equal

    def is_passed(self, found: Gap, dtype: np.dtype[Any]) -> bool:
        if self.is_exact and dtype.kind in "biuO":
            return found.differing > 0
        return found.relative_error > self.relative_error


class Finding(NamedTuple):
    accumulated: Gap
    departs: bool
    own: Gap
    departs_alone: bool


class Culprit(NamedTuple):
    layer: Layer
    cause: str  # "own", "amplified" or "fusion"
    shows_in: Layer


class Examination:
    """The layers of a tested run, held against their twins: `twins` gives each one's tensor in the reference."""

    def __init__(
        self, tested: GraphView, want: Values, twins: Mapping[Layer, int], tolerance: Tolerance, is_same_model: bool
    ) -> None:
        self._want, self._twins, self._tolerance = want, twins, tolerance
        self._isolated = Isolated(tested, {x: want.stored_as(twin, x.tensor) for x, twin in twins.items()})
        accumulated, own = self._gaps(tested, twins), self._gaps(self._isolated.run(), twins)
        self._grown = self._grown_rounding(_only_rounded(tested, own, is_same_model)) if tolerance.is_exact else {}
        self.findings = {
            x: Finding(
                accumulated[x],
                self.allowed(x.tensor_index).is_passed(accumulated[x], x.tensor.dtype),
                own[x],
                tolerance.is_passed(own[x], x.tensor.dtype),
            )
            for x in twins
        }

    def allowed(self, tensor_index: int) -> Tolerance:
        return self._grown.get(tensor_index, self._tolerance)

    def first_excused(self) -> Layer | None:
        """Where rounding alone first passes the tolerance."""
        for layer, found in self.findings.items():
            if not found.departs and self._tolerance.is_passed(found.accumulated, layer.tensor.dtype):
                return layer
        return None

    def culprit(self) -> Culprit | None:
        """The cause of the first departure."""
        first = next((x for x, finding in self.findings.items() if finding.departs or finding.departs_alone), None)
        if first is None:
            return None
        if self.findings[first].departs_alone:
            return Culprit(first, "own", first)

        def left(corrected: int) -> Gap:
            return self._gaps(self._isolated.run(corrected), [first])[first]

        if not self.allowed(first.tensor_index).is_passed(whole := left(0), first.tensor.dtype):
            return Culprit(first, "fusion", first)
        # Ops are corrected from the first on, and the source is the one with which half of the error has gone.
        half = whole.relative_error / 2 if isfinite(whole.relative_error) else self._tolerance.relative_error
        position = bisect_left(range(first.position), True, key=lambda last: left(last + 1).relative_error <= half)
        results = (x for x in self.findings if x.position == position)
        return Culprit(max(results, key=lambda x: self.findings[x].own.relative_error), "amplified", first)

    def _grown_rounding(self, sound: list[Layer]) -> dict[int, Tolerance]:
        """How far rounding alone carries, by tensor. Fused ops may round otherwise, so other last bits are tried."""
        plain = {x: found for x, found in self._gaps(self._isolated.run(0), sound).items() if found.differing}
        shaken = self._gaps(self._isolated.run(0, shaken=plain), sound) if plain else {}
        reach = {x: max(found.relative_error, plain.get(x, found).relative_error) for x, found in shaken.items()}
        return {x.tensor_index: Tolerance(min(max(SLACK * r, ROUNDING), QUANTIZING)) for x, r in reach.items() if r}

    def _gaps(self, run: GraphView, layers: Iterable[Layer]) -> dict[Layer, Gap]:
        got = values_of(run)
        return {x: gap(self._want.real(self._twins[x]), got.real(x.tensor_index)) for x in layers}


def _only_rounded(graph: GraphView, own: Mapping[Layer, Gap], is_same_model: bool) -> list[Layer]:
    """The layers to which no op leads that has more error of its own than rounding gives."""

    def is_suspect(layer: Layer) -> bool:
        if layer.tensor.dtype.kind not in "fc":
            return own[layer].differing > 0
        is_ours = layer.backend in BUILT_IN and graph.is_built_in(operators[layer.position])
        return own[layer].relative_error > (OUR_NOISE if is_ours and is_same_model else OTHER_NOISE)

    operators = graph.subgraph.operators
    reached = {layer.tensor_index for layer in own if is_suspect(layer)}
    for operator in operators:
        if not reached.isdisjoint(operator.inputs):
            reached.update(operator.outputs or operator.inputs)  # an op with no result writes a resource
    return [layer for layer in own if layer.tensor_index not in reached]
