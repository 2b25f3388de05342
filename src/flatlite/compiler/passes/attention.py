"""A product, elementwise steps, a softmax and a second product become one task. It changes the order of their sums."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from flatlite.compiler.ir.kinds import ELEMENTWISE, Attention, Kernel, assign
from flatlite.compiler.ir.task import Role, Step, Task, apply, in_order, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels import formulas, softmax
from flatlite.compiler.kernels.attention import live_keys
from flatlite.compiler.kernels.epilogue import instructions
from flatlite.compiler.lowering.common import literal, operate
from flatlite.compiler.passes.layouts import is_plain_product, moved, uncopied
from flatlite.compiler.passes.usage import Usage
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import is_symbolic, statically_equal, varies
from flatlite.shapes.symbols import GraphBreak

WIDEST_HEAD = 512  # a few tiles of this height lie on the stack
MIN_BETA = 1e-6  # which leaves a score that is ruled out far below all others


class Scores(NamedTuple):
    value: Step  # of the `result()` and of loads, over [*batch, query, key]
    factors: list[View]  # the two of the product, with its depth as a last axis
    tasks: list[Task]


def fuse_attention(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """What it replaces is left for `drop_unused`."""
    fuser = _Fuser(Usage(tasks, shared))
    return [new for task in tasks for new in (is_plain_product(task) and fuser.attention(task)) or [task]]


class _Fuser:
    def __init__(self, usage: Usage) -> None:
        self.usage = usage
        self._made: dict[Hashable, View] = {}  # from masks, which layers share

    def attention(self, product: Task) -> list[Task] | None:
        target, normalising = self._only_for(product.operands[0].view.at(-2, 0), product) or (None, None)
        kernel = normalising and isinstance(normalising.kind, Kernel) and normalising.kind.kernel
        if not (target and normalising and kernel and kernel.function is softmax.softmax):
            return None
        scores, views = None, [each.view for each in product.accesses()]
        for group in _groups(product):  # a batch and its heads may be one axis here, and two for the mask
            _split_heads(product, views, group)
            weights = product.operands[0].view.at(-2, 0)
            rows = moved(weights, target.view, normalising.operands[0].view)
            is_by_rows = (weights.shape[-1], weights.strides[-1]) == (target.view.shape[-1], target.view.strides[-1])
            if scores := (rows and is_by_rows and self._scores(rows, normalising, product)) or None:
                break
        fused = scores and self._fused(product, scores, kernel.parameters["beta"])
        if not (scores and fused):
            _split_heads(product, views, 1)
            if any(is_symbolic(extent) and extent == 1 for extent in weights.shape):
                raise GraphBreak  # a plain 1 may let it fuse, and no result may depend on whether a size varies
            return None
        fused[-1].take_on(node for replaced in (normalising, *scores.tasks) for node in replaced.nodes)
        return fused

    def _fused(self, product: Task, scores: Scores, beta: float) -> list[Task] | None:
        shape, values = product.operands[0].view.at(-2, 0).shape, product.operands[1].view
        queries, keys = sorted(scores.factors, key=lambda view: (_changes(view, -2), not _changes(view, -3)))
        fits = beta > MIN_BETA and max(keys.shape[-1], product.grid[-1]) <= WIDEST_HEAD
        if not fits or _changes(queries, -2) or _changes(keys, -3):
            return None

        keys, scale = self._unscaled(keys, product)
        score = _scaled(scores.value, scale) if scale else scores.value
        earlier: list[Task] = []
        live = self._live(_mask_of(score), shape, earlier)
        steps = in_order([Step(Role.STORE, [score])])
        loads = [each for each in steps if each.role is Role.LOAD]
        masks = [self._along_queries(load.view.broadcast(shape), earlier) for load in loads]

        rank, width = len(product.grid), product.grid[-1]
        sources = [view.insert(rank - 1, width) for view in (queries.at(-2, 0), keys, live, *masks)]
        sources.insert(2, values)
        kind = Attention(instructions(steps, [*loads, steps[-1]]), beta)
        task = Task(kind, product.grid, {product.steps[-1].view: result()}, sources=sources)
        self._share_heads(task, product)
        for each in *earlier, task:
            each.nodes = list(product.nodes)
        return [*earlier, task]

    def _only_for(self, view: View, reader: Task) -> tuple[Step, Task] | None:
        """What writes the view's buffer, if that is all it writes, and nothing else reads it."""
        usage, buffer = self.usage, view.buffer
        writer = usage.only_writer(buffer)
        times = usage.readers[buffer].times
        if not writer or not usage.is_private(buffer) or {*times[:1], *times[-1:]} != {usage.time[reader]}:
            return None
        is_alone = sum(each.writes for each in writer[1].steps) == 1
        return writer if is_alone and view.dense_order() is not None else None

    def _scores(self, view: View, reader: Task, last: Task) -> Scores | None:
        """The view's elements as a function of one product, for use as late as `last`."""
        store, task = self._only_for(view, reader) or (None, None)
        if not (store and task and (task.kind is ELEMENTWISE or is_plain_product(task))):
            return None
        inputs = [each for each in task.accesses() if not each.writes]
        if any(each.role is Role.TABLE or self.usage.changes(each.view.buffer, task, last) for each in inputs):
            return None
        factors, tasks, copies = list[View](), [task], dict[Step, Step]()
        for source in task.operands[:2]:
            if not (first := moved(view, store.view, source.view.at(-1, 0))):
                return None
            factors.append(
                first.strided((*first.shape, source.view.shape[-1]), (*first.strides, source.view.strides[-1]))
            )
        for each in task.epilogue[:-1]:
            copies[each] = copy = each.copy(copies)
            if each.view:
                if not (place := moved(view, store.view, each.view)):
                    return None
                copy.view = place
                if not factors and (inner := self._scores(place, task, last)):
                    copies[each], factors, tasks = inner.value, inner.factors, tasks + inner.tasks
        return Scores(copies[store.inputs[0]], factors, tasks) if factors else None

    def _unscaled(self, keys: View, last: Task) -> tuple[View, View | None]:
        """A scale of all the keys is better applied to the scores."""
        keys = uncopied(self.usage, keys, last)
        match [task.steps for task in self.usage.writers[keys.buffer].values()]:
            case [[Step(role=Role.LOAD) as x, Step(role=Role.LOAD) as scale, Step() as times, Step() as store]]:
                is_scaling = _operator(times) == "mul" and times.inputs == [x, scale] and scale.view.buffer.size == 1
                if is_scaling and not any(each.view.buffer.is_variable for each in (x, scale, store)):
                    plain = moved(keys, store.view, x.view)
                    return (plain, scale.view.strided((), ())) if plain else (keys, None)
        return keys, None

    def _share_heads(self, task: Task, last: Task) -> None:
        """Read keys and values where they lie. Where they were repeated for groups of heads, that splits an axis."""
        axis, operands = len(task.grid) - 3, task.operands[1:3]

        def bytes_read(group: int) -> int:
            return sum(uncopied(self.usage, _split(each.view, axis, group), last).bytes_touched() for each in operands)

        _split_heads(task, [each.view for each in task.accesses()], min(_groups(task), key=bytes_read))
        for each in operands:
            each.view = uncopied(self.usage, each.view, last)

    def _live(self, mask: Step | None, shape: tuple[int, ...], earlier: list[Task]) -> View:
        """[*batch, query, 2]: the span of keys that each query may see."""
        if mask is None:
            return constant([0, 2**31 - 1], np.int32).broadcast((*shape[:-1], 2))
        steps = _copies(mask)
        loads = [each for each in steps if each.view]
        small = (*_distinct([load.view.broadcast(shape) for load in loads], shape)[:-1], shape[-1])
        for load in loads:
            load.view = load.view.broadcast(shape)._replace(shape=small)
        key = tuple((repr(each.formula), each.view, *map(steps.index, each.inputs)) for each in steps)
        if key not in self._made or any(load.view.buffer.is_variable for load in loads):
            rows, self._made[key] = steps[-1].view, temporary((*small[:-1], 2), np.int32)
            if not rows:
                earlier.append(assign(rows := temporary(small, np.float32), steps[-1]))
            earlier.append(Task(Kernel(live_keys), small[:-1], sources=[rows], targets=[self._made[key]]))
        return self._made[key].broadcast((*shape[:-1], 2))

    def _along_queries(self, mask: View, earlier: list[Task]) -> View:
        if mask.strides[-2] in (0, 1):
            return mask
        small, order = mask._replace(shape=_distinct([mask], mask.shape)), [*range(len(mask.shape) - 2), -1, -2]
        if small not in self._made or mask.buffer.is_variable:
            self._made[small] = temporary(small.transpose(order).shape, mask.dtype).transpose(order)
            earlier.append(assign(self._made[small], small))
        return self._made[small].broadcast(mask.shape)


def _groups(task: Task) -> list[int]:
    """The sizes of group into which its heads divide."""
    heads = 1 if len(task.grid) < 3 or varies(task.grid[-3]) else task.grid[-3]
    return [n for n in range(1, heads + 1) if heads % n == 0]


def _split(view: View, axis: int, group: int) -> View:
    if group == 1:
        return view
    shape = *view.shape[:axis], view.shape[axis] // group, group, *view.shape[axis + 1 :]
    return view.strided(shape, (*view.strides[:axis], view.strides[axis] * group, *view.strides[axis:]))


def _split_heads(task: Task, views: Sequence[View], group: int) -> None:
    """The task gets these views, with its heads in groups."""
    for each, view in zip(task.accesses(), views, strict=True):
        each.view = _split(view, len(views[-1].shape) - 3, group)
    task.grid = task.steps[-1].view.shape


def _changes(view: View, axis: int) -> bool:
    """The stride of a single position may be anything."""
    return view.strides[axis] != 0 and view.shape[axis] > 1


def _distinct(views: Sequence[View], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape, with 1 for each axis along which no view changes."""
    return tuple(
        1 if all(statically_equal(view.strides[axis], 0) for view in views) else n for axis, n in enumerate(shape)
    )


def _copies(last: Step) -> list[Step]:
    copies: dict[Step, Step] = {}
    for each in in_order([last]):
        copies[each] = each.copy(copies)
    return list(copies.values())


def _scaled(score: Step, scale: View) -> Step:
    """With the product times `scale` in place of the product."""
    copies: dict[Step, Step] = {}
    for each in in_order([score]):
        copies[each] = operate("mul", each, scale) if each.role is Role.RESULT else each.copy(copies)
    return copies[score]


def _operator(value: Step) -> str | None:
    return value.formula.parameters["name"] if value.formula and value.formula.function is formulas.operate else None


def _mask_of(score: Step) -> Step | None:
    """What is added to the product, or takes its place, in the last steps of the score."""
    depends = [any(each.role is Role.RESULT for each in in_order([operand])) for operand in score.inputs]
    if _operator(score) == "add" and sum(depends) == 1:
        inner, term = score.inputs if depends[0] else score.inputs[::-1]
        earlier = _mask_of(inner)
        return operate("add", earlier, term) if earlier else term
    if score.formula and score.formula.function is formulas.select and depends in ([0, 1, 0], [0, 0, 1]):
        zero = literal(0, np.float32)
        return apply(
            formulas.select, *(_mask_of(s) or zero if d else s for s, d in zip(score.inputs, depends, strict=True))
        )
    return None
