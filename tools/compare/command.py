"""`flatlite compare`: where does it go wrong?"""

from functools import partial
from typing import Annotated, Any

from typer import Option

from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint
from flatlite.ops.registry import BUILT_IN_OPS, FOREIGN_OPS
from flatlite.ops.user import registration
from flatlite.tools import options
from flatlite.tools.compare.table import show
from flatlite.tools.loading import load_ops, names_model, open_interpreter, precision_notes, why_no_bfloat16
from flatlite.tools.terminal import report
from flatlite.tools.writing import to_json


def compare(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    json: options.Json = False,
    vs: Annotated[
        str,
        Option(
            metavar="REFERENCE",
            help="What is right: numpy, native, litert, micro, a delegate, or another model. "
            "bfloat16 tests that precision against float32.",
        ),
    ] = "numpy",
    tolerance: Annotated[
        float | None,
        Option(metavar="ERROR", help="The relative error at which a layer departs. By default, as the types allow."),
    ] = None,
    pixels: options.Pixels = None,
    fit: options.Fit = None,
    mean: options.PixelMean = None,
    std: options.Std = None,
    rate: options.Rate = None,
    signature: options.SignatureKey = None,
    ops: options.Ops = None,
    delegate: options.Delegates = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = None,
    numerics: options.Numerics = "litert",
    precision: options.Precision = "float32",
) -> int:
    """Compare two back ends, or two models, layer by layer.

    Both get the same inputs, which are made up if not given. Each op is also run on the reference's inputs, to find
    the one at fault. The exit code is 3 if a layer departs.

    \b
    Examples:
      flatlite compare model.tflite
      flatlite compare model.tflite --vs litert
      flatlite compare int8.tflite --vs micro
      flatlite compare float.tflite photo.jpg --vs bfloat16
      flatlite compare model.tflite x.npy --delegate onnxruntime
      flatlite compare int8.tflite photo.jpg --vs float.tflite
    """
    from flatlite.tools.compare.comparison import Comparison
    from flatlite.tools.compare.recorder import RUNTIMES

    for given in inputs or ():
        if names_model(given):
            raise ArgumentError(f"{given} is a model, not an input: to compare with it, write --vs {given}")
    if tolerance is not None and not tolerance >= 0:  # so NaN too
        raise ArgumentError(f"--tolerance cannot be {tolerance}")
    reference_name = vs
    if vs.lower() == "bfloat16":
        if why := why_no_bfloat16(delegate):
            raise ArgumentError(f"--vs bfloat16 has nothing to measure: {why}")
        precision = "bfloat16"
        reference_name = "float32"
    notes = precision_notes(precision, delegate)
    custom_ops = [op for path in ops or () for op in load_ops(path)]
    reference_ops = [op for op in custom_ops if not _overrides_an_op(op)]  # an override is under test

    def open_side(
        path: str,
        side_ops: list[Any],
        delegates: list[str] | None,
        side_numerics: str,
        side_precision: str,
        keep_tensors: bool,
    ) -> Endpoint:
        interpreter = open_interpreter(
            path, side_ops, delegates, threads, timeout, keep_tensors, side_numerics, side_precision
        )
        return Endpoint(interpreter, signature, notes)

    open_tested = partial(open_side, model, custom_ops, delegate, numerics, precision)
    if vs.lower() in RUNTIMES:
        open_reference = None
    elif names_model(vs):
        open_reference = partial(open_side, vs, reference_ops, delegate, numerics, "float32")
    elif vs.lower() == "micro":
        open_reference = partial(open_side, model, reference_ops, ["numpy"], "micro", "float32")
    elif vs.lower() == "bfloat16":
        open_reference = partial(open_side, model, custom_ops, delegate, numerics, "float32")
    else:
        open_reference = partial(open_side, model, reference_ops, [vs], numerics, "float32")

    comparison = Comparison(model, reference_name, open_tested, open_reference, notes)
    settings = ConversionOptions.parse(raw=False, mean=mean, std=std, rate=rate, pixels=pixels, fit=fit)
    result = comparison.run(inputs or [], settings, tolerance, timeout)

    for note in dict.fromkeys(notes):
        report(note)
    if json:
        print(to_json(result, indent=2))
    else:
        show(result["layers"], result["outputs"], result["first_departure"], reference_name)
    if result["first_departure"] or any(output["departs"] for output in result["outputs"]):
        return options.FOUND_A_PROBLEM
    return 0


def _overrides_an_op(op: Any) -> bool:
    """Whether a user's op has the name of one that comes with flatlite."""
    name = registration(op).name
    return bool(BUILT_IN_OPS.find(name) or FOREIGN_OPS.find(name))
