"""What a delegate is: a back end that claims runs of nodes and compiles each run into one step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node, Partition

Runnable = Callable[[], object]
Bridge = TypeVar("Bridge")


class Executable(NamedTuple):
    """A compiled partition that has no memory yet."""

    # Given an array for each input, output and requested buffer, returns the step that runs the partition.
    bind: Callable[[Mapping[Spec, Array]], Runnable]
    # For each moment of a run, the tensors that it touches. A Spec that the delegate made itself requests a buffer,
    # which the planner keeps from its first moment to its last. By default there is one moment, and no buffer.
    moments: Sequence[Collection[Spec]] = ()
    # Pairs of an input and an output that may be the same memory in the moment that first writes the output.
    updates: Collection[tuple[Spec, Spec]] = ()


class Delegate(ABC):
    name: str  # as `Interpreter.backends()` reports it
    fingerprint: str | None = None  # all that shapes its executables; set only if those pickle, to have them cached
    _takes_symbols = False  # for sizes
    _follows_numerics = False  # it takes all rounding from the ops' records

    def _can_compile_now(self) -> bool:
        return True

    def _save_to_cache(self) -> None:  # noqa: B027 (most delegates have nothing to save)
        """Called once it is certain that the model's file did not change while its weights were being compiled."""

    @abstractmethod
    def declines(self, node: Node) -> str | None:
        """Why this delegate will not run `node`, or None if it will."""

    @abstractmethod
    def compile(self, partition: Partition) -> Executable: ...


def ready(delegates: Sequence[Delegate]) -> list[Delegate]:
    """Those that can take part in an allocation. A process may lose its right to executable memory at any time."""
    return [delegate for delegate in delegates if delegate._can_compile_now()]


class Bridges(Mapping[str, Bridge], Generic[Bridge]):
    """A delegate's translators, one for each op name."""

    def __init__(self) -> None:
        self._bridges: dict[str, Bridge] = {}

    def register(self, *names: str) -> Callable[[Bridge], Bridge]:
        def add(bridge: Bridge) -> Bridge:
            if taken := [name for name in names if name in self._bridges]:
                raise ArgumentError(f"{', '.join(taken)} already has a bridge")
            self._bridges.update(dict.fromkeys(names, bridge))
            return bridge

        return add

    def __getitem__(self, name: str) -> Bridge:
        return self._bridges[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._bridges)

    def __len__(self) -> int:
        return len(self._bridges)
