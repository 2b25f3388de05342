"""Lowering a user's op that brings its own kernel: its task, and the call of its `kernel` method."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from flatlite.compiler.ir.kinds import Kernel
from flatlite.compiler.ir.task import ELEMENT_OPERATIONS_PER_CYCLE, NOMINAL_LANES, Fault, Step, Task, need
from flatlite.compiler.ir.view import View, constant, whole
from flatlite.jit.targets import GENERIC
from flatlite.ops.contract import Spec
from flatlite.ops.evaluate import blame
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import size_hint

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef

SHARES = 256  # a parallel loop's iterations are split into so many shares, which the schedule deals out to threads


def user_kernel(node: Node) -> Iterator[Task]:
    """The lowering rule for an op with a `kernel` method, which gives one task."""
    need(all(spec.size for spec in (*node.scratch, *node.state)), "its scratch or state is empty")
    given = [spec for spec in node.inputs if spec]
    variables = [spec for spec in given if spec.is_variable]
    written = [*node.outputs, *node.scratch, *node.state, *variables]
    shares = SHARES if _is_parallel(node, [*given, *written]) else 1
    kind = UserKernel(
        _call, inner=1, fault=Fault("its kernel refused the value {culprit}"), node=Unique(node), total=shares
    )
    share_numbers = constant(range(shares), "int32")
    sources = [whole(spec).insert(0, shares) for spec in given]
    targets = [whole(spec).insert(0, shares) for spec in written]
    yield Task(kind, (shares,), sources=[share_numbers, *sources], targets=targets)


class UserKernel(Kernel):
    """The kind of a user's op. Its grid has one axis, of *shares* of its parallel loop, or one share if it has none.

    Its first source numbers the shares, so that when the schedule cuts the grid, each call can see which are its own.
    Every other operand is a whole tensor, the same for each share.
    """

    is_opaque = True
    takes_sizes = False

    def __str__(self) -> str:
        return "a user's kernel"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return view.strides[1:] == step.view.strides[1:]  # its tensors are dense

    def granule(self, task: Task, axis: int) -> int:
        return 1

    def work(self, task: Task) -> float:
        """A guess: a cycle for each element, and for each vector of the multiply-adds that the op has declared."""
        elements = sum(size_hint(step.view.buffer.size) for step in task.operands[1:])
        cycles = elements + size_hint(task.nodes[0].work) / NOMINAL_LANES
        return ELEMENT_OPERATIONS_PER_CYCLE * cycles / SHARES


class Unique:
    """A node as a kernel's parameter, with a random repr.

    A kernel is cached by the repr of its parameters. A user's code can depend on anything, so its name must match no
    other.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self._name = os.urandom(16).hex()

    def __repr__(self) -> str:
        return self._name


def _is_parallel(node: Node, specs: Sequence[Spec]) -> bool:
    """Whether the op's kernel has a parallel loop. Only writing it tells, so it is written once and thrown away."""
    from flatlite.jit.language import Builder

    k = Builder(GENERIC)
    views = [constant([0], "int32"), *(whole(spec).insert(0) for spec in specs)]
    arrays = []
    for view in views:
        shape = tuple(map(int, view.shape))
        strides = tuple(map(int, view.strides))
        arrays.append(k.array("%arguments", view.dtype, shape, strides))  # any address will do
    return _call(k, *arrays, node=Unique(node), total=1)


def _call(k: "Builder", shares: "MemRef", *arrays: "MemRef", node: Unique, total: int) -> bool:
    """Write the kernel by calling the op's `kernel` method, and say whether it has a parallel loop.

    `shares` has the numbers of this call's shares, out of the `total`. `arrays` start with the op's inputs, outputs,
    scratch and state, in that order, each with a first axis for the shares.
    """
    from flatlite.compiler.user.language import KernelTensor, Language
    from flatlite.compiler.user.parallel_loop import ParallelLoop

    op_node = node.node
    parallel = ParallelLoop(k, shares, total)
    remaining = iter(arrays)
    names: dict[Spec, str] = {}  # an input may be given twice, and then has one name

    def tensors(role: str, specs: Sequence[Spec | None]) -> list[KernelTensor | None]:
        """The next arrays, as the user sees them. An omitted input has no array, and is None."""
        wrapped: list[KernelTensor | None] = []
        for number, spec in enumerate(specs):
            if spec is None:
                wrapped.append(None)
            else:
                name = names.setdefault(spec, f"{role} {number}")
                wrapped.append(KernelTensor(next(remaining).at(0), name, parallel))
        return wrapped

    operands = tensors("input", op_node.inputs) + tensors("output", op_node.outputs)
    memory = {}
    if op_node.scratch:
        memory["scratch"] = tensors("scratch", op_node.scratch)
    if op_node.state:
        memory["state"] = tensors("state", op_node.state)
    language = Language(k, parallel)
    with blame(op_node):
        op_node.op.kernel(language, *operands, **memory)
        language._check_closed()
    return parallel.has_begun
