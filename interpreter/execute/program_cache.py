"""The programs that one subgraph, or one dynamic partition, has for the input shapes that it has seen."""

from collections.abc import Hashable

from flatlite.base.lru_cache import LruCache
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.compilation.context import MAX_PROGRAM_BYTES, BuildContext
from flatlite.interpreter.compilation.template_cache import TemplateCache
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.memory.arena import Arena

# Estimates, where nothing can be measured.
BYTES_PER_TENSOR = 1024  # of Python's objects
BYTES_PER_PROGRAM = 32 * 1024
UNKNOWN_BYTES = MAX_PROGRAM_BYTES // 4  # for a program with a step that cannot tell what it keeps


class ProgramCache:
    """LRU caches for each stage of building one graph: its templates, its compiled graphs and its programs.

    A program that is evicted can be bound again from its compiled graph, which is quicker than instantiating a
    template, which is far quicker than planning. The programs never run together, so they may share `arena`.
    """

    def __init__(self, context: BuildContext) -> None:
        self.arena = Arena(grows=True)
        self.templates = TemplateCache(context.plan_budget)
        self.plans = LruCache[CompiledGraph](context.plan_budget)
        self.programs = LruCache[Program](context.program_budget)
        self._block = self.arena.block

    def add(self, key: Hashable, program: Program, previous: Program | None) -> None:
        """Keep a program, and charge it for the memory that it does not share with the `previous` one, as weights."""
        if self.arena.block is not self._block:  # it has grown, and older programs would keep the old block alive
            self._block = self.arena.block
            self.programs.clear()
        size = private_bytes(program, previous or program)
        bound_size = sum(spec.nbytes for spec in (*program.inputs, *program.state))
        self.programs.put(key, program, size)
        self.plans.put(key, program.compiled, max(size - bound_size, _object_bytes(program)))


def private_bytes(program: Program, other: Program) -> int:
    """About how much memory a program keeps alive that `other` does not."""
    if other is program and all(step.held_memory() is not None for step in program.steps):
        return _object_bytes(program)  # without a walk over thousands of arrays
    blocks = program.blocks()
    if blocks is None:
        return UNKNOWN_BYTES
    shared = other.blocks() or {}
    return _object_bytes(program) + sum(size for block, size in blocks.items() if block not in shared)


def _object_bytes(program: Program) -> int:
    return BYTES_PER_PROGRAM + BYTES_PER_TENSOR * len(program.shapes)
