"""A comparison as tables, and its verdict in words."""

from typing import Any

from flatlite.tools.terminal import print_table, say

COLUMNS = (">Max error", ">Relative", ">Differing")


def show(rows: list[dict[str, Any]], outputs: list[dict[str, Any]], first: dict[str, Any] | None, vs: str) -> None:
    print_table(
        (">#", "Op", "Back end", *COLUMNS, ">Own", ""),
        [
            (r["index"], r["name"], r["backend"], *_errors(r), f"{r['own']['relative_error']:.3g}", _mark(r))
            for r in rows
        ],
    )
    say()
    print_table(("Output", *COLUMNS, ""), [(row["name"], *_errors(row), "departs" * row["departs"]) for row in outputs])
    say()
    if first:
        _blame(rows, first, vs)
    elif any(row["departs"] for row in outputs):
        say(f"An output departs from {vs}, but no layer does: look at how ops are fused, or share memory.")
    else:
        say(f"No layer departs from {vs}.")


def _errors(row: dict[str, Any]) -> tuple[str, ...]:
    return f"{row['max_error']:.3g}", f"{row['relative_error']:.3g}", f"{row['differing']:,} of {row['size']:,}"


def _mark(row: dict[str, Any]) -> str:
    return "departs by itself" if row["own"]["departs"] else "departs" * row["departs"]


def _op(row: dict[str, Any]) -> str:
    return f"op {row['index']} ({row['name']}) on {row['backend']}"


def _blame(rows: list[dict[str, Any]], first: dict[str, Any], vs: str) -> None:
    say(f"The first layer that departs from {vs} is {_op(first)}.")
    if first["cause"] == "amplified":
        own = first["own"]["relative_error"]
        say(f"Its own error of {own:.3g} is within the tolerance, but has grown past it by op {first['shows_in']}.")
    elif first["cause"] == "fusion":
        say("It is right when the ops run one by one: look at how they are fused, or share memory.")
    if first["cause"] != "own" and (later := next((row for row in rows if row["own"]["departs"]), None)):
        say(f"Later, {_op(later)} departs by itself.")
