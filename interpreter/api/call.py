"""Running a subgraph in one call: resize, allocate, set, invoke and read, with one thread at a time.

Most of this module decides what to do with a batch for a model whose first axis is 1:

    the file marks that axis -1         resize; if an op refuses that, run the samples one by one
    it does not                         run them one by one, since only the file can vouch that its ops keep them apart
    it does not, and there is state     resize, so that each sample has state of its own, or else refuse
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError, OpError
from flatlite.interpreter.api.arguments import ResizeError, as_array, wrong_shape
from flatlite.interpreter.api.session import Session
from flatlite.schema.model import Tensor

ONE_STATE = "the model keeps state for one sample, so it cannot take a batch: run the samples one at a time"

Feed = Mapping[int, Array]  # by the input tensor's index


def call(
    session: Session, values: Mapping[int, Any], outputs: Sequence[int], *, resize_freely: bool = False
) -> list[Any]:
    """Run a session on values for its inputs, and give copies of the tensors numbered in `outputs`.

    Unless `resize_freely`, the sizes that the file fixes may not change, except a batch of 1.
    """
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
        return _call_at_new_shapes(session, feed, outputs, resize_freely=resize_freely)


def _call_at_new_shapes(session: Session, feed: Feed, outputs: Sequence[int], *, resize_freely: bool) -> list[Any]:
    """Resize and run, or run sample by sample, by the table at the top of this module."""
    tensors = session.subgraph.tensors
    batched = _batched_inputs(session, feed)
    overrides_fixed_batch = not resize_freely and any(feed[i].ndim > 1 and not tensors[i].is_free(0) for i in batched)
    if overrides_fixed_batch:
        if _can_run_singly(session, feed, batched):
            return _run_singly(session, feed, batched, outputs)
        if session.loaded.assigns_variables:  # a resource variable cannot follow a resize
            raise ResizeError(ONE_STATE)
    try:
        program = session.allocate(_shapes(feed), as_batch=overrides_fixed_batch)
    except OpError as error:
        if batched and _can_run_singly(session, feed, batched):
            return _run_singly(session, feed, batched, outputs)
        session.loaded.ops.require_all(session.subgraph)  # a missing op is no fault of the shapes
        given = [f"{tensors[i].name!r} as {list(x.shape)} for {list(tensors[i].shape)}" for i, x in feed.items()]
        raise ResizeError(f"the model cannot take {', '.join(given)}: {error}") from error
    if overrides_fixed_batch and any(program.shapes[index] == tensors[index].shape for index in outputs):
        raise ResizeError(ONE_STATE)  # some op has dropped the batch on the way
    return session.call(feed, outputs)


def _check_fits(session: Session, index: int, shape: Shape) -> None:
    """Refuse a shape that follows neither from the input's present shape nor from the file's."""
    tensor = session.subgraph.tensors[index]
    if not (_may_become(tensor, session.shape(index), shape) or _may_become(tensor, tensor.shape, shape)):
        raise wrong_shape(tensor, tensor.shape_signature or tensor.shape, shape)


def _may_become(tensor: Tensor, old: Shape, new: Shape) -> bool:
    """Whether two shapes differ only in axes that the file marks -1, or in a batch that it gives as 1."""
    if len(old) != len(new):
        return False
    has_batch_of_one = tensor.shape[:1] == (1,)
    changed = [axis for axis in range(len(new)) if old[axis] != new[axis]]
    return all(tensor.is_free(axis) or (axis == 0 and has_batch_of_one) for axis in changed)


def _batched_inputs(session: Session, feed: Feed) -> list[int]:
    """The inputs that hold several samples where the model has one. The others are shared by all samples."""
    tensors = session.subgraph.tensors
    sample_counts = {
        index: len(array)
        for index, array in feed.items()
        if array.ndim > 0 and len(array) > 1 and tensors[index].shape[:1] == (1,)
    }
    fixed = {tensors[index].name: count for index, count in sample_counts.items() if not tensors[index].is_free(0)}
    if len(set(fixed.values())) > 1:
        raise ArgumentError(f"the inputs hold different numbers of samples: {fixed}")
    is_one_batch = len(set(sample_counts.values())) == 1
    return list(sample_counts) if is_one_batch else []


def _can_run_singly(session: Session, feed: Feed, batched: Sequence[int]) -> bool:
    """Whether the model has no state, which would leak from each sample into the next.

    An op declares its state only once it is prepared, so this may allocate for one sample.
    """
    if not session.loaded.has_state():
        session.allocate(_shapes(_sample(feed, batched, 0)))
    return not session.loaded.has_state()


def _run_singly(session: Session, feed: Feed, batched: Sequence[int], outputs: Sequence[int]) -> list[Any]:
    """Run each sample by itself. The results are joined along a first axis of 1, or else stacked on a new one."""
    sample_count = len(feed[batched[0]])
    results = [session.call(_sample(feed, batched, number), outputs) for number in range(sample_count)]
    joined = []
    for index, parts in zip(outputs, zip(*results, strict=True), strict=True):
        if len({np.shape(part) for part in parts}) > 1:
            name = session.subgraph.tensors[index].name
            raise ArgumentError(f"output {name!r} has another shape for each sample: run them one at a time")
        stacked = np.stack(parts)
        joined.append(stacked[:, 0] if stacked.shape[1:2] == (1,) else stacked)
    return joined


def _sample(feed: Feed, batched: Sequence[int], number: int) -> Feed:
    """The feed for one sample, as a batch of 1."""
    return {index: array[number : number + 1] if index in batched else array for index, array in feed.items()}


def _shapes(feed: Feed) -> dict[int, Shape]:
    return {index: array.shape for index, array in feed.items()}
