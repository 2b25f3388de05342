"""All that a model keeps from one run to the next: variable tensors, ops' state, and resources such as tables.

State belongs to the model, and not to a program, because a subgraph has a program for each set of input shapes and any
of them may be evicted. Generated code has addresses built in, so each program has memory of its own for the state,
and *claims* the state before it runs: the present values move into its arrays, which then are the state.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from flatlite.base.arrays import Array
from flatlite.interpreter.compilation.compiled_graph import Slot
from flatlite.ops.contract import Spec, require
from flatlite.ops.graph import Resource

R = TypeVar("R", bound=Resource)


def initial_value(spec: Spec) -> Array:
    """What a variable tensor, or an op's state, holds before the first run."""
    if spec.value is not None:
        return np.broadcast_to(spec.value, spec.shape).astype(spec.dtype, order="C")
    if spec.dtype == np.int8 and spec.quantization:
        require(
            -128 <= spec.zero_point <= 127, f"the {spec} state has zero point {spec.zero_point}, which it cannot hold"
        )
        return np.full(spec.shape, spec.zero_point, spec.dtype)
    return np.full(spec.shape, b"" if spec.dtype == object else 0, spec.dtype)


class _Claim(NamedTuple):
    """The arrays that hold a slot's present values, and the Specs that say how they start."""

    arrays: Sequence[Array]
    specs: Sequence[Spec] | None  # None for values from a pickle, which no program has claimed yet


class SubgraphState:
    """Where the present value of each of one subgraph's slots lies."""

    def __init__(self) -> None:
        self._claims: dict[Slot, _Claim] = {}
        self.is_used = False

    def claim(self, slot: Slot, specs: Sequence[Spec], arrays: Sequence[Array]) -> None:
        """Make `arrays` the slot's memory. They take over its values, or start afresh if those have other shapes."""
        held = self._claims.get(slot)
        if held and held.arrays is arrays:
            return
        if held and _layout(held.arrays) == _layout(arrays):
            values = held.arrays
        else:
            values = [initial_value(spec) for spec in specs]
        for array, value in zip(arrays, values, strict=True):
            array[...] = value
        self._claims[slot] = _Claim(arrays, specs)
        self.is_used = True

    def forget(self, should_forget: Callable[[Slot], bool]) -> None:
        """Have the next claim of some slots start afresh."""
        self._claims = {slot: claim for slot, claim in self._claims.items() if not should_forget(slot)}

    def reset(self) -> None:
        """Return every slot to its first values, where it lies."""
        self.forget(lambda slot: self._claims[slot].specs is None)
        for arrays, specs in self._claims.values():
            for array, spec in zip(arrays, specs or (), strict=True):
                array[...] = initial_value(spec)

    def save(self) -> dict[Slot, list[Array]]:
        return {slot: [array.copy() for array in claim.arrays] for slot, claim in self._claims.items()}

    def restore(self, saved: Mapping[Slot, Sequence[Array]]) -> None:
        self._claims = {slot: _Claim(arrays, None) for slot, arrays in saved.items()}
        self.is_used |= bool(saved)


def _layout(arrays: Sequence[Array]) -> list[tuple[Any, ...]]:
    return [(array.shape, array.dtype) for array in arrays]


class Resources:
    """The resource variables and tables that all of a model's subgraphs share, by their keys."""

    def __init__(self) -> None:
        self._live: dict[Hashable, Resource] = {}
        self._saved: dict[Hashable, Mapping[str, Any]] = {}  # from a pickle, until an op asks for them

    def __bool__(self) -> bool:
        return bool(self._live or self._saved)

    def get(self, key: Hashable, new: R) -> R:
        """The resource with that key. If there is none yet, `new` becomes it."""
        if key not in self._live:
            if key in self._saved:
                new.restore(self._saved.pop(key))
            self._live[key] = new
        return cast(R, self._live[key])

    def reset(self) -> None:
        self._saved = {}
        for resource in self._live.values():
            resource.reset()

    def save(self) -> dict[Hashable, Mapping[str, Any]]:
        return self._saved | {key: resource.save() for key, resource in self._live.items()}

    def restore(self, saved: Mapping[Hashable, Mapping[str, Any]]) -> None:
        """Take over what `save` gave. Call this before any op has been prepared."""
        self._saved = dict(saved)

    def live(self) -> list[Resource]:
        """The resources that ops have asked for so far."""
        return list(self._live.values())

    def roll_back(self, saved: Mapping[Hashable, Mapping[str, Any]]) -> None:
        """Return to what `save` gave earlier. Ops hold the resources, so each is changed in place."""
        for key, resource in self._live.items():
            resource.reset()
            if key in saved:
                resource.restore(saved[key])
