"""Printing the figures of `eval` as tables for a terminal."""

from typing import Any

from flatlite.tools.eval.tally import TOP_K
from flatlite.tools.terminal import print_table, say

MAX_CLASSES = 40  # of more, only the weakest are listed

Figures = dict[str, Any]  # as `--json` prints them, or a part of those


def show_figures(figures: Figures, class_count: int, max_rows: int) -> None:
    """Print the accuracy, the classes, the worst mistakes, and where two models differ. `max_rows` is `--top`."""
    _show_accuracy(figures, class_count)
    _show_classes(figures, max_rows)
    if figures["worst"]:
        _show_worst_mistakes(figures)
    if "differences" in figures:
        _show_differences(figures["differences"], figures["samples"], max_rows)


def _show_accuracy(figures: Figures, class_count: int) -> None:
    """Print each model's accuracy. Top-5 is left out where there are too few classes for it to mean anything."""
    models = [figures, figures["vs"]] if "vs" in figures else [figures]
    accuracy_keys = {">Top-1": "top1"}  # by their columns' titles
    if class_count > TOP_K:
        accuracy_keys[">Top-5"] = "top5"
    rows = []
    for model in models:
        accuracies = [f"{model[key]:.2%}" for key in accuracy_keys.values()]
        rows.append([model["model"], f"{model['correct']:,} of {figures['samples']:,}", *accuracies])
    print_table(("Model", ">Correct", *accuracy_keys), rows)


def _show_classes(figures: Figures, max_rows: int) -> None:
    """Print each class's recall, precision and F1, or only the weakest classes' if there are many."""
    say()
    classes = [entry for entry in figures["classes"] if entry["samples"]]
    if len(classes) > max(MAX_CLASSES, max_rows):
        say(f"The weakest {max_rows} of {len(classes):,} classes; --json has them all:")
        classes = sorted(classes, key=lambda entry: (entry["recall"], entry["f1"]))[:max_rows]

    columns = ["Class", ">Samples", ">Recall", ">Precision", ">F1"]
    rows = []
    for entry in classes:
        shares = [_percentage(entry[key]) for key in ("recall", "precision", "f1")]
        rows.append([entry["label"], f"{entry['samples']:,}", *shares])
    if "vs" in figures:
        columns.append(">Second's recall")
        second_recalls = {entry["index"]: entry["recall"] for entry in figures["vs"]["classes"]}
        for row, entry in zip(rows, classes, strict=True):
            row.append(_percentage(second_recalls[entry["index"]]))
    print_table(columns, rows)


def _show_worst_mistakes(figures: Figures) -> None:
    worst = figures["worst"]
    say()
    say(f"The worst {len(worst)} of {figures['samples'] - figures['correct']:,} mistakes:")
    rows = [(_sample_name(each), each["label"], f"{each['true_score']:.4g}", *_prediction(each)) for each in worst]
    print_table(("Sample", "Class", ">Score", "Predicted", ">Score"), rows)


def _show_differences(differences: Figures, sample_count: int, max_rows: int) -> None:
    """Print how often two models disagree, and the first samples on which they do."""
    count = differences["count"]
    shown = differences["samples"][:max_rows]
    say()
    say(f"The models differ on {count:,} of {sample_count:,} samples.")
    if count:
        say(
            f"The first is right on {differences['only_model_right']:,} of those, "
            f"and the second on {differences['only_vs_right']:,}."
        )
        rows = [(_sample_name(each), each["label"], *_prediction(each), *_prediction(each["vs"])) for each in shown]
        print_table(("Sample", "Class", "First", ">Score", "Second", ">Score"), rows)
    if count > len(shown):
        say(f"... and {count - len(shown):,} more; -o FILE.csv lists every sample.")


def _percentage(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _sample_name(record: Figures) -> str:
    return record["input"] if isinstance(record["input"], str) else f"row {record['input']}"


def _prediction(record: Figures) -> tuple[str, str]:
    """The cells for a predicted class and its score."""
    return record["predicted"], f"{record['score']:.4g}"
