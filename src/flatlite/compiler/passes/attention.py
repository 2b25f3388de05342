"""Attention fusion: a product, elementwise steps, a softmax and a second product become one task.

    before    t1 = queries @ transpose(keys)     after    spans = live_keys(mask)
              t2 = t1 * scale + mask                      out = attention(queries, keys, values, spans, scale, mask)
              t3 = softmax(t2)
              out = t3 @ values

The scores (t2) and the weights (t3) are then never stored whole. As in FlashAttention, the kernel takes a tile of
queries through the keys a block at a time, with an online softmax: a running maximum and total. So this pass, alone
among the passes, changes the order of sums. Keys and values, such as a KV cache, are read where they lie, in any
layout, and once for a group of heads that repeats them (grouped-query attention). Vectors run along the queries, unless
those are few and the keys are many: then the task is *narrow*, and has the kernel in `kernels/narrow_attention.py`.

Composite ops are inlined, so the pass finds attention in them and in the plain pattern alike. It starts at the second
product, and matches backwards. `attention_masks.py` deals with masks. The ops stay apart if:

- something else reads the scores or the weights;
- the keys or the values are constant;
- a head is wider than `MAX_HEAD_WIDTH`, or the softmax's beta is not over `MIN_BETA`;
- the tensors are not float32;
- no strides can line the mask up with the queries.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from flatlite.base.arrays import Shape
from flatlite.compiler.ir.kinds import ELEMENTWISE, Attention, Kernel
from flatlite.compiler.ir.task import Role, Step, Task, result, topological_order
from flatlite.compiler.ir.view import View
from flatlite.compiler.kernels import softmax
from flatlite.compiler.kernels.epilogue import instructions
from flatlite.compiler.lowering.common import operate
from flatlite.compiler.passes.attention_masks import MaskCache, mask_of
from flatlite.compiler.passes.rewriting import before_copies, is_plain_product, operator_of, pulled_back
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.tuning import Tuning
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import is_symbolic, sym_max, varies
from flatlite.shapes.trace import GraphBreak

MAX_HEAD_WIDTH = 512  # a few tiles of this height lie on the stack
MIN_BETA = 1e-6  # which leaves a score that is ruled out far below all others

# In a factor of the first product, which is viewed as [*batch, query, key, depth].
QUERY_AXIS = -3
KEY_AXIS = -2


class _Softmax(NamedTuple):
    """A task that is a float softmax."""

    task: Task
    source: View
    target: View
    beta: float


class _SecondProduct(NamedTuple):
    """The product of weights and values, viewed with its heads in one way of grouping them."""

    task: Task
    weights: View  # [*batch, query, key]
    values: View  # [*batch, query, width, key]
    out: View  # [*batch, query, width]


class _Scores(NamedTuple):
    """The input of the softmax, as a formula of the first product."""

    value: Step  # of the `result()` and of loads, over [*batch, query, key]
    factors: list[View]  # the two of the product, with its depth as a last axis
    tasks: list[Task]  # those that the formula replaces


def fuse_attention(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Replace the second product of each attention by the fused task. The earlier tasks are left for `dead_code`."""
    fuser = _Fuser(Usage(tasks, shared), tuning)
    rewritten = []
    for task in tasks:
        fused = fuser.fuse(task) if is_plain_product(task) else None
        rewritten += fused or [task]
    return rewritten


class _Fuser:
    """Matches attention in one list of tasks, and makes the tasks that replace it. It changes no existing task."""

    def __init__(self, usage: Usage, tuning: Tuning) -> None:
        self.usage = usage
        self.tuning = tuning
        self.masks = MaskCache()

    def fuse(self, product: Task) -> list[Task] | None:
        """The tasks that replace a plain product, if it is the end of an attention."""
        weights = product.operands[0].view.at(-2, 0)
        normaliser = self._softmax_behind(weights, product)
        if normaliser is None:
            return None
        match = self._match_scores(product, normaliser)
        fused = self._fused_tasks(*match, normaliser) if match else None
        if fused is None and any(is_symbolic(extent) and extent == 1 for extent in weights.shape):
            raise GraphBreak  # a plain 1 may let it fuse, and no result may depend on whether a size varies
        return fused

    def _sole_producer(self, view: View, reader: Task) -> tuple[Step, Task] | None:
        """The step and the task that write the view's buffer, if they are there only to give `reader` this view.

        That is so if the task writes nothing else, nothing else reads the buffer, and the view covers all of it.
        """
        usage = self.usage
        writer = usage.only_writer(view.buffer)
        if writer is None or not usage.is_private(view.buffer):
            return None
        read_times = usage.readers[view.buffer].times
        if not read_times or not read_times[0] == read_times[-1] == usage.time[reader]:
            return None
        _, producer = writer
        writes = [step for step in producer.steps if step.writes]
        return writer if len(writes) == 1 and view.dense_order() is not None else None

    def _softmax_behind(self, weights: View, product: Task) -> _Softmax | None:
        """The softmax that makes the weights, if the product is its only reader."""
        writer = self._sole_producer(weights, product)
        if writer is None:
            return None
        write, task = writer
        if not isinstance(task.kind, Kernel) or task.kind.kernel.function is not softmax.softmax:
            return None
        return _Softmax(task, task.operands[0].view, write.view, task.kind.kernel.parameters["beta"])

    def _match_scores(self, product: Task, normaliser: _Softmax) -> tuple[_SecondProduct, _Scores] | None:
        """The scores as a formula, under the first grouping of the heads for which strides can express its views.

        A batch and its heads may be one axis in the product, and two for a mask that all heads share.
        """
        for group_size in _group_sizes(product.grid):
            second = _with_heads_grouped(product, group_size)
            scores_view = pulled_back(second.weights, normaliser.target, normaliser.source)
            normalises_over_keys = _last_axis(second.weights) == _last_axis(normaliser.target)
            if scores_view and normalises_over_keys:
                scores = self._as_formula(scores_view, normaliser.task, product)
                if scores:
                    return second, scores
        return None

    def _as_formula(self, view: View, reader: Task, last: Task) -> _Scores | None:
        """The elements that `reader` finds in `view`, as a formula of one product that can run as late as `last`.

        This inlines the view's producer. If that is elementwise, it goes on through the first load that leads to
        a product, and the other loads stay loads.
        """
        writer = self._sole_producer(view, reader)
        if writer is None:
            return None
        store, task = writer
        if not self._can_inline(task, last):
            return None

        factors = []
        for source in task.operands[:2]:  # an elementwise task has none
            factor = _factor_behind(view, store.view, source.view)
            if factor is None:
                return None
            factors.append(factor)

        inlined = [task]
        copies: dict[Step, Step] = {}
        for step in task.epilogue[:-1]:  # all but the store
            copies[step] = step.copy(copies)
            if not step.view:
                continue
            loaded = pulled_back(view, store.view, step.view)
            if loaded is None:
                return None
            copies[step].view = loaded
            inner = None if factors else self._as_formula(loaded, task, last)
            if inner:
                copies[step] = inner.value
                factors = inner.factors
                inlined += inner.tasks
        return _Scores(copies[store.inputs[0]], factors, inlined) if factors else None

    def _can_inline(self, task: Task, last: Task) -> bool:
        """Whether it is elementwise or a plain product, has no table, and would find the same inputs at `last`."""
        if not (task.kind is ELEMENTWISE or is_plain_product(task)):
            return False
        inputs = [step for step in task.accesses() if not step.writes]
        if any(step.role is Role.TABLE for step in inputs):
            return False
        return not any(self.usage.is_written_between(step.view.buffer, task, last) for step in inputs)

    def _fused_tasks(self, second: _SecondProduct, scores: _Scores, normaliser: _Softmax) -> list[Task] | None:
        """Any tasks that prepare masks, and then the attention task. None if its kernel cannot serve."""
        product = second.task
        grid = second.out.shape
        width = grid[-1]
        queries, keys = sorted(scores.factors, key=_likeness_to_keys)
        fits_kernel = normaliser.beta > MIN_BETA and max(keys.shape[-1], width) <= MAX_HEAD_WIDTH
        if not fits_kernel or _changes_along(queries, KEY_AXIS) or _changes_along(keys, QUERY_AXIS):
            return None

        keys, scale = self._unscaled(keys, product)
        score = _with_scaled_product(scores.value, scale) if scale else scores.value

        setup: list[Task] = []
        scores_shape = second.weights.shape
        spans = self.masks.key_spans(mask_of(score), scores_shape, setup)
        steps = topological_order([Step(Role.STORE, [score])])
        loads = [step for step in steps if step.role is Role.LOAD]
        masks = [load.view.broadcast(scores_shape) for load in loads]
        is_narrow = self._is_narrow(*scores_shape[-2:])
        if not is_narrow:
            masks = [self.masks.along_queries(mask, setup) for mask in masks]

        def over_grid(view: View) -> View:
            """From [*batch, query, ...] to [*batch, query, width, ...], as every view must start with the grid."""
            return view.insert(len(grid) - 1, width)

        sources = [over_grid(queries.at(KEY_AXIS, 0)), over_grid(keys), second.values, over_grid(spans)]
        sources += [over_grid(mask) for mask in masks]
        kind = Attention(instructions(steps, [*loads, steps[-1]]), normaliser.beta, is_narrow=is_narrow)
        attention = Task(kind, grid, {second.out: result()}, sources=sources)
        self._read_in_place(attention, product)

        for task in [*setup, attention]:
            task.nodes = list(product.nodes)
        replaced = [normaliser.task, *scores.tasks]
        attention.add_nodes(node for task in replaced for node in task.nodes)
        return [*setup, attention]

    def _is_narrow(self, queries: int, keys: int) -> bool:
        """Whether the queries are few, and the keys fill a vector.

        The kernels sum in different orders, so this is a guard on the actual sizes. It is one comparison, which comes
        out the same for every length of a sequence that attends to itself.
        """
        surplus_queries = queries - self.tuning.max_narrow_queries
        missing_keys = self.tuning.target.lanes - keys
        return sym_max(surplus_queries, missing_keys) <= 0

    def _unscaled(self, keys: View, last: Task) -> tuple[View, View | None]:
        """The keys from before they were all multiplied by one number, and that number; or the keys and None.

        Such a scale is better applied to the scores, so that the keys can be read where they lie.
        """
        keys = before_copies(self.usage, keys, last)
        match [task.steps for task in self.usage.writers[keys.buffer].values()]:
            case [[Step(role=Role.LOAD) as x, Step(role=Role.LOAD) as scale, Step() as times, Step() as store]]:
                is_scaling = operator_of(times) == "mul" and times.inputs == [x, scale] and scale.view.buffer.size == 1
                if is_scaling and not any(step.view.buffer.is_variable for step in (x, scale, store)):
                    unscaled = pulled_back(keys, store.view, x.view)
                    if unscaled:
                        return unscaled, scale.view.strided((), ())
        return keys, None

    def _read_in_place(self, attention: Task, last: Task) -> None:
        """Make a new attention task read its keys and values from before any copies.

        A copy that repeats them for each head of a group can be undone only once the axis of heads is split into
        [groups, heads of a group]. So this takes the size of group with which the fewest bytes are read.
        """
        head_axis = len(attention.grid) - 3
        keys_and_values = attention.operands[1:3]

        def bytes_read(group_size: int) -> int:
            views = [_split_axis(step.view, head_axis, group_size) for step in keys_and_values]
            return sum(before_copies(self.usage, view, last).bytes_touched() for view in views)

        best_size = min(_group_sizes(attention.grid), key=bytes_read)
        for step in attention.accesses():
            step.view = _split_axis(step.view, head_axis, best_size)
        attention.grid = attention.steps[-1].view.shape
        for step in keys_and_values:
            step.view = before_copies(self.usage, step.view, last)


def _group_sizes(grid: Shape) -> list[int]:
    """The sizes of group into which the heads of [..., heads, query, width] divide. Only 1, if their number varies."""
    heads = 1 if len(grid) < 3 or varies(grid[-3]) else grid[-3]
    return [size for size in range(1, heads + 1) if heads % size == 0]


def _with_heads_grouped(product: Task, group_size: int) -> _SecondProduct:
    """The views of a plain product, with its axis of heads split into groups of this size."""
    head_axis = len(product.grid) - 3
    weights, values, _, out = (_split_axis(step.view, head_axis, group_size) for step in product.accesses())
    return _SecondProduct(product, weights.at(-2, 0), values, out)


def _split_axis(view: View, axis: int, group_size: int) -> View:
    """The view with an axis split into [groups, group_size]. Groups of 1 leave it as it is."""
    if group_size == 1:
        return view
    shape = (*view.shape[:axis], view.shape[axis] // group_size, group_size, *view.shape[axis + 1 :])
    strides = (*view.strides[:axis], view.strides[axis] * group_size, *view.strides[axis:])
    return view.strided(shape, strides)


def _factor_behind(view: View, written: View, factor: View) -> View | None:
    """As `pulled_back`, for a factor of a product, which keeps its depth as a last axis."""
    first_terms = pulled_back(view, written, factor.at(-1, 0))
    if first_terms is None:
        return None
    depth, stride = _last_axis(factor)
    return first_terms.strided((*first_terms.shape, depth), (*first_terms.strides, stride))


def _last_axis(view: View) -> tuple[int, int]:
    """The extent and the stride of the view's last axis."""
    return view.shape[-1], view.strides[-1]


def _changes_along(view: View, axis: int) -> bool:
    """Whether the view has different elements along an axis. The stride of a single position may be anything."""
    return view.strides[axis] != 0 and view.shape[axis] > 1


def _likeness_to_keys(factor: View) -> tuple[bool, bool]:
    """Sorts the queries before the keys, which change from key to key, and not from query to query."""
    return _changes_along(factor, KEY_AXIS), not _changes_along(factor, QUERY_AXIS)


def _with_scaled_product(score: Step, scale: View) -> Step:
    """A copy of the score's formula, with the product times `scale` in place of the product."""
    copies: dict[Step, Step] = {}
    for step in topological_order([score]):
        copies[step] = operate("mul", step, scale) if step.role is Role.RESULT else step.copy(copies)
    return copies[score]
