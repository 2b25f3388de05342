"""A compiled graph made ready to run: planned, given memory and bound."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial, reduce
from operator import or_

import numpy as np

from flatlite.interpreter.delegates.contract import Executable, Runnable
from flatlite.interpreter.execute.compiled_graph import CompiledGraph
from flatlite.interpreter.execute.numpy_step import Arrays, LateStep, NumpyStep, initial_value
from flatlite.interpreter.memory.arena import Arena, plan_moments
from flatlite.jit.memory import side_by_side
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.ops.memo import once, owner
from flatlite.schema.limits import Limits
from flatlite.schema.model import Array, Shape


class Program:
    """A flat list of steps over one arena."""

    def __init__(
        self,
        compiled: CompiledGraph,
        limits: Limits,
        check_time: Callable[[], None],
        memory: Mapping[int, Array] | None = None,
        arena: Arena | None = None,
    ) -> None:
        """`memory` holds arrays for those readable tensors that already have a place."""
        self.compiled = compiled
        self.inputs, self.outputs, self.state = compiled.inputs, compiled.outputs, compiled.state
        self.dynamic, self.readable, self.shapes = compiled.dynamic, compiled.readable, compiled.shapes
        self.constants, self.refusals = compiled.constants, compiled.refusals
        self.step_ops, moments = compiled.part_ops, compiled.moments

        strings = {spec for moment in moments for spec in moment if spec.dtype == object and spec.value is None}
        limits.check("arena_bytes", sum(spec.nbytes for spec in {*self.state, *strings}), "the state and the strings")
        self.arrays: Arrays = side_by_side([spec for spec in self.state if spec.dtype != object])
        for spec in self.state:
            first = initial_value(spec)
            self.arrays.setdefault(spec, first)[...] = first
        self.arrays |= {self.readable[index]: array for index, array in (memory or {}).items()}
        for spec in (spec for moment in moments for spec in moment if spec not in self.arrays):
            if spec.value is not None:
                self.arrays[spec] = _private(spec.value)
            elif spec in self.dynamic:
                self.arrays[spec] = np.broadcast_to(initial_value(Spec((), spec.dtype)), spec.shape)  # takes no memory
            elif spec.dtype == object:
                self.arrays[spec] = initial_value(spec)
        self.planned, self.plan = plan_moments([[s for s in moment if s not in self.arrays] for moment in moments])
        self.arrays |= (arena or Arena()).allocate(self.planned, self.plan, limits)
        self._shared = arena and arena.block
        self._unmoved: Arrays = {}
        self._limits, self._check_time = limits, check_time
        self._bind()

    def _bind(self) -> None:
        self.steps = [_step(part, self.arrays) for part in self.compiled.parts]
        # Not a bound method, which would be a cycle and keep the arena until the next garbage collection.
        self.run: Runnable = self.steps[0] if len(self.steps) == 1 else partial(_run_all, self.steps, self._check_time)

    def moved(self, places: Arrays) -> "Program":
        """With some tensors in other memory, and the same state. The rest are planned anew, so as to leave no gaps."""
        rest = frozenset(self.planned).difference(places)
        if self._unmoved.keys() != rest:
            specs, plan = plan_moments([[s for s in moment if s in rest] for moment in self.compiled.moments])
            self._unmoved = Arena().allocate(specs, plan, self._limits)
        twin = copy(self)
        twin.arrays = self.arrays | self._unmoved | places
        twin._bind()
        return twin

    @property
    def backends(self) -> dict[int, str]:
        """By each op's position."""
        return reduce(or_, (tail.backends for tail in self._tails()), self.compiled.backends)

    def shape(self, index: int) -> Shape:
        if index in self.readable:
            return tuple(self.array(index).shape)
        knowing: list[Program] = [tail for tail in self._tails() if index in tail.shapes]
        return knowing[0].shape(index) if knowing else self.shapes[index]

    def _tails(self) -> list["Program"]:
        return [step.latest for step in self.steps if getattr(step, "latest", None)]  # type: ignore[attr-defined]

    def array(self, index: int) -> Array:
        return self.arrays[self.readable[index]]

    def has_state(self) -> bool:
        return bool(self.state) or any(isinstance(step, LateStep) and step.state for step in self.steps)

    def blocks(self) -> dict[int, int] | None:
        """By id, the size of each block of memory that it keeps, but a shared arena. None if a step cannot tell."""
        arrays = list(self.arrays.values())
        for step in self.steps:
            is_plain = type(step) is NumpyStep and not getattr(step.node.op, "calls_subgraphs", False)
            if not (is_plain or hasattr(step, "memory")):
                return None
            arrays += getattr(step, "memory", ())
        return {id(block): block.nbytes for block in map(owner, arrays) if block is not self._shared}

    def lasting_memory(self) -> list[Array]:
        """The arrays that carry one run's effects to the next, and its results."""
        outputs = [spec for spec in self.outputs if spec.value is None and spec not in self.dynamic]
        return [self.arrays[spec] for spec in (*self.inputs, *outputs, *self.state)]

    def reset(self) -> None:
        """Return variable tensors and ops' state to their first values."""
        for spec in self.state:
            self.arrays[spec][...] = initial_value(spec)
        for step in self.steps:
            if isinstance(step, LateStep):
                step.reset()

    def __call__(self, *inputs: Array, held: Arrays | None = None) -> list[Array]:
        """The results are copies, but for constants and for inputs that pass through.

        `held` notes the arrays that were copied in, so that one which a loop passes on is not copied again.
        """
        given, held = dict(zip(self.inputs, inputs, strict=True)), {} if held is None else held
        for spec, value in given.items():
            if spec.value is None and (held.get(spec) is not value or spec.is_variable):
                self.arrays[spec][...] = held[spec] = value
        self.run()
        return [self._result(spec, given) for spec in self.outputs]

    def _result(self, spec: Spec, given: Arrays) -> Array:
        if spec.value is not None:
            return self.arrays[spec]
        return given[spec] if spec in given and not spec.is_variable else self.arrays[spec].copy()


def _step(part: Node | Executable, arrays: Arrays) -> Runnable:
    if isinstance(part, Executable):
        return part.bind(arrays)
    return LateStep(part, arrays) if part.prepare_later else NumpyStep(part, arrays)


def _run_all(steps: Sequence[Runnable], check_time: Callable[[], None]) -> None:
    for step in steps:
        step()
        check_time()


def _private(constant: Array) -> Array:
    """A constant that lies in a mapped file is copied, as someone could overwrite that while the model runs."""
    source = owner(constant).base
    is_ours = source is None or isinstance(getattr(source, "obj", source), bytes)
    array = (np.asarray(constant, order="C") if is_ours else _copy(constant)).view()
    array.flags.writeable = False
    return array


@once
def _copy(constant: Array) -> Array:
    return np.array(constant, order="C")
