"""Templates: compiled graphs with symbols for the sizes that vary, which serve new sizes without planning.

Planning a graph takes about a hundred milliseconds, and nearly all of its decisions are the same for similar sizes. So
it runs once with symbols (`shapes/trace.py`), whose trace records each sum that is made of them, and each comparison
as a guard. For new sizes the trace is replayed. If every guard holds, planning would have taken the same path, and the
compiled graph is copied with the new numbers in place of the symbols.

`pickle` makes that copy. It walks any structure at the speed of C, and its persistent ids let a number stand for each
symbol, and for each object that all copies share.
"""

import io
import pickle
import traceback
from math import prod
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from flatlite.compiler.weights import WeightRef
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.compilation.partition import DynamicPartition
from flatlite.interpreter.compilation.request import InputShapes
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.jit.library import Code
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.schema.model import Quantization
from flatlite.shapes.sizes import deferred_call, guard_at_most, is_symbolic, varies
from flatlite.shapes.symint import SymInt
from flatlite.shapes.trace import GraphBreak, Trace

MAX_GROWTH = 4  # of an input beyond its traced size, for which the work was shared among threads
OBJECT_BYTES_PER_PICKLED_BYTE = 8  # roughly, for a template's trace and the objects outside its pickle
SHARED_TYPES = Code, WeightRef, Delegate, Quantization, np.dtype, type, FunctionType, BuiltinFunctionType


def start_trace(shapes: InputShapes, sizes: list[int]) -> tuple[Trace, InputShapes]:
    """A new trace, and the shapes with its symbols in place of `sizes`, which are those of their extents that vary."""
    trace = Trace(sizes)
    symbols = iter(trace.sizes)
    symbolic_shapes = {}
    for index, shape in shapes.items():
        symbolic_shapes[index] = tuple(next(symbols) if varies(extent) else extent for extent in shape)
        guard_at_most(prod(symbolic_shapes[index]), MAX_GROWTH * int(prod(shape)))
    return trace, symbolic_shapes


class Template:
    """A compiled graph that holds symbols, with the trace that gives their values for other sizes."""

    def __init__(self, trace: Trace, compiled: CompiledGraph) -> None:
        trace.end()
        file = io.BytesIO()
        pickler = _TemplatePickler(file)
        pickler.dump(compiled)
        self._trace = trace
        self._pickled = file.getvalue()
        self._shared = pickler.shared[::-1]  # their ids are negative, and so count from the end of a list

        arrays = [value.value if type(value) is Spec else value for value in self._shared]
        private_arrays = [array for array in arrays if type(array) is np.ndarray and array.flags.writeable]
        self.nbytes = sum(array.nbytes for array in private_arrays) + OBJECT_BYTES_PER_PICKLED_BYTE * len(self._pickled)

    def instantiate(self, sizes: list[int]) -> CompiledGraph | None:
        """The compiled graph for other sizes, or None if a guard fails for them."""
        try:
            values = self._trace.replay(sizes)
        except ZeroDivisionError:
            return None
        if values is None:
            return None
        values += self._shared
        unpickler = pickle.Unpickler(io.BytesIO(self._pickled))
        unpickler.persistent_load = values.__getitem__  # type: ignore[method-assign]
        compiled: CompiledGraph = unpickler.load()
        return compiled


class _TemplatePickler(pickle.Pickler):
    """Writes a symbol as its slot in the trace, and each object that copies share as a negative number."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.shared: list[Any] = []
        self._numbers: dict[int, int] = {}  # by each shared object's id

    def persistent_id(self, value: Any) -> int | None:
        """The number that stands for a value in the pickle, or None to have the value copied.

        A symbol's number is its slot in the trace. A shared object's is negative: −1 for the first in `shared`.
        """
        if isinstance(value, SymInt):
            return value.slot
        if type(value) is Node:  # its record would run with symbols in it
            raise GraphBreak(f"{value} runs on NumPy")
        if type(value) is DynamicPartition:
            raise GraphBreak(f"the shapes of {value.partition.nodes[0]} depend on the data")
        if not _is_shared(value):
            return None
        if id(value) not in self._numbers:
            self.shared.append(value)
            self._numbers[id(value)] = -len(self.shared)
        return self._numbers[id(value)]

    def reducer_override(self, value: Any) -> Any:
        """Give a constant that holds symbols, such as the output of SHAPE, its real dtype back in each copy."""
        if type(value) is not Spec or not is_symbolic(value.value):
            return NotImplemented
        sizes = deferred_call(np.array, value.value, value.dtype)
        return Spec, (value.shape, value.dtype, value.quantization, sizes, value.stored_type)


def _is_shared(value: Any) -> bool:
    """Whether an object stays outside the pickle, as it holds no symbol."""
    if type(value) is Spec:
        return not (any(map(is_symbolic, value.shape)) or is_symbolic(value.value))
    if type(value) is np.ndarray:
        return not is_symbolic(value)
    return isinstance(value, SHARED_TYPES)


def reason_for(graph_break: GraphBreak) -> str:
    """Why a trace broke, for `flatlite inspect`. Unless the break says so itself, this names its module."""
    if graph_break.args:
        return str(graph_break)
    frames = [frame for frame, _ in traceback.walk_tb(graph_break.__traceback__)]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    callers = [name for name in modules if name.startswith("flatlite.") and not name.startswith("flatlite.shapes")]
    return f"{callers[-1]} needs the value of a size that varies"
