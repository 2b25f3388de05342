"""The work of `compare`: run both sides on the same inputs, examine their layers, and gather the result."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint
from flatlite.predict.inputs import PortArrays
from flatlite.tools.compare.foreign import record_tensors
from flatlite.tools.compare.layers import Layer, Values, gap, layers_of, pair_layers, values_of
from flatlite.tools.compare.ports import same_feeds, twin_outputs
from flatlite.tools.compare.table import Row
from flatlite.tools.compare.verdict import IN_BFLOAT16, QUANTIZING, ROUNDING, Examination, Finding, Tolerance
from flatlite.tools.loading import names_model

Opener = Callable[[bool], Endpoint]  # loads one side afresh; the argument says whether it keeps every tensor


class ReferenceRun(NamedTuple):
    """What the reference gave."""

    twins: dict[Layer, int]  # the index of its tensor for each tested layer that has one
    layers: Values
    outputs: Values


class Comparison:
    """A tested model and its reference, both loaded to keep every tensor.

    `model` and `vs` are their names on the command line. `open_reference` is None if `vs` is another runtime.
    """

    def __init__(
        self, model: str, vs: str, open_tested: Opener, open_reference: Opener | None, notes: list[str]
    ) -> None:
        self._model = model
        self._vs = vs
        self._open_tested = open_tested
        self._open_reference = open_reference
        self._notes = notes
        self._is_same_model = not names_model(vs)
        self._tested = open_tested(True)
        self._precision = self._tested.interpreter.precision()
        self._reference = open_reference(True) if open_reference else self._tested  # another runtime has the same ports

    def run(
        self, inputs: list[str], settings: ConversionOptions, tolerance: float | None, timeout: float | None
    ) -> dict[str, Any]:
        """Compare the two sides on the command line's inputs, and return the result as `--json` prints it."""
        tested = self._tested
        reference_feed, feed = same_feeds(inputs, self._reference, tested, settings, self._notes)
        tested(feed)
        if any(array.shape != tested.graph.shape(port.index) for port, array in feed.items()):
            self._notes.append("the model runs a batch sample by sample, so only the last one is compared")

        layers = layers_of(tested.graph)
        reference = self._run_reference(layers, reference_feed, timeout)
        if layers and not reference.twins:
            raise ArgumentError(f"{self._model} and {self._vs} have no layer in common")
        if unpaired := len(layers) - len(reference.twins):
            self._notes.append(f"{unpaired} of {len(layers)} layers have no twin in {self._vs}")

        allowed = self._default_tolerance(bool(inputs)) if tolerance is None else Tolerance(tolerance)
        examination = Examination(tested.graph, reference.layers, reference.twins, allowed, self._is_same_model)
        if excused := examination.first_excused():
            self._notes.append(
                f"float rounding alone grows past the tolerance at op {excused.position}, which is no departure"
            )
        for position, op in dict.fromkeys((layer.position, layer.op) for layer in examination.reordered):
            self._notes.append(
                f"rounding reorders near ties in op {position} ({op}), which is no departure; "
                "later layers are judged on the reference's choice"
            )
        layer_rows = {layer: _layer_row(layer, finding) for layer, finding in examination.findings.items()}
        output_rows = self._output_rows(_ordinary_run(self._open_tested, feed), reference, examination)
        if self._precision == "bfloat16" and not any(row["differing"] for row in [*layer_rows.values(), *output_rows]):
            self._notes.append("bfloat16 changes nothing here: it applies only to products of float32 tensors")

        first_departure = None
        if culprit := examination.culprit():
            row = layer_rows[culprit.layer]
            row["departs"] = True  # though its error may only have grown too large later
            first_departure = row | {"cause": culprit.cause, "shows_in": culprit.shows_in.position}
        return {
            "model": self._model,
            "reference": self._vs,
            "precision": self._precision,
            "tolerance": allowed.relative_error,
            "layers": list(layer_rows.values()),
            "outputs": output_rows,
            "first_departure": first_departure,
        }

    def _run_reference(self, layers: list[Layer], feed: PortArrays, timeout: float | None) -> ReferenceRun:
        """Run the reference, and find the twins of the tested layers in it."""
        twins = {layer: layer.tensor_index for layer in layers}  # as they are in the same model
        if self._open_reference is None:
            tensors = record_tensors(self._vs.lower(), self._tested, twins.values(), timeout)
            recorded = values_of(self._tested.graph)._replace(read=tensors.__getitem__)
            twins = {layer: index for layer, index in twins.items() if index in tensors}
            return ReferenceRun(twins, recorded, recorded)

        self._reference(feed)
        if not self._is_same_model:
            pairs = pair_layers(layers_of(self._reference.graph), layers)
            twins = {layer: twin.tensor_index for layer, twin in pairs.items()}
        return ReferenceRun(twins, values_of(self._reference.graph), _ordinary_run(self._open_reference, feed))

    def _default_tolerance(self, has_real_inputs: bool) -> Tolerance:
        """Allow for the tested side's rounding if the two have the same tensor types, or else for quantisation."""
        if _tensor_types(self._reference) == _tensor_types(self._tested):
            is_narrow = self._precision == "bfloat16" and "FLOAT32" in _tensor_types(self._tested)
            return Tolerance(IN_BFLOAT16) if is_narrow else Tolerance(ROUNDING, is_exact=True)
        if not has_real_inputs:
            self._notes.append("a quantised model is only close to its twin on realistic data, so give an input")
        return Tolerance(QUANTIZING)

    def _output_rows(self, got: Values, reference: ReferenceRun, examination: Examination) -> list[Row]:
        rows = []
        for ours, theirs in twin_outputs(self._tested, self._reference, reference.twins).items():
            found = gap(reference.outputs.real(theirs.index), got.real(ours.index))
            departs = examination.output_departs(ours.index, found, got)
            rows.append({"name": ours.name, **found._asdict(), "departs": departs})
        return rows


def _ordinary_run(open_side: Opener, feed: PortArrays) -> Values:
    """Run a side as a user would, for its outputs. The run that keeps every tensor keeps ops from being fused."""
    endpoint = open_side(False)
    by_index = {port.index: array for port, array in feed.items()}
    endpoint({port: by_index[port.index] for port in endpoint.inputs})
    return values_of(endpoint.graph)


def _tensor_types(endpoint: Endpoint) -> set[str]:
    return {tensor.type for tensor in endpoint.graph.subgraph.tensors}


def _layer_row(layer: Layer, finding: Finding) -> Row:
    """A layer's row of the report: its error with that of earlier layers, and under `own` its error alone."""
    return {
        "index": layer.position,
        "name": layer.op,
        "backend": layer.backend,
        "tensor": layer.tensor.name,
        **finding.accumulated._asdict(),
        "departs": finding.departs or finding.departs_alone,
        "own": {**finding.own._asdict(), "departs": finding.departs_alone},
    }
