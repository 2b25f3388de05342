"""The compiler's pipeline: from a partition's nodes to an image that a runner can bind.

    Compiler.declines(node)       lowering → selection                     for one node
    Compiler.compile(partition)   `passes` → schedule → kernels → image    for the nodes that were accepted

To add a pass:

1. Write `def my_pass(tasks, shared) -> list[Task]` in a module of `passes/`. It gets a straight run of tasks, in order,
   and may change them in place. The `shared` buffers are seen from outside, so they must keep their place and contents.
   `passes.usage.Usage` says who reads and writes each buffer, and `task.kind.accepts` whether a task can take another
   view. Give a new task the `nodes` of those that it replaces. What nothing reads any more can be left for `dead_code`.
   `ir.task.Step` says how to match and replace the operations of a task.
2. Put its thresholds in `tuning.py`, and list it in `passes` below, under its module's name. Before `fusion`, an
   elementwise op is still a task of its own. Before `views`, a task that the pass leaves as a copy can be removed.
3. Test it as IR before and after, as `tests/compiler/passes/test_rewrites.py` does.

To make it work under dynamic sizes: any extent, stride or offset may be a `SymInt`, as a graph with dynamic shapes is
planned once, in a trace, which is replayed for other sizes. Arithmetic on a SymInt is free. To look at one, use
the weakest of these that serves (they are in `flatlite.shapes.sizes`):

    statically_equal(n, 1)   true only if it holds at every size: for a short cut that is never needed
    size_hint(n)             a plain number: for a choice that is right either way
    varies(n)                to leave alone a task whose rewrite needs the real number
    sym_min, sym_max         in place of `min` and `max`, which compare
    n == 1, n < m, `if n`    adds a guard: a size for which it comes out otherwise is traced again
    int(n), range(n)         a graph break: the graph is then specialised, and planned in full for each shape

A choice by `size_hint` is made at the traced size, and is kept for every size that the template serves. So both ways
must give the same bits, denormals included. If they do not, compare the size itself.

No result may depend on whether a size varies. FLATLITE_TEST_VARYING=1 checks that in the tests that run kernels, by
`cases.check`, but not in tests of IR. docs/contributing.md shows how to check that a graph is still traced.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from flatlite.base.errors import OpError
from flatlite.compiler.ir.control import Pass, run_pass
from flatlite.compiler.ir.task import Task, Unsupported
from flatlite.compiler.lowering.rules import lower
from flatlite.compiler.passes.attention import fuse_attention
from flatlite.compiler.passes.copy_elision import write_through_copies
from flatlite.compiler.passes.dead_code import drop_unused
from flatlite.compiler.passes.fusion import fuse_into_producers
from flatlite.compiler.passes.in_place import reuse_inputs, updates
from flatlite.compiler.passes.layouts import swap_factors
from flatlite.compiler.passes.narrow_rows import join_short_rows
from flatlite.compiler.passes.row_tiles import Group, find_groups
from flatlite.compiler.passes.signedness import match_signedness
from flatlite.compiler.passes.tables import compose_tables
from flatlite.compiler.passes.views import read_through_copies
from flatlite.compiler.runner import Image
from flatlite.compiler.schedule.calls import KernelCall
from flatlite.compiler.schedule.constants import place_constants
from flatlite.compiler.schedule.stages import ScheduleItem, Stage, buffers_of, schedule
from flatlite.compiler.schedule.table import CallTable
from flatlite.compiler.schedule.work import work_of_stages
from flatlite.compiler.selection.packing import pack_weights
from flatlite.compiler.selection.select import select
from flatlite.compiler.tuning import Tuning, tuning_for, tuning_for_constants
from flatlite.compiler.weights import WeightStore
from flatlite.jit.errors import CompileError
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.library import Code, load
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node, Partition
from flatlite.shapes.sizes import size_hint


class Findings:
    """What the analyses have found out about a partition's finished tasks."""

    def __init__(self) -> None:
        self.groups: list[Group] = []  # the runs of tasks that go through row tiles together
        self.homes: dict[Spec, Spec] = {}  # for a buffer that is written in place, the one whose memory it takes
        self.updates: list[tuple[Spec, Spec]] = []  # pairs of an input and an output that may be the same memory


class Rewrite(NamedTuple):
    """A pass that changes tasks. It is run inside blocks of control flow too."""

    name: str
    run: Pass


class Analysis(NamedTuple):
    """A pass that leaves the tasks as they are, and adds to the `Findings`. It does not look inside blocks."""

    name: str
    run: Callable[[Sequence[Task], Collection[Spec], Findings], None]


def passes(tuning: Tuning, store: WeightStore) -> list[Rewrite | Analysis]:
    """Every pass in order, under the name of its module. That is in `passes/`, but for `selection/packing.py`."""
    return [
        Rewrite("signedness", partial(match_signedness, tuning)),
        Rewrite("views", read_through_copies),
        Rewrite("copy_elision", write_through_copies),
        Rewrite("attention", partial(fuse_attention, tuning)),
        Rewrite("layouts", partial(swap_factors, tuning)),
        Rewrite("dead_code", drop_unused),
        Rewrite("fusion", partial(fuse_into_producers, tuning)),
        Rewrite("fusion, again", partial(fuse_into_producers, tuning)),  # two transposes may just have cancelled
        Rewrite("tables", _for_each_task(compose_tables)),
        Rewrite("dead_code, again", drop_unused),
        Rewrite("narrow_rows", _for_each_task(partial(join_short_rows, tuning))),
        Rewrite("packing", _for_each_task(partial(pack_weights, tuning, store))),
        Analysis("row_tiles", partial(_find_row_tiles, tuning)),
        Analysis("in_place", _find_in_place),
    ]


def _for_each_task(rewrite: Callable[[Task], Task]) -> Pass:
    """The pass that rewrites each task on its own."""
    return lambda tasks, _shared: [rewrite(task) for task in tasks]


def _find_row_tiles(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec], findings: Findings) -> None:
    findings.groups = find_groups(tuning, tasks, shared)


def _find_in_place(tasks: Sequence[Task], shared: Collection[Spec], findings: Findings) -> None:
    """Find the buffers that can share memory, leaving out the tasks that run in row tiles."""
    tiled = {task for group in findings.groups for task in group.tasks}
    findings.homes = reuse_inputs(tasks, shared, spared=tiled)
    findings.updates = list(updates([task for task in tasks if task not in tiled], shared))


class Observer:
    """Hooks that are shown a compilation as it goes, to dump or verify its IR. These do nothing.

    Tasks change in place, so an observer must look at them at once.
    """

    def tasks(self, after: str, tasks: Sequence[Task], inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        """Called after "lowering" with one node's tasks; after "selection" and each rewrite, with the partition's."""

    def calls(self, calls: Sequence[KernelCall]) -> None:
        """Called with all of the partition's kernel calls, in order."""


class _AcceptedNodes:
    """The hand-over from `Compiler.declines` to `Compiler.compile`: the selected tasks of each accepted node."""

    def __init__(self) -> None:
        # By the node's id. The entry holds the node, so that no other object can get that id.
        self._entries: dict[int, tuple[Node, list[Task]]] = {}

    def put(self, node: Node, tasks: list[Task]) -> None:
        self._entries[id(node)] = (node, tasks)

    def take(self, node: Node) -> list[Task]:
        """Remove the node's tasks and return them. They serve one compilation, since passes change them in place."""
        _, tasks = self._entries.pop(id(node))
        return tasks


class Compiler:
    """Compiles partitions of one model for one target and number of threads.

    It is used in two steps. `declines` is asked about each node, and then `compile` is given partitions of the nodes
    that were accepted. Only lowering and selection can tell whether a node has a native form, so `declines` does both,
    and hands the tasks over to `compile` through `_accepted`. A node must be accepted anew for each compilation.
    """

    observer = Observer()

    def __init__(self, target: Target, threads: int, store: WeightStore) -> None:
        self.target = target
        self.tuning = tuning_for(target)
        self.threads = threads
        self._store = store
        self._accepted = _AcceptedNodes()

    def declines(self, node: Node) -> str | None:
        """Why the node has no native form. If it has one, this is None, and its tasks are kept for `compile`."""
        try:
            tasks = self._lower_and_select(node)
        except Unsupported as reason:
            return str(reason)
        self._accepted.put(node, tasks)
        return None

    def compile(self, partition: Partition) -> tuple[Image, list[list[Spec]], list[tuple[Spec, Spec]]]:
        """Compile a partition whose nodes `declines` has accepted.

        Returns the image; the buffers that each time step of a run touches, for the planner's liveness analysis; and
        the pairs of an input and an output that is an update of it, and may be the same memory.
        """
        shared = {*partition.inputs, *partition.outputs}
        tasks = [task for node in partition.nodes for task in self._accepted.take(node)]
        self.observer.tasks("selection", tasks, partition.inputs, partition.outputs)

        constants = {spec for node in partition.nodes for spec in node.inputs if spec and spec.value is not None}
        tuning = tuning_for_constants(self.tuning, sum(size_hint(spec.nbytes) for spec in constants))

        findings = Findings()
        for each in passes(tuning, self._store):
            if isinstance(each, Rewrite):
                tasks = run_pass(each.run, tasks, shared)
                self.observer.tasks(each.name, tasks, partition.inputs, partition.outputs)
            else:
                each.run(tasks, shared, findings)

        items = list(schedule(tasks, findings.groups, tuning, self.threads))
        image, time_steps = self._assemble(items, findings.homes, shared)
        return image, time_steps, findings.updates

    def _lower_and_select(self, node: Node) -> list[Task]:
        """The node as tasks that have kernels. Raises `Unsupported` if there are none."""
        tasks = lower(node)
        given_inputs = [spec for spec in node.inputs if spec is not None]
        self.observer.tasks("lowering", tasks, [*given_inputs, *node.state], node.outputs)
        return run_pass(self._select, tasks, ())

    def _select(self, tasks: Sequence[Task], _shared: Collection[Spec]) -> list[Task]:
        """Choose algorithms, and tell the weight store which constants depend on the input shapes.

        That must be noted now, because later passes mix the constants of different nodes.
        """
        selected = select(self.tuning, tasks)
        for task in selected:
            if task.constants_depend_on_shape:
                self._store.shape_dependent.update(step.view.buffer for step in task.accesses())
        return selected

    def _assemble(
        self, items: Sequence[ScheduleItem], homes: Mapping[Spec, Spec], shared: Collection[Spec]
    ) -> tuple[Image, list[list[Spec]]]:
        """The image of a schedule, and for each of its time steps the buffers that the planner must place."""
        stages = [item for item in items if isinstance(item, Stage)]
        calls = [call for stage in stages for call in stage.calls()]
        self.observer.calls(calls)
        kernels = {call.key: call.kernel for call in calls}

        touched = [buffers_of(item) for item in items]
        buffers = list(dict.fromkeys(buffer for of_item in touched for buffer in of_item))  # in order of first use
        constants = [buffer for buffer in buffers if buffer.value is not None and buffer not in shared]
        tables = {step.view.buffer for call in calls for step in call.task.kind.tables(call.task)}
        placed = place_constants(self._store, constants, tables)

        table = CallTable(items, list(kernels), buffers, self.tuning)
        numbers, bases = table.arrays()
        image = Image(
            numbers,
            bases,
            kernels=self.load_kernels(kernels, calls),
            buffers=[placed[buffer] if buffer in placed else homes.get(buffer, buffer) for buffer in buffers],
            faults=table.faults,
            work=dict(zip(table.stages, work_of_stages(stages), strict=True)),
            forks=any(len(stage.parts) > 1 for stage in stages),
            may_pause=table.may_pause(),
        )

        time_steps = []
        for of_item in touched:
            planned = [homes.get(buffer, buffer) for buffer in of_item if buffer not in placed]
            if planned:
                time_steps.append(planned)
        return image, time_steps

    def load_kernels(self, kernels: Mapping[str, KernelSpec], calls: Sequence[KernelCall]) -> list[Code]:
        """The kernels' machine code. If LLVM refuses one, the error names the op that it came from."""
        opaque = {call.key for call in calls if call.task.kind.is_opaque}
        try:
            return load(kernels, self.target, opaque=opaque)
        except CompileError as error:
            key = list(kernels)[error.position]
            task = next(call.task for call in calls if call.key == key)
            if task.kind.is_opaque:
                advice = "remove the op's `kernel` method, and its `run` is used"
            else:
                advice = "pass experimental_op_resolver_type=OpResolverType.BUILTIN_REF to run on NumPy"
            ops = ", ".join(map(str, task.nodes))
            raise OpError(f"{ops}: {error}. This is a fault in flatlite; until it is fixed, {advice}") from None
