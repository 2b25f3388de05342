"""Running a subgraph in one call: resize, allocate, set, invoke and read, as one thread at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError, OpError
from flatlite.interpreter.api.arguments import ResizeError, as_array, wrong_shape
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.prepare.rewrites.batch import is_free
from flatlite.schema.model import Signature, Subgraph

ONE_STATE = "the model keeps state for one sample, so it cannot take a batch: run the samples one at a time"

Feed = Mapping[int, Array]


class Results(dict[str, Any]):
    """Outputs by their tensors' names. Indexing also takes their names in the model's signatures."""

    __module__ = "flatlite"  # for pickles, which must name no internal module
    aliases: Mapping[str, str] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self.aliases:
            raise KeyError(f"there is no output {name!r}, only {list(self)}")
        return self[self.aliases[name]]


def distinct_names(subgraph: Subgraph, indices: Sequence[int], noun: str) -> dict[str, int]:
    """All different, even where the file's are empty or repeated."""
    names: dict[str, int] = {}
    for position, index in enumerate(indices):
        name = subgraph.tensors[index].name or f"{noun}_{position}"
        while name in names:
            name += f"_{position}"
        names[name] = index
    return names


def output_names(subgraph: Subgraph) -> list[str]:
    return list(distinct_names(subgraph, subgraph.outputs, "output"))


class Ports:
    """The names of a subgraph's inputs and outputs."""

    def __init__(self, subgraph: Subgraph, signatures: Sequence[Signature]) -> None:
        self._subgraph = subgraph
        self._inputs = {name: i for s in signatures for name, i in s.inputs.items() if i in subgraph.inputs}
        self._inputs |= {subgraph.tensors[index].name: index for index in subgraph.inputs}
        self._outputs = output_names(subgraph)
        names = dict(zip(subgraph.outputs, self._outputs, strict=True))
        self._aliases = {alias: names[i] for s in signatures for alias, i in s.outputs.items() if i in names}

    def by_index(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> dict[int, Any]:
        inputs, tensors = self._subgraph.inputs, self._subgraph.tensors
        if len(by_position) > len(inputs):
            raise ArgumentError(f"{len(by_position)} arrays were given, but {self._expected()}")
        values = dict(zip(inputs, by_position, strict=False))
        for name, value in by_name.items():
            if name not in self._inputs:
                raise ArgumentError(f"there is no input {name!r}: {self._expected()}")
            if self._inputs[name] in values:
                raise ArgumentError(f"input {name!r} was given twice")
            values[self._inputs[name]] = value
        if len(values) < len(inputs) and (missing := [tensors[index].name for index in inputs if index not in values]):
            raise ArgumentError(f"no array was given for {missing}: {self._expected()}")
        return values

    def results(self, arrays: Sequence[Any]) -> Results:
        results = Results(zip(self._outputs, arrays, strict=True))
        results.aliases = self._aliases
        return results

    def _expected(self) -> str:
        names = [[repr(name) for name, i in self._inputs.items() if i == index] for index in self._subgraph.inputs]
        return f"the model's inputs are {', '.join(map(' or '.join, names)) or 'none'}"


def call(
    session: Session, values: Mapping[int, Any], outputs: Sequence[int], *, resize_freely: bool = False
) -> list[Any]:
    """Copies of `outputs`. Unless `resize_freely`, sizes that the file fixes may not change, a batch of 1 excepted."""
    with session.loaded.lock:
        if session.fits(values):
            return session.call(values, outputs)
        tensors = session.subgraph.tensors
        feed = {index: as_array(value, tensors[index]) for index, value in values.items()}
        if all(array.shape == session.shape(index) for index, array in feed.items()):
            return session.call(feed, outputs)
        if not resize_freely:
            for index, array in feed.items():
                _check_fits(session, index, array.shape)
        batched = _batched_inputs(session, feed)
        is_fixed = not resize_freely and any(feed[i].ndim > 1 and not is_free(tensors[i], 0) for i in batched)
        # Only the file can vouch that its ops keep samples apart. Without that, each one runs alone.
        if is_fixed and _can_run_singly(session, feed, batched):
            return _run_singly(session, feed, batched, outputs)
        if is_fixed and session.loaded.assigns_variables:
            raise ResizeError(ONE_STATE)
        try:
            program = session.allocate(_shapes(feed), as_batch=is_fixed)
        except OpError as error:
            if batched and _can_run_singly(session, feed, batched):
                return _run_singly(session, feed, batched, outputs)
            session.loaded.ops.require_all(session.subgraph)
            given = ", ".join(
                f"{tensors[i].name!r} as {list(x.shape)} for {list(tensors[i].shape)}" for i, x in feed.items()
            )
            raise ResizeError(f"the model cannot take {given}: {error}") from error
        if is_fixed and any(program.shapes[index] == tensors[index].shape for index in outputs):
            raise ResizeError(ONE_STATE)
        return session.call(feed, outputs)


def _check_fits(session: Session, index: int, shape: Shape) -> None:
    tensor, now = session.subgraph.tensors[index], session.shape(index)
    for known in (now, tensor.shape):
        if len(shape) == len(known) and all(
            size == known[axis] or is_free(tensor, axis) or (axis == 0 and tensor.shape[:1] == (1,))
            for axis, size in enumerate(shape)
        ):
            return
    raise wrong_shape(tensor, tensor.shape_signature or tensor.shape, shape)


def _batched_inputs(session: Session, feed: Feed) -> list[int]:
    """The inputs that hold several samples where the model has one. The others are shared by all samples."""
    tensors = session.subgraph.tensors
    sizes = {i: len(x) for i, x in feed.items() if x.ndim and len(x) > 1 and tensors[i].shape[:1] == (1,)}
    fixed = {tensors[i].name: size for i, size in sizes.items() if not is_free(tensors[i], 0)}
    if len(set(fixed.values())) > 1:
        raise ArgumentError(f"the inputs hold different numbers of samples: {fixed}")
    return list(sizes) if len(set(sizes.values())) == 1 else []


def _can_run_singly(session: Session, feed: Feed, batched: Sequence[int]) -> bool:
    """State would leak from each sample into the next, and an op only declares its state once it is prepared."""
    if not session.loaded.has_state():
        session.allocate(_shapes(_sample(feed, batched, 0)))
    return not session.loaded.has_state()


def _run_singly(session: Session, feed: Feed, batched: Sequence[int], outputs: Sequence[int]) -> list[Any]:
    results = [session.call(_sample(feed, batched, number), outputs) for number in range(len(feed[batched[0]]))]
    joined = []
    for index, parts in zip(outputs, zip(*results, strict=True), strict=True):
        tensor, shapes = session.subgraph.tensors[index], {np.shape(part) for part in parts}
        if len(shapes) > 1:
            raise ArgumentError(f"output {tensor.name!r} has another shape for each sample: run them one at a time")
        stacked = np.stack(parts)
        joined.append(stacked[:, 0] if stacked.shape[1:2] == (1,) else stacked)
    return joined


def _sample(feed: Feed, batched: Sequence[int], number: int) -> Feed:
    return {index: array[number : number + 1] if index in batched else array for index, array in feed.items()}


def _shapes(feed: Feed) -> dict[int, Shape]:
    return {index: array.shape for index, array in feed.items()}
