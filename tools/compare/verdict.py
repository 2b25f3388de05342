"""Deciding which layers depart from the reference, and which op is the cause.

Each layer has two errors. The accumulated one is that of a run of the whole graph. Its own is what is left when its op
runs on the reference's inputs (see `isolation.py`). A layer departs if either exceeds the tolerance.

Sound ops differ in their last bits, and a graph can amplify that, as where a last bit moves a quantised value by a
whole step. So where only rounding leads to a layer, a trial run measures how far last bits carry, and the layer's
tolerance is widened to match.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any, Literal, NamedTuple

import numpy as np

from flatlite.interpreter.introspection import GraphView
from flatlite.tools.compare.isolation import IsolatedGraph
from flatlite.tools.compare.layers import Gap, Layer, Values, gap, values_of
from flatlite.tools.loading import BUILT_IN_BACKENDS

# Relative errors.
ROUNDING = 1e-4  # what the order of a float sum can explain
QUANTIZING = 0.5  # what eight bits can, deep in a model
OUR_NOISE = 1e-5  # the own error that rounding gives a built-in op on NumPy or native code, over a long sum
OTHER_NOISE = 5e-7  # any other op gets only a few last bits

SLACK = 4  # times the error of the trial run, since how far rounding grows is partly chance


class Tolerance(NamedTuple):
    """The error up to which a layer counts as equal to the reference."""

    relative_error: float
    is_exact: bool = False  # integers must be equal

    def is_exceeded(self, found: Gap, dtype: np.dtype[Any]) -> bool:
        if self.is_exact and dtype.kind in "biuO":
            return found.differing > 0
        return found.relative_error > self.relative_error


class Finding(NamedTuple):
    """A layer's two errors, and whether each exceeds its tolerance."""

    accumulated: Gap
    departs: bool
    own: Gap
    departs_alone: bool


class Culprit(NamedTuple):
    """The layer to blame for the first departure, which is in the layer `shows_in`.

    "own": its own error is too large. "amplified": its small error grew too large later. "fusion": it is right when
    the ops run one by one.
    """

    layer: Layer
    cause: Literal["own", "amplified", "fusion"]
    shows_in: Layer


class Examination:
    """The layers of a tested run, held against the reference's values. `findings` has the result for each.

    `twins` gives the index of each layer's tensor in the reference.
    """

    def __init__(
        self,
        tested: GraphView,
        reference: Values,
        twins: Mapping[Layer, int],
        tolerance: Tolerance,
        is_same_model: bool,
    ) -> None:
        self._reference = reference
        self._twins = twins
        self._tolerance = tolerance
        right_values = {layer: reference.stored_as(twin, layer.tensor) for layer, twin in twins.items()}
        self._isolated = IsolatedGraph(tested, right_values)
        accumulated = self._gaps(tested, twins)
        own = self._gaps(self._isolated.run(), twins)

        self._widened: dict[int, Tolerance] = {}
        if tolerance.is_exact:
            self._widened = self._tolerances_for_rounding(_reached_only_by_rounding(tested, own, is_same_model))

        self.findings: dict[Layer, Finding] = {}
        for layer in twins:
            departs = self._departs(layer, accumulated[layer])
            departs_alone = tolerance.is_exceeded(own[layer], layer.tensor.dtype)
            self.findings[layer] = Finding(accumulated[layer], departs, own[layer], departs_alone)

    def tolerance_of(self, tensor_index: int) -> Tolerance:
        """The tolerance for a tensor's accumulated error."""
        return self._widened.get(tensor_index, self._tolerance)

    def first_excused(self) -> Layer | None:
        """The first layer that would depart if its tolerance had not been widened for rounding."""
        for layer, finding in self.findings.items():
            if not finding.departs and self._tolerance.is_exceeded(finding.accumulated, layer.tensor.dtype):
                return layer
        return None

    def culprit(self) -> Culprit | None:
        """The cause of the first departure, or None if no layer departs."""
        departing = (layer for layer, finding in self.findings.items() if finding.departs or finding.departs_alone)
        first = next(departing, None)
        if first is None:
            return None
        if self.findings[first].departs_alone:
            return Culprit(first, "own", first)
        uncorrected = self._gap_when_corrected(first, before=0)
        if not self._departs(first, uncorrected):  # the isolated graph differs only in that its ops run one by one
            return Culprit(first, "fusion", first)
        return Culprit(self._source_of_error(first, uncorrected), "amplified", first)

    def _source_of_error(self, departing: Layer, uncorrected: Gap) -> Layer:
        """Bisect for the earlier layer whose error grew into that of `departing`.

        Ops are corrected from the first on, and the source is the one with which half of the error has gone.
        """
        if isfinite(uncorrected.relative_error):
            goal = uncorrected.relative_error / 2
        else:
            goal = self._tolerance.relative_error

        def is_enough(last_corrected: int) -> bool:
            return self._gap_when_corrected(departing, before=last_corrected + 1).relative_error <= goal

        position = bisect_left(range(departing.position), True, key=is_enough)
        results = [layer for layer in self.findings if layer.position == position]
        return max(results, key=lambda layer: self.findings[layer].own.relative_error)

    def _tolerances_for_rounding(self, sound: list[Layer]) -> dict[int, Tolerance]:
        """How far rounding alone carries in each of the sound layers, by tensor index.

        The ops run one by one here. Fused ops may round otherwise, so a second run tries other last bits.
        """
        unfused = self._gaps(self._isolated.run(correct_before=0), sound)
        inexact = [layer for layer in sound if unfused[layer].differing]
        if not inexact:
            return {}
        perturbed = self._gaps(self._isolated.run(correct_before=0, perturbed=inexact), sound)
        tolerances = {}
        for layer in sound:
            reach = max(perturbed[layer].relative_error, unfused[layer].relative_error)
            if reach:
                tolerances[layer.tensor_index] = Tolerance(min(max(SLACK * reach, ROUNDING), QUANTIZING))
        return tolerances

    def _departs(self, layer: Layer, accumulated: Gap) -> bool:
        return self.tolerance_of(layer.tensor_index).is_exceeded(accumulated, layer.tensor.dtype)

    def _gap_when_corrected(self, layer: Layer, before: int) -> Gap:
        """A layer's error when the ops before that position hand on the reference's values."""
        return self._gaps(self._isolated.run(correct_before=before), [layer])[layer]

    def _gaps(self, run: GraphView, layers: Iterable[Layer]) -> dict[Layer, Gap]:
        """The errors of these layers in a finished run."""
        got = values_of(run)
        return {layer: gap(self._reference.real(self._twins[layer]), got.real(layer.tensor_index)) for layer in layers}


def _reached_only_by_rounding(graph: GraphView, own: Mapping[Layer, Gap], is_same_model: bool) -> list[Layer]:
    """The layers to which no op leads that has more error of its own than rounding gives."""
    operators = graph.subgraph.operators

    def is_suspect(layer: Layer) -> bool:
        if layer.tensor.dtype.kind not in "fc":
            return own[layer].differing > 0
        is_ours = layer.backend in BUILT_IN_BACKENDS and graph.is_built_in(operators[layer.position])
        noise = OUR_NOISE if is_ours and is_same_model else OTHER_NOISE
        return own[layer].relative_error > noise

    tainted = {layer.tensor_index for layer in own if is_suspect(layer)}
    for operator in operators:
        if not tainted.isdisjoint(operator.inputs):
            tainted.update(operator.outputs or operator.inputs)  # an op with no result writes a resource
    return [layer for layer in own if layer.tensor_index not in tainted]
