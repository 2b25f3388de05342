"""A prepared subgraph: what back ends are given, and what an op sees of the rest of its model."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from flatlite.base.arrays import Array
from flatlite.base.limits import Limits
from flatlite.ops.contract import Prepared, Spec
from flatlite.schema.model import Model, Subgraph

NUMERICS = ("litert", "micro")  # the runtimes whose integers can be matched


class Node(NamedTuple):
    """One op of a graph, with the record that its prepare step made."""

    position: int  # among the subgraph's operators in the file
    name: str
    options: Mapping[str, Any]
    inputs: tuple[Spec | None, ...]
    outputs: tuple[Spec, ...]
    op: Any  # None if the node is folded, or can only be prepared at run time
    scratch: Sequence[Spec] = ()
    state: Sequence[Spec] = ()
    is_stock: bool = True  # False if a user supplied the op, so that its name says nothing of its meaning
    dynamic: bool = False  # its outputs' shapes are known only once it has run
    prepare_later: Callable[[Sequence[Spec | None]], Prepared] | None = None  # set if only a run can prepare it
    work: int = 0  # as in `Prepared`
    constants_depend_on_shape: bool = False  # they are no weights: another input shape would give others

    @property
    def is_folded(self) -> bool:
        """Whether nothing is left to run: its outputs are constants, or a graph rewrite has removed it."""
        return self.op is None and self.prepare_later is None

    def __str__(self) -> str:
        return f"op {self.position} ({self.name})"


class Graph(NamedTuple):
    """A subgraph that is prepared for one set of input shapes. Its nodes are in the order in which they run."""

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    nodes: tuple[Node, ...]
    tensors: Mapping[int, Spec]  # by index in the file; only those that are used
    dynamic: frozenset[Spec]  # the tensors whose shapes depend on data
    subgraph: Subgraph
    carries_batch: bool = False  # a RESHAPE was rewritten for a new batch size

    @property
    def has_static_outputs(self) -> bool:
        """Whether the outputs' shapes are all known before a run."""
        return self.dynamic.isdisjoint(self.outputs)


class Partition(NamedTuple):
    """Consecutive nodes, all of fixed shapes, that one delegate claimed."""

    nodes: Sequence[Node]
    inputs: Sequence[Spec]  # what they read from outside; constants are not listed, as their Specs hold their values
    outputs: Sequence[Spec]  # what they write that is wanted afterwards
    check_time: Callable[[], None]  # raises once the invoke has passed its time limit


class Work(NamedTuple):
    """A piece of a run, as the profiler reports it."""

    ops: Sequence[tuple[int, str]]  # position and name
    multiply_adds: int = 0
    bytes_moved: int = 0
    is_integer: bool = False


class Callee(Protocol):
    """A subgraph, prepared for inputs of certain shapes. It can be called with others too, more slowly.

    A record that holds one sets `calls_subgraphs = True`, which keeps its node from being folded.
    """

    @property
    def graph(self) -> Graph: ...

    def __call__(self, *inputs: Array, held: dict[Spec, Array] | None = None) -> list[Array]:
        """Run it. Later calls leave the results alone, but one may be a constant, or one of `inputs`.

        A loop gives the same `held`, empty at first, in each iteration. An array that it gives again must not have
        changed.
        """


class Resource(Protocol):
    """A variable or a table, which all of a model's subgraphs share."""

    def reset(self) -> None:
        """Return to the state before the first run."""

    def save(self) -> dict[str, Any]:
        """A copy of its contents, as builtin types and arrays. Pickles hold this, so its form is a file format."""

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Take over what `save` gave. This is called before any op uses the resource, or just after `reset`."""


R = TypeVar("R", bound=Resource)


class Context(Protocol):
    """The rest of the model, as seen from one node."""

    model: Model
    limits: Limits
    numerics: str  # one of NUMERICS: the runtime whose integers an op is to give

    def resource(self, key: Hashable, new: R) -> R:
        """The model's resource with that key, which is made of builtin types. If there is none, `new` becomes it."""

    def subgraph(self, index: int, inputs: Sequence[Spec]) -> Callee:
        """Prepare a subgraph. Inputs whose Specs have values are constants in it."""

    def check_size(self, spec: Spec, subject: str) -> None:
        """Refuse a tensor that is past the limits. A prepare step's results are checked for it."""

    def initialise_with(self, index: int) -> None:
        """Run a subgraph now unless that was done before, and again after each reset of the resources."""

    def check_time(self) -> None:
        """Raise if this invoke has passed its time limit. An op that loops calls it in every iteration."""
