"""`flatlite inspect`: what does the model take, and what is in it?"""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from flatlite.base.errors import ArgumentError, OpError
from flatlite.base.files import atomic_output
from flatlite.data.ports import Endpoint
from flatlite.interpreter.introspection import GraphView
from flatlite.jit import why_unusable
from flatlite.tools import options
from flatlite.tools.loading import names_model, open_interpreter, precision_notes
from flatlite.tools.overwriting import refuse_overwriting
from flatlite.tools.terminal import print_table, report, say
from flatlite.tools.writing import to_json


def inspect(
    model: options.ModelPath,
    json: options.Json = False,
    html: Annotated[
        str | None, Option(metavar="[FILE]", help="Write one page, with a map of the arena. With no FILE, print it.")
    ] = None,
    dump: Annotated[
        str | None, Option(metavar="ir|asm", help="Print the compiler's tasks, or their machine code, instead.")
    ] = None,
    signature: options.SignatureKey = None,
    ops: options.Ops = None,
    delegate: options.Delegates = None,
    threads: options.Threads = 1,
    numerics: options.Numerics = "litert",
    precision: options.Precision = "float32",
) -> None:
    """Show a model's inputs, outputs, metadata, ops and memory.

    It works on a model whose ops are missing, and lists them.

    \b
    Examples:
      flatlite inspect model.tflite
      flatlite inspect model.tflite --html model.html
      flatlite inspect model.tflite --dump ir
    """
    from flatlite.tools.inspection.page import render
    from flatlite.tools.inspection.sections import facts, tables
    from flatlite.tools.inspection.summary import summarize

    if json and html == "-":
        raise ArgumentError("--json and --html cannot both be printed: give --html a FILE")
    if html and names_model(html):
        raise ArgumentError(f"--html {html} would write a page in a model's place")
    if dump is not None and (dump.lower() not in ("ir", "asm") or json or html):
        raise ArgumentError("--dump takes ir or asm, and goes with neither --json nor --html")
    refuse_overwriting([("--html", None if html == "-" else html)], [model, *(ops or ())])
    notes = precision_notes(precision, delegate)
    notes += _cache_notes(delegate)  # before the model is loaded, which may add to the cache
    interpreter = open_interpreter(model, ops, delegate, threads, numerics=numerics, precision=precision)
    endpoint = Endpoint(interpreter, signature, notes=[])
    if dump:
        _print_dump(endpoint.graph, dump.lower())
        for note in notes:
            report(note)
        return
    summary = summarize(model, endpoint, interpreter.precision(), notes)
    if html == "-":
        print(render(summary), end="")
    elif html:
        with atomic_output(html) as file:
            file.write(render(summary))
    for note in notes:
        report(note)
    if json:
        print(to_json(summary, indent=2))
    elif not html:
        for term, meaning in facts(summary):
            say(f"{term:15}{meaning}")
        for table in tables(summary):
            say()
            print_table(table.columns, table.rows)


def _cache_notes(delegates: Sequence[str] | None) -> list[str]:
    """Notes on why the compile cache is ignored or saves nothing. There are none where nothing would be compiled."""
    if "numpy" in map(str.lower, delegates or ()) or why_unusable():
        return []
    from flatlite.jit.cache_notes import cache_notes

    return cache_notes()


def _print_dump(graph: GraphView, form: str) -> None:
    """Compile the graph, and print each native partition as "ir" or "asm"."""
    partitions = graph.dump_compilations(form)
    if partitions is None:
        raise ArgumentError(
            f"--dump needs the native compiler, but {why_unusable() or '--delegate numpy leaves it out'}"
        )
    if problem := graph.analyze().problem:
        raise OpError(problem)
    for lines in partitions or [["# no op is native"]]:
        for line in lines:
            say(line)
