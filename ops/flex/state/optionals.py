"""What a branch of `tf.cond` hands to its gradient: some tensors, or none. They are held as a tensor list."""

from collections.abc import Sequence

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.lists import TensorList, handle_of, list_in
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


@foreign_op("FlexOptionalFromValue", "FlexOptionalNone")
def optional(*values: Spec, context: Context) -> Prepared:
    empty = TensorList(context.limits, length=len(values))
    return Prepared(Formula(lambda *values: handle_of(empty.updated(enumerate(values)))), [Spec((), object)])


@foreign_op("FlexOptionalHasValue")
def has_value(handle: Spec) -> Prepared:
    return Prepared(Formula(lambda handle: np.array(len(list_in(handle)) > 0)), [Spec((), bool)])


@foreign_op("FlexOptionalGetValue")
def get_value(handle: Spec, *, outputs: Sequence[Spec]) -> Prepared:
    def run(handle: Array) -> list[Array | None]:
        values = list_in(handle)
        require(len(values) == len(outputs), f"the optional holds {len(values)} tensors, expected {len(outputs)}")
        return list(values)

    return Prepared(Formula(run), outputs, dynamic=True)
