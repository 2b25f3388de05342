"""Write ops.md and custom-op-reference.md from the resolver: python docs/make_ops_table.py

A custom op's entry is the docstring of its prepare step: a line that says what it does, any paragraphs of Markdown,
and then a paragraph that describes its inputs, its outputs in order, and any options. The rest is in its signature.

    x: float32 `[batch, depth]`
    -> y: float32 `[batch]`. An indented line
        continues the one before
    scale: Multiplies the result
"""

import inspect
import keyword
import re
from collections import defaultdict
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from flatlite.ops.geometry.indexing import ALL_TYPES
from flatlite.ops.registry import BUILT_IN_OPS, FOREIGN_OPS, Registration
from flatlite.schema.wire.layout import MODEL

# The keywords that a prepare step gets from the interpreter, and not from a node's options.
INTERPRETER_KEYWORDS = {"out", "outputs", "intermediates", "raw_options", "sparse_inputs", "all_options", "context"}

OPS = """\
# Supported ops

Each op here runs on NumPy, and many also compile to native code: `Interpreter.backends()` tells which for a model.
To add an op or replace one, see [Custom ops](custom-ops.md).

"Version" is the newest version of the op that is accepted. "Types" are those of its first input, or of the input named.
int4 and int2 count as int8. An op that takes float32 and has no state also takes the shorter floats and quantised
types that are not listed: it runs on their real values, and rounds once at the end. Of these, only float16 compiles to
native code. Any other unsupported type or option is an error at allocation.
[Quantisation parameters](quantisation-parameters.md) says which scales and zero points each kind of op takes.

This page is written by `python docs/make_ops_table.py`.

## Builtin ops

{builtins}

## Custom ops that are built in

The [reference](custom-op-reference.md) gives each one's formula, inputs, outputs and options.

{customs}

## TFLite Micro's ops

These run with either choice of [numerics](tflite-micro.md), and are in the reference too.

{micro}

## tflite-support's ops

These belong to [text models](text-models.md), and are in the reference too.

{support}

## Select TF ops

In a model, and for `custom_op`, each of these {count} names starts with `Flex`. Their inputs, attributes and
types are TensorFlow's; [Select TF ops](flex-ops.md) gives the differences. A model may also have one
[without the `Flex`](flex-ops.md#names-without-flex).

{flex}
"""

REFERENCE = """\
# Custom op reference

These custom ops are built in, so a model that has them runs as it is. [Supported ops](ops.md) gives their versions, and
the rule for shorter floats and quantised inputs. To write your own, see [Custom ops](custom-ops.md).

Inputs and outputs are listed in order. Options are a FlexBuffers map, unless an op says otherwise.
`ModelBuilder.custom(name, inputs, outputs, **options)` adds any of these ops to a model.

This page is written from the ops' docstrings by `python docs/make_ops_table.py`.

{entries}
"""


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    """A Markdown table."""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [cell.replace("|", r"\|") for cell in row]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def version_and_types(op: Registration) -> list[str]:
    """An op's "Version" and "Types" cells."""
    if op.types == ALL_TYPES.split():
        types = "any"
    elif op.types:
        types = ", ".join(op.types)
    else:
        types = "not restricted by one input"
    if op.typed:
        types = f"input {op.typed}: {types}"
    return [str(op.version or "any"), types]


def docstring(op: Registration) -> str:
    """The docstring of an op's prepare step, which it must have."""
    text = inspect.getdoc(op._prepare)
    if text:
        return text
    raise ValueError(f"the prepare step of {op.name} needs a docstring; docs/make_ops_table.py shows the form")


def summary(op: Registration) -> str:
    """The first paragraph of an op's docstring, on one line."""
    return docstring(op).partition("\n\n")[0].replace("\n", " ")


def link(op: Registration) -> str:
    """A Markdown link to an op's entry in the reference."""
    anchor = op.name.lower().replace(":", "")
    return f"[`{op.name}`](custom-op-reference.md#{anchor})"


def option_row(name: str, option: inspect.Parameter, meaning: str) -> list[str]:
    """An option's name, type, default and meaning, from the prepare step's keyword for it."""
    annotation = "" if option.annotation is option.empty else inspect.formatannotation(option.annotation)
    type_name = re.sub(r"(\w+\.)*Sequence\[(\w+)\]", r"list of \2", annotation.removesuffix(" | None"))
    default = list(option.default) if isinstance(option.default, tuple) else option.default
    return [f"`{name}`", type_name, "required" if default is option.empty else f"`{default!r}`", meaning]


def parse_fields(paragraph: str) -> dict[str, str]:
    """The `name: description` lines of a docstring's last paragraph, with continued lines joined."""
    fields = {}
    for line in re.sub(r"\n +", " ", paragraph).splitlines():
        name, _, description = line.partition(": ")
        fields[name] = description
    return fields


def option_name(parameter: str) -> str:
    """The option that a keyword stands for. One that is a Python keyword is spelled with `_` after it."""
    if parameter.endswith("_") and keyword.iskeyword(parameter[:-1]):
        return parameter[:-1]
    return parameter


def entry(op: Registration) -> str:
    """An op's section of the reference. Raises if its docstring does not match its signature."""
    prose, _, last_paragraph = docstring(op).rpartition("\n\n")
    fields = parse_fields(last_paragraph)  # each is removed as it is used, so any that remain are unknown
    inputs = []
    options = []
    missing = []
    for name, parameter in inspect.signature(op._prepare).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            option = option_name(name)
            if option not in INTERPRETER_KEYWORDS:
                options.append(option_row(option, parameter, fields.pop(option, "")))
        elif parameter.kind is not parameter.VAR_KEYWORD:
            if name not in fields:
                missing.append(name)
            role = "Input" if parameter.default is parameter.empty else "Optional input"
            inputs.append([role, f"`{name}`", fields.pop(name, "")])

    outputs = []
    for name in list(fields):
        if name.startswith("-> "):
            outputs.append(["Output", f"`{name.removeprefix('-> ')}`", fields.pop(name)])
    if not outputs:
        missing.append("-> output")
    if missing or fields:
        raise ValueError(f"the last paragraph of {op.name}'s docstring lacks {missing}, and has unknown {[*fields]}")

    parts = [f"## {op.name}", prose, table(["Tensor", "Name", "Type and shape"], inputs + outputs)]
    if options:
        parts.append(table(["Option", "Type", "Default", "Meaning"], options))
    return "\n\n".join(parts)


def families(ops: Iterable[Registration]) -> str:
    """The table of Select TF ops: a row for each module, under the first sentence of its docstring."""
    names = defaultdict(list)
    for op in ops:
        names[FOREIGN_OPS.modules[op.name]].append(f"`{op.name.removeprefix('Flex')}`")
    rows = []
    for module in sorted(names):
        title = re.split(r"\.\s", f"{import_module(module).__doc__} ")[0]
        rows.append([title, ", ".join(names[module])])
    return table(["Family", "Ops"], rows)


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    built_in_ops = sorted(BUILT_IN_OPS, key=lambda op: op.name)
    foreign_ops = sorted(FOREIGN_OPS, key=lambda op: op.name)
    builtins = [op for op in built_in_ops if op.name in MODEL.members("BuiltinOperator")]
    customs = [op for op in built_in_ops if op not in builtins]
    flex = [op for op in foreign_ops if op.name.startswith("Flex")]
    support = [op for op in foreign_ops if op.name.startswith("tftext:")]
    micro = [op for op in foreign_ops if op not in flex + support]
    header = ["Op", "Version", "Types"]

    def described(ops: list[Registration]) -> str:
        return table([*header, "What it is"], ([link(op), *version_and_types(op), summary(op)] for op in ops))

    return {
        "ops.md": OPS.format(
            builtins=table(header, ([f"`{op.name}`", *version_and_types(op)] for op in builtins)),
            customs=described(customs),
            micro=described(micro),
            support=described(support),
            count=len(flex),
            flex=families(flex),
        ),
        "custom-op-reference.md": REFERENCE.format(entries="\n\n".join(map(entry, customs + micro + support))),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
