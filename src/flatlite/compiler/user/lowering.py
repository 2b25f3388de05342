"""A user's op that brings its own kernel."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from flatlite.compiler.ir.kinds import Kernel
from flatlite.compiler.ir.task import Step, Task, need
from flatlite.compiler.ir.view import View, constant, whole
from flatlite.jit.targets import GENERIC
from flatlite.ops.contract import Spec
from flatlite.ops.evaluate import blame
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import size_hint

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef

SHARES = 256  # a parallel loop's turns come in so many, which the schedule deals out to threads


def user_kernel(node: Node) -> Iterator[Task]:
    need(all(spec.size for spec in (*node.scratch, *node.state)), "its scratch or state is empty")
    given = [spec for spec in node.inputs if spec]
    written = [*node.outputs, *node.scratch, *node.state, *(spec for spec in given if spec.is_variable)]
    shares = SHARES if _is_parallel(node, [*given, *written]) else 1
    kernel = UserKernel(_call, 1, "its kernel refused the value {}", node=Unique(node), total=shares)
    sources, targets = ([whole(spec).insert(0, shares) for spec in specs] for specs in (given, written))
    yield Task(kernel, (shares,), sources=[constant(range(shares), "int32"), *sources], targets=targets)


class UserKernel(Kernel):
    """Its first source numbers the shares. Each share sees all of every tensor."""

    is_opaque, takes_sizes = True, False

    def __str__(self) -> str:
        return "a user's kernel"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return view.strides[1:] == step.view.strides[1:]  # its tensors are dense

    def granule(self, task: Task, axis: int) -> int:
        return 1

    def work(self, task: Task) -> float:
        """A guess: a cycle for each element, and for each vector of the multiply-adds that the op has declared."""
        elements = sum(size_hint(step.view.buffer.size) for step in task.operands[1:])
        return 16 * (elements + size_hint(task.nodes[0].work) / 8) / SHARES


class Unique:
    """A user's code can depend on anything, so its kernel's name matches no other."""

    def __init__(self, node: Node) -> None:
        self.node, self._name = node, os.urandom(16).hex()

    def __repr__(self) -> str:
        return self._name


def _is_parallel(node: Node, specs: Sequence[Spec]) -> bool:
    """Only writing the kernel tells."""
    from flatlite.jit.language import Builder

    k, views = Builder(GENERIC), [constant([0], "int32"), *(whole(spec).insert(0) for spec in specs)]
    arrays = [k.array("%arguments", v.dtype, tuple(map(int, v.shape)), tuple(map(int, v.strides))) for v in views]
    return _call(k, *arrays, node=Unique(node), total=1)


def _call(k: "Builder", shares: "MemRef", *arrays: "MemRef", node: Unique, total: int) -> bool:
    """Write the kernel, and say whether it has a parallel loop."""
    from flatlite.compiler.user.language import KernelTensor, Language
    from flatlite.compiler.user.parallel_loop import ParallelLoop

    op, turns, remaining = node.node, ParallelLoop(k, shares, total), iter(arrays)
    names: dict[Spec, str] = {}  # an input may be given twice

    def tensors(role: str, specs: Sequence[Spec | None]) -> list[Any]:
        return [
            spec and KernelTensor(next(remaining).at(0), names.setdefault(spec, f"{role} {number}"), turns)
            for number, spec in enumerate(specs)
        ]

    operands = tensors("input", op.inputs) + tensors("output", op.outputs)
    memory = {role: tensors(role, specs) for role, specs in (("scratch", op.scratch), ("state", op.state)) if specs}
    with blame(op):
        op.op.kernel(language := Language(k, turns), *operands, **memory)
        language._check_closed()
    return turns.count is not None
