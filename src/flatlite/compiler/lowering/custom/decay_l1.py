"""The rule for DECAY_L1."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, apply
from flatlite.compiler.lowering.common import inputs, literal, operate
from flatlite.compiler.lowering.rules import rule
from flatlite.jit.functions import soft_threshold
from flatlite.ops.graph import Node


@rule("DECAY_L1")
def decay_l1(node: Node) -> Iterator[Task]:
    """Lower to one elementwise task: a soft threshold at the op's strength, times the rates if it has any."""
    x, rates = inputs(node, 2)
    threshold = literal(node.op.strength, np.float32)
    if rates:
        threshold = operate("mul", rates, threshold)
    yield assign(node.outputs[0], apply(soft_threshold, x, threshold))
