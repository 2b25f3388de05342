"""Compiled graphs with symbols for the sizes that vary, from which those for new sizes are made without planning."""

import io
import pickle
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from math import prod
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from flatlite.compiler.weights import WeightRef
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.interpreter.build.compiled_graph import CompiledGraph
from flatlite.base.lru_cache import ByteBudget, LruCache
from flatlite.jit.library import Code
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.shapes.symbols import MARK, GraphBreak, Symbol, Trace
from flatlite.shapes.sizes import is_symbolic, guard_at_most, deferred_call, varies
from flatlite.base.arrays import Shape
from flatlite.schema.model import Quantization

MAX_TEMPLATES = 16  # for one graph, since a new shape tries them in turn
MAX_FAILURES = 3  # in a row, after which a graph is taken to be one that cannot be traced
MAX_GROWTH = 4  # of an input; threads were chosen for the traced size
OBJECT_BYTES_PER_PICKLED_BYTE = 8  # roughly, for a template's trace and the objects outside its pickle

InputShapes = Mapping[int, Shape]
Planner = Callable[[InputShapes], CompiledGraph]
SHARED = Code, WeightRef, Delegate, Quantization, np.dtype, type, FunctionType, BuiltinFunctionType


class Template:
    """A pickle, in which numbers stand for the symbols and for the objects that all its copies share."""

    def __init__(self, trace: Trace, compiled: CompiledGraph) -> None:
        trace.end()
        outside: list[Any] = []
        numbers: dict[int, int] = {}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                if type(value) is Symbol:
                    return value.slot
                if type(value) is Node:  # its record would run with symbols in it
                    raise GraphBreak
                if not _is_outside(value):
                    return None
                if id(value) not in numbers:
                    outside.append(value)
                    numbers[id(value)] = -len(outside)
                return numbers[id(value)]

            def reducer_override(self, value: Any) -> Any:
                if type(value) is not Spec or not is_symbolic(value.value):
                    return NotImplemented
                sizes = deferred_call(np.array, value.value, value.dtype)  # an output, such as that of SHAPE
                return Spec, (value.shape, value.dtype, value.quantization, sizes, value.stored_type)

        Pickler(file := io.BytesIO()).dump(compiled)
        self._trace, self._pickled, self._outside = trace, file.getvalue(), outside[::-1]
        arrays = [value.value if type(value) is Spec else value for value in outside]
        array_bytes = sum(array.nbytes for array in arrays if type(array) is np.ndarray and array.flags.writeable)
        self.nbytes = array_bytes + OBJECT_BYTES_PER_PICKLED_BYTE * len(self._pickled)

    def at(self, sizes: list[int]) -> CompiledGraph | None:
        values = None
        with suppress(ZeroDivisionError):
            values = self._trace.replay(sizes)
        if values is None:
            return None
        values += [_filled(value, values) if type(value) is str else value for value in self._outside]
        unpickler = pickle.Unpickler(io.BytesIO(self._pickled))
        unpickler.persistent_load = values.__getitem__  # type: ignore[method-assign]
        compiled: CompiledGraph = unpickler.load()
        return compiled


def _is_outside(value: Any) -> bool:
    if type(value) is Spec:
        return not (any(map(is_symbolic, value.shape)) or is_symbolic(value.value))
    if type(value) is np.ndarray:
        return not is_symbolic(value)
    return MARK in value if type(value) is str else isinstance(value, SHARED)


def _filled(text: str, values: list[Any]) -> str:
    return "".join(str(values[int(part)]) if place % 2 else part for place, part in enumerate(text.split(MARK)))


class Templates:
    """The oldest that fits is used, since it was made for the smallest sizes."""

    def __init__(self, budget: ByteBudget, *, may_trace: bool) -> None:
        self._may_trace = may_trace
        self._kept = LruCache[list[Template]](budget)  # by the graph, and its sizes that do not vary
        self._failures: dict[Hashable, int] = {}

    def compiled(self, graph: Hashable, shapes: InputShapes, plan: Planner) -> CompiledGraph:
        """What `plan` gives for `shapes`."""
        return (self._may_trace and self._copied(graph, shapes, plan)) or plan(shapes)

    def _copied(self, graph: Hashable, shapes: InputShapes, plan: Planner) -> CompiledGraph | None:
        sizes = [int(extent) for shape in shapes.values() for extent in shape if varies(extent)]
        key = graph, *((index, *(None if varies(n) else n for n in shape)) for index, shape in shapes.items())
        if not sizes or not all(sizes):
            return None
        templates = self._kept.get(key) or []
        for template in templates:
            if compiled := template.at(sizes):
                return compiled
        if self._failures.get(graph, 0) >= MAX_FAILURES:
            return None
        try:
            template = _traced(shapes, sizes, plan)
        except (GraphBreak, Exception):  # a real fault comes again in the plain planning, with numbers in its message
            self._failures[graph] = self._failures.get(graph, 0) + 1
            return None
        self._failures[graph] = 0
        templates = [*templates, template][-MAX_TEMPLATES:]
        self._kept.put(key, templates, sum(each.nbytes for each in templates))
        return template.at(sizes)


def _traced(shapes: InputShapes, sizes: list[int], plan: Planner) -> Template:
    trace = Trace(sizes)
    symbols, symbolic = iter(trace.sizes), {}
    for index, shape in shapes.items():
        symbolic[index] = tuple(next(symbols) if varies(extent) else extent for extent in shape)
        guard_at_most(prod(symbolic[index]), MAX_GROWTH * int(prod(shape)))
    return Template(trace, plan(symbolic))
