"""`flatlite bench`: how fast is it, and where does the time go?"""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from flatlite.base.arrays import PRECISIONS
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint
from flatlite.predict.inputs import one_feed
from flatlite.schema.source import ModelSource
from flatlite.tools import options
from flatlite.tools.loading import open_interpreter, precision_notes
from flatlite.tools.terminal import print_table, report, say, size_text, time_text
from flatlite.tools.writing import to_json

if TYPE_CHECKING:
    from flatlite.tools.bench.race import Contender

LITERT = "ai_edge_litert"
MAX_PROFILED_RUNS = 200


def bench(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    json: options.Json = False,
    profile: Annotated[bool, Option("--profile", help="Also time each op, or each group of fused ops.")] = False,
    vs: Annotated[
        list[str] | None,
        Option(metavar="RIVAL", help="Also time litert, openvino, numpy, a delegate or a precision. Repeatable."),
    ] = None,
    seconds: Annotated[float, Option(metavar="S", callback=options.positive, help="How long to time each.")] = 1.0,
    pixels: options.Pixels = None,
    fit: options.Fit = None,
    signature: options.SignatureKey = None,
    ops: options.Ops = None,
    delegate: options.Delegates = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = None,
    numerics: options.Numerics = "litert",
    precision: options.Precision = "float32",
) -> None:
    """Time a model: each call, start-up and memory.

    A call sets the inputs, invokes, and copies the outputs. Inputs that are not given are made up.

    \b
    Examples:
      flatlite bench model.tflite --vs litert
      flatlite bench model.tflite --precision bfloat16 --vs float32 --vs openvino
      flatlite bench model.tflite x.npy --threads 4 --profile
    """
    from flatlite.tools.bench.race import Contender, race
    from flatlite.tools.bench.timer import make_call

    def flatlite_on(delegates: list[str] | None, its_precision: str = precision) -> Contender:
        factory = f"{open_interpreter.__module__}:{open_interpreter.__name__}"
        arguments = {
            "path": model,
            "ops": ops,
            "delegates": delegates,
            "threads": threads,
            "timeout": timeout,
            "numerics": numerics,
            "precision": its_precision,
        }
        return Contender(factory, arguments)

    contenders = {"flatlite": flatlite_on(delegate)}
    for rival in vs or ():
        if rival.lower() == "litert":
            contenders["litert"] = _litert(model, threads)
        elif rival.lower() == "openvino":
            contenders["openvino"] = _openvino(model, signature, threads, precision)
        elif rival.lower() in PRECISIONS:
            contenders[rival.lower()] = flatlite_on(delegate, rival.lower())
        else:
            contenders[rival] = flatlite_on([rival])

    asked = "bfloat16" if "bfloat16" in contenders else precision
    notes = precision_notes(asked, delegate)
    interpreter = open_interpreter(model, ops, delegate, threads, timeout, numerics=numerics, precision=precision)
    endpoint = Endpoint(interpreter, signature, notes)
    settings = ConversionOptions.parse(raw=False, mean=None, std=None, rate=None, pixels=pixels, fit=fit)
    feed = one_feed(inputs or [], endpoint, settings, notes)
    endpoint(feed)  # finds any fault here, and fills the cache of compiled code
    by_index = {port.index: array for port, array in feed.items()}
    in_order = {index: by_index[index] for index in endpoint.graph.subgraph.inputs if index in by_index}
    for other in PRECISIONS:
        if other != precision and other in contenders:  # its code must be cached too, for a fair start-up
            make_call(open_interpreter(**contenders[other].arguments), signature, in_order)()
    runtimes = race(contenders, signature, in_order, seconds)
    result: dict[str, Any] = {"model": model, "threads": threads, "runtimes": runtimes}
    if profile:
        timings = endpoint.graph.profile(min(runtimes[0]["runs"], MAX_PROFILED_RUNS))
        result["profile"] = [timing._asdict() for timing in timings]

    for note in notes:
        report(note)
    if json:
        print(to_json(result, indent=2))
        return
    _show_runtimes(runtimes)
    if profile:
        say()
        _show_profile(result["profile"])


def _litert(model: str, threads: int) -> "Contender":
    """LiteRT as a contender."""
    from flatlite.tools.bench.race import Contender

    if not find_spec(LITERT):
        raise ArgumentError("--vs litert needs pip install ai-edge-litert")
    return Contender(f"{LITERT}.interpreter:Interpreter", {**_source_for_rival(model), "num_threads": threads})


def _openvino(model: str, signature: str | None, threads: int, precision: str) -> "Contender":
    """OpenVINO as a contender."""
    from flatlite.tools.bench.race import Contender

    if signature is not None:
        raise ArgumentError("OpenVINO runs only a model's main graph, so --vs openvino cannot go with --signature")
    if not find_spec("openvino"):
        raise ArgumentError("--vs openvino needs pip install openvino")
    arguments = {**_source_for_rival(model), "threads": threads, "precision": precision}
    return Contender("flatlite.tools.bench.openvino_peer:OpenVino", arguments)


def _source_for_rival(model: str) -> dict[str, Any]:
    """The keyword that gives a rival the model. No rival opens a container, so a model in one goes as bytes."""
    content = ModelSource.from_path(model).data
    is_bare = os.path.isfile(model) and os.path.getsize(model) == len(content)
    return {"model_path": model} if is_bare else {"model_content": bytes(content)}


def _show_runtimes(runtimes: list[dict[str, Any]]) -> None:
    """Print a row for each runtime, and how flatlite, which is the first, compares with each of the others."""
    statistics = ("median", "min", "p90", "p99")
    rows = []
    for runtime in runtimes:
        times = [time_text(runtime["seconds"][statistic]) for statistic in statistics]
        start_up = time_text(runtime["start_up_seconds"])
        memory = size_text(runtime["peak_memory_bytes"]) if runtime["peak_memory_bytes"] else None
        rows.append([runtime["runtime"], *times, f"{runtime['runs']:,}", start_up, memory, runtime["precision"]])
    time_columns = [f">{statistic.capitalize()}" for statistic in statistics]
    print_table(("Runtime", *time_columns, ">Runs", ">Start-up", ">Memory", "Floats"), rows)

    ours, *rivals = runtimes
    for rival in rivals:
        ratio = rival["seconds"]["median"] / ours["seconds"]["median"]
        say(f"flatlite is {ratio:.2f} times as fast as {rival['runtime']}")


def _show_profile(timings: list[dict[str, Any]]) -> None:
    """Print a row for each op, or group of fused ops."""
    total_seconds = sum(timing["seconds"] for timing in timings) or 1
    rows = [
        (
            _range_text(timing["positions"]),
            " + ".join(timing["names"]),
            timing["backend"],
            time_text(timing["seconds"]),
            f"{timing['seconds'] / total_seconds:.1%}",
            f"{timing['multiply_adds']:,}" if timing["multiply_adds"] else None,
            size_text(timing["bytes_moved"]) if timing["bytes_moved"] else None,
            f"{timing['share_of_peak']:.0%}" if timing["share_of_peak"] else None,
        )
        for timing in timings
    ]
    print_table((">#", "Ops", "Back end", ">Time", ">Share", ">Multiply-adds", ">Moved", ">Of peak"), rows)


def _range_text(positions: tuple[int, ...]) -> str:
    """As "3" for one op, or "3-5" for several."""
    first = min(positions)
    last = max(positions)
    return str(first) if first == last else f"{first}-{last}"
