"""Printing a comparison as tables, and its verdict in words."""

from typing import Any

from flatlite.tools.terminal import print_table, say

ERROR_COLUMNS = (">Max error", ">Relative", ">Differing")

Row = dict[str, Any]  # a layer or an output, as `--json` prints it


def show(layers: list[Row], outputs: list[Row], first_departure: Row | None, reference: str) -> None:
    """Print a table of the layers, one of the outputs, and which op is at fault."""
    print_table((">#", "Op", "Back end", *ERROR_COLUMNS, ">Own", ""), map(_layer_cells, layers))
    say()
    print_table(("Output", *ERROR_COLUMNS, ""), map(_output_cells, outputs))
    say()
    if first_departure:
        _explain(first_departure, layers, reference)
    elif any(output["departs"] for output in outputs):
        say(f"An output departs from {reference}, but no layer does: look at how ops are fused, or share memory.")
    else:
        say(f"No layer departs from {reference}.")


def _layer_cells(layer: Row) -> list[Any]:
    own_error = f"{layer['own']['relative_error']:.3g}"
    mark = "departs by itself" if layer["own"]["departs"] else _mark(layer)
    return [layer["index"], layer["name"], layer["backend"], *_error_cells(layer), own_error, mark]


def _output_cells(output: Row) -> list[Any]:
    return [output["name"], *_error_cells(output), _mark(output)]


def _error_cells(row: Row) -> tuple[str, ...]:
    return f"{row['max_error']:.3g}", f"{row['relative_error']:.3g}", f"{row['differing']:,} of {row['size']:,}"


def _mark(row: Row) -> str:
    return "departs" if row["departs"] else ""


def _op_text(layer: Row) -> str:
    return f"op {layer['index']} ({layer['name']}) on {layer['backend']}"


def _explain(first: Row, layers: list[Row], reference: str) -> None:
    """Name the op at fault and the cause. Unless that is its own error, also name any op that departs alone."""
    say(f"The first layer that departs from {reference} is {_op_text(first)}.")
    if first["cause"] == "own":
        return
    if first["cause"] == "amplified":
        own = first["own"]["relative_error"]
        say(f"Its own error of {own:.3g} is within the tolerance, but has grown past it by op {first['shows_in']}.")
    else:
        say("It is right when the ops run one by one: look at how they are fused, or share memory.")
    later = next((layer for layer in layers if layer["own"]["departs"]), None)
    if later:
        say(f"Later, {_op_text(later)} departs by itself.")
