"""The figures as tables for a terminal."""

from typing import Any

from flatlite.tools.eval.tally import TOP
from flatlite.tools.terminal import print_table, say

MAX_CLASSES = 40


def show_figures(figures: dict[str, Any], class_count: int, most: int) -> None:
    models = [figures, figures["vs"]] if "vs" in figures else [figures]
    tops = {">Top-1": "top1"} | ({">Top-5": "top5"} if class_count > TOP else {})
    print_table(
        ("Model", ">Correct", *tops),
        [
            (
                model["model"],
                f"{model['correct']:,} of {figures['samples']:,}",
                *(f"{model[k]:.2%}" for k in tops.values()),
            )
            for model in models
        ],
    )
    _show_classes(figures, most)
    if worst := figures["worst"]:
        say()
        say(f"The worst {len(worst)} of {figures['samples'] - figures['correct']:,} mistakes:")
        rows = [(_sample(row), row["label"], f"{row['true_score']:.4g}", *_answer(row)) for row in worst]
        print_table(("Sample", "Class", ">Score", "Predicted", ">Score"), rows)
    if differences := figures.get("differences"):
        count, shown = differences["count"], differences["samples"][:most]
        say()
        say(f"The models differ on {count:,} of {figures['samples']:,} samples.")
        if count:
            right = differences["only_model_right"], differences["only_vs_right"]
            say("The first is right on {:,} of those, and the second on {:,}.".format(*right))
            pairs = [(_sample(row), row["label"], *_answer(row), *_answer(row["vs"])) for row in shown]
            print_table(("Sample", "Class", "First", ">Score", "Second", ">Score"), pairs)
        if count > len(shown):
            say(f"... and {count - len(shown):,} more; -o FILE.csv lists every sample.")


def _show_classes(figures: dict[str, Any], most: int) -> None:
    say()
    classes = [entry for entry in figures["classes"] if entry["samples"]]
    if len(classes) > max(MAX_CLASSES, most):
        say(f"The weakest {most} of {len(classes):,} classes; --json has them all:")
        classes = sorted(classes, key=lambda entry: (entry["recall"], entry["f1"]))[:most]
    others = {entry["index"]: entry["recall"] for entry in figures.get("vs", {}).get("classes", ())}
    rows = [
        (entry["label"], f"{entry['samples']:,}", *(_share(entry[key]) for key in ("recall", "precision", "f1")))
        + ((_share(others[entry["index"]]),) if others else ())
        for entry in classes
    ]
    print_table(("Class", ">Samples", ">Recall", ">Precision", ">F1", *[">Second's recall"] * bool(others)), rows)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _sample(row: dict[str, Any]) -> str:
    return row["input"] if isinstance(row["input"], str) else f"row {row['input']}"


def _answer(row: dict[str, Any]) -> tuple[str, str]:
    return row["predicted"], f"{row['score']:.4g}"
