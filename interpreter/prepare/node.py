"""Running one op's prepare step, and checking its answer against the file and the limits."""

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
    """A tensor as the file describes it, without its value."""
    return Spec(tensor.shape, tensor.dtype, tensor.quantization, None, tensor.type, tensor.is_variable)


def with_list_type(in_file: Spec, actual: Spec) -> Spec:
    """The spec `in_file`, but if both specs are tensor lists, with the dtype of `actual`, which preparing worked out.

    The file declares every list as VARIANT. A list that `rewrites/dense_lists.py` has turned into one dense tensor
    keeps that stored type, but its dtype is that of its items, which the file's declaration does not give.
    """
    if in_file.stored_type == actual.stored_type == "VARIANT":
        return actual.shaped(in_file.shape)
    return in_file


def ask_op(
    context: ModelContext,
    operator: Operator,
    inputs: Sequence[Spec | None],
    outputs: Sequence[Spec],
    intermediates: Sequence[Spec] = (),
    sparse_inputs: Collection[int] = (),
) -> Prepared:
    """Call the prepare step of the op that runs `operator`, and return its answer unchecked.

    Under TFLite Micro's numerics, a variant may stand in for a built-in op. An op that has no arithmetic for its input,
    or would misread its codes, is prepared for float32 and wrapped in conversions.
    """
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
        narrow_input = op.to_widen(inputs)
        is_built_in = context.ops.is_built_in(operator)
        if is_built_in and context.numerics == "micro":
            from flatlite.ops.builtin.micro import variant_of

            if variant := variant_of(operator.name, inputs):
                as_in_litert = partial(prepare, op, inputs=inputs, outputs=outputs)
                return prepare(variant, inputs, outputs, litert=as_in_litert)
        elif is_built_in and not narrow_input:
            narrow_input = input_to_dequantize(op, inputs, outputs)
        if narrow_input:
            from flatlite.ops.widening import in_float32  # few models need it

            return in_float32(partial(prepare, op), narrow_input, inputs, outputs)
        return prepare(op, inputs, outputs)


def prepare_op(
    context: ModelContext,
    operator: Operator,
    outputs: Sequence[Spec],
    intermediates: Sequence[Spec],
    sparse_inputs: Collection[int],
    inputs: Sequence[Spec | None],
) -> Prepared:
    """Prepare an operator, and check the answer. Its outputs get the op's shapes, and the file's types and scales.

    `inputs` comes last so that the rest can be bound: a node may be prepared again for other inputs.
    """
    prepared = ask_op(context, operator, inputs, outputs, intermediates, sparse_inputs)
    _check_form(prepared)
    found = prepared.outputs
    require(len(found) == len(outputs), f"it makes {len(found)} outputs, but the model gives it {len(outputs)}")
    outputs = [with_list_type(out, spec) for spec, out in zip(found, outputs, strict=True)]
    for number, (spec, out) in enumerate(zip(found, outputs, strict=True)):
        if spec.dtype != out.dtype:
            raise OpError(f"its output {number} is {spec.dtype}, but the model declares {out.dtype}")
    for spec in (*found, *prepared.scratch, *prepared.state):
        context.check_size(spec, "its result")
    context.limits.check("op_work", prepared.work, "its arithmetic")

    # Fresh Specs, since an op may hand back its input's, and a Spec stands for one tensor.
    fresh_outputs = []
    for spec, out in zip(found, outputs, strict=True):
        value = spec.value if prepared.op is None else None
        fresh_outputs.append(out.shaped(spec.shape, value))
    return prepared._replace(
        outputs=tuple(fresh_outputs),
        scratch=[spec.shaped(spec.shape) for spec in prepared.scratch],
        state=[replace(spec, is_variable=True) for spec in prepared.state],
    )


def _check_form(prepared: Prepared) -> None:
    """Refuse an answer that is no proper `Prepared`, in words that help the author of a custom op."""
    require(isinstance(prepared, Prepared), f"its prepare step returned {type(prepared).__name__}, not a Prepared")
    for field in ("outputs", "scratch", "state"):
        specs = getattr(prepared, field)
        is_list = isinstance(specs, Sequence) and all(isinstance(spec, Spec) for spec in specs)
        require(is_list, f"the {field} of a Prepared must be a list of Specs, such as [Spec(shape, dtype)]")
    is_constant = prepared.op is None and all(spec.value is not None for spec in prepared.outputs)
    can_run = hasattr(prepared.op, "run") and not isinstance(prepared.op, type)
    require(is_constant or can_run, "a Prepared must start with an object that has a run method, such as cls()")
