"""`flatlite compile`: its options, and its report."""

import os
import re
from collections.abc import Sequence
from typing import Annotated

from typer import Option

from flatlite.base.arrays import Shape
from flatlite.base.errors import ArgumentError
from flatlite.tools import options
from flatlite.tools.loading import load_ops
from flatlite.tools.terminal import print_table, report, say, size_text

MAX_EXTENT = 2**31 - 1


def compile_library(
    model: options.ModelPath,
    out: Annotated[str, Option("--out", "-o", metavar="FOLDER", help="Where to write the files.")],
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="Of the files and the C functions. By default, the model's.")
    ] = None,
    platform: Annotated[
        str | None,
        Option(
            "--for", metavar="SYSTEM-MACHINE", help="Such as linux-aarch64 or windows-x86_64. By default, this one."
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A CPU target, in place of the baseline and the best common one. Repeatable."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=1x320x320x3", help="An input's shape, if not the file's. Repeatable."),
    ] = None,
    signature: Annotated[
        list[str] | None, Option(metavar="KEY", help="Compile only this signature, as the main graph too. Repeatable.")
    ] = None,
    ops: options.Ops = None,
    threads: options.Threads = 1,
    numerics: options.Numerics = "litert",
    precision: options.Precision = "float32",
) -> None:
    """Compile a model into a library that needs neither LLVM nor flatlite.

    The folder gets a shared library, a static one, a C header, and a Python module that needs only NumPy.

    \b
    Examples:
      flatlite compile yolov8n_int8.tflite -o out --name yolo
      flatlite compile model.tflite -o out --for linux-aarch64 --ops my_ops.py --threads 4
    """
    from flatlite.jit import why_unusable

    if why := why_unusable():
        raise ArgumentError(f"compiling a library needs the native compiler, but {why}")
    from flatlite.aot.library import Settings, compile_model
    from flatlite.aot.names import default_name
    from flatlite.aot.platforms import Platform

    chosen = Platform.named(platform)
    targets = chosen.targets(target or (), precision)
    if all(each.precision != precision for each in targets):
        report("none of the targets has a bfloat16 dot product, so products stay in float32")
    settings = Settings(
        name=default_name(model) if name is None else name,
        platform=chosen,
        targets=targets,
        shapes=_parse_shapes(shape or ()),
        signatures=signature or (),
        ops=[op for path in ops or () for op in load_ops(path)],
        threads=threads,
        numerics=numerics,
    )
    sizes = compile_model(model, out, settings)

    print_table(("File", ">Size"), [[os.path.join(out, file), size_text(size)] for file, size in sizes.items()])
    say(f"For {chosen}, with code for {', '.join(dict.fromkeys(each.name for each in targets))}.")
    if not chosen.has_been_run:
        report(f"libraries for {chosen} have never been run, so compare this one's results with flatlite's")


def _parse_shapes(arguments: Sequence[str]) -> dict[str, Shape]:
    """The values of `--shape`, by the inputs' names. Sizes are parted by x, ×, or commas, and may be in brackets."""
    shapes: dict[str, Shape] = {}
    for argument in arguments:
        name, equals, text = argument.rpartition("=")
        sizes = re.split(r"\s*[xX×,]\s*", text.strip().strip("[]()").strip())
        if not equals or not all(re.fullmatch(r"[0-9]{1,10}", size) and 0 < int(size) <= MAX_EXTENT for size in sizes):
            raise ArgumentError(f"--shape cannot be {argument!r}: give a name and sizes from 1, as in x=1x320x320x3")
        shape = tuple(map(int, sizes))
        if shapes.setdefault(name, shape) != shape:
            raise ArgumentError(f"--shape gives the input {name!r} two shapes")
    return shapes
