"""The entry to selection: from plain tasks to tasks that all have kernels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flatlite.compiler.ir.contractions import Contraction, Conv, Dense, Depthwise, Factors, Transposed
from flatlite.compiler.ir.task import Task
from flatlite.compiler.selection.convolution import convolution
from flatlite.compiler.selection.dense import dense
from flatlite.compiler.selection.depthwise import depthwise
from flatlite.compiler.selection.transposed import transposed
from flatlite.compiler.tuning import Tuning

# For each kind of contraction, the function that chooses its algorithm and gives the tasks of that.
CHOOSERS: dict[type[Contraction], Callable[[Tuning, Any, Factors], Iterator[Task]]] = {
    Dense: dense,
    Conv: convolution,
    Depthwise: depthwise,
    Transposed: transposed,
}


def select(tuning: Tuning, tasks: Sequence[Task]) -> list[Task]:
    """The tasks, with each contraction replaced by those of its algorithm. Raises `Unsupported` if none suits."""
    selected = []
    for task in tasks:
        kind = task.kind
        if not isinstance(kind, Contraction):
            selected.append(task)
            continue
        choose = CHOOSERS[type(kind)]
        for part in choose(tuning, kind, kind.factors(task)):
            part.nodes = list(task.nodes)
            part.constants_depend_on_shape = task.constants_depend_on_shape
            if not part.is_empty:
                selected.append(part)
    return selected
