"""The programs for the shapes that a session has had."""

from collections.abc import Hashable
from typing import NamedTuple

from flatlite.interpreter.execute.compiled_graph import CompiledGraph
from flatlite.interpreter.execute.program import Program

MOST_BYTES = 2**27  # besides the weights and the arena, which they share
BYTES_PER_TENSOR = 1024  # of Python's objects, roughly
UNKNOWN_BYTES = MOST_BYTES // 4  # for a program that cannot tell


class Kept(NamedTuple):
    program: Program | CompiledGraph  # the latter once it has given up its memory
    size: int
    bound_size: int  # how much of that is its inputs and its state

    def unbound(self) -> "Kept":
        compiled = self.program.compiled if isinstance(self.program, Program) else self.program
        return Kept(compiled, self.size - self.bound_size, 0)


class Recent:
    """Past its bound, the least recently used first give up their inputs' memory, and then go."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Kept] = {}

    def get(self, key: Hashable) -> Program | CompiledGraph | None:
        if kept := self._kept.pop(key, None):
            self._kept[key] = kept
        return kept and kept.program

    def add(self, key: Hashable, program: Program, before: Program | None) -> None:
        """It counts for the memory that it does not share with the program `before` it, or with itself."""
        own, old = program.blocks(), (before or program).blocks() or {}
        size = UNKNOWN_BYTES if own is None else sum(size for block, size in own.items() if block not in old)
        bound_size = min(sum(spec.nbytes for spec in (*program.inputs, *program.state)), size)
        self._kept[key] = Kept(program, size + BYTES_PER_TENSOR * (len(program.shapes) + 32), bound_size)
        excess, older = sum(kept.size for kept in self._kept.values()) - MOST_BYTES, list(self._kept.items())[:-2]
        for old_key, kept in older:
            if excess > 0:
                self._kept[old_key], excess = kept.unbound(), excess - kept.bound_size
        for old_key, _ in older:
            if excess > 0:
                excess -= self._kept.pop(old_key).size

    def unbind(self) -> None:
        self._kept = {key: kept.unbound() for key, kept in self._kept.items()}
