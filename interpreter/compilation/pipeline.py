"""The pipeline from a subgraph to a compiled graph: prepare, partition, compile.

`plan` runs it. `build` first tries two short cuts: the disk cache, which serves a warm start, and a template, which
serves a new size along an axis that varies. `execute.binding.build_program` then gives the result its memory.
A warm start needs none of the stages, so each is imported where it runs.
"""

import warnings
from collections.abc import Collection, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from flatlite.base.errors import FlatliteError
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.compilation.context import BuildContext
from flatlite.interpreter.compilation.request import EntryRequest, PartitionRequest, Request
from flatlite.interpreter.compilation.template_cache import TemplateCache
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.interpreter.memory.constants import private_constant
from flatlite.jit.memory import guard_mode
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph
from flatlite.shapes.sizes import varies
from flatlite.shapes.trace import GraphBreak

if TYPE_CHECKING:
    from flatlite.interpreter.compilation.templates import Template

MAX_CACHED_SHAPE_CONSTANT_BYTES = 8192  # a graph that gives out a larger constant of its shapes stays off the disk


def build(context: BuildContext, request: Request, templates: TemplateCache) -> CompiledGraph:
    """The compiled graph for a request, by the quickest way."""
    key = _disk_cache_key(context, request)
    if key is None:
        return _plan_by_template(context, request, templates)
    from flatlite.interpreter.compilation import graph_cache

    compiled = graph_cache.load(key, context.delegates)
    if compiled is None:
        compiled = _plan_by_template(context, request, templates)
        if _can_be_stored(context, compiled):
            compiled = compiled._replace(is_on_disk=True)
            graph_cache.store(key, compiled, context.delegates)
    return compiled


def plan(context: BuildContext, request: Request) -> CompiledGraph:
    """Prepare the request's ops for its shapes, and then partition and compile them."""
    from flatlite.interpreter.prepare.graph import prepare_graph

    inputs = {index: Spec(shape) for index, shape in request.shapes.items()}
    if isinstance(request, EntryRequest):
        graph = context.prepare(request.subgraph_index, inputs, request.keep, as_batch=request.as_batch)
        return compile_graph(context, graph, context.delegates, keep=request.keep)
    dynamic = request.partition
    inputs |= {**dynamic.constants, **request.size_values}
    positions = [node.position for node in dynamic.partition.nodes]
    graph = prepare_graph(context, dynamic.subgraph, inputs, positions=positions)
    return compile_graph(context, graph, context.delegates, depth=dynamic.depth)


def compile_graph(
    context: BuildContext, graph: Graph, delegates: Sequence[Delegate], *, keep: Collection[int] = (), depth: int = 0
) -> CompiledGraph:
    """Partition a prepared graph and compile its pieces. `depth` is the number of dynamic partitions around it."""
    from flatlite.interpreter.compilation.assembly import assemble, compile_piece, kept_tensors
    from flatlite.interpreter.compilation.partition import assign_nodes, split_graph

    kept = kept_tensors(graph, keep)
    assignments = assign_nodes(graph, delegates, depth)
    pieces = [compile_piece(piece) for piece in split_graph(graph, assignments, kept, depth)]
    compiled = assemble(graph, assignments, pieces, kept)
    _finish_reading(context, compiled, delegates)
    return compiled


def _finish_reading(context: BuildContext, compiled: CompiledGraph, delegates: Sequence[Delegate]) -> None:
    """Copy the last of what a program needs from the file, and cache the weights only if the file has not changed."""
    for spec in chain(*compiled.time_steps):
        if spec.value is not None and not spec.is_variable:
            private_constant(spec.value)  # which keeps its copy for the program
    context.source.verify()
    if context.source.may_cache:
        for delegate in delegates:
            delegate._save_to_cache()


# The disk cache


def _disk_cache_key(context: BuildContext, request: Request) -> str | None:
    """The key of a request's compiled graph in the disk cache, or None if it must not be cached.

    A key must say all that decides the result. It cannot, for instance, say what a user's op does.
    """
    if not (isinstance(request, EntryRequest) and request.uses_disk_cache and context.source.may_cache):
        return None
    delegates = context.delegates
    has_fingerprints = bool(delegates) and all(delegate.fingerprint is not None for delegate in delegates)
    if context.user_ops or guard_mode() or not has_fingerprints:
        return None
    from flatlite.interpreter.compilation import graph_cache

    shapes = sorted((index, shape, list(map(varies, shape))) for index, shape in request.shapes.items())
    settings = request.subgraph_index, shapes, sorted(request.keep), request.as_batch, context.limits, context.numerics
    return graph_cache.key_of(context.source.digest, delegates, context.derivation, *settings)


def _can_be_stored(context: BuildContext, compiled: CompiledGraph) -> bool:
    """Whether the compiled graph is complete by itself, and worth keeping."""
    from flatlite.interpreter.compilation.partition import NUMPY

    # Only preparing a graph sets up its resources, its NumPy ops, and those that a package supplies.
    has_numpy_ops = bool(compiled.dynamic) or NUMPY in compiled.backends.values()
    if has_numpy_ops or context.has_resources or not context.has_only_built_in_ops:
        return False
    from_shapes = [spec for spec in compiled.readable.values() if spec in context.shape_constants]
    return context.source.may_cache and all(spec.nbytes <= MAX_CACHED_SHAPE_CONSTANT_BYTES for spec in from_shapes)


# Templates


def _plan_by_template(context: BuildContext, request: Request, templates: TemplateCache) -> CompiledGraph:
    """An instance of a template that fits the request's sizes, tracing a new one if need be.

    Where no template can serve, the graph is planned with its SymInts specialised to this request.
    """
    sizes = _varying_sizes(request)
    if not sizes or min(sizes) < 1 or _obstacle_to_tracing(context, request):
        return plan(context, request)
    if compiled := templates.instantiate(request, sizes):
        return compiled
    if templates.has_given_up(request):
        return plan(context, request)
    try:
        template = _trace(context, request, sizes)
    except GraphBreak:
        templates.note_failure(request)
        return plan(context, request)
    except FlatliteError as error:
        compiled = plan(context, request)  # which should raise the same error, with numbers in place of symbols
        templates.note_failure(request)
        warnings.warn(f"each new shape is planned in full, as tracing failed in {error}", RuntimeWarning, stacklevel=1)
        return compiled
    templates.add(request, template)
    return template.instantiate(sizes) or plan(context, request)


def why_planned_for_each_shape(context: BuildContext, request: EntryRequest) -> str | None:
    """Why no template can serve the sizes that vary in a request. None if one can, or if its shapes are not valid."""
    reason = _obstacle_to_tracing(context, request) or _why_tracing_fails(context, request)
    if reason is None:
        return None
    try:
        context.prepare(request.subgraph_index, {index: Spec(shape) for index, shape in request.shapes.items()})
    except FlatliteError:
        return None
    return reason


def _why_tracing_fails(context: BuildContext, request: EntryRequest) -> str | None:
    """Trace the request, and give what ended the trace early, if anything did."""
    from flatlite.interpreter.compilation import templates

    try:
        _trace(context, request, _varying_sizes(request))
    except GraphBreak as graph_break:
        return templates.reason_for(graph_break)
    except FlatliteError as error:
        return f"tracing failed in {error}"
    return None


def _varying_sizes(request: Request) -> list[int]:
    """The present values of the request's extents that vary, in the order in which a trace takes them."""
    return [int(extent) for shape in request.shapes.values() for extent in shape if varies(extent)]


def _obstacle_to_tracing(context: BuildContext, request: Request) -> str | None:
    """What rules a trace out beforehand. Symbols must reach no code but ours, and a replay sets nothing up."""
    if [delegate._takes_symbols for delegate in context.delegates] != [True]:
        return "only the native compiler, with no other delegate, takes symbolic sizes"
    if isinstance(request, PartitionRequest):
        return "the values of an input decide its shapes" if request.size_values else None
    if not context.has_only_built_in_ops:
        return "the model has an op from a user or a package, which must be given plain sizes"
    if context.has_resource_tensors:
        return "the model has resource variables or tables"
    return None


def _trace(context: BuildContext, request: Request, sizes: list[int]) -> "Template":
    """Plan once with symbols for the sizes that vary. Raises `GraphBreak` if anything reads the value of one."""
    from flatlite.interpreter.compilation import templates

    trace, symbolic_shapes = templates.start_trace(request.shapes, sizes)
    return templates.Template(trace, plan(context, request._replace(shapes=symbolic_shapes)))
