"""A model's outline: the little of it that a run needs once its graph is compiled, so that the rest can stay unread.

Reading a model takes Python about 15 µs for each tensor and op, and a language model has tens of thousands. A compiled
graph from the cache needs only the signatures, and the inputs and outputs of the subgraphs that a user runs. An outline
holds those as plain data. `Outline.model` makes a `Model` of it, which reads the file when any other part is touched.

An outline is made from a model that has passed every check, and stands only for the very same bytes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from flatlite.schema.model import Model, Signature, Subgraph, Tensor

T = TypeVar("T")


class SubgraphOutline(NamedTuple):
    """A subgraph without its ops, and with no tensors but its inputs and outputs."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    tensors: dict[int, Tensor]  # by index
    tensor_count: int
    operator_count: int


class Outline(NamedTuple):
    """A model without its ops and weights. It refers to no byte of the file, so it can be pickled."""

    subgraphs: dict[int, SubgraphOutline]  # the main one and those of the signatures, by index
    subgraph_count: int
    signatures: list[tuple[str, int, dict[str, int], dict[str, int]]]  # each one's key, subgraph, inputs and outputs
    description: str
    tail_bytes: int
    op_names: frozenset[str]

    def model(self, data: memoryview, whole: Callable[[], Model]) -> Model:
        """The model in `data`. `whole` reads all of it, and must keep its result, since each missing part calls it."""

        def whole_subgraph(index: int) -> Subgraph:
            return whole().subgraphs[index]

        def stored_signature(position: int) -> Mapping[str, Any]:
            return whole().signatures[position].stored

        subgraphs = {index: _subgraph(each, partial(whole_subgraph, index)) for index, each in self.subgraphs.items()}
        signatures = []
        for position, (key, index, inputs, outputs) in enumerate(self.signatures):
            stored = LazyMapping(partial(stored_signature, position))
            signatures.append(Signature(key, index, MappingProxyType(inputs), MappingProxyType(outputs), stored))
        model = Model(
            subgraphs=LazySequence(self.subgraph_count, subgraphs, lambda: whole().subgraphs),
            signatures=tuple(signatures),
            description=self.description,
            metadata=LazyMapping(lambda: whole().metadata),
            tail=data[len(data) - self.tail_bytes :],
            stored=LazyMapping(lambda: whole().stored),
        )
        vars(model)["op_names"] = self.op_names  # where the cached property looks first
        return model


def outline_of(model: Model) -> Outline:
    """The outline of a model that was read from a file."""
    entries = {0, *(signature.subgraph for signature in model.signatures)}
    return Outline(
        subgraphs={index: _subgraph_outline(model.subgraphs[index]) for index in entries},
        subgraph_count=len(model.subgraphs),
        signatures=[(each.key, each.subgraph, dict(each.inputs), dict(each.outputs)) for each in model.signatures],
        description=model.description,
        tail_bytes=len(model.tail or b""),
        op_names=model.op_names,
    )


def _subgraph_outline(subgraph: Subgraph) -> SubgraphOutline:
    tensors = {}
    for index in *subgraph.inputs, *subgraph.outputs:
        tensor = subgraph.tensors[index]
        has_scales_in_file = tensor.quantization and tensor.quantization.stored_scales is not None
        if tensor.data is None and not has_scales_in_file:
            tensors[index] = replace(tensor, stored={})
    counts = len(subgraph.tensors), len(subgraph.operators)
    return SubgraphOutline(subgraph.name, subgraph.inputs, subgraph.outputs, tensors, *counts)


def _subgraph(outline: SubgraphOutline, whole: Callable[[], Subgraph]) -> Subgraph:
    """A subgraph that gets whatever its outline lacks from `whole`."""

    def stored_tensor(index: int) -> Mapping[str, Any]:
        return whole().tensors[index].stored

    tensors = {}
    for index, tensor in outline.tensors.items():
        tensors[index] = replace(tensor, stored=LazyMapping(partial(stored_tensor, index)))
    return Subgraph(
        name=outline.name,
        tensors=LazySequence(outline.tensor_count, tensors, lambda: whole().tensors),
        operators=LazySequence(outline.operator_count, {}, lambda: whole().operators),
        inputs=outline.inputs,
        outputs=outline.outputs,
        stored=LazyMapping(lambda: whole().stored),
    )


class LazySequence(Sequence[T]):
    """A sequence of which the length and some items are known. Touching any other item fetches them all.

    The known items stay, since a model's parts are compared by identity.
    """

    def __init__(self, length: int, known: Mapping[int, T], fetch: Callable[[], Sequence[T]]) -> None:
        self._length = length
        self._known = known
        self._fetch = fetch
        self._items: tuple[T, ...] | None = None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice) and index in self._known:
            return self._known[index]
        return self._all()[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._all())

    def _all(self) -> tuple[T, ...]:
        if self._items is None:
            self._items = tuple(self._known.get(index, item) for index, item in enumerate(self._fetch()))
        return self._items


class LazyMapping(Mapping[str, T]):
    """A mapping that is fetched when it is used."""

    def __init__(self, fetch: Callable[[], Mapping[str, T]]) -> None:
        self._fetch = fetch

    def __getitem__(self, key: str) -> T:
        return self._fetch()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fetch())

    def __len__(self) -> int:
        return len(self._fetch())
