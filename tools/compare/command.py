"""`flatlite compare`: where does it go wrong?"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from typer import Option

from flatlite.base.errors import ArgumentError
from flatlite.ops.registry import BUILT_IN_OPS, FOREIGN_OPS
from flatlite.ops.user import registration
from flatlite.tools import options
from flatlite.tools.compare.layers import Layer, Values, gap, layers, paired, values_of
from flatlite.tools.compare.table import show
from flatlite.tools.io.conversion import Numbers, Settings, dequantized, fit
from flatlite.tools.io.inputs import PortArrays, one_feed
from flatlite.tools.io.sources import find_port
from flatlite.tools.io.writing import to_json
from flatlite.tools.loading import Endpoint, Port, load_ops, names_model, open_interpreter
from flatlite.tools.terminal import report


def compare(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    json: options.Json = False,
    vs: Annotated[
        str,
        Option(metavar="REFERENCE", help="What is right: numpy, native, litert, micro, a delegate, or another model."),
    ] = "numpy",
    tolerance: Annotated[
        float | None,
        Option(metavar="ERROR", help="The relative error at which a layer departs. By default, as the types allow."),
    ] = None,
    mean: options.PixelMean = None,
    std: options.Std = None,
    rate: options.Rate = None,
    signature: options.SignatureKey = None,
    ops: options.Ops = None,
    delegate: options.Delegates = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = None,
    numerics: options.Numerics = "litert",
) -> int:
    """Compare two back ends, or two models, layer by layer.

    Both get the same inputs, which are made up if not given. Each op is also run on the reference's inputs, to find
    the one at fault. The exit code is 3 if a layer departs.

    \b
    Examples:
      flatlite compare model.tflite
      flatlite compare model.tflite --vs litert
      flatlite compare int8.tflite --vs micro
      flatlite compare model.tflite x.npy --delegate onnxruntime
      flatlite compare int8.tflite photo.jpg --vs float.tflite
    """
    from flatlite.tools.compare.foreign import recorded
    from flatlite.tools.compare.recorder import RUNTIMES
    from flatlite.tools.compare.verdict import QUANTIZING, ROUNDING, Examination, Tolerance

    if twin := next((given for given in inputs or () if names_model(given)), None):
        raise ArgumentError(f"{twin} is a model, not an input: to compare with it, write --vs {twin}")
    if tolerance is not None and not tolerance >= 0:
        raise ArgumentError(f"--tolerance cannot be {tolerance}")
    notes: list[str] = []
    custom = [op for path in ops or () for op in load_ops(path)]
    needed = [op for op in custom if not _is_ours(registration(op).name)]  # an override is under test
    is_twin, is_foreign = names_model(vs), vs.lower() in RUNTIMES

    def opened(path: str, its_ops: list[Any], delegates: list[str] | None, whose: str, keep_tensors: bool) -> Endpoint:
        interpreter = open_interpreter(path, its_ops, delegates, threads, timeout, keep_tensors, whose)
        return Endpoint(interpreter, signature, notes)

    open_tested = partial(opened, model, custom, delegate, numerics)
    if is_twin:
        open_reference = partial(opened, vs, needed, delegate, numerics)
    elif vs.lower() == "micro":
        open_reference = partial(opened, model, needed, ["numpy"], "micro")
    else:
        open_reference = partial(opened, model, needed, [vs], numerics)
    tested = open_tested(keep_tensors=True)
    reference = tested if is_foreign else open_reference(keep_tensors=True)  # another runtime has the same ports
    their_feed, feed = _same_feeds(inputs or [], reference, tested, Settings.parse(False, mean, std, rate), notes)
    tested(feed)
    if any(array.shape != tested.graph.shape(port.index) for port, array in feed.items()):
        notes.append("the model runs a batch sample by sample, so only the last one is compared")

    got = layers(tested)
    twins = {layer: layer.tensor_index for layer in got}
    if is_foreign:
        tensors = recorded(vs.lower(), tested, twins.values(), timeout)
        twins = {layer: index for layer, index in twins.items() if index in tensors}
        want = want_outputs = values_of(tested.graph)._replace(read=tensors.__getitem__)
    else:
        reference(their_feed)
        if is_twin:
            twins = {ours: theirs.tensor_index for theirs, ours in paired(layers(reference), got)}
        want, want_outputs = values_of(reference.graph), _ordinary_run(open_reference, their_feed)
    if got and not twins:
        raise ArgumentError(f"{model} and {vs} have no layer in common")
    if len(twins) < len(got):
        notes.append(f"{len(got) - len(twins)} of {len(got)} layers have no twin in {vs}")

    is_exact = tolerance is None and _types(reference) == _types(tested)
    limit = tolerance if tolerance is not None else ROUNDING if is_exact else QUANTIZING
    if not is_exact and tolerance is None and not inputs:
        notes.append("a quantised model is only close to its twin on realistic data, so give an input")
    examination = Examination(tested.graph, want, twins, Tolerance(limit, is_exact), is_same_model=not is_twin)
    if excused := examination.first_excused():
        notes.append(f"float rounding alone grows past the tolerance at op {excused.position}, which is no departure")
    rows = {
        layer: {"index": layer.position, "name": layer.op, "backend": layer.backend, "tensor": layer.tensor.name}
        | found.accumulated._asdict()
        | {"departs": found.departs or found.departs_alone}
        | {"own": found.own._asdict() | {"departs": found.departs_alone}}
        for layer, found in examination.findings.items()
    }
    got_outputs, outputs = _ordinary_run(open_tested, feed), []
    for ours, theirs in _twin_outputs(tested, reference, twins).items():
        found = gap(want_outputs.real(theirs.index), got_outputs.real(ours.index))
        departs = examination.allowed(ours.index).is_passed(found, ours.dtype)
        outputs.append({"name": ours.name, **found._asdict(), "departs": departs})

    first = None
    if culprit := examination.culprit():
        rows[culprit.layer]["departs"] = True
        first = rows[culprit.layer] | {"cause": culprit.cause, "shows_in": culprit.shows_in.position}
    result = {"model": model, "reference": vs, "tolerance": limit, "layers": list(rows.values()), "outputs": outputs}
    for note in dict.fromkeys(notes):
        report(note)
    if json:
        print(to_json(result | {"first_departure": first}, indent=2))
    else:
        show(list(rows.values()), outputs, first, vs)
    return options.FOUND_A_PROBLEM if first or any(row["departs"] for row in outputs) else 0


def _is_ours(name: str) -> bool:
    return bool(BUILT_IN_OPS.find(name) or FOREIGN_OPS.find(name))


def _ordinary_run(opened: Callable[[bool], Endpoint], feed: PortArrays) -> Values:
    """Keeping every tensor keeps ops from being fused, so outputs come from a run that keeps none."""
    endpoint, by_index = opened(False), {port.index: array for port, array in feed.items()}
    endpoint({port: by_index[port.index] for port in endpoint.inputs})
    return values_of(endpoint.graph)


def _types(endpoint: Endpoint) -> set[str]:
    return {tensor.type for tensor in endpoint.graph.subgraph.tensors}


def _twin_ports(ours: list[Port], theirs: list[Port]) -> dict[Port, Port]:
    """By name if all have the same, or else in order."""
    named = {port: twin for port in ours for name in port.names if (twin := find_port(name, theirs))}
    return named if len(set(named.values())) == len(ours) else dict(zip(ours, theirs, strict=False))


def _twin_outputs(tested: Endpoint, reference: Endpoint, twins: Mapping[Layer, int]) -> dict[Port, Port]:
    by_index = {port.index: port for port in reference.outputs}
    by_layer = {layer.tensor_index: by_index[twin] for layer, twin in twins.items() if twin in by_index}
    ports = _twin_ports(tested.outputs, reference.outputs)
    return {ours: by_layer.get(ours.index, theirs) for ours, theirs in ports.items()}


def _same_feeds(
    arguments: list[str], reference: Endpoint, tested: Endpoint, settings: Settings, notes: list[str]
) -> tuple[PortArrays, PortArrays]:
    """The inputs are read for the quantised model, and the other one gets the real values that it saw."""
    if len(reference.inputs) != len(tested.inputs):
        raise ArgumentError(f"the model has {len(tested.inputs)} inputs, but the reference has {len(reference.inputs)}")
    is_ours_coarser = any(p.scale is not None for p in tested.inputs) or all(p.scale is None for p in reference.inputs)
    leader, follower = (tested, reference) if is_ours_coarser else (reference, tested)
    feed, copied = one_feed(arguments, leader, settings, notes), {}
    for port, twin in _twin_ports(leader.inputs, follower.inputs).items():
        real = dequantized(feed[port], port.scale, port.zero_point)
        is_same = port.dtype == twin.dtype and np.array_equal(
            real, dequantized(feed[port], twin.scale, twin.zero_point)
        )
        array = feed[port] if is_same else real
        copied[twin] = fit(Numbers(array), twin, False, notes)
    return (copied, feed) if is_ours_coarser else (feed, copied)
