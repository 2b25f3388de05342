"""A user's op that brings its own kernel."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from flatlite.compiler.ir.kinds import Kernel
from flatlite.compiler.ir.task import Step, Task, need
from flatlite.compiler.ir.view import View, whole
from flatlite.ops.evaluate import blame
from flatlite.ops.graph import Node

if TYPE_CHECKING:
    from flatlite.jit.language import Builder


def user_kernel(node: Node) -> Iterator[Task]:
    need(all(spec.size for spec in (*node.scratch, *node.state)), "its scratch or state is empty")
    given = [spec for spec in node.inputs if spec]
    written = [*node.outputs, *node.scratch, *node.state, *(spec for spec in given if spec.is_variable)]
    kernel = UserKernel(_call, fault="its kernel refused the value {}", node=Unique(node))
    sources, targets = ([whole(spec).insert(0) for spec in specs] for specs in (given, written))
    yield Task(kernel, (1,), sources=sources, targets=targets)


class UserKernel(Kernel):
    is_opaque, takes_sizes = True, False

    def __str__(self) -> str:
        return "a user's kernel"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return view.strides[1:] == step.view.strides[1:]  # its tensors are dense


class Unique:
    """A user's code can depend on anything, so its kernel's name matches no other."""

    def __init__(self, node: Node) -> None:
        self.node, self._name = node, os.urandom(16).hex()

    def __repr__(self) -> str:
        return self._name


def _call(k: "Builder", *arrays: Any, node: Unique) -> None:
    from flatlite.compiler.kernels.user_language import KernelTensor, Language

    op, remaining = node.node, map(KernelTensor, arrays)
    operands = [spec and next(remaining) for spec in op.inputs] + [next(remaining) for _ in op.outputs]
    memory = {
        name: [next(remaining) for _ in specs]
        for name, specs in (("scratch", op.scratch), ("state", op.state))
        if specs
    }
    with blame(op):
        op.op.kernel(Language(k), *operands, **memory)
