"""Running one op's prepare step, and holding its answer against the file."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from flatlite.base.errors import OpError
from flatlite.interpreter.prepare.context import ModelContext
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.real_values import input_to_dequantize
from flatlite.ops.registry import Registration
from flatlite.schema.model import Operator, Tensor


def declared(tensor: Tensor) -> Spec:
    """A tensor as the file describes it."""
    return Spec(tensor.shape, tensor.dtype, tensor.quantization, None, tensor.type, tensor.is_variable)


def like_list(in_file: Spec, actual: Spec) -> Spec:
    """The file's word for a tensor, but a list may be dense, and then has its items' type."""
    return actual.shaped(in_file.shape) if in_file.stored_type == actual.stored_type == "VARIANT" else in_file


def ask_op(
    context: ModelContext,
    operator: Operator,
    inputs: Sequence[Spec | None],
    outputs: Sequence[Spec],
    intermediates: Sequence[Spec] = (),
    sparse_inputs: Collection[int] = (),
) -> Prepared:
    """The op's own answer, unchecked."""
    op = context.ops.resolve(operator)

    def prepare(step: Registration, inputs: Sequence[Spec | None], outputs: Sequence[Spec], **facts: Any) -> Prepared:
        return step.prepare(
            inputs,
            operator.options,
            out=outputs[0] if outputs else None,
            outputs=outputs,
            intermediates=intermediates,
            sparse_inputs=sparse_inputs,
            context=context,
            all_options=operator.options,
            raw_options=operator.custom_options,
            **facts,
        )

    with np.errstate(all="ignore"):
        narrow = op.to_widen(inputs)
        is_stock = context.ops.is_stock(operator)
        if is_stock and context.numerics == "micro":
            from flatlite.ops.builtin.micro import variant_of

            if variant := variant_of(operator.name, inputs):
                return prepare(variant, inputs, outputs, litert=partial(prepare, op, inputs=inputs, outputs=outputs))
        elif is_stock:
            narrow = narrow or input_to_dequantize(op, inputs, outputs)
        if narrow:
            from flatlite.ops.widening import in_float32  # few models need it

            return in_float32(partial(prepare, op), narrow, inputs, outputs)
        return prepare(op, inputs, outputs)


def prepare_op(
    context: ModelContext,
    operator: Operator,
    outputs: Sequence[Spec],
    intermediates: Sequence[Spec],
    sparse_inputs: Collection[int],
    inputs: Sequence[Spec | None],
) -> Prepared:
    prepared = ask_op(context, operator, inputs, outputs, intermediates, sparse_inputs)
    require(isinstance(prepared, Prepared), f"its prepare step returned {type(prepared).__name__}, not a Prepared")
    found = prepared.outputs
    for field in ("outputs", "scratch", "state"):
        specs = getattr(prepared, field)
        is_list = isinstance(specs, Sequence) and all(isinstance(spec, Spec) for spec in specs)
        require(is_list, f"the {field} of a Prepared must be a list of Specs, such as [Spec(shape, dtype)]")
    is_constant = prepared.op is None and all(spec.value is not None for spec in found)
    can_run = hasattr(prepared.op, "run") and not isinstance(prepared.op, type)
    require(is_constant or can_run, "a Prepared must start with an object that has a run method, such as cls()")
    require(len(found) == len(outputs), f"it makes {len(found)} outputs, but the model gives it {len(outputs)}")
    outputs = [like_list(out, spec) for spec, out in zip(found, outputs, strict=True)]
    for number, (spec, out) in enumerate(zip(found, outputs, strict=True)):
        if spec.dtype != out.dtype:
            raise OpError(f"its output {number} is {spec.dtype}, but the model declares {out.dtype}")
    for spec in (*found, *prepared.scratch, *prepared.state):
        context.check_size(spec, "its result")
    context.limits.check("op_work", prepared.work, "its arithmetic")
    # Fresh Specs, since an op may hand back its input's, and a Spec stands for one tensor.
    return prepared._replace(
        outputs=tuple(
            out.shaped(spec.shape, spec.value if prepared.op is None else None)
            for spec, out in zip(found, outputs, strict=True)
        ),
        scratch=[spec.shaped(spec.shape) for spec in prepared.scratch],
        state=[replace(spec, is_variable=True) for spec in prepared.state],
    )
