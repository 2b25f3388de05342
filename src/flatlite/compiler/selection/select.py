"""From plain tasks to tasks that have kernels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flatlite.compiler.ir.contractions import Contraction, Conv, Dense, Depthwise, Factors, Transposed
from flatlite.compiler.ir.task import Task
from flatlite.compiler.selection.convolution import convolution, depthwise
from flatlite.compiler.selection.dense import dense
from flatlite.compiler.selection.transposed import transposed
from flatlite.compiler.tuning import Tuning

CHOOSERS: dict[type[Contraction], Callable[[Tuning, Any, Factors], Iterator[Task]]] = {
    Dense: dense,
    Conv: convolution,
    Depthwise: depthwise,
    Transposed: transposed,
}


def select(tuning: Tuning, tasks: Sequence[Task]) -> list[Task]:
    """Raises `Unsupported` for a contraction that no algorithm suits."""
    chosen = []
    for task in tasks:
        if not isinstance(kind := task.kind, Contraction):
            chosen.append(task)
            continue
        for part in CHOOSERS[type(kind)](tuning, kind, kind.factors(task)):
            part.nodes = list(task.nodes)
            part.constants_depend_on_shape = task.constants_depend_on_shape
            chosen += [] if part.is_empty else [part]
    return chosen
