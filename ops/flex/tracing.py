"""An op that is one NumPy formula. In float32 the formula is traced into builtin ops, so that it runs natively."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.geometry.indexing import require_same_type
from flatlite.ops.graph import Context
from flatlite.ops.registry import Parameters

ArrayOrTracer = Any

_BUILTINS: dict[np.ufunc, str] = {
    np.add: "ADD", np.subtract: "SUB", np.multiply: "MUL", np.divide: "DIV", np.negative: "NEG", np.absolute: "ABS",
    np.exp: "EXP", np.log: "LOG", np.sqrt: "SQRT", np.square: "SQUARE",
    np.less: "LESS", np.greater: "GREATER", np.equal: "EQUAL", np.bitwise_and: "LOGICAL_AND",
}  # fmt: skip


class Tracer(NDArrayOperatorsMixin):
    """Stands for an array in a formula, and sketches what is done to it."""

    def __init__(self, sketch: DecompositionBuilder, spec: Spec) -> None:
        self.sketch, self.spec = sketch, spec
        self.shape, self.ndim, self.dtype = spec.shape, spec.ndim, spec.dtype

    def op(self, name: str, *operands: Any, **options: Any) -> "Tracer":
        return Tracer(self.sketch, self.sketch.op(name, *map(_spec_of, operands), **options))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> "Tracer":
        return self.op(_BUILTINS[ufunc], *operands, dtype=bool if ufunc in (np.less, np.greater, np.equal) else None)

    def __array_function__(self, function: Any, types: Any, operands: Sequence[Any], _: Any) -> Any:
        return self.op("SELECT_V2", *operands, dtype=np.float32) if function is np.where else NotImplemented

    def astype(self, dtype: np.dtype[Any]) -> "Tracer":
        return self.op("CAST", self, dtype=dtype)

    def reshape(self, *shape: int) -> "Tracer":
        return self.op("RESHAPE", self, np.array(shape, np.int32))

    def transpose(self, *axes: int) -> "Tracer":
        return self.op("TRANSPOSE", self, np.array(axes, np.int32))

    def sum(self, axis: Sequence[int], dtype: np.dtype[Any] | None = None) -> "Tracer":
        return self.op("SUM", self, np.array(axis, np.int32), dtype=dtype)


def _spec_of(operand: Any) -> Spec:
    if isinstance(operand, Tracer):
        return operand.spec
    value = np.array(operand, None if isinstance(operand, np.ndarray) else np.float32)
    value.flags.writeable = False
    return Spec(value.shape, value.dtype, value=value)


def traced(formula: Callable[..., Any], context: Context, *inputs: Spec) -> Prepared:
    """All inputs and outputs have one type. For any but float32, the trace only checks the node and finds shapes."""
    require_same_type(*inputs)
    dtype = inputs[0].dtype
    singles = [x if dtype == np.float32 else Spec(x.shape) for x in inputs]
    sketch = DecompositionBuilder(context, *singles)
    results = formula(*(Tracer(sketch, x) for x in singles))
    prepared = sketch.finish(*map(_spec_of, results if isinstance(results, tuple) else [results]))
    if dtype == np.float32:
        return prepared
    return Prepared(Formula(formula), [Spec(out.shape, dtype) for out in prepared.outputs], work=prepared.work)


def traced_as(name: str, **options: Any) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """Mark a function of one array as the meaning of a builtin op."""
    return lambda formula: lambda x: x.op(name, x, **options) if isinstance(x, Tracer) else formula(x)


def require_shape(spec: Spec, shape: Sequence[int], name: str) -> None:
    require(spec.shape == tuple(shape), f"its {name} is {spec}, expected the shape {list(shape)}")


def require_arity(function: Callable[..., Any], *inputs: Spec) -> None:
    count = function.nin if isinstance(function, np.ufunc) else len(Parameters(function).required)
    require(len(inputs) == count, f"it has {len(inputs)} inputs, expected {count}")
