"""The programs that one subgraph, or part of one, has for the input shapes that it has seen."""

from collections.abc import Hashable
from typing import NamedTuple

from flatlite.base.lru_cache import ByteBudget, LruCache
from flatlite.interpreter.build.compiled_graph import CompiledGraph
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.memory.arena import Arena

# For all the caches of one model, besides the weights and the arenas that their entries share.
MAX_PROGRAM_BYTES = 2**27
MAX_PLAN_BYTES = 2**26

# Estimates, where nothing can be measured.
BYTES_PER_TENSOR = 1024  # of Python's objects
BYTES_PER_PROGRAM = 32 * 1024
UNKNOWN_BYTES = MAX_PROGRAM_BYTES // 4  # for a program with a step that cannot tell what it keeps


class CacheBudgets(NamedTuple):
    """Plans have a budget of their own, so that large inputs cannot push out what is small but slow to make again."""

    plans: ByteBudget  # compiled graphs, templates and prepared ops
    programs: ByteBudget  # whatever is bound to memory

    @classmethod
    def create(cls) -> "CacheBudgets":
        return cls(ByteBudget(MAX_PLAN_BYTES), ByteBudget(MAX_PROGRAM_BYTES))


class ProgramCache:
    """An LRU cache of programs, which may share `arena`, and of the compiled graphs that they were bound from."""

    def __init__(self, budgets: CacheBudgets) -> None:
        self.arena = Arena(grows=True)
        self.programs = LruCache[Program](budgets.programs)
        self.plans = LruCache[CompiledGraph](budgets.plans)
        self._block = self.arena.block

    def add(self, key: Hashable, program: Program, previous: Program | None) -> None:
        """The program is charged for the memory that it does not share with the `previous` one, such as the weights."""
        if self.arena.block is not self._block:  # it has grown, and older programs would keep the old block alive
            self._block = self.arena.block
            self.programs.clear()
        size = private_bytes(program, previous or program)
        bound_size = sum(spec.nbytes for spec in (*program.inputs, *program.state))
        self.programs.put(key, program, size)
        self.plans.put(key, program.compiled, max(size - bound_size, _object_bytes(program)))


def private_bytes(program: Program, other: Program) -> int:
    """About how much memory a program keeps alive that `other` does not."""
    blocks = program.blocks()
    if blocks is None:
        return UNKNOWN_BYTES
    shared = other.blocks() or {}
    return _object_bytes(program) + sum(size for block, size in blocks.items() if block not in shared)


def _object_bytes(program: Program) -> int:
    return BYTES_PER_PROGRAM + BYTES_PER_TENSOR * len(program.shapes)
