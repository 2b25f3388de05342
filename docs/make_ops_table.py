"""Write ops.md from the resolver: python docs/make_ops_table.py"""

from collections.abc import Iterable
from pathlib import Path

from flatlite.ops.geometry.indexing import ALL_TYPES
from flatlite.ops.resolver import STOCK, Registration
from flatlite.schema.wire.layout import MODEL

PAGE = """\
# Supported ops

Each op here runs on NumPy, and many also compile to native code: `Interpreter.backends()` tells which for a model.
To add an op or replace one, see [Custom ops](custom-ops.md).

"Version" is the newest version of the op that is accepted. "Types" are those of its first input, or of the input named.
int4 and int2 count as int8. An op that takes float32 and has no state also takes the shorter floats and quantised
types that are not listed: it runs on their real values, and rounds once at the end. Of these, only float16 compiles to
native code. Any other unsupported type or option is an error at allocation.

This page is written by `python docs/make_ops_table.py`.

## Builtin ops

{builtins}

## Custom ops that are built in

{customs}
"""


def table(ops: Iterable[Registration]) -> str:
    rows = ["| Op | Version | Types |", "| --- | --- | --- |"]
    for op in sorted(ops, key=lambda op: op.name):
        listed = "any" if op.types == ALL_TYPES.split() else ", ".join(op.types) or "not restricted by one input"
        types = (f"input {op.typed}: " if op.typed else "") + listed
        rows.append(f"| `{op.name}` | {op.version or 'any'} | {types} |")
    return "\n".join(rows)


def page() -> str:
    builtins = [op for op in STOCK if op.name in MODEL.members("BuiltinOperator")]
    return PAGE.format(builtins=table(builtins), customs=table(op for op in STOCK if op not in builtins))


if __name__ == "__main__":
    Path(__file__).with_name("ops.md").write_text(page(), "utf-8")
