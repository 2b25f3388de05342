"""From a partition's nodes to an image that a runner can bind."""

from collections.abc import Iterator, Sequence

from flatlite.compiler.ir.control import Jump
from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Task, Unsupported
from flatlite.compiler.ir.view import Deferred
from flatlite.compiler.lowering.rules import Lowering
from flatlite.compiler.passes import simplify
from flatlite.compiler.passes.in_place import reuse_inputs
from flatlite.compiler.passes.row_tiles import find_groups
from flatlite.compiler.runner import Image
from flatlite.compiler.schedule.stages import Stage, buffers_of, schedule
from flatlite.compiler.schedule.table import Table
from flatlite.interpreter.delegates.contract import Partition, Work
from flatlite.interpreter.memory.arena import side_by_side
from flatlite.jit.dispatch import PAUSE_COST
from flatlite.jit.library import load
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.schema.model import Array


class Compiler:
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self._lowering = Lowering(target)
        self._lowered: dict[int, tuple[Node, list[Task]]] = {}  # by the node's id, until it is compiled

    def lower(self, node: Node) -> str | None:
        """Keep the node's tasks for `compile`, or say why it has none."""
        try:
            self._lowered[id(node)] = node, self._lowering.lower(node)
        except Unsupported as reason:
            return str(reason)
        return None

    def compile(self, partition: Partition) -> tuple[Image, list[list[Spec]]]:
        """The image, and the buffers that each moment of a run touches."""
        shared = {*partition.inputs, *partition.outputs}
        tasks = simplify([task for node in partition.nodes for task in self._lowered.pop(id(node))[1]], shared)
        groups = find_groups(tasks, shared)
        homes = reuse_inputs(tasks, shared, spared={task for group in groups for task in group.tasks})
        items = list(schedule(tasks, groups, self.target, self.threads))

        stages = [item for item in items if isinstance(item, Stage)]
        calls = [call for stage in stages for part in stage.parts for call in part]
        cached, fresh = ({c.key: c.kernel for c in calls if c.task.core.is_cacheable is flag} for flag in (True, False))
        touched = list(map(buffers_of, items))
        buffers = list(dict.fromkeys(buffer for moment in touched for buffer in moment))
        resident = _resident([buffer for buffer in buffers if buffer.value is not None])
        table = Table(items, [*cached, *fresh], buffers)
        image = Image(
            *table.arrays(),
            libraries=[load(kernels, self.target, store=kernels is cached) for kernels in (cached, fresh) if kernels],
            buffers=[resident[b] if b in resident else homes.get(b, b) for b in buffers],
            faults=table.faults,
            work=dict(zip(table.stages, _work(stages), strict=True)),
            forks=any(len(stage.parts) > 1 for stage in stages),
            may_pause=any(isinstance(item, Jump) for item in items) or sum(s.cost for s in stages) > PAUSE_COST,
        )
        moments = [[homes.get(b, b) for b in moment if b not in resident] for moment in touched]
        return image, [moment for moment in moments if moment]


def _resident(buffers: Sequence[Spec]) -> dict[Spec, Array]:
    """Constants go in one block, in order of use. After this, neither the file nor a folded original is needed."""
    arrays = side_by_side([buffer for buffer in buffers if not buffer.is_variable])
    for constant, array in arrays.items():
        if isinstance(constant, Deferred):
            constant.write(array)
        else:
            array[...] = constant.value
    return arrays | {buffer: buffer.constant() for buffer in buffers if buffer.is_variable}


def _work(stages: Sequence[Stage]) -> Iterator[Work]:
    """An op is reported with its main task, wherever the padding and conversion of its input went."""
    tasks = sorted((task for stage in stages for task in stage.tasks), key=lambda task: task.core is not ELEMENTWISE)
    main = {task.nodes[0].position: task for task in tasks}
    for stage in stages:
        mains = {main[task.nodes[0].position] for task in stage.tasks}
        nodes = {n.position: n for task in mains for n in task.nodes if main.get(n.position, task) is task}
        steps = [step for task in stage.tasks for step in task.accesses()]
        yield Work(
            [(position, node.name) for position, node in sorted(nodes.items())],
            int(sum(task.core.multiply_adds(task) for task in stage.tasks) * stage.share),
            int(sum(step.view.bytes_touched() for step in steps) * stage.share),
            any(task.core.is_integer for task in stage.tasks),
        )
