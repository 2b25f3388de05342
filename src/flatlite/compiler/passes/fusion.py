"""Epilogue fusion: an elementwise task moves into the epilogue of each task that produces its input.

    before    t = x @ weights           after    out = relu(x @ weights) + skip
              out = relu(t) + skip

That fuses activations and residual adds. A copy is elementwise too, so it also makes producers write straight into a
concatenation, a padded image or an output.

The elementwise task is the *consumer*. Its *link* is its view of the last of its inputs to be written, since the others
are ready by then. If that buffer is written in pieces, each producer gets the consumer's steps for its own piece.
The consumer stays where it is unless all of these hold:

- it reads the link's buffer whole, and that is no variable;
- each producer stores the link from its epilogue, in the same type, and rounds floats in a way that suits the consumer;
- strides can express the consumer's other views over each producer's grid, and the producer accepts the new stores;
- what else it loads is ready before each producer, and it passes no conflicting use of a variable on its way;
- the bounds on fusion in `tuning.py` are kept.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Role, Step, Task
from flatlite.compiler.ir.view import View
from flatlite.compiler.kernels.rounding import may_fuse
from flatlite.compiler.passes.rewriting import redirect, redirected
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.tuning import Tuning
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import statically_equal


def fuse_into_producers(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Fuse each elementwise task into its producers, where it can be."""
    usage = Usage(tasks, shared)
    for task in tasks:
        if task.kind is not ELEMENTWISE:
            continue
        loads = [step for step in task.steps if step.role is Role.LOAD and usage.writers[step.view.buffer]]
        if not loads:
            continue
        loads.sort(key=lambda load: usage.writers[load.view.buffer].times[-1])
        link = loads[-1].view
        order = link.dense_order()
        if order is not None:
            _Fusion(tuning, usage, task, link, order).attempt()
    return usage.tasks()


class _Place(NamedTuple):
    """Which element a view has at each position of a grid. Over one grid, views with equal places are the same."""

    buffer: Spec
    offset: int
    strides: tuple[int, ...]  # 0 along an axis of one position, where any stride would do
    dtype: np.dtype[Any]


def _place(view: View) -> _Place:
    axes = zip(view.shape, view.strides, strict=True)
    strides = [0 if statically_equal(extent, 1) else stride for extent, stride in axes]
    return _Place(view.buffer, view.offset, tuple(strides), view.dtype)


class _Fusion:
    """One attempt to move a consumer into the producers of its link.

    With its axes in `order`, the link walks its buffer from start to end.
    """

    def __init__(self, tuning: Tuning, usage: Usage, consumer: Task, link: View, order: list[int]) -> None:
        self.tuning = tuning
        self.usage = usage
        self.consumer = consumer
        self.link = link
        self.order = order
        readers = usage.readers[link.buffer]
        own_reads = [step for step in consumer.steps if step in readers]
        self.has_other_readers = len(readers) > len(own_reads)

    def attempt(self) -> None:
        """Fuse the consumer into all of the producers, or change nothing."""
        writers = self.usage.writers[self.link.buffer]
        if self.link.buffer.is_variable or len(writers) > self.tuning.max_epilogue_copies:
            return
        stores = dict(writers)
        if self._would_cross_a_variable(stores):
            return
        additions = []
        for store, producer in stores.items():
            steps = self._steps_for(store, producer)
            if steps is None:
                return
            additions.append((producer, steps))

        self.usage.drop(self.consumer)
        for producer, steps in additions:
            producer.steps += steps
            producer.add_nodes(self.consumer.nodes)
            for step in steps:
                if step.view:
                    self.usage.add(step, producer)
        self._drop_link_if_unread(stores)

    def _would_cross_a_variable(self, stores: dict[Step, Task]) -> bool:
        """Whether moving up to the first producer would reorder two uses of a variable, of which one is a write."""
        usage = self.usage
        start = min(usage.time[producer] for producer in stores.values())
        stop = usage.time[self.consumer]
        for step in self.consumer.accesses():
            buffer = step.view.buffer
            if not buffer.is_variable:
                continue
            if usage.any_between(usage.writers[buffer], start, stop):
                return True
            if step.writes and usage.any_between(usage.readers[buffer], start, stop):
                return True
        return False

    def _steps_for(self, store: Step, producer: Task) -> list[Step] | None:
        """The steps that one producer would gain, or None if it cannot take them."""
        room = self.tuning.max_fused_steps - len(producer.steps)
        unavoidable = [step for step in self.consumer.steps if step.role is not Role.LOAD]  # loads may be at hand
        if len(unavoidable) > room:
            return None
        if store.role is not Role.STORE or store.view.dtype != self.link.dtype:
            return None
        if not may_fuse(producer.steps, self.consumer.steps):
            return None
        steps = self._translated_steps(store, producer)
        if steps is None or len(steps) > room:
            return None
        return steps

    def _translated_steps(self, store: Step, producer: Task) -> list[Step] | None:
        """The consumer's steps over the producer's grid, for the elements of `store`. None if there are no such."""
        at_hand = _values_at_hand(producer)
        copies: dict[Step, Step] = {}
        steps = []
        for step in self.consumer.steps:
            copy = step.copy(copies)
            if step.role is Role.TABLE:
                copy.view = step.view.strided((), ()).broadcast(producer.grid)
            elif step.view:
                # In the link's order, this view has an element for each of the link's. Take those of the store's piece.
                view = store.view.composed_with(step.view.transpose(self.order))
                if view is None:
                    return None
                if step.role is Role.LOAD and _place(view) in at_hand:
                    copies[step] = at_hand[_place(view)]
                    continue
                is_possible = self._may_store(producer, store, view) if step.writes else self._is_ready(view, producer)
                if not is_possible:
                    return None
                copy.view = view
            copies[step] = copy
            steps.append(copy)
        return steps

    def _may_store(self, producer: Task, store: Step, view: View) -> bool:
        """Whether the producer, which has `store`, can also store to `view`."""
        if producer.kind is ELEMENTWISE and self.has_other_readers:
            # It will keep both stores, and walks in one order, which must suit both.
            return _contiguous_axes(view) == _contiguous_axes(store.view)
        return producer.kind.accepts(producer, store, view)

    def _is_ready(self, loaded: View, producer: Task) -> bool:
        """Whether something that the consumer loads is already final when the producer starts."""
        usage = self.usage
        return not usage.any_between(usage.writers[loaded.buffer], usage.time[producer], usage.time[self.consumer])

    def _drop_link_if_unread(self, stores: dict[Step, Task]) -> None:
        """Remove the producers' stores to the link's buffer, if nothing needs them now.

        If the consumer was a copy, the other readers first move to its result, so that nothing is stored twice.
        """
        usage = self.usage
        readers = usage.readers[self.link.buffer]
        result = self.consumer.steps[-1].view
        are_few = len(readers) <= self.tuning.max_redirected_readers
        if self.consumer.is_copy and not result.buffer.is_variable and are_few:
            new_views = redirected(readers, self.link, result.transpose(self.order))
            if new_views:
                redirect(usage, readers, new_views)
        if usage.is_private(self.link.buffer) and not readers:
            for store, producer in stores.items():
                usage.remove(store)
                producer.steps.remove(store)


def _values_at_hand(producer: Task) -> dict[_Place, Step]:
    """The values that an epilogue has loaded or stored, by their place in memory. They need not be loaded again."""
    values = {}
    for step in producer.steps:
        if step.role is Role.LOAD:
            values[_place(step.view)] = step
        elif step.role is Role.STORE and not step.view.buffer.is_variable:
            values[_place(step.view)] = step.inputs[0]
    return values


def _contiguous_axes(view: View) -> list[bool]:
    """For each axis, whether neighbours along it are neighbours in memory."""
    return [abs(stride) == 1 for stride in _place(view).strides]
