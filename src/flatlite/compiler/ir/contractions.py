"""Contractions: the kinds of task for sums of products, as the model states them, before an algorithm is chosen.

They have no kernels. Lowering makes them, and `selection` replaces each with tasks of the kinds in `kinds.py`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from flatlite.compiler.ir.task import Kind, Task
from flatlite.compiler.ir.view import View, whole
from flatlite.ops.contract import Spec
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.arithmetic import Arithmetic


class Factors(NamedTuple):
    """The operands of a contraction, in their own shapes."""

    x: View
    weights: View
    bias: Spec | None
    out: View


@dataclass(eq=False)
class Contraction(Kind):
    """A whole layer, out = x · weights + bias, as one task. `arithmetic` says how its numbers are computed.

    Its sources are x, the weights and any bias, and its target is the output. The grid is a single position, so each
    of those views has a first axis of extent 1. Subclasses give the layouts of the other axes.
    """

    arithmetic: Arithmetic

    def __str__(self) -> str:
        arithmetic = type(self.arithmetic).__name__.removesuffix("Arithmetic")
        return f"{type(self).__name__} {arithmetic}".lower()

    def of(self, x: View, weights: View, bias: Spec | None, out: View) -> Task:
        """A task of this kind on these operands."""
        sources = [x.insert(0), weights.insert(0)]
        if bias:
            sources.append(whole(bias).insert(0))
        return Task(self, (1,), sources=sources, targets=[out.insert(0)])

    @staticmethod
    def factors(task: Task) -> Factors:
        """The operands that a task was given by `of`."""
        x, weights, *bias, out = (step.view.at(0, 0) for step in task.operands)
        return Factors(x, weights, bias[0].buffer if bias else None, out)


class Dense(Contraction):
    """A dense layer or a matrix product.

    x is [*batch, rows, depth], and weights are [channels, depth] or [*batch, 1, channels, depth].
    """


@dataclass(eq=False)
class Conv(Contraction):
    """A convolution, whose `window` slides over x.

    x is [batch, *axes, depth], and weights are [channels, *taps, depth of a group].
    """

    window: Window

    def __str__(self) -> str:
        return f"{super().__str__()}, strides {list(self.window.strides)}, margins {list(self.window.before)}"


class Depthwise(Conv):
    """A depthwise convolution: each channel of x is a group."""


class Transposed(Conv):
    """A transposed convolution: the window slides over the output."""
