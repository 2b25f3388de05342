"""The arguments and options that several commands share, as types that Typer reads."""

from collections.abc import Callable, Sequence
from typing import Annotated

from typer import Argument, BadParameter, Option

from flatlite.base.arrays import PRECISIONS
from flatlite.ops.graph import NUMERICS

FOUND_A_PROBLEM = 3  # the exit code of a command that ran to its end; 1 is a failure and 2 a wrong command line


def positive(value: float | None) -> float | None:
    """Typer's check of an option that must be above 0 and finite, if it is given."""
    if value is not None and not 0 < value < float("inf"):
        raise BadParameter(f"{value} is not a positive number")
    return value


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    """Typer's check of an option that must be one of some words. It also puts the word in lower case."""

    def check(value: str) -> str:
        if value.lower() not in choices:
            raise BadParameter(f"{value!r} is not {' or '.join(choices)}")
        return value.lower()

    return check


ModelPath = Annotated[
    str, Argument(metavar="MODEL", help="A .tflite, .task, .litertlm or C file; FILE/NAME for one of several.")
]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="[NAME=]INPUT",
        help="A .npy, .npz, .bin, JSON, CSV, picture or sound file; a literal like [1,2,3]; or - for standard input.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

SignatureKey = Annotated[str | None, Option(metavar="KEY", help="Use this signature, not the main graph.")]
Ops = Annotated[list[str] | None, Option(metavar="FILE.py", help="Run this file and use its custom ops. Repeatable.")]
Delegates = Annotated[
    list[str] | None,
    Option(
        metavar="NAME[:OPTION]",
        help="Offer each op to this back end first, such as onnxruntime:CUDA; numpy for the NumPy ops alone.",
    ),
]
Numerics = Annotated[
    str, Option(metavar="litert|micro", callback=one_of(NUMERICS), help="Give LiteRT's integers, or TFLite Micro's.")
]
Precision = Annotated[
    str,
    Option(
        metavar="float32|bfloat16",
        callback=one_of(PRECISIONS),
        help="Multiply floats in this type. bfloat16 trades digits for speed, on a CPU that has it.",
    ),
]
Threads = Annotated[int, Option(metavar="N", callback=positive, help="Threads for native code.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", callback=positive, help="Stop a run that takes longer.")]

Raw = Annotated[bool, Option("--raw", help="Neither quantise inputs nor dequantise outputs.")]
Pixels = Annotated[
    str | None,
    Option(metavar="RANGE", help="The model's pixels: 0..1, -1..1, 0..255 or imagenet. By default, as its file tells."),
]
Fit = Annotated[
    str | None, Option(metavar="stretch|crop|pad", help="How a picture takes the input's shape. By default, likewise.")
]
PixelMean = Annotated[
    str | None,
    Option(metavar="M[,M,M]", help="For a range that --pixels lacks: subtracted from pixels (0-255)."),
]
Std = Annotated[str | None, Option(metavar="S[,S,S]", help="Divides pixels after --mean.")]
Rate = Annotated[
    int | None,
    Option(metavar="HZ", callback=positive, help="Resample sound to this. By default, from the model's metadata."),
]
