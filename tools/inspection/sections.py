"""A model's summary in words and tables, which the terminal and the page both show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flatlite.schema.model import ACCELERATORS
from flatlite.tools.inspection.summary import Summary
from flatlite.tools.io.conversion import affine_text
from flatlite.tools.terminal import size_text


class Section(NamedTuple):
    title: str
    columns: Sequence[str]  # one that starts with > holds amounts
    rows: list[Sequence[Any]]


def facts(summary: Summary) -> Iterator[tuple[str, str]]:
    for name, value in summary["metadata"].items():
        yield name.capitalize(), ", ".join(value) if name == "files" else " ".join(value.split())
    yield "Size", f"{size_text(summary['file_bytes'])}, with {size_text(summary['weight_bytes'])} of weights"
    backends = Counter(op["backend"] for op in summary["ops"] if op["backend"])
    shares = "".join(f", {count} {backend}" for backend, count in backends.most_common())
    yield "Ops", f"{len(summary['ops'])} in all{shares}"
    if summary["subgraphs"] > 1:
        yield "Subgraphs", f"{summary['subgraphs']}; the ops, multiply-adds and arena are those of one"
    if arena := summary["arena"]:
        yield "Multiply-adds", f"{summary['multiply_adds']:,}"
        yield "Arena", f"{size_text(arena['bytes'])}, for {size_text(arena['unshared_bytes'])} of buffers"
    if writable := [name for name in summary["missing_ops"] if name not in ACCELERATORS]:
        yield "Missing ops", f"{', '.join(writable)} (give them with --ops FILE.py)"
    if summary["problem"]:
        yield "Cannot run", summary["problem"]


def tables(summary: Summary) -> Iterator[Section]:
    for side in ("Input", "Output"):
        rows: list[Sequence[Any]] = [
            (tensor["name"], _typed(tensor), "; ".join(_remarks(tensor))) for tensor in summary[f"{side.lower()}s"]
        ]
        yield Section(f"{side}s", (side, "Type", ""), rows)
    if summary["signatures"]:
        rows = [
            (key, side[:-1], name, _typed(tensor))
            for key, sides in summary["signatures"].items()
            for side, tensors in sides.items()
            for name, tensor in tensors.items()
        ]
        yield Section("Signatures", ("Signature", "", "Name", "Type"), rows)
    rows = [
        (
            op["index"],
            op["name"],
            " ".join(
                f"{kind}{list(shape)}" for kind, shape in zip(op["output_types"], op["output_shapes"], strict=True)
            ),
            size_text(op["weight_bytes"]) if op["weight_bytes"] else None,
            f"{op['multiply_adds']:,}" if op["multiply_adds"] else None,
            (op["backend"] or "") + "".join(f" (not {name}: {why})" for name, why in op["declined"].items()),
        )
        for op in summary["ops"]
    ]
    yield Section("Ops", (">#", "Op", "Output", ">Weights", ">Multiply-adds", "Back end"), rows)


def _typed(tensor: Summary) -> str:
    return f"{tensor['type']}{list(tensor['shape_signature'] or tensor['shape'])}"


def _remarks(tensor: Summary) -> Iterator[str]:
    about = tensor["metadata"]
    if quantization := tensor["quantization"]:
        yield affine_text(**quantization)
    for name in ("mean", "std"):
        if name in about:
            yield f"{name} {','.join(f'{value:g}' for value in about[name])}"
    if "sample_rate" in about:
        yield f"{about['sample_rate']} Hz"
    if "labels" in about:
        yield f"{len(about['labels'])} labels"
