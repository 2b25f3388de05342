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
    # For each time step of a run, the tensors that it touches. A Spec that the delegate made itself requests a buffer,
    # which the planner keeps from its first time step to its last. By default there is one step, and no buffer.
    moments: Sequence[Collection[Spec]] = ()
    # Pairs of an input and an output that may be the same memory in the time step that first writes the output.
    updates: Collection[tuple[Spec, Spec]] = ()


class Delegate(ABC):
    """A back end. It is offered each node of a graph, and compiles each run of the nodes that it accepts.

    The members that start with an underscore are for flatlite's own delegates, and are no part of the public contract.
    """

    name: str  # as `Interpreter.backends()` reports it
    fingerprint: str | None = None  # all that shapes its executables; set only if those pickle, to have them cached
    _takes_symbols = False  # whether it can compile with symbols in place of sizes, for a template
    _follows_numerics = False  # whether it takes all rounding from the ops' records
    _precision = "float32"  # the type in which it multiplies float32 tensors, as far as flatlite knows

    @abstractmethod
    def declines(self, node: Node) -> str | None:
        """Why this delegate will not run `node`, or None if it will."""

    @abstractmethod
    def compile(self, partition: Partition) -> Executable:
        """Compile consecutive nodes that it has accepted. This is called again for each new set of input shapes."""

    def _can_compile_now(self) -> bool:
        """Whether it can take part in an allocation."""
        return True

    def _save_to_cache(self) -> None:  # noqa: B027 (most delegates have nothing to save)
        """Save what it has packed. It is now certain that the model's file did not change while that was read."""

    def _peak_rate(self, is_integer: bool) -> float | None:
        """One core's multiply-adds a second at best, for the profiler. None if it cannot measure that."""
        return None


class Bridges(Mapping[str, Bridge], Generic[Bridge]):
    """A delegate's translators, one for each op name."""

    def __init__(self) -> None:
        self._bridges: dict[str, Bridge] = {}

    def register(self, *names: str) -> Callable[[Bridge], Bridge]:
        """A decorator that adds a bridge under these op names. It refuses a name that has one already."""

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
