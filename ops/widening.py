"""Running an op in float32, on narrow floats or codes for which it has no arithmetic of its own."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.conversion import Cast, dequantize, quantize
from flatlite.ops.contract import NotConstant, Op, Prepared, Spec


class InFloat32(NamedTuple):
    inner: Op
    before: list[Op | None]  # for each input
    after: list[Op | None]  # for each output

    def run(self, *inputs: Array | None, **memory: Any) -> list[Array | None]:
        results = self.inner.run(*_through(self.before, inputs), **memory)
        return _through(self.after, results if isinstance(results, tuple | list) else [results])


def _through(conversions: Sequence[Op | None], arrays: Sequence[Array | None]) -> list[Array | None]:
    return [np.asarray(op.run(x)) if op else x for op, x in zip(conversions, arrays, strict=True)]


def in_float32(
    prepare: Callable[[Sequence[Spec | None], Sequence[Spec]], Prepared],
    main: Spec,
    inputs: Sequence[Spec | None],
    outputs: Sequence[Spec],
) -> Prepared:
    """`prepare` takes inputs and outputs. Tensors of the type of `main` are widened, and with codes all codes are."""

    def is_narrow(x: Spec) -> bool:
        return x.dtype == main.dtype if main.is_float else bool(x.quantization) and x.dtype.kind in "iu"

    before = [dequantize(x).op if x and is_narrow(x) else None for x in inputs]
    wide = [
        Spec(x.shape, value=None if x.value is None else np.asarray(op.run(x.value))) if x and op else x
        for x, op in zip(inputs, before, strict=True)
    ]
    try:
        inner = prepare(wide, [Spec(out.shape) if out.dtype == main.dtype else out for out in outputs])
    except NotConstant as missing:
        raise NotConstant(inputs[wide.index(missing.spec)] or main) from None
    pairs = list(zip(outputs, inner.outputs, strict=False))
    results = [out.shaped(result.shape) if out.dtype == main.dtype else result for out, result in pairs]
    after = [_narrowing(out) if out.dtype == main.dtype else None for out in results]
    if inner.op is not None:
        return inner._replace(op=InFloat32(inner.op, before, after), outputs=results)
    values = _through(after, [result.value for _, result in pairs])
    return Prepared(None, [out.shaped(out.shape, value) for out, value in zip(results, values, strict=True)])


def _narrowing(out: Spec) -> Op | None:
    return Cast(out.dtype) if out.is_float else quantize(Spec(out.shape), out=out).op
