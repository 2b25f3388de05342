"""Sums of products as the model states them. `selection` replaces each with tasks that have kernels."""

from dataclasses import dataclass
from typing import NamedTuple

from flatlite.compiler.ir.task import Kind, Task
from flatlite.compiler.ir.view import View, whole
from flatlite.ops.contract import Spec
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.arithmetic import Arithmetic


class Factors(NamedTuple):
    x: View
    weights: View
    bias: Spec | None
    out: View


@dataclass(eq=False)
class Contraction(Kind):
    arithmetic: Arithmetic

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} {type(self.arithmetic).__name__.removesuffix('Arithmetic').lower()}"

    def of(self, x: View, weights: View, bias: Spec | None, out: View) -> Task:
        sources = [view.insert(0) for view in (x, weights, *([whole(bias)] if bias else []))]
        return Task(self, (1,), sources=sources, targets=[out.insert(0)])

    @staticmethod
    def factors(task: Task) -> Factors:
        x, weights, *bias, out = (step.view.at(0, 0) for step in task.operands)
        return Factors(x, weights, bias[0].buffer if bias else None, out)


class Dense(Contraction):
    """x is [*batch, rows, depth], and weights are [channels, depth] or [*batch, 1, channels, depth]."""


@dataclass(eq=False)
class Conv(Contraction):
    """x is [batch, *axes, depth], and weights are [channels, *taps, depth of a group]."""

    window: Window

    def __str__(self) -> str:
        return f"{super().__str__()}, strides {list(self.window.strides)}, margins {list(self.window.before)}"


class Depthwise(Conv):
    """Each channel of x is a group."""


class Transposed(Conv):
    """The window slides over the output."""
