"""`flatlite bench`: how fast is it, and where does the time go?"""

import os
from importlib.util import find_spec
from typing import Annotated, Any

from typer import Option

from flatlite.base.errors import ArgumentError
from flatlite.schema.source import ModelSource
from flatlite.tools import options
from flatlite.tools.io.conversion import Settings
from flatlite.tools.io.inputs import one_feed
from flatlite.tools.io.writing import to_json
from flatlite.tools.loading import Endpoint, open_interpreter
from flatlite.tools.terminal import print_table, report, say, size_text, time_text

LITERT = "ai_edge_litert"
MAX_PROFILED_RUNS = 200


def bench(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    json: options.Json = False,
    profile: Annotated[bool, Option("--profile", help="Also time each op, or each group of fused ops.")] = False,
    vs: Annotated[
        list[str] | None, Option(metavar="RIVAL", help="Also time litert, numpy, native or a delegate. Repeatable.")
    ] = None,
    seconds: Annotated[float, Option(metavar="S", callback=options.positive, help="How long to time each.")] = 1.0,
    signature: options.SignatureKey = None,
    ops: options.Ops = None,
    delegate: options.Delegates = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = None,
    numerics: options.Numerics = "litert",
) -> None:
    """Time a model: each call, start-up and memory.

    A call sets the inputs, invokes, and copies the outputs. Inputs that are not given are made up.

    \b
    Examples:
      flatlite bench model.tflite --vs litert
      flatlite bench model.tflite x.npy --threads 4 --profile
    """
    from flatlite.tools.bench.race import Contender, race

    def ours(delegates: list[str] | None) -> Contender:
        arguments = {"path": model, "ops": ops, "delegates": delegates, "threads": threads, "timeout": timeout}
        return Contender(
            f"{open_interpreter.__module__}:{open_interpreter.__name__}", arguments | {"numerics": numerics}
        )

    contenders = {"flatlite": ours(delegate)}
    for rival in vs or ():
        if rival.lower() != "litert":
            contenders[rival] = ours([rival])
        elif find_spec(LITERT):
            content = ModelSource.from_path(model).data  # LiteRT opens no container
            is_bare = os.path.isfile(model) and os.path.getsize(model) == len(content)
            arguments = {"model_path": model} if is_bare else {"model_content": bytes(content)}
            contenders["litert"] = Contender(f"{LITERT}.interpreter:Interpreter", {**arguments, "num_threads": threads})
        else:
            raise ArgumentError("--vs litert needs pip install ai-edge-litert")

    notes: list[str] = []
    endpoint = Endpoint(open_interpreter(model, ops, delegate, threads, timeout, numerics=numerics), signature, notes)
    feed = one_feed(inputs or [], endpoint, Settings(), notes)
    endpoint(feed)  # finds any fault here, and fills the cache of compiled code
    runtimes = race(contenders, signature, {port.index: array for port, array in feed.items()}, seconds)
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


def _show_runtimes(runtimes: list[dict[str, Any]]) -> None:
    labels = ("median", "min", "p90", "p99")
    print_table(
        ("Runtime", *(f">{label.capitalize()}" for label in labels), ">Runs", ">Start-up", ">Memory"),
        [
            (
                runtime["runtime"],
                *(time_text(runtime["seconds"][label]) for label in labels),
                f"{runtime['runs']:,}",
                time_text(runtime["start_up_seconds"]),
                runtime["peak_memory_bytes"] and size_text(runtime["peak_memory_bytes"]),
            )
            for runtime in runtimes
        ],
    )
    for rival in runtimes[1:]:
        ratio = rival["seconds"]["median"] / runtimes[0]["seconds"]["median"]
        say(f"flatlite is {ratio:.2f} times as fast as {rival['runtime']}")


def _show_profile(timings: list[dict[str, Any]]) -> None:
    total = sum(timing["seconds"] for timing in timings) or 1
    print_table(
        (">#", "Ops", "Back end", ">Time", ">Share", ">Multiply-adds", ">Moved", ">Of peak"),
        [
            (
                "-".join(map(str, dict.fromkeys([min(timing["positions"]), max(timing["positions"])]))),
                " + ".join(timing["names"]),
                timing["backend"],
                time_text(timing["seconds"]),
                f"{timing['seconds'] / total:.1%}",
                f"{timing['multiply_adds']:,}" if timing["multiply_adds"] else None,
                size_text(timing["bytes_moved"]) if timing["bytes_moved"] else None,
                f"{timing['share_of_peak']:.0%}" if timing["share_of_peak"] else None,
            )
            for timing in timings
        ],
    )
