"""`flatlite eval`: how often is a classifier right?"""

from typing import Annotated

from typer import Argument, Option

from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint
from flatlite.predict.labels import read_labels
from flatlite.tools import options
from flatlite.tools.loading import names_model, open_interpreter, precision_notes
from flatlite.tools.overwriting import refuse_overwriting
from flatlite.tools.writing import to_json


def evaluate(
    model: options.ModelPath,
    data: Annotated[
        str,
        Argument(metavar="DATA", help="A folder with a sub-folder for each class, arrays, or a table with labels."),
    ],
    truth: Annotated[
        str | None, Argument(metavar="[TRUTH]", help="Each sample's label, if DATA has none: an array or a table.")
    ] = None,
    vs: Annotated[str | None, Option(metavar="MODEL", help="Evaluate this too, and list where the two differ.")] = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="Class names, one a line. By default, from the model's metadata.")
    ] = None,
    column: Annotated[str | None, Option(metavar="NAME", help="The column or array that holds the labels.")] = None,
    scores: Annotated[str | None, Option(metavar="NAME", help="The output that holds the classes' scores.")] = None,
    threshold: Annotated[
        float | None, Option(metavar="SCORE", help="Above this, a model with one score means its second class.")
    ] = None,
    confusion: Annotated[str | None, Option(metavar="FILE.png", help="Draw the confusion matrix.")] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write each sample's result as .csv or .jsonl.")
    ] = None,
    top: Annotated[
        int, Option(metavar="K", callback=options.positive, help="List this many mistakes and differences.")
    ] = 10,
    json: options.Json = False,
    ray: Annotated[
        str | None, Option(metavar="[ADDRESS]", help="Run on Ray: on this machine, or on that cluster.")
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
    """Measure a classifier's accuracy on labelled data.

    Whatever is assumed is reported on standard error. The exit code is 3 if a sample could not be run.

    \b
    Examples:
      flatlite eval model.tflite photos/ --labels labels.txt --confusion matrix.png
      flatlite eval model.tflite x.npy y.npy --json
      flatlite eval int8.tflite test.csv --vs float.tflite
    """
    from flatlite.tools.eval.classifier import Classifier
    from flatlite.tools.eval.evaluation import EvalOptions, evaluate_all, read_data
    from flatlite.tools.eval.summary import show_figures

    for path in data, truth:
        if path and names_model(path):
            raise ArgumentError(f"{path} is a model, not data: to evaluate it too, write --vs {path}")
    _check_suffix("-o", output, (".csv", ".jsonl"))
    _check_suffix("--confusion", confusion, (".png",))
    written = [("-o", output), ("--confusion", confusion)]
    refuse_overwriting(written, [model, vs, data, truth, labels, *(ops or ())])

    notes = precision_notes(precision, delegate)
    given_labels = None if labels is None else read_labels(labels)
    model_paths = [model] if vs is None else [model, vs]
    models = []
    for path in model_paths:
        interpreter = open_interpreter(path, ops, delegate, threads, timeout, numerics=numerics, precision=precision)
        endpoint = Endpoint(interpreter, signature, notes)
        models.append(Classifier.of(path, endpoint, given_labels, scores, notes))
    if threshold is not None and all(classifier.score_count > 1 for classifier in models):
        raise ArgumentError(f"--threshold is for a model with one score, and this one has {models[0].score_count}")

    settings = ConversionOptions.parse(raw=False, mean=mean, std=std, rate=rate, pixels=pixels, fit=fit)
    dataset = read_data(data, truth, column, models[0], notes)
    refuse_overwriting(written, dataset.files())  # a table may name files anywhere
    figures = evaluate_all(models, dataset, EvalOptions(settings, threshold, top, ray, output, confusion), notes)
    if json:
        print(to_json(figures))
    else:
        show_figures(figures, models[0].class_count, top)
    return options.FOUND_A_PROBLEM if figures["failed"] else 0


def _check_suffix(option: str, path: str | None, suffixes: tuple[str, ...]) -> None:
    """Raise if `option` names a file that has none of the suffixes."""
    if path is not None and not path.lower().endswith(suffixes):
        raise ArgumentError(f"{option} {path}: the name must end in {' or '.join(suffixes)}")
