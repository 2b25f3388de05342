"""Deciding which layers depart from the reference, and which op is the cause.

Each layer has two errors. The accumulated one is that of a run of the whole graph. Its own is what is left when its op
runs on the reference's inputs (see `isolation.py`). A layer departs if either exceeds the tolerance.

Sound ops differ in their last bits, and a graph can amplify that, as where a last bit moves a quantised value by a
whole step. So where only rounding leads to a layer, a trial run measures how far last bits carry, and the layer's
tolerance is widened to match.

Rounding can also reorder near ties in an op such as TOPK_V2 (see `ties.py`). That is no departure either, and the
layers after it are then judged on a run in which the op hands on the reference's choice.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from math import inf, isfinite
from typing import Any, Literal, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.interpreter.introspection import GraphView
from flatlite.tools.compare.isolation import IsolatedGraph
from flatlite.tools.compare.layers import Gap, Layer, Values, gap, values_of
from flatlite.tools.compare.ties import INDEX_RESULT, are_near_ties, choices_of, chosen_scores
from flatlite.tools.loading import BUILT_IN_BACKENDS

# Relative errors.
ROUNDING = 1e-4  # what the order of a float sum can explain
IN_BFLOAT16 = 0.05  # what operands with eight significant bits can, deep in a model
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
        self._tested = tested
        self._reference = reference
        self._twins = twins
        self._tolerance = tolerance
        right_values = {layer: reference.stored_as(twin, layer.tensor) for layer, twin in twins.items()}
        self._isolated = IsolatedGraph(tested, right_values)
        accumulated = self._gaps(tested, twins)
        self._by_tensor = {layer.tensor_index: layer for layer in twins}
        isolated = self._isolated.run()
        own = self._gaps(isolated, twins)
        wrong_alone = {layer for layer in twins if tolerance.is_exceeded(own[layer], layer.tensor.dtype)}
        self._wrong_alone = {layer for layer in wrong_alone if not self._is_tie_of_requantising(layer, isolated)}

        self._sound = _reached_only_by_rounding(tested, own, is_same_model)
        self._widened = self._tolerances_for_rounding()
        self.reordered: list[Layer] = []  # the choices that differ only in near ties
        self._judged = dict(accumulated)  # each layer's error, without what those choices cause
        self._set_near_ties_aside()

        self.findings: dict[Layer, Finding] = {}
        for layer in twins:
            departs = self._departs(layer, self._judged[layer])
            self.findings[layer] = Finding(accumulated[layer], departs, own[layer], layer in self._wrong_alone)

    def output_departs(self, tensor_index: int, found: Gap, run: Values) -> bool:
        """Whether an output of another run of the tested model departs, given its error.

        After near ties, that error says nothing, so the output is judged as its layer was.
        """
        if not self.tolerance_of(tensor_index).is_exceeded(found, run.tensors[tensor_index].dtype):
            return False
        layer = self._by_tensor.get(tensor_index)
        ties = {choice.tensor_index for choice in self.reordered}
        if tensor_index in _downstream(self._tested, ties - {tensor_index}):
            return bool(layer and self.findings[layer].departs)
        if layer and self._is_choice(layer) and not self.findings[layer].departs_alone:
            return not self._is_near_tie(layer, run)
        return True

    def tolerance_of(self, tensor_index: int) -> Tolerance:
        """The tolerance for a tensor's accumulated error."""
        return self._widened.get(tensor_index, self._tolerance)

    def first_excused(self) -> Layer | None:
        """The first layer that would depart if its tolerance had not been widened for rounding."""
        for layer, finding in self.findings.items():
            if not finding.departs and self._tolerance.is_exceeded(self._judged[layer], layer.tensor.dtype):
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

    def _set_near_ties_aside(self) -> None:
        """Find the choices that differ only in near ties, and measure the later layers again without their effect."""
        after_ties: set[int] = set()
        for layer in self._twins:
            if not (self._is_choice(layer) and self._judged[layer].differing) or layer in self._wrong_alone:
                continue
            run = self._isolated.run(correct_before=0) if layer.tensor_index in after_ties else self._tested
            if not self._is_near_tie(layer, values_of(run)):
                continue
            self.reordered.append(layer)
            self._isolated.always_corrected.add(layer)
            after_ties = _downstream(self._tested, {choice.tensor_index for choice in self.reordered})
            later = [each for each in self._twins if each.tensor_index in after_ties and each not in self.reordered]
            self._judged |= self._gaps(self._isolated.run(correct_before=0), later)
            self._judged[layer] = Gap(0.0, 0.0, 0, self._judged[layer].size)
        if self.reordered:  # the trial runs had measured the same ties
            self._widened = self._tolerances_for_rounding()

    def _is_choice(self, layer: Layer) -> bool:
        return layer.tensor_index in choices_of(self._tested.subgraph.operators[layer.position])

    def _is_near_tie(self, choice: Layer, run: Values) -> bool:
        """Whether a choice in a run differs from the reference's only as the tolerated errors of its inputs explain."""
        operator = self._tested.subgraph.operators[choice.position]
        inputs = [self._by_tensor[index] for index in operator.inputs if index in self._by_tensor]
        inexact = [layer for layer in inputs if self._judged[layer].differing]
        if not inexact or any(self._departs(layer, self._judged[layer]) for layer in inexact):
            return False
        if choice.op not in INDEX_RESULT:
            return choice in self._sound

        scores = self._by_tensor.get(operator.inputs[0])
        chosen = scores and self._chosen(choice, run, self._reference.real(self._twins[scores]))
        if not (scores and chosen):
            return False
        relative_error = inf if scores in self._sound else self.tolerance_of(scores.tensor_index).relative_error
        return are_near_ties(*chosen, self._judged[scores].max_error, relative_error)

    def _is_tie_of_requantising(self, layer: Layer, isolated: GraphView) -> bool:
        """Whether an op alone chooses otherwise only among scores that became equal when they were given its type."""
        operator = self._tested.subgraph.operators[layer.position]
        if layer.op not in INDEX_RESULT or not self._is_choice(layer):
            return False
        scores = self._by_tensor.get(operator.inputs[0])
        if scores is None:
            return False
        seen = self._reference.stored_as(self._twins[scores], scores.tensor)
        is_requantised = not np.array_equal(seen, self._reference.read(self._twins[scores]))
        chosen = self._chosen(layer, values_of(isolated), seen)
        return bool(is_requantised and chosen and np.array_equal(*chosen))

    def _chosen(self, choice: Layer, run: Values, scores: Array) -> tuple[Array, Array] | None:
        """The scores at a run's indices and at the reference's, or None if the two cannot be compared."""
        operator = self._tested.subgraph.operators[choice.position]
        axis = int(self._tested.read(operator.inputs[1]).item()) if choice.op.startswith("ARG_") else None
        ours = chosen_scores(scores, run.read(choice.tensor_index), axis)
        theirs = chosen_scores(scores, self._reference.read(self._twins[choice]), axis)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return None
        return ours, theirs

    def _tolerances_for_rounding(self) -> dict[int, Tolerance]:
        """How far rounding alone carries in each of the sound layers, by tensor index.

        The ops run one by one here. Fused ops may round otherwise, so a second run tries other last bits.
        """
        if not self._tolerance.is_exact:
            return {}
        sound = self._sound
        unfused = self._gaps(self._isolated.run(correct_before=0), sound)
        inexact = [layer for layer in sound if unfused[layer].differing]
        if not inexact:
            return {}
        perturbed = self._gaps(self._isolated.run(correct_before=0, perturbed=inexact), sound)
        tolerances = {}
        for layer in sound:
            reach = max(perturbed[layer].relative_error, unfused[layer].relative_error)
            if reach and layer not in self._isolated.always_corrected:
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

    tainted = _downstream(graph, {layer.tensor_index for layer in own if is_suspect(layer)})
    return [layer for layer in own if layer.tensor_index not in tainted]


def _downstream(graph: GraphView, tensors: set[int]) -> set[int]:
    """These tensors, and all that depend on them."""
    reached = set(tensors)
    for operator in graph.subgraph.operators:
        if not reached.isdisjoint(operator.inputs):
            reached.update(operator.outputs or operator.inputs)  # an op with no result writes a resource
    return reached
