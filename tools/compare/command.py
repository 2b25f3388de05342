"""`flatlite compare`: where does it go wrong?"""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from typer import Option

from flatlite.ops.resolver import STOCK
from flatlite.ops.user import registration
from flatlite.schema.errors import ArgumentError
from flatlite.tools import options
from flatlite.tools.compare.layers import Gap, gap, layers, paired, real_values
from flatlite.tools.io.conversion import Numbers, Settings, dequantized, fit
from flatlite.tools.io.inputs import PortArrays, one_feed
from flatlite.tools.io.sources import find_port
from flatlite.tools.io.writing import to_json
from flatlite.tools.loading import Endpoint, Port, load_ops, names_model, open_interpreter
from flatlite.tools.terminal import print_table, report, say

ROUNDING = 1e-4  # what the order of a float sum can explain
QUANTIZING = 0.5  # what eight bits can, deep in a model


def compare(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    json: options.Json = False,
    vs: Annotated[
        str,
        Option(metavar="REFERENCE", help="What is right: numpy, native, a delegate, or another model."),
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
) -> int:
    """Compare two back ends, or two models, layer by layer.

    Both get the same inputs, which are made up if not given. The exit code is 3 if a layer departs.

    \b
    Examples:
      flatlite compare model.tflite
      flatlite compare model.tflite x.npy --delegate onnxruntime
      flatlite compare int8.tflite photo.jpg --vs float.tflite
    """
    if twin := next((given for given in inputs or () if names_model(given)), None):
        raise ArgumentError(f"{twin} is a model, not an input: to compare with it, write --vs {twin}")
    if tolerance is not None and not tolerance >= 0:
        raise ArgumentError(f"--tolerance cannot be {tolerance}")
    notes: list[str] = []
    custom = [op for path in ops or () for op in load_ops(path)]
    needed = [op for op in custom if not STOCK.find(registration(op).name)]  # a builtin's override is under test
    is_twin = names_model(vs)

    def both(keep_tensors: bool) -> tuple[Endpoint, Endpoint]:
        tested = open_interpreter(model, custom, delegate, threads, timeout, keep_tensors)
        path, delegates = (vs, delegate) if is_twin else (model, [vs])
        reference = open_interpreter(path, needed, delegates, threads, timeout, keep_tensors)
        return Endpoint(reference, signature, notes), Endpoint(tested, signature, notes)

    reference, tested = both(keep_tensors=True)
    feeds = _same_feeds(inputs or [], reference, tested, Settings.parse(False, mean, std, rate), notes)
    for endpoint, feed in zip((reference, tested), feeds, strict=True):
        endpoint(feed)
        if any(array.shape != endpoint.session.shape(port.index) for port, array in feed.items()):
            notes.append("the model runs a batch sample by sample, so only the last one is compared")
    is_exact = tolerance is None and _types(reference) == _types(tested)
    limit = tolerance if tolerance is not None else ROUNDING if is_exact else QUANTIZING

    def judged(found: Gap, dtype: np.dtype[Any]) -> dict[str, Any]:
        departs = found.differing > 0 if is_exact and dtype.kind not in "fc" else found.relative_error > limit
        return found._asdict() | {"departs": departs}

    want, got = layers(reference), layers(tested)
    pairs = list(paired(want, got) if is_twin else zip(want, got, strict=True))
    if got and not pairs:
        raise ArgumentError(f"{model} and {vs} have no layer in common")
    if len(pairs) < len(got):
        notes.append(f"{len(got) - len(pairs)} of {len(got)} layers have no twin in {vs}")
    rows = [
        {"index": ours.position, "name": ours.op, "backend": ours.backend, "tensor": ours.tensor.name}
        | judged(
            gap(real_values(reference, theirs.tensor_index), real_values(tested, ours.tensor_index)), ours.tensor.dtype
        )
        for theirs, ours in pairs
    ]

    # Keeping every tensor keeps ops from being fused, so the outputs are those of an ordinary run.
    twins = {ours.tensor_index: theirs.tensor_index for theirs, ours in pairs}
    reference, tested = both(keep_tensors=False)
    for endpoint, feed in zip((reference, tested), feeds, strict=True):
        by_index = {port.index: array for port, array in feed.items()}
        endpoint({port: by_index[port.index] for port in endpoint.inputs})
    outputs = [
        {"name": ours.name}
        | judged(gap(real_values(reference, theirs.index), real_values(tested, ours.index)), ours.dtype)
        for ours, theirs in _twin_outputs(tested, reference, twins).items()
    ]

    first = next((row for row in rows if row["departs"]), None)
    result = {"model": model, "reference": vs, "tolerance": limit, "layers": rows, "outputs": outputs}
    for note in dict.fromkeys(notes):
        report(note)
    if json:
        print(to_json(result | {"first_departure": first}, indent=2))
    else:
        _show(rows, outputs, first, vs)
    return options.FOUND_A_PROBLEM if any(row["departs"] for row in (*rows, *outputs)) else 0


def _types(endpoint: Endpoint) -> set[str]:
    return {tensor.type for tensor in endpoint.session.subgraph.tensors}


def _twin_ports(ours: list[Port], theirs: list[Port]) -> dict[Port, Port]:
    """By name if all have the same, or else in order."""
    named = {port: twin for port in ours for name in port.names if (twin := find_port(name, theirs))}
    return named if len(set(named.values())) == len(ours) else dict(zip(ours, theirs, strict=False))


def _twin_outputs(tested: Endpoint, reference: Endpoint, twins: Mapping[int, int]) -> dict[Port, Port]:
    by_index = {port.index: port for port in reference.outputs}
    ports = _twin_ports(tested.outputs, reference.outputs)
    return {ours: by_index.get(twins.get(ours.index, -1), theirs) for ours, theirs in ports.items()}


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


def _show(rows: list[dict[str, Any]], outputs: list[dict[str, Any]], first: dict[str, Any] | None, vs: str) -> None:
    def errors(row: dict[str, Any]) -> tuple[str, ...]:
        share = f"{row['differing']:,} of {row['size']:,}"
        return f"{row['max_error']:.3g}", f"{row['relative_error']:.3g}", share, "departs" * row["departs"]

    columns = (">Max error", ">Relative", ">Differing", "")
    print_table((">#", "Op", "Back end", *columns), [(r["index"], r["name"], r["backend"], *errors(r)) for r in rows])
    say()
    print_table(("Output", *columns), [(row["name"], *errors(row)) for row in outputs])
    say()
    if first:
        say(f"The first layer that departs from {vs} is op {first['index']} ({first['name']}) on {first['backend']}.")
    elif any(row["departs"] for row in outputs):
        say(f"An output departs from {vs}, but no layer does: look at how ops are fused, or share memory.")
    else:
        say(f"No layer departs from {vs}.")
