"""A model's summary in words and tables, which the terminal and the page both show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flatlite.data.conversion import affine_text
from flatlite.schema.model import ACCELERATORS
from flatlite.tools.inspection.summary import Summary
from flatlite.tools.terminal import size_text


class Section(NamedTuple):
    """A table with a title. A cell that is None stays empty."""

    title: str
    columns: Sequence[str]  # one that starts with > holds amounts
    rows: list[Sequence[Any]]


def facts(summary: Summary) -> Iterator[tuple[str, str]]:
    """The lines that come before the tables, each as a term and its text."""
    for name, value in summary["metadata"].items():
        text = ", ".join(value) if name == "files" else " ".join(value.split())
        yield name.capitalize(), text
    yield "Size", f"{size_text(summary['file_bytes'])}, with {size_text(summary['weight_bytes'])} of weights"
    yield from _preprocessing_facts(summary["inputs"])

    ops_by_backend = Counter(op["backend"] for op in summary["ops"] if op["backend"])
    shares = "".join(f", {count} {backend}" for backend, count in ops_by_backend.most_common())
    yield "Ops", f"{len(summary['ops'])} in all{shares}"
    if summary["precision"] != "float32":
        yield "Precision", f"float products in {summary['precision']}, with sums in float32"
    if summary["subgraphs"] > 1:
        yield "Subgraphs", f"{summary['subgraphs']}; the ops, multiply-adds and arena are those of one"
    if arena := summary["arena"]:
        yield "Multiply-adds", f"{summary['multiply_adds']:,}"
        yield "Arena", f"{size_text(arena['bytes'])}, for {size_text(arena['unshared_bytes'])} of buffers"
    if summary["planning_note"]:
        yield "Dynamic shapes", f"each new shape is planned anew: {summary['planning_note']}"

    # No one can write an op that holds an accelerator's code.
    writable_ops = [name for name in summary["missing_ops"] if name not in ACCELERATORS]
    if writable_ops:
        yield "Missing ops", f"{', '.join(writable_ops)} (give them with --ops FILE.py)"
    if summary["problem"]:
        yield "Cannot run", summary["problem"]


def _preprocessing_facts(inputs: Sequence[Summary]) -> Iterator[tuple[str, str]]:
    """The range of pixels and the fit, with their reasons, for each input that is shaped for pictures."""
    for tensor in inputs:
        decision = tensor.get("preprocessing")
        if not decision:
            continue
        subject = f"{tensor['name']}: " if len(inputs) > 1 else ""
        pixels = decision["pixels"] or "unknown (pictures need --pixels)"
        yield "Pixels", f"{subject}{pixels}, because {decision['pixels_reason']}"
        padding = "" if decision["padding"] is None else f" with grey level {decision['padding']}"
        yield "Fit", f"{subject}{decision['fit']}{padding}, because {decision['fit_reason']}"


def tables(summary: Summary) -> Iterator[Section]:
    """The inputs, the outputs, the signatures if there are any, and last the ops."""
    yield Section("Inputs", ("Input", "Type", ""), [_port_row(tensor) for tensor in summary["inputs"]])
    yield Section("Outputs", ("Output", "Type", ""), [_port_row(tensor) for tensor in summary["outputs"]])
    if summary["signatures"]:
        yield Section("Signatures", ("Signature", "", "Name", "Type"), _signature_rows(summary["signatures"]))
    op_columns = (">#", "Op", "Output", ">Weights", ">Multiply-adds", "Back end")
    yield Section("Ops", op_columns, [_op_row(op) for op in summary["ops"]])


def _port_row(tensor: Summary) -> Sequence[Any]:
    return tensor["name"], _type_and_shape(tensor), "; ".join(_remarks(tensor))


def _signature_rows(signatures: Summary) -> list[Sequence[Any]]:
    rows: list[Sequence[Any]] = []
    for key, sides in signatures.items():
        for side, tensors in sides.items():
            for name, tensor in tensors.items():
                rows.append((key, side.removesuffix("s"), name, _type_and_shape(tensor)))
    return rows


def _op_row(op: Summary) -> Sequence[Any]:
    """An op's row of the table: its outputs, its costs, its back end, and why others declined it."""
    outputs = zip(op["output_types"], op["output_shapes"], strict=True)
    refusals = "".join(f" (not {backend}: {reason})" for backend, reason in op["declined"].items())
    return (
        op["index"],
        op["name"],
        " ".join(f"{type_name}{list(shape)}" for type_name, shape in outputs),
        size_text(op["weight_bytes"]) if op["weight_bytes"] else None,
        f"{op['multiply_adds']:,}" if op["multiply_adds"] else None,
        (op["backend"] or "") + refusals,
    )


def _type_and_shape(tensor: Summary) -> str:
    """As "float32[-1, 3]", with -1 where the file allows any size."""
    return f"{tensor['type']}{list(tensor['shape_signature'] or tensor['shape'])}"


def _remarks(tensor: Summary) -> Iterator[str]:
    """What else there is to say of an input or an output: its quantisation, and what the metadata gives."""
    if quantization := tensor["quantization"]:
        yield affine_text(**quantization)
    metadata = tensor["metadata"]
    for name in ("mean", "std"):
        if name in metadata:
            values = ",".join(f"{value:g}" for value in metadata[name])
            yield f"{name} {values}"
    if "sample_rate" in metadata:
        yield f"{metadata['sample_rate']} Hz"
    if "labels" in metadata:
        yield f"{len(metadata['labels'])} labels"
