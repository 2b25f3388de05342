"""A model compiled for one target, by the interpreter's own pipeline, but with no code linked into this process."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from flatlite.base.arrays import Shape
from flatlite.base.errors import DelegateError, ModelError
from flatlite.compiler.pipeline import Compiler
from flatlite.compiler.runner import Image
from flatlite.compiler.schedule.calls import KernelCall
from flatlite.compiler.weights import WeightStore
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.compilation.partition import DEFERRED, FOLDED
from flatlite.interpreter.compilation.pipeline import compile_graph
from flatlite.interpreter.delegates.contract import Delegate, Executable
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.interpreter.execute.program_memory import ProgramMemory, allocate_memory
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph, Node, Partition

MAX_LISTED_REASONS = 20
MAX_LISTED_POSITIONS = 3


class NativeGraph(NamedTuple):
    """A subgraph that is wholly native. Its image's kernels are `KernelSpec`s, and with no op to run it has none."""

    compiled: CompiledGraph
    image: Image | None
    memory: ProgramMemory  # for the arena's plan, and the first values of all else


class Variant(NamedTuple):
    """A model's code and data for one target."""

    target: Target
    graphs: dict[int, NativeGraph]  # by the subgraph's index


def compile_variant(
    loaded: LoadedModel, shapes: Mapping[int, Mapping[int, Shape]], target: Target, threads: int
) -> Variant:
    """Compile some subgraphs, each for the shapes of some of its inputs. Raises if any op has no native code."""
    delegate = _UnlinkedDelegate(target, threads)
    graphs = {}
    refusals: dict[tuple[str, str], list[str]] = {}  # the places of the ops that have one name and one reason
    with loaded.reading():
        # Prepare all first, since that runs the initialisers, and finds the shapes of variables that they share.
        prepared = {index: _prepare(loaded, index, own_shapes) for index, own_shapes in shapes.items()}
        for index, graph in prepared.items():
            compiled = compile_graph(loaded, graph, [delegate])
            images = delegate.take_images()
            for node, reason in _refusals(graph, compiled):
                place = f"op {node.position} of subgraph {index}" if len(shapes) > 1 else f"op {node.position}"
                refusals.setdefault((node.name, reason), []).append(place)
            if not refusals:
                assert len(images) <= 1, "nothing parts its native ops, so they are one partition"
                image = images[0] if images else None
                graphs[index] = NativeGraph(compiled, image, allocate_memory(compiled, loaded.limits, {}, None))
    if refusals:
        raise ModelError(_refusal_message(refusals, has_signatures=len(shapes) > 1))
    return Variant(target, graphs)


def _prepare(loaded: LoadedModel, index: int, shapes: Mapping[int, Shape]) -> Graph:
    return loaded.prepare(index, {tensor: Spec(shape) for tensor, shape in shapes.items()})


def _refusals(graph: Graph, compiled: CompiledGraph) -> list[tuple[Node, str]]:
    """The nodes that have no native code, each with the reason."""
    found = []
    for node, reasons in zip(graph.nodes, compiled.refusals, strict=True):
        backend = compiled.backends[node.position]
        if backend == DEFERRED:
            found.append((node, "its input's shape depends on the data"))
        elif backend not in (FOLDED, _UnlinkedDelegate.name):
            found.append((node, reasons.get(_UnlinkedDelegate.name, "its shapes depend on the data")))
    return found


def _refusal_message(refusals: Mapping[tuple[str, str], Sequence[str]], *, has_signatures: bool) -> str:
    """The error for ops that have no native code: which they are, why, and what can be done."""
    listed = []
    for (name, reason), places in list(refusals.items())[:MAX_LISTED_REASONS]:
        more = len(places) - MAX_LISTED_POSITIONS
        where = ", ".join(places[:MAX_LISTED_POSITIONS]) + (f" and {more} more" if more > 0 else "")
        listed.append(f"{name} ({where}): {reason}")
    if len(refusals) > MAX_LISTED_REASONS:
        listed.append("and others, which `flatlite inspect` lists")
    remedies = [
        "give a custom op of your own a `kernel` or a `lower` method",
        "export the model without these ops and do their work in your program",
    ]
    if has_signatures:
        remedies.append("compile only the other signatures with --signature")
    return (
        f"a library holds only native code, and these ops have none. {'; '.join(listed)}. "
        f"You can {', '.join(remedies)}, or run it with flatlite.Interpreter, which has NumPy for them"
    )


class _UnlinkedCompiler(Compiler):
    """A compiler whose images hold their kernels' specs, to be compiled for another system."""

    def load_kernels(self, kernels: Mapping[str, KernelSpec], calls: Sequence[KernelCall]) -> list[Any]:
        return list(kernels.values())


class _UnlinkedDelegate(Delegate):
    """The native compiler as a delegate that keeps its images, and runs none. It uses no cache."""

    name = "native"

    def __init__(self, target: Target, threads: int) -> None:
        self._compiler = _UnlinkedCompiler(target, threads, WeightStore())
        self._images: list[Image] = []

    def declines(self, node: Node) -> str | None:
        return self._compiler.declines(node)

    def compile(self, partition: Partition) -> Executable:
        image, time_steps, updates = self._compiler.compile(partition)
        self._images.append(image)
        return Executable(_cannot_run, time_steps, updates)

    def take_images(self) -> list[Image]:
        """The images that were compiled since this was last called."""
        images, self._images = self._images, []
        return images


def _cannot_run(_arrays: object) -> NoReturn:
    raise DelegateError("code for a library cannot run in the process that compiles it")
