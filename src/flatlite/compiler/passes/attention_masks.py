"""The masks of fused attention: finding one in a score, and the tasks that make it ready for the kernel.

A mask is whatever is added to the scores, or selected in their place. One task finds each query's *span*: its first and
last key whose mask is over −1e30 (`kernels.attention.RULED_OUT`). Each query ignores the keys and values outside its
own span, so a NaN there does not reach it, as it does on NumPy.

Shapes here are those of the scores, [*batch, query, key].
"""

from collections.abc import Hashable, Sequence

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.compiler.ir.kinds import Kernel, assign
from flatlite.compiler.ir.task import Role, Step, Task, apply, topological_order
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels import formulas
from flatlite.compiler.kernels.attention import live_keys
from flatlite.compiler.lowering.common import literal, operate
from flatlite.compiler.passes.rewriting import operator_of, with_last_axes_swapped
from flatlite.shapes.sizes import statically_equal

ALL_KEYS = [0, 2**31 - 1]  # the span of a query that has no mask


def mask_of(score: Step) -> Step | None:
    """The mask in the last steps of a score, as a term that is added to it. None if those steps are not masking.

    With s for a value that depends on the product of queries and keys, and m and c for values that do not:

        mask(s + m)           = mask(s) + m
        mask(select(c, s, m)) = select(c, mask(s), m)

    The operands may come either way round, and an s that has no mask counts as 0.
    """
    if operator_of(score) == "add":
        left, right = score.inputs
        if _uses_product(left) == _uses_product(right):
            return None
        inner, term = (left, right) if _uses_product(left) else (right, left)
        inner_mask = mask_of(inner)
        return operate("add", inner_mask, term) if inner_mask else term

    if score.formula and score.formula.function is formulas.select:
        condition, if_true, if_false = score.inputs
        if _uses_product(condition) or _uses_product(if_true) == _uses_product(if_false):
            return None
        zero = literal(0, np.float32)
        if _uses_product(if_true):
            return apply(formulas.select, condition, mask_of(if_true) or zero, if_false)
        return apply(formulas.select, condition, if_true, mask_of(if_false) or zero)
    return None


def _uses_product(value: Step) -> bool:
    return any(step.role is Role.RESULT for step in topological_order([value]))


class MaskCache:
    """Makes what the kernel needs of each mask once, since the layers of a transformer share their masks.

    Its methods add the tasks that must run before the kernel to `setup`. What comes from a variable is made again each
    time, as the variable may have changed.
    """

    def __init__(self) -> None:
        self._spans: dict[Hashable, View] = {}  # by the mask's formulas and views
        self._transposed: dict[View, View] = {}

    def key_spans(self, mask: Step | None, shape: Shape, setup: list[Task]) -> View:
        """[*batch, query, 2]: the first key that each query may see, and the one after the last."""
        spans_shape = (*shape[:-1], 2)
        if mask is None:
            return constant(ALL_KEYS, np.int32).broadcast(spans_shape)

        # Rows that the mask only repeats, as it often does for each head, are searched once.
        steps = _copied_steps(mask)
        loads = [step for step in steps if step.view]
        distinct_rows = _distinct_shape([load.view.broadcast(shape) for load in loads], shape)[:-1]
        mask_shape = (*distinct_rows, shape[-1])
        for load in loads:
            load.view = load.view.broadcast(shape)._replace(shape=mask_shape)

        key = tuple((repr(step.formula), step.view, *map(steps.index, step.inputs)) for step in steps)
        if key not in self._spans or any(load.view.buffer.is_variable for load in loads):
            self._spans[key] = temporary((*distinct_rows, 2), np.int32)
            stored = steps[-1].view
            if not stored:  # the mask is a formula, and not just a load
                stored = temporary(mask_shape, np.float32)
                setup.append(assign(stored, steps[-1]))
            setup.append(Task(Kernel(live_keys), distinct_rows, sources=[stored], targets=[self._spans[key]]))
        return self._spans[key].broadcast(spans_shape)

    def along_queries(self, mask: View, setup: list[Task]) -> View:
        """The same values, laid out so that the kernel can load a vector of queries: transposed, if need be."""
        if mask.strides[-2] in (0, 1):
            return mask
        distinct = mask._replace(shape=_distinct_shape([mask], mask.shape))
        if distinct not in self._transposed or mask.buffer.is_variable:
            by_key = temporary(with_last_axes_swapped(distinct).shape, mask.dtype)
            self._transposed[distinct] = with_last_axes_swapped(by_key)
            setup.append(assign(self._transposed[distinct], distinct))
        return self._transposed[distinct].broadcast(mask.shape)


def _distinct_shape(views: Sequence[View], shape: Shape) -> Shape:
    """The shape, with 1 for each axis along which no view changes."""
    distinct = list(shape)
    for axis in range(len(shape)):
        if all(statically_equal(view.strides[axis], 0) for view in views):
            distinct[axis] = 1
    return tuple(distinct)


def _copied_steps(last: Step) -> list[Step]:
    """Copies of the step and of all that it needs, each after its inputs."""
    copies: dict[Step, Step] = {}
    for step in topological_order([last]):
        copies[step] = step.copy(copies)
    return list(copies.values())
