"""The `OnnxRuntime` delegate, which translates each partition to an ONNX graph and runs it as one session."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, ArgumentTypeError, DelegateError, OpError
from flatlite.interpreter.delegates import Bridges, Delegate, Executable, Node, Partition
from flatlite.interpreter.delegates.onnxruntime import session
from flatlite.interpreter.delegates.onnxruntime.bridges import BRIDGES, OnnxBridge
from flatlite.interpreter.delegates.onnxruntime.graph import OnnxGraph
from flatlite.ops.contract import NotConstant, Spec
from flatlite.ops.registry import BUILT_IN_OPS

# Narrower integers are mostly quantised, and ONNX Runtime would not round them as LiteRT does.
TYPES = ("float32", "int32", "int64", "bool")


class OnnxRuntime(Delegate):
    """A delegate that runs float ops on one of ONNX Runtime's execution providers, such as "cpu" or "cuda".

    `options` are that provider's own, and `threads` is how many threads ONNX Runtime may use within an op. An op is
    taken if it has a bridge: a function that translates it to ONNX. `bridges.register` adds one.
    """

    __module__ = "flatlite.interpreter.delegates.onnxruntime"  # for pickles, which must name no internal module
    name = "onnxruntime"
    bridges: ClassVar[Bridges[OnnxBridge]] = BRIDGES

    def __init__(self, provider: str = "cpu", *, options: Mapping[str, object] | None = None, threads: int = 1) -> None:
        if not isinstance(provider, str):
            raise ArgumentTypeError(f"provider must be a name such as 'cuda', not {type(provider).__name__}")
        if not isinstance(options, Mapping | None):
            raise ArgumentTypeError(f"options must be a dict, not {type(options).__name__}")
        if not isinstance(threads, int) or threads < 1:
            raise ArgumentError(f"threads is {threads!r}, expected a whole number from 1")
        self.provider = session.full_name(provider)
        self.options = dict(options or {})
        self.threads = threads

    def declines(self, node: Node) -> str | None:
        """Why this node cannot run on ONNX Runtime, or None if it can."""
        if node.name not in self.bridges:
            return "it has no bridge"
        if not node.is_stock and BUILT_IN_OPS.find(node.name):
            return "a user's op replaces the one that its bridge knows"
        if node.state:
            return "it has state"
        for spec in filter(None, (*node.inputs, *node.outputs)):
            if spec.dtype.name not in TYPES:
                return f"it has a {spec} tensor, and only {', '.join(TYPES)} are bridged"
            if spec.size == 0 and spec.value is None:
                return f"its {spec} tensor is empty"
        run_time_inputs = [spec for spec in node.inputs if spec and spec.value is None]
        try:  # a bridge judges a node by translating it, here into a graph that is dropped
            self._translate(OnnxGraph(run_time_inputs), node)
        except OpError as reason:
            return str(reason)
        except NotConstant as missing:
            return f"its {missing.spec} input is not a constant"
        return None

    def compile(self, partition: Partition) -> Executable:
        """Translate a partition to one ONNX model, and start a session for it."""
        graph = OnnxGraph(partition.inputs)
        for node in partition.nodes:
            self._translate(graph, node)
        # A bridge may hand on its input, so each output gets a name of its own.
        outputs = {graph.add("Identity", spec): spec for spec in partition.outputs}
        if not outputs and not graph.checks:  # nothing reads these nodes, and ONNX has no graph without outputs
            return Executable(lambda arrays: lambda: None)
        started = session.start(graph.serialize(outputs), self.provider, self.options, self.threads)
        inputs = {graph.name(spec): spec for spec in partition.inputs}
        return Executable(_CompiledPartition(started, inputs, outputs, graph.checks).bind)

    def _translate(self, graph: OnnxGraph, node: Node) -> None:
        """Have a node's bridge add it to the graph, and note which ONNX values are its outputs."""
        results = self.bridges[node.name](graph, node)
        names = [results] if isinstance(results, str) else results
        if not isinstance(names, list | tuple) or len(names) != len(node.outputs):
            raise DelegateError(f"its bridge returned {results!r}, expected {len(node.outputs)} names from graph.add")
        for spec, name in zip(node.outputs, names, strict=True):
            graph.define(spec, name)


class _CompiledPartition(NamedTuple):
    """A partition's ONNX Runtime session, with its tensors and checks by their names in the ONNX graph."""

    session: Any
    inputs: Mapping[str, Spec]
    outputs: Mapping[str, Spec]
    checks: Mapping[str, Callable[[Array], None]]

    def bind(self, arrays: Mapping[Spec, Array]) -> Callable[[], None]:
        """The step that runs the session on these arrays, applies the checks, and copies the results into place."""
        # Not an IOBinding, which copies an input to the device once, when it is bound.
        feed = {name: arrays[spec] for name, spec in self.inputs.items()}
        destinations = {name: arrays[spec] for name, spec in self.outputs.items()}
        wanted = [*destinations, *self.checks]

        def step() -> None:
            try:
                results = dict(zip(wanted, self.session.run(wanted, feed), strict=True))
            except Exception as error:
                raise DelegateError(f"ONNX Runtime failed: {error}") from error
            for name, test in self.checks.items():
                test(results[name])
            for name, destination in destinations.items():
                if results[name].shape != destination.shape:  # ONNX Runtime only logs this, and NumPy would broadcast
                    raise DelegateError(f"a bridge gave shape {list(results[name].shape)} for {self.outputs[name]}")
                destination[...] = results[name]

        return step
