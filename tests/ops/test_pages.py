import runpy
from collections.abc import Sequence

import pytest

from flatlite.ops.registry import Registration
from tests.support.guides import DOCS

SCRIPT = runpy.run_path(str(DOCS / "make_ops_table.py"))


def entry(docstring):
    def prepare(x, rates=None, *, out, lambda_: float, stride: Sequence[int] = (1, 1)): ...

    prepare.__doc__ = docstring
    return SCRIPT["entry"](Registration("New", prepare))


def test_the_pages_are_current():
    for name, text in SCRIPT["pages"]().items():
        assert (DOCS / name).read_text("utf-8") == text, "run: python docs/make_ops_table.py"


def test_an_entry_comes_from_the_docstring_and_the_signature():
    text = entry("Does it.\n\nx: any\nrates: like\n    x\n-> y: |x|\nlambda: Version 1: a limit")
    assert [line for line in text.splitlines() if line and "---" not in line] == [
        "## New",
        "Does it.",
        "| Tensor | Name | Type and shape |",
        "| Input | `x` | any |",
        "| Optional input | `rates` | like x |",
        r"| Output | `y` | \|x\| |",
        "| Option | Type | Default | Meaning |",
        "| `lambda` | float | required | Version 1: a limit |",
        "| `stride` | list of int | `[1, 1]` |  |",
    ]


@pytest.mark.parametrize(
    ("docstring", "problem"),
    [
        (None, "New needs a docstring"),
        ("Does it.", r"lacks \['x', 'rates', '-> output'\]"),
        ("Does it.\n\nx: any\n-> y: any", r"lacks \['rates'\]"),
        ("Does it.\n\nx: any\nrates: any\n-> y: any\ngone: An old option", r"unknown \['gone'\]"),
    ],
)
def test_an_op_must_be_described(docstring, problem):
    with pytest.raises(ValueError, match=problem):
        entry(docstring)
