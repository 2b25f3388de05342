"""What the command line may see of a loaded model, beyond the public `Interpreter`.

The commands reach the interpreter's internals only through `GraphView`, so those can change freely. This is not a
public interface. What only one command needs is imported when it is used, to keep start-up short.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import FlatliteError
from flatlite.interpreter.api.call import call
from flatlite.interpreter.api.names import output_names
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.interpreter import Interpreter, session_of
from flatlite.interpreter.prepare.op_finder import compiled_elsewhere
from flatlite.ops.contract import Formula, Prepared, Spec
from flatlite.ops.graph import Graph
from flatlite.ops.registry import Registration
from flatlite.ops.user import registration
from flatlite.schema.model import ACCELERATORS, Model, Operator, Subgraph

if TYPE_CHECKING:
    from flatlite.interpreter.api.profile import Timing


class OpPlacement(NamedTuple):
    """Which back end runs an op, and how much arithmetic the op is."""

    backend: str
    declined: Mapping[str, str]  # the reason of each back end that refused it
    multiply_adds: int  # by the op's definition


class ArenaBuffer(NamedTuple):
    """One buffer of the arena: where it lies, and the first and last time steps at which it is live."""

    tensor: int | None  # its index; None for an op's scratch, or a back end's own buffer
    offset: int
    size: int
    first: int
    last: int


class GraphPlan(NamedTuple):
    """How a subgraph would run at the shapes in its file."""

    shapes: dict[int, Shape]  # by tensor index, but for shapes that depend on data
    ops: list[OpPlacement]  # in the subgraph's order
    arena_bytes: int
    buffers: list[ArenaBuffer]


class Analysis(NamedTuple):
    """The result of `GraphView.analyze`: a plan, or else the reason why there is none."""

    absent_ops: set[str]  # the names of the ops that nothing implements, in any subgraph
    plan: GraphPlan | None
    problem: str | None


class GraphView:
    """One subgraph of a loaded model. Tensors go by their indices in the subgraph."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._loaded = session.loaded

    @classmethod
    def of(cls, interpreter: Interpreter, signature_key: str | None = None) -> "GraphView":
        """The subgraph of a signature, or else the main graph. It shares the interpreter's tensors and state."""
        return cls(session_of(interpreter, signature_key))

    @property
    def model(self) -> Model:
        return self._loaded.model

    @property
    def subgraph(self) -> Subgraph:
        return self._session.subgraph

    @property
    def index(self) -> int:
        """The subgraph's number in the model."""
        return self._session.index

    @property
    def content(self) -> bytes | memoryview:
        """The .tflite flatbuffer, without any container that it came in."""
        return self._loaded.source.data

    def output_names(self) -> list[str]:
        """A distinct name for each output, as `Interpreter.run` gives them."""
        return output_names(self.subgraph)

    def is_built_in(self, operator: Operator) -> bool:
        """Whether the op runs by flatlite's own definition, and not by a user's."""
        return self._loaded.ops.is_built_in(operator)

    def missing_ops(self) -> list[str]:
        """The names of the ops that nothing implements, sorted. A built-in op that is too new has its version."""
        return self._loaded.ops.missing()

    def require_ops(self) -> None:
        """Raise now, before any input is read, if the subgraph has an op that nothing implements."""
        self._loaded.ops.require_all(self.subgraph)

    def run(self, feed: Mapping[int, Array], outputs: Sequence[int], *, resize_freely: bool = False) -> list[Any]:
        """Resize to fit `feed`, run, and return copies of `outputs`.

        With `resize_freely`, the inputs take the shapes of the arrays whatever the file's shape signatures allow.
        """
        return call(self._session, feed, outputs, resize_freely=resize_freely)

    def shape(self, index: int) -> Shape:
        """A tensor's present shape."""
        return self._session.shape(index)

    def read(self, index: int) -> Array:
        """A tensor's value. It is no copy: do not write to it, and expect the next run to change it."""
        return self._session.read(index)

    def has_state(self) -> bool:
        """Whether a run can depend on earlier runs. It allocates if need be, as only a prepared graph shows that."""
        if not self._session.program:
            self._session.allocate()
        return self._loaded.has_state()

    def reset(self) -> None:
        """Put the state of the whole model back to what it was before any run."""
        self._loaded.reset()

    def backends(self) -> Mapping[int, str]:
        """The back end of each op at the present shapes, by the op's position. A constant op's is "folded"."""
        return self._session.allocate().backends

    def profile(self, runs: int) -> "list[Timing]":
        """The median time of each op, or group of fused ops, over `runs` runs on the present inputs."""
        from flatlite.interpreter.api.profile import profile

        return profile(self._session, runs)

    def analyze(self) -> Analysis:
        """Prepare, compile and plan the subgraph at the shapes in its file, without running it.

        Each missing op is given a stand-in for good, so ask for `missing_ops` first, and do not run the model after.
        """
        loaded = self._loaded
        operators = [operator for subgraph in self.model.subgraphs for operator in subgraph.operators]
        absent = {operator.name for operator in operators if not loaded.ops.find(operator)}
        for name in absent:
            loaded.ops.given[name] = Registration(name, _stand_in)
        try:
            for operator in self.subgraph.operators:
                if operator.name in ACCELERATORS and operator.name in absent:
                    raise compiled_elsewhere(operator.name)
            with loaded.reading():
                graph = loaded.prepare(self.index, {})
                program = loaded.program(graph)
        except FlatliteError as error:
            return Analysis(absent, None, str(error))
        return Analysis(absent, _plan_of(graph, program), None)

    def dynamic_planning_note(self) -> str | None:
        """Why the subgraph is planned anew for each size of the axes that its file marks -1.

        None if it has no such axis, or if one plan serves all sizes. Finding out compiles it at sample sizes.
        """
        return self._session.dynamic_planning_note()

    def dump_compilations(self, form: str) -> list[list[str]] | None:
        """A list that gains the lines of each native partition that is compiled from now on.

        `form` is "ir" for the compiler's tasks, or "asm" for machine code. Returns None without the native back end.
        """
        from flatlite.interpreter.api.ir_dump import IRDump
        from flatlite.interpreter.delegates.native import NativeDelegate

        for delegate in self._loaded.delegates:
            if isinstance(delegate, NativeDelegate):
                dump = IRDump(delegate.target, form)
                delegate.compiler.observer = dump
                return dump.partitions
        return None

    def rewritten(self, subgraph: Subgraph, extra_ops: Sequence[Any]) -> "GraphView":
        """A twin of the model with `subgraph` in this one's place, on the same back ends, that keeps every tensor.

        `extra_ops` are the custom ops that the new subgraph needs. The twin has its own state.
        """
        loaded = self._loaded
        subgraphs = list(self.model.subgraphs)
        subgraphs[self.index] = subgraph
        model = replace(self.model, subgraphs=tuple(subgraphs))
        ops = {**loaded.ops.given, **{extra.name: extra for extra in map(registration, extra_ops)}}
        twin = LoadedModel(model, ops, loaded.delegates, loaded.limits, loaded.source, loaded.numerics)
        return GraphView(Session(twin, self.index, preserve_all_tensors=True))


def _stand_in(*_: Spec | None, outputs: Sequence[Spec]) -> Prepared:
    """Prepare a missing op from the shapes in the file, so that the ops after it can be prepared.

    Files write [] for a shape that is unknown, so such an output is taken to be dynamic.
    """
    return Prepared(Formula(_stand_in), outputs, dynamic=not all(output.shape for output in outputs))


def _plan_of(graph: Graph, program: Program) -> GraphPlan:
    """Collect a program's shapes, the back end of each op, and the places of its buffers in the arena."""
    from flatlite.interpreter.execute.multiply_adds import multiply_adds

    shapes = {index: spec.shape for index, spec in graph.tensors.items() if spec not in graph.dynamic}
    ops = [
        OpPlacement(backend, declined, multiply_adds(node))
        for node, backend, declined in zip(graph.nodes, program.backends.values(), program.refusals, strict=True)
    ]
    indices = {spec: index for index, spec in graph.tensors.items()}
    plan = program.plan
    buffers = [
        ArenaBuffer(indices.get(spec), offset, lifetime.size, lifetime.first, lifetime.last)
        for spec, offset, lifetime in zip(program.planned, plan.offsets, plan.lifetimes, strict=True)
    ]
    return GraphPlan(shapes, ops, plan.size, buffers)
