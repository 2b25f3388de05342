"""Running an op in float32, on narrow floats or codes for which it has no arithmetic of its own."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.conversion import Cast, dequantize, quantize
from flatlite.ops.contract import NotConstant, Op, Prepared, Spec
from flatlite.ops.evaluate import as_sequence


class InFloat32(NamedTuple):
    """The record of an op that runs in float32, with the conversions around it. None leaves a tensor as it is."""

    inner: Op
    before: list[Op | None]  # for each input, to float32
    after: list[Op | None]  # for each output, from float32

    def run(self, *inputs: Array | None, **memory: Any) -> list[Array | None]:
        results = self.inner.run(*_converted(self.before, inputs), **memory)
        return _converted(self.after, as_sequence(results))


def _converted(conversions: Sequence[Op | None], arrays: Sequence[Array | None]) -> list[Array | None]:
    return [np.asarray(op.run(x)) if op else x for op, x in zip(conversions, arrays, strict=True)]


def in_float32(
    prepare: Callable[[Sequence[Spec | None], Sequence[Spec]], Prepared],
    main: Spec,
    inputs: Sequence[Spec | None],
    outputs: Sequence[Spec],
) -> Prepared:
    """Prepare an op for float32, and wrap it in conversions from and to the type of its input `main`.

    `prepare` takes inputs and outputs. If `main` is a narrow float, the inputs of its type are widened. If it is
    quantised, all quantised inputs are.
    """

    def is_narrow(x: Spec) -> bool:
        if main.is_float:
            return x.dtype == main.dtype
        return bool(x.quantization) and x.dtype.kind in "iu"

    before = [dequantize(x).op if x and is_narrow(x) else None for x in inputs]
    wide_inputs = [_widened(x, conversion) for x, conversion in zip(inputs, before, strict=True)]
    wide_outputs = [Spec(out.shape) if out.dtype == main.dtype else out for out in outputs]
    try:
        inner = prepare(wide_inputs, wide_outputs)
    except NotConstant as missing:  # the caller knows only the narrow Specs
        raise NotConstant(inputs[wide_inputs.index(missing.spec)] or main) from None

    pairs = list(zip(outputs, inner.outputs, strict=False))
    results = [out.shaped(wide.shape) if out.dtype == main.dtype else wide for out, wide in pairs]
    after = [_narrowing(out) if out.dtype == main.dtype else None for out in results]
    if inner.op is not None:
        return inner._replace(op=InFloat32(inner.op, before, after), outputs=results)
    # The op folded itself, so its constants are narrowed now.
    values = _converted(after, [wide.value for _, wide in pairs])
    return Prepared(None, [out.shaped(out.shape, value) for out, value in zip(results, values, strict=True)])


def _widened(x: Spec | None, conversion: Op | None) -> Spec | None:
    """An input as the float32 op sees it. A constant stays a constant."""
    if not x or not conversion:
        return x
    if x.value is None:
        return Spec(x.shape)
    return Spec(x.shape, value=np.asarray(conversion.run(x.value)))


def _narrowing(out: Spec) -> Op | None:
    """The conversion from float32 to the type of `out`."""
    return Cast(out.dtype) if out.is_float else quantize(Spec(out.shape), out=out).op
