"""From a partition's nodes to an image that a runner can bind."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.compiler.ir.control import Pass, everywhere
from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Task, Unsupported
from flatlite.compiler.ir.view import LazyConstant, whole
from flatlite.compiler.lowering.rules import lower
from flatlite.compiler.passes.attention import fuse_attention
from flatlite.compiler.passes.fusion import fuse_into_producers
from flatlite.compiler.passes.in_place import reuse_inputs, updates
from flatlite.compiler.passes.layouts import swap_factors
from flatlite.compiler.passes.narrow_rows import join_short_rows
from flatlite.compiler.passes.row_tiles import find_groups
from flatlite.compiler.passes.signedness import match_signedness
from flatlite.compiler.passes.tables import compose_tables
from flatlite.compiler.passes.usage import drop_unused
from flatlite.compiler.passes.views import read_through_copies, write_through_copies
from flatlite.compiler.runner import Image
from flatlite.compiler.schedule.calls import KernelCall
from flatlite.compiler.schedule.stages import Slot, Stage, buffers_of, schedule
from flatlite.compiler.schedule.table import CallTable
from flatlite.compiler.selection.packing import pack_weights
from flatlite.compiler.selection.select import select
from flatlite.compiler.tuning import Tuning, tuning_for
from flatlite.compiler.weights import Packer, WeightRef, WeightStore
from flatlite.jit.errors import CompileError
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.library import Code, load
from flatlite.jit.memory import side_by_side
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node, Partition, Work
from flatlite.shapes.sizes import deferred_call, is_symbolic


def passes(tuning: Tuning, store: WeightStore) -> list[tuple[str, Pass]]:
    return [
        ("signedness", partial(match_signedness, tuning)),
        ("views", read_through_copies),
        ("targets", write_through_copies),
        ("attention", fuse_attention),
        ("layouts", partial(swap_factors, tuning)),
        ("unused tasks", drop_unused),
        ("fusion", fuse_into_producers),
        ("more fusion", fuse_into_producers),  # two transposes may just have cancelled
        ("tables", _each(compose_tables)),
        ("unused stores", drop_unused),
        ("short rows", _each(partial(join_short_rows, tuning))),
        ("packing", _each(partial(pack_weights, tuning, store))),
    ]


def _each(rewrite: Callable[[Task], Task]) -> Pass:
    return lambda tasks, _: list(map(rewrite, tasks))


class Observer:
    """Is shown a compilation as it goes. Tasks change in place, so it must look at once."""

    def tasks(self, after: str, tasks: Sequence[Task], inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        """After "lowering", for each node; then after "selection" and each pass, for the partition."""

    def calls(self, calls: Sequence[KernelCall]) -> None:
        """All of the partition's, in order."""


class Compiler:
    observer = Observer()

    def __init__(self, target: Target, threads: int, store: WeightStore) -> None:
        self.target, self.tuning, self.threads = target, tuning_for(target), threads
        self._store = store
        self._accepted: dict[int, tuple[Node, list[Task]]] = {}  # by the node's id, until it is compiled

    def declines(self, node: Node) -> str | None:
        """Keep the node's tasks for `compile`, or say why it has none."""
        try:
            tasks = lower(node)
            self.observer.tasks("lowering", tasks, [*filter(None, node.inputs), *node.state], node.outputs)
            self._accepted[id(node)] = node, everywhere(self._select, tasks, ())
        except Unsupported as reason:
            return str(reason)
        return None

    def _select(self, tasks: Sequence[Task], _shared: Collection[Spec]) -> list[Task]:
        """Choose algorithms. Later passes mix different nodes' constants, so note now which of them are no weights."""
        selected = select(self.tuning, tasks)
        for task in selected:
            if task.constants_depend_on_shape:
                self._store.shape_dependent.update(step.view.buffer for step in task.accesses())
        return selected

    def compile(self, partition: Partition) -> tuple[Image, list[list[Spec]], list[tuple[Spec, Spec]]]:
        """The image, the buffers that each moment of a run touches, and those that are updates of others."""
        shared = {*partition.inputs, *partition.outputs}
        tasks = [task for node in partition.nodes for task in self._accepted.pop(id(node))[1]]
        self.observer.tasks("selection", tasks, partition.inputs, partition.outputs)
        for name, rewrite in passes(self.tuning, self._store):
            tasks = everywhere(rewrite, tasks, shared)
            self.observer.tasks(name, tasks, partition.inputs, partition.outputs)
        groups = find_groups(self.tuning, tasks, shared)
        tiled = {task for group in groups for task in group.tasks}
        homes = reuse_inputs(tasks, shared, spared=tiled)
        image, moments = self._assemble(list(schedule(tasks, groups, self.tuning, self.threads)), homes, shared)
        return image, moments, list(updates([task for task in tasks if task not in tiled], shared))

    def _assemble(
        self, items: Sequence[Slot], homes: Mapping[Spec, Spec], shared: Collection[Spec]
    ) -> tuple[Image, list[list[Spec]]]:
        stages = [item for item in items if isinstance(item, Stage)]
        calls = [call for stage in stages for part in stage.parts for call in part]
        self.observer.calls(calls)
        kernels = {call.key: call.kernel for call in calls}
        touched = list(map(buffers_of, items))
        buffers = list(dict.fromkeys(buffer for moment in touched for buffer in moment))
        resident = _resident(
            self._store, [buffer for buffer in buffers if buffer.value is not None and buffer not in shared]
        )
        table = CallTable(items, list(kernels), buffers)
        image = Image(
            *table.arrays(),
            kernels=self._load(kernels, calls),
            buffers=[resident[b] if b in resident else homes.get(b, b) for b in buffers],
            faults=table.faults,
            work=dict(zip(table.stages, _work(stages), strict=True)),
            forks=any(len(stage.parts) > 1 for stage in stages),
            may_pause=table.may_pause(),
        )
        moments = [[homes.get(b, b) for b in moment if b not in resident] for moment in touched]
        return image, [moment for moment in moments if moment]

    def _load(self, kernels: Mapping[str, KernelSpec], calls: Sequence[KernelCall]) -> list[Code]:
        """The kernels' code. If LLVM refuses one, the error names the op that it came from."""
        try:
            return load(kernels, self.target, opaque={call.key for call in calls if call.task.kind.is_opaque})
        except CompileError as error:
            key = list(kernels)[error.position]
            task = next(call.task for call in calls if call.key == key)
            advice = (
                "remove the op's `kernel` method, and its `run` is used"
                if task.kind.is_opaque
                else "pass experimental_op_resolver_type=OpResolverType.BUILTIN_REF to run on NumPy"
            )
            ops = ", ".join(map(str, task.nodes))
            raise OpError(f"{ops}: {error}. This is a fault in flatlite; until it is fixed, {advice}") from None


def _resident(store: WeightStore, buffers: Sequence[Spec]) -> dict[Spec, Array | WeightRef]:
    """Constants are copied, in order of use. After this, neither the file nor a folded original is needed."""
    sizes = {b: deferred_call(np.array, b.value, b.dtype) for b in buffers if is_symbolic(b.value)}
    buffers = [buffer for buffer in buffers if buffer not in sizes]
    keys = {b: b.key if isinstance(b, LazyConstant) else store.key_of(whole(b)) for b in buffers if not b.is_variable}
    shelved = store.places({key: Packer(b.nbytes, partial(_write, b)) for b, key in keys.items() if key})
    small = side_by_side([buffer for buffer, key in keys.items() if not key])
    for buffer, array in small.items():
        _write(buffer, array)
    variables = {buffer: buffer.constant() for buffer in buffers if buffer.is_variable}
    return {**sizes, **small, **variables, **{buffer: shelved[key] for buffer, key in keys.items() if key}}


def _write(constant: Spec, memory: Array) -> None:
    array = np.ndarray(constant.shape, constant.dtype, memory)
    if isinstance(constant, LazyConstant):
        constant.write(array)
    else:
        array[...] = constant.value


def _work(stages: Sequence[Stage]) -> Iterator[Work]:
    """An op is reported with its main task, wherever the padding and conversion of its input went."""
    tasks = sorted((task for stage in stages for task in stage.tasks), key=lambda task: task.kind is not ELEMENTWISE)
    main = {task.nodes[0].position: task for task in tasks}
    for stage in stages:
        mains = {main[task.nodes[0].position] for task in stage.tasks}
        nodes = {n.position: n for task in mains for n in task.nodes if main.get(n.position, task) is task}
        steps = [step for task in stage.tasks for step in task.accesses()]
        yield Work(
            [(position, node.name) for position, node in sorted(nodes.items())],
            deferred_call(int, sum(task.kind.multiply_adds(task) for task in stage.tasks) * stage.share),
            deferred_call(int, sum(step.view.bytes_touched() for step in steps) * stage.share),
            any(task.kind.is_integer for task in stage.tasks),
        )
