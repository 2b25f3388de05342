"""Refusing Python's `break`, `continue` and `return` where they would leave a kernel's `with` block.

They act while the kernel is written, so the code after them would be missing whatever the condition is at run time.
A context manager cannot tell such an exit from the end of its block, and so the kernel's source is read.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType


def check_no_early_exit(frame: FrameType) -> None:
    """Raise a TypeError if the `with` block that `frame` is about to enter has a statement that jumps out of it.

    Nothing is checked if the frame has no source, as under `exec`.
    """
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    statement = _early_exits(source).get(frame.f_lineno)
    if statement:
        raise TypeError(
            f"the `{type(statement).__name__.lower()}` on line {statement.lineno} would act while the kernel is "
            "written, not when it runs: put the code to be skipped under k.when, with the opposite condition"
        )


@lru_cache(maxsize=16)
def _early_exits(source: str) -> dict[int, ast.stmt]:
    """For each line of the head of a `with` statement, a statement that jumps out of its block, if there is one."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file has been edited since it was imported
        return {}
    found: dict[int, ast.stmt] = {}
    for block in ast.walk(tree):
        if not isinstance(block, ast.With):
            continue
        jump = next(_jumps(block, is_in_loop=False), None)
        if jump:
            last_line = block.items[-1].context_expr.end_lineno or block.lineno
            found |= dict.fromkeys(range(block.lineno, last_line + 1), jump)
    return found


def _jumps(node: ast.AST, *, is_in_loop: bool) -> Iterator[ast.stmt]:
    """The statements under `node` that jump out of it.

    A `break` or `continue` stays inside if its own loop does, and so does anything in a nested function.
    """
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) or (isinstance(child, ast.Break | ast.Continue) and not is_in_loop):
            yield child
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _jumps(child, is_in_loop=is_in_loop or isinstance(child, ast.For | ast.While))
